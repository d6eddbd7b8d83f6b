//! The answer to `describe`.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::Version;
use crate::json::payload::Payload;
use crate::kubernetes::status::ComputedStatus;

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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::FromRow)]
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
    #[sqlx(try_from = "i32")]
    pub count: u32,
    /// When it first happened.
    pub first_time: DateTime<Utc>,
    /// When it last happened.
    pub last_time: DateTime<Utc>,
}
