//! What surrounds the routes: compression, the guard, metrics, logs and the OpenAPI document.

use std::io::Read;

use reqwest::Method;
use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn finite_answers_are_compressed_on_request() {
    let (server, _database) = Server::fresh().await;
    server.append(event("a").repeat(50)).await;
    for path in ["/v1/events", "/v1/event/stream?follow=false"] {
        for encoding in ["gzip", "zstd"] {
            let answer = Answer::of(server.request(Method::GET, path).header("accept-encoding", encoding)).await;
            assert_eq!(answer.header("content-encoding"), Some(encoding));
            let mut text = String::new();
            match encoding {
                "gzip" => flate2::read::GzDecoder::new(&answer.body[..]).read_to_string(&mut text),
                _ => zstd::Decoder::new(&answer.body[..]).unwrap().read_to_string(&mut text),
            }
            .unwrap();
            assert_eq!(text, server.get(path).await.text());
        }
    }
}

#[tokio::test]
async fn a_web_page_cannot_reach_the_log() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--allow-host=log.example"]).await;
    let with = async |method, path, name, value: &str| {
        Answer::of(server.request(method, path).header(name, value).body(event("a"))).await
    };
    for (name, value) in [
        ("origin", "https://site.example"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("host", "site.example:4650"),
        ("host", "localhost.site.example"),
        ("host", "192.0.2.1"),
    ] {
        with(Method::POST, "/v1/events", name, value).await.refused(403, value);
        with(Method::GET, "/v1/event/stream", name, value).await.refused(403, value);
    }
    assert_eq!(server.get("/v1/events").await.ok()["Head"], 0);
    for (name, value) in
        [("origin", &*server.url), ("host", "localhost:9"), ("host", "[::1]:4650"), ("host", "LOG.example")]
    {
        with(Method::POST, "/v1/events", name, value).await.ok();
    }
}

#[tokio::test]
async fn an_open_address_needs_an_explicit_flag() {
    // Each is refused before anything is opened.
    let serve = async |arguments: &[&str]| run(annals(&["serve"]).args(arguments), b"").await.failed();
    assert_contains(&serve(&["--listen=0.0.0.0:0"]).await, "Give --insecure");
    assert_contains(&serve(&["--listen=[::]:0"]).await, "Give --insecure");
}

#[tokio::test]
async fn metrics_count_what_happened() {
    let (server, _database) = Server::fresh().await;
    let frame = r#"{"Index":1,"Events":[{"Topic":"A"},{"Topic":"B"}]}"#;
    server.append(frame.repeat(2)).await;
    server.get("/secret-path").await.refused(404, "no route");
    server.until_metric("annals_head_position", 1.0).await;
    for (name, value) in [
        ("annals_writable", 1.0),
        ("annals_appended_batches_total", 1.0),
        ("annals_appended_events_total", 2.0),
        ("annals_duplicate_frames_total", 1.0),
        ("annals_commit_seconds_count", 1.0),
        (r#"annals_http_requests_total{method="POST",route="/v1/events",status="200"}"#, 1.0),
        (r#"annals_http_requests_total{method="GET",route="other",status="404"}"#, 1.0),
    ] {
        assert_eq!(server.metric(name).await, value, "{name}");
    }
}

#[tokio::test]
async fn logs_are_structured_and_hold_no_secret() {
    let database = TestDatabase::new().await;
    let mut url = database.url.clone();
    if url.password().is_none() {
        url.set_password(Some("hunter2")).unwrap();
    }
    let mut server = Server::on(&url, &["--log-format=json", "--log-level=debug"]).await;
    server.append(r#"{"Topic":"T","Payload":"classified"}"#).await;
    server.get("/v1/events?filter=Payload==classified").await.ok();
    server.stop().await;

    let log: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        log.iter().any(|line| line["message"] == "request" && line["route"] == "/v1/events" && line["status"] == 200)
    );
    let all = server.log() + &server.banner;
    assert!(!all.contains(&format!(":{}", url.password().unwrap())) && !all.contains("classified"), "{all}");
}

/// A change of the API shows in review as a change of this snapshot.
#[tokio::test]
async fn the_openapi_document() {
    let (server, _database) = Server::fresh().await;
    let answer = server.get("/v1/openapi.json").await;
    let document = answer.ok();
    for reference in answer.text().split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document.pointer(reference).is_some(), "{reference} is not defined");
    }
    insta::assert_json_snapshot!("openapi", document);
}
