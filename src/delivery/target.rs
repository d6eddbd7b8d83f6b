//! A Sink as the leader and the routes see it.

use std::sync::Arc;

use super::spec::{Sink, Spec};
use crate::api::delivery::SinkStatus;
use crate::api::resource::Resource;
use crate::api::resource::id::{ResourceId, SECRET};
use crate::error::{Error, Result};
use crate::log::cursors::{self, CursorId, CursorRow};
use crate::log::mirror::Mirror;
use crate::resources::{self, Kind};

/// A Sink as it is at present.
#[derive(PartialEq, Eq)]
pub struct Target {
    pub id: ResourceId,
    pub spec: Spec,
    pub cursor: CursorId,
}

impl Target {
    pub fn mirror() -> Mirror<Arc<Self>> {
        resources::mirror(Kind::Sink, |resource, created| Self::of(&resource, created).map(Arc::new))
    }

    /// Returns `None` for a resource that was stored before its kind had a meaning.
    pub fn of(resource: &Resource, created: u64) -> Option<Self> {
        let Sink { spec } = Kind::Sink.read(resource).ok()?;
        let id = format!("{}/{}", resource.uid()?, spec.after.map(|after| after.to_string()).unwrap_or_default());
        Some(Self { id: resource.id().clone(), cursor: CursorId { id, start: spec.after.unwrap_or(created) }, spec })
    }

    pub fn secret(&self) -> Result<Option<ResourceId>> {
        self.spec.secret.as_ref().map(|name| ResourceId::new(SECRET, self.id.namespace(), name)).transpose()
    }

    pub fn status(&self, row: CursorRow) -> SinkStatus {
        // A Sink that is suspended has no worker to find this out.
        let stranded = row.is_stranded.then(|| stranded(&row).to_string());
        SinkStatus {
            namespace: self.id.namespace().to_owned(),
            name: self.id.name().to_owned(),
            query: self.spec.query.clone(),
            hold_retention: self.spec.hold_retention,
            suspended: self.spec.suspend,
            standing: row.standing(),
            failures: row.failures,
            reason: row.reason.filter(|_| row.error.is_some()),
            error: stranded.or(row.error),
            rejections: row.rejections,
            rejection: row.rejection,
            retry_at: row.retry_at,
        }
    }
}

/// The error for a Sink whose cursor is stranded.
pub fn stranded(row: &CursorRow) -> Error {
    cursors::stranded(row.position, "set spec.after to the position to go on after")
}
