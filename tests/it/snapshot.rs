//! Saving and restoring. `peers::nomad_cli` covers Nomad's own command line, and Nomad's own snapshots.

use base64::Engine;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const ROUTE: &str = "/v1/operator/snapshot";

/// A guarded server with the capture, a policy and a configuration, and the path of its snapshot.
async fn saved(database: &TestDatabase, folder: &TempDir) -> (Server, String) {
    let (server, path) =
        (Server::guarded(&database.url).await, folder.path().join("a.snap").to_str().unwrap().to_owned());
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    Answer::of(server.request(Method::POST, "/v1/events").header("Idempotency-Key", "once").body(event("keyed")))
        .await
        .ok();
    run(&mut server.command(&["acl", "policy", "apply", "kept", "-"]), b"node { policy = \"read\" }").await.ok();
    server.run(&["operator", "scheduler", "set", "SchedulerAlgorithm=spread"]).await.ok();
    assert_contains(&server.run(&["snapshot", "save", &path]).await.ok(), "up to position 643");
    (server, path)
}

#[tokio::test]
async fn a_refusal_is_the_servers_and_the_database_needs_no_client() {
    let (database, folder) = (TestDatabase::new().await, tempfile::tempdir().unwrap());
    let (server, path) = saved(&database, &folder).await;
    let token = server.token_with(r#"node { policy = "read" }"#).await;
    for verb in ["save", "restore"] {
        let refused = run(server.command(&["snapshot", verb, &path]).env("ANNALS_TOKEN", &token), b"").await;
        assert_contains(&refused.failed(), "a.snap: the server refused: Permission denied");
    }
    let mut direct = server.command(&["snapshot", "save", &path, "--database-url", database.url.as_str()]);
    run(direct.env("ANNALS_CACERT", folder.path().join("missing.pem")), b"").await.ok();
}

async fn everything(server: &Server) -> Vec<Value> {
    server.replay("source=*&namespace=*").await
}

#[tokio::test]
async fn a_fresh_log_gets_the_same_positions_hashes_and_state() {
    let (origin, target, folder) = (TestDatabase::new().await, TestDatabase::new().await, open_temp_dir());
    let (server, path) = saved(&origin, &folder).await;
    assert_contains(&run(&mut annals(&["snapshot", "inspect", &path]), b"").await.ok(), "Events      1,340");
    let (mut fresh, mut other) = (Server::guarded(&target.url).await, Server::listed(&target.url, &["--acl"]).await);
    other.token.clone_from(&fresh.token);
    let stream = other.stream("source=*&after=now").await;
    assert_contains(&fresh.run(&["snapshot", "restore", &path]).await.ok(), "restored the log up to position 643");
    assert!(!stream.rest().await.1, "the other server cuts its stream");

    other.get("/v1/status").await.refused(403, "Permission denied");
    (fresh.token, other.token) = (server.token.clone(), server.token.clone());
    assert_eq!(everything(&other).await[..643], everything(&server).await);
    for path in ["/v1/operator/scheduler/configuration", "/v1/acl/policy/kept", "/v1/acl/tokens", "/v1/state?topic=Job"]
    {
        assert_eq!(other.get(path).await.ok(), server.get(path).await.ok(), "{path}");
    }
    assert_eq!(other.get("/v1/status").await.ok()["LogID"], server.get("/v1/status").await.ok()["LogID"]);
    let repeated =
        Answer::of(fresh.request(Method::POST, "/v1/events").header("Idempotency-Key", "once").body(event("keyed")))
            .await;
    assert_eq!(repeated.header("idempotent-replayed"), Some("true"));
    assert_contains(&fresh.run(&["import", "--source=demo", CAPTURE]).await.ok(), "stored 0 of 637");
    until("both are listed, and one leads", async || {
        let peers = fresh.get("/v1/operator/raft/configuration").await.ok();
        peers["Servers"].as_array().unwrap().len() == 2 && peers.to_string().contains("\"Leader\":true")
    })
    .await;
}

#[tokio::test]
async fn its_own_log_is_rolled_back_by_a_new_change_and_no_token_revives() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let (mut server, path) = saved(&database, &folder).await;
    let (old_token, old) = (server.token.clone(), server.get("/v1/acl/token/self").await.ok());
    server.token =
        server.post("/v1/acl/token", r#"{"Type":"management"}"#).await.ok()["SecretID"].as_str().unwrap().to_owned();
    server.run(&["acl", "token", "delete", old["AccessorID"].as_str().unwrap()]).await.ok();
    server.run(&["acl", "policy", "delete", "kept"]).await.ok();
    run(&mut server.command(&["acl", "policy", "apply", "later", "-"]), b"").await.ok();
    server.run(&["operator", "scheduler", "set", "SchedulerAlgorithm=binpack"]).await.ok();
    server.run(&["operator", "autopilot", "set", "MinQuorum=3"]).await.ok();
    let before = everything(&server).await;

    assert_contains(&server.run(&["snapshot", "restore", &path]).await.ok(), "all history is kept");
    let after = everything(&server).await;
    assert_eq!((&after[..before.len()], after.len()), (&before[..], before.len() + 1));
    assert_eq!(keys(&after[before.len()..]), ["643", "scheduler", "autopilot", "later", "kept"]);
    assert_contains(&server.run(&["operator", "scheduler", "get"]).await.ok(), "spread");
    assert_contains(&server.run(&["operator", "autopilot", "get"]).await.ok(), "\"MinQuorum\": 0");
    assert_eq!(server.get("/v1/acl/policies").await.ok()[0]["Name"], "kept");
    assert_eq!(Answer::of(server.request_as(&old_token, Method::GET, "/v1/status")).await.status, 403);
}

#[tokio::test]
async fn another_log_is_refused_unless_it_is_replaced_directly() {
    let (origin, folder) = (TestDatabase::new().await, open_temp_dir());
    let ((server, path), data_dir) = (saved(&origin, &folder).await, folder.path().join("data"));
    let mut other = Server::in_directory(&data_dir, &[]).await;
    other.append(event("history")).await;
    assert_contains(&other.run(&["snapshot", "restore", &path]).await.failed(), "a history of its own");
    assert_contains(
        &other.run(&["snapshot", "restore", &path, "--replace"]).await.failed(),
        "needs access to the database",
    );
    other.stop().await;

    let directly = async |arguments: &[&str]| {
        run(annals(&["snapshot"]).args(arguments).arg("--data-dir").arg(&data_dir), b"").await
    };
    assert_contains(&directly(&["restore", &path]).await.failed(), "a history of its own");
    directly(&["restore", &path, "--replace"]).await.ok();
    assert_contains(&directly(&["save", &path]).await.ok(), "up to position 643");
    let mut other = Server::in_directory(&data_dir, &[]).await;
    assert_eq!(everything(&other).await, everything(&server).await);
    other.stop().await;
}

#[tokio::test]
async fn a_damaged_snapshot_or_a_kill_leaves_the_target_as_it_was() {
    let (origin, target, folder) = (TestDatabase::new().await, TestDatabase::new().await, open_temp_dir());
    let ((_origin, path), mut server) = (saved(&origin, &folder).await, Server::on(&target.url, &[]).await);
    let (whole, mut random) = (std::fs::read(&path).unwrap(), fastrand::Rng::with_seed(4));
    let before = target.summary().await;

    let places: Vec<_> =
        (0..32).chain(whole.len() - 44..whole.len()).chain((0..20).map(|_| random.usize(..whole.len()))).collect();
    for at in places {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << random.u8(..8);
        for damaged in [flipped, whole[..at].to_vec()] {
            server.post(ROUTE, damaged).await.refused(400, "failed to restore from snapshot");
        }
    }
    // Its digest is right, and a payload is not what was hashed.
    let records =
        String::from_utf8(zstd::decode_all(&whole[..]).unwrap()).unwrap().replacen("FAKE-SECRET-args", "forged", 1);
    let start = [&whole[..24], &zstd::encode_all(records.as_bytes(), 1).unwrap()].concat();
    let forged =
        [&start, &whole[whole.len() - 40..][..8], ring::digest::digest(&ring::digest::SHA256, &start).as_ref()]
            .concat();
    server.post(ROUTE, forged).await.refused(400, "the chain of hashes breaks");
    assert_eq!(target.summary().await, before);

    // The restore has loaded everything, and waits to write the log's id, when its server dies.
    let holder = target.hold_log_id().await;
    let restoring = tokio::spawn(server.request(Method::PUT, ROUTE).body(whole.clone()).send());
    until("the restore is nearly done", async || target.blocked_writes_of_log_id().await == 1).await;
    server.kill().await;
    drop((holder, restoring));
    let server = Server::on(&target.url, &[]).await;
    assert_eq!(target.summary().await, before);
    assert_eq!(server.post(ROUTE, whole).await.ok()["Outcome"], "replaced");
}

#[tokio::test]
async fn a_snapshot_is_of_one_position_while_changes_go_on() {
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let change = async {
        for number in 0.. {
            server.post("/v1/operator/autopilot/configuration", json!({"MinQuorum": number}).to_string()).await.ok();
        }
    };
    let save = async {
        for _ in 0..5 {
            let answer = server.get(ROUTE).await;
            let digest = base64::engine::general_purpose::STANDARD
                .encode(ring::digest::digest(&ring::digest::SHA256, &answer.body));
            assert_eq!(answer.header("digest"), Some(format!("sha-256={digest}").as_str()));
            let text = String::from_utf8(zstd::decode_all(&answer.body[..]).unwrap()).unwrap();
            let records: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            let last = &records.last().unwrap()["Batch"];
            assert_eq!(records[0]["Manifest"]["Hash"], last["Hash"]);
            let object = records.iter().find_map(|record| record.get("Object"));
            assert_eq!(object.map_or(&json!(637), |object| &object["position"]), &last["Position"]);
        }
    };
    tokio::select! { () = change => {}, () = save => {} }
}

#[tokio::test]
async fn the_first_format_is_still_restored() {
    let (server, _database) = Server::fresh().await;
    server.run(&["snapshot", "restore", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1.snap")]).await.ok();
    assert_eq!(keys(&server.replay("topic=Test").await), ["first"]);
    assert_eq!(server.resources("ConfigMap").await[0]["data"]["k"], "v");
}
