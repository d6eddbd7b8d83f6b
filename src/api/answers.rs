//! What the server answers to an append, and what a stream sends beside its batches.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::problem::Problem;
use crate::event::batch::Cursor;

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
