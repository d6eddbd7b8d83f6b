//! A real Nomad 1.6.3 cluster's events, and that cluster's own answers to queries.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

const QUERIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/nomad-filters.ndjson.gz");

#[tokio::test]
async fn the_capture_is_stored_once_and_outlives_a_restart() {
    let (mut server, database) = Server::fresh().await;
    assert_contains(
        &server.run(&["import", CAPTURE, "--source=demo"]).await.ok(),
        ": stored 637 frames with 1,334 events\n",
    );
    assert_contains(
        &server.run(&["import", CAPTURE, "--source=demo"]).await.ok(),
        ": stored 0 of 637 frames; 637 duplicates",
    );
    assert_eq!(database.query("SELECT count(DISTINCT position), count(payload) FROM annals.events").await, "637|1334");
    // Values out of line would cost a second table's writes and reads. Only a few cleaned copies are.
    assert!(database.out_of_line_bytes(1).await < 65_536);
    server.kill().await;

    let server = Server::on(&database.url, &[]).await;
    let (file, export) = (gunzip(CAPTURE), server.run(&["replay", "--json"]).await.ok());
    let nomads = |frame: &Value| json!({"Index": frame["Index"], "Events": frame["Events"]});
    assert!(frames(&export).iter().map(nomads).eq(frames(&file)));

    // Not only as JSON: each payload has the bytes that it has in the file.
    let payloads = |text: &str| -> Vec<_> {
        #[derive(Deserialize)]
        struct Frame {
            #[serde(rename = "Events", default)]
            events: Vec<annals::Event>,
        }
        text.lines()
            .flat_map(|line| serde_json::from_str::<Frame>(line).unwrap().events)
            .map(|event| event.payload)
            .collect()
    };
    assert!(payloads(&export) == payloads(&file));
}

#[derive(Deserialize)]
struct Case {
    query: String,
    expect: Vec<Sent>,
    quirk: Option<String>,
}

/// Index, topic, type and key.
type Sent = (u64, String, String, String);

fn sent(frames: &[Value]) -> Vec<Sent> {
    let sent = |event: &Value| {
        serde_json::from_value(json!([event["Index"], event["Topic"], event["Type"], event["Key"]])).unwrap()
    };
    frames.iter().flat_map(events).map(sent).collect()
}

/// What Nomad should have answered where it has a bug: each event that a topic names, once. All of
/// these queries are over all namespaces.
fn right_answer(query: &str, capture: &[Value]) -> Vec<Sent> {
    let values = |name| query.split('&').filter_map(move |pair| pair.strip_prefix(name));
    let index: u64 = values("index=").next().unwrap().parse().unwrap();
    let named = |event: &Value, topic: &str| {
        let (topic, key) = topic.split_once(':').unwrap_or((topic, "*"));
        let mut keys = event["FilterKeys"].as_array().into_iter().flatten().chain([&event["Key"]]);
        (topic == "*" || event["Topic"] == topic) && (key == "*" || keys.any(|own| own == key))
    };
    let wanted = |event: &&Value| {
        event["Index"].as_u64().unwrap() >= index
            && (values("topic=").count() == 0 || values("topic=").any(|topic| named(event, topic)))
    };
    sent(&[json!({"Events": capture.iter().flat_map(events).filter(wanted).collect::<Vec<_>>()})])
}

#[tokio::test]
async fn every_query_gets_nomads_answer_in_replay_and_live() {
    let (server, _database) = Server::fresh().await;
    let (file, queries) = (gunzip(CAPTURE), gunzip(QUERIES));
    let cases: Vec<Case> = queries.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((cases.len(), cases.iter().filter(|case| case.quirk.is_some()).count()), (65, 11));

    let mut tails = Vec::new();
    for case in &cases {
        // The bound only ends the stream, when the marker below comes.
        tails.push(server.stream(&format!("{}&until_index=999999", case.query)).await);
    }
    server.append(file.clone()).await;
    let mut replays = Vec::new();
    for case in &cases {
        replays.push(sent(&server.replay(&case.query).await));
    }
    server.append(r#"{"Topic":"Marker","Index":1000000}"#).await;

    let capture = frames(&file);
    for ((case, tail), replayed) in cases.iter().zip(tails).zip(replays) {
        let expected = if case.quirk.is_some() { right_answer(&case.query, &capture) } else { case.expect.clone() };
        assert_eq!(case.quirk.is_some(), expected != case.expect, "{}", case.query);
        assert_eq!(replayed, expected, "replay of {}", case.query);
        assert_eq!(sent(&frames(&tail.rest().await.0)), expected, "tail of {}", case.query);
    }
}
