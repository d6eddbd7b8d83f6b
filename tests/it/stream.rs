//! Live tails and long polls.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::log_tables::sql;
use crate::support::*;

#[tokio::test]
async fn notify_alone_drives_tails_across_servers() {
    let database = TestDatabase::new().await;
    let (a, b) = (
        Server::on(&database.url, &["--poll-interval=1h"]).await,
        Server::on(&database.url, &["--poll-interval=1h"]).await,
    );
    let (mut on_a, mut on_b) = (a.stream("").await, b.stream("").await);
    for (number, (writer, reader)) in [(&a, &b), (&b, &a), (&a, &b)].into_iter().enumerate() {
        reader.until_metric("annals_listening", 1.0).await;
        let heard = reader.metric("annals_notifications_total").await;
        writer.append(event(number)).await;
        for tail in [&mut on_a, &mut on_b] {
            assert_eq!(keys(&tail.frames(1).await), [number.to_string()]);
        }
        until("the notification is counted", async || reader.metric("annals_notifications_total").await > heard).await;
    }

    // With every connection of both ended, what is committed meanwhile still arrives.
    let end = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    database.execute(end).await;
    a.append(event("after")).await;
    assert_eq!(keys(&on_b.frames(1).await), ["after"]);
}

#[tokio::test]
async fn the_poll_finds_what_no_notification_announced() {
    let (server, database) = Server::fresh().await;
    server.append(event("hidden")).await;
    database.tamper(&[sql::copy_to("hidden"), sql::delete("true")].join("; ")).await;
    server.until_metric("annals_head_position", 0.0).await;
    let mut tail = server.stream("").await;
    database.execute(&sql::copy_from("hidden")).await;
    assert_eq!(keys(&tail.frames(1).await), ["hidden"]);
}

#[tokio::test]
async fn a_stream_has_nomads_shape() {
    let (server, _database) = Server::fresh().await;
    let request = server.request(Method::GET, "/v1/event/stream?topic=Job").header("accept-encoding", "gzip");
    let mut lines = Lines::of(request).await;
    assert_eq!((lines.header("content-type"), lines.header("content-encoding")), (Some("application/json"), None));
    assert_eq!(lines.line().await.unwrap().unwrap(), "{}");

    server.append(r#"{"Topic":"Node"} {"Topic":"Job","Key":"web","Index":42,"Time":"2026-12-25T05:00:00Z"}"#).await;
    let line = lines.line().await.unwrap().unwrap();
    let frame: Value = serde_json::from_str(&line).unwrap();
    let expected = format!(
        r#"{{"Index":42,"Events":[{{"Topic":"Job","Type":"","Key":"web","Namespace":"","FilterKeys":null,"Index":42,"Payload":null}}],"Position":2,"Source":"local","Epoch":1,"Time":"2026-12-25T05:00:00.000000Z","RecordedAt":{},"System":false,"Actor":"","PrevHash":{},"Hash":{}}}"#,
        frame["RecordedAt"], frame["PrevHash"], frame["Hash"]
    );
    assert_eq!(line, expected);

    // Heartbeats go on, and with progress they move past what did not match.
    let mut progress = server.stream("topic=Job&after=now&progress=true").await;
    server.append(event("unwanted")).await;
    assert_eq!(lines.line().await.unwrap().unwrap(), "{}");
    let heartbeat: Value = serde_json::from_str(&progress.line().await.unwrap().unwrap()).unwrap();
    assert_eq!(heartbeat, json!({"Position": 3, "Hash": server.replay("after=2").await[0]["Hash"]}));
}

#[tokio::test]
async fn an_index_past_the_head_waits_for_it() {
    let (server, _database) = Server::fresh().await;
    let mut tail = server.stream("source=later&index=10").await;
    server
        .post("/v1/events?source=later", r#"{"Topic":"T","Key":"below","Index":9} {"Topic":"T","Key":"at"}"#)
        .await
        .ok();
    server.post("/v1/events?source=later&epoch=2", event("rebuilt")).await.ok();
    assert_eq!(keys(&tail.frames(2).await), ["at", "rebuilt"]);
}

#[tokio::test]
async fn server_sent_events_carry_positions_as_ids() {
    let (server, _database) = Server::fresh().await;
    server.append(event("a") + &event("b")).await;
    let plain = server.get("/v1/event/stream?follow=false&after=1").await;
    let request =
        |query| server.request(Method::GET, query).header("accept", "text/event-stream").header("last-event-id", "1");
    let answer = Answer::of(request("/v1/event/stream?follow=false")).await;
    assert_eq!(answer.header("content-type"), Some("text/event-stream"));
    assert_eq!(answer.text(), format!(": {{}}\n\nid: 2\ndata: {}\n\n", plain.text().lines().last().unwrap()));

    let answer = Answer::of(request("/v1/event/stream?follow=false&progress=true")).await;
    let names: Vec<_> = answer.text().lines().filter(|line| line.starts_with("event: ")).collect();
    assert_eq!(names, ["event: progress", "event: end"]);
    assert!(answer.text().ends_with("\"End\":\"head\"}\n\n"));

    // "Now" is given an id at once, so that a reconnect resumes from the same moment.
    let from_now =
        server.request(Method::GET, "/v1/event/stream?follow=false&after=now").header("accept", "text/event-stream");
    assert_eq!(Answer::of(from_now).await.text(), "id: 2\n\n: {}\n\n");
}

#[tokio::test]
async fn a_long_poll_answers_with_the_first_match() {
    let (server, _database) = Server::fresh().await;
    let append = async {
        server.until_metric("annals_tails", 1.0).await;
        server.append(event("unwanted")).await;
        server.append(event("wanted")).await;
    };
    let (answer, ()) = tokio::join!(server.get("/v1/events?topic=*:wanted&wait=5m"), append);
    let page = answer.ok();
    assert_eq!(
        (keys(page["Batches"].as_array().unwrap()), &page["Next"], &page["More"]),
        (vec!["wanted"], &json!(2), &json!(false))
    );
}

#[tokio::test]
async fn a_stalled_tail_holds_nobody_up_and_misses_nothing() {
    let (server, database) = Server::fresh().await;
    let (mut stalled, mut prompt) = (server.stream("").await, server.stream("").await);
    // Far more than the ring and the sockets hold.
    for number in 1..=60 {
        server.append(large_event(number, 1 << 20)).await;
        assert_eq!(position(&prompt.frames(1).await[0]), number);
    }
    let busy = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' AND state <> 'idle'";
    until("no connection is held", async || database.query(busy).await == "1").await;
    assert!(stalled.frames(60).await.iter().map(position).eq(1..=60));
    server.append(event("live")).await;
    assert_eq!(keys(&stalled.frames(1).await), ["live"]);

    // A page of them stops at its size, and says that there is more.
    let page = server.get("/v1/events").await.ok();
    assert!((8..=10).contains(&page["Batches"].as_array().unwrap().len()) && page["More"] == true);
}

#[tokio::test]
async fn live_tails_share_one_read_and_go_with_their_clients() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--poll-interval=1h"]).await;
    let mut tails = Vec::new();
    for _ in 0..50 {
        tails.push(server.stream("").await);
    }
    server.until_metric("annals_tails_behind", 0.0).await;
    let scans = server.metric("annals_scans_total").await;
    server.append(event("a")).await;
    for tail in &mut tails {
        assert_eq!(keys(&tail.frames(1).await), ["a"]);
    }
    assert!(server.metric("annals_scans_total").await - scans <= 3.0);
    drop(tails);
    server.until_metric("annals_tails", 0.0).await;
}

/// Past the first 100,000 positions, a quick search takes wide windows, which a crowd of matches must narrow again.
#[tokio::test]
async fn a_long_search_finds_every_match_in_order() {
    let (server, database) = Server::fresh().await;
    let key = "CASE WHEN n BETWEEN 100001 AND 100300 THEN 'crowd' WHEN n % 45000 = 1 THEN 'rare' ELSE 'other' END";
    database.fill(key, "CASE WHEN n BETWEEN 100001 AND 100300 THEN 3 ELSE 1 END").await;
    for (key, positions, events_each) in
        [("rare", Vec::from_iter((1..200_000).step_by(45_000)), 1), ("crowd", Vec::from_iter(100_001..=100_300), 3)]
    {
        let mut backwards = server.get(&format!("/v1/events?topic=*:{key}&order=desc&limit=1000")).await.ok();
        backwards["Batches"].as_array_mut().unwrap().reverse();
        let forwards = server.replay(&format!("topic=*:{key}")).await;
        assert_eq!(Vec::from_iter(forwards.iter().map(position)), positions);
        assert!(forwards.iter().all(|frame| events(frame).len() == events_each));
        assert_eq!(backwards["Batches"], json!(forwards));
    }
}
