//! An object's last version, with its computed status and its events.

use chrono::{DateTime, Utc};
use sqlx::AssertSqlSafe;

use super::family::{Families, Reports};
use super::state::READERS;
use super::versions::{self, COLUMNS, Row};
use crate::api::description::{ComputedStatus, Description, Happening, Phase};
use crate::api::state::{Found, Name, Selector, Version};
use crate::error::{Error, Result};
use crate::event::notices::SOURCE_RESET;
use crate::filter::ReadRights;
use crate::json::Json;
use crate::log::read::{event_of, timed};
use crate::postgres::Pool;
use crate::views::Views;

const MAX_EVENTS: i64 = 100;

/// The columns of a [`HappeningRow`], from a version `v` and its event `e`.
const CHANGE_COLUMNS: &str =
    "v.namespace, 'Normal' AS kind, e.type AS reason, 'resourceVersion ' || v.index AS message,
    e.actor AS reporter, 1 AS count, v.time AS first_time, v.time AS last_time";

#[derive(sqlx::FromRow)]
struct HappeningRow {
    namespace: String,
    #[sqlx(flatten)]
    happening: Happening,
}

pub async fn read(
    views: &Views,
    families: &Families,
    rights: &dyn ReadRights,
    selector: &Selector,
) -> Result<Description> {
    let pool = views.pool();
    versions::check(families, rights, selector)?;
    let head = versions::reach(views, families, selector, None).await?;
    let name = versions::resolve(pool, families, rights, selector, |family| family.describer().is_some()).await?;
    let Some(name) = &name else {
        let searched: Vec<_> = families.iter().rev().filter_map(|it| Some(it.describer()?.plural())).collect();
        return Err(versions::not_found(selector).about(format!("among {}", searched.join(" and "))));
    };
    let last: Option<Row> = newest_versions(pool, COLUMNS, name, 1).await?.pop();
    let last = last.ok_or_else(|| versions::not_found(selector))?;
    let owned = families.clone();
    let (Found { version, object }, status, reports) = READERS.run(move |_| examine(&owned, last)).await?;
    let ended_at = if version.deleted { Some(version.time) } else { reset_after(pool, &version).await? };
    let status = ended_at.map_or(status, ComputedStatus::deleted);
    let events = match reports {
        Some(reports) => {
            views.reach(families.named(&name.family).projection().as_slice(), Some(head)).await?;
            read_reports(pool, rights, name, reports).await?
        }
        None => newest_versions(pool, CHANGE_COLUMNS, name, MAX_EVENTS).await?,
    };
    Ok(Description { version, object, status, events: events.into_iter().map(|row| row.happening).collect() })
}

/// The object, how it is doing if it still exists, and where to find the reports about it.
fn examine(families: &Families, row: Row) -> Result<(Found, ComputedStatus, Option<Reports>)> {
    let found = row.into_found(families)?;
    let Version { name, time, .. } = &found.version;
    let object = found.object.json();
    let describer = families.named(&name.family).describer();
    let describer = describer.ok_or_else(|| Error::internal("the object's family describes nothing"))?;
    let (status, reports) = match object.too_large_to_type() {
        Some(limit) => {
            let message = format!("the object is not examined, since {limit}");
            (ComputedStatus { status: Phase::Unknown, message, since: *time }, describer.reports(Json::NULL))
        }
        None => (describer.status(object, *time), describer.reports(object)),
    };
    Ok((found, status, reports))
}

/// When the source's cluster was next found to be rebuilt, which ends all of its objects.
async fn reset_after(pool: &Pool, version: &Version) -> Result<Option<DateTime<Utc>>> {
    let sql = "SELECT min(time) FROM annals.projected_gaps WHERE source = $1 AND type = $2 AND position > $3";
    let query = sqlx::query_scalar(sql).bind(&version.name.source).bind(SOURCE_RESET);
    timed(query.bind(version.position.cast_signed()).fetch_one(pool)).await
}

/// The object's newest versions, oldest first. `columns` selects from a version `v` and its event `e`. The limit is
/// hidden from the planner for the reason that `steps.sql` gives.
async fn newest_versions<R>(pool: &Pool, columns: &str, name: &Name, limit: i64) -> Result<Vec<R>>
where
    R: for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow> + Send + Unpin,
{
    let sql = format!(
        "SELECT {columns}
         FROM (SELECT * FROM annals.projected_versions
               WHERE source = $1 AND topic = $2 AND key = $4 AND family = $5
                 AND annals.namespace_key(namespace) = annals.namespace_key($3)
               ORDER BY position DESC, ord DESC LIMIT (SELECT $6)) v
         JOIN {event} ORDER BY v.position, v.ord",
        event = event_of("v", "e")
    );
    let Name { source, topic, namespace, key, family } = name;
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(source).bind(topic).bind(namespace).bind(key);
    timed(query.bind(family).bind(limit).fetch_all(pool)).await
}

async fn read_reports(
    pool: &Pool,
    rights: &dyn ReadRights,
    name: &Name,
    reports: Reports,
) -> Result<Vec<HappeningRow>> {
    let Name { source, topic, namespace, key, family } = name;
    let query = sqlx::query_as(reports.sql).bind(source).bind(topic).bind(namespace).bind(key);
    // Postgres's text cannot hold a NUL.
    let query = query.bind(reports.uid.replace('\0', " ")).bind(MAX_EVENTS);
    let mut rows: Vec<HappeningRow> = timed(query.fetch_all(pool)).await?;
    rows.retain(|row| rights.may_read_object(family, source, reports.topic, &row.namespace));
    Ok(rows)
}
