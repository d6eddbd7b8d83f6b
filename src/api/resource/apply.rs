//! Writing and listing resources, on the wire.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Resource;
use super::id::ResourceId;
use crate::api::problem::{self, Problem};
use crate::api::warning::Warning;
use crate::error::Error;
use crate::event::hash::Hash;
use crate::json::diff::FieldChange;

/// Operations that are committed as one batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct ApplyRequest {
    /// Carried out in order.
    pub operations: Vec<Operation>,
    /// Says what would change, and changes nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// If an operation fails, those before it stay.
    #[serde(default)]
    pub no_rollback: bool,
    pub set: Option<Set>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub enum Operation {
    /// Merges it into the stored one (RFC 7386), or creates it.
    Apply(Resource),
    /// Fails if it exists.
    Create(Resource),
    /// Takes the place of the stored one, and fails if there is none.
    Replace(Resource),
    /// Succeeds if it is missing.
    Delete(Deletion),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Deletion {
    #[serde(flatten)]
    pub id: ResourceId,
    /// Fails if it exists at another version.
    pub resource_version: Option<String>,
}

/// Remembers what is applied, and deletes the earlier members that are not.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct Set {
    pub name: String,
    /// Where the set itself is kept; `default` by default. Its members may be anywhere.
    pub namespace: Option<String>,
    /// Without this, a request that would leave the set empty is refused.
    #[serde(default)]
    pub allow_empty: bool,
}

impl Operation {
    pub fn id(&self) -> &ResourceId {
        match self {
            Self::Apply(resource) | Self::Create(resource) | Self::Replace(resource) => resource.id(),
            Self::Delete(deletion) => &deletion.id,
        }
    }

    /// The version that the stored resource must have.
    pub fn version(&self) -> Option<&str> {
        match self {
            Self::Apply(resource) | Self::Create(resource) | Self::Replace(resource) => resource.version(),
            Self::Delete(deletion) => deletion.resource_version.as_deref(),
        }
    }

    /// What it writes.
    pub fn resource(&self) -> Option<&Resource> {
        match self {
            Self::Apply(resource) | Self::Create(resource) | Self::Replace(resource) => Some(resource),
            Self::Delete(_) => None,
        }
    }

    pub fn resource_mut(&mut self) -> Option<&mut Resource> {
        match self {
            Self::Apply(resource) | Self::Create(resource) | Self::Replace(resource) => Some(resource),
            Self::Delete(_) => None,
        }
    }
}

/// What an [`Applier`](crate::Applier) has done.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Applied {
    /// One for each operation that succeeded, in order.
    pub results: Vec<Effect>,
    /// Only with `no_rollback`: why the operation after those failed. The later ones were not tried.
    #[serde(with = "problem::optional")]
    #[schema(value_type = Option<Problem>)]
    pub failure: Option<Error>,
    /// Of the batch, or if nothing was written, of the log's head when the resources were read.
    pub position: u64,
    /// Where this may not have done what its sender meant.
    #[serde(default)]
    pub warnings: Vec<Warning>,
}

/// What one operation did.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Effect {
    /// Which resource it was about.
    #[serde(rename = "ID")]
    pub id: ResourceId,
    /// What became of that.
    pub outcome: Outcome,
    /// As it is afterwards, unless it is gone. A Secret has markers in place of its values.
    pub resource: Option<Resource>,
    /// In a dry run, the fields that would change.
    pub(crate) changes: Vec<FieldChange>,
}

/// What became of a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// It is new.
    Created,
    /// It has changed.
    Modified,
    /// It was as wanted already.
    Unchanged,
    /// It is gone.
    Deleted,
    /// It was to be deleted, and did not exist.
    Absent,
}

/// A page of the current resources, by kind, namespace and name.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Listing {
    pub items: Vec<Resource>,
    /// The `next` parameter of the next page, if there may be one.
    pub next: Option<String>,
    /// The page shows every change up to here, and none after.
    pub position: u64,
    /// The chain's hash at that position.
    pub hash: Hash,
}
