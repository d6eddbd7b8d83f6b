//! The database goes away, answers get lost, and servers freeze or are told to stop.

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::support::*;

async fn behind_proxy() -> (Server, Proxy, TestDatabase) {
    let database = TestDatabase::new().await;
    let proxy = Proxy::before(&database.url).await;
    (Server::on(&proxy.url, &["--poll-interval=1h"]).await, proxy, database)
}

#[tokio::test]
async fn without_postgres_appends_get_503_and_tails_wait() {
    let (server, proxy, database) = behind_proxy().await;
    let other = Server::on(&database.url, &[]).await;
    for number in 1..=30 {
        server.append(large_event(number, 1 << 20)).await;
    }
    let (mut live, mut behind) = (server.stream("after=now").await, server.stream("").await);
    let replay = server.stream("follow=false").await;

    proxy.set(Fault::Down);
    server.until_health(503).await;
    let answer = server.post("/v1/events", event("refused")).await;
    answer.refused(503, "nothing was stored");
    assert_eq!(answer.header("retry-after"), Some("1"));
    server.get("/v1/health").await.refused(503, "cannot connect");
    server.get("/v1/events").await.refused(503, "unreachable");
    other.append(event("meanwhile")).await;
    let (text, clean) = replay.rest().await;
    assert!(!clean && frames(&text).len() < 30, "a replay that cannot finish must be cut");

    let repair = async {
        server.get("/v1/event/stream").await.refused(503, "unreachable");
        proxy.set(Fault::None);
        server.until_health(200).await;
        server.append(event("again")).await;
    };
    let (all, ()) = tokio::join!(behind.frames(32), repair);
    assert!(all.iter().map(position).eq(1..=32));
    assert_eq!(keys(&live.frames(2).await), ["meanwhile", "again"]);
}

#[tokio::test]
async fn a_commit_in_doubt_is_settled_by_reading_the_log() {
    let (server, proxy, _database) = behind_proxy().await;
    for (number, fault) in [(1, Fault::LoseAnswer), (2, Fault::LoseCommit)] {
        proxy.set(fault);
        let receipt = server.append(event(format!("{fault:?}"))).await;
        assert_eq!((position(&receipt), proxy.struck()), (number, number as usize));
    }
    assert_eq!(keys(&server.replay("").await), ["LoseAnswer", "LoseCommit"]);
}

#[tokio::test]
async fn a_frozen_server_does_not_keep_the_lock() {
    let (frozen, proxy, database) = behind_proxy().await;
    let other = Server::on(&database.url, &[]).await;
    proxy.set(Fault::FreezeInInsert);
    let stuck = tokio::spawn(frozen.request(reqwest::Method::POST, "/v1/events").body(event("frozen")).send());
    until("the server is inside its insert", async || proxy.struck() == 1).await;
    frozen.signal(Signal::STOP);

    assert_eq!(position(&other.append(event("other")).await), 1);
    frozen.signal(Signal::CONT);
    let status = in_time("the thawed server answers", stuck).await.unwrap().unwrap().status();
    let expected = if status == 200 { &["other", "frozen"][..] } else { &["other"] };
    assert_eq!(keys(&other.replay("").await), expected, "{status}");
}

#[tokio::test]
async fn sigterm_finishes_queued_appends_and_cuts_streams() {
    let (mut server, database) = Server::fresh().await;
    let tail = server.stream("progress=true&topic=Nothing").await;
    let lock = database.hold_turn().await;
    let stop = async {
        server.until_metric("annals_queued_appends", 20.0).await;
        server.until_metric("annals_tails", 2.0).await;
        server.signal(Signal::TERM);
        let (text, clean) = tail.rest().await;
        assert!(!clean && text.contains(r#""End":"shutdown""#), "{text}");
        lock.batch_execute("COMMIT").await.unwrap();
    };
    let appends = join_all((0..20).map(|number| server.append(event(number))));
    let (_, poll, ()) = tokio::join!(appends, server.get("/v1/events?topic=Nothing&wait=5m"), stop);
    assert_eq!(poll.ok()["Next"], 0);
    assert!(server.wait().await.success());
    assert_eq!(database.query("SELECT count(DISTINCT key) FROM annals.events").await, "20");
}

#[tokio::test]
async fn a_client_that_stalls_does_not_keep_the_server() {
    let (mut server, _database) = Server::fresh().await;
    for number in 1..=30 {
        server.append(large_event(number, 1 << 20)).await;
    }
    let stalled = server.stream("follow=false").await;
    server.stop().await;
    assert!(!stalled.rest().await.1, "the replay is incomplete, and must not look otherwise");
}

#[tokio::test]
async fn reads_that_hang_hold_up_no_append_and_end_when_their_clients_leave() {
    let database = TestDatabase::new().await;
    let (server, _holder) = (Server::guarded(&database.url).await, database.hold_checkpoints().await);
    let append = async {
        until("every connection for reads waits", async || database.blocked_sessions().await == 8).await;
        server.append(event("through")).await;
    };
    tokio::select! {
        _ = join_all((0..8).map(|_| server.get("/v1/checkpoints"))) => panic!("the reads were to hang"),
        () = append => {}
    }
    until("Postgres has ended them", async || database.blocked_reads_of_checkpoints().await <= 1).await;
}
