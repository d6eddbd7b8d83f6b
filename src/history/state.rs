//! Objects as they were at one moment.

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::{Postgres, QueryBuilder};

use super::subject;
use crate::acl::rights::Rights;
use crate::api::state::{Found, Moment, Name, Selector, State, Version, decode_next, encode_next};
use crate::error::{Error, Result};
use crate::event::names::topics;
use crate::event::{Event, limits, notices};
use crate::filter::labels::LabelSelector;
use crate::json::payload::Payload;
use crate::log::prune::{self, Past};
use crate::log::read::timed;
use crate::postgres::Pool;
use crate::views;

/// Nomad's command line shows the first eight digits of these objects' ids.
const WITH_SHORT_IDS: [&str; 4] = [topics::ALLOCATION, topics::DEPLOYMENT, topics::EVALUATION, topics::NODE];
const SHORTEST_ID: usize = 4;

/// A row of `projected_versions` as `v`, with its event as `e`.
pub(super) const COLUMNS: &str =
    "v.source, v.topic, v.namespace, v.key, v.family, v.position, v.index, v.time, v.deleted,
    e.topic AS event_topic, e.type AS event_type, e.payload";

#[derive(sqlx::FromRow)]
pub(super) struct Row {
    #[sqlx(flatten)]
    name: Name,
    #[sqlx(try_from = "i64")]
    pub position: u64,
    #[sqlx(try_from = "i64")]
    index: u64,
    time: DateTime<Utc>,
    deleted: bool,
    event_topic: String,
    event_type: String,
    pub payload: String,
}

impl Row {
    /// As much of it as says what the object is.
    pub fn event(&self) -> Result<Event> {
        event(&self.event_topic, &self.event_type, self.payload.clone())
    }

    pub fn into_found(self) -> Result<Found> {
        let Self { name, position, index, time, deleted, event_topic, event_type, payload } = self;
        let object = subject::object(&event(&event_topic, &event_type, payload)?).into();
        Ok(Found { version: Version { name, kind: event_type, position, index, time, deleted }, object })
    }
}

pub(super) fn event(topic: &str, kind: &str, payload: String) -> Result<Event> {
    Ok(Event::new(topic, kind, "").with_payload(Payload::from_stored(payload)?))
}

/// Where a page ended, and how much of the log the first page saw.
#[derive(Serialize, Deserialize)]
struct Next(u64, Name);

pub async fn read(
    pool: &Pool,
    rights: &Rights,
    selector: &Selector,
    at: Option<Moment>,
    labels: Option<&LabelSelector>,
    next: Option<&str>,
) -> Result<State> {
    rights.require_kind(selector.topic()?, selector.namespace.as_deref())?;
    let next: Option<Next> = next.map(decode_next).transpose()?;
    let position = match (&next, at) {
        (Some(Next(position, _)), _) => Some(*position),
        (None, Some(Moment::Position(position))) => Some(position),
        _ => None,
    };
    let position = views::reach(pool, position).await?;
    let mut after = next.map(|Next(_, name)| name);
    loop {
        let (mut objects, is_full) = page(pool, selector, position, at, after.as_ref()).await?;
        prune::require_kept(pool, None, Past::Position(position)).await?;
        if let Some(Moment::Time(time)) = at {
            prune::require_kept(pool, selector.source.as_deref(), Past::Time(time)).await?;
        }
        after = objects.last().map(|last| last.version.name.clone());
        objects.retain(|it| it.version.name.is_seen_by(rights) && labels.is_none_or(|labels| has_labels(it, labels)));
        // The cursor is no secret, and so must name an object that the reader has been shown.
        if !objects.is_empty() || !is_full {
            let next =
                objects.last().filter(|_| is_full).map(|last| encode_next(&Next(position, last.version.name.clone())));
            return Ok(State { objects, next });
        }
    }
}

fn has_labels(found: &Found, wanted: &LabelSelector) -> bool {
    let labels = found.object.json().get("metadata").and_then(|metadata| metadata.get("labels"));
    wanted.matches(|name| labels?.get(name)?.as_str())
}

/// Also says whether there may be more.
async fn page(
    pool: &Pool,
    selector: &Selector,
    position: u64,
    at: Option<Moment>,
    after: Option<&Name>,
) -> Result<(Vec<Found>, bool)> {
    let mut query = QueryBuilder::new(format!(
        "SELECT {COLUMNS} FROM (SELECT * FROM (
             SELECT DISTINCT ON (key, source, namespace, family) * FROM annals.projected_versions WHERE position <= "
    ));
    query.push_bind(position.cast_signed());
    select(&mut query, selector)?;
    if let Some(Moment::Time(time)) = at {
        query.push(" AND time <= ").push_bind(time);
    }
    if let Some(Name { key, source, namespace, family, .. }) = after {
        query.push(" AND key >= ").push_bind(key).push(" AND (key, source, namespace, family) > (");
        query
            .separated(", ")
            .push_bind(key)
            .push_bind(source)
            .push_bind(namespace)
            .push_bind(family)
            .push_unseparated(")");
    }
    query.push(" ORDER BY key, source, namespace, family, position DESC, ord DESC) latest WHERE NOT deleted");
    // Nothing outlives its cluster.
    query.push(" AND NOT EXISTS (SELECT FROM annals.projected_gaps g WHERE g.source = latest.source AND g.epoch > latest.epoch");
    query
        .push(" AND g.type = ")
        .push_bind(notices::SOURCE_RESET)
        .push(" AND g.position <= ")
        .push_bind(position.cast_signed());
    if let Some(Moment::Time(time)) = at {
        query.push(" AND g.time <= ").push_bind(time);
    }
    query.push(") ORDER BY key, source, namespace, family LIMIT ");
    query.push_bind(limits::PAGE_OBJECTS as i64).push(
        ") v JOIN LATERAL (SELECT * FROM annals.at_hand() WHERE position = v.position AND ord = v.ord LIMIT 1) e ON true
         ORDER BY v.key, v.source, v.namespace, v.family",
    );

    let (mut objects, mut bytes) = (Vec::new(), 0);
    timed(async {
        let mut rows = query.build_query_as::<Row>().fetch(pool);
        while bytes < limits::PAGE_BYTES
            && let Some(row) = rows.try_next().await?
        {
            bytes += row.payload.len();
            objects.push(row.into_found()?);
        }
        Ok::<_, Error>(())
    })
    .await?;
    let is_full = bytes >= limits::PAGE_BYTES || objects.len() == limits::PAGE_OBJECTS;
    Ok((objects, is_full))
}

/// Adds the conditions on `projected_versions` that the selector means.
pub(super) fn select(query: &mut QueryBuilder<Postgres>, selector: &Selector) -> Result<()> {
    let topic = selector.topic()?;
    query.push(" AND topic = ").push_bind(topic);
    match selector.key.as_deref() {
        Some(start) if WITH_SHORT_IDS.contains(&topic) && is_short_id(start) => {
            query.push(" AND key >= ").push_bind(start).push(" AND key < ").push_bind(format!("{start}g"));
            query.push(" AND (key = ").push_bind(start).push(" OR key LIKE '________-____-____-____-____________')");
        }
        Some(name) if topic == topics::NODE => {
            query.push(" AND key = ANY (ARRAY(SELECT id FROM annals.projected_nodes WHERE name = ").push_bind(name);
            query.push(") || ").push_bind(name).push(")");
        }
        Some(key) => _ = query.push(" AND key = ").push_bind(key),
        None => {}
    }
    if let Some(source) = &selector.source {
        query.push(" AND source = ").push_bind(source);
    }
    if let Some(family) = selector.family {
        query.push(" AND family = ").push_bind(family);
    }
    if let Some(namespace) = &selector.namespace {
        query.push(" AND namespace IN ('', ").push_bind(namespace).push(")");
    }
    Ok(())
}

fn is_short_id(key: &str) -> bool {
    key.len() >= SHORTEST_ID && key.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}
