//! The rules for the kinds that the leader acts on. They run commands and reach any Secret, so only
//! management writes them, and their status is the leader's alone.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::Kind;
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result};
use crate::filter::query::Query;
use crate::log::Log;

/// The rules that are particular to one of the leader's kinds. The room that owns the kind defines them.
pub struct KindRules {
    pub kind: Kind,
    /// Refuses a resource that could never work.
    pub check: fn(&Resource) -> Result<()>,
    /// Refuses to replace a stored resource with the second, or with `None` to delete it.
    pub check_change: fn(&Resource, Option<&Resource>) -> Result<()>,
    /// Finds the Secret that says where a resource sends data. Only management may write such a Secret.
    pub secret: Option<fn(&Resource) -> Option<ResourceId>>,
    /// Makes what finds the resources whose values reach a function of the leader. Only management may write those.
    pub inputs: Option<fn() -> Box<dyn Inputs>>,
    /// Finds the query by which a resource reads the log. An apply warns of names in it that have never occurred.
    pub query: Option<fn(&Resource) -> Option<Query>>,
    /// Whether a release stored the kind like any other, for any writer. The leader acts on such a resource only once
    /// it [is activated](is_activated), which applying it again does.
    pub needs_activation: bool,
}

/// Given a resource, returns one that has the leader act on its values, if there is any.
pub type UserOf = Box<dyn Fn(&ResourceId) -> Option<ResourceId> + Send + Sync>;

/// Follows which resources are the inputs of others.
pub trait Inputs: Send + Sync {
    /// The answer covers every change that was committed before the call.
    fn current<'a>(&'a self, log: &'a Log) -> BoxFuture<'a, Result<UserOf>>;
}

impl KindRules {
    /// Makes the rules of a kind that names no Secret, and may change at any time.
    pub const fn new(kind: Kind, check: fn(&Resource) -> Result<()>) -> Self {
        Self {
            kind,
            check,
            check_change: |_, _| Ok(()),
            secret: None,
            inputs: None,
            query: None,
            needs_activation: false,
        }
    }
}

/// What a request may not do at present.
#[derive(Default)]
pub struct Restrictions {
    pub kinds: &'static [KindRules],
    /// The scheduler configuration has `RejectJobRegistration`, and the sender no management token.
    pub new_runs: bool,
    /// The Profiles that archived files are read through.
    pub archive_profiles: Vec<ResourceId>,
    /// The Secrets that say where events and backups go, each with a Sink or a Profile that names it.
    pub steering_secrets: BTreeMap<ResourceId, ResourceId>,
    /// From the [`Inputs`] of each kind that has some. It is empty for management.
    pub users: Vec<UserOf>,
}

impl Restrictions {
    fn rules_of(&self, resource: &Resource) -> Option<&KindRules> {
        let kind = Kind::of(resource)?;
        self.kinds.iter().find(|rules| rules.kind == kind)
    }
}

pub fn admit_deletion(resource: &Resource, restrictions: &Restrictions) -> Result<()> {
    if let Some(rules) = restrictions.rules_of(resource) {
        (rules.check_change)(resource, None)?;
    }
    if restrictions.archive_profiles.contains(resource.id()) {
        return Err(Error::conflict("leads to the archive, which could not be read without it"));
    }
    Ok(())
}

pub fn authorize(rights: &Rights, resource: Option<&Resource>, restrictions: &Restrictions) -> Result<()> {
    let what = match resource {
        Some(it) if Kind::of(it).is_some() => "this kind".to_owned(),
        Some(it) if let Some(user) = restrictions.steering_secrets.get(it.id()) => format!("the Secret of {user}"),
        Some(it) if let Some(user) = restrictions.users.iter().find_map(|user_of| user_of(it.id())) => {
            format!("an input of {user}")
        }
        _ => return Ok(()),
    };
    let denied =
        |_| Error::new(ErrorKind::Forbidden, format!("Permission denied: writing {what} needs a management token"));
    rights.require_management().map_err(denied)
}

/// Returns `after` as it is to be stored in the place of `before`.
pub fn admit(before: Option<&Resource>, after: Resource, restrictions: &Restrictions) -> Result<Resource> {
    let mut after = with_status_of(before, after);
    let before = before.filter(|before| Kind::of(before) == Kind::of(&after));
    if let Some(rules) = restrictions.rules_of(&after) {
        (rules.check)(&after)?;
        before.map_or(Ok(()), |before| (rules.check_change)(before, Some(&after)))?;
        if rules.needs_activation && !is_activated(&after) {
            let uid = uuid::Builder::from_custom_bytes(Uuid::new_v4().into_bytes()).into_uuid();
            after.metadata.insert("uid".to_owned(), uid.to_string().into());
        }
    }
    if restrictions.new_runs && before.is_none() && Kind::of(&after) == Some(Kind::ActionSet) {
        let cause = "the scheduler configuration has RejectJobRegistration, so only a management token starts runs";
        return Err(Error::new(ErrorKind::Forbidden, cause));
    }
    Ok(after)
}

/// The mark is a `uid` of UUID version 8. No writer could have set it beforehand, as it could a status or a label: every
/// release chooses the `uid` itself, and otherwise one of version 4.
pub fn is_activated(resource: &Resource) -> bool {
    let uid = resource.metadata.get("uid").and_then(|uid| uid.as_str()?.parse::<Uuid>().ok());
    uid.is_some_and(|uid| uid.get_version() == Some(uuid::Version::Custom))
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
