//! The frames of a delivery, in a Sink's format.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::spec::Format;
use crate::error::{Error, Result};
use crate::event::batch::Batch;
use crate::event::hash::Hash;
use crate::event::time;
use crate::json::encoded;
use crate::json::payload::Payload;
use crate::log::read::subscription::Line;

const JSON: &str = "application/json";

pub struct Body {
    pub content_type: &'static str,
    pub bytes: Vec<u8>,
    /// It was rendered from less than the whole payload.
    pub is_shortened: bool,
}

/// Version 1.0. Its integers have only 32 bits, so ours are strings.
#[derive(Serialize)]
struct CloudEvent<'a> {
    specversion: &'static str,
    id: String,
    source: String,
    r#type: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    subject: &'a str,
    #[serde(serialize_with = "time::serialize")]
    time: DateTime<Utc>,
    datacontenttype: &'static str,
    annalsposition: String,
    annalsindex: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    annalsnamespace: &'a str,
    data: &'a Payload,
}

impl Body {
    /// For the formats that have no template.
    pub fn of(format: Format, log_id: uuid::Uuid, lines: &[Line]) -> Result<Self> {
        let (content_type, bytes) = match format {
            Format::Cloudevents => (
                "application/cloudevents-batch+json",
                cloud_events(log_id, &batches(lines.iter().map(|line| &line.text))?)?,
            ),
            Format::Ndjson => ("application/x-ndjson", Vec::from_iter(lines.iter().map(|it| &*it.text)).concat()),
            _ => (JSON, encoded::array(lines.iter().map(|line| line.text.trim_ascii_end()))),
        };
        Ok(Self { content_type, bytes, is_shortened: false })
    }

    pub fn json(value: &Value, is_shortened: bool) -> Result<Self> {
        Ok(Self { content_type: JSON, bytes: serde_json::to_vec(value).map_err(unwritable)?, is_shortened })
    }
}

pub fn batches<'a>(frames: impl IntoIterator<Item = &'a Bytes>) -> Result<Vec<Batch>> {
    frames.into_iter().map(|frame| serde_json::from_slice(frame).map_err(unwritable)).collect()
}

fn cloud_events(log_id: uuid::Uuid, batches: &[Batch]) -> Result<Vec<u8>> {
    let mut all = Vec::new();
    for batch @ Batch { position, .. } in batches {
        for (number, event) in batch.events.iter().enumerate() {
            // The number alone could be that of another event, for a Sink with another filter.
            let digest = Hash::of(&serde_json::to_vec(event).map_err(unwritable)?);
            all.push(CloudEvent {
                specversion: "1.0",
                id: format!("{position}-{number}-{}", hex::encode(&digest.as_bytes()[..4])),
                source: format!("annals://{log_id}/{}", batch.source),
                r#type: [&*event.topic, &event.kind].join(if event.kind.is_empty() { "" } else { "." }),
                subject: &event.key,
                time: batch.time,
                datacontenttype: JSON,
                annalsposition: position.to_string(),
                annalsindex: batch.index.to_string(),
                annalsnamespace: &event.namespace,
                data: &event.payload,
            });
        }
    }
    serde_json::to_vec(&all).map_err(unwritable)
}

fn unwritable(error: serde_json::Error) -> Error {
    Error::internal(format!("cannot write the body: {error}"))
}
