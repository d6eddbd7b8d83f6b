//! The auditor's role, and the log of reads.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const AUDITOR: &str = r#"audit { policy = "read" }"#;
const ALL_ELSE: &str = r#"namespace "*" { policy = "write" } source "*" { policy = "write" } topic "*" { policy = "write" } operator { policy = "write" } audit "*" { policy = "read" }"#;

/// It has a Pod with a sealed value.
async fn audited(folder: &tempfile::TempDir) -> Server {
    let mut server = Server::in_directory(&folder.path().join("data"), &["--acl", "--audit-reads", "--seal"]).await;
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "n", "uid": "u"}, "spec": {"containers": [{"name": "c", "env": [{"name": "A", "value": "hunter2"}]}]}});
    server
        .post(
            "/v1/events?redact=true",
            json!({"Topic": "Pod", "Type": "Added", "Key": "p", "Namespace": "n", "Payload": pod}).to_string(),
        )
        .await
        .ok();
    server
}

/// Each with its type.
async fn accesses(server: &Server) -> Vec<Value> {
    let frames = server.replay("source=annals&topic=Access").await;
    let entry = |event: &Value| {
        let mut entry = event["Payload"].clone();
        entry["Type"] = event["Type"].clone();
        entry
    };
    frames.iter().flat_map(events).map(entry).collect()
}

#[tokio::test]
async fn an_auditor_reads_everything_changes_nothing_and_sees_no_secret() {
    let folder = open_temp_dir();
    let mut server = audited(&folder).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    server.apply(&crate::sinks::secret(json!({"password": "hunter2"}))).await.ok();
    server.run(&["consumer", "set", "c"]).await.ok();
    let (management, auditor) = (server.token.clone(), server.token_with(AUDITOR).await);
    let checkpoint =
        format!("--checkpoint={}", write_file(&folder, "checkpoint", &server.run(&["checkpoint"]).await.ok()));

    server.token = auditor.clone();
    let export = server.run(&["export"]).await.ok();
    assert!(export.contains("ACLPolicyUpserted") && !export.contains("Partial"));
    server.run(&["verify", &checkpoint]).await.ok();
    run(
        &mut annals(&["verify", "--addr=http://127.0.0.1:1", &checkpoint, &write_file(&folder, "export", &export)]),
        b"",
    )
    .await
    .ok();
    assert_eq!(server.sql("SELECT count(*) FROM events WHERE source = 'demo'").await["Rows"], json!([[1334]]));
    until("it reads of itself", async || accesses(&server).await.iter().any(|it| it["Type"] == "Query")).await;
    let mut seen = export;
    for command in
        ["changes", "get ACLToken", "get ACLPolicy", "get Secret/s", "alert list", "sink list", "checkpoint", "status"]
    {
        seen += &server.run(&Vec::from_iter(command.split(' '))).await.ok();
    }
    let accessor =
        Answer::of(server.request_as(&management, Method::GET, "/v1/acl/token/self")).await.ok()["AccessorID"].take();
    seen += server.get(&format!("/v1/acl/token/{}", accessor.as_str().unwrap())).await.text();
    assert!(["hunter2", "aHVudGVyMg", &management].iter().all(|secret| !seen.contains(secret)));

    for (method, route, body) in [
        (Method::POST, "events", event("a")),
        (Method::POST, "erasures?topic=Job&reason=r", String::new()),
        (
            Method::POST,
            "resources",
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}).to_string(),
        ),
        (Method::DELETE, "resources/default/Secret/s", String::new()),
        (Method::GET, "resources/default/Secret/s?reveal=true", String::new()),
        (Method::GET, "state?topic=Pod&reveal=true", String::new()),
        (Method::GET, "operator/snapshot", String::new()),
        (Method::PUT, "operator/scheduler/configuration", "{}".to_owned()),
        (Method::POST, "acl/token", r#"{"Type":"management"}"#.to_owned()),
        (Method::DELETE, "consumers/c", String::new()),
        (Method::POST, "consumers/c/fetch?reader=r", String::new()),
        (Method::POST, "views/history/rebuild", String::new()),
    ] {
        let answer = Answer::of(server.request(method, &format!("/v1/{route}")).body(body)).await;
        assert_eq!(answer.status, 403, "{route}: {}", answer.text());
    }
    server.stop().await;
}

#[tokio::test]
async fn reads_are_events_that_only_auditors_see_and_nobody_can_forge() {
    let folder = open_temp_dir();
    let (mut server, mut receiver) = (audited(&folder).await, Receiver::start().await);
    server.apply(&receiver.sink("all", json!({"query": "source=annals"}))).await.ok();
    let (management, reader) = (server.token.clone(), server.token_with(ALL_ELSE).await);
    assert_contains(server.get("/v1/state?topic=Pod&reveal=true").await.text(), "hunter2");
    server.sql("SELECT 1 WHERE 'hunter2' <> ''").await;
    server.get(&format!("/v1/acl/token/{reader}")).await;

    server.token = reader.clone();
    server.append(r#"{"Topic":"Access","Key":"own"}"#).await;
    server.get("/v1/events?topic=Job&q=hunter2&after=1").await.ok();
    drop(server.stream("topic=Job").await);
    assert_ne!(server.post("/v1/events?source=annals", r#"{"Topic":"Access","Key":"forged"}"#).await.status, 200);
    for number in 0..300 {
        let guess = format!("00000000-0000-0000-0000-{number:012}");
        assert_eq!(
            Answer::of(server.request_as(&guess, Method::GET, &format!("/v1/events?topic=T{number}"))).await.status,
            403
        );
    }
    assert_eq!(keys(&server.replay("source=*&topic=Access").await), ["own"]);

    // A stop stores the counts, as the end of a minute does.
    server.token = management.clone();
    until("they are stored", async || accesses(&server).await.len() > 100).await;
    server.stop().await;
    let mut server = Server::in_directory(&folder.path().join("data"), &["--acl"]).await;
    server.token = management.clone();
    let all = accesses(&server).await;
    let find = |kind: &str, part: &str| {
        all.iter().find(|it| it["Type"] == kind && it.to_string().contains(part)).unwrap_or_else(|| panic!("no {kind}"))
    };
    let read = find("Read", "topic=Job&q=…");
    assert_eq!(
        [&read["Address"], &read["Path"], &read["Start"], &read["Status"]],
        [&json!("127.0.0.1"), &json!("/v1/events"), &json!("after=1"), &json!(200)]
    );
    assert_eq!(find("Tail", "topic=Job")["Accessor"], read["Accessor"]);
    assert_eq!(
        (&find("Reveal", "Pod")["Name"], &find("Query", "SELECT")["SQL"]),
        (&json!("Bootstrap Token"), &json!("SELECT 1 WHERE '…'"))
    );
    let refusals = Vec::from_iter(
        all.iter().filter(|it| it["Type"] == "Refusal" && it["Accessor"] == "").map(|it| it["Count"].as_u64().unwrap()),
    );
    assert!(refusals.iter().sum::<u64>() == 300 && refusals.len() <= 202, "{refusals:?}");
    // However often the test has asked for them, that is an event and a count for each minute.
    assert!(all.iter().filter(|it| it["Query"].as_str().unwrap().contains("source=annals&topic=Access")).count() <= 4);
    assert!(
        ["hunter2", &management, &reader, "0000-0000"].iter().all(|secret| !json!(all).to_string().contains(secret))
    );

    server.run(&["consumer", "set", "last"]).await.ok();
    let mut delivered = String::new();
    while !delivered.contains("ConsumerUpserted") {
        delivered += receiver.next().await.text();
    }
    assert!(!delivered.contains(r#""Topic":"Access""#));
    server.stop().await;
}
