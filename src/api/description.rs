//! The answer to `describe`.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::Version;
use crate::json::payload::Payload;

/// A resource or a recorded object of Kubernetes's, with how it is doing and what has happened to it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Description {
    pub(crate) version: Version,
    /// Its last version, even if it has been deleted.
    #[schema(value_type = Value)]
    pub object: Payload,
    /// Worked out from that version.
    pub status: ComputedStatus,
    /// The newest 100, oldest first: a resource's changes, or Kubernetes's Events about an object.
    pub events: Vec<Happening>,
}

/// Something that has happened to an object, once or repeatedly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "server", derive(sqlx::FromRow))]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Happening {
    /// `Normal` or `Warning`.
    #[serde(rename = "Type")]
    pub kind: String,
    /// In one word, such as `Modified` or `BackOff`.
    pub reason: String,
    /// In more words.
    pub message: String,
    /// The component that reported it, or the accessor of the token that made a change.
    pub reporter: String,
    /// How often it has happened.
    #[cfg_attr(feature = "server", sqlx(try_from = "i32"))]
    pub count: u32,
    /// When it first happened.
    pub first_time: DateTime<Utc>,
    /// When it last happened.
    pub last_time: DateTime<Utc>,
}

/// How a resource or a recorded object is doing, as worked out from its fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct ComputedStatus {
    /// In one word.
    pub status: Phase,
    /// Why, or empty.
    pub message: String,
    /// Since when. If the object does not say, the time of its last version.
    pub since: DateTime<Utc>,
}

impl ComputedStatus {
    pub(crate) fn deleted(since: DateTime<Utc>) -> Self {
        Self { status: Phase::Terminated, message: "deleted".to_owned(), since }
    }
}

/// How an object is doing, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Phase {
    /// It is as it should be.
    Active,
    /// A Pod that is ready.
    Running,
    /// Not all of it is ready.
    Waiting,
    /// A Pod that has yet to be scheduled.
    Allocating,
    /// A Pod that cannot be scheduled.
    Blocked,
    /// A Pod that is starting, or is not ready.
    Maintenance,
    /// It has failed.
    Error,
    /// It has ended, or is being deleted.
    Terminated,
    /// It does not say, or the word is newer than this library.
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
