//! What many Sinks and consumers cost in queries, and how they share memory.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use super::relay::Relay;
use super::{apply_all, until_projected, until_sink};
use crate::support::*;

/// Counts are taken over this long. It is longer than any interval at which a Sink could poll.
const WINDOW: Duration = Duration::from_secs(3);

async fn append_steadily(server: &Server) {
    for number in 0..30 {
        server.append(event(number)).await;
        sleep(WINDOW / 30).await;
    }
}

async fn until_no_sink_lags(server: &Server) {
    let has_lag = async || server.get("/v1/sinks").await.ok().as_array().unwrap().iter().any(|it| it["Lag"] != 0);
    until("no Sink lags", async || !has_lag().await).await;
}

#[tokio::test]
async fn sinks_with_nothing_to_deliver_cost_no_query_each() {
    let database = TestDatabase::new().await;
    let relay = Relay::before(&database).await;
    let server = Server::on(&relay.url, &[]).await;
    let receiver = Receiver::start().await;
    let busy_alone = relay.during(append_steadily(&server)).await;
    until_projected(&database).await;
    let quiet_alone = relay.during(sleep(WINDOW)).await;

    apply_all(&server, (0..100).map(|it| receiver.sink(&format!("s{it}"), json!({"query": "topic=Other"})))).await;
    server.append(event("first")).await;
    until_no_sink_lags(&server).await;
    let busy = relay.during(append_steadily(&server)).await;
    // Their stored positions still follow the log.
    until_no_sink_lags(&server).await;
    until_projected(&database).await;
    let quiet = relay.during(sleep(WINDOW)).await;
    println!("busy: {busy_alone:?} and {busy:?}; quiet: {quiet_alone:?} and {quiet:?}");
    // The feed reads each batch once for all of them.
    assert!(busy.answers < busy_alone.answers + 300, "{busy:?} against {busy_alone:?}");
    assert!(quiet.answers < quiet_alone.answers + 30, "{quiet:?} against {quiet_alone:?}");
    assert!(receiver.is_idle());
}

#[tokio::test]
async fn consumers_that_wait_cost_no_query_and_keep_their_leases() {
    let database = TestDatabase::new().await;
    let relay = Relay::before(&database).await;
    let server = Server::on(&relay.url, &[]).await;
    let names = Vec::from_iter((0..30).map(|number| format!("/v1/consumers/c{number}")));
    for name in &names {
        server.put(&format!("{name}?topic=Test")).await.ok();
    }
    // Each comes to the head.
    for name in &names {
        server.post(&format!("{name}/fetch?reader=r&lease=1s"), "").await.ok();
    }
    until_projected(&database).await;
    let alone = relay.during(sleep(WINDOW)).await;

    let fetches =
        names.iter().map(async |name| server.post(&format!("{name}/fetch?reader=r&lease=1s&wait=80s"), "").await);
    let watch = async {
        server.until_metric("annals_tails", 30.0).await;
        let waiting = relay.during(sleep(WINDOW)).await;
        println!("{alone:?} and {waiting:?}");
        assert!(waiting.answers < alone.answers + 30, "{waiting:?} against {alone:?}");
        server.post("/v1/consumers/c0/fetch?reader=other", "").await.refused(409, "has another reader");
        server.append(event("a")).await;
    };
    for answer in tokio::join!(join_all(fetches), watch).0 {
        assert_eq!(keys(answer.ok()["Batches"].as_array().unwrap()), ["a"]);
    }
}

#[tokio::test]
async fn a_reader_that_leaves_during_a_wait_keeps_others_away_only_for_its_lease() {
    let (server, _database) = Server::fresh().await;
    server.put("/v1/consumers/c?topic=Test").await.ok();
    let fetch = server.request(Method::POST, "/v1/consumers/c/fetch?reader=gone&lease=1s&wait=5m").send();
    tokio::select! {
        answer = fetch => panic!("{answer:?}"),
        () = server.until_metric("annals_tails", 1.0) => {}
    }
    until("the lease ends", async || server.post("/v1/consumers/c/fetch?reader=r", "").await.status == 200).await;
}

#[tokio::test]
async fn the_leader_reads_only_the_objects_that_change() {
    let database = TestDatabase::new().await;
    let relay = Relay::before(&database).await;
    let server = Server::on(&relay.url, &[]).await;
    let mut receiver = Receiver::start().await;
    let alone = relay.during(append_steadily(&server)).await;
    apply_all(&server, (0..900).map(|it| receiver.sink(&format!("s{it}"), json!({"suspend": true})))).await;
    server.apply(&receiver.sink("last", json!({"query": "topic=Other"}))).await.ok();
    server.append(r#"{"Topic":"Other"}"#).await;
    drop(receiver.next().await);
    until_projected(&database).await;

    let changes = async {
        server.run(&["delete", "Sink/last"]).await.ok();
        append_steadily(&server).await;
    };
    let beside = relay.during(changes).await;
    println!("{alone:?} and {beside:?}");
    // One list of them all takes 80 KB.
    assert!(beside.bytes < alone.bytes + 70_000, "{beside:?} against {alone:?}");
    let lag = |name| format!(r#"annals_sink_lag_batches{{sink="default/{name}"}}"#);
    until("the deleted one is gone", async || server.any_metric(&lag("last")).await.is_none()).await;
    assert!(server.metric(&lag("s0")).await > 30.0);
}

#[tokio::test]
async fn a_hundred_sinks_whose_receivers_hang_delay_no_other() {
    let (server, _database) = Server::fresh().await;
    let mut hanging = Receiver::start().await;
    let mut alive = Receiver::start().await;
    server.append((0..100).map(|number| large_event(number, 100_000)).collect::<String>()).await;
    let spec = json!({"query": "topic=Test", "after": 0, "timeout": "10m"});
    apply_all(&server, (0..99).map(|it| hanging.sink(&format!("s{it}"), spec.clone()))).await;
    let mut unanswered = Vec::new();
    while unanswered.len() < 99 {
        unanswered.push(hanging.next().await);
    }
    server.apply(&alive.sink("alive", spec)).await.ok();
    let mut frames = Vec::new();
    while frames.len() < 100 {
        frames.extend(alive.next().await.frames());
    }
    assert!(frames.iter().map(position).eq(1..=100));
}

#[tokio::test]
async fn large_batches_share_one_budget() {
    let (server, _database) = Server::fresh().await;
    let mut alive = Receiver::start().await;
    // It takes connections, and reads nothing.
    let deaf = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", deaf.local_addr().unwrap());
    server.append(large_event("large", 6_000_000)).await;
    let scans = server.metric("annals_scans_total").await;
    let spec = json!({"query": "topic=Test", "after": 0, "timeout": "10m"});
    apply_all(&server, (0..60).map(|it| alive.sink(&format!("s{it}"), spec.clone()).replace(&alive.url, &url))).await;
    until("each has read it", async || server.metric("annals_scans_total").await >= scans + 60.0).await;

    server.apply(&alive.sink("alive", json!({"query": "topic=Test"}))).await.ok();
    server.append(event("small")).await;
    assert_eq!(keys(&alive.next().await.frames()), ["small"]);
    until_sink(&server, "alive", |it| it["Lag"] == 0).await;
    let _first = in_time("a large delivery", deaf.accept()).await.unwrap();
    let others = std::iter::from_fn(|| deaf.accept().now_or_never()).collect::<Vec<_>>();
    assert!(others.len() < (64 << 20) / 6_000_000, "{} more deliveries are in memory", others.len());
}
