//! What the recording holds of one kind of a cluster, for comparing with a list from the cluster itself.
//!
//! It never waits for the projection. It reads the projection's rows, and lays over them the events that the
//! projection has yet to apply.

use std::collections::HashMap;

use sqlx::AssertSqlSafe;

use super::family::Kubernetes;
use super::object::Object;
use super::occurrence::Occurrence;
use super::record::Type;
use super::{group, is_event};
use crate::error::Result;
use crate::filter::Filter;
use crate::filter::query::TopicFilter;
use crate::history::family::Family;
use crate::json::payload::Payload;
use crate::log::read::{event_of, timed};
use crate::views::{LaggingTables, Logged};

/// An object's last recorded version.
#[derive(Clone, sqlx::FromRow)]
pub struct Known {
    uid: String,
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// How often an Event has repeated.
    pub count: i32,
    position: i64,
    ord: i32,
}

pub struct Inventory<'a> {
    tables: &'a LaggingTables,
    source: &'a str,
    epoch: u32,
    of: &'a Type,
    /// The only one that is compared, if not all are.
    namespace: Option<&'a str>,
    /// The versions that the projection may lack, by uid. `None` is a deletion.
    recent: HashMap<String, Option<Known>>,
}

impl<'a> Inventory<'a> {
    pub async fn read(
        tables: &'a LaggingTables,
        source: &'a str,
        epoch: u32,
        of: &'a Type,
        namespace: Option<&'a str>,
    ) -> Result<Self> {
        let topics = vec![TopicFilter { topic: Some(of.kind.clone()), key: None }];
        let filter = Filter {
            source: Some(source.to_owned()),
            topics,
            namespace: namespace.map(str::to_owned),
            ..Filter::default()
        };
        let mut backlog = tables.backlog(filter).await?;
        let mut inventory = Self { tables, source, epoch, of, namespace, recent: HashMap::new() };
        while backlog.ended().is_none() {
            Logged::all(&Box::pin(backlog.next_batches()).await?).for_each(|at| inventory.add(at));
        }
        Ok(inventory)
    }

    fn add(&mut self, Logged { batch, ord, event }: Logged<'_>) {
        let json = event.payload.json();
        let Some(object) = Object::read(json).ok().filter(|_| batch.epoch == self.epoch && Kubernetes.owns(event))
        else {
            return;
        };
        let is_wanted = match self.holds_events() {
            true => object.is_event(),
            false => group(&object.api_version) == group(&self.of.api_version),
        };
        let known = Known {
            count: if object.is_event() { Occurrence::read(json).count() } else { 0 },
            uid: object.metadata.uid,
            namespace: event.namespace.clone(),
            name: event.key.clone(),
            resource_version: object.metadata.resource_version,
            position: batch.position.cast_signed(),
            ord: ord as i32,
        };
        if is_wanted {
            let exists = self.holds_events() || !Kubernetes.is_deletion(event);
            self.recent.insert(known.uid.clone(), exists.then_some(known));
        }
    }

    fn holds_events(&self) -> bool {
        is_event(&self.of.api_version, &self.of.kind)
    }

    /// The objects that have not been seen to go, by uid. The end of an Event is never recorded, so for those it
    /// returns none: use [`events`](Self::events).
    pub async fn existing(&self) -> Result<HashMap<String, Known>> {
        if self.holds_events() {
            return Ok(HashMap::new());
        }
        let sql = "SELECT uid, namespace, name, resource_version, 0 AS count, position, ord
                   FROM annals.projected_kubernetes_objects
                   WHERE source = $1 AND epoch = $2 AND kind = $3 AND deleted_at IS NULL
                       AND coalesce(substring(api_version FROM '^(.*)/'), '') = $4 AND namespace = coalesce($5, namespace)";
        let query = sqlx::query_as(sql).bind(self.source).bind(self.epoch.cast_signed()).bind(&self.of.kind);
        let query = query.bind(group(&self.of.api_version)).bind(self.namespace);
        let rows = timed(query.fetch_all(self.tables.pool())).await?;
        Ok(self.overlay(rows, self.recent.keys().map(String::as_str)))
    }

    /// Those of these Events that are recorded, by uid.
    pub async fn events(&self, uids: &[&str]) -> Result<HashMap<String, Known>> {
        let sql = "SELECT uid, namespace, name, resource_version, count, position, 0 AS ord
                   FROM annals.projected_kubernetes_events WHERE source = $1 AND epoch = $2 AND uid = ANY ($3)";
        let query = sqlx::query_as(sql).bind(self.source).bind(self.epoch.cast_signed()).bind(uids);
        Ok(self.overlay(timed(query.fetch_all(self.tables.pool())).await?, uids.iter().copied()))
    }

    /// The object as that version has it.
    pub async fn last_state(&self, known: &Known) -> Result<Payload> {
        let sql = format!("SELECT payload FROM (VALUES ($1, $2)) it (position, ord) JOIN {}", event_of("it", "e"));
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(known.position).bind(known.ord);
        Payload::from_stored_or_jsonb(timed(query.fetch_one(self.tables.pool())).await?)
    }

    /// The rows by uid, with the recent versions of these uids in their place.
    fn overlay<'u>(&self, rows: Vec<Known>, uids: impl Iterator<Item = &'u str>) -> HashMap<String, Known> {
        let mut known: HashMap<_, _> = rows.into_iter().map(|row| (row.uid.clone(), row)).collect();
        for (uid, recent) in uids.filter_map(|uid| self.recent.get_key_value(uid)) {
            match recent {
                Some(recent) => known.insert(uid.clone(), recent.clone()),
                None => known.remove(uid),
            };
        }
        known
    }
}
