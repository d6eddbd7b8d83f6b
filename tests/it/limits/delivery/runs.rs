//! Schedules and runs that fail, beside others that must not.

use serde_json::{Value, json};

use super::{apply_all, schedule};
use crate::support::*;

fn each_second() -> Value {
    json!({"schedule": "* * * * * *", "actions": [{"blueprint": "log", "name": "verify"}]})
}

fn action_set(name: &str) -> String {
    let spec = json!({"actions": [{"blueprint": "log", "name": "verify"}]});
    json!({"apiVersion": "cr.kanister.io/v1alpha1", "kind": "ActionSet", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// Has Postgres refuse the objects that meet a condition.
async fn refuse(database: &TestDatabase, condition: &str) {
    database.execute(&format!("ALTER TABLE annals.objects ADD CONSTRAINT refusal CHECK (NOT ({condition}))")).await;
}

async fn mend(database: &TestDatabase) {
    database.execute("ALTER TABLE annals.objects DROP CONSTRAINT refusal").await;
}

async fn schedule_status(server: &Server, name: &str) -> Value {
    server.get(&format!("/v1/resources/default/Schedule/{name}")).await.ok()["status"].take()
}

async fn until_reported(server: &Server, part: &str) {
    until(part, async || server.get("/v1/status").await.text().contains(part)).await;
}

#[tokio::test]
async fn a_schedule_that_fails_says_so_and_stops_no_other() {
    let (server, database) = Server::fresh().await;
    refuse(&database, "kind = 'Resource/ActionSet' AND name LIKE 'a-%'").await;
    apply_all(&server, ["a", "b"].into_iter().map(|name| schedule(name, each_second()))).await;
    until("the second one fires", async || server.metric("annals_runs_completed_total").await >= 2.0).await;
    assert_contains(&schedule_status(&server, "a").await["message"].to_string(), "it is failing: the database says");
    until_reported(&server, "Schedule default/a").await;

    mend(&database).await;
    until("the first one fires", async || schedule_status(&server, "a").await["lastRun"].is_string()).await;
    assert_eq!(schedule_status(&server, "a").await["message"], Value::Null);
    server.until_metric(r#"annals_chore_failing{chore="run-faults"}"#, 0.0).await;
}

#[tokio::test]
async fn runs_that_cannot_start_say_so_and_stop_no_other() {
    let (server, database) = Server::fresh().await;
    // The first can be failed, and no status at all can be stored for the others.
    refuse(&database, "kind = 'RunPlan' AND name = 'a' OR name LIKE 'b%' AND value LIKE '%\"status\"%'").await;
    let names = ["a".to_owned()].into_iter().chain((0..20).map(|number| format!("b{number}")));
    apply_all(&server, names.map(|name| action_set(&name))).await;
    server.apply(&action_set("c")).await.ok();
    assert_eq!(server.until_ended("c").await["state"], "complete");
    assert_contains(&server.until_ended("a").await["error"].to_string(), "it cannot start: the database says");
    until_reported(&server, "ActionSet default/b0, and 19 more").await;
}

#[tokio::test]
async fn a_run_that_multiplies_what_it_reads_fails_at_a_limit() {
    let (server, _database) = Server::fresh().await;
    let large = "x".repeat(1_000_000);
    server.client().applier().apply(config_map("m", json!({"k": large}))).run().await.unwrap();
    server.apply(&blueprint(json!({"phases": [{"func": "Verify", "args": {"path": large}}]}))).await.ok();
    let maps = serde_json::Map::from_iter((0..20).map(|it| (format!("m{it}"), json!({"name": "m"}))));
    for (name, actions, limit) in [
        ("plan", json!(vec![json!({"blueprint": "b", "name": "a"}); 5]), "its actions are past the limit of 4 MiB"),
        ("data", json!([{"blueprint": "log", "name": "verify", "configMaps": maps}]), "past the limit of 16 MiB"),
    ] {
        let mut set: Value = serde_json::from_str(&action_set(name)).unwrap();
        set["spec"]["actions"] = actions;
        server.apply(&set.to_string()).await.ok();
        assert_contains(&server.until_ended(name).await["error"].to_string(), limit);
    }
}
