//! Declarative resources. Each is a row of the objects table, and each of its versions an event.
//!
//! An apply reads what it touches, [plans](plan) on copies, and commits with the versions that it
//! read. If another got in between, it starts again. So applies on any servers never interleave.

mod admit;
pub mod family;
mod lead;
mod plan;
mod read;
mod secret;
mod set;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::admit::Bars;
pub use self::lead::{Mirror, edits};
use self::plan::Plan;
pub use self::read::Wanted;
pub use self::secret::VALUE_KIND;
use self::set::Membership;
use crate::acl::rights::Rights;
use crate::actions::kanister::Kind;
use crate::actions::kanister::profile::Profile;
use crate::api::resource::Resource;
use crate::api::resource::apply::{Applied, ApplyRequest, Operation};
use crate::api::resource::id::{ResourceId, SECRET};
use crate::delivery::spec::Sink;
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::{APPLY_OPERATIONS, MIB, REQUEST_BYTES};
use crate::log::Log;
use crate::log::objects::{Change, Object, ObjectId, Objects};
use crate::secrets::{MasterKey, Vault};

/// Before a resource's kind, in the objects table.
const KIND_PREFIX: &str = "Resource/";
/// How long an apply tries to get in between others.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

type Stored = BTreeMap<ResourceId, Resource>;

pub struct Resources {
    log: Log,
    /// Absent without a master key.
    vault: Option<Vault>,
}

impl Resources {
    pub fn new(log: Log, key: Option<&MasterKey>) -> Self {
        Self { log, vault: key.map(Vault::new) }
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
        let (bars, started) = (Bars { new_runs: rejects_runs, archive_profiles, steering_secrets }, Instant::now());
        while started.elapsed() < PATIENCE {
            if let Some(applied) = self.attempt(actor, rights, &request, set.as_ref(), &vault, &bars).await? {
                return Ok(applied);
            }
            sleep(started.elapsed().min(LONGEST_PAUSE).mul_f32(fastrand::f32())).await;
        }
        Err(Error::new(ErrorKind::Busy, "others keep changing these resources; nothing was stored"))
    }

    async fn steering_secrets(&self) -> Result<BTreeMap<ResourceId, ResourceId>> {
        let users = self.of_kind(Kind::Sink).await?.into_iter().chain(self.of_kind(Kind::Profile).await?);
        Ok(users.filter_map(|(user, _)| Some((secret_of(&user)?, user.id().clone()))).collect())
    }

    /// Gives nothing if a resource changed in the meantime.
    async fn attempt(
        &self,
        actor: &str,
        rights: &Rights,
        request: &ApplyRequest,
        set: Option<&Membership>,
        vault: &Result<&Vault>,
        bars: &Bars,
    ) -> Result<Option<Applied>> {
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

        let (mut plan, mut failure) = (Plan::new(&stored, rights, vault, request.dry_run, bars), None);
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
        if request.dry_run || change.events.is_empty() {
            return Ok(Some(Applied { results: plan.into_effects(None), failure, position }));
        }
        match self.log.commit(change).await {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
            receipt => receipt
                .map(|it| Some(Applied { results: plan.into_effects(Some(it.index)), failure, position: it.position })),
        }
    }
}

/// Adds what brings the resources back to those among these objects. A Secret's earlier values are
/// all still stored. Runs are history, and stay as they are: none may start again. So does
/// what leads to the archive.
pub async fn roll_back(log: &Log, change: &mut Change, earlier: &Objects) -> Result<()> {
    let parse = |objects: &Objects| -> Result<Stored> {
        let resources = objects.iter().filter(|(id, _)| id.kind.starts_with(KIND_PREFIX));
        resources.map(|(_, object)| from_object(object).map(|it| (it.id().clone(), it))).collect()
    };
    let (now, then) = (parse(&read::all(log).await?)?, parse(earlier)?);
    let mut spared = log.archive_profiles().await?;
    for id in spared.clone() {
        spared.extend(now.get(&id).and_then(secret_of));
    }
    for id in now.keys().chain(then.keys()).filter(|id| !spared.contains(id)).collect::<BTreeSet<_>>() {
        let (now, then) = (now.get(id), then.get(id).map(|then| admit::with_status_of(now.get(id), then.clone())));
        let is_run = now.into_iter().chain(&then).any(|it| Kind::of(it) == Some(Kind::ActionSet));
        if !is_run && plan::differ(now, then.as_ref()) {
            plan::edit(change, id, now, then.as_ref())?;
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

/// The Secret that a Sink or a Profile names.
fn secret_of(resource: &Resource) -> Option<ResourceId> {
    let namespace = resource.id().namespace();
    match Kind::Sink.read::<Sink>(resource) {
        Ok(sink) => ResourceId::new(SECRET, namespace, &sink.spec.secret?).ok(),
        Err(_) => Kind::Profile.read::<Profile>(resource).ok()?.secret()?.id(SECRET, namespace).ok(),
    }
}

fn object_id(id: &ResourceId) -> ObjectId {
    ObjectId {
        namespace: id.namespace().to_owned(),
        ..ObjectId::new(&format!("{KIND_PREFIX}{}", id.kind()), id.name())
    }
}

fn from_object(object: &Object) -> Result<Resource> {
    Ok(object.parse::<Resource>()?.with_version(Some(&object.modify_index.to_string())))
}
