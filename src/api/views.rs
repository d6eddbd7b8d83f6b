//! Projections, as `/v1/views` shows them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How far one projection has come.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ProjectionStatus {
    pub name: String,
    /// It rises in a release that fills the projection differently, and for a View each time that it is filled anew.
    pub version: u32,
    /// The SQL views that it fills.
    pub views: Vec<String>,
    /// When it began to fill the rows that it has now. Null until the leader has started it.
    pub started_at: Option<DateTime<Utc>>,
    /// It has not read the batches up to this one. For the packs and a View, it rises as they are pruned.
    #[serde(default)]
    pub start: u64,
    /// Whether it has yet to read batches that were there before it began.
    #[serde(default)]
    pub filling: bool,
    /// Whether it is a View that was stored before annals knew the kind, and that has no table until it is applied again.
    #[serde(default)]
    pub inactive: bool,
    /// For a View, the columns that have NULL in the place of values of the wrong type.
    #[serde(default)]
    pub wrong_types: Vec<WrongTypes>,
    /// It has applied every batch up to this one.
    pub position: u64,
    /// How many batches it has yet to apply.
    pub lag: u64,
    /// The age of the first of those.
    pub lag_seconds: u64,
    /// Why it keeps failing, if it does.
    pub error: Option<String>,
    /// How many events it could not take, or took only in part.
    pub set_aside: u64,
    /// The newest 100 of those, newest first.
    pub last_set_aside: Vec<SetAside>,
    /// Null unless it is being rebuilt.
    pub rebuild: Option<Rebuild>,
}

/// The values of the wrong type in one column of a View, among its newest million rows that have any.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct WrongTypes {
    pub column: String,
    pub count: u64,
    /// The newest batch with such a value.
    pub last_position: u64,
}

/// An event that a projection could not take, or took only in part.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct SetAside {
    pub position: u64,
    /// The event's place in its batch, from 0.
    pub ord: u32,
    /// The cause. It can quote the event, so it is empty unless the token is a management token.
    pub error: String,
}

/// A rebuild that is under way.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Rebuild {
    pub started_at: DateTime<Utc>,
    /// It began to read after this position.
    pub start: u64,
    /// It has applied every batch up to this one.
    pub position: u64,
    /// Why it keeps failing, if it does.
    pub error: Option<String>,
}
