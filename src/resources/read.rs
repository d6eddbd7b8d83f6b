//! Reads the current resources, and one version of one.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;

use super::{KIND_PREFIX, Resources, Stored, from_object, object_id, plan};
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::api::resource::apply::Listing;
use crate::api::resource::id::ResourceId;
use crate::api::state::{decode_next, encode_next};
use crate::error::{Error, Result};
use crate::event::limits::{APPLY_TOUCHED_BYTES, PAGE_BYTES, PAGE_OBJECTS};
use crate::event::{notices, source};
use crate::filter::labels::LabelSelector;
use crate::log::Log;
use crate::log::objects::{Objects, READ_AT_ONE_MOMENT, Row};
use crate::log::read::{meta, timed};

/// The rows after that of `$1` to `$3`, up to the kind `$4`, with any namespace `$5` and name `$6`.
const LIST: &str = "
    SELECT * FROM annals.objects
    WHERE (kind, namespace, name) > ($1, $2, $3) AND kind <= $4
      AND namespace = coalesce($5, namespace) AND name = coalesce($6, name)
    ORDER BY kind, namespace, name";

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
        let sql = "SELECT payload FROM annals.log WHERE position = (
                       SELECT position FROM annals.log WHERE source = $1 AND epoch = 1 AND index = $2 AND ord = 0 AND system
                   ) AND topic = $3 AND namespace = $4 AND filter_keys[2] = $5
                   UNION ALL
                   SELECT payload FROM annals.kept
                   WHERE source = $1 AND index = $2 AND system AND topic = $3 AND namespace = $4 AND filter_keys[2] = $5";
        let query = sqlx::query_scalar::<_, String>(sql).bind(source::LOCAL).bind(version.cast_signed());
        let query = query.bind(notices::RESOURCE).bind(id.namespace()).bind(id.filter_key());
        timed(query.fetch_optional(&self.log.database().pool)).await?.map(|json| json.parse()).transpose()
    }

    /// With `reveal`, Secrets have their values.
    pub async fn list(&self, rights: &Rights, wanted: &Wanted, reveal: bool) -> Result<Listing> {
        match &wanted.namespace {
            Some(namespace) => rights.require_resource_reader(namespace)?,
            None => rights.require_topic(notices::RESOURCE, None)?,
        }
        let mut page = timed(self.page(rights, wanted)).await?;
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
        let start = (first, wanted.kind.as_ref().and(wanted.namespace.clone()).unwrap_or_default(), String::new());
        let (kind, namespace, name) = after.map(|it| (it.kind, it.namespace, it.name)).unwrap_or_default().max(start);
        let query = sqlx::query_as::<_, Row>(LIST).persistent(false).bind(kind).bind(namespace).bind(name).bind(last);

        let mut transaction = self.log.database().pool.begin_with(READ_AT_ONE_MOMENT).await?;
        let head = meta::bounds(&mut *transaction).await?.head;
        let mut page = Listing { items: Vec::new(), next: None, position: head.position, hash: head.hash };
        let (mut rows, mut bytes) = (query.bind(&wanted.namespace).bind(&wanted.name).fetch(&mut *transaction), 0);
        while page.next.is_none()
            && let Some(Row { id, object }) = rows.try_next().await?
        {
            if rights.require_resource_reader(&id.namespace).is_err() {
                continue;
            }
            let resource = from_object(&object)?;
            if wanted.labels.as_ref().is_none_or(|labels| labels.matches(|name| resource.label(name))) {
                bytes += object.value.len();
                page.next =
                    (bytes >= PAGE_BYTES || page.items.len() + 1 == PAGE_OBJECTS).then(|| encode_next(resource.id()));
                page.items.push(resource);
            }
        }
        Ok::<_, Error>(page)
    }
}

pub async fn all(log: &Log) -> Result<Objects> {
    let query = sqlx::query_as::<_, Row>("SELECT * FROM annals.objects WHERE starts_with(kind, $1)").bind(KIND_PREFIX);
    Ok(timed(query.fetch_all(&log.database().pool)).await?.into_iter().map(|row| (row.id, row.object)).collect())
}
