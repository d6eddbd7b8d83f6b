//! The log as people look at it: in words, and counted by time.

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use crate::event::batch::Batch;
use crate::event::{Event, time};
use crate::history::subject::{self, Family};
use crate::history::words::Words;

/// Of one batch.
const MAX_EVENTS: usize = 200;

/// A page of events without their payloads. The words may change from one release to the next.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Timeline {
    pub batches: Vec<Entry>,
    pub next: u64,
    pub head: u64,
    pub more: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = TimelineBatch)]
pub struct Entry {
    position: u64,
    source: String,
    index: u64,
    #[serde(serialize_with = "time::serialize")]
    time: DateTime<Utc>,
    actor: String,
    /// The first 200.
    events: Vec<Told>,
    /// How many more there are.
    omitted: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = TimelineEvent)]
struct Told {
    topic: String,
    r#type: String,
    key: String,
    namespace: String,
    /// With the family, what `/v1/history` knows its object by.
    object_topic: String,
    family: Family,
    words: Words,
}

impl From<Batch> for Entry {
    fn from(Batch { position, source, index, time, actor, events, .. }: Batch) -> Self {
        let omitted = events.len().saturating_sub(MAX_EVENTS);
        let events = events.into_iter().take(MAX_EVENTS).map(Told::from).collect();
        Self { position, source, index, time, actor, events, omitted }
    }
}

impl From<Event> for Told {
    fn from(event: Event) -> Self {
        let (object_topic, family, words) = (subject::topic(&event).to_owned(), Family::of(&event), Words::of(&event));
        let Event { topic, kind, key, namespace, .. } = event;
        Self { topic, r#type: kind, key, namespace, object_topic, family, words }
    }
}

/// The matches in a range of positions, by time and topic.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Histogram {
    /// The width of a bucket, in seconds. Each that can occur is a multiple of the smaller ones.
    pub step: i64,
    pub counts: Vec<Count>,
    /// The newest 1,000 of the sources and the times that were asked for.
    pub gaps: Vec<Span>,
    /// The `after` that goes on. Add its counts to these.
    pub next: u64,
    pub head: u64,
    pub more: bool,
    /// The positions up to this have left Postgres, and are not counted.
    pub floor: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Count {
    /// The bucket's start, in seconds since 1970.
    pub time: i64,
    /// Empty for all that come after the first 100.
    pub topic: String,
    pub count: u64,
}

/// A time in which a source's events may be missing.
#[derive(Serialize, ToSchema, sqlx::FromRow)]
#[serde(rename_all = "PascalCase")]
#[schema(as = GapSpan)]
pub struct Span {
    pub source: String,
    pub since: DateTime<Utc>,
    pub until: DateTime<Utc>,
    pub reason: String,
}
