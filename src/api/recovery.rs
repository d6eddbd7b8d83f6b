//! Manifests that bring recorded objects back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::Version;
use super::warning::Warning;
use crate::json::payload::Payload;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Recovery {
    /// In the order in which to apply them. They are all of one source and one family.
    pub objects: Vec<Recovered>,
    /// Why the answer may be incomplete.
    #[serde(default)]
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Recovered {
    /// What the manifest was made from.
    pub version: Version,
    /// What `kubectl apply` or `nomad job run -json` takes.
    #[schema(value_type = Object)]
    pub manifest: Payload,
    /// The paths of the values that are markers, or that were left out for being so.
    pub redacted: Vec<String>,
}
