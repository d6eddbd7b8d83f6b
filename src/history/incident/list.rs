//! `annals changes`: what somebody did, in one timeline.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::rows::{self, ACTOR, CHANGES, IS_FOLDED, Row};
use super::{Asked, IN_PLACE, Time};
use crate::api::changes::{Change, Changes};
use crate::api::state::{decode_next, encode_next};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::event::limits::PAGE_BYTES;
use crate::filter::Mark;
use crate::filter::expression::Expression;
use crate::json::payload::Payload;
use crate::log::read::scan::Order;
use crate::log::read::{event_of, timed};
use crate::work::Workers;

pub const MAX_CHANGES: usize = 1000;
/// How many rows one query takes. With the largest edits, they are about a page.
const ROWS: usize = 500;
/// With an expression, each row comes with its event.
const ROWS_WITH_EVENTS: usize = 20;
/// How many queries one request makes in search of matches, before it answers with a `Next`.
const MAX_QUERIES: usize = 40;

/// The first change after `$1` whose actor or cause may yet arrive. By default an API server sends its audit log at
/// least every 30 s.
const FIRST_UNSETTLED: &str = "
    SELECT min(position) FROM annals.projected_changes c
    WHERE position > $1 AND time > now() - interval '1 min' AND NOT annals.is_folded(origin, agent, cause)
      AND (recorded_at > now() - interval '1 s'
           OR recorded_at > now() - interval '35 s' AND address IS NOT NULL AND agent IS NULL
              AND EXISTS (SELECT FROM annals.projected_requests WHERE source = c.source AND received > now() - interval '1 day'))";

/// Counts what is folded under each change in `$1` and `$2`, until its object's next. An echo can be recorded a moment
/// before its cause.
const FOLLOWERS: &str = "
    SELECT (SELECT count(*) FROM (
        SELECT FROM annals.projected_changes
        WHERE coalesce(cause, root) = it.object AND annals.is_folded(origin, agent, cause) AND object <> it.object
          AND time >= it.time - interval '100 ms' AND time < least(it.time + interval '15 min', next.time - interval '100 ms')
        LIMIT 1000) folded)
    FROM unnest($1::uuid[], $2::timestamptz[]) WITH ORDINALITY it (object, time, number) LEFT JOIN LATERAL (
        SELECT time FROM annals.projected_changes
        WHERE object = it.object AND time > it.time AND time < it.time + interval '15 min'
          AND annals.is_folded(origin, agent, cause) IS NOT TRUE
        ORDER BY time LIMIT 1
    ) next ON true ORDER BY number";

static MATCHERS: Workers = Workers::new(2);

pub struct Paging {
    /// Also the folded ones.
    pub all: bool,
    pub actor: Option<String>,
    /// Only those above this position.
    pub after: u64,
    /// Whether to end before the first change whose actor may yet arrive.
    pub is_settled: bool,
    pub order: Order,
    pub limit: usize,
    pub next: Option<String>,
}

/// How much of the log the first page saw, and where the last ended.
#[derive(Serialize, Deserialize)]
struct Next(u64, Place);

type Place = (Time, u64, i32);

#[derive(sqlx::FromRow)]
struct Found {
    #[sqlx(flatten)]
    row: Row,
    /// The event, if the filter has an expression.
    #[sqlx(default)]
    event: Option<String>,
    #[sqlx(default)]
    payload: Option<String>,
}

pub async fn read(asked: Asked<'_>, paging: &Paging) -> Result<Changes> {
    let changes = find(asked, paging).await?;
    Ok(if paging.next.is_none() { Changes { warnings: asked.warnings().await?, ..changes } } else { changes })
}

/// Like [`read`], without the warnings.
pub async fn find(asked: Asked<'_>, paging: &Paging) -> Result<Changes> {
    let next: Option<Next> = paging.next.as_deref().map(decode_next).transpose()?;
    let (through, mut place) = match next {
        Some(Next(through, place)) => (through, Some(place)),
        None => (through(asked, paging).await?, None),
    };
    let mut rows = Vec::new();
    let mut bytes = 0;
    for _ in 0..MAX_QUERIES {
        let most = if asked.filter.expression.is_some() { ROWS_WITH_EVENTS } else { ROWS };
        let found = fetch(asked, paging, through, place, most).await?;
        let end = found.last().filter(|_| found.len() == most).map(|it| place_of(&it.row));
        let mut passed = passing(asked, found).await?.into_iter();
        while rows.len() < paging.limit
            && bytes < PAGE_BYTES
            && let Some(row) = passed.next()
        {
            bytes += row.edits.len();
            rows.push(row);
        }
        place = if passed.next().is_some() { rows.last().map(place_of) } else { end };
        if place.is_none() || rows.len() == paging.limit || bytes >= PAGE_BYTES {
            break;
        }
    }
    Ok(Changes {
        changes: with_followers(asked, rows).await?,
        next: place.map(|place| encode_next(&Next(through, place))),
        through,
        warnings: Vec::new(),
    })
}

fn place_of(row: &Row) -> Place {
    (row.time, row.position, row.ord)
}

async fn through(asked: Asked<'_>, paging: &Paging) -> Result<u64> {
    let head = asked.reach().await?;
    if !paging.is_settled {
        return Ok(head);
    }
    let query = sqlx::query_scalar(FIRST_UNSETTLED).bind(paging.after.cast_signed());
    let first: Option<i64> = timed(query.fetch_one(asked.views.pool())).await?;
    Ok(first.map_or(head, |first| head.min(first.cast_unsigned() - 1)))
}

async fn fetch(
    asked: Asked<'_>,
    paging: &Paging,
    through: u64,
    place: Option<Place>,
    most: usize,
) -> Result<Vec<Found>> {
    let filter = asked.filter;
    let (sign, direction) = if paging.order == Order::Ascending { (">", "ASC") } else { ("<", "DESC") };
    let (event_columns, event) = match filter.expression {
        None => (String::new(), String::new()),
        Some(_) => (
            ", json_build_object('Topic', e.topic, 'Type', e.type, 'Key', e.key, 'Namespace', e.namespace,
                                 'FilterKeys', e.filter_keys, 'Index', e.index)::text AS event, e.payload"
                .to_owned(),
            format!("JOIN {}", event_of("page", "e")),
        ),
    };
    let sql = format!(
        "SELECT page.* {event_columns} FROM (
             SELECT {columns} FROM {CHANGES}
             WHERE {IN_PLACE} AND {folded} AND c.position > $4 AND c.position <= $5
               AND c.time >= coalesce($6::timestamptz, '-infinity') AND c.time < coalesce($7::timestamptz, 'infinity')
               AND ($8::timestamptz IS NULL OR (c.time, c.position, c.ord) {sign} ($8, $9, $10))
               AND (cardinality($11::text[]) = 0 OR EXISTS (
                       SELECT FROM unnest($11, $12::text[]) it (topic, key)
                       WHERE (it.topic IS NULL OR it.topic = c.topic OR it.topic = 'Resource' AND c.family = 'resource')
                         AND (it.key IS NULL OR it.key = ANY (c.names))))
               AND (cardinality($13::text[]) = 0 OR c.action = ANY ($13) OR c.type = ANY ($13))
               AND ($14::text IS NULL OR lower($14) IN (lower({ACTOR}), lower(c.impersonator), c.token_id)
                    OR right(lower({ACTOR}), length($14) + 1) = ':' || lower($14) OR {ACTOR} = replace($14, 'kubectl ', 'kubectl-')
                    OR left(c.token_id, 8) = replace($14, 'token ', ''))
               AND ($15::int IS NULL OR (c.epoch, c.index) >= ($15, $16))
               AND ($17::int IS NULL OR (c.epoch, c.index) <= ($17, $18))
             ORDER BY c.time {direction}, c.position {direction}, c.ord {direction} LIMIT {most}
         ) page {event} ORDER BY page.time {direction}, page.position {direction}, page.ord {direction}",
        columns = rows::columns(),
        folded = if paging.all { "true".to_owned() } else { format!("NOT {IS_FOLDED}") },
    );
    let (topics, keys): (Vec<_>, Vec<_>) = filter.topics.iter().map(|it| (it.topic.clone(), it.key.clone())).unzip();
    let mut query = asked.query(sql).bind(paging.after.cast_signed()).bind(through.cast_signed());
    query = query.bind(filter.since).bind(filter.until);
    query = query.bind(place.map(|it| it.0)).bind(place.map(|it| it.1.cast_signed())).bind(place.map(|it| it.2));
    query = query.bind(topics).bind(keys).bind(&filter.types).bind(&paging.actor);
    for mark in [filter.first, filter.last] {
        let (epoch, index) = mark.map(|Mark { epoch, index }| (epoch.cast_signed(), index.cast_signed())).unzip();
        query = query.bind(epoch).bind(index);
    }
    timed(query.fetch_all(asked.views.pool())).await
}

/// Those that the reader may see, and that pass the search and the expression.
async fn passing(asked: Asked<'_>, mut found: Vec<Found>) -> Result<Vec<Row>> {
    found.retain(|Found { row, .. }| {
        let texts = [&row.name.topic, &row.name.namespace, &row.summary, &row.edits, &row.by.actor];
        asked.may_read(&row.name)
            && asked.finds(&Vec::from_iter(texts.into_iter().chain(&row.names).map(String::as_str)))
    });
    let Some(expression) = asked.filter.expression.clone() else {
        return Ok(found.into_iter().map(|it| it.row).collect());
    };
    let matching = MATCHERS.run(move |abandoned| {
        let found = found.into_iter().take_while(|_| !abandoned.is_set());
        found.filter_map(|it| it.if_matching(&expression).transpose()).collect()
    });
    matching.await
}

impl Found {
    fn if_matching(self, expression: &Expression) -> Result<Option<Row>> {
        let (event, payload) = self.event.zip(self.payload).ok_or_else(|| Error::internal("a change has no event"))?;
        let event = super::stored::<Event>(&event)?.with_stored_payload(payload, Payload::from_stored_or_jsonb)?;
        Ok(expression.matches(&event)?.then_some(self.row))
    }
}

async fn with_followers(asked: Asked<'_>, rows: Vec<Row>) -> Result<Vec<Change>> {
    let (objects, times): (Vec<Uuid>, Vec<Time>) = rows.iter().map(|row| (row.object, row.time)).unzip();
    let query = sqlx::query_scalar::<_, i64>(FOLLOWERS).bind(objects).bind(times);
    let counts = if rows.is_empty() { Vec::new() } else { timed(query.fetch_all(asked.views.pool())).await? };
    let sees_all = asked.filter.rights.as_ref().is_none_or(|rights| rights.sees_all());
    let counted = |(row, count): (Row, i64)| {
        let change = row.into_change()?;
        // What follows from a change of the whole cluster can be in namespaces that the reader may not see.
        let is_told = !change.folded && (sees_all || !change.name.namespace.is_empty());
        Ok(Change { followers: if is_told { count.cast_unsigned() } else { 0 }, ..change })
    };
    rows.into_iter().zip(counts).map(counted).collect()
}
