//! SQL on all of history, and on anyone's events.

mod cloud_events;
mod declared;
mod outliving;
mod packs;
mod records;
mod tools;

use serde_json::{Value, json};

use crate::support::*;

/// A View `payments` with these columns.
fn payments(columns: Value) -> String {
    view("payments", "topic=Payment", columns)
}

fn view(name: &str, query: &str, columns: Value) -> String {
    let spec = json!({"query": query, "columns": columns});
    json!({"apiVersion": "annals/v1", "kind": "View", "metadata": {"name": name}, "spec": spec}).to_string()
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "path": path})
}

fn payment(key: impl std::fmt::Display, payload: Value) -> String {
    json!({"Topic": "Payment", "Key": key.to_string(), "Payload": payload}).to_string()
}

/// Waits until a projection is listed as wanted, and gives its entry.
async fn until_listed(server: &Server, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut entry = Value::Null;
    until(&format!("the entry of {name}"), async || {
        let all = server.get("/v1/views").await.ok();
        entry = all.as_array().unwrap().iter().find(|it| it["Name"] == name).cloned().unwrap_or_default();
        is_wanted(&entry)
    })
    .await;
    entry
}

fn is_current(entry: &Value) -> bool {
    entry["Lag"] == 0 && entry["Rebuild"].is_null() && entry["StartedAt"].is_string()
}

/// The messages of an answer's warnings, one a line.
fn warnings(answer: &Value) -> String {
    answer["Warnings"].as_array().unwrap().iter().map(|it| format!("{}\n", it["Message"].as_str().unwrap())).collect()
}
