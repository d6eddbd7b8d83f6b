//! CloudEvents 1.0, in the structured mode and in batches.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{Context, Item};
use crate::delivery::body::{Body, JSON};
use crate::error::Result;
use crate::event::time;
use crate::json::payload::Payload;

/// Its integers have only 32 bits, so ours are strings.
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

pub fn single(context: Context<'_>, item: Item<'_>) -> Result<Body> {
    Body::json("application/cloudevents+json", &cloud_event(context, item)?)
}

pub fn batch(context: Context<'_>, items: &[Item<'_>]) -> Result<Body> {
    let events = items.iter().map(|item| cloud_event(context, *item)).collect::<Result<Vec<_>>>()?;
    Body::json("application/cloudevents-batch+json", &events)
}

fn cloud_event<'a>(context: Context<'_>, item @ Item { batch, event, .. }: Item<'a>) -> Result<CloudEvent<'a>> {
    Ok(CloudEvent {
        specversion: "1.0",
        id: item.id()?,
        source: format!("annals://{}/{}", context.log_id, batch.source),
        r#type: item.name(),
        subject: &event.key,
        time: batch.time,
        datacontenttype: JSON,
        annalsposition: batch.position.to_string(),
        annalsindex: batch.index.to_string(),
        annalsnamespace: &event.namespace,
        data: &event.payload,
    })
}
