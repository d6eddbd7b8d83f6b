//! Retries, and logs that lose their end.

use std::time::Duration;

use serde_json::json;

use super::relay::Relay;
use super::{until_error, until_projected, until_sink};
use crate::support::log_tables::sql;
use crate::support::*;

#[tokio::test]
async fn a_retry_has_the_same_frames_however_slowly_they_are_read() {
    let database = TestDatabase::new().await;
    let relay = Relay::before(&database).await;
    let server = Server::on(&relay.url, &[]).await;
    let mut receiver = Receiver::start().await;
    server.append(event("the-slow-one") + &(1..300).map(event).collect::<String>()).await;
    server.apply(&receiver.sink("s", json!({"query": "topic=Test", "after": 0, "batchSize": 1000}))).await.ok();
    let first = receiver.next().await;
    let id = first.header("webhook-id").to_owned();
    assert_eq!(first.frames().len(), 300);
    until_projected(&database).await;

    // That is longer than a page searches.
    relay.delay("the-slow-one", Duration::from_millis(5500));
    first.answer(500, &[]);
    let again = receiver.next().await;
    assert_eq!((again.frames().len(), again.header("webhook-id")), (300, &*id));
}

#[tokio::test]
async fn cursors_that_outlive_their_batches_say_so() {
    let (mut server, database) = Server::fresh().await;
    let mut receiver = Receiver::start().await;
    server.apply(&receiver.sink("s", json!({"query": "topic=Test"}))).await.ok();
    server.put("/v1/consumers/c?topic=Test").await.ok();
    let kept = server.client().status().await.unwrap().head;
    server.append(event("a") + &event("b")).await;
    drop(receiver.next().await);
    until_sink(&server, "s", |it| it["Lag"] == 0).await;
    let next = server.post("/v1/consumers/c/fetch?reader=r", "").await.ok()["Next"].clone();
    server.post(&format!("/v1/consumers/c/ack?reader=r&position={next}"), "").await.ok();
    server.stop().await;

    database.tamper(&sql::delete(&format!("position > {kept}"))).await;
    let mut server = Server::on(&database.url, &["--no-upkeep"]).await;
    server.append(["x", "y", "z"].map(event).concat()).await;
    server.stop().await;
    let server = Server::on(&database.url, &[]).await;
    server.post("/v1/consumers/c/fetch?reader=r", "").await.refused(409, "the log was replaced");
    server.post(&format!("/v1/consumers/c/ack?reader=r&position={next}"), "").await.refused(409, "rewind it");
    until_error(&server, "s", "the log was replaced").await;
    until_sink(&server, "s", |it| it["Failures"].as_u64() > Some(1)).await;
    assert!(receiver.is_idle());

    server.post(&format!("/v1/consumers/c/rewind?after={kept}"), "").await.ok();
    let page = server.post("/v1/consumers/c/fetch?reader=r", "").await.ok();
    assert_eq!(keys(page["Batches"].as_array().unwrap()), ["x", "y", "z"]);
    server.apply(&receiver.sink("s", json!({"after": kept}))).await.ok();
    assert_eq!(keys(&receiver.next().await.frames()), ["x", "y", "z"]);
}

#[tokio::test]
async fn the_leader_forgets_the_applies_that_a_failover_has_lost() {
    let mut pair = Pair::start(Replication::Asynchronous).await;
    let server = Server::on(&any_of([&pair.standby.database.url, &pair.primary.database.url]), &[]).await;
    let mut kept = Receiver::start().await;
    let mut lost = Receiver::start().await;
    server.apply(&kept.sink("s", json!({"query": "topic=Test"}))).await.ok();
    server.complete("log verify --name=earlier").await;
    server.append(event("first")).await;
    drop(kept.next().await);
    until_sink(&server, "s", |it| it["Lag"] == 0).await;
    pair.until_replayed().await;
    pair.standby.stop();
    // The leader writes nothing for these, so its term outlasts the failover.
    for round in ["1", "2", "3"] {
        let metadata = json!({"name": "earlier", "labels": {"round": round}});
        let patch = json!({"apiVersion": "cr.kanister.io/v1alpha1", "kind": "ActionSet", "metadata": metadata});
        server.apply(&patch.to_string()).await.ok();
    }
    server.apply(&lost.sink("s", json!({}))).await.ok();
    server.append(event("lost")).await;
    drop(lost.next().await);
    until_sink(&server, "s", |it| it["Lag"] == 0).await;

    pair.fail_over().await;
    server.until_health(200).await;
    server.act("log verify --detach --name=next").await;
    assert_eq!(server.until_ended("next").await["state"], "complete");
    server.append(event("after")).await;
    assert_eq!(keys(&kept.next().await.frames()), ["after"]);
    assert!(lost.is_idle());
}

#[tokio::test]
async fn a_new_filter_gets_what_follows_its_change() {
    let (server, _database) = Server::fresh().await;
    let mut receiver = Receiver::start().await;
    server.apply(&receiver.sink("s", json!({"query": "topic=Other"}))).await.ok();
    server.append(event("passed")).await;
    until_sink(&server, "s", |it| it["Lag"] == 0).await;
    // The worker of the old filter passes this too, before it is replaced.
    server.apply(&receiver.sink("s", json!({"query": "topic=Test"}))).await.ok();
    server.append(event("wanted")).await;
    assert_eq!(keys(&receiver.next().await.frames()), ["wanted"]);
}
