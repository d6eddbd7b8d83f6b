//! python-nomad reads from annals, DuckDB reads its Parquet, and the CloudEvents SDK sends to it.

use std::process::Stdio;

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

#[tokio::test]
#[ignore = "needs python-nomad: make test-peers"]
async fn python_nomad_replays_and_tails() {
    let python = std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers");
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &["--default-source=demo"]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let expected = server.replay("namespace=prod&index=100&topic=Job:web&topic=Node").await;

    let mut command = tokio::process::Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/nomad_stream.py"));
    command.args([&server.url, "prod", "100", "Job:web", "Node"]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut next = async || -> Value {
        serde_json::from_str(&in_time("python-nomad", lines.next_line()).await.unwrap().unwrap()).unwrap()
    };

    assert!(expected.len() > 20);
    for frame in expected {
        assert_eq!(next().await, frame);
    }
    server.post("/v1/events?source=demo", r#"{"Topic":"Job","Key":"api"} {"Topic":"Node","Key":"live"}"#).await.ok();
    assert_eq!(keys(&[next().await]), ["live"]);
}

#[tokio::test]
#[ignore = "needs DuckDB: make test-peers"]
async fn duckdb_reads_an_export_and_the_archive_in_place() {
    let python = std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers");
    let (server, shelved) = Shelved::start(&[]).await;
    // These fill a first row group.
    server.append((0..5).map(|key| large_event(key, 8 << 20)).collect::<String>()).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let (path, head) = (shelved.folder.path().join("events.parquet"), server.client().status().await.unwrap().head);
    server.run(&["export", "--output", path.to_str().unwrap()]).await.ok();
    server.complete("log prune -p disk -o through=300").await;
    server.complete(&format!("log prune -o through={head}")).await;

    for (files, keeps_nulls) in [(path, false), (shelved.root().join("archive/*/*.parquet"), true)] {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/duckdb_rows.py");
        let output = tokio::process::Command::new(&python).arg(script).arg(files).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let mut batches = server.client().replay(annals::Query::new());
        while let Some(batch) = batches.try_next().await.unwrap().filter(|batch| batch.position <= head) {
            for (ord, event) in batch.events.iter().enumerate() {
                let expected = json!({
                    "position": batch.position, "ord": ord, "index": batch.index, "time": batch.time.timestamp_micros(),
                    "system": batch.system, "key": event.key,
                    "filter_keys": event.filter_keys.clone().or((!keeps_nulls).then(Vec::new)),
                    "payload": event.payload.as_str(), "hash": batch.hash, "time_type": "TIMESTAMP WITH TIME ZONE",
                    "job": event.payload.parse::<Value>().unwrap()["Allocation"]["JobID"],
                });
                assert!(rows.next().unwrap().unwrap() == expected, "position {}", batch.position);
            }
        }
        assert!(rows.next().is_none());
    }
}

#[tokio::test]
#[ignore = "needs Python and OpenSSL: make test-peers"]
async fn the_chain_and_a_checkpoint_hold_without_annals() {
    let python = std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers");
    let (server, shelved) = Shelved::start(&[]).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let odd = r#"{"Topic":"é\n","Key":",\"Payload\":","FilterKeys":[],"Payload":{"a":1.50,"Payload":"\u0000é\ud800"}}"#;
    server.append(odd).await;
    let (export, checkpoint) = (server.run(&["export"]).await.ok(), server.post("/v1/checkpoints", "").await.ok());
    let text = |field: &str| checkpoint[field].as_str().map_or_else(|| checkpoint[field].to_string(), str::to_owned);

    let mut script = piped(python);
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/verify.py"));
    assert_eq!(run(&mut script, export.as_bytes()).await.ok(), format!("639 {}\n", text("Hash")));
    assert_contains(&run(&mut script, export.replace(":1.50,", ":1.5,").as_bytes()).await.failed(), "position 639");

    let message = ["LogID", "Position", "Hash", "Time", "KeyID"].map(|field| text(field) + "\n").concat();
    write_file(&shelved.folder, "message", &format!("annals checkpoint 1\n{message}"));
    for (name, hex) in [("key", format!("302a300506032b6570032100{}", text("PublicKey"))), ("sig", text("Signature"))] {
        std::fs::write(shelved.folder.path().join(name), hex::decode(hex).unwrap()).unwrap();
    }
    let arguments = "pkeyutl -verify -pubin -keyform DER -inkey key -rawin -in message -sigfile sig".split(' ');
    run(piped("openssl").args(arguments).current_dir(&shelved.folder), b"").await.ok();
}

#[tokio::test]
#[ignore = "needs the CloudEvents SDK: make test-peers"]
async fn the_cloudevents_sdk_sends_in_each_mode() {
    let python = std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers");
    let (server, _database) = Server::fresh().await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/cloud_events.py");
    let send = async || {
        let receipts = run(piped(&python).args([script, &format!("{}/v1/events", server.url)]), b"").await.ok();
        Vec::from_iter(json_lines(&receipts).iter().map(|receipt| receipt["Appended"].as_u64().unwrap()))
    };
    assert_eq!([send().await, send().await], [[1, 1, 2, 1, 1], [0; 5]]);
    let frames = server.replay("topic=com.example.payment&type=declined").await;
    assert_eq!(keys(&frames), ["order 1"; 6]);
    for (frame, number) in frames.iter().zip(1..) {
        let payload = &events(frame)[0]["Payload"];
        assert_eq!((&payload["data"], &payload["region"]), (&json!({"amount": number}), &json!("eu")));
        assert_eq!(frame["Time"], "2026-12-25T05:00:00.000000Z");
    }
}
