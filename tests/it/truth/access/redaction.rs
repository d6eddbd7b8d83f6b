//! No known secret passes redaction, and the user chooses which values do.

use serde_json::{Value, json};

use crate::support::*;
use crate::truth::input;

/// Appends the payload with redaction. Each of its strings that starts with `secret` must be gone, and each that
/// starts with `plain` still there.
async fn check(server: &Server, topic: &str, payload: Value) {
    let event = json!({"Topic": topic, "Type": "Added", "Payload": payload});
    server.post("/v1/events?redact=true", event.to_string()).await.ok();
    let stored = events(server.replay("").await.last().unwrap())[0]["Payload"].to_string();
    assert!(!stored.contains("secret-"), "{stored}");
    assert_eq!(stored.matches("plain-").count(), payload.to_string().matches("plain-").count(), "{stored}");
}

fn pod(metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

#[tokio::test]
async fn no_secret_of_the_samples_is_stored() {
    let (server, database) = Server::fresh().await;
    let names = ["kubernetes-secret-copies.json", "nomad-new-secret-fields.ndjson", "nomad-variable.ndjson"];
    for (number, name) in names.iter().enumerate() {
        server.run(&["import", "--redact", &format!("--source=s{number}"), &input(name)]).await.ok();
    }
    let stored = database.query("SELECT payload_text FROM annals.events").await;
    for secret in ["CANARY", "Q0FOQVJZ", "H4sI"] {
        assert!(!stored.contains(secret), "{stored}");
    }
    for kept in ["k3s-addon", "Authorization", "prod/db", "cifs", "15000000000"] {
        assert_contains(&stored, kept);
    }
}

#[tokio::test]
async fn nor_is_another_of_the_same_kind() {
    let (server, _database) = Server::fresh().await;
    let annotations = json!({
        "banzaicloud.com/last-applied": "secret-1",
        "kopf.zalando.org/last-handled-configuration": "secret-2",
        "openshift.io/encoded-deployment-config": r#"{"spec": {"env": [{"name": "A", "value": "secret-3"}]}}"#,
        "example.com/copy": "kind: Secret\r\ndata:\r\n  a: secret-4\r\n",
        "example.com/zipped": "H4sIAAAA secret-5",
        "example.com/token": "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.secret-6",
        "example.com/escaped": r#"{"a": "{\"env\":[{\"value\":\"secret-14\"}]}"}"#,
        "example.com/tags": r#"{"env": "plain-1", "data": "plain-2"}"#,
        "kubernetes.io/change-cause": "plain-3 env: prod",
    });
    let hook = json!({"httpGet": {"path": "plain-4", "httpHeaders": [{"name": "plain-5", "value": "secret-7"}]}});
    let spec = json!({
        "initContainers": [{"startupProbe": hook, "lifecycle": {"preStop": hook}}],
        "template": {"metadata": {"annotations": annotations}},
        "mountOptions": ["vers=plain-6", "username=me,password=secret-8"],
        "csi": {"volumeAttributes": {"mountOptions": "password=secret-9"}},
        "values": {"env": {"A": "secret-10"}, "extraEnv": [{"name": "plain-7", "value": "secret-11"}]},
        "objects": [{"kind": "Secret", "stringData": {"a": "secret-12"}}],
        "tls": {"key": "-----BEGIN PRIVATE KEY-----secret-13", "tolerations": [{"key": "plain-8"}]},
    });
    check(&server, "Pod", pod(json!({"name": "p", "annotations": annotations}), spec)).await;

    let assertion = json!({"KeySource": "plain-1", "ClientSecret": "secret-1", "PrivateKey": {"PemKey": "secret-2"}});
    check(&server, "ACLAuthMethod", json!({"AuthMethod": {"Config": {"OIDCClientAssertion": assertion}}})).await;
    let options = json!({"FSType": "plain-1", "MountFlags": ["secret-1"]});
    let volume = json!({"MountOptions": options, "RequestedCapabilities": [{"MountOptions": options}]});
    check(&server, "CSIVolume", json!({"Volume": volume})).await;
    let task = json!({
        "Secrets": [{"Path": "plain-1", "Config": {"token": "secret-1"}}],
        "Services": [{"Checks": [{"Path": "plain-2", "Header": {"Authorization": ["secret-2"]}}]}],
    });
    check(&server, "Allocation", json!({"Allocation": {"Job": {"TaskGroups": [{"Tasks": [task]}]}}})).await;
}

#[tokio::test]
async fn a_path_names_keys_with_dots_and_elements_by_name() {
    let database = TestDatabase::new().await;
    let paths =
        [r#"**.labels["a.example.com/pin"]"#, "**.labels[b.example.com/*]", "spec.containers[db].args", "**.x_*"];
    let server = Server::on(&database.url, &[&format!("--redact-path={}", paths.join(","))]).await;
    let labels = json!({"a.example.com/pin": "secret-1", "b.example.com/a": "secret-2", "a.example.com/p": "plain-1"});
    let containers = json!([
        {"args": ["secret-3"], "name": "db"},
        {"ports": [{"name": "db"}], "args": ["plain-2"], "name": "web", "x_y": "secret-4"},
    ]);
    check(&server, "Pod", pod(json!({"labels": labels}), json!({"containers": containers}))).await;
}

#[tokio::test]
async fn chosen_values_are_kept() {
    let database = TestDatabase::new().await;
    let flags = [
        "--keep-path=**.Env.DB_HOST,**.containers[app].env[JAVA_*]",
        "--keep-path=**.Templates[local/app.conf],Job.Meta.owner,**.Tasks[open].Env,**.Env.BOTH",
        "--redact-path=Job.Meta,**.Env.*_PASSWORD,**.Env.BOTH",
    ];
    let server = Server::on(&database.url, &flags).await;
    let env = |java: &str| json!([{"value": java, "name": "JAVA_OPTS"}, {"name": "A_JAVA_KEY", "value": "secret-1"}]);
    let containers = json!([{"env": env("plain-1"), "name": "app"}, {"name": "other", "env": env("secret-2")}]);
    let copy = json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "secret-3"}});
    check(&server, "Pod", pod(copy, json!({"containers": containers}))).await;

    let templates = json!([{"EmbeddedTmpl": "plain-1", "DestPath": "local/app.conf"}, {"EmbeddedTmpl": "secret-1", "DestPath": "x"}]);
    let tasks = json!([
        {"Name": "t", "Env": {"DB_HOST": "plain-2", "DB_HOST2": "secret-2", "BOTH": "secret-3"}, "Templates": templates},
        {"Name": "open", "Env": {"MODE": "plain-3", "DB_PASSWORD": "secret-4"}},
    ]);
    let job = json!({"Meta": {"owner": "plain-4", "pin": "secret-5"}, "TaskGroups": [{"Tasks": tasks}]});
    check(&server, "Job", json!({"Job": job})).await;
}

#[tokio::test]
async fn a_repeated_import_stores_nothing_although_redaction_has_changed() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &[]).await;
    let (fields, variable) = (input("nomad-new-secret-fields.ndjson"), input("nomad-variable.ndjson"));
    // Without a master key, this is what release 0.1.0 made of the two files.
    let as_released = std::fs::read_to_string(&fields).unwrap().replace("CANARY-task-env", "redacted");
    run(&mut server.command(&["import", "--source=fields", "-"]), as_released.as_bytes()).await.ok();
    server.run(&["import", "--source=variable", &variable]).await.ok();
    server.run(&["import", "--redact", "--source=now", &fields]).await.ok();

    let keeping = Server::on(&database.url, &["--keep-path=**.Env.A"]).await;
    for server in [&server, &keeping] {
        for (source, file) in [("fields", &fields), ("variable", &variable), ("now", &fields)] {
            assert_contains(&server.run(&["import", "--redact", "--source", source, file]).await.ok(), "stored 0 of");
        }
    }
}
