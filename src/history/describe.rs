//! An object's last version, with its computed status and its events.

use chrono::{DateTime, Utc};
use sqlx::AssertSqlSafe;

use super::state::{COLUMNS, Row};
use super::steps;
use super::subject::Family;
use crate::acl::rights::Rights;
use crate::api::description::{Description, Happening};
use crate::api::state::{Found, Name, Selector, Version};
use crate::error::Result;
use crate::event::notices::SOURCE_RESET;
use crate::kubernetes::EVENT;
use crate::kubernetes::object::Object;
use crate::kubernetes::status::ComputedStatus;
use crate::log::read::timed;
use crate::postgres::Pool;
use crate::views;

const MAX_EVENTS: i64 = 100;

/// The versions of the object `$1` to `$5`, newest first, and at most `$6`.
const VERSIONS: &str = "
    FROM (SELECT * FROM annals.projected_versions
          WHERE source = $1 AND topic = $2 AND namespace = $3 AND key = $4 AND family = $5
          ORDER BY position DESC, ord DESC LIMIT $6) v
    JOIN LATERAL (SELECT * FROM annals.at_hand() WHERE position = v.position AND ord = v.ord LIMIT 1) e ON true
    ORDER BY v.position, v.ord";
const CHANGES: &str = "SELECT 'Normal' AS kind, e.type AS reason, 'resourceVersion ' || v.index AS message,
                              e.actor AS reporter, 1 AS count, v.time AS first_time, v.time AS last_time";
/// Those of an earlier object of the same name have another uid. A kubelet gives its Node's name as that.
const EVENTS: &str = "
    SELECT * FROM (
        SELECT namespace, type AS kind, reason, left(message, 4096) AS message, reporter, count, first_time, last_time, position
        FROM annals.projected_kubernetes_events
        WHERE source = $1 AND object_kind = $2 AND $3 IN ('', namespace) AND object_name = $4 AND object_uid IN ($5, $4, '')
        ORDER BY last_time DESC, position DESC LIMIT $6
    ) newest ORDER BY last_time, position";

#[derive(sqlx::FromRow)]
struct Reported {
    namespace: String,
    #[sqlx(flatten)]
    event: Happening,
}

pub async fn read(pool: &Pool, rights: &Rights, selector: &Selector) -> Result<Description> {
    rights.require_kind(selector.topic()?, selector.namespace.as_deref())?;
    views::reach(pool, None).await?;
    let name = steps::resolve(pool, rights, selector, &[Family::Kubernetes, Family::Resource]).await?;
    let last: Vec<Row> = versions(pool, &format!("SELECT {COLUMNS}"), &name, 1).await?;
    let Found { version, object } = last.into_iter().next().ok_or_else(|| steps::unknown(selector))?.into_found()?;
    let parts = Object::read(object.json()).unwrap_or_default();
    let ended_at = if version.deleted { Some(version.time) } else { reset_after(pool, &version).await? };
    let status = ended_at.map_or_else(|| ComputedStatus::of(&parts, version.time), ComputedStatus::deleted);
    let events = match name.family {
        Family::Resource => versions(pool, CHANGES, &name, MAX_EVENTS).await?,
        _ => reported(pool, rights, &name, &parts.metadata.uid).await?,
    };
    Ok(Description { version, object, status, events })
}

/// When its cluster was found to be rebuilt, which nothing outlives.
async fn reset_after(pool: &Pool, version: &Version) -> Result<Option<DateTime<Utc>>> {
    let sql = "SELECT min(time) FROM annals.projected_gaps WHERE source = $1 AND type = $2 AND position > $3";
    let query = sqlx::query_scalar(sql).bind(&version.name.source).bind(SOURCE_RESET);
    timed(query.bind(version.position.cast_signed()).fetch_one(pool)).await
}

async fn versions<R>(pool: &Pool, select: &str, name: &Name, most: i64) -> Result<Vec<R>>
where
    R: for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow> + Send + Unpin,
{
    let Name { source, topic, namespace, key, family } = name;
    let query = sqlx::query_as(AssertSqlSafe(format!("{select} {VERSIONS}"))).bind(source).bind(topic).bind(namespace);
    timed(query.bind(key).bind(family).bind(most).fetch_all(pool)).await
}

async fn reported(pool: &Pool, rights: &Rights, name: &Name, uid: &str) -> Result<Vec<Happening>> {
    let Name { source, topic, namespace, key, family } = name;
    let query = sqlx::query_as(EVENTS).bind(source).bind(topic).bind(namespace).bind(key).bind(uid.replace('\0', " "));
    let rows: Vec<Reported> = timed(query.bind(MAX_EVENTS).fetch_all(pool)).await?;
    let seen = rows.into_iter().filter(|row| rights.may_read_in(*family, source, EVENT, &row.namespace));
    Ok(seen.map(|row| row.event).collect())
}
