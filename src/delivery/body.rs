//! The frames of a delivery, in a Sink's format.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::spec::{Format, Spec};
use crate::api::resource::id::ResourceId;
use crate::error::{Error, Result};
use crate::event::batch::Batch;
use crate::event::hash::Hash;
use crate::event::time;
use crate::history::family::Families;
use crate::json::encoded;
use crate::json::payload::Payload;
use crate::log::read::subscription::Line;
use crate::template::Parameters;

const JSON: &str = "application/json";

pub struct Body {
    pub content_type: &'static str,
    pub bytes: Vec<u8>,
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

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TemplateParameters<'a> {
    sink: &'a str,
    events: Vec<TemplateEvent<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TemplateEvent<'a> {
    position: u64,
    source: &'a str,
    index: u64,
    time: String,
    actor: &'a str,
    topic: &'a str,
    r#type: &'a str,
    key: &'a str,
    namespace: &'a str,
    filter_keys: &'a [String],
    payload: Value,
    summary: String,
}

impl Body {
    pub fn of(families: &Families, spec: &Spec, sink: &ResourceId, log_id: uuid::Uuid, lines: &[Line]) -> Result<Self> {
        let frames = || lines.iter().map(|line| line.text.trim_ascii_end());
        let batches = || frames().map(serde_json::from_slice).collect::<Result<Vec<Batch>, _>>().map_err(unwritable);
        let (content_type, bytes) = match (spec.format(), &spec.template) {
            (Format::Template, Some(template)) => (JSON, render(families, template, sink, &batches()?)?),
            (Format::Cloudevents, _) => ("application/cloudevents-batch+json", cloud_events(log_id, &batches()?)?),
            (Format::Ndjson, _) => {
                ("application/x-ndjson", lines.iter().flat_map(|line| &line.text).copied().collect())
            }
            _ => (JSON, encoded::array(frames())),
        };
        Ok(Self { content_type, bytes })
    }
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

/// Only the strings in the template are rendered, and they are quoted afterwards. So no event can change its shape.
fn render(families: &Families, template: &Value, sink: &ResourceId, batches: &[Batch]) -> Result<Vec<u8>> {
    let events = batches.iter().flat_map(|batch| {
        batch.events.iter().map(|event| {
            let cleaned = || serde_json::from_str(&event.payload.cleaned_for_jsonb()?).ok();
            TemplateEvent {
                position: batch.position,
                source: &batch.source,
                index: batch.index,
                time: time::format(batch.time),
                actor: &batch.actor,
                topic: &event.topic,
                r#type: &event.kind,
                key: &event.key,
                namespace: &event.namespace,
                filter_keys: event.filter_keys.as_deref().unwrap_or_default(),
                payload: event.payload.parse().ok().or_else(cleaned).unwrap_or_default(),
                summary: families.words(event).to_string(),
            }
        })
    });
    let parameters = Parameters::new(&TemplateParameters { sink: sink.name(), events: events.collect() })?;
    serde_json::to_vec(&parameters.render_all(template).map_err(|error| error.about("spec.template"))?)
        .map_err(unwritable)
}

fn unwritable(error: serde_json::Error) -> Error {
    Error::internal(format!("cannot write the body: {error}"))
}
