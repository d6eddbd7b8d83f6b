//! Declarative resources. Each is a row of the objects table, and each of its versions an event.
//!
//! An apply reads what it touches, [plans](plan) on copies, and commits with the versions that it
//! read. If another got in between, it starts again. So applies on any servers never interleave.
//!
//! The leader acts on a few [kinds](Kind). The rooms that own them supply their [rules](KindRules).

mod admit;
mod caveats;
mod expiry;
pub mod family;
mod kind;
mod lead;
mod misspelling;
mod plan;
mod read;
mod secret;
mod set;
pub mod view;
pub mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use self::admit::Restrictions;
pub use self::admit::{Inputs, KindRules, UserOf, is_activated};
pub use self::caveats::Caveats;
pub use self::expiry::value_expiry;
pub use self::kind::{API_VERSION, Kind, Reference, typed};
pub use self::lead::{edits, mirror};
use self::plan::Plan;
pub use self::read::Wanted;
use self::set::Membership;
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::api::resource::apply::{Applied, ApplyRequest, Operation};
use crate::api::resource::id::ResourceId;
use crate::archive::profile;
use crate::error::{Error, Result};
use crate::event::limits::{APPLY_OPERATIONS, MIB, REQUEST_BYTES};
use crate::log::Log;
use crate::log::objects::{self, Change, OWN_INDEX, Object, ObjectId, Objects};
use crate::log::update::Origin;
use crate::secrets::{MasterKey, Vault};

/// Before a resource's kind, in the objects table.
const KIND_PREFIX: &str = "Resource/";

type Stored = BTreeMap<ResourceId, Resource>;

pub struct Resources {
    log: Log,
    /// Absent without a master key.
    vault: Option<Vault>,
    kinds: &'static [KindRules],
    inputs: Vec<Box<dyn Inputs>>,
}

impl Resources {
    /// `kinds` has the rules of every [`Kind`].
    pub fn new(log: Log, key: Option<&MasterKey>, kinds: &'static [KindRules]) -> Self {
        let inputs = kinds.iter().filter_map(|rules| rules.inputs).map(|make| make()).collect();
        Self { log, vault: key.map(Vault::new), kinds, inputs }
    }

    /// `rejects_runs` refuses new ActionSets.
    pub async fn apply(
        &self,
        actor: &str,
        rights: &Rights,
        mut request: ApplyRequest,
        rejects_runs: bool,
    ) -> Result<Applied> {
        if request.operations.len() > APPLY_OPERATIONS {
            return Err(Error::too_large(format!("there are more than {APPLY_OPERATIONS} operations")));
        }
        let set = request.set.as_ref().map(|set| Membership::enrol(set, &mut request.operations)).transpose()?;
        let needs_key = request.operations.iter().any(|operation| operation.id().is_secret());
        let vault = if needs_key { self.sealing_vault().await? } else { Err(secret::no_key()) };
        let deletes_profile = |it: &Operation| it.resource().is_none() && it.id().kind() == Kind::Profile.as_str();
        let may_lose_archive = set.is_some() || request.operations.iter().any(deletes_profile);
        let archive_profiles = if may_lose_archive { self.log.archive_profiles().await? } else { Vec::new() };
        let may_misuse_secret = (needs_key || set.is_some()) && rights.require_management().is_err();
        let steering_secrets = if may_misuse_secret { self.steering_secrets().await? } else { BTreeMap::new() };
        let mut users = Vec::new();
        if rights.require_management().is_err() {
            for inputs in &self.inputs {
                users.push(inputs.current(&self.log).await?);
            }
        }
        let restrictions =
            Restrictions { kinds: self.kinds, new_runs: rejects_runs, archive_profiles, steering_secrets, users };
        let plan = || self.plan(actor, rights, &request, set.as_ref(), &vault, &restrictions);
        let (mut applied, receipt) = self.log.update(Origin::Local, plan).await?;
        if let Some(receipt) = receipt {
            let pending = OWN_INDEX.to_string();
            let version = receipt.index.to_string();
            for effect in &mut applied.results {
                if let Some(written) = effect.resource.take_if(|it| it.version() == Some(&pending)) {
                    effect.resource = Some(written.with_version(Some(&version)));
                }
            }
            applied.position = receipt.position;
        }
        Ok(applied)
    }

    /// Returns the Secrets that say where data is sent, each with a resource that names it.
    async fn steering_secrets(&self) -> Result<BTreeMap<ResourceId, ResourceId>> {
        let mut secrets = BTreeMap::new();
        for rules in self.kinds {
            let Some(secret_of) = rules.secret else { continue };
            let mut users = mirror(rules.kind, |resource, _| Some(resource));
            users.refresh(&self.log).await?;
            secrets.extend(users.iter().filter_map(|user| Some((secret_of(user)?, user.id().clone()))));
        }
        Ok(secrets)
    }

    /// Plans a request on the current resources. In the answer, those that the change writes have the
    /// version [`OWN_INDEX`].
    async fn plan(
        &self,
        actor: &str,
        rights: &Rights,
        request: &ApplyRequest,
        set: Option<&Membership>,
        vault: &Result<&Vault>,
        restrictions: &Restrictions,
    ) -> Result<(Change, Applied)> {
        let mut ids: BTreeSet<_> = request.operations.iter().map(|operation| operation.id().clone()).collect();
        ids.extend(set.map(|set| set.id.clone()));
        // Only the set itself says what else must be read with it.
        let (stored, position) = loop {
            let (stored, position) = self.read(&ids).await?;
            let known = ids.len();
            ids.extend(set.into_iter().flat_map(|set| set.earlier_members(&stored)));
            if ids.len() == known {
                break (stored, position);
            }
        };

        let (mut plan, mut failure) = (Plan::new(&stored, rights, vault, request.dry_run, restrictions), None);
        for (number, operation) in request.operations.iter().enumerate() {
            match plan.add(operation).map_err(|error| error.at_operation(number)) {
                Ok(()) => {}
                Err(error) if request.no_rollback => {
                    failure = Some(error);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(set) = set {
            set.settle(&mut plan, &stored, failure.is_none())?;
        }

        let mut change = Change::by(actor);
        plan.write(&mut change, &ids)?;
        let applied = |results| Applied { results, failure, position, warnings: Vec::new() };
        if request.dry_run {
            return Ok((Change::by(actor), applied(plan.into_effects(None))));
        }
        Ok((change, applied(plan.into_effects(Some(OWN_INDEX)))))
    }
}

/// Adds what brings the resources back to those among these objects. A Secret gets its values from
/// there too, since they may have expired. Runs are history, and stay as they are: none may start
/// again. So does what leads to the archive.
pub async fn roll_back(log: &Log, change: &mut Change, earlier: &Objects) -> Result<()> {
    let parse = |objects: &Objects| -> Result<Stored> {
        let resources = objects.iter().filter(|(id, _)| id.kind.starts_with(KIND_PREFIX));
        resources.map(|(id, object)| from_object(id, object).map(|it| (it.id().clone(), it))).collect()
    };
    let (now, then) = (parse(&log.objects_with_prefix(KIND_PREFIX).await?)?, parse(earlier)?);
    let mut spared = log.archive_profiles().await?;
    for id in spared.clone() {
        spared.extend(now.get(&id).and_then(profile::secret_of));
    }
    for id in now.keys().chain(then.keys()).filter(|id| !spared.contains(id)).collect::<BTreeSet<_>>() {
        let (now, then) = (now.get(id), then.get(id).map(|then| admit::with_status_of(now.get(id), then.clone())));
        let is_run = now.into_iter().chain(&then).any(|it| Kind::of(it) == Some(Kind::ActionSet));
        if !is_run && plan::differ(now, then.as_ref()) {
            plan::edit(change, id, now, then.as_ref())?;
            change.operations.extend(then.into_iter().flat_map(|then| secret::values_among(earlier, then)));
        }
    }
    if change.events.iter().map(|event| event.size()).sum::<usize>() > REQUEST_BYTES {
        return Err(Error::too_large(format!(
            "over {} MiB of resources differ from the snapshot's",
            REQUEST_BYTES / MIB
        )));
    }
    Ok(())
}

fn object_id(id: &ResourceId) -> ObjectId {
    ObjectId {
        namespace: id.namespace().to_owned(),
        ..ObjectId::new(&format!("{KIND_PREFIX}{}", id.kind()), id.name())
    }
}

/// Reads the row with this id. If that is damaged, the error names it.
fn from_object(id: &ObjectId, object: &Object) -> Result<Resource> {
    parse(object).ok().filter(|resource| object_id(resource.id()) == *id).ok_or_else(|| damaged(id))
}

fn damaged(id: &ObjectId) -> Error {
    objects::damaged().about(id.to_string().trim_start_matches(KIND_PREFIX))
}

fn parse(object: &Object) -> Result<Resource> {
    Ok(object.parse::<Resource>()?.with_version(Some(&object.modify_index.to_string())))
}
