//! An object's last version up to a moment, with its computed status and its events.

use chrono::{DateTime, Utc};
use sqlx::AssertSqlSafe;

use super::contents::{Markers, Page, READERS};
use super::coverage::moment::Answer;
use super::family::{Describer, Families, Family, Reports};
use super::state;
use super::versions::{self, Among, COLUMNS, Row};
use super::walk::Cutoff;
use crate::api::description::{ComputedStatus, Description, Happening, Phase};
use crate::api::state::{Found, Moment, Name, Selector, Version, family_names};
use crate::api::warning::{self, WarningCode};
use crate::error::{Error, ErrorKind, Result};
use crate::event::notices::SOURCE_RESET;
use crate::filter::ReadRights;
use crate::filter::objects::ObjectFilter;
use crate::json::Json;
use crate::log::read::{event_of, timed};
use crate::postgres::Pool;
use crate::views::{ERASED_WORDS, Views};

const MAX_EVENTS: i64 = 100;
const ANY_VERSION: &str = "true";

#[derive(sqlx::FromRow)]
struct HappeningRow {
    topic: String,
    namespace: String,
    /// Given if the report is an object of its own.
    key: Option<String>,
    #[sqlx(flatten)]
    happening: Happening,
}

pub async fn read(
    views: &Views,
    families: &Families,
    rights: &dyn ReadRights,
    selector: &Selector,
    at: Option<Moment>,
) -> Result<Description> {
    let pool = views.pool();
    versions::check(families, rights, selector)?;
    let position = versions::reach(views, families, selector, at.and_then(Moment::position)).await?;
    let cutoff = Cutoff { position, time: at.and_then(Moment::time) };
    let answer = Answer { cutoff, is_past: at.is_some(), ..Answer::now(views, families, rights, selector, position) };
    let Some(name) = &resolve(pool, families, rights, selector).await? else { return Err(answer.not_found().await?) };
    let last = newest_versions::<Row>(pool, COLUMNS, name, cutoff, ANY_VERSION, 1).await?.pop();
    state::require_kept(views, Some(&name.source), cutoff).await?;
    let Some(last) = last else {
        let message = format!("{} was first recorded after that moment", versions::topic_and_key(selector));
        return Err(if at.is_some() { Error::new(ErrorKind::NotFound, message) } else { answer.not_found().await? });
    };
    let describer = describer_of(families, name)?;
    let alive = match last.deleted && !describer.deletions_hold_the_object() {
        true => newest_versions(pool, COLUMNS, name, cutoff, "NOT deleted", 1).await?.pop(),
        false => None,
    };
    let owned = families.clone();
    let (Found { version, object }, status, reports) = READERS.run(move |_| examine(&owned, last, alive)).await?;

    let mut warnings = Answer { found: vec![&version], ..answer }.warnings().await?;
    warnings.extend(versions::warn_if_erased(&version));
    let warnings = warning::limited(warnings);
    let unrecorded = warnings.iter().find(|warning| warning.code == WarningCode::KindNotRecorded);
    let ended_at = if version.deleted { Some(version.time) } else { reset_after(pool, &version, cutoff).await? };
    let status = match (ended_at, unrecorded) {
        (Some(time), _) => ComputedStatus::deleted(time),
        (None, Some(warning)) => ComputedStatus::new(Phase::Unknown, warning.message.clone(), version.time),
        (None, None) => status,
    };
    let events = match reports {
        Some(reports) => {
            views.reach(families.named(&name.family).projection().as_slice(), Some(position)).await?;
            let until = match at {
                Some(Moment::Position(position)) => views.log().time_at(position).await?,
                _ => cutoff.time,
            };
            let rows = read_reports(pool, rights, name, reports, until).await?;
            if at.is_some() { as_they_were(pool, families, name, cutoff, rows).await? } else { rows }
        }
        None => newest_versions(pool, &change_columns(describer), name, cutoff, ANY_VERSION, MAX_EVENTS).await?,
    };
    let events = events.into_iter().map(|row| row.happening).collect();
    Ok(Description { version, object, status, events, warnings })
}

/// An object of the family `plain` is meant only if no other has the name, so that Nomad's `Job web` does not make
/// Kubernetes's ambiguous.
async fn resolve(
    pool: &Pool,
    families: &Families,
    rights: &dyn ReadRights,
    selector: &Selector,
) -> Result<Option<Name>> {
    let is_preferred = |family: &dyn Family| family.describer().is_some() && family.name() != family_names::PLAIN;
    match versions::resolve(pool, families, rights, selector, is_preferred).await? {
        None => versions::resolve(pool, families, rights, selector, |family| family.describer().is_some()).await,
        name => Ok(name),
    }
}

fn describer_of<'a>(families: &'a Families, name: &Name) -> Result<&'a dyn Describer> {
    families.named(&name.family).describer().ok_or_else(|| Error::internal("the object's family describes nothing"))
}

/// The columns of a [`HappeningRow`], from a version `v` and its event `e`.
fn change_columns(describer: &dyn Describer) -> String {
    format!(
        "v.topic, v.namespace, NULL::text AS key, 'Normal' AS kind, e.type AS reason, '{} ' || v.index AS message,
         e.actor AS reporter, 1 AS count, v.time AS first_time, v.time AS last_time",
        describer.index_name()
    )
}

/// The object, how it is doing if it still exists, and where to find the reports about it. If `alive` is given, the
/// object is taken from that version.
fn examine(families: &Families, last: Row, alive: Option<Row>) -> Result<(Found, ComputedStatus, Option<Reports>)> {
    let mut found = last.into_found(families)?;
    if let Some(alive) = alive {
        found.object = alive.into_found(families)?.object;
    }
    let Version { name, time, erased, .. } = &found.version;
    let object = found.object.json();
    let describer = describer_of(families, name)?;
    let hindrance =
        if *erased { Some(ERASED_WORDS.to_owned()) } else { object.too_large_to_type().map(|it| it.to_string()) };
    let (status, reports) = match hindrance {
        Some(hindrance) => {
            let message = format!("the object is not examined, since {hindrance}");
            (ComputedStatus::new(Phase::Unknown, message, *time), describer.reports(Json::NULL))
        }
        None => (describer.status(object, *time), describer.reports(object)),
    };
    Ok((found, status, reports))
}

/// When the source's cluster was next found to be rebuilt, which ends all of its objects.
async fn reset_after(pool: &Pool, version: &Version, cutoff: Cutoff) -> Result<Option<DateTime<Utc>>> {
    let sql = "SELECT min(time) FROM annals.projected_gaps
               WHERE source = $1 AND type = $2 AND position > $3 AND position <= $4 AND time <= coalesce($5, 'infinity')";
    let query = sqlx::query_scalar(sql).bind(&version.name.source).bind(SOURCE_RESET);
    let query = query.bind(version.position.cast_signed()).bind(cutoff.position.cast_signed()).bind(cutoff.time);
    timed(query.fetch_one(pool)).await
}

/// The object's newest versions within the cutoff for which `condition` holds, oldest first. `columns` selects from a version `v` and its
/// event `e`. The limit is hidden from the planner for the reason that `steps.sql` gives.
async fn newest_versions<R>(
    pool: &Pool,
    columns: &str,
    name: &Name,
    cutoff: Cutoff,
    condition: &str,
    limit: i64,
) -> Result<Vec<R>>
where
    R: for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow> + Send + Unpin,
{
    let sql = format!(
        "SELECT {columns}
         FROM (SELECT * FROM annals.projected_versions
               WHERE source = $1 AND topic = $2 AND key = $4 AND family = $5 AND {condition}
                 AND annals.namespace_key(namespace) = annals.namespace_key($3)
                 AND position <= $7 AND time <= coalesce($8, 'infinity')
               ORDER BY position DESC, ord DESC LIMIT (SELECT $6)) v
         JOIN {event} ORDER BY v.position, v.ord",
        event = event_of("v", "e")
    );
    let Name { source, topic, namespace, key, .. } = name;
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(source).bind(topic).bind(namespace).bind(key);
    let query = query.bind(name.stored_family()).bind(limit).bind(cutoff.position.cast_signed()).bind(cutoff.time);
    timed(query.fetch_all(pool)).await
}

async fn read_reports(
    pool: &Pool,
    rights: &dyn ReadRights,
    name: &Name,
    reports: Reports,
    until: Option<DateTime<Utc>>,
) -> Result<Vec<HappeningRow>> {
    let Name { source, topic, namespace, key, family, .. } = name;
    let query = sqlx::query_as(reports.sql).bind(source).bind(topic).bind(namespace).bind(key);
    // Postgres's text cannot hold a NUL.
    let query = query.bind(reports.uid.replace('\0', " ")).bind(MAX_EVENTS).bind(until);
    let mut rows: Vec<HappeningRow> = timed(query.fetch_all(pool)).await?;
    rows.retain(|row| rights.may_read_object(family, source, &row.topic, &row.namespace));
    Ok(rows)
}

/// Puts what each report said at the moment in the place of what it said last, and leaves out those that came later.
async fn as_they_were(
    pool: &Pool,
    families: &Families,
    about: &Name,
    cutoff: Cutoff,
    rows: Vec<HappeningRow>,
) -> Result<Vec<HappeningRow>> {
    let describer = describer_of(families, about)?;
    let (objects, mut rows): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.key.is_some());
    let name = |HappeningRow { topic, namespace, key, .. }| {
        Name::from_stored(about.source.clone(), &about.family, topic, namespace, key.unwrap_or_default())
    };
    let mut waiting =
        versions::last_of(pool, objects.into_iter().map(name).collect(), cutoff, Among::All).await?.into();
    let page = Page::take(pool, &mut waiting, usize::MAX).await?;
    for Found { version, object } in page.into_objects(families, &ObjectFilter::default(), Markers::Bare).await? {
        let Name { topic, namespace, .. } = version.name;
        let report = object.json().too_large_to_type().is_none().then(|| describer.report(object.json())).flatten();
        rows.extend(report.map(|happening| HappeningRow { topic, namespace, key: None, happening }));
    }
    rows.sort_by_key(|row| row.happening.last_time);
    Ok(rows)
}
