//! The library's client.

use annals::{Append, Client, ErrorKind, Event, Frame, Payload, Query, topics};
use futures_util::{StreamExt, TryStreamExt};

use crate::support::*;

async fn next_key(batches: &mut annals::Batches) -> String {
    in_time("a batch", batches.try_next()).await.unwrap().unwrap().events.remove(0).key
}

#[tokio::test]
async fn appends_and_replays_typed_events() {
    let (server, _database) = Server::fresh().await;
    let client = server.client();
    let job = Event::new(topics::JOB, "Scaled", "web").with_namespace("prod").with_filter_keys(["team"]);
    let job = job.with_payload(Payload::new(&[("count", 3)]).unwrap());
    let append = Append::new([Frame::from(job).with_index(7), Event::new("Other", "", "").into()])
        .source("app")
        .cas(0)
        .idempotency_key("k");
    let receipt = client.append(&append).await.unwrap();
    assert_eq!(
        (&*receipt.source, receipt.index, receipt.position, receipt.appended, receipt.replayed),
        ("app", 8, 2, 2, false)
    );
    assert!(client.append(&append).await.unwrap().replayed);

    let query = Query::new().topic("*:team").filter("Payload.0.1 == 3").unwrap();
    let batches: Vec<_> = client.replay(query).try_collect().await.unwrap();
    assert_eq!((batches.len(), batches[0].index), (1, 7));
    assert_eq!(batches[0].events[0].payload.parse::<[(&str, u8); 1]>().unwrap(), [("count", 3)]);

    let error = client.append(&Append::new([Event::new("T", "", ""), Event::new("", "", "")])).await.unwrap_err();
    assert_eq!((error.kind(), error.line(), error.is_retryable()), (ErrorKind::Invalid, Some(2), false));
    assert_eq!(error.to_string(), "line 2: Events[0].Topic: is required");
}

#[tokio::test]
async fn a_tail_resumes_through_restarts() {
    let (mut server, database) = Server::fresh().await;
    let other = Server::on(&database.url, &[]).await;
    server.append(event("old")).await;
    let mut from_now = server.client().tail(Query::new().after_now());
    let mut from_index = server.client().tail(Query::new().index(4));

    // Both are connected, and neither has had a batch, when the server dies.
    let restart = async {
        server.until_metric("annals_tails", 2.0).await;
        server.kill().await;
        other.append(event(2) + &event(3) + &event(4)).await;
        Server::on(&database.url, &[&server.listen()]).await
    };
    let (first, fourth, mut server) = tokio::join!(next_key(&mut from_now), next_key(&mut from_index), restart);
    assert_eq!((&*first, &*fourth), ("2", "4"));

    server.stop().await;
    other.append(event(5)).await;
    let _server = Server::on(&database.url, &[&server.listen()]).await;
    for expected in ["3", "4", "5"] {
        assert_eq!(next_key(&mut from_now).await, expected);
    }
    assert_eq!(next_key(&mut from_index).await, "5");
}

#[tokio::test]
async fn a_replay_resumes_too() {
    let (mut server, database) = Server::fresh().await;
    for number in 1..=30 {
        server.append(large_event(number, 1 << 20)).await;
    }
    let mut replay = server.client().replay(Query::new());
    assert_eq!(next_key(&mut replay).await, "1");
    server.kill().await;
    let _server = Server::on(&database.url, &[&server.listen()]).await;
    let positions: Vec<_> = replay.map_ok(|batch| batch.position).try_collect().await.unwrap();
    assert!(positions.into_iter().eq(2..=30));
}

#[tokio::test]
async fn a_tail_does_not_resume_on_another_log() {
    let (mut server, _database) = Server::fresh().await;
    server.append(event("a")).await;
    let mut tail = server.client().tail(Query::new());
    assert_eq!(next_key(&mut tail).await, "a");

    let (other, other_database) = Server::fresh().await;
    other.append(event("x") + &event("y")).await;
    server.kill().await;
    let _server = Server::on(&other_database.url, &[&server.listen()]).await;
    assert_eq!(in_time("the error", tail.try_next()).await.unwrap_err().kind(), ErrorKind::Replaced);
    assert!(tail.next().await.is_none());
}

#[tokio::test]
async fn a_server_that_is_gone_is_a_retryable_error() {
    let (mut server, _database) = Server::fresh().await;
    server.stop().await;
    let client = Client::new(&server.url.replace("//", "//user:hunter2@")).unwrap().with_token("hunter2").unwrap();
    let error = client.replay(Query::new()).try_next().await.unwrap_err();
    assert!(error.is_retryable());
    assert_contains(&error.to_string(), &format!("cannot reach {}", server.url));
    assert!(!format!("{error} {client:?}").contains("hunter2"));
}
