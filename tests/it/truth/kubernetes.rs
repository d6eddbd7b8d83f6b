//! What annals records of Kubernetes, and what users may call it. `peers/` has the tests on a real cluster.

mod groups;
mod kubeconfigs;
mod names;
mod recorder;
mod scripted;

use serde_json::{Value, json};

use crate::support::*;

/// An object in the namespace `default`. Its uid tells it from namesakes of other types.
fn object(api_version: &str, kind: &str, name: &str, version: u64) -> Value {
    let uid = format!("{api_version}-{kind}-{name}");
    let metadata = json!({"name": name, "namespace": "default", "uid": uid, "resourceVersion": version.to_string()});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

async fn import(server: &Server, values: &[Value]) {
    let lines = String::from_iter(values.iter().map(|value| format!("{value}\n")));
    run(&mut server.command(&["import", "-s", "k8s"]), lines.as_bytes()).await.ok();
}

/// This field of each item of an array, between spaces.
fn column(items: &Value, pointer: &str) -> String {
    let texts = items.as_array().unwrap().iter().map(|it| it.pointer(pointer).and_then(Value::as_str).unwrap_or("-"));
    Vec::from_iter(texts).join(" ")
}
