//! Objects as they were at one moment.

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::QueryBuilder;

use super::family::Families;
use super::versions::{self, COLUMNS, Row};
use crate::api::state::{Found, Moment, Name, Selector, State, decode_next, encode_next};
use crate::error::{Error, Result};
use crate::event::{limits, notices};
use crate::filter::ReadRights;
use crate::filter::labels::LabelSelector;
use crate::log::prune::Past;
use crate::log::read::{event_of, timed};
use crate::postgres::Pool;
use crate::views::Views;

/// Where a page ended, and how much of the log the first page saw.
#[derive(Serialize, Deserialize)]
struct Next(u64, Name);

pub async fn read(
    views: &Views,
    families: &Families,
    rights: &dyn ReadRights,
    selector: &Selector,
    at: Option<Moment>,
    labels: Option<&LabelSelector>,
    next: Option<&str>,
) -> Result<State> {
    let pool = views.pool();
    versions::check(families, rights, selector)?;
    let next: Option<Next> = next.map(decode_next).transpose()?;
    let position = match (&next, at) {
        (Some(Next(position, _)), _) => Some(*position),
        (None, Some(Moment::Position(position))) => Some(position),
        _ => None,
    };
    let position = versions::reach(views, families, selector, position).await?;
    let mut after = next.map(|Next(_, name)| name);
    loop {
        let (mut objects, is_full) = page(pool, families, selector, position, at, after.as_ref()).await?;
        views.log().require_kept(None, Past::Position(position)).await?;
        if let Some(Moment::Time(time)) = at {
            views.log().require_kept(selector.source.as_deref(), Past::Time(time)).await?;
        }
        after = objects.last().map(|last| last.version.name.clone());
        objects.retain(|it| {
            versions::is_visible(&it.version.name, rights) && labels.is_none_or(|labels| has_labels(it, labels))
        });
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

/// Returns a page of objects, and whether there may be more.
async fn page(
    pool: &Pool,
    families: &Families,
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
    versions::select(&mut query, families, selector)?;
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
    // A cluster that was rebuilt has lost all of its objects.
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
    query.push_bind(limits::PAGE_OBJECTS as i64);
    query.push(") v JOIN ").push(event_of("v", "e")).push(" ORDER BY v.key, v.source, v.namespace, v.family");

    let mut objects = Vec::new();
    let mut bytes = 0;
    timed(async {
        let mut rows = query.build_query_as::<Row>().fetch(pool);
        while bytes < limits::PAGE_BYTES
            && let Some(row) = rows.try_next().await?
        {
            bytes += row.payload.len();
            objects.push(row.into_found(families)?);
        }
        Ok::<_, Error>(())
    })
    .await?;
    let is_full = bytes >= limits::PAGE_BYTES || objects.len() == limits::PAGE_OBJECTS;
    Ok((objects, is_full))
}
