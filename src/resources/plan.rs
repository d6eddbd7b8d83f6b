//! Carries operations out on copies of the stored resources. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::admit::{self, Restrictions};
use super::secret::Sealer;
use super::{Stored, misspelling, object_id};
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::api::resource::apply::{Effect, Operation, Outcome};
use crate::api::resource::change::ChangeKind;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::limits::{APPLY_TOUCHED_BYTES, MIB, RESOURCE_BYTES};
use crate::event::time;
use crate::json::diff::{FieldChange, diff};
use crate::json::payload::Payload;
use crate::log::objects::{self, Change, OWN_INDEX};
use crate::secrets::Vault;

/// The changes that one dry run lists. Each repeats its path, so they can be far larger than their resources.
const DRY_RUN_BYTES: usize = 2 * APPLY_TOUCHED_BYTES;

pub struct Plan<'a> {
    stored: &'a Stored,
    rights: &'a Rights,
    is_dry_run: bool,
    restrictions: &'a Restrictions,
    sealer: Sealer<'a>,
    /// Each resource that an operation has touched, as it is to be.
    drafts: BTreeMap<ResourceId, Option<Resource>>,
    effects: Vec<Effect>,
    bytes: usize,
    /// Of the changes that a dry run lists.
    change_bytes: usize,
}

impl<'a> Plan<'a> {
    pub fn new(
        stored: &'a Stored,
        rights: &'a Rights,
        vault: &'a Result<&'a Vault>,
        is_dry_run: bool,
        restrictions: &'a Restrictions,
    ) -> Self {
        let sealer = Sealer::new(vault);
        Self {
            stored,
            rights,
            is_dry_run,
            restrictions,
            sealer,
            drafts: BTreeMap::new(),
            effects: Vec::new(),
            bytes: 0,
            change_bytes: 0,
        }
    }

    /// Adds all of an operation, or on an error none of it.
    pub fn add(&mut self, operation: &Operation) -> Result<()> {
        let effect = self.try_out(operation).map_err(|error| error.about(operation.id()))?;
        self.drafts.insert(effect.id.clone(), effect.resource.clone());
        self.effects.push(effect);
        Ok(())
    }

    /// The resources that operations have written, and that exist after the last.
    pub fn written(&self) -> impl Iterator<Item = &ResourceId> {
        self.drafts.values().flatten().map(Resource::id)
    }

    pub fn current(&self, id: &ResourceId) -> Option<&Resource> {
        self.drafts.get(id).map_or_else(|| self.stored.get(id), Option::as_ref)
    }

    fn try_out(&mut self, operation: &Operation) -> Result<Effect> {
        let id = operation.id();
        self.rights.require_resource_writer(id)?;
        // A dry run would tell whether a guess is right, and leave no trace.
        if self.is_dry_run && id.is_secret() && !matches!(operation, Operation::Delete(_)) {
            self.rights.require_secret_reader(id.namespace())?;
        }
        check_version(operation, self.stored.get(id))?;
        let before = self.current(id).cloned();
        [before.as_ref(), operation.resource()]
            .into_iter()
            .try_for_each(|it| admit::authorize(self.rights, it, self.restrictions))?;
        let after = match (operation, &before) {
            (Operation::Delete(_), None) => None,
            (Operation::Delete(_), Some(before)) => admit::admit_deletion(before, self.restrictions).map(|()| None)?,
            (Operation::Create(_), Some(_)) => return Err(Error::conflict("exists already")),
            (Operation::Replace(_), None) => return Err(Error::new(ErrorKind::NotFound, "does not exist")),
            (Operation::Apply(given), _) => Some(self.merge(given, before.as_ref(), before.as_ref())?),
            (Operation::Create(given) | Operation::Replace(given), _) => {
                Some(self.merge(given, None, before.as_ref())?)
            }
        };

        let bytes = after.as_ref().map_or(0, |it| it.to_json().len());
        check_size(bytes)?;
        self.bytes += bytes;
        if self.bytes > APPLY_TOUCHED_BYTES {
            return Err(too_much());
        }
        let outcome = match (&before, &after) {
            (None, None) => Outcome::Absent,
            (None, Some(_)) => Outcome::Created,
            (Some(_), None) => Outcome::Deleted,
            _ if before == after => Outcome::Unchanged,
            _ => Outcome::Modified,
        };
        let changes = after.as_ref().filter(|_| self.is_dry_run).map(|after| changes(before.as_ref(), after));
        let changes = changes.transpose()?.unwrap_or_default();
        self.change_bytes += changes.iter().map(|change| size_of_val(change) + change.path.len()).sum::<usize>();
        if self.change_bytes > DRY_RUN_BYTES {
            let limit = DRY_RUN_BYTES / MIB;
            return Err(Error::too_large(format!("the dry run's changes are past the limit of {limit} MiB: split it")));
        }
        Ok(Effect { id: id.clone(), outcome, resource: after, changes })
    }

    /// Lays `given` over `base`, as the successor of `before`.
    fn merge(&mut self, given: &Resource, base: Option<&Resource>, before: Option<&Resource>) -> Result<Resource> {
        if let Some(other) = before.filter(|before| before.group() != given.group()) {
            return Err(Error::conflict(format!("exists under another apiVersion, {}", other.api_version())));
        }
        misspelling::check(given)?;
        check_size(given.to_json().len())?;
        let mut merged = base.map_or(Value::Null, Resource::to_value);
        json_patch::merge(&mut merged, &self.sealer.conceal(given.clone(), before)?.to_value());

        // What is deleted and made again in one request has only changed.
        let earlier = before.or(self.stored.get(given.id()));
        admit::admit(earlier, succeed(earlier, Resource::try_from(merged)?), self.restrictions)
    }

    /// One event for each resource that ends up changed. All that was `read` must be as it was.
    pub fn write(&self, change: &mut Change, read: &BTreeSet<ResourceId>) -> Result<()> {
        let mut changed = BTreeSet::new();
        for Effect { id, .. } in &self.effects {
            let (before, after) = (self.stored.get(id), self.current(id));
            if differ(before, after) && changed.insert(id) {
                edit(change, id, before, after)?;
                change.operations.extend(after.into_iter().flat_map(|after| self.sealer.values_of(after)));
            }
        }
        let unchanged = read.iter().filter(|id| !changed.contains(id));
        change.operations.extend(unchanged.map(|id| expectation(id, self.stored.get(id))));
        Ok(())
    }

    /// `index` is that of the batch, if one was committed.
    pub fn into_effects(mut self, index: Option<u64>) -> Vec<Effect> {
        let mut effects = std::mem::take(&mut self.effects);
        if let Some(version) = index.map(|index| index.to_string()) {
            for effect in effects.iter_mut().filter(|it| differ(self.stored.get(&it.id), self.current(&it.id))) {
                effect.resource = effect.resource.take().map(|resource| resource.with_version(Some(&version)));
            }
        }
        effects
    }
}

/// Fills in the fields that are the server's.
pub fn succeed(earlier: Option<&Resource>, resource: Resource) -> Resource {
    let mut resource = resource.with_version(earlier.and_then(Resource::version));
    let fresh = [("uid", uuid::Uuid::new_v4().to_string()), ("creationTimestamp", time::utc_seconds(time::now()))];
    for (field, fresh) in fresh {
        let kept = earlier.and_then(|earlier| earlier.metadata.get(field)).cloned();
        resource.metadata.insert(field.to_owned(), kept.unwrap_or(fresh.into()));
    }
    resource
}

fn check_version(operation: &Operation, stored: Option<&Resource>) -> Result<()> {
    let cause = match (operation.version().map(excerpt), stored.and_then(Resource::version)) {
        (Some(given), Some(stored)) if operation.version() != Some(stored) => {
            format!("is {given}, and the stored one is {stored:?}: read it again, or leave this out")
        }
        (Some(given), None) if !matches!(operation, Operation::Delete(_)) => {
            format!("is {given}, and the resource does not exist: leave this out to create it")
        }
        _ => return Ok(()),
    };
    Err(Error::conflict(cause).about("metadata.resourceVersion"))
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > RESOURCE_BYTES {
        return Err(Error::too_large(format!("is past the limit of {} MiB", RESOURCE_BYTES / MIB)));
    }
    Ok(())
}

pub fn too_much() -> Error {
    Error::too_large(format!("the request touches over {} MiB of resources: split it", APPLY_TOUCHED_BYTES / MIB))
}

/// For a new resource, all the fields that its sender gave.
fn changes(before: Option<&Resource>, after: &Resource) -> Result<Vec<FieldChange>> {
    let mut changes =
        diff(Payload::new(&before.map_or(json!({}), Resource::to_value))?.json(), Payload::new(after)?.json());
    let servers = ["kind", "metadata.name", "metadata.namespace", "metadata.uid", "metadata.creationTimestamp"];
    changes.retain(|change| !servers.contains(&change.path.as_str()));
    Ok(changes)
}

/// Whether they differ in more than their versions.
pub fn differ(before: Option<&Resource>, after: Option<&Resource>) -> bool {
    let [before, after] = [before, after].map(|it| it.map(|it| (it.api_version(), &it.metadata, &it.fields)));
    before != after
}

/// Puts `after` in the place of `before`, provided that is still stored.
pub fn edit(change: &mut Change, id: &ResourceId, before: Option<&Resource>, after: Option<&Resource>) -> Result<()> {
    let (kind, shown) = match (before, after) {
        (None, Some(after)) => (ChangeKind::Added, after),
        (Some(_), Some(after)) => (ChangeKind::Modified, after),
        (Some(before), None) => (ChangeKind::Deleted, before),
        (None, None) => return Ok(()),
    };
    change.events.push(shown.clone().with_version(Some(&OWN_INDEX.to_string())).to_event(kind)?);
    let value = after.map(|after| after.clone().with_version(None).to_json());
    let write = value.map_or(objects::Operation::Delete, |value| objects::Operation::Put { value, private: None });
    change.operations.extend([expectation(id, before), (object_id(id), write)]);
    Ok(())
}

fn expectation(id: &ResourceId, stored: Option<&Resource>) -> (objects::ObjectId, objects::Operation) {
    let version = stored.and_then(Resource::version).and_then(|version| version.parse().ok());
    (object_id(id), objects::Operation::Expect(version.unwrap_or(0)))
}

#[cfg(test)]
mod tests;
