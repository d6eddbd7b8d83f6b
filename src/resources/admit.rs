//! The rules for the kinds that the leader acts on. They run commands and reach any Secret, so only
//! management writes them, and their status is the leader's alone.

use std::collections::BTreeMap;

use crate::acl::rights::Rights;
use crate::actions::kanister::Kind;
use crate::actions::kanister::action_set::{ActionSet, State};
use crate::api::resource::Resource;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result};

/// What a request may not do at present.
#[derive(Default)]
pub struct Bars {
    /// The scheduler configuration has `RejectJobRegistration`, and the sender no management token.
    pub new_runs: bool,
    /// The Profiles that archived files are read through.
    pub archive_profiles: Vec<ResourceId>,
    /// The Secrets that say where events and backups go, each with a Sink or a Profile that names it.
    pub steering_secrets: BTreeMap<ResourceId, ResourceId>,
}

/// A run that lost its status could not be cleaned up after by the next leader.
pub fn admit_deletion(resource: &Resource, bars: &Bars) -> Result<()> {
    if Kind::ActionSet.read(resource).is_ok_and(|set: ActionSet| set.status.state == State::Running) {
        return Err(Error::conflict("is running: cancel it first"));
    }
    if bars.archive_profiles.contains(resource.id()) {
        return Err(Error::conflict("leads to the archive, which could not be read without it"));
    }
    Ok(())
}

pub fn authorize(rights: &Rights, resource: Option<&Resource>, bars: &Bars) -> Result<()> {
    let what = match resource {
        Some(it) if Kind::of(it).is_some() => "this kind".to_owned(),
        Some(it) if let Some(user) = bars.steering_secrets.get(it.id()) => format!("the Secret of {user}"),
        _ => return Ok(()),
    };
    let denied =
        |_| Error::new(ErrorKind::Forbidden, format!("Permission denied: writing {what} needs a management token"));
    rights.require_management().map_err(denied)
}

/// Gives `after` as it is to be stored in the place of `before`.
pub fn admit(before: Option<&Resource>, after: Resource, bars: &Bars) -> Result<Resource> {
    let Some(kind) = Kind::of(&after) else { return Ok(after) };
    let after = with_status_of(before, after);
    kind.check(&after)?;
    match before.filter(|before| Kind::of(before) == Some(kind)) {
        _ if kind != Kind::ActionSet => {}
        None if bars.new_runs => {
            let cause = "the scheduler configuration has RejectJobRegistration, so only a management token starts runs";
            return Err(Error::new(ErrorKind::Forbidden, cause));
        }
        None => {}
        // A leader that takes over must find the actions that were started.
        Some(before) => {
            if let Ok(ActionSet { spec, status }) = kind.read(before)
                && status.state == State::Running
                && spec.actions != kind.read::<ActionSet>(&after)?.spec.actions
            {
                return Err(Error::conflict("spec.actions: cannot change while they run: cancel them instead"));
            }
        }
    }
    Ok(after)
}

/// Leaves other kinds as they are.
pub fn with_status_of(stored: Option<&Resource>, mut resource: Resource) -> Resource {
    if Kind::of(&resource).is_some() {
        let status = stored.filter(|it| Kind::of(it).is_some()).and_then(|it| it.fields.get("status"));
        resource.fields.remove("status");
        resource.fields.extend(status.map(|status| ("status".to_owned(), status.clone())));
    }
    resource
}
