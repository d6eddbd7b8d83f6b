//! How the leader reads and writes resources, as nobody's request.

use std::ops::ControlFlow;

use super::{KIND_PREFIX, Kind, Reference, Resources, Wanted, parse, plan};
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::log::mirror::Mirror;
use crate::log::objects::{Change, ObjectId};

/// Makes a mirror of the resources of one kind. `read` gets each with the position that created it, as
/// [`Mirror::new`] describes.
pub fn mirror<T: 'static>(kind: Kind, read: fn(Resource, u64) -> Option<T>) -> Mirror<T> {
    Mirror::new(format!("{KIND_PREFIX}{}", kind.as_str()), move |object, created| {
        let parsed = parse(object).inspect_err(|error| {
            tracing::error!(%error, kind = kind.as_str(), version = object.modify_index, "a resource is left out");
        });
        read(parsed.ok().filter(|it| Kind::of(it) == Some(kind))?, created)
    })
}

impl Resources {
    /// With its values, if it is a Secret.
    pub async fn require(&self, id: &ResourceId) -> Result<Resource> {
        let found = self.get(&Rights::Management, id).await?;
        let found = found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{id} does not exist")))?;
        self.reveal(&Rights::Management, found).await
    }

    /// Like [`require`](Self::require), for Kanister's loose way of naming a kind.
    pub async fn resolve(&self, reference: &Reference, namespace: &str) -> Result<Resource> {
        let place = reference.id("Any", namespace)?;
        let mut kinds = Vec::new();
        let wanted = Wanted {
            namespace: Some(place.namespace().to_owned()),
            name: Some(place.name().to_owned()),
            ..Wanted::default()
        };
        let note_kind = |id: ObjectId, _| {
            kinds.extend(id.kind.strip_prefix(KIND_PREFIX).map(str::to_owned));
            Ok(ControlFlow::Continue(()))
        };
        self.log.scan_objects(wanted.range()?, |_| true, note_kind).await?;
        match kinds.iter().find(|kind| reference.is_of(kind)) {
            Some(kind) => self.require(&reference.id(kind, namespace)?).await,
            None => {
                let kind = if reference.kind.is_empty() { &reference.resource } else { &reference.kind };
                let (kind, namespace, name) = (excerpt(kind), place.namespace(), place.name());
                Err(Error::new(ErrorKind::NotFound, format!("{namespace}/{name} of the kind {kind} does not exist")))
            }
        }
    }
}

/// The change from each resource as it was read to how it is to be. Committing it is a conflict if
/// one has changed since.
pub fn edits(pairs: Vec<(Option<&Resource>, Option<Resource>)>) -> Result<Change> {
    let mut change = Change::by("");
    for (before, after) in pairs {
        let after = after.map(|after| plan::succeed(before, after));
        if let Some(id) = before.or(after.as_ref()).map(Resource::id) {
            plan::edit(&mut change, id, before, after.as_ref())?;
        }
    }
    Ok(change)
}
