//! What the recording holds of a Kubernetes cluster, for comparing with a list from the cluster itself.

use std::collections::HashMap;

use super::group;
use super::record::Type;
use crate::error::Result;
use crate::json::payload::Payload;
use crate::log::read::timed;
use crate::postgres::Pool;

/// An object's last recorded version.
#[derive(sqlx::FromRow)]
pub struct Known {
    uid: String,
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// Of an Event's repeats.
    pub count: i32,
}

pub struct Inventory<'a> {
    pub pool: &'a Pool,
    pub source: &'a str,
    pub epoch: u32,
}

impl Inventory<'_> {
    /// The objects of a type that have not been seen to go, by uid. Events never are, so use [`events`](Self::events).
    pub async fn existing(&self, of: &Type) -> Result<HashMap<String, Known>> {
        let sql = "SELECT uid, namespace, name, resource_version, 0 AS count FROM annals.projected_kubernetes_objects
                   WHERE source = $1 AND epoch = $2 AND kind = $3 AND deleted_at IS NULL
                     AND coalesce(substring(api_version FROM '^(.*)/'), '') = $4";
        let query = sqlx::query_as(sql).bind(self.source).bind(self.epoch.cast_signed()).bind(&of.kind);
        timed(query.bind(group(&of.api_version)).fetch_all(self.pool)).await.map(by_uid)
    }

    pub async fn events(&self, uids: &[&str]) -> Result<HashMap<String, Known>> {
        let sql = "SELECT uid, namespace, name, resource_version, count FROM annals.projected_kubernetes_events
                   WHERE source = $1 AND epoch = $2 AND uid = ANY ($3)";
        let query = sqlx::query_as(sql).bind(self.source).bind(self.epoch.cast_signed()).bind(uids);
        timed(query.fetch_all(self.pool)).await.map(by_uid)
    }

    pub async fn last_state(&self, uid: &str) -> Result<Payload> {
        let sql = "SELECT payload FROM annals.projected_kubernetes_objects it
                   JOIN LATERAL (SELECT payload FROM annals.at_hand() WHERE position = it.position AND ord = it.ord LIMIT 1) e ON true
                   WHERE source = $1 AND epoch = $2 AND uid = $3";
        let query = sqlx::query_scalar(sql).bind(self.source).bind(self.epoch.cast_signed()).bind(uid);
        Payload::from_stored(timed(query.fetch_one(self.pool)).await?)
    }
}

fn by_uid(rows: Vec<Known>) -> HashMap<String, Known> {
    rows.into_iter().map(|row| (row.uid.clone(), row)).collect()
}
