//! Consumers and Sinks, as their routes show them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How far a consumer or a Sink has come.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Standing {
    /// Every match up to here has been acknowledged.
    pub position: u64,
    /// Those up to here have been handed out.
    pub sent: u64,
    /// How many batches follow the position, whether or not they match.
    pub lag: u64,
    /// How long ago the first of those was recorded.
    pub lag_seconds: u64,
}

/// A filter and a position that the server keeps.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ConsumerStatus {
    pub name: String,
    /// Its filter, as the parameters of a read.
    pub query: String,
    /// Whether retention waits for it.
    pub hold_retention: bool,
    #[serde(flatten)]
    pub standing: Standing,
    /// Who has the lease, if anyone.
    pub reader: Option<String>,
}

/// How the deliveries to a Sink are going.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct SinkStatus {
    pub namespace: String,
    pub name: String,
    /// Its filter, as the parameters of a read.
    pub query: String,
    /// Whether retention waits for it.
    pub hold_retention: bool,
    pub suspended: bool,
    #[serde(flatten)]
    pub standing: Standing,
    /// How many attempts in a row have failed.
    pub failures: u32,
    /// Why the last of those did.
    pub error: Option<String>,
    /// When the next is due.
    pub retry_at: Option<DateTime<Utc>>,
    /// What the receiver answered to it. Only management is told.
    #[serde(default)]
    pub reason: Option<String>,
    /// How many deliveries the receiver has refused for good, in whole or in part. The Sink has gone on past them.
    #[serde(default)]
    pub rejections: u64,
    /// The last of those. Only management is told.
    #[serde(default)]
    pub rejection: Option<String>,
}

/// What came of sending a sample to a Sink's receiver.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct SinkTrial {
    /// That of the event which was sent, or null if one was made up.
    pub position: Option<u64>,
    /// Null if the receiver has taken it.
    pub error: Option<String>,
    /// What the receiver answered, if it has not.
    pub reason: Option<String>,
}

impl SinkStatus {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}
