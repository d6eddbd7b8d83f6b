//! The answer to `describe`.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::Version;
use super::warning::Warning;
use crate::json::payload::Payload;

/// A resource or a recorded object, with how it is doing and what has happened to it.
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
    /// The newest 100, oldest first: a resource's changes, or what its cluster has reported of an object.
    pub events: Vec<Happening>,
    /// What the description may lack, and why.
    #[serde(default)]
    pub warnings: Vec<Warning>,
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
    /// The columns of `kubectl get`, such as `Status` and `Ready`, for the kinds of Kubernetes's that annals knows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kubectl: BTreeMap<String, String>,
}

impl ComputedStatus {
    pub(crate) fn new(status: Phase, message: String, since: DateTime<Utc>) -> Self {
        Self { status, message, since, kubectl: BTreeMap::new() }
    }

    pub(crate) fn deleted(since: DateTime<Utc>) -> Self {
        Self::new(Phase::Terminated, "deleted".to_owned(), since)
    }
}

/// How an object is doing, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Phase {
    /// It is as it should be.
    Active,
    /// A Pod that is ready, or an allocation that runs.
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
