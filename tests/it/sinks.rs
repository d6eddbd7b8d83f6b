//! Webhooks. `peers::webhooks` has other people's libraries check them.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;

/// Waits until the status of a Sink is as wanted, and gives it.
pub async fn until_sink(server: &Server, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut found = None;
    until(&format!("the status of {name}"), async || {
        let all = server.get("/v1/sinks").await.ok();
        found = all.as_array().unwrap().iter().find(|it| it["Name"] == name && is_wanted(it)).cloned();
        found.is_some()
    })
    .await;
    found.unwrap()
}

pub async fn until_error(server: &Server, name: &str, part: &str) -> Value {
    until_sink(server, name, |it| it["Error"].as_str().is_some_and(|error| error.contains(part))).await
}

pub fn secret(data: Value) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": data}).to_string()
}

#[tokio::test]
async fn a_failed_delivery_comes_again_with_its_id_and_nothing_overtakes_it() {
    let ((mut first, database), mut receiver) = (Server::fresh().await, Receiver::start().await);
    first.append(event("earlier")).await;
    first.apply(&receiver.sink("s", json!({"query": "topic=Test"}))).await.ok();
    first.append(event("a") + &event("b")).await;
    let delivery = receiver.next().await;
    let (id, body, start) = (delivery.header("webhook-id").to_owned(), delivery.body.clone(), Instant::now());
    assert_eq!(delivery.frames(), first.replay("topic=Test&after=1").await);
    first.append(event("c")).await;
    delivery.answer(429, &[("retry-after", "2")]);

    let again = receiver.next().await;
    assert!(start.elapsed().as_secs() >= 2 && again.header("webhook-id") == id && again.body == body);
    again.answer(307, &[("location", "/elsewhere")]);
    let unanswered = receiver.next().await;
    assert_eq!(until_error(&first, "s", "redirects are not followed").await["Failures"], 2);
    first.kill().await;
    drop(unanswered);

    let second = Server::on(&database.url, &[]).await;
    let resumed = receiver.next().await;
    assert!(resumed.header("webhook-id") == id && resumed.body == body);
    drop(resumed);
    let next = receiver.next().await;
    assert!(keys(&next.frames()) == ["c"] && next.header("webhook-id") != id);
    drop(next);
    assert_eq!(until_sink(&second, "s", |it| it["Lag"] == 0).await["Error"], Value::Null);
}

#[tokio::test]
async fn a_dead_sink_delays_no_other_and_only_an_operator_skips() {
    let ((server, _database), mut dead, mut alive) =
        (Server::fresh().await, Receiver::start().await, Receiver::start().await);
    server.apply(&dead.sink("dead", json!({"query": "topic=Test", "batchSize": 1}))).await.ok();
    server.apply(&alive.sink("all", json!({}))).await.ok();
    let poison = server.append(event("poison")).await["Position"].clone();
    let stuck = dead.next().await;
    server.append(event("b")).await;
    let mut seen = Vec::new();
    while seen.len() < 2 {
        seen.extend(alive.next().await.frames());
    }
    assert_eq!(keys(&seen), ["poison", "b"]);

    stuck.answer(400, &[]);
    let again = dead.next().await;
    assert_eq!(keys(&again.frames()), ["poison"]);
    assert_contains(&server.run(&["sink", "list"]).await.ok(), "the receiver answers 400 Bad Request");
    server.until_metric(r#"annals_sink_failures{sink="default/dead"}"#, 1.0).await;
    assert!(alive.is_idle(), "neither a delivery nor a failure is an event");

    server.run(&["sink", "skip", "dead"]).await.ok();
    assert_eq!(keys(&dead.next().await.frames()), ["b"]);
    let decision = alive.next().await.frames().remove(0);
    assert_eq!(decision["Events"][0]["Payload"]["spec"]["skip"]["through"], poison);
}

#[tokio::test]
async fn each_format_and_the_slack_example_keep_text_as_text() {
    let ((server, _shelved), mut receiver) = (Shelved::start(&[]).await, Receiver::start().await);
    let hostile = "\"}, <!channel> & {{ .Sink }}\\";
    let payload = json!({"Allocation": {"JobID": hostile, "ClientStatus": "failed", "NodeName": "n"}});
    let event = json!({"Topic": "Allocation", "Type": "AllocationUpdated", "Key": "k", "Namespace": "prod", "Payload": payload});
    server.append(event.to_string()).await;
    let frame = server.replay("topic=Allocation&namespace=*").await.remove(0);
    let mut deliver = async |name: &str, mut spec: Value| {
        (spec["query"], spec["after"]) = (json!("topic=Allocation"), json!(0));
        server.apply(&receiver.sink(name, spec)).await.ok();
        let delivery = receiver.next().await;
        let got = (delivery.header("content-type").to_owned(), delivery.json());
        drop(delivery);
        until_sink(&server, name, |it| it["Lag"] == 0).await;
        server.run(&["delete", &format!("Sink/{name}")]).await.ok();
        got
    };
    assert_eq!(deliver("a", json!({})).await, ("application/json".to_owned(), json!([frame])));
    assert_eq!(deliver("b", json!({"format": "ndjson"})).await, ("application/x-ndjson".to_owned(), frame.clone()));
    let (kind, cloud) = deliver("c", json!({"format": "cloudevents"})).await;
    assert_eq!((&*kind, &cloud[0]["data"]), ("application/cloudevents-batch+json", &payload));
    let template = json!({"n": 1, "job": "{{ range .Events }}{{ .Payload.Allocation.JobID }}{{ end }}"});
    assert_eq!(deliver("d", json!({"template": template})).await.1, json!({"n": 1, "job": hostile}));

    let slack = include_str!("../../examples/slack.yaml");
    server.apply(&slack.replace("https://hooks.slack.example", &receiver.url)).await.ok();
    server.append(event.to_string()).await;
    let text = "\n:rotating_light: local/prod \"}, &lt;!channel&gt; &amp; {{ .Sink }}\\: allocation is failed on n";
    assert_eq!(receiver.next().await.json(), json!({"text": text}));
}

#[tokio::test]
async fn the_url_and_the_headers_come_from_a_secret_and_show_nowhere() {
    let ((server, _shelved), mut receiver) = (Shelved::start(&[]).await, Receiver::start().await);
    let sink = "{apiVersion: annals/v1, kind: Sink, metadata: {name: s}, spec: {secret: s, query: topic=Test}}";
    server.apply(sink).await.ok();
    server.append(event("a")).await;
    until_error(&server, "s", "Secret default/s does not exist").await;
    server
        .apply(&secret(json!({"url": "http://127.0.0.1:1/hunter2", "header.Authorization": "Bearer hunter2"})))
        .await
        .ok();
    until_error(&server, "s", "cannot reach the receiver").await;
    let shown = server.run(&["sink", "list"]).await.ok() + &server.run(&["export"]).await.ok();
    server.apply(&secret(json!({"url": receiver.url, "signingkey": "x"}))).await.ok();
    until_error(&server, "s", "is not url, signingKey").await;

    let mended = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"signingkey": null}});
    server.apply(&mended.to_string()).await.ok();
    assert_eq!(receiver.next().await.header("authorization"), "Bearer hunter2");
    assert!(!(shown + &server.log()).contains("hunter2"));
}

#[tokio::test]
async fn what_retention_took_is_not_passed_over_in_silence() {
    let ((server, _shelved), mut receiver) = (Shelved::start(&[]).await, Receiver::start().await);
    let spec = |suspend, hold| json!({"query": "topic=Test", "suspend": suspend, "holdRetention": hold});
    let [holding, loose, resumed] =
        [spec(true, true), spec(true, false), spec(false, false)].map(|it| receiver.sink("s", it));
    server.apply(&holding).await.ok();
    server.append(event("lost")).await;
    server.complete("log prune -o olderThan=0s").await;
    assert_eq!(server.floor().await, 2);

    server.apply(&loose).await.ok();
    server.complete("log prune -o olderThan=0s").await;
    server.append(event("kept")).await;
    server.apply(&resumed).await.ok();
    let through = format!("--through {}", server.floor().await);
    until_error(&server, "s", &format!("annals sink skip {through}")).await;
    assert!(receiver.is_idle());
    server.run(&["sink", "skip", "s", &through.replace(' ', "=")]).await.ok();
    assert_eq!(keys(&receiver.next().await.frames()), ["kept"]);
}

#[tokio::test]
async fn a_sink_is_checked_and_needs_management() {
    let (database, receiver) = (TestDatabase::new().await, Receiver::start().await);
    let mut server = Server::guarded(&database.url).await;
    for (spec, cause) in [
        (json!({"query": "topics=Job"}), "spec.query"),
        (json!({"format": "xml"}), "unknown variant"),
        (json!({"format": "template"}), "spec.template"),
        (json!({"template": {"a": "{{ nothing }}"}}), "spec.template"),
        (json!({"batchSize": 0}), "spec.batchSize"),
        (json!({"timeout": "soon"}), "spec.timeout"),
        (json!({"headers": {}}), "unknown field"),
    ] {
        assert_contains(&server.apply(&receiver.sink("s", spec)).await.failed(), cause);
    }
    let stray = server.apply(&receiver.sink("stray", json!({})).replace("annals/v1", "v1")).await;
    assert_contains(&stray.stderr, "only stored; annals acts on the kind Sink of apiVersion annals/v1");
    server.token = server.token_with(r#"namespace "*" { policy = "write" }"#).await;
    assert_contains(&server.apply(&receiver.sink("s", json!({}))).await.failed(), "needs a management token");
}

#[tokio::test]
async fn only_management_writes_a_secret_that_says_where_events_go() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let mut server = Server::on(&database.url, &["--acl", &master_key(&folder, "1")]).await;
    let management = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    server.token = management.clone();
    let writer = server.token_with(r#"namespace "*" { policy = "write" }"#).await;
    for (id, manifest) in [
        ("Sink/it", "{apiVersion: annals/v1, kind: Sink, metadata: {name: it}, spec: {secret: s, suspend: true}}"),
        (
            "Profile/it",
            "{apiVersion: cr.kanister.io/v1alpha1, kind: Profile, metadata: {name: it},
              location: {type: s3Compliant, bucket: b, endpoint: 'http://127.0.0.1:1'},
              credential: {type: secret, secret: {name: s}}}",
        ),
    ] {
        server.token = writer.clone();
        server.apply(&secret(json!({"url": "http://127.0.0.1:1"}))).await.ok();
        server.token = management.clone();
        server.apply(manifest).await.ok();
        server.token = writer.clone();
        assert_contains(&server.apply(&secret(json!({"url": "http://127.0.0.1:2"}))).await.failed(), "the Secret of");
        assert_contains(&server.run(&["delete", "Secret/s"]).await.failed(), "needs a management token");
        server.token = management.clone();
        server.run(&["delete", id]).await.ok();
    }
}
