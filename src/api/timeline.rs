//! The log as people look at it: in words, and counted by time.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::FamilySchema;
use super::warning::Warning;
use crate::event::text::shorten;
use crate::event::time;

/// The longest subject, and the longest text, of a sentence.
const MAX_CHARACTERS: usize = 300;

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
    pub position: u64,
    pub source: String,
    pub index: u64,
    #[serde(serialize_with = "time::serialize")]
    pub time: DateTime<Utc>,
    pub actor: String,
    /// The first 200.
    pub events: Vec<EntryEvent>,
    /// How many more there are.
    pub omitted: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = TimelineEvent)]
pub struct EntryEvent {
    pub topic: String,
    pub r#type: String,
    pub key: String,
    pub namespace: String,
    /// With the family, what `/v1/history` knows its object by.
    pub object_topic: String,
    /// The API group of that object's kind. It is left out if that has no dot in it.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schema(required = false)]
    pub object_group: String,
    #[schema(value_type = FamilySchema)]
    pub family: &'static str,
    pub words: Words,
}

/// A sentence such as "web: task app exited 137".
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[allow(missing_docs, reason = "a doc comment on a field becomes part of the OpenAPI document")]
pub struct Words {
    /// What it is about. It may be empty.
    pub subject: String,
    pub text: String,
    pub tone: Tone,
}

/// How much attention it deserves.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    /// Nothing to note.
    Plain,
    /// Something has succeeded.
    Good,
    /// Something may go wrong.
    Warning,
    /// Something has failed.
    Bad,
    /// The recording may be incomplete.
    Gap,
}

impl Words {
    /// Cuts a subject or a text that is too long.
    pub fn new(subject: &str, text: impl AsRef<str>, tone: Tone) -> Self {
        let [subject, text] = [subject, text.as_ref()].map(|it| shorten(it, MAX_CHARACTERS).into_owned());
        Self { subject, text, tone }
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.subject.is_empty() || self.text.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.subject, self.text)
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
    /// Why the counts may be too low. They hold for all pieces together.
    pub warnings: Vec<Warning>,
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
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = GapSpan)]
pub struct Span {
    pub source: String,
    /// That of the event which tells of the gap, at its end.
    pub position: u64,
    pub since: DateTime<Utc>,
    pub until: DateTime<Utc>,
    pub reason: String,
}
