//! The writer, the feed, the lease and the heartbeats: nothing starves them, and their failures show.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn reads_that_hold_every_connection_stop_no_tail_heartbeat_or_revocation() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let other = Server::on(&database.url, &["--acl"]).await;
    let mut tail = server.stream("after=now").await;
    server.append(event("before")).await;
    tail.frames(1).await;
    let _holder = database.hold_checkpoints().await;
    let work = async {
        until("every connection for reads waits", async || database.blocked_sessions().await >= 8).await;
        let due = database.heartbeats_due().await;
        server.append(event("through")).await;
        assert_eq!(keys(&tail.frames(1).await), ["through"]);
        until("a heartbeat", async || database.heartbeats_due().await != due).await;

        let post =
            |path, body: String| Answer::of(other.request_as(&server.token, reqwest::Method::POST, path).body(body));
        let token = post("/v1/acl/token", json!({"Type": "management"}).to_string()).await.ok();
        let append = server.request_as(token["SecretID"].as_str().unwrap(), reqwest::Method::POST, "/v1/events");
        Answer::of(append.body(event("new token"))).await.ok();
    };
    tokio::select! {
        _ = join_all((0..8).map(|_| server.get("/v1/checkpoints"))) => panic!("the reads were to hang"),
        () = work => {}
    }
}

#[tokio::test]
async fn a_damaged_batch_ends_the_tails_that_want_it_and_no_others() {
    let (server, database) = Server::fresh().await;
    database.damage_events_with_key("damaged").await;
    let all = server.stream("after=now&progress=true").await;
    let mut others = server.stream("after=now&topic=Other").await;
    server.append(event("damaged")).await;
    let (lines, is_clean) = all.rest().await;
    assert!(!is_clean);
    assert_contains(&lines, "the batch at position 1 is damaged");

    server.append(r#"{"Topic":"Other","Key":"after"}"#).await;
    assert_eq!(keys(&others.frames(1).await), ["after"]);
    assert!(server.metric("annals_feed_failures_total").await >= 1.0);
    assert_contains(&server.log(), "the feed cannot read a batch");
}

#[tokio::test]
async fn health_tells_of_a_feed_that_keeps_failing() {
    let (server, database) = Server::fresh().await;
    database.rename_floor("floor", "lost").await;
    server.until_health(503).await;
    server.get("/v1/health").await.refused(503, "tails get no new batches");
    database.rename_floor("lost", "floor").await;
    server.until_health(200).await;
}

#[tokio::test]
async fn a_server_whose_vital_task_dies_exits_with_the_cause() {
    let (mut server, database) = Server::fresh().await;
    database.make_the_election_panic().await;
    assert_eq!(server.wait().await.code(), Some(1));
    assert_contains(&server.log(), "the server's lease has panicked");
}

#[tokio::test]
async fn a_deposed_leader_stores_no_resume_state() {
    let mut nomad = ScriptedNomad::start().await;
    let namespaces = |names: &[&str]| names.iter().map(|name| json!({"Name": name, "CreateIndex": 20})).collect();
    nomad.set("namespaces", 1, namespaces(&["first"]));
    let database = TestDatabase::new().await;
    let _server = Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await;
    let first = nomad.subscription(0).await;
    first.job(10, "the-job");
    until("the namespaces are noted", async || database.bearings("prod").await.contains("first")).await;
    until("the job is stored", async || database.log_keys().await.contains("the-job")).await;

    database.depose_unnoticed().await;
    nomad.set("namespaces", 20, namespaces(&["first", "second"]));
    let second = nomad.subscription(10).await;
    second.job(10, "the-job");
    until("it has tried to note the new one", async || database.has_tried_to_change_epochs().await).await;
    assert!(!database.bearings("prod").await.contains("second"));
}

#[tokio::test]
async fn a_commit_in_doubt_is_not_repeated_once_retention_has_taken_its_place() {
    let (other, database) = Server::fresh().await;
    let proxy = Proxy::before(&database.url).await;
    let server = Server::on(&proxy.url, &[]).await;
    proxy.set(Fault::MuteAnswer);
    let prune = async {
        until("it is stored", async || database.log_keys().await == "once").await;
        other.append(event("later")).await;
        database.prune(1).await;
    };
    let (answer, ()) = tokio::join!(server.post("/v1/events", event("once")), prune);
    answer.refused(503, "may have been stored");
    server.append(event("last")).await;
    assert_eq!(database.log_keys().await, "later\nlast");
}

#[tokio::test]
async fn a_tail_gets_a_batch_that_is_larger_than_the_feeds_ring() {
    let (server, _database) = Server::fresh().await;
    let mut tail = server.stream("after=now&filter=Key+!=+large").await;
    let large = format!(r#"{{"Events":[{},{}]}}"#, large_event("large", 34_000_000), event("beside"));
    server.append([event("before"), large, event("after")].concat()).await;
    assert_eq!(keys(&tail.frames(3).await), ["before", "beside", "after"]);
}
