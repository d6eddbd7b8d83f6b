//! What the server answers, apart from batches and errors.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::problem::Problem;
use crate::event::batch::Cursor;
use crate::event::source::SourceKind;

/// The response header that marks the repeat of an earlier answer.
pub const REPLAYED_HEADER: &str = "idempotent-replayed";
pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";

/// The answer to an append, given once it is durable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Receipt {
    /// The last frame's source.
    pub source: String,
    /// The last frame's index.
    pub index: u64,
    /// The last frame's position. For a duplicate, that of the batch which it repeats.
    pub position: u64,
    /// How many frames were stored.
    pub appended: u64,
    /// How many frames had been stored before.
    pub duplicates: u64,
    /// Whether this is the answer to an earlier request with the same idempotency key.
    #[serde(skip)]
    pub replayed: bool,
}

/// The state of a server and its log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Status {
    /// The server's version.
    pub version: String,
    /// Whether appends can succeed.
    pub healthy: bool,
    /// Chosen at random when the log was created.
    #[serde(rename = "LogID")]
    pub log_id: String,
    /// The newest position, or 0 in an empty log.
    pub head: u64,
    /// The oldest position that is kept.
    pub oldest: u64,
    /// The highest position that has left Postgres, or 0. Those from `oldest` up to it are read from the archive.
    #[serde(default)]
    pub floor: u64,
    /// The source that Nomad's routes use when none is named.
    pub default_source: String,
    /// Every source, by name.
    pub sources: Vec<SourceStatus>,
}

/// Where one source stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct SourceStatus {
    /// The source's name.
    pub name: String,
    /// What writes it.
    pub kind: SourceKind,
    /// Its current epoch.
    pub epoch: u32,
    /// Its last index in that epoch, or 0.
    pub index: u64,
    /// The position of its last batch.
    pub position: Option<u64>,
    /// The time of its last batch.
    pub time: Option<DateTime<Utc>>,
    /// The latest time among its batches that have left Postgres, if any have.
    pub pruned_until: Option<DateTime<Utc>>,
    /// How many events of the topic `Source` say that its recording may be incomplete.
    #[serde(default)]
    pub gaps: u64,
    /// What its follower is doing. Null for a source that takes appends.
    pub state: Option<SourceState>,
    /// The cluster's address that was tried last.
    pub address: Option<String>,
    /// For how long the recording has not been known to be complete. 0 while it keeps up.
    pub lag_seconds: Option<u64>,
    /// The last thing that interrupted the recording. It stays after the recording goes on.
    pub last_error: Option<String>,
    /// When that was.
    pub last_error_at: Option<DateTime<Utc>>,
    /// What cannot be recorded at present, although the stream can.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// What a source's follower is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SourceState {
    /// It has yet to reach the cluster.
    #[default]
    Connecting,
    /// It is reading the cluster's stream.
    Following,
    /// It has lost the cluster, and keeps trying.
    Disconnected,
    /// The cluster refuses its token. It keeps trying.
    Refused,
    /// No server follows the source.
    Stopped,
    /// A state that is newer than this library.
    #[serde(other)]
    Other,
}

impl SourceState {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Following => "following",
            Self::Disconnected => "disconnected",
            Self::Refused => "refused",
            Self::Stopped => "stopped",
            Self::Other => "other",
        }
    }

    pub(crate) fn from_stored(text: &str) -> Self {
        let known = [Self::Connecting, Self::Following, Self::Disconnected, Self::Refused, Self::Stopped];
        known.into_iter().find(|state| state.as_str() == text).unwrap_or(Self::Other)
    }
}

/// A heartbeat of a stream with `progress=true`: every match up to the cursor has been sent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Progress {
    #[serde(flatten)]
    pub cursor: Cursor,
    /// Only on the last line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

/// Why a stream ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// It was not to follow, and has reached the head.
    Head,
    /// Its source has gone past `until_index`.
    UntilIndex,
    /// The server is stopping.
    Shutdown,
    #[serde(other)]
    Error,
}
