//! A stored batch, and a reader's place among them.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::hash::Hash;
use super::{Event, time};

/// The events of one change, as the log holds them. Serialized, it is a Nomad frame with more keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Batch {
    /// The source's own number. It has holes and repeats, and never falls within an epoch.
    pub index: u64,
    /// The events that passed the filter: at least one.
    pub events: Vec<Event>,
    /// The log's own number: 1, 2, 3, in commit order over all sources. The exact cursor.
    pub position: u64,
    /// Where the batch came from.
    pub source: String,
    /// Rises when the source's numbering restarts. The first is 1.
    pub epoch: u32,
    /// When it happened, if the producer said so, else when it was recorded.
    #[serde(serialize_with = "time::serialize")]
    pub time: DateTime<Utc>,
    /// When it was recorded. It never falls.
    #[serde(serialize_with = "time::serialize")]
    pub recorded_at: DateTime<Utc>,
    /// Whether the server wrote the batch itself. An append can never set it.
    pub system: bool,
    /// The token behind the batch, or empty.
    pub actor: String,
    /// The hash of the batch before, or zeros at position 1.
    pub prev_hash: Hash,
    /// The SHA-256 of the whole batch, before any filter.
    pub hash: Hash,
    /// Whether a filter, or the reader's rights, have left out some of its events. JSON has the key only if so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

impl Batch {
    /// The batch as a line of JSON, newline included.
    pub(crate) fn to_line(&self) -> Bytes {
        let mut line = Vec::with_capacity(self.size());
        serde_json::to_writer(&mut line, self).expect("a batch has only string keys");
        line.push(b'\n');
        line.into()
    }

    /// About how many bytes the batch takes, in memory or as JSON.
    pub(crate) fn size(&self) -> usize {
        400 + self.events.iter().map(Event::size).sum::<usize>()
    }

    pub(crate) fn cursor(&self) -> Cursor {
        Cursor { position: self.position, hash: self.hash }
    }

    /// A copy with only the events at these places.
    pub(crate) fn part(&self, places: &[usize]) -> Self {
        let events = places.iter().map(|place| self.events[*place].clone()).collect();
        Self { events, source: self.source.clone(), actor: self.actor.clone(), partial: true, ..*self }
    }
}

/// A position, with the hash that tells this log's batch there from another log's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Cursor {
    pub position: u64,
    pub hash: Hash,
}
