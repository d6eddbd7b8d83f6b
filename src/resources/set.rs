//! Sets of resources that are applied together. A set is itself a resource, which lists its members,
//! and each member has a label that names its set. It takes both to be pruned, so what has moved to
//! another set stays, and whoever edits a list cannot have others' resources deleted.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::Stored;
use super::kind::OWN_API_VERSION;
use super::plan::Plan;
use crate::api::resource::Resource;
use crate::api::resource::apply::{Deletion, Operation, Set};
use crate::api::resource::id::{DEFAULT_NAMESPACE, ResourceId};
use crate::error::{Error, Result};
use crate::event::limits::APPLY_OPERATIONS;

pub const KIND: &str = "ApplySet";
const LABEL: &str = "annals/set";
/// Applies that fail without a rollback add members, and prune none.
const MAX_MEMBERS: usize = 2 * APPLY_OPERATIONS;

pub struct Membership {
    pub id: ResourceId,
    /// The value of its members' label.
    label: String,
}

#[derive(Deserialize)]
struct Members {
    members: Vec<ResourceId>,
}

impl Membership {
    /// Labels what the operations write.
    pub fn enrol(set: &Set, operations: &mut [Operation]) -> Result<Self> {
        let id = ResourceId::new(KIND, set.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE), &set.name);
        let id = id.map_err(|error| error.about("the set"))?;
        let label = format!("{}/{}", id.namespace(), id.name());
        let written = operations.iter_mut().filter_map(Operation::resource_mut);
        if written.map(|resource| resource.set_label(LABEL, &label)).count() == 0 && !set.allow_empty {
            return Err(Error::invalid(format!(
                "the input holds no resource, which would delete all of the set {label}: give --allow-empty if that is meant"
            )));
        }
        Ok(Self { id, label })
    }

    pub fn earlier_members(&self, stored: &Stored) -> Vec<ResourceId> {
        let listed = stored.get(&self.id).and_then(|set| set.parse::<Members>().ok());
        listed.into_iter().flat_map(|it| it.members).take(MAX_MEMBERS).collect()
    }

    /// Stores the list of members. If the operations are `complete`, it prunes the rest.
    pub fn settle(&self, plan: &mut Plan<'_>, stored: &Stored, complete: bool) -> Result<()> {
        let mut members: BTreeSet<_> = plan.written().filter(|id| **id != self.id).cloned().collect();
        for id in self.earlier_members(stored) {
            if members.contains(&id) || plan.current(&id).and_then(|it| it.label(LABEL)) != Some(&self.label) {
                continue;
            }
            if complete {
                plan.add(&Operation::Delete(Deletion { id, resource_version: None }))?;
            } else {
                members.insert(id);
            }
        }
        if members.len() > MAX_MEMBERS {
            return Err(Error::too_large(format!("the set {} has over {MAX_MEMBERS} members", self.label)));
        }
        let metadata = json!({"namespace": self.id.namespace(), "name": self.id.name()});
        let set = json!({"apiVersion": OWN_API_VERSION, "kind": KIND, "metadata": metadata, "members": members});
        plan.add(&Operation::Apply(Resource::try_from(set)?))
    }
}
