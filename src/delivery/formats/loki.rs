//! Loki's `POST /loki/api/v1/push`, in JSON. Each source and topic is a stream, and each event a line of JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Context, Item, Record, unix_nanos};
use crate::delivery::body::{Body, JSON};
use crate::error::Result;
use crate::json::payload::Payload;

/// By default Loki refuses a line of over 256 KB. This leaves room for what a line has beside its payload.
const PAYLOAD_BYTES: usize = 200_000;

#[derive(Serialize)]
struct Push<'a> {
    streams: Vec<Stream<'a>>,
}

#[derive(Serialize)]
struct Stream<'a> {
    stream: StreamLabels<'a>,
    /// Each is a time in nanoseconds, and a line.
    values: Vec<(String, String)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct StreamLabels<'a> {
    service_name: &'static str,
    source: &'a str,
    topic: &'a str,
}

#[derive(Serialize)]
struct Entry<'a> {
    message: String,
    /// Loki drops a line that equals another of the same time. With it, that happens only to a repeat.
    id: String,
    #[serde(flatten)]
    record: Record<'a, Option<&'a Payload>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shortened: bool,
}

pub fn body(context: Context<'_>, items: &[Item<'_>]) -> Result<Body> {
    let (mut streams, mut is_shortened) = (BTreeMap::<_, Vec<_>>::new(), false);
    for item @ Item { batch, event, .. } in items {
        let shortened = event.payload.as_str().len() > PAYLOAD_BYTES;
        is_shortened |= shortened;
        let record = item.record(Some(&event.payload).filter(|_| !shortened));
        let entry = Entry { message: context.families.words(event).to_string(), id: item.id()?, record, shortened };
        let line = serde_json::to_string(&entry).expect("only string keys");
        let labels = StreamLabels { service_name: "annals", source: &batch.source, topic: &event.topic };
        streams.entry(labels).or_default().push((unix_nanos(batch.time).to_string(), line));
    }
    let streams = streams.into_iter().map(|(stream, values)| Stream { stream, values }).collect();
    Ok(Body { is_shortened, ..Body::json(JSON, &Push { streams })? })
}
