//! What annals says of events and objects, in words.

mod describe;
mod history;
mod sentences;
mod statuses;

use serde_json::{Value, json};

use crate::support::*;

/// Jobs that fail in five ways, from a real Nomad.
const FAILURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/nomad-failures.ndjson.gz");

async fn with_imported(files: &[&str]) -> (Server, TestDatabase) {
    let (server, database) = Server::fresh().await;
    for (number, file) in files.iter().enumerate() {
        server.run(&["import", &format!("--source=s{number}"), file]).await.ok();
    }
    (server, database)
}

/// One of Kubernetes's objects, with the fields of `rest`.
fn object(api_version: &str, kind: &str, name: &str, rest: &Value) -> Value {
    let metadata = json!({"name": name, "uid": format!("{kind}-{name}"), "resourceVersion": "1"});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, rest);
    object
}

async fn import(server: &Server, objects: &[Value]) {
    run(&mut server.command(&["import"]), json!(objects).to_string().as_bytes()).await.ok();
}

/// A Pod that runs again after its second OOM kill.
fn killed_twice() -> Value {
    let conditions = ["PodScheduled", "ContainersReady", "Ready"].map(|name| json!({"type": name, "status": "True"}));
    let end = json!({"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2026-12-25T03:00:00Z"});
    let container = json!({
        "name": "app", "ready": true, "restartCount": 2,
        "state": {"running": {"startedAt": "2026-12-25T03:00:11Z"}}, "lastState": {"terminated": end},
    });
    let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]});
    object("v1", "Pod", "hungry", &json!({"spec": {"containers": [{"name": "app"}]}, "status": status}))
}
