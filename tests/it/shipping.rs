//! The formats of other programs, and their rules for failures. Loki and Elasticsearch are played here, by receivers
//! that refuse whatever their documentation says that they refuse. `peers` has the real Alertmanager and OTLP's classes.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::sinks::{secret, until_error, until_sink};
use crate::support::*;

fn events_of(keys: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let event = |key: String| json!({"Topic": "T", "Type": "Done", "Key": key, "Payload": {"text": "a\n\"b\""}});
    json!({"Time": "2026-12-25T05:00:00.5Z", "Events": Vec::from_iter(keys.into_iter().map(|it| event(it.to_string())))}).to_string()
}

async fn shipping(format: &str) -> (Server, Shelved, Receiver) {
    let ((server, shelved), receiver) = (Shelved::start(&[]).await, Receiver::start().await);
    server.apply(&secret(json!({"header.Authorization": "Bearer open-sesame"}))).await.ok();
    server.apply(&receiver.sink("s", json!({"query": "topic=T", "format": format, "secret": "s"}))).await.ok();
    (server, shelved, receiver)
}

async fn apply_case(server: &Server, receiver: &Receiver, manifest: &str) {
    server.apply(&manifest.replace("http://127.0.0.1:26030", &receiver.url)).await.ok();
}

/// Returns the lines.
fn as_loki_reads(delivery: &Delivery) -> Vec<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Push {
        streams: Vec<Stream>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Stream {
        stream: BTreeMap<String, String>,
        values: Vec<(String, String)>,
    }
    assert_eq!(delivery.header("content-type"), "application/json");
    let label = regex::Regex::new("^[a-zA-Z_][a-zA-Z0-9_]*$").unwrap();
    let mut lines = Vec::new();
    for Stream { stream, values } in serde_json::from_slice::<Push>(&delivery.body).unwrap().streams {
        assert!((1..=15).contains(&stream.len()) && stream.keys().all(|name| label.is_match(name)));
        for (nanoseconds, line) in values {
            assert!(nanoseconds.len() == 19 && nanoseconds.parse::<i64>().is_ok() && line.len() <= 256_000);
            lines.push(line.parse().unwrap());
        }
    }
    lines
}

/// Returns the ids and the documents.
fn as_elasticsearch_reads(delivery: &Delivery) -> (Vec<String>, Vec<Value>) {
    assert!(delivery.header("content-type") == "application/x-ndjson" && delivery.text().ends_with('\n'));
    let pair = |lines: &[Value]| {
        let id = lines[0]["create"]["_id"].as_str().unwrap();
        assert!(lines[0] == json!({"create": {"_id": id}}) && id.len() <= 512);
        assert!(lines[1].as_object().unwrap().keys().all(|name| !name.starts_with('_')));
        chrono::DateTime::parse_from_rfc3339(lines[1]["@timestamp"].as_str().unwrap()).unwrap();
        (id.to_owned(), lines[1].clone())
    };
    json_lines(delivery.text()).chunks(2).map(pair).unzip()
}

fn bulk_answer(statuses: &[u16]) -> String {
    let item = |status: &u16| match status {
        201 => json!({"create": {"status": status}}),
        _ => json!({"create": {"status": status, "error": {"type": format!("fault_{status}")}}}),
    };
    json!({"took": 1, "errors": true, "items": Vec::from_iter(statuses.iter().map(item))}).to_string()
}

#[tokio::test]
async fn elasticsearch_s_200_is_read_item_by_item() {
    let (server, _shelved, mut receiver) = shipping("elasticsearch").await;
    let at = position(&server.append(events_of(["a", "b", "c"])).await);
    let first = receiver.next().await;
    let (ids, documents) = as_elasticsearch_reads(&first);
    assert_eq!(
        (&documents[2]["annals"]["key"], &documents[2]["annals"]["payload"]),
        (&json!("c"), &json!(r#"{"text":"a\n\"b\""}"#))
    );
    first.reply(200, "<html>Sign in</html>");
    receiver.next().await.reply(200, bulk_answer(&[201, 429, 400]));

    let again = receiver.next().await;
    assert_eq!(as_elasticsearch_reads(&again).0, ids);
    assert_contains(until_error(&server, "s", "has not stored all").await["Reason"].as_str().unwrap(), "fault_429");
    again.reply(200, bulk_answer(&[409, 201, 400]));
    let status = until_sink(&server, "s", |it| it["Lag"] == 0).await;
    assert_eq!((&status["Rejections"], &status["Error"]), (&json!(1), &Value::Null));
    let listed = server.run(&["sink", "list"]).await.ok();
    assert_contains(
        &listed,
        &format!("positions {at} to {at}, the receiver answered 200 OK, and refused 1 of the events"),
    );
    assert_contains(&listed, "fault_400");
    server.until_metric(r#"annals_sink_rejections{sink="default/s"}"#, 1.0).await;

    // A batch that is too much for one request goes in parts.
    server.append(events_of(0..1500)).await;
    for count in [1000, 500] {
        let part = receiver.next().await;
        assert_eq!(as_elasticsearch_reads(&part).0.len(), count);
        part.reply(200, bulk_answer(&vec![201; count]));
    }
    until_sink(&server, "s", |it| it["Lag"] == 0 && it["Rejections"] == 1).await;
}

#[tokio::test]
async fn loki_gets_a_retry_only_for_what_can_pass() {
    let (server, _shelved, mut receiver) = shipping("loki").await;
    server.append(events_of(["a", "a"])).await;
    for status in [429, 500] {
        receiver.next().await.reply(status, "");
    }
    let delivery = receiver.next().await;
    let lines = as_loki_reads(&delivery);
    assert_eq!(delivery.json()["streams"][0]["values"][0][0], "1798174800500000000");
    assert!(lines[0] != lines[1] && lines[1]["payload"] == json!({"text": "a\n\"b\""}));
    delivery.reply(400, "entry too far behind");

    server.append(large_event("large", 300_000).replace("Test", "T")).await;
    let delivery = receiver.next().await;
    assert_eq!(
        (&as_loki_reads(&delivery)[0]["shortened"], delivery.header("annals-shortened")),
        (&json!(true), "true")
    );
    delivery.reply(401, "no such token: Bearer open-sesame, or open-sesame");
    let status = until_error(&server, "s", "correct the Sink or its Secret").await;
    assert_eq!(status["Reason"], "no such token: [secret], or [secret]");
    assert_contains(status["Rejection"].as_str().unwrap(), "entry too far behind");
    assert!(
        chrono::DateTime::parse_from_rfc3339(status["RetryAt"].as_str().unwrap()).unwrap()
            > chrono::Utc::now() + chrono::TimeDelta::minutes(50)
    );

    server.apply(&secret(json!({"header.Authorization": "Bearer better"}))).await.ok();
    assert_eq!(as_loki_reads(&receiver.next().await)[0]["key"], "large");
    assert!(!server.log().contains("no such token") && !server.log().contains("too far behind"));
}

#[tokio::test]
async fn otlp_is_retried_for_four_statuses_and_no_other() {
    let (server, _shelved, mut receiver) = shipping("otlp").await;
    server.append(events_of(["a"])).await;
    let mut bodies = Vec::new();
    for status in [429, 502, 503, 504, 500] {
        let delivery = receiver.next().await;
        bodies.push(delivery.body.clone());
        // A `google.rpc.Status` with the message "bad".
        delivery.reply(status, &b"\x08\x0d\x12\x03bad"[..]);
    }
    let status = until_sink(&server, "s", |it| it["Lag"] == 0).await;
    assert!(bodies.iter().all(|body| *body == bodies[0]) && receiver.is_idle());
    assert!(status["Rejection"].as_str().unwrap().ends_with("refused all or some of the events for good: bad"));
}

#[tokio::test]
async fn cloudevent_sends_one_at_a_time_and_stops_when_told_to() {
    let ((server, _database), mut receiver) = (Server::fresh().await, Receiver::start().await);
    apply_case(&server, &receiver, include_str!("../data/sinks/cloudevents-single.yaml")).await;
    server.append(events_of(["a", "b", "c"]) + &events_of(["d"])).await;
    let mut ids = Vec::new();
    for (key, status) in [("a", 202), ("b", 500), ("b", 202), ("c", 202), ("d", 410)] {
        let delivery = receiver.next().await;
        assert_eq!(
            (delivery.header("content-type"), &delivery.json()["subject"]),
            ("application/cloudevents+json", &json!(key))
        );
        ids.push((delivery.header("webhook-id").to_owned(), delivery.json()["id"].to_string()));
        delivery.reply(status, "");
    }
    ids.dedup();
    assert_eq!(ids.len(), 4);
    until_error(&server, "knative", "410 Gone, which a retry does not help").await;
}

#[tokio::test]
async fn templates_have_unix_times_and_a_raw_body_is_its_text() {
    let ((server, _database), mut receiver) = (Server::fresh().await, Receiver::start().await);
    apply_case(&server, &receiver, include_str!("../data/sinks/unix-time.yaml")).await;
    let at = position(&server.append(events_of(["long key"])).await);
    assert_eq!(as_loki_reads(&receiver.next().await)[0][0]["Key"], "long key");

    let template = "{{ range .Events }}{{ trunc 4 .Key }} {{ trunc -3 .Key }} {{ unixMilli .Time }} {{ unixNano .Time }} {{ .Payload.text }}{{ end }}";
    server
        .apply(&receiver.sink(
            "raw",
            json!({"query": "topic=T", "after": at - 1, "contentType": "text/plain", "template": template}),
        ))
        .await
        .ok();
    let delivery = receiver.next().await;
    assert_eq!(
        (delivery.header("content-type"), delivery.text()),
        ("text/plain", "long key 1798174800500 1798174800500000000 a\n\"b\"")
    );
    for (spec, cause) in [
        (json!({"format": "raw", "template": "a"}), "spec.contentType"),
        (json!({"contentType": "text/plain"}), "spec.template"),
        (json!({"contentType": "text/plain", "template": {"a": 1}}), "one text"),
        (json!({"contentType": "text/plain\r\nA: b", "template": "a"}), "a media type"),
    ] {
        assert_contains(&server.apply(&receiver.sink("bad", spec)).await.failed(), cause);
    }
}

#[tokio::test]
async fn a_sample_and_the_list_show_management_the_receiver_s_reason() {
    let (database, mut receiver) = (TestDatabase::new().await, Receiver::start().await);
    let mut server = Server::guarded(&database.url).await;
    apply_case(&server, &receiver, include_str!("../data/sinks/reason-hidden.yaml")).await;
    let (taken, content) =
        tokio::join!(server.run(&["sink", "test", "discord"]), async { receiver.next().await.json() });
    assert_contains(&taken.ok(), "has taken an event that was made up");
    assert_contains(content["content"].as_str().unwrap(), "a sample");

    const REASON: &str = "{\"content\": [\"Must be 2000 or fewer in length.\"]}\u{1b}[2J";
    let at = position(&server.append(events_of(["a"])).await);
    receiver.next().await.reply(400, REASON);
    let _unanswered = receiver.next().await;
    assert_contains(
        &server.run(&["sink", "list"]).await.ok(),
        r#"it says: {"content": ["Must be 2000 or fewer in length."]}\u{1b}"#,
    );
    let (refused, ()) =
        tokio::join!(server.run(&["sink", "test", "discord"]), async { receiver.next().await.reply(400, REASON) });
    assert_contains(
        &refused.failed(),
        &format!("position {at}: the receiver answers 400 Bad Request\nIt says: {{\"content"),
    );
    assert_contains(&server.run(&["sink", "test", "slack"]).await.failed(), "Sink default/slack does not exist");

    server.token = server.token_with(r#"namespace "*" { policy = "write" }"#).await;
    assert_eq!(until_error(&server, "discord", "400").await["Reason"], Value::Null);
    assert_contains(&server.run(&["sink", "test", "discord"]).await.failed(), "Permission denied");
}
