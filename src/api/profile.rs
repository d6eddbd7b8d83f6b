//! The answer to the check of a Profile.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A Profile that could list, write, read and delete.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ProfileCheck {
    /// Such as `s3://bucket/prefix`.
    pub location: String,
}
