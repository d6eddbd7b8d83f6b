//! Other people's programs against annals. `make test-peers` installs them and runs these.

use std::process::Stdio;

use serde_json::Value;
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
