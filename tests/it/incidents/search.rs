//! Word search, and comparisons in filters.

use reqwest::Method;
use serde_json::json;

use crate::support::*;

/// As text, since the escapes matter.
const EVENTS: &str = r#"
{"Topic":"T","Key":"plain","FilterKeys":["Cart-Config"],"Payload":{"message":"Connection REFUSED by db","replicas":3}}
{"Topic":"T","Key":"apart","Payload":{"a":"refused","b":"connection"}}
{"Topic":"T","Key":"escaped","Payload":{"text":"\u003cnil\u003e said \"Caf\u00c9 noir\" in C:\\new\/dir \ud83d\ude42\ud800x\nline"}}
{"Topic":"T","Key":"letters","Payload":["STRASSE","ΟΔΟΣ","Привет","İzmir","café"]}
"#;

fn parameter(name: &str, value: &str) -> String {
    url::form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish()
}

/// The keys in an answer. `Value` could not read its lone surrogates and huge numbers.
fn keys_in(answer: &Answer) -> String {
    assert_eq!(answer.status, 200, "{}", answer.text());
    let keys = answer.text().split(r#""Key":""#).skip(1).map(|rest| rest.split('"').next().unwrap());
    Vec::from_iter(keys).join(" ")
}

async fn found(server: &Server, name: &str, value: &str) -> String {
    keys_in(&server.get(&format!("/v1/event/stream?follow=false&topic=T&{}", parameter(name, value))).await)
}

#[tokio::test]
async fn words_are_found_as_a_person_sees_them() {
    let (server, _database) = Server::fresh().await;
    server.append(EVENTS).await;
    for (words, expected) in [
        ("connection refused", "plain apart"),
        (r#""connection refused""#, "plain"),
        ("  cart-config\u{a0}PLAIN db ", "plain"),
        ("refused nowhere", ""),
        ("plaincart", ""),
        (r#""replicas":3"#, "plain"),
        ("<NIL>", "escaped"),
        ("u003c", ""),
        (r#""said \"café noir\" in""#, "escaped"),
        (r"c:\new/dir", "escaped"),
        ("🙂\u{fffd}x", "escaped"),
        ("nline", ""),
        ("CAFÉ", "escaped letters"),
        ("straße οδος οδοσ пРИВЕТ izmir", "letters"),
        ("%", ""),
        (" ", "plain apart escaped letters"),
    ] {
        assert_eq!(found(&server, "q", words).await, expected, "{words}");
    }
    for (words, cause) in [
        (r#"a "b c"#.to_owned(), "has a quote that is not closed"),
        (r#""""#.to_owned(), "has no word"),
        ("a ".repeat(17), "has 17 words, and the limit is 16"),
        ("a".repeat(1025), "the limit is 1024"),
    ] {
        server.get(&format!("/v1/events?{}", parameter("q", &words))).await.refused(400, cause);
    }
    assert_contains(&server.run(&["replay", "--grep", "\"a"]).await.failed(), "--grep");
}

#[tokio::test]
async fn every_reader_searches() {
    let ((server, _database), mut receiver) = (Server::fresh().await, Receiver::start().await);
    let words = r#""connection refused" -config"#;
    let q = parameter("q", words);
    server.apply(&receiver.sink("s", json!({"query": format!("topic=T&{q}")}))).await.ok();
    server.run(&["consumer", "set", "c", "--topic=T", "--grep", words]).await.ok();
    let mut tail = server.stream(&format!("after=now&{q}")).await;
    server.append(EVENTS).await;
    let hit = json!({"Topic": "T", "Key": "last", "Payload": "connection refused: x-config"});
    server.append(json!({"Events": [{"Topic": "T", "Key": "beside"}, hit]}).to_string()).await;

    let tailed = tail.frames(2).await;
    assert_eq!(keys(&tailed), ["plain", "last"]);
    let q = format!("topic=T&{q}");
    assert_eq!(tailed, server.replay(&q).await);
    assert_eq!(keys_in(&server.get(&format!("/v1/events?order=desc&{q}")).await), "last plain");
    assert_eq!(keys_in(&server.post("/v1/consumers/c/fetch?reader=r", "").await), "plain last");
    let timeline = server.get(&format!("/v1/timeline?{q}")).await.ok().to_string();
    assert!(timeline.contains("last") && !timeline.contains("apart") && !timeline.contains("beside"), "{timeline}");
    let histogram = server.get(&format!("/v1/histogram?{q}")).await.ok();
    assert_eq!(histogram["Counts"].as_array().unwrap().iter().map(|it| it["Count"].as_u64().unwrap()).sum::<u64>(), 2);
    for command in [&["replay", "--json"][..], &["export"]] {
        let printed = server.run(&[command, &["--topic=T", "--grep", words]].concat()).await.ok();
        assert_eq!(keys(&frames(&printed)), ["plain", "last"], "{command:?}");
    }
    let mut delivered = Vec::new();
    while !keys(&delivered).contains(&"last") {
        delivered.extend(receiver.next().await.frames());
    }
    assert_eq!(keys(&delivered), ["plain", "last"]);
}

#[tokio::test]
async fn a_search_goes_through_the_archive() {
    let (server, _shelved) = Shelved::start(&[]).await;
    let head = position(&server.append(EVENTS).await);
    server.complete(&format!("log prune -p disk -o through={head}")).await;
    assert!(server.floor().await >= head);
    server.append(json!({"Topic": "T", "Key": "later", "Payload": "Café"}).to_string()).await;
    assert_eq!(found(&server, "q", "café").await, "escaped letters later");
    assert_eq!(keys_in(&server.get("/v1/events?order=desc&q=caf%C3%89").await), "later letters escaped");
}

#[tokio::test]
async fn a_token_finds_only_what_it_may_read() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    for name in ["mine", "theirs"] {
        server.append(json!({"Topic": "Job", "Key": name, "Namespace": name, "Payload": "needle"}).to_string()).await;
    }
    let token = server.token_with(r#"namespace "mine" { policy = "read" }"#).await;
    for (words, expected) in [("needle", "mine"), ("theirs", "")] {
        let page = Answer::of(server.request_as(&token, Method::GET, &format!("/v1/events?q={words}"))).await;
        assert_eq!(keys_in(&page), expected);
    }
}

#[tokio::test]
async fn the_longest_search_reads_a_large_event_to_its_end() {
    let (server, _database) = Server::fresh().await;
    let payload = format!("{} Needle", "é\n".repeat(200_000));
    server.append(json!({"Topic": "T", "Key": "large", "Payload": payload}).to_string()).await;
    assert_eq!(found(&server, "q", &"needle ".repeat(16)).await, "large");
}

#[tokio::test]
async fn numbers_times_and_texts_are_compared_each_in_their_own_order() {
    let (server, _database) = Server::fresh().await;
    let values = [
        ("negative", "-1.5e1"),
        ("zero", "-0.0"),
        ("small", "0.05"),
        ("nine", r#""9""#),
        ("ten", "10"),
        ("big", "9007199254740992"),
        ("bigger", "9007199254740993"),
        ("huge", "1E+400"),
        ("noon", r#""2026-01-01T12:00:00Z""#),
        ("instant", r#""2026-01-01T12:00:00.000000001Z""#),
        ("morning", r#""2026-01-01T13:00:00+05:00""#),
        ("word", r#""m""#),
        ("yes", "true"),
        ("nothing", "null"),
        ("list", "[11]"),
    ];
    let lines = values.map(|(key, value)| format!(r#"{{"Topic":"T","Key":"{key}","Payload":{{"v":{value}}}}}"#));
    server.append(lines.join("\n")).await;
    for (filter, expected) in [
        ("Payload.v > 9007199254740992", "bigger huge"),
        ("Payload.v>=1e400", "huge"),
        ("Payload.v < 10", "negative zero small nine"),
        (r#"Payload.v <= "10.0" and Payload.v > 0.049"#, "small nine ten"),
        ("Payload.v <= 0 and Payload.v > -15", "zero"),
        ("Payload.v < -2", "negative"),
        (r#"Payload.v > "2026-01-01T12:00:00Z""#, "instant"),
        (r#"Payload.v <= "2026-01-01T07:00:00-05:00""#, "noon morning"),
        ("Payload.v >= 2026-01-01 and Payload.v < 2026-01-02", "noon instant morning"),
        ("Payload.v > a", "word"),
        ("Payload.w < 1 or Payload.w >= 1", ""),
        ("not Payload.v >= 0 and not Payload.v < 0 and Key > n", "noon word yes nothing"),
        ("any Payload.v as x { x > 10 }", "list"),
        ("Index <= 2", "negative zero"),
    ] {
        assert_eq!(found(&server, "filter", filter).await, expected, "{filter}");
    }
    server.get("/v1/events?filter=Index%3C").await.refused(400, "expected a value, found the end");
}
