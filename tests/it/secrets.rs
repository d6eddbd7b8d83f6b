//! The master key, and redaction on import. `peers::nomad` covers the follower's.

use crate::support::*;

const TOKEN: &str = r#"{"Topic":"ACLToken","Payload":{"SecretID":"s3cret"}}"#;

/// What the server makes of one secret.
async fn marker(server: &Server) -> String {
    server.post("/v1/events?redact=true", TOKEN).await.ok();
    events(server.replay("").await.last().unwrap())[0]["Payload"]["SecretID"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn import_redacts_on_request_and_only_the_secrets() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--redact-path=Job.Meta"]).await;
    server.run(&["import", "--redact", "--source=clean", CAPTURE]).await.ok();
    server.run(&["import", "--source=raw", CAPTURE]).await.ok();
    assert_contains(&server.run(&["import", "--redact", "--source=clean", CAPTURE]).await.ok(), "stored 0 of 637");

    let sql = r"SELECT source, string_agg(DISTINCT found[1], ' ' ORDER BY found[1])
                FROM annals.events, regexp_matches(payload_text, 'FAKE-SECRET-([a-z-]+)', 'g') found GROUP BY 1 ORDER BY 1";
    assert_eq!(database.query(sql).await, "clean|args\nraw|args artifact env meta oidc-client template");
    let dispatched = "SELECT DISTINCT payload #>> '{Job,Payload}' FROM annals.events WHERE source = 'clean' AND key LIKE '%/dispatch-%'";
    assert_eq!(database.query(dispatched).await, "redacted");
    let changed =
        "SELECT DISTINCT topic FROM annals.events raw JOIN annals.events clean USING (topic, index, key, type, ord)
                   WHERE raw.source = 'raw' AND clean.source = 'clean' AND clean.position + 637 = raw.position
                     AND raw.payload_text <> clean.payload_text ORDER BY 1";
    assert_eq!(database.query(changed).await, "ACLAuthMethod\nJob");
}

#[tokio::test]
async fn a_log_has_one_master_key() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let serve = |key: &str| {
        let mut command = annals(&["serve", "--listen=127.0.0.1:0", "--database-url", database.url.as_str()]);
        command.env("ANNALS_MASTER_KEY", key);
        command
    };
    let (right, wrong) = ("1".repeat(64), "2".repeat(64));
    let keyed = marker(&Server::start(&mut serve(&right)).await).await;
    let id = keyed.split('+').nth(1).unwrap();
    let file = write_file(&folder, "key", &format!("\u{feff}{right}\r\n"));
    assert_eq!(marker(&Server::start(serve("").args(["--master-key-file", &file])).await).await, keyed);

    let error = run(&mut serve(&wrong), b"").await.failed();
    assert!(error.contains(&format!("is not the log's, {id}")) && !error.contains(&wrong), "{error}");
    let error = run(&mut serve("hunter2"), b"").await.failed();
    assert!(error.contains("must be 64 hex digits") && !error.contains("hunter2"), "{error}");

    let keyless = Server::start(&mut serve("")).await;
    assert_eq!(marker(&keyless).await, "redacted");
    assert_contains(&keyless.log(), "lacks the log's master key");

    assert_ne!(marker(&Server::start(serve(&wrong).arg("--replace-master-key")).await).await, keyed);
    run(&mut serve(&right), b"").await.failed();
}

#[tokio::test]
async fn a_data_directory_gets_a_key_once() {
    let folder = open_temp_dir();
    let (start, path) = (async || Server::in_directory(folder.path(), &[]).await, folder.path().join("master.key"));
    let mut server = start().await;
    let first = marker(&server).await;
    assert!(first.starts_with("redacted+"), "{first}");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, 0o600);
    server.stop().await;

    let mut server = start().await;
    assert_eq!(marker(&server).await, first);
    server.stop().await;

    std::fs::write(&path, "3".repeat(64)).unwrap();
    let mut server = start().await;
    assert_eq!(marker(&server).await, "redacted");
    assert_contains(&server.log(), "is not the log's");
    server.stop().await;

    // A new key would hide that the old one is missing.
    std::fs::remove_file(&path).unwrap();
    let mut server = start().await;
    assert_eq!((marker(&server).await.as_str(), path.exists()), ("redacted", false));
    server.stop().await;
}
