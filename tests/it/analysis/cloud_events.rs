//! CloudEvents, sent and imported.

use reqwest::Method;

use super::*;

const STRUCTURED: &str = "application/cloudevents+json; charset=utf-8";

fn envelope(id: &str) -> Value {
    json!({"specversion": "1.0", "id": id, "source": "/shop", "type": "com.example.payment.declined", "subject": "é 1",
           "time": "2026-12-25T06:00:00+01:00", "topic": "an extension", "datacontenttype": "application/json",
           "data": {"amount": 5}})
}

async fn send(server: &Server, content_type: &str, headers: &[(&str, &str)], body: impl Into<reqwest::Body>) -> Answer {
    let request = server.request(Method::POST, "/v1/events").header("Content-Type", content_type).body(body);
    Answer::of(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await
}

fn binary(id: &str) -> Vec<(&str, &str)> {
    vec![
        ("ce-specversion", "1.0"),
        ("ce-id", id),
        ("ce-source", "/shop"),
        ("ce-type", "com.example.payment.declined"),
        ("ce-subject", "%C3%A9%201"),
        ("ce-time", "2026-12-25T06:00:00+01:00"),
        ("CE-Topic", "an extension"),
    ]
}

#[tokio::test]
async fn every_mode_gives_the_same_event_and_source_and_id_tell_duplicates() {
    let (server, _database) = Server::fresh().await;
    send(&server, STRUCTURED, &[], envelope("1").to_string()).await.ok();
    send(&server, "application/json", &binary("2"), r#"{"amount": 5}"#).await.ok();
    let batch = json!([envelope("3"), envelope("3"), envelope("2")]).to_string();
    assert_eq!(send(&server, "application/cloudevents-batch+json", &[], batch).await.ok()["Appended"], 1);
    let lines = format!("{}\n{}\n", envelope("1"), envelope("4"));
    assert_contains(&run(&mut server.command(&["import"]), lines.as_bytes()).await.ok(), "stored 1 of 2 frames");

    let frames = server.replay("topic=com.example.payment:/shop").await;
    assert_eq!(frames.len(), 4);
    for (frame, id) in frames.iter().zip(["1", "2", "3", "4"]) {
        let event = &events(frame)[0];
        assert_eq!(
            (&event["Type"], &event["Key"], &event["Payload"]),
            (&json!("declined"), &json!("é 1"), &envelope(id))
        );
        assert_eq!(frame["Time"], "2026-12-25T05:00:00.000000Z");
    }
    // A retry may differ, and another producer may have the same id.
    assert_eq!(send(&server, "text/plain", &binary("1"), "other").await.ok()["Appended"], 0);
    assert_eq!(server.append(envelope("1").to_string().replace("/shop", "/bank")).await["Appended"], 1);
}

#[tokio::test]
async fn binary_data_is_kept_as_it_came() {
    let (server, _database) = Server::fresh().await;
    send(&server, "text/plain", &binary("1"), r#"{"Topic":"no frame"}"#).await.ok();
    send(&server, "application/octet-stream", &binary("2"), vec![0x1f, 0x8b, 0]).await.ok();
    send(&server, "application/json", &[binary("3"), vec![("Content-Encoding", "gzip")]].concat(), gzip(b"[1]"))
        .await
        .ok();
    send(&server, "application/json", &binary("4"), "").await.ok();
    send(&server, "application/json", &binary("5"), format!("[{}1]", "1,".repeat(300_000))).await.ok();
    let frames = server.replay("").await;
    let data = |number: usize, name| events(&frames[number])[0]["Payload"].get(name).cloned();
    assert_eq!(data(0, "data"), Some(json!(r#"{"Topic":"no frame"}"#)));
    assert_eq!(
        (data(1, "data_base64"), data(2, "data"), data(3, "data")),
        (Some(json!("H4sA")), Some(json!([1])), None)
    );
    assert_eq!(data(4, "data").unwrap().as_array().unwrap().len(), 300_001);
}

#[tokio::test]
async fn what_is_no_cloud_event_is_refused_with_its_cause() {
    let (server, _database) = Server::fresh().await;
    for (name, value, cause) in [
        ("id", Value::Null, "id: is required"),
        ("id", json!(7), "id: must be a string"),
        ("specversion", json!("0.3"), "must be 1.0"),
        ("time", json!("today"), "time: must be an RFC 3339 time"),
        ("subject", json!("k".repeat(2000)), "subject: is 2000 bytes long"),
    ] {
        let mut bad = envelope("2");
        bad[name] = value;
        let answer =
            send(&server, "application/cloudevents-batch+json", &[], format!("[{},\n{bad}]", envelope("1"))).await;
        answer.refused(400, cause);
        assert_contains(answer.text(), "line 2");
    }
    send(&server, STRUCTURED, &[], event("a")).await.refused(400, "specversion: is required");
    send(&server, "application/cloudevents+avro", &[], "").await.refused(400, "JSON format");
    send(&server, "application/json", &binary("1"), "{").await.refused(400, "the body is not application/json");
    send(&server, "application/json", &binary("1")[..3], "1").await.refused(400, "type: is required");
    assert_eq!(server.replay("").await, [""; 0]);
}
