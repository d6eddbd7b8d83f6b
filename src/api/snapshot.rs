//! What is said about a snapshot. `docs/reference/format.md` has its format.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::event::hash::Hash;

/// A snapshot's first record.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Manifest {
    #[serde(rename = "LogID")]
    pub log_id: uuid::Uuid,
    /// Of its last batch.
    pub position: u64,
    pub hash: Hash,
    /// It holds the positions above this.
    pub floor: u64,
    /// If the positions above this, up to the floor, are in the archive.
    pub horizon: Option<u64>,
    /// If it also holds the views and the packs of the positions above this, up to the floor.
    pub views_floor: Option<u64>,
    pub created_at: DateTime<Utc>,
    /// The version of annals that took it.
    pub created_by: String,
    pub default_source: Option<String>,
    /// Of the master key, in hex.
    pub key_fingerprint: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Restored {
    pub outcome: Outcome,
    pub snapshot: Manifest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It was this log's own: the state is as it was then, and all history is kept.
    RolledBack,
    /// The log is now the snapshot's.
    Replaced,
}
