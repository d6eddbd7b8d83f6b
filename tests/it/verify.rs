//! `annals verify`, checkpoints, and the triggers that keep the log append-only.

use serde_json::Value;

use crate::support::log_tables::sql;
use crate::support::*;

/// A heartbeat to a search for bytes, and a frame to a parser.
const FORGED: &str = r#"{"\u0045vents":[{"Topic":"Forged"}],"Position":4,"Hash":"HASH"}"#;

/// The capture's 637 batches, after the Profile's.
async fn recorded() -> (Server, Shelved) {
    let (server, shelved) = Shelved::start(&[]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    (server, shelved)
}

/// Gives the flag that names a new checkpoint.
async fn checkpoint(server: &Server, shelved: &Shelved, name: &str) -> String {
    format!("--checkpoint={}", write_file(&shelved.folder, name, &server.run(&["checkpoint"]).await.ok()))
}

async fn offline(arguments: &[&str]) -> Output {
    run(annals(&["verify", "--addr=http://127.0.0.1:1"]).args(arguments), b"").await
}

#[tokio::test]
async fn each_edit_in_postgres_is_found_at_its_position() {
    let (server, shelved) = recorded().await;
    let (database, kept) = (&shelved.database, checkpoint(&server, &shelved, "kept").await);
    assert_contains(&server.run(&["verify", &kept]).await.ok(), "Positions 1 to 638 are intact: 1,335 events");
    database.execute(&sql::copy_to("original")).await;
    for (edit, expected) in [
        (sql::update("payload = '{}'", "position = 300"), "position 300: the batch is not what its hash"),
        (sql::update("payload = '{'", "position = 301"), "position 301 is damaged"),
        (sql::update("key = 'other'", "position IN (70, 90) AND ord = 0"), "position 70: the batch is not"),
        (sql::update("time = time + '1 microsecond'", "position = 638"), "position 638: the batch is not"),
        (sql::update("actor = 'other'", "ord = 1"), "is damaged: its rows disagree"),
        (sql::update("source = 'local'", "ord = 1"), "is damaged: its rows disagree"),
        (sql::delete("ord = 1 AND position > 400"), "the batch is not what its hash covers"),
        (sql::delete("position = 500"), "position 500: it is missing"),
        (sql::delete("position BETWEEN 30 AND 600"), "position 30: it is missing"),
        (sql::delete("position = 1"), "position 1: it is missing"),
        (sql::delete("position > 630"), "position 631: it is missing, although the log had reached"),
        (sql::delete("true"), "position 1: it is missing, although the log had reached position 638"),
        (sql::set_floor(9), "position 1: it is missing, and no prune in the log accounts"),
    ] {
        database.tamper(&edit).await;
        assert_contains(&server.run(&["verify"]).await.failed(), expected);
        database.tamper(&[sql::delete("true"), sql::copy_from("original"), sql::set_floor(0)].join("; ")).await;
    }
    server.run(&["verify", &kept]).await.ok();
}

#[tokio::test]
async fn only_a_checkpoint_shows_a_log_whose_hashes_were_all_recomputed() {
    let (server, shelved) = recorded().await;
    let early = checkpoint(&server, &shelved, "early").await;
    server.append(event("a") + &event("guilty") + &event("c")).await;
    let late = checkpoint(&server, &shelved, "late").await;
    shelved.database.tamper(&sql::delete("position > 639")).await;
    server.append(event("innocent") + &event("c") + &event("d")).await;
    assert_contains(&server.run(&["verify"]).await.failed(), "the hash at position 641 is not the one that was signed");
    assert_contains(&server.run(&["checkpoint"]).await.failed(), "no longer the one that was signed");

    shelved.database.delete_checkpoints().await;
    assert_contains(&server.run(&["verify"]).await.ok(), "Without --checkpoint");
    assert_contains(&server.run(&["verify", &early]).await.ok(), "Up to position 638 they are what was signed");
    assert_contains(
        &server.run(&["verify", &late, &early]).await.failed(),
        "rewritten from position 639 at the earliest",
    );

    let path = early.split_once('=').unwrap().1;
    let text = std::fs::read_to_string(path).unwrap();
    let key = serde_json::from_str::<Value>(&text).unwrap()["PublicKey"].as_str().unwrap().to_owned();
    server.run(&["verify", &early, "--public-key", &key]).await.ok();
    assert_contains(&server.run(&["verify", &early, "--public-key=00"]).await.failed(), "signed with another key");
    std::fs::write(path, text.replace(":638,", ":637,")).unwrap();
    assert_contains(&server.run(&["verify", &early]).await.failed(), "is not as it was signed");
}

#[tokio::test]
async fn the_leader_signs_by_itself_and_only_with_a_key() {
    let (mut keyless, database) = Server::fresh().await;
    keyless.append(event("a")).await;
    assert_contains(&keyless.run(&["checkpoint"]).await.failed(), "needs the master key");
    keyless.stop().await;
    let server = Server::on(&database.url, &[&master_key(&open_temp_dir(), "1")]).await;
    server.until_metric("annals_checkpoint_position", 1.0).await;
    assert_eq!(server.get("/v1/checkpoints").await.ok()[0]["Hash"], server.replay("").await[0]["Hash"]);
}

#[tokio::test]
async fn exports_snapshots_and_archives_verify_without_a_server() {
    let (server, shelved) = recorded().await;
    let kept = checkpoint(&server, &shelved, "kept").await;
    let export = server.run(&["export"]).await.ok();
    let lines: Vec<_> = export.split_inclusive('\n').collect();
    let check = async |text: &str| offline(&[&write_file(&shelved.folder, "export", text), &kept]).await;
    assert_contains(&check(&format!("{{}}\n{export}\n")).await.ok(), "Positions 1 to 638 are intact");
    assert_contains(&check(&lines[100..].concat()).await.ok(), "Positions 101 to 638 are intact");
    for (text, expected) in [
        (export.replacen("\"Key\":\"web\"", "\"Key\":\"wed\"", 1), "the batch is not what its hash covers"),
        ([&lines[..9], &lines[10..]].concat().concat(), "position 10 is missing (1 in all)"),
        ([&lines[..9], &lines[8..]].concat().concat(), "position 10: position 9 stands in its place"),
        (format!("{export}{}", FORGED.replace("HASH", &"0".repeat(64))), "position 639: its line is no frame"),
        (lines[..600].concat(), "position 601: it is missing"),
        (export[..export.len() - 9].to_owned(), "position 638: its frame is cut short"),
        (server.run(&["export", "--topic=Job"]).await.ok(), "this is a partial export"),
        (server.run(&["export", "--format=csv"]).await.ok(), "is no frame with its hashes"),
        (String::new(), "holds no frame"),
    ] {
        assert_contains(&check(&text).await.failed(), expected);
    }

    for through in [200, 400, 500] {
        server.complete(&format!("log prune -p disk -o through={through}")).await;
    }
    assert_contains(&server.run(&["verify", &kept]).await.ok(), "Positions 1 to");
    let snapshot = shelved.folder.path().join("log.snap").display().to_string();
    let (archive, files) = (shelved.root().display().to_string(), files_in(&shelved.root()));
    server.run(&["snapshot", "save", &snapshot]).await.ok();
    assert_contains(&offline(&[&snapshot, &kept]).await.ok(), "Positions 501 to");
    assert_contains(&offline(&[&snapshot, &snapshot]).await.failed(), "starts after position 500, and the files");
    assert_contains(&offline(&[&archive]).await.ok(), "Positions 1 to 500 are intact");
    assert_contains(&offline(&[files[3].to_str().unwrap()]).await.ok(), "Positions 201 to 400 are intact");
    assert_contains(&offline(&[&archive, &snapshot, &kept]).await.ok(), "Up to position 638");

    let mut bytes = std::fs::read(&files[5]).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(&files[5], bytes).unwrap();
    assert_contains(&offline(&[&archive]).await.failed(), files[5].file_name().unwrap().to_str().unwrap());
    files[2..4].iter().for_each(|file| std::fs::remove_file(file).unwrap());
    std::fs::remove_file(&files[5]).unwrap();
    assert_contains(&offline(&[&archive]).await.failed(), "after position 400");

    server.complete("log prune -o discard=true -o through=640").await;
    assert_contains(&server.run(&["verify"]).await.ok(), "Positions 641 to");
    assert_contains(&server.run(&["verify", &kept]).await.failed(), "after the checkpoint's 638");
}

#[tokio::test]
async fn postgres_refuses_to_edit_the_log() {
    let (server, database) = Server::fresh().await;
    server.append(event("a")).await;
    database.tamper(&sql::move_batch(1, 99_999)).await;
    server.append(event("b") + &event("c") + &event("d")).await;
    for edit in sql::edits() {
        let error = database.connect().await.batch_execute(edit).await.unwrap_err();
        assert_contains(error.as_db_error().unwrap().message(), "the log is append-only");
    }
    database.prune(100_001).await;
    assert_eq!(database.log_keys().await, "d");
}
