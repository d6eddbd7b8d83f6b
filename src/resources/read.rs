//! Reads the current resources, and one version of one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use serde::Deserialize;

use super::{KIND_PREFIX, Resources, Stored, damaged, from_object, object_id, plan};
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::api::resource::apply::Listing;
use crate::api::resource::id::ResourceId;
use crate::api::state::{decode_next, encode_next};
use crate::error::Result;
use crate::event::limits::{APPLY_TOUCHED_BYTES, MIB, PAGE_BYTES, PAGE_OBJECTS};
use crate::event::notices;
use crate::filter::labels::LabelSelector;
use crate::log::objects::{Object, ObjectId, ObjectRange};

/// How many resources one page looks at for those that have the labels. It then ends, even if it is empty.
const SEARCH_OBJECTS: usize = 10_000;
/// The same in bytes of their JSON.
const SEARCH_BYTES: usize = 32 * MIB;

/// Which resources to list. What is absent matches all.
#[derive(Default)]
pub struct Wanted {
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<LabelSelector>,
    pub next: Option<String>,
}

impl Wanted {
    /// The rows to look at. It leaves the labels to the caller.
    pub(super) fn range(&self) -> Result<ObjectRange<'_>> {
        let after = self.next.as_deref().map(decode_next::<ResourceId>).transpose()?.as_ref().map(object_id);
        // Kinds are letters, digits and hyphens, which all come before the tilde.
        let [first, last] = ["", "~"].map(|bound| format!("{KIND_PREFIX}{}", self.kind.as_deref().unwrap_or(bound)));
        let start = ObjectId::new(&first, "");
        Ok(ObjectRange {
            after: after.filter(|after| *after > start).unwrap_or(start),
            last_kind: last,
            namespace: self.namespace.as_deref(),
            name: self.name.as_deref(),
        })
    }
}

impl Resources {
    /// Those of them that exist, and the position of the head at that moment.
    pub(super) async fn read(&self, ids: &BTreeSet<ResourceId>) -> Result<(Stored, u64)> {
        let ids: Vec<_> = ids.iter().map(object_id).collect();
        let (objects, position) =
            self.log.objects_named(&ids, APPLY_TOUCHED_BYTES).await?.ok_or_else(plan::too_much)?;
        let resources = objects.iter().map(|(id, object)| from_object(id, object).map(|it| (it.id().clone(), it)));
        Ok((resources.collect::<Result<_>>()?, position))
    }

    pub async fn get(&self, rights: &Rights, id: &ResourceId) -> Result<Option<Resource>> {
        rights.require_resource_reader(id.namespace())?;
        let id = object_id(id);
        self.log.object(&id).await?.map(|object| from_object(&id, &object)).transpose()
    }

    /// The resource as the event of this version shows it, be that its deletion.
    pub async fn version(&self, rights: &Rights, id: &ResourceId, version: u64) -> Result<Option<Resource>> {
        rights.require_resource_reader(id.namespace())?;
        let json = self.log.resource_at(id, version).await?;
        json.map(|json| json.parse().map_err(|_| damaged(&object_id(id)))).transpose()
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

    /// A page also ends when it has looked at so much that its cost would depend on the selector.
    async fn page(&self, rights: &Rights, wanted: &Wanted) -> Result<Listing> {
        let mut items = Vec::new();
        let mut next = None;
        let mut bytes = 0;
        let mut searched = 0;
        let mut searched_bytes = 0;
        let visit = |id: ObjectId, object: Object| {
            searched += 1;
            searched_bytes += object.value.len();
            if wanted.labels.as_ref().map_or(Ok(true), |labels| has_labels(&id, &object, labels))? {
                bytes += object.value.len();
                items.push(from_object(&id, &object)?);
            }
            let is_full = bytes >= PAGE_BYTES || items.len() == PAGE_OBJECTS;
            if !is_full && searched < SEARCH_OBJECTS && searched_bytes < SEARCH_BYTES {
                return Ok(ControlFlow::Continue(()));
            }
            // The cursor is no secret. It names a resource that the reader may read, even if that does not match.
            next = Some(encode_next(from_object(&id, &object)?.id()));
            Ok(ControlFlow::Break(()))
        };
        let is_readable = |namespace: &str| rights.require_resource_reader(namespace).is_ok();
        let head = self.log.scan_objects(wanted.range()?, is_readable, visit).await?;
        Ok(Listing { items, next, position: head.position, hash: head.hash })
    }
}

/// It builds only the labels, and not the whole resource.
fn has_labels(id: &ObjectId, object: &Object, wanted: &LabelSelector) -> Result<bool> {
    #[derive(Deserialize)]
    struct Labelled {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        labels: Option<BTreeMap<String, Option<String>>>,
    }
    let labels = object.parse::<Labelled>().map_err(|_| damaged(id))?.metadata.labels;
    Ok(wanted.matches(|name| labels.as_ref()?.get(name)?.as_ref()))
}
