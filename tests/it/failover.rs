//! Standbys: promoted, and read from. `chaos` does this under load.

use annals::{ErrorKind, Query};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::support::*;

fn both(pair: &Pair) -> url::Url {
    any_of([&pair.standby.database.url, &pair.primary.database.url])
}

#[tokio::test]
async fn a_promoted_standby_is_found_and_tails_go_on() {
    let mut pair = Pair::start(Replication::Synchronous).await;
    let (a, b) = (Server::on(&both(&pair), &[]).await, Server::on(&both(&pair), &[]).await);
    let mut tail = b.stream("").await;
    a.append(event("before")).await;

    pair.fail_over().await;
    pair.renew_standby().await;
    a.until_health(200).await;
    assert_eq!(position(&a.append(event("after")).await), 2);
    assert_eq!(keys(&tail.frames(2).await), ["before", "after"]);
    assert_eq!(b.metric("annals_log_replacements_total").await, 0.0);
}

#[tokio::test]
async fn when_the_promoted_standby_lacks_the_end_streams_are_cut() {
    let mut pair = Pair::start(Replication::Asynchronous).await;
    let (a, b) = (Server::on(&both(&pair), &[]).await, Server::on(&both(&pair), &[]).await);
    a.append(event("kept")).await;
    pair.until_replayed().await;
    pair.standby.stop();
    a.append(event("lost") + &event("lost too")).await;
    let (mut live, mut resuming) = (b.stream("progress=true").await, a.client().tail(Query::new().after(2)));
    let (seen, _) = (live.frames(3).await, resuming.try_next().await.unwrap());

    // The same positions are given again, and more.
    pair.fail_over().await;
    a.until_health(200).await;
    assert_eq!(position(&a.append(["x", "y", "z"].map(event).concat()).await), 4);
    let (rest, is_clean) = live.rest().await;
    assert!(!is_clean && frames(&rest).is_empty(), "{rest}");
    assert_contains(&rest, "the log was replaced");
    assert_eq!(in_time("the tail ends", resuming.try_next()).await.unwrap_err().kind(), ErrorKind::Replaced);
    for server in [&a, &b] {
        server.until_metric("annals_log_replacements_total", 1.0).await;
        let hash = seen[2]["Hash"].as_str().unwrap();
        server.get(&format!("/v1/events?after=3&after_hash={hash}")).await.refused(409, "the log was replaced");
        assert_eq!(keys(&server.replay("").await), ["kept", "x", "y", "z"]);
    }
    a.run(&["verify"]).await.ok();
}

#[tokio::test]
async fn a_follower_fetches_again_what_the_promoted_standby_lacks() {
    let (mut pair, mut nomad) = (Pair::start(Replication::Asynchronous).await, ScriptedNomad::start().await);
    let server = Server::on(&both(&pair), &["--nomad", &format!("prod={}", nomad.url)]).await;
    let mut tail = server.stream("namespace=*").await;
    let first = nomad.subscription(0).await;
    first.job(10, "kept");
    tail.frames(1).await;
    pair.until_replayed().await;
    pair.standby.stop();
    first.job(11, "lost");
    tail.frames(1).await;

    pair.fail_over().await;
    first.job(12, "next");
    until("the server has noticed", async || server.metric("annals_log_replacements_total").await > 0.0).await;
    let mut tail = server.stream("namespace=*").await;
    // The follower may subscribe more than once before its term is over.
    let replay = async {
        let mut subscriptions = Vec::new();
        loop {
            let subscription = nomad.any_subscription().await;
            for (index, id) in [(10, "kept"), (11, "lost"), (12, "next")] {
                if index >= subscription.index {
                    subscription.job(index, id);
                }
            }
            subscriptions.push(subscription);
        }
    };
    tokio::select! {
        frames = tail.frames(3) => assert_eq!(keys(&frames), ["kept", "lost", "next"]),
        () = replay => {}
    }
}

#[tokio::test]
async fn a_sink_goes_back_with_a_log_that_has_lost_its_end() {
    let (mut pair, mut receiver) = (Pair::start(Replication::Asynchronous).await, Receiver::start().await);
    let server = Server::on(&both(&pair), &[]).await;
    server.apply(&receiver.sink("s", json!({"query": "topic=Test"}))).await.ok();
    pair.until_replayed().await;
    pair.standby.stop();
    server.append(event("lost")).await;
    let in_flight = receiver.next().await;

    pair.fail_over().await;
    server.until_health(200).await;
    server.append(event("x") + &event("y")).await;
    drop(in_flight);
    assert_eq!(keys(&receiver.next().await.frames()), ["x", "y"]);
}

/// After a crash, Postgres shows a commit that was still waiting for the standby.
#[tokio::test]
async fn a_duplicate_is_acknowledged_only_once_the_standby_has_it() {
    let mut pair = Pair::start(Replication::Synchronous).await;
    let server = Server::on(&both(&pair), &[]).await;
    let frame = r#"{"Index":7,"Events":[{"Topic":"Test","Key":"once"}]}"#;
    pair.standby.stop();
    let append = server.append(frame);
    let outage = async {
        until("the commit waits", async || pair.primary.database.writers_waiting_for_standby().await == 1).await;
        pair.primary.stop();
        pair.primary.start().await;
        assert_eq!(pair.primary.database.query("SELECT key FROM annals.events").await, "once");
        until("its repeat waits too", async || pair.primary.database.writers_waiting_for_standby().await == 1).await;
        pair.standby.start().await;
    };
    assert_eq!(position(&tokio::join!(append, outage).0), 1);
    pair.fail_over().await;
    assert_eq!(pair.primary.database.query("SELECT key FROM annals.events").await, "once");
}

/// A server that reads from the standby, with a login for SQL.
async fn reading_from(pair: &Pair) -> Server {
    let mut login = pair.primary.database.url.clone();
    let create = format!("CREATE ROLE annals_sql LOGIN PASSWORD '{}'", login.password().unwrap());
    pair.primary.database.execute(&create).await;
    login.set_username("annals_sql").unwrap();
    let flags = [format!("--read-database-url={}", pair.standby.database.url), format!("--sql-database-url={login}")];
    Server::on(&pair.primary.database.url, &flags.each_ref().map(String::as_str)).await
}

async fn sql_runs_on_a_standby(server: &Server) -> bool {
    server.post("/v1/sql", json!({"Query": "SELECT pg_is_in_recovery()"}).to_string()).await.ok()["Rows"][0][0] == true
}

#[tokio::test]
async fn a_replay_goes_from_a_standby_that_lags_to_live_without_a_hole() {
    let pair = Pair::start(Replication::Asynchronous).await;
    let server = reading_from(&pair).await;
    server.append((1..=1000).map(event).collect::<String>()).await;
    pair.primary.database.until_projected().await;
    pair.until_replayed().await;
    assert!(sql_runs_on_a_standby(&server).await);
    let (before, from_standby) = (server.metric("annals_scans_total").await, "annals_standby_scans_total");
    assert_eq!(server.replay("").await.len(), 1000);
    let scans = server.metric(from_standby).await;
    assert!(scans > 0.0 && scans == server.metric("annals_scans_total").await - before);

    pair.standby.database.execute("SELECT pg_wal_replay_pause()").await;
    let state = "SELECT pg_get_wal_replay_pause_state()";
    until("the standby has paused", async || pair.standby.database.query(state).await == "paused").await;
    server.append((1001..=1500).map(event).collect::<String>()).await;
    let mut tail = server.stream("").await;
    server.append(event(1501)).await;
    assert!(tail.frames(1501).await.iter().map(position).eq(1..=1501));
    assert!(server.metric(from_standby).await > scans);
    let page = server.get("/v1/events?order=desc&limit=1000").await.ok();
    assert!(page["Batches"].as_array().unwrap().iter().map(position).eq((502..=1501).rev()));
}

#[tokio::test]
async fn a_standby_that_is_down_or_has_gone_its_own_way_is_not_read() {
    let mut pair = Pair::start(Replication::Asynchronous).await;
    let server = reading_from(&pair).await;
    server.append(event("shared")).await;
    pair.until_replayed().await;
    pair.standby.database.execute("SELECT pg_promote()").await;
    Server::on(&pair.standby.database.url, &[]).await.append(event("theirs")).await;
    server.append(event("ours")).await;
    assert_eq!(keys(&server.replay("").await), ["shared", "ours"]);
    assert_contains(&server.log(), "its batch at position 2 is not the primary's");

    pair.standby.stop();
    let flag = format!("--read-database-url={}", pair.standby.database.url);
    assert_eq!(keys(&Server::on(&pair.primary.database.url, &[&flag]).await.replay("").await), ["shared", "ours"]);
    assert!(!sql_runs_on_a_standby(&server).await);
}
