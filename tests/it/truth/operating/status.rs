//! `annals status` says what is wrong, to whoever may know.

use serde_json::{Value, json};

use super::{dead_address, until_verdict, verdict};
use crate::support::*;

async fn until_disk(server: &Server) -> Value {
    until("the disk is measured", async || !server.get("/v1/status").await.ok()["Disk"].is_null()).await;
    server.get("/v1/status").await.ok()["Disk"].take()
}

fn failing_sink(namespace: &str, name: &str) -> String {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "annals/v1", "kind": "Sink", "metadata": metadata, "spec": {"url": dead_address()}})
        .to_string()
}

#[tokio::test]
async fn the_first_line_says_what_is_degraded_and_only_check_fails() {
    let database = TestDatabase::new().await;
    let mut server = Server::on(&database.url, &[]).await;
    assert_contains(&server.run(&["status", "--check"]).await.ok(), ", healthy\n");
    server.stop().await;

    let mut server = Server::on(&database.url, &["--acl", "--nomad", &format!("prod={}", dead_address())]).await;
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    for namespace in ["default", "team"] {
        server.apply(&failing_sink(namespace, "hook")).await.ok();
    }
    server.append(event("undeliverable")).await;
    until_verdict(&server, "degraded: prod disconnected, 2 Sinks failing").await;
    let status = server.get("/v1/status").await.ok();
    assert_eq!(status["Healthy"], true);
    assert_eq!(status["Degraded"], json!(["prod disconnected", "2 Sinks failing"]));
    for flags in [&["status", "--check"][..], &["status", "--check", "--json"]] {
        let output = server.command(flags).output().await.unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_eq!(output.stderr, b"error: degraded: prod disconnected, 2 Sinks failing\n");
    }

    until_disk(&server).await;
    let hidden = r#"source "prod" { policy = "deny" }"#;
    let team = format!("{hidden}\nnamespace \"team\" {{ capabilities = [\"read-resource\"] }}");
    let (blind, member) = (server.token_with(hidden).await, server.token_with(&team).await);
    for (token, expected) in [(blind, "healthy"), (member, "degraded: 1 Sink failing")] {
        server.token = token;
        assert_eq!(verdict(&server).await, expected);
        assert_eq!(server.get("/v1/status").await.ok()["Disk"], Value::Null);
    }
}

#[tokio::test]
async fn a_cluster_of_which_a_part_cannot_be_read_is_degraded() {
    // It serves the stream, and no list.
    let mut nomad = ScriptedNomad::start().await;
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--nomad", &format!("prod={}", nomad.url)]).await;
    let subscription = nomad.subscription(0).await;
    subscription.job(10, "a");
    until("it says so", async || verdict(&server).await.starts_with("degraded: prod cannot read ")).await;
}

#[tokio::test]
async fn the_kinds_are_listed_for_a_token_that_may_read_them() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    // What a recorder leaves behind.
    let left = r#"INSERT INTO annals.sources VALUES ('k8s', 'kubernetes');
                  INSERT INTO annals.epochs (source, epoch, bearings)
                  VALUES ('k8s', 1, '{"recorded": ["Certificate.cert-manager.io", "Pod"]}')"#;
    database.execute(left).await;
    assert_contains(&server.run(&["status"]).await.ok(), "k8s:\n  recorded Certificate.cert-manager.io, Pod\n");
    let narrow =
        server.token_with("kubernetes \"*\" { policy = \"read\" }\ntopic \"Certificate\" { policy = \"deny\" }").await;
    let other = server.token_with("node { policy = \"read\" }").await;
    for (token, expected) in [(narrow, json!(["Pod"])), (other, json!([]))] {
        server.token = token;
        assert_eq!(server.source("k8s").await["Kinds"], expected);
    }
}

#[tokio::test]
async fn a_missing_archive_is_noticed_without_a_reader() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    server.append((0..30).map(event).collect::<String>()).await;
    for through in [10, 20] {
        server.complete(&format!("log prune -p disk -o through={through}")).await;
    }
    assert_eq!(verdict(&server).await, "healthy");
    let oldest = files_in(&shelved.root()).into_iter().find(|it| it.extension().unwrap() == "parquet").unwrap();
    let elsewhere = shelved.folder.path().join("elsewhere");
    std::fs::rename(&oldest, &elsewhere).unwrap();
    // A new leader looks at once.
    server.stop().await;
    let server = shelved.server(&[]).await;
    until_verdict(&server, "degraded: archive missing").await;
    assert_contains(&server.run(&["status"]).await.ok(), oldest.file_name().unwrap().to_str().unwrap());
    std::fs::rename(&elsewhere, &oldest).unwrap();
    until_verdict(&server, "healthy").await;
}

#[tokio::test]
async fn a_projection_that_fails_is_stuck_or_has_set_events_aside_is_named() {
    let (server, database) = Server::fresh().await;
    let job = |priority: u32| {
        let job = json!({"ID": "web", "Priority": priority});
        json!({"Topic": "Job", "Type": "JobRegistered", "Key": "web", "Payload": {"Job": job}}).to_string()
    };
    database.break_projected("jobs").await;
    server.append(job(1)).await;
    until_verdict(&server, "degraded: projection nomad failing").await;
    database.mend_projected("jobs").await;
    until_verdict(&server, "healthy").await;

    let lock = database.lock_projected("jobs").await;
    server.append(job(2)).await;
    database.tamper(&log_tables::sql::update("recorded_at = recorded_at - interval '1 hour'", "position = 2")).await;
    until("it is behind", async || verdict(&server).await.starts_with("degraded: projection nomad 1h")).await;
    database.tamper(&log_tables::sql::update("recorded_at = recorded_at + interval '1 hour'", "position = 2")).await;
    drop(lock);

    database.until_projected().await;
    database.refuse_jobs_of_priority_zero().await;
    server.append(job(0)).await;
    until_verdict(&server, "degraded: projection nomad has set events aside").await;
}

#[tokio::test]
async fn gaps_are_still_counted_after_a_prune_and_a_restore() {
    let mut nomad = ScriptedNomad::start().await;
    let (server, shelved) = Shelved::start(&["--nomad", &format!("prod={}", nomad.url)]).await;
    let mut subscription = nomad.subscription(0).await;
    subscription.job(10, "a");
    for (last, next) in [(10, 20), (20, 30)] {
        server.until_source("prod", "Index", |index| *index == last).await;
        drop(subscription);
        subscription = nomad.subscription(last).await;
        subscription.job(next, "b");
        server.until_source("prod", "Index", |index| *index == next).await;
        let head = position(&server.append(event("last")).await);
        server.complete(&format!("log prune -p disk -o through={head}")).await;
        assert_eq!((server.floor().await, &server.source("prod").await["Gaps"]), (head, &json!(last / 10)));
    }

    let snapshot = write_file(&shelved.folder, "log.snap", "");
    server.run(&["snapshot", "save", &snapshot]).await.ok();
    let (restored, _database) = Server::fresh().await;
    restored.run(&["snapshot", "restore", &snapshot]).await.ok();
    assert_eq!(restored.source("prod").await["Gaps"], 2);
}

#[tokio::test]
async fn growth_is_not_known_until_measurements_span_an_hour() {
    let (server, database) = Server::fresh().await;
    let disk = until_disk(&server).await;
    let actual: u64 = database.query("SELECT pg_database_size(current_database())").await.parse().unwrap();
    assert!(disk["Bytes"].as_u64().unwrap().abs_diff(actual) < actual / 10, "{disk} against {actual}");
    assert_eq!(disk["Growth"], Value::Null);
    assert_contains(&server.run(&["status"]).await.ok(), " MB; its growth is not known yet\n");

    let measured_earlier = |days: u32, log_id: &str, bytes: &str| {
        format!(
            "INSERT INTO annals.sizes SELECT hour - interval '{days} days', {log_id}, measured_at - interval '{days} days', {bytes}
             FROM annals.sizes ORDER BY hour DESC LIMIT 1"
        )
    };
    database.execute(&measured_earlier(3, "gen_random_uuid()", "0")).await;
    assert_eq!(until_disk(&server).await["Growth"], Value::Null);
    database.execute(&measured_earlier(2, "log_id", "bytes + 8000000000")).await;
    assert_contains(&server.run(&["status"]).await.ok(), "shrinking by 4.0 GB a day over the last 2d\n");
    database.execute(&measured_earlier(4, "log_id", "bytes - 8000000000")).await;
    assert_contains(&server.run(&["status"]).await.ok(), "growing by 2.0 GB a day over the last 4d\n");
}
