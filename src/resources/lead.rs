//! How the leader reads and writes resources, as nobody's request.

use std::collections::BTreeMap;

use super::{KIND_PREFIX, Resources, from_object, plan};
use crate::acl::rights::Rights;
use crate::actions::kanister::{Kind, Reference};
use crate::api::resource::Resource;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::log::objects::{Change, Object, ObjectId};
use crate::log::read::timed;

/// The current resources of one kind, each as `T`.
pub struct Mirror<T> {
    kind: Kind,
    /// The newest version that it has seen.
    version: i64,
    items: BTreeMap<ObjectId, (Resource, Result<T>)>,
}

impl<T: serde::de::DeserializeOwned> Mirror<T> {
    pub fn new(kind: Kind) -> Self {
        Self { kind, version: 0, items: BTreeMap::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Resource, &Result<T>)> {
        self.items.values().filter(|(it, _)| Kind::of(it) == Some(self.kind)).map(|(resource, read)| (resource, read))
    }

    /// Reads only what has changed.
    pub async fn refresh(&mut self, resources: &Resources) -> Result<()> {
        let sql = "SELECT namespace, name, modify_index, CASE WHEN modify_index > $2 THEN value END
                   FROM annals.objects WHERE kind = $1";
        let kind = format!("{KIND_PREFIX}{}", self.kind.as_str());
        let query = sqlx::query_as(sql).bind(&kind).bind(self.version);
        let rows: Vec<(_, _, i64, Option<_>)> = timed(query.fetch_all(&resources.log.database().pool)).await?;
        let mut earlier = std::mem::take(&mut self.items);
        for (namespace, name, version, value) in rows {
            let (id, modify_index) = (ObjectId { kind: kind.clone(), namespace, name }, version.cast_unsigned());
            let changed = value
                .and_then(|value| from_object(&Object { value, private: None, create_index: 0, modify_index }).ok());
            let item = changed.map(|resource| (resource.clone(), self.kind.read(&resource)));
            self.items.extend(item.or_else(|| earlier.remove(&id)).map(|item| (id, item)));
            self.version = self.version.max(version);
        }
        Ok(())
    }
}

impl Resources {
    /// Each of a kind, oldest first, with the position that created it, or if that is gone that last changed it.
    pub async fn of_kind(&self, kind: Kind) -> Result<Vec<(Resource, u64)>> {
        let sql = "SELECT value, modify_index, coalesce((
                       SELECT min(position) FROM annals.log
                       WHERE source = 'local' AND epoch = 1 AND index = it.create_index AND ord = 0 AND system
                   ), position)
                   FROM annals.objects it WHERE kind = $1 ORDER BY create_index, namespace, name";
        let query = sqlx::query_as(sql).bind(format!("{KIND_PREFIX}{}", kind.as_str()));
        let rows: Vec<(String, i64, i64)> = timed(query.fetch_all(&self.log.database().pool)).await?;
        let parse = |(value, version, created): (String, i64, i64)| {
            let object = Object { value, private: None, create_index: 0, modify_index: version.cast_unsigned() };
            Some((from_object(&object).ok().filter(|it| Kind::of(it) == Some(kind))?, created.cast_unsigned()))
        };
        Ok(rows.into_iter().filter_map(parse).collect())
    }

    /// With its values, if it is a Secret.
    pub async fn require(&self, id: &ResourceId) -> Result<Resource> {
        let found = self.get(&Rights::Management, id).await?;
        let found = found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{id} does not exist")))?;
        self.reveal(&Rights::Management, found).await
    }

    /// Like [`require`](Self::require), for Kanister's loose way of naming a kind.
    pub async fn resolve(&self, reference: &Reference, namespace: &str) -> Result<Resource> {
        let place = reference.id("Any", namespace)?;
        let sql = "SELECT substr(kind, length($1) + 1) FROM annals.objects
                   WHERE kind > $1 AND kind < $1 || '~' AND namespace = $2 AND name = $3 ORDER BY kind";
        let query = sqlx::query_scalar::<_, String>(sql).bind(KIND_PREFIX).bind(place.namespace()).bind(place.name());
        match timed(query.fetch_all(&self.log.database().pool)).await?.iter().find(|kind| reference.is_of(kind)) {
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
