//! The state of a server, its log and its sources.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::event::source::SourceKind;

/// Ends a source's warning about something that nobody has asked for by name. It does not make the status degraded.
pub const OPTIONAL: &str = "; it is optional";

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
    /// If the views are kept for longer than the log's rows: the highest position that they have lost too.
    #[serde(default)]
    pub views_floor: Option<u64>,
    /// The source that Nomad's routes use when none is named.
    pub default_source: String,
    /// Every source, by name.
    pub sources: Vec<SourceStatus>,
    /// The leader's background jobs that keep failing, by name.
    #[serde(default)]
    pub failing: Vec<FailingChore>,
    /// For each projection that lacks the rows of some events, how many those are.
    #[serde(default)]
    pub set_aside: BTreeMap<String, u64>,
    /// What is wrong apart from appends, such as `prod disconnected`, as far as the token may know. The wording may
    /// change.
    #[serde(default)]
    pub degraded: Vec<String>,
    /// Null until the leader has measured it, and for a token that may not read the operator scope.
    #[serde(default)]
    pub disk: Option<Disk>,
}

/// The size of the log's database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Disk {
    /// All of the database, with its indexes and views, but without Postgres's write-ahead log.
    pub bytes: u64,
    /// When the leader measured it.
    pub measured_at: DateTime<Utc>,
    /// Null until the measurements span an hour.
    pub growth: Option<Growth>,
}

/// How fast the database has grown, over at most a week.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Growth {
    /// Negative if it has shrunk.
    pub bytes_per_day: i64,
    /// The time of the measurement with which the last one is compared.
    pub since: DateTime<Utc>,
}

/// A background job of the leader whose last three rounds, or more, have failed. The leader keeps trying.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct FailingChore {
    /// The job's name, such as `retention`.
    pub name: String,
    /// Why its last round failed. Null for a token that may not read the operator scope.
    pub error: Option<String>,
    /// When the first of those rounds failed.
    pub since: DateTime<Utc>,
    /// How many rounds in a row have failed.
    pub failures: u64,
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
    /// How many events of the topic `Source` say that its recording may be incomplete, the pruned ones too.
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
    /// The kinds that its recorder follows, or last followed, as topics of `/v1/state`. Empty if that is not known.
    #[serde(default)]
    pub kinds: Vec<String>,
    /// Whether it was retired. Its events stay, but names are looked up in it only when it is asked for.
    #[serde(default)]
    pub retired: bool,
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
