//! Programs in Python: python-nomad, DuckDB, the CloudEvents SDK, OpenTelemetry's classes, and the examples.

use std::process::Stdio;

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::erasure::{BY_HAND, ERASE, marked};
use crate::support::log_tables::sql;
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

#[tokio::test]
#[ignore = "needs Python: make test-peers"]
async fn the_chain_holds_without_annals_after_an_erasure() {
    let (server, shelved, checkpoint) = marked(&[]).await;
    let signed: Value = std::fs::read_to_string(checkpoint.split_once('=').unwrap().1).unwrap().parse().unwrap();
    server.run(&ERASE).await.ok();
    let check = async || {
        let mut script = piped(std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers"));
        let export = server.run(&["export"]).await.ok();
        assert_contains(&export, &format!(r#""Hash":{}"#, signed["Hash"]));
        run(script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/verify.py")), export.as_bytes()).await
    };
    check().await.ok();
    shelved.database.tamper(&sql::update(BY_HAND, "topic = 'Payment' AND key = 'other'")).await;
    assert_contains(&check().await.failed(), "no erasure accounts for the missing payload");
}

#[tokio::test]
#[ignore = "needs OpenTelemetry's classes: make test-peers"]
async fn opentelemetry_s_classes_read_a_delivery_and_write_its_answer() {
    let script = async |arguments: &[&str], input: &[u8]| {
        let mut python = piped(std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers"));
        run(python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/otlp.py")).args(arguments), input).await.ok()
    };
    let ((server, _database), mut receiver) = (Server::fresh().await, Receiver::start().await);
    server.apply(&receiver.sink("s", json!({"query": "topic=T", "format": "otlp"}))).await.ok();
    server.append(r#"{"Time":"2026-12-25T05:00:00Z","Events":[{"Topic":"T"},{"Topic":"T","Type":"Done","Key":"é","Payload":{"a":1.50}}]}"#).await;
    let delivery = receiver.next().await;
    assert_eq!(delivery.header("content-type"), "application/x-protobuf");
    let logs = script(&[], &delivery.body).await.parse::<Value>().unwrap()["resourceLogs"][0].take();
    assert_eq!(logs["resource"]["attributes"][0], json!({"key": "service.name", "value": {"stringValue": "annals"}}));
    let record = &logs["scopeLogs"][0]["logRecords"][1];
    let fields = ["timeUnixNano", "severityNumber", "eventName"].map(|field| record[field].as_str().unwrap());
    assert_eq!(fields, ["1798174800000000000", "SEVERITY_NUMBER_INFO", "T.Done"]);
    for (key, value) in [
        ("key", json!({"stringValue": "é"})),
        ("payload", json!({"stringValue": r#"{"a":1.50}"#})),
        ("position", json!({"intValue": "2"})),
    ] {
        assert!(
            record["attributes"].as_array().unwrap().contains(&json!({"key": format!("annals.{key}"), "value": value})),
            "{record}"
        );
    }
    delivery.reply(200, hex::decode(script(&["1"], b"").await.trim()).unwrap());
    let status = crate::sinks::until_sink(&server, "s", |it| it["Lag"] == 0).await;
    assert!(
        status["Rejection"].as_str().unwrap().ends_with("refused 1 of the events for good: too old")
            && receiver.is_idle()
    );
}

#[tokio::test]
#[ignore = "needs Python: make test-peers"]
async fn the_example_consumer_goes_on_where_it_stopped() {
    let (server, _database) = Server::fresh().await;
    for (number, key) in [(1, "a"), (4, "b")] {
        server.append(event(key) + r#"{"Topic":"Other"}"#).await;
        let mut python = piped(std::env::var("ANNALS_TEST_PYTHON").expect("run this with make test-peers"));
        python
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/consumer.py"))
            .args(["c", r#"filter=Topic == "Test""#]);
        let mut child = python.env("ANNALS_ADDR", &server.url).env("no_proxy", "*").spawn().unwrap();
        let line = in_time("an event", BufReader::new(child.stdout.take().unwrap()).lines().next_line()).await;
        assert_eq!(line.unwrap().unwrap(), format!(r#"[{number}, "Test", "", "{key}"]"#));
        until("it is acknowledged", async || server.get("/v1/consumers/c").await.ok()["Lag"] == 0).await;
    }
}
