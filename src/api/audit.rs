//! What the server answers to a batch of Kubernetes's audit events.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What became of a batch of audit events. It is given once they are durable.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct AuditReceipt {
    /// The companion source that holds them.
    pub source: String,
    /// How many were stored.
    pub appended: u64,
    /// How many had been stored before.
    pub duplicates: u64,
    /// How many items were no audit events. The companion has a gap for them.
    pub lost: u64,
}
