//! Templates, Sinks, consumers and Schedules that misbehave.

mod cost;
mod cursors;
mod inputs;
mod relay;
mod runs;
mod templates;

use serde_json::{Value, json};

use crate::sinks::{until_error, until_sink};
use crate::support::*;

/// Waits until the views have read all. It asks as release 0.1.0 does, so that these tests also run against that.
async fn until_projected(database: &TestDatabase) {
    let sql = "SELECT position = (SELECT max(position) FROM annals.events) FROM annals.projection";
    until("the views have read all", async || database.query(sql).await == "t").await;
}

fn schedule(name: &str, spec: Value) -> String {
    json!({"apiVersion": "annals/v1", "kind": "Schedule", "metadata": {"name": name}, "spec": spec}).to_string()
}

/// Applies the manifests, a hundred in each commit.
async fn apply_all(server: &Server, manifests: impl Iterator<Item = String>) {
    for some in Vec::from_iter(manifests).chunks(100) {
        server.apply(&some.join("\n---\n")).await.ok();
    }
}

/// A file of the server's process in `/proc`.
fn process_file(server: &Server, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{name}", server.pid().as_raw_nonzero())).unwrap()
}
