//! Schedules, with a tick each second.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

fn schedule(spec: Value) -> String {
    json!({"apiVersion": "annals/v1", "kind": "Schedule", "metadata": {"name": "s"}, "spec": spec}).to_string()
}

/// The names of all the runs that were ever created.
async fn created(server: &Server) -> Vec<String> {
    keys(&server.replay("topic=Resource:ActionSet&type=Added").await).into_iter().map(str::to_owned).collect()
}

async fn until_message(server: &Server, part: &str) {
    let message = async || server.resources("Schedule").await[0]["status"]["message"].to_string();
    until(part, async || message().await.contains(part)).await;
}

#[tokio::test]
async fn each_tick_has_one_run_over_all_servers() {
    let (mut first, shelved) = Shelved::start(&[]).await;
    let (second, _third) = (shelved.server(&[]).await, shelved.server(&[]).await);
    let actions = json!([{"blueprint": "log", "name": "verify"}]);
    first.apply(&schedule(json!({"schedule": "* * * * * *", "keep": 1, "actions": actions}))).await.ok();
    until("it fires", async || created(&second).await.len() >= 3).await;
    first.kill().await;
    let before = created(&second).await.len();
    until("it fires under another leader", async || created(&second).await.len() >= before + 3).await;

    second.run(&["operator", "scheduler", "set", "RejectJobRegistration=true"]).await.ok();
    until_message(&second, "RejectJobRegistration").await;
    let names = created(&second).await;
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(names.clone())), names);
    until("only the last is kept", async || second.resources("ActionSet").await.len() == 1).await;
    assert_eq!(second.resources("ActionSet").await[0]["metadata"]["name"], *names.last().unwrap());
    assert_eq!(second.resources("Schedule").await[0]["status"]["lastRun"], *names.last().unwrap());
}

#[tokio::test]
async fn old_backups_expire_and_failures_push_none_out() {
    let (server, shelved) = Shelved::start(&[]).await;
    let actions = |profile| json!([{"blueprint": "snapshot", "name": "backup", "profile": {"name": profile}}]);
    let spec = json!({"schedule": "* * * * * *", "keep": 2, "expireAction": "delete", "actions": actions("disk")});
    server.apply(&schedule(spec)).await.ok();
    until("some have expired", async || created(&server).await.iter().filter(|it| it.contains("expiry")).count() >= 2)
        .await;
    server.apply(&schedule(json!({"actions": actions("missing")}))).await.ok();
    until("more have failed than are kept", async || server.metric("annals_runs_failed_total").await >= 3.0).await;
    server.apply(&schedule(json!({"suspend": true}))).await.ok();
    until_message(&server, "suspended").await;

    let states =
        async || Vec::from_iter(server.resources("ActionSet").await.iter().map(|it| it["status"]["state"].clone()));
    until("two of each are left", async || states().await == ["complete", "complete", "failed", "failed"]).await;
    let runs = server.resources("ActionSet").await;
    let path = |run: &Value| {
        shelved.root().join(run["status"]["actions"][0]["artifacts"]["snapshot"]["keyValue"]["path"].as_str().unwrap())
    };
    assert_eq!(files_in(&shelved.root()), [path(&runs[0]), path(&runs[1])]);
}

#[tokio::test]
async fn a_backlog_and_a_failing_expiry_lose_no_file() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.run(&["operator", "scheduler", "set", "PauseEvalBroker=true"]).await.ok();
    let actions = json!([{"blueprint": "snapshot", "name": "backup", "profile": {"name": "disk"}}]);
    let spec = json!({"schedule": "* * * * * *", "keep": 1, "expireAction": "delte", "actions": actions});
    server.apply(&schedule(spec)).await.ok();
    until("runs wait", async || created(&server).await.len() >= 3).await;
    server.run(&["operator", "scheduler", "set", "PauseEvalBroker=false"]).await.ok();
    until_message(&server, "old runs stay, since the expireAction fails").await;
    server.apply(&schedule(json!({"suspend": true}))).await.ok();
    until_message(&server, "suspended").await;
    let backups = Vec::from_iter(created(&server).await.into_iter().filter(|name| !name.contains("expiry")));
    for name in &backups {
        assert_eq!(server.until_ended(name).await["state"], "complete");
    }
    assert_eq!(files_in(&shelved.root()).len(), backups.len());
}

#[tokio::test]
async fn a_fixed_path_is_not_deleted_with_an_old_run() {
    let (server, shelved) = Shelved::start(&[]).await;
    let action =
        json!({"blueprint": "export", "name": "export", "profile": {"name": "disk"}, "options": {"path": "x"}});
    let spec = json!({"schedule": "* * * * * *", "keep": 1, "expireAction": "delete", "actions": [action]});
    server.apply(&schedule(spec)).await.ok();
    until("a run has gone", async || !server.replay("topic=Resource:ActionSet&type=Deleted").await.is_empty()).await;
    assert!(created(&server).await.iter().all(|name| !name.contains("expiry")));
    assert!(shelved.root().join("x").exists());
}

#[tokio::test]
async fn a_server_without_upkeep_starts_nothing() {
    let (mut drill, shelved) = Shelved::start(&["--no-upkeep", "--retain=1s"]).await;
    drill.act("log verify --detach --name=r").await;
    until("it says so", async || drill.log().contains("--no-upkeep leads")).await;
    shelved.database.until_projected().await;
    drill.stop().await;
    let server = shelved.server(&[]).await;
    server.until_metric("annals_runs_completed_total", 1.0).await;
    assert_eq!(server.floor().await, 0);
}

#[tokio::test]
async fn the_manuals_example_applies_and_faults_are_named() {
    let (server, _database) = Server::fresh().await;
    let example = |page: &'static str| page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    for manifests in example(include_str!("../../docs/guides/backups.md"))
        .take(1)
        .chain(example(include_str!("../../docs/guides/actions.md")))
    {
        server.apply(manifests).await.ok();
    }
    let next = async || server.resources("Schedule").await[0]["status"]["nextScheduleTime"].to_string();
    until("it knows its next time", async || next().await.contains("T03:00:00Z")).await;

    let actions = json!([{"blueprint": "log", "name": "verify"}]);
    for (spec, cause) in [
        (json!({"schedule": "nightly", "actions": actions}), "spec.schedule: must be a cron pattern"),
        (json!({"schedule": "0 0 30 2 *", "actions": actions}), "would never fire"),
        (json!({"schedule": "@daily", "timeZone": "Paris", "actions": actions}), "spec.timeZone: must be"),
        (json!({"schedule": "@daily", "keep": 0, "actions": actions}), "spec.keep: must be from 1"),
        (json!({"schedule": "@daily", "actions": [{"name": "x"}]}), "spec.actions[0].blueprint: is required"),
        (json!({"schedule": "@daily"}), "missing field `actions`"),
    ] {
        assert_contains(&server.apply(&schedule(spec)).await.failed(), cause);
    }
}
