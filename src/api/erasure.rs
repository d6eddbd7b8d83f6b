//! Erasures, as their routes show them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::event::time;

/// What an erasure has found in one stretch of the log.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ErasureStep {
    /// How many payloads match, and can be erased.
    pub matches: u64,
    /// The first 100 of their events.
    pub events: Vec<ErasableEvent>,
    /// How many more match that annals depends on: its own notices, and the current versions of its resources and ACLs.
    pub protected: u64,
    /// The erasure that was recorded for the matches. Null in a dry run, and without any.
    #[serde(rename = "ID")]
    pub id: Option<String>,
    /// The `next` parameter for the rest of the log, if there is more.
    pub next: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ErasableEvent {
    pub position: u64,
    pub ord: u32,
    #[serde(serialize_with = "time::serialize")]
    pub time: DateTime<Utc>,
    pub source: String,
    pub topic: String,
    pub r#type: String,
    pub namespace: String,
    pub key: String,
}

/// The erasures that have yet to reach every copy.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct PendingErasures {
    #[serde(rename = "IDs")]
    pub ids: Vec<String>,
    /// Why the leader cannot finish them at present.
    pub error: Option<String>,
}
