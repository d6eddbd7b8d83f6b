//! Consumers, over HTTP and with `annals tail --consumer`.

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

const OTHER: &str = "{\"Topic\":\"Other\"}\n";

/// The keys of the page, and its end.
async fn fetch(server: &Server, parameters: &str) -> (String, u64) {
    let page = server.post(&format!("/v1/consumers/c/fetch?{parameters}"), "").await.ok();
    (keys(page["Batches"].as_array().unwrap()).concat(), page["Next"].as_u64().unwrap())
}

async fn acknowledge(server: &Server, parameters: &str) -> Answer {
    server.post(&format!("/v1/consumers/c/ack?{parameters}"), "").await
}

async fn head(server: &Server) -> u64 {
    server.client().status().await.unwrap().head
}

#[tokio::test]
async fn a_consumer_resumes_after_what_was_acknowledged_on_any_server() {
    let (mut first, database) = Server::fresh().await;
    first.append(event("a") + OTHER + &event("b") + &event("c")).await;
    first.put("/v1/consumers/c?topic=Test").await.ok();
    let before = head(&first).await;
    assert_eq!(fetch(&first, "reader=r&limit=2").await, ("ab".to_owned(), 3));
    assert_eq!(fetch(&first, "reader=r&limit=2").await.0, "ab");
    acknowledge(&first, "reader=r&position=4").await.refused(409, "has not given position 4");
    assert_eq!(acknowledge(&first, "reader=r&position=3").await.ok()["Lag"], 2);
    assert_eq!(acknowledge(&first, "reader=r&position=1").await.ok()["Position"], 3);
    first.until_metric(r#"annals_consumer_lag_batches{consumer="c"}"#, 2.0).await;
    first.kill().await;

    let second = Server::on(&database.url, &[]).await;
    let (rest, next) = fetch(&second, "reader=r").await;
    acknowledge(&second, &format!("reader=r&position={next}")).await.ok();
    assert_eq!((&*rest, head(&second).await), ("c", before), "an acknowledgement is no event");

    // What does not match needs no acknowledgement.
    second.append(OTHER.repeat(3)).await;
    assert_eq!(fetch(&second, "reader=r").await, (String::new(), before + 3));
    assert_eq!(second.get("/v1/consumers").await.ok()[0]["Lag"], 0);
    let (waited, _) = tokio::join!(fetch(&second, "reader=r&wait=60s"), second.append(event("d")));
    assert_eq!(waited.0, "d");
}

#[tokio::test]
async fn one_reader_at_a_time() {
    let (server, _database) = Server::fresh().await;
    server.append(event("a")).await;
    server.put("/v1/consumers/c?topic=Test").await.ok();
    fetch(&server, "reader=one&lease=1h").await;
    server.post("/v1/consumers/c/fetch?reader=two", "").await.refused(409, "has another reader, \\\"one\\\"");
    acknowledge(&server, "reader=two&position=1").await.refused(409, "to this reader");
    acknowledge(&server, "reader=one&release=true").await.ok();
    assert_eq!(fetch(&server, "reader=two&lease=1s").await.0, "a");

    until("the lease ends", async || server.post("/v1/consumers/c/fetch?reader=one", "").await.status == 200).await;
    acknowledge(&server, "reader=two&position=1").await.refused(409, "read by another since");
}

#[tokio::test]
async fn a_rewind_is_an_event_and_voids_the_page_that_is_out() {
    let (server, _database) = Server::fresh().await;
    server.append(event("a") + &event("b") + &event("c")).await;
    server.run(&["consumer", "set", "c", "--topic=Test", "--after=2"]).await.ok();
    assert_eq!(fetch(&server, "reader=r").await.0, "c");
    server.run(&["consumer", "rewind", "c", "--index=2"]).await.ok();
    acknowledge(&server, "reader=r&position=3").await.refused(409, "has been rewound");
    assert_eq!(fetch(&server, "reader=r").await.0, "bc");

    // Another filter keeps the position.
    server.run(&["consumer", "set", "c", "--topic=Test:c", "--after=0"]).await.ok();
    assert_contains(&server.run(&["consumer", "list"]).await.ok(), "c         1");
    assert_eq!(fetch(&server, "reader=r").await.0, "c");
    server.run(&["consumer", "delete", "c"]).await.ok();
    server.get("/v1/consumers/c").await.refused(404, "the consumer c: does not exist");
    let changes = server.replay("source=annals&topic=Consumer").await;
    let types: Vec<_> = changes.iter().flat_map(events).map(|it| it["Type"].as_str().unwrap()).collect();
    assert_eq!(types, ["ConsumerUpserted", "ConsumerRewound", "ConsumerUpserted", "ConsumerDeleted"]);
}

#[tokio::test]
async fn what_would_be_passed_over_is_refused() {
    let (server, _database) = Server::fresh().await;
    server.put("/v1/consumers/c?topics=Job").await.refused(400, "is not one of");
    server.put("/v1/consumers/c?after=9").await.refused(409, "head");
    server.put("/v1/consumers/c%20d").await.refused(400, "a consumer's name");
    Answer::of(server.request(Method::PUT, "/v1/consumers/c").body("{}")).await.refused(400, "takes no body");
    server.put("/v1/consumers/c?topic=Job").await.ok();
    server.post("/v1/consumers/c/fetch", "").await.refused(400, "reader");
    server.post("/v1/consumers/c/rewind", "").await.refused(400, "give after");
    assert_contains(&server.run(&["tail", "--consumer=c", "--topic=Node"]).await.failed(), "has another filter");
}

#[tokio::test]
async fn a_second_tail_takes_over_where_the_first_stopped() {
    let (server, _database) = Server::fresh().await;
    server.append(event("a") + &event("b")).await;
    let start = || {
        let mut child = server.command(&["tail", "--consumer=c", "--topic=Test", "--json"]).spawn().unwrap();
        (BufReader::new(child.stdout.take().unwrap()).lines(), child)
    };
    let key = |line: std::io::Result<Option<String>>| keys(&frames(&line.unwrap().unwrap())).concat();
    let (mut lines, mut first) = start();
    assert_eq!(key(in_time("a", lines.next_line()).await) + &key(in_time("b", lines.next_line()).await), "ab");

    let (mut lines, mut second) = start();
    let mut warnings = BufReader::new(second.stderr.take().unwrap()).lines();
    assert_contains(&in_time("a warning", warnings.next_line()).await.unwrap().unwrap(), "has another reader");
    kill_process(Pid::from_raw(first.id().unwrap().cast_signed()).unwrap(), Signal::TERM).unwrap();
    assert!(in_time("the first ends", first.wait()).await.unwrap().success());
    server.append(event("c")).await;
    assert_eq!(key(in_time("c", lines.next_line()).await), "c");
}

#[tokio::test]
async fn retention_waits_only_for_a_consumer_that_holds_it() {
    let (server, _shelved) = Shelved::start(&[]).await;
    server.append(event("a") + &event("b") + &event("c") + &event("d")).await;
    server.put("/v1/consumers/late").await.ok();
    server.run(&["consumer", "set", "c", "--topic=Test", "--after=3"]).await.ok();
    assert_contains(&server.run(&["consumer", "set", "c", "--hold-retention"]).await.ok(), "topic=Test");
    server.complete("log prune -o olderThan=0s").await;
    assert_eq!(server.floor().await, 3);
    server.post("/v1/consumers/late/fetch?reader=r", "").await.refused(410, "\"oldest\":4");

    assert_eq!(fetch(&server, "reader=r&limit=1").await, ("c".to_owned(), 4));
    acknowledge(&server, "reader=r&position=4").await.ok();
    server.complete("log prune -o olderThan=0s").await;
    assert_eq!(server.floor().await, 4);
}

#[tokio::test]
async fn a_token_needs_the_consumer_and_gets_only_its_own_events() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    server.append(event("a") + OTHER).await;
    server.put("/v1/consumers/hidden").await.ok();
    server.token = server.token_with(r#"consumer "c*" { policy = "write" } topic "Test" { policy = "read" }"#).await;
    server.put("/v1/consumers/c?hold_retention=true").await.refused(403, "hold_retention");
    server.put("/v1/consumers/c").await.ok();
    server.post("/v1/consumers/hidden/fetch?reader=r", "").await.refused(403, "Permission denied");
    assert_eq!(fetch(&server, "reader=r").await.0, "a");
    let names = |all: Value| Vec::from_iter(all.as_array().unwrap().iter().map(|it| it["Name"].clone()));
    assert_eq!(names(server.get("/v1/consumers").await.ok()), [json!("c")]);
}

#[tokio::test]
async fn a_snapshot_keeps_each_position() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.append(event("a") + &event("b")).await;
    server.put("/v1/consumers/c?topic=Test").await.ok();
    let (_, next) = fetch(&server, "reader=r&limit=1").await;
    acknowledge(&server, &format!("reader=r&position={next}")).await.ok();
    let path = shelved.folder.path().join("log.snap").display().to_string();
    server.run(&["snapshot", "save", &path]).await.ok();

    let database = TestDatabase::new().await;
    let restored = shelved.server_on(&database, &[]).await;
    restored.run(&["snapshot", "restore", &path]).await.ok();
    assert_eq!(fetch(&restored, "reader=other").await.0, "b");
}
