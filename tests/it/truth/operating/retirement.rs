//! A retired source keeps its events, and is out of the way.

use reqwest::Method;
use serde_json::json;

use super::{dead_address, until_verdict};
use crate::support::*;

const RETIREMENT: &str = "/v1/sources/demo/retirement";

#[tokio::test]
async fn it_leaves_the_status_and_keeps_its_events_also_in_a_snapshot() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--default-source=demo"]).await;
    server.post("/v1/events?source=demo", event("old")).await.ok();
    assert_contains(&server.run(&["source", "retire", "demo"]).await.ok(), "the default source is now local");
    server.run(&["source", "retire", "demo"]).await.ok();
    assert!(!server.run(&["status"]).await.ok().contains("demo"));
    assert_contains(&server.run(&["source", "list"]).await.ok(), "demo    direct  retired");
    // No event is refused for it.
    server.post("/v1/events?source=demo", event("late")).await.ok();
    assert_eq!(keys(&frames(&server.run(&["export", "--topic=Test"]).await.ok())), ["old", "late"]);

    let folder = open_temp_dir();
    let snapshot = write_file(&folder, "log.snap", "");
    server.run(&["snapshot", "save", &snapshot]).await.ok();
    let (mut restored, other) = Server::fresh().await;
    restored.run(&["snapshot", "restore", &snapshot]).await.ok();
    restored.stop().await;
    let restored = Server::on(&other.url, &["--default-source=demo"]).await;
    assert_contains(&restored.log(), "--default-source is ignored: demo is retired");
    assert_eq!(restored.source("demo").await["Retired"], true);
    assert_eq!(restored.get("/v1/status").await.ok()["DefaultSource"], "local");

    restored.run(&["source", "reinstate", "demo"]).await.ok();
    assert_contains(&restored.run(&["status"]).await.ok(), "demo    direct  -");
    let told = restored.replay("source=annals&topic=Retirement:demo").await;
    assert_eq!(Vec::from_iter(told.iter().map(|it| &events(it)[0]["Type"])), ["SourceRetired", "SourceReinstated"]);
}

#[tokio::test]
async fn the_timeline_and_the_histogram_show_it_only_when_asked() {
    let (server, _database) = Server::fresh().await;
    for source in ["demo", "demo", "prod"] {
        server.post(&format!("/v1/events?source={source}"), event("a")).await.ok();
    }
    assert_eq!(server.put(RETIREMENT).await.status, 204);
    for (query, expected) in [("", 1), ("filter=Key == a", 1), ("source=demo", 2), ("source=*", 3)] {
        let timeline = server.get(&format!("/v1/timeline?topic=Test&{query}")).await.ok();
        assert_eq!(timeline["Batches"].as_array().unwrap().len(), expected, "{query}");
        let histogram = server.get(&format!("/v1/histogram?topic=Test&{query}")).await.ok();
        let counts = histogram["Counts"].as_array().unwrap().iter().map(|it| it["Count"].as_u64().unwrap());
        assert_eq!(counts.sum::<u64>(), expected as u64, "{query}");
    }
}

#[tokio::test]
async fn names_are_looked_up_in_it_only_when_it_is_asked_for() {
    let (server, _database) = Server::fresh().await;
    let pod = |name: &str| {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}});
        json!({"Topic": "Pod", "Type": "Added", "Key": name, "Namespace": "default", "Payload": pod}).to_string()
    };
    for (source, name) in [("demo", "web"), ("demo", "old"), ("prod", "web")] {
        server.post(&format!("/v1/events?source={source}"), pod(name)).await.ok();
    }
    assert_contains(&server.run(&["history", "Pod", "web"]).await.failed(), "names several objects");
    assert_eq!(server.put(RETIREMENT).await.status, 204);
    for command in ["get", "history", "describe"] {
        let found = async |more: &[&str]| {
            let text = server.run(&[&[command, "Pod", "web", "--json"], more].concat()).await.ok();
            serde_json::from_str::<serde_json::Value>(&text).unwrap()["Version"]["Source"].take()
        };
        assert_eq!([found(&[]).await, found(&["--source=demo"]).await], ["prod", "demo"], "{command}");
        assert_contains(&server.run(&[command, "Pod", "old"]).await.failed(), "--source demo");
    }
    assert_eq!(server.run(&["get", "Pod", "--json"]).await.ok().lines().count(), 1);
    assert_eq!(server.delete(RETIREMENT).await.status, 204);
    assert_eq!(server.run(&["get", "Pod", "--json"]).await.ok().lines().count(), 3);
}

#[tokio::test]
async fn a_cluster_is_retired_only_once_it_is_not_recorded_and_hands_the_default_on() {
    let database = TestDatabase::new().await;
    let [demo, prod] = ["demo", "prod"].map(|name| format!("--nomad={name}={}", dead_address()));
    let mut server = Server::on(&database.url, &[&demo, &prod]).await;
    until_verdict(&server, "degraded: demo disconnected, prod disconnected").await;
    server.put(RETIREMENT).await.refused(409, "demo is being recorded: first take it out");
    server.stop().await;

    let server = Server::on(&database.url, &[&prod]).await;
    assert_contains(&server.run(&["source", "retire", "demo"]).await.ok(), "the default source is now prod");
    until_verdict(&server, "degraded: prod disconnected").await;
    for (name, cause) in [("local", "cannot be retired"), ("annals", "cannot be retired"), ("dmeo", "no source")] {
        assert_contains(&server.run(&["source", "retire", name]).await.failed(), cause);
    }
}

#[tokio::test]
async fn retiring_needs_operator_write_and_sight_of_the_source() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.post("/v1/events?source=demo", event("a")).await.ok();
    for (rules, status) in [
        ("operator { policy = \"read\" }\nsource \"demo\" { policy = \"write\" }", 403),
        ("operator { policy = \"write\" }\nsource \"demo\" { policy = \"deny\" }", 404),
        ("operator { policy = \"write\" }", 204),
    ] {
        let token = server.token_with(rules).await;
        for (method, is_retired) in [(Method::PUT, status == 204), (Method::DELETE, false)] {
            assert_eq!(Answer::of(server.request_as(&token, method, RETIREMENT)).await.status, status, "{rules}");
            assert_eq!(server.source("demo").await["Retired"], json!(is_retired));
        }
    }
    assert_ne!(server.replay("source=annals&topic=Retirement").await[0]["Actor"], "");
}
