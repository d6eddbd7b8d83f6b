//! Alerts, as their events and their routes show them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::warning::Warning;
use crate::event::time;

pub type Labels = BTreeMap<String, String>;

/// Says that one group of an Alert fires, or is resolved. It is the payload of an event of the topic `Alert`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = AlertNotice)]
pub struct Notice {
    pub namespace: String,
    pub name: String,
    pub state: State,
    /// The values that tell this group from the Alert's others.
    #[schema(value_type = BTreeMap<String, String>)]
    pub group: Labels,
    /// Those of the Alert's `spec.labels`.
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
    /// One line for people.
    pub summary: String,
    /// When the group began to fire.
    #[serde(serialize_with = "time::serialize")]
    pub since: DateTime<Utc>,
    /// When this was due.
    #[serde(serialize_with = "time::serialize")]
    pub time: DateTime<Utc>,
    /// Whether it only repeats that the group fires.
    pub repeat: bool,
    /// Null when it is resolved, and where nothing more is known.
    pub details: Option<Details>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = AlertState)]
pub enum State {
    Firing,
    Resolved,
}

/// What has made a group fire.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = AlertDetails)]
pub struct Details {
    /// The last match, the problem or the row, in words.
    pub text: String,
    /// That of the last match or change.
    pub position: Option<u64>,
    /// For a problem, up to 3 of the changes that `/v1/why` suspects, in words.
    pub suspects: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct AlertStatus {
    pub namespace: String,
    pub name: String,
    /// When it fires, in words.
    pub condition: String,
    /// Why the leader does not evaluate it, if that is so.
    pub inactive: Option<String>,
    /// Null unless it is silenced now.
    pub silenced_until: Option<DateTime<Utc>>,
    /// The first notice of each group that fires.
    pub firing: Vec<Notice>,
}

/// What an Alert would have said.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = AlertTrial)]
pub struct Trial {
    /// Oldest first, and at most 10,000.
    pub notices: Vec<Notice>,
    /// How many events, changes, problems, sources or rows have matched.
    pub matches: u64,
    /// Why the answer may be incomplete.
    pub warnings: Vec<Warning>,
}
