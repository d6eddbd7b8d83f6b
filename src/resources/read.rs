//! Reads the current resources, and one version of one.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::{KIND_PREFIX, Resources, Stored, from_object, object_id, plan};
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::api::resource::apply::Listing;
use crate::api::resource::id::ResourceId;
use crate::api::state::{decode_next, encode_next};
use crate::error::Result;
use crate::event::limits::{APPLY_TOUCHED_BYTES, PAGE_BYTES, PAGE_OBJECTS};
use crate::event::notices;
use crate::filter::labels::LabelSelector;
use crate::log::objects::{Object, ObjectId, ObjectRange};

/// Which resources to list. What is absent matches all.
#[derive(Default)]
pub struct Wanted {
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<LabelSelector>,
    pub next: Option<String>,
}

impl Resources {
    /// Those of them that exist, and the position of the head at that moment.
    pub(super) async fn read(&self, ids: &BTreeSet<ResourceId>) -> Result<(Stored, u64)> {
        let ids: Vec<_> = ids.iter().map(object_id).collect();
        let (objects, position) =
            self.log.objects_named(&ids, APPLY_TOUCHED_BYTES).await?.ok_or_else(plan::too_much)?;
        let resources = objects.values().map(|object| from_object(object).map(|it| (it.id().clone(), it)));
        Ok((resources.collect::<Result<_>>()?, position))
    }

    pub async fn get(&self, rights: &Rights, id: &ResourceId) -> Result<Option<Resource>> {
        rights.require_resource_reader(id.namespace())?;
        self.log.object(&object_id(id)).await?.as_ref().map(from_object).transpose()
    }

    /// The resource as the event of this version shows it, be that its deletion.
    pub async fn version(&self, rights: &Rights, id: &ResourceId, version: u64) -> Result<Option<Resource>> {
        rights.require_resource_reader(id.namespace())?;
        self.log.resource_at(id, version).await?.map(|json| json.parse()).transpose()
    }

    /// With `reveal`, Secrets have their values.
    pub async fn list(&self, rights: &Rights, wanted: &Wanted, reveal: bool) -> Result<Listing> {
        match &wanted.namespace {
            Some(namespace) => rights.require_resource_reader(namespace)?,
            None => rights.require_topic(notices::RESOURCE, None)?,
        }
        let mut page = self.page(rights, wanted).await?;
        if reveal {
            let (mut hidden, mut bytes) = (std::mem::take(&mut page.items).into_iter(), 0);
            while bytes < PAGE_BYTES
                && let Some(resource) = hidden.next()
            {
                let resource = self.reveal(rights, resource).await?;
                bytes += resource.to_json().len();
                page.items.push(resource);
            }
            page.next = if hidden.len() > 0 { page.items.last().map(|last| encode_next(last.id())) } else { page.next };
        }
        Ok(page)
    }

    async fn page(&self, rights: &Rights, wanted: &Wanted) -> Result<Listing> {
        let after = wanted.next.as_deref().map(decode_next::<ResourceId>).transpose()?.as_ref().map(object_id);
        // Kinds are letters and digits, which all come before the tilde.
        let [first, last] = ["", "~"].map(|bound| format!("{KIND_PREFIX}{}", wanted.kind.as_deref().unwrap_or(bound)));
        let start = ObjectId {
            namespace: wanted.kind.as_ref().and(wanted.namespace.clone()).unwrap_or_default(),
            ..ObjectId::new(&first, "")
        };
        let range = ObjectRange {
            after: after.filter(|after| *after > start).unwrap_or(start),
            last_kind: last,
            namespace: wanted.namespace.as_deref(),
            name: wanted.name.as_deref(),
        };

        let mut items = Vec::new();
        let mut next = None;
        let mut bytes = 0;
        let visit = |id: ObjectId, object: Object| {
            if rights.require_resource_reader(&id.namespace).is_err() {
                return Ok(ControlFlow::Continue(()));
            }
            let resource = from_object(&object)?;
            if wanted.labels.as_ref().is_none_or(|labels| labels.matches(|name| resource.label(name))) {
                bytes += object.value.len();
                next = (bytes >= PAGE_BYTES || items.len() + 1 == PAGE_OBJECTS).then(|| encode_next(resource.id()));
                items.push(resource);
            }
            Ok(if next.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        let head = self.log.scan_objects(range, visit).await?;
        Ok(Listing { items, next, position: head.position, hash: head.hash })
    }
}
