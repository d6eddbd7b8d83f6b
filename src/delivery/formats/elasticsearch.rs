//! Elasticsearch's `POST /INDEX/_bulk`. It answers 200 even if events fail, and tells of each one in the body.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Answer, Context, Item, Record, Verdict};
use crate::delivery::body::{self, Body};
use crate::error::Result;
use crate::json::payload::Payload;

pub const NDJSON: &str = "application/x-ndjson";

/// `create` suits data streams too, and with an id it makes a repeat harmless.
#[derive(Serialize, Deserialize)]
struct Action<T> {
    create: T,
}

#[derive(Serialize)]
struct Target {
    #[serde(rename = "_id")]
    id: String,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(rename = "@timestamp")]
    time: DateTime<Utc>,
    message: String,
    /// The payload is one text. As an object, each of its fields would become one of the index, with a fixed type.
    annals: Record<'a, &'a str>,
}

#[derive(Deserialize)]
struct Outcomes {
    items: Vec<Action<Outcome>>,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default)]
    error: Payload,
}

pub fn body(context: Context<'_>, items: &[Item<'_>]) -> Result<Body> {
    let mut bytes = Vec::new();
    for item @ Item { batch, event, .. } in items {
        let action = Action { create: Target { id: format!("{}-{}", context.log_id, item.id()?) } };
        let message = context.families.words(event).to_string();
        let document = Document { time: batch.time, message, annals: item.record(event.payload.as_str()) };
        for line in [body::to_json(&action)?, body::to_json(&document)?] {
            bytes.extend(line.into_iter().chain([b'\n']));
        }
    }
    Ok(Body::new(NDJSON, bytes))
}

/// Judges an answer that says that the request as a whole has worked.
pub fn judge(answer: &Answer) -> Verdict {
    let Ok(Outcomes { items }) = serde_json::from_slice(&answer.body) else {
        return Verdict::Retry(format!(
            "not the answer to a bulk request, whose URL ends in /INDEX/_bulk: {}",
            answer.text()
        ));
    };
    // A conflict means that an earlier attempt has stored it.
    let failed = Vec::from_iter(items.iter().map(|it| &it.create).filter(|it| !matches!(it.status, 200..300 | 409)));
    let reason = |Outcome { status, error }: &Outcome| format!("an event has the status {status}: {}", error.as_str());
    match (failed.iter().find(|it| it.status != 400), failed.first()) {
        (Some(passing), _) => Verdict::Retry(reason(passing)),
        (None, Some(first)) => Verdict::Rejected(Some(failed.len()), reason(first)),
        (None, None) => Verdict::Taken,
    }
}
