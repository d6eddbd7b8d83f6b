//! An answer that may be incomplete says so, and one that is complete says nothing.

mod moments;
mod partial;
mod ranges;

use serde_json::{Value, json};

use crate::support::*;

/// A time on one day.
fn at(time: &str) -> String {
    format!("2026-01-05T{time}:00Z")
}

/// A frame with one event, at a time on that day.
fn frame(time: &str, topic: &str, kind: &str, key: &str, payload: Value) -> String {
    let event = json!({"Topic": topic, "Type": kind, "Key": key, "Payload": payload});
    format!("{}\n", json!({"Time": at(time), "Events": [event]}))
}

/// An export of a recording in the source `prod`, with a gap from 10:10 to 10:20 that is mended at 10:22.
async fn append_recording_with_a_gap(server: &Server) {
    let job = |time, key, version: u8| frame(time, "Job", "JobRegistered", key, json!({"Job": {"Version": version}}));
    let complete = |time| frame(time, "Recording", "RecordingComplete", "Job", json!({}));
    let gap = json!({"FromIndex": 3, "Since": at("10:10"), "Reason": "the buffer ran over"});
    let frames = [
        job("10:00", "web", 0),
        complete("10:01"),
        job("10:10", "db", 0),
        frame("10:20", "Source", "PossibleGap", "prod", gap),
        job("10:21", "web", 5),
        complete("10:22"),
        job("10:30", "web", 6),
    ];
    server.post("/v1/events?source=prod", frames.concat()).await.ok();
}

fn codes_of(warnings: &Value) -> Vec<String> {
    warnings.as_array().unwrap().iter().map(|warning| warning["Code"].as_str().unwrap().to_owned()).collect()
}

/// The codes of the warnings in an answer's JSON.
async fn codes(server: &Server, path: &str) -> Vec<String> {
    codes_of(&server.get(path).await.ok()["Warnings"])
}

/// The codes of the warnings in an answer's header.
fn header_codes(answer: &Answer) -> Vec<String> {
    assert_eq!(answer.status, 200, "{}", answer.text());
    codes_of(&serde_json::from_str(answer.header("annals-warnings").unwrap_or("[]")).unwrap())
}
