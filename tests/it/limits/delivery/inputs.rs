//! A token that may only write resources must not steer what the leader does.

use serde_json::{Value, json};

use super::{apply_all, schedule};
use crate::support::*;

/// A server that has the management token, and a token that may write in every namespace.
async fn guarded(database: &TestDatabase, folder: &tempfile::TempDir) -> (Server, String) {
    let mut server = Server::on(&database.url, &["--acl", &master_key(folder, "1")]).await;
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    let writer = server.token_with(r#"namespace "*" { policy = "write" }"#).await;
    (server, writer)
}

fn resource(kind: &str, name: &str) -> String {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": {"k": "MHM="}}).to_string()
}

async fn run_as(server: &Server, token: &str, arguments: &[&str], input: &str) -> Output {
    run(server.command(arguments).env("ANNALS_TOKEN", token), input.as_bytes()).await
}

async fn apply_as(server: &Server, token: &str, manifest: &str) -> Output {
    run_as(server, token, &["apply", "-f", "-"], manifest).await
}

fn prune(argument: &str, objects: Value) -> Value {
    json!({"name": "p", "func": "Prune", "objects": objects, "args": {"olderThan": argument}})
}

#[tokio::test]
async fn only_management_writes_what_a_scheduled_blueprint_renders() {
    let database = TestDatabase::new().await;
    let folder = open_temp_dir();
    let (server, writer) = guarded(&database, &folder).await;
    let action = json!({
        "blueprint": "b", "name": "a", "options": {"map": "chosen"},
        "configMaps": {"c": {"name": "given"}}, "secrets": {"s": {"name": "given"}},
        "object": {"resource": "deployments", "name": "web"},
    });
    server.apply(&schedule("s", json!({"schedule": "@yearly", "actions": [action]}))).await.ok();
    let own =
        |name: &str| prune("{{ .Phases.p.ConfigMaps.o.Data.k }}", json!({"o": {"kind": "ConfigMap", "name": name}}));
    let candidates =
        ["ConfigMap/given", "Secret/given", "Deployment/web", "DEPLOYMENT/web", "ConfigMap/chosen", "ConfigMap/x-1"];
    for (phase, protected) in [
        (prune("{{ .ConfigMaps.c.Data.k }}", json!({})), &candidates[..1]),
        (json!({"func": "Exec", "args": {"command": ["{{ .Secrets.s.Data.k }}"]}}), &candidates[1..2]),
        (prune("{{ with .Object }}{{ .data.k }}{{ end }}", json!({})), &candidates[2..4]),
        (prune("{{ $all := . }}{{ index $all `Object` }}", json!({})), &candidates[..4]),
        (own("{{ .Options.map }}"), &candidates[4..5]),
        (own("x-{{ now | date `2` }}"), &candidates[5..]),
        // Neither of these lets the writer choose anything.
        (prune("{{ .Object.metadata.name }}", json!({})), &[]),
        (json!({"func": "Wait", "args": {"duration": "{{ .ConfigMaps.c.Data.k }}"}}), &[]),
    ] {
        server.apply(&blueprint(json!({"phases": [phase]}))).await.ok();
        for candidate in candidates {
            let (kind, name) = candidate.split_once('/').unwrap();
            let output = apply_as(&server, &writer, &resource(kind, name)).await;
            assert_eq!(!output.success, protected.contains(&candidate), "{candidate} with {phase}: {output:?}");
            if !output.success {
                assert_contains(&output.stderr, "an input of Schedule default/s needs a management token");
            }
        }
    }

    server.apply(&blueprint(json!({"phases": [prune("{{ .ConfigMaps.c.Data.k }}", json!({}))]}))).await.ok();
    assert_contains(&run_as(&server, &writer, &["delete", "ConfigMap/given"], "").await.failed(), "an input of");
    server.apply(&resource("ConfigMap", "given").replace("MHM=", "30d")).await.ok();
    server.run(&["delete", "Schedule/s"]).await.ok();
    apply_as(&server, &writer, &resource("ConfigMap", "given")).await.ok();
}

#[tokio::test]
async fn so_it_is_for_a_run_that_waits_and_for_what_a_blueprint_names() {
    let database = TestDatabase::new().await;
    let folder = open_temp_dir();
    let (server, writer) = guarded(&database, &folder).await;
    let objects = json!({"o": {"kind": "ConfigMap", "name": "named"}});
    let phase = prune("{{ .ConfigMaps.c.Data.k }}{{ .Phases.p.ConfigMaps.o.Data.k }}", objects);
    server.apply(&blueprint(json!({"phases": [phase]}))).await.ok();
    assert_contains(&apply_as(&server, &writer, &resource("ConfigMap", "named")).await.failed(), "Blueprint default/b");

    server.run(&["operator", "scheduler", "set", "PauseEvalBroker=true"]).await.ok();
    server.act("b a --detach --name=r --config-map c=given").await;
    assert_contains(&apply_as(&server, &writer, &resource("ConfigMap", "given")).await.failed(), "ActionSet default/r");
    server.run(&["cancel", "r"]).await.ok();
    apply_as(&server, &writer, &resource("ConfigMap", "given")).await.ok();
}

#[tokio::test]
async fn a_lookalike_in_another_api_group_keeps_no_schedule_from_running() {
    let (server, _database) = Server::fresh().await;
    let now = chrono::Utc::now();
    let ticks =
        (0..200).map(|seconds| (now + chrono::TimeDelta::seconds(seconds)).format("s-%Y%m%d-%H%M%S").to_string());
    apply_all(&server, ticks.map(|name| resource("ActionSet", &name)).chain([resource("Blueprint", "log")])).await;
    let spec = json!({"schedule": "* * * * * *", "actions": [{"blueprint": "log", "name": "verify"}]});
    server.apply(&schedule("s", spec)).await.ok();
    until("a run is complete", async || server.metric("annals_runs_completed_total").await >= 1.0).await;
}
