//! Objects as they were at one moment.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::coverage::moment::Answer;
use super::coverage::redacted;
use super::family::Families;
use super::versions;
use super::walk::{Cutoff, LastVersion, Stop, Walk};
use crate::api::state::{Found, Moment, Name, Selector, State, Version, decode_next, encode_next};
use crate::api::warning;
use crate::error::Result;
use crate::event::{limits, notices};
use crate::filter::ReadRights;
use crate::filter::labels::LabelSelector;
use crate::json::Json;
use crate::log::prune::Past;
use crate::log::read::{event_of, timed};
use crate::postgres::Pool;
use crate::views::Views;
use crate::work::{Abandoned, Workers};

/// How many pages of objects one request searches for a match of its labels, before it answers with none and a `Next`.
const MAX_SEARCHED_PAGES: usize = 10;
/// The labels of one object that a selector sees. Kubernetes's largest object has room for fewer.
const MAX_LABELS: usize = 200_000;

/// They take objects out of their events, which takes a scan of each.
pub(super) static READERS: Workers = Workers::new(4);

/// Where a page ended, and how much of the log the first page saw.
#[derive(Serialize, Deserialize)]
struct Next(u64, Name);

/// The event of a version.
#[derive(sqlx::FromRow)]
struct EventRow {
    /// Its place among the versions that were asked for, from 1.
    number: i64,
    topic: String,
    r#type: String,
    payload: String,
}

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
    let time = if let Some(Moment::Time(time)) = at { Some(time) } else { None };
    let cutoff = Cutoff { position, time };
    let resets = resets(pool, cutoff).await?;
    let existing = |Stop { name, last, .. }| {
        // A cluster that was rebuilt has lost all of its objects.
        let last = last.filter(|it| !it.deleted && resets.get(&name.source).is_none_or(|epoch| it.epoch >= *epoch))?;
        versions::is_visible(&name, rights).then_some((name, last))
    };

    let mut walk = Walk::start(pool, families, selector, Some(cutoff), next.as_ref().map(|it| &it.1)).await?;
    let mut waiting = VecDeque::new();
    let mut state = State { objects: Vec::new(), next: None, warnings: Vec::new() };
    for _ in 0..MAX_SEARCHED_PAGES {
        while waiting.len() < limits::PAGE_OBJECTS
            && let Some(stops) = walk.next().await?
        {
            waiting.extend(stops.into_iter().filter_map(&existing));
        }
        let page = take_page(pool, &mut waiting).await?;
        // The cursor is no secret, and so must name an object that the reader may see.
        let is_full = page.len() == limits::PAGE_OBJECTS || !waiting.is_empty();
        state.next = page.last().filter(|_| is_full).map(|(name, ..)| encode_next(&Next(position, name.clone())));
        let families = families.clone();
        let labels = labels.cloned();
        let unwrapping = READERS.run(move |abandoned| {
            let objects = unwrap(page, &families, labels.as_ref(), abandoned)?;
            Ok((redacted::warnings(&objects), objects))
        });
        (state.warnings, state.objects) = unwrapping.await?;
        if !state.objects.is_empty() || !is_full {
            break;
        }
    }
    views.log().require_kept(None, Past::Position(position)).await?;
    if let Some(time) = time {
        views.log().require_kept(selector.source.as_deref(), Past::Time(time)).await?;
    }
    let found = state.objects.iter().map(|found| &found.version).collect();
    let answer = Answer { views, families, rights, selector, cutoff, is_past: at.is_some(), found };
    let warnings = warning::limited(answer.warnings().await?.into_iter().chain(state.warnings));
    Ok(State { warnings, ..state })
}

/// The epoch with which each source was last found to be rebuilt.
async fn resets(pool: &Pool, Cutoff { position, time }: Cutoff) -> Result<HashMap<String, i32>> {
    let sql = "SELECT source, max(epoch) FROM annals.projected_gaps
               WHERE type = $1 AND position <= $2 AND time <= coalesce($3, 'infinity') GROUP BY source";
    let query = sqlx::query_as(sql).bind(notices::SOURCE_RESET).bind(position.cast_signed()).bind(time);
    let rows: Vec<(String, i32)> = timed(query.fetch_all(pool)).await?;
    Ok(rows.into_iter().collect())
}

/// Versions with their events. An event is missing only if a prune has just taken it.
type Page = Vec<(Name, LastVersion, Option<EventRow>)>;

/// Takes as many of the waiting versions as a page holds. Postgres counts the bytes, so that it sends no more.
async fn take_page(pool: &Pool, waiting: &mut VecDeque<(Name, LastVersion)>) -> Result<Page> {
    if waiting.is_empty() {
        return Ok(Vec::new());
    }
    let sql = format!(
        "SELECT number, topic, type, payload FROM (
             SELECT number, e.topic, e.type, e.payload, sum(octet_length(e.payload)) OVER (ORDER BY number) AS total
             FROM unnest($1::bigint[], $2::int[]) WITH ORDINALITY v (position, ord, number) JOIN {event}
         ) it WHERE total - octet_length(payload) < $3 ORDER BY number",
        event = event_of("v", "e")
    );
    let wanted = waiting.iter().take(limits::PAGE_OBJECTS);
    let (positions, ords): (Vec<_>, Vec<_>) = wanted.map(|(_, last)| (last.position, last.ord)).unzip();
    let asked = positions.len();
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(positions).bind(ords).bind(limits::PAGE_BYTES as i64);
    let events: Vec<EventRow> = timed(query.fetch_all(pool)).await?;
    let taken = events.last().map_or(asked, |last| last.number as usize);
    let mut events = events.into_iter().peekable();
    let versions = waiting.drain(..taken).zip(1_i64..);
    Ok(versions.map(|((name, last), number)| (name, last, events.next_if(|it| it.number == number))).collect())
}

/// Takes the objects out of their events, and keeps those that have the labels.
fn unwrap(
    page: Page,
    families: &Families,
    labels: Option<&LabelSelector>,
    abandoned: &Abandoned,
) -> Result<Vec<Found>> {
    let mut objects = Vec::new();
    for (name, last, event) in page.into_iter().take_while(|_| !abandoned.is_set()) {
        let Some(EventRow { topic, r#type, payload, .. }) = event else { continue };
        let event = versions::stored_event(topic, r#type, payload)?;
        let object = families.named(&name.family).object(&event);
        if labels.is_none_or(|labels| has_labels(object, labels)) {
            let object = object.into();
            let position = last.position.cast_unsigned();
            let index = last.index.cast_unsigned();
            let version = Version { name, kind: event.kind, position, index, time: last.time, deleted: false };
            objects.push(Found { version, object });
        }
    }
    Ok(objects)
}

/// The labels are read once, since a selector may have thousands of requirements.
fn has_labels(object: Json<'_>, wanted: &LabelSelector) -> bool {
    let labels = object.get("metadata").and_then(|metadata| metadata.get("labels"));
    let labels: HashMap<_, _> = labels.into_iter().flat_map(Json::members).take(MAX_LABELS).collect();
    wanted.matches(|name| labels.get(name)?.as_str())
}
