//! The query for batches. It only narrows: what it returns still goes through the filter.
//!
//! It reads a [window](super::window) of positions at a time.

use futures_util::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{PgExecutor, Postgres, QueryBuilder, Row, ValueRef};

use super::sift::Sifted;
use super::timed;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::event::batch::Batch;
use crate::event::hash::Hash;
use crate::event::limits::MIB;
use crate::filter::Filter;
use crate::json::payload::Payload;

/// The size of a full read. A batch that crosses it alone is large.
pub(super) const READ_BYTES: usize = 2 * MIB;
const MAX_ROWS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

impl Order {
    fn clause(self) -> &'static str {
        if self == Self::Ascending { " ORDER BY position" } else { " ORDER BY position DESC" }
    }
}

/// How many rows a reader asks for, by the size of those that it has had.
#[derive(Clone, Copy)]
pub struct Pace {
    rows: usize,
    /// A read ends with the batch that crosses this.
    pub(super) bytes: usize,
    /// A read ends before a batch that is larger than this.
    batch_bytes: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rows: 128, bytes: READ_BYTES, batch_bytes: READ_BYTES }
    }
}

impl Pace {
    /// For a read of one batch, however large.
    pub const LARGE: Self = Self { rows: 1, bytes: READ_BYTES, batch_bytes: i32::MAX as usize };

    /// For the feed, which is a single reader.
    pub fn taking_batches_up_to(self, batch_bytes: usize) -> Self {
        Self { batch_bytes, ..self }
    }
}

pub struct Read {
    /// In the order asked for, each with all of its events that can match.
    pub batches: Vec<Batch>,
    /// Whether the range holds no more. If it may, there is at least one batch, unless the next is large.
    pub complete: bool,
}

impl Read {
    pub(super) fn size(&self) -> usize {
        self.batches.iter().map(Batch::size).sum()
    }

    pub(super) fn is_before_large(&self) -> bool {
        self.batches.is_empty() && !self.complete
    }
}

/// Reads from the positions above `after`, up to and with `last`.
pub async fn read(
    source: impl PgExecutor<'_>,
    filter: &Filter,
    after: u64,
    last: u64,
    order: Order,
    pace: &mut Pace,
) -> Result<Read> {
    let mut query = QueryBuilder::new("");
    select(&mut query, filter, (after, last), *pace);
    first_rows(&mut query, order, pace.rows);
    fetch(source, query, pace).await
}

/// As [`read`], of the positions that have passed a sieve.
pub(super) async fn read_sifted(
    source: impl PgExecutor<'_>,
    filter: &Filter,
    Sifted { range, positions, .. }: &Sifted,
    order: Order,
    pace: Pace,
) -> Result<Read> {
    if positions.is_empty() {
        return Ok(Read { batches: Vec::new(), complete: true });
    }
    let mut query = QueryBuilder::new("");
    select(&mut query, filter, *range, pace);
    query.push(" AND position = ANY (").push_bind(positions).push(")");
    first_rows(&mut query, order, MAX_ROWS);
    fetch(source, query, &mut Pace { rows: MAX_ROWS, ..pace }).await
}

pub(super) fn within(query: &mut QueryBuilder<Postgres>, (after, last): (u64, u64)) {
    query.push(" WHERE position > ").push_bind(after.cast_signed());
    query.push(" AND position <= ").push_bind(i64::try_from(last).unwrap_or(i64::MAX));
}

/// The ties are the rest of the last batch.
pub(super) fn first_rows(query: &mut QueryBuilder<Postgres>, order: Order, rows: usize) {
    query.push(order.clause()).push(" FETCH FIRST (").push_bind(rows as i64).push(") ROWS WITH TIES");
}

/// As [`read`], for a range in which few rows are expected. If it is not complete, it holds only
/// parts of some batches, and not the first.
pub(super) async fn read_sparse(
    source: impl PgExecutor<'_>,
    filter: &Filter,
    after: u64,
    last: u64,
    order: Order,
    mut pace: Pace,
) -> Result<Read> {
    // So fenced, the search is planned to find all rows, and cannot gamble on finding enough early.
    // It still stops once it has.
    let mut query = QueryBuilder::new("WITH found AS MATERIALIZED (");
    select(&mut query, filter, (after, last), pace);
    query.push(") SELECT * FROM (SELECT * FROM found LIMIT ").push_bind(pace.rows as i64);
    query.push(") it").push(order.clause());
    fetch(source, query, &mut pace).await
}

fn select(query: &mut QueryBuilder<Postgres>, filter: &Filter, range: (u64, u64), pace: Pace) {
    query.push(
        "SELECT position, ord, index, source, epoch, time, recorded_at, system, actor, prev_hash, hash,
                topic, type, key, namespace, filter_keys, ",
    );
    // Postgres knows the length of a payload without reading it.
    query.push(format_args!("CASE WHEN octet_length(payload) <= {} THEN payload END", pace.batch_bytes));
    // Whether the row is not its batch's last. It is null where the query takes whole batches. With `OFFSET`, the
    // planner looks each row up, and does not hash the whole range.
    if filter.namespace.is_some() || !filter.types.is_empty() || !filter.topics.is_empty() {
        within(query.push(", EXISTS (SELECT FROM annals.log"), range);
        query.push(" AND position = own.position AND ord = own.ord + 1 OFFSET 0)");
    } else {
        query.push(", NULL::boolean");
    }
    within(query.push(" AS has_next FROM annals.log own"), range);
    narrow(query, filter);
}

/// An event that a query has found.
struct Found {
    ord: i32,
    /// Without its payload.
    event: Event,
    stored_payload: String,
    /// Whether its batch has a later event. `None` if the query takes whole batches.
    has_next: Option<bool>,
}

/// Gives a batch the events that were found of it, and marks it if those are not all.
fn assemble((batch, mut found): (Batch, Vec<Found>)) -> Result<Batch> {
    found.sort_unstable_by_key(|it| it.ord);
    let lacks_some = |last: &Found| last.has_next.is_some_and(|has_next| has_next || last.ord as usize >= found.len());
    let (position, partial) = (batch.position, found.last().is_some_and(lacks_some));
    let (events, payloads) = found.into_iter().map(|it| (it.event, it.stored_payload)).unzip();
    Batch { events, partial, ..batch }.with_stored_payloads(payloads).map_err(|error| damaged(position, error))
}

async fn fetch(source: impl PgExecutor<'_>, mut query: QueryBuilder<Postgres>, pace: &mut Pace) -> Result<Read> {
    let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
    // Each batch is assembled while Postgres sends the next.
    let drained = timed(async {
        let mut stream = query.build().fetch(source);
        let (mut open, mut batch_bytes) = (None::<(Batch, Vec<Found>)>, 0);
        while let Some(row) = stream.try_next().await? {
            let position = row.try_get::<i64, _>(0)?.cast_unsigned();
            let damaged = |error| damaged(position, error);
            batches.extend(open.take_if(|(batch, _)| batch.position != position).map(assemble).transpose()?);
            let (batch, events) = match &mut open {
                Some(open) => open,
                None if bytes >= pace.bytes => return Ok(false),
                None => {
                    batch_bytes = 0;
                    open.insert((header(&row).map_err(damaged)?, Vec::new()))
                }
            };
            if batch_bytes > pace.batch_bytes || row.try_get_raw(16)?.is_null() {
                return Ok(false);
            }
            if !events.is_empty() && !has_header_of(batch, &row).map_err(damaged)? {
                return Err(damaged(Error::internal("its rows disagree")));
            }
            let found = found(&row).map_err(damaged)?;
            let size = found.event.size() + found.stored_payload.len();
            rows += 1;
            bytes += size;
            batch_bytes += size;
            events.push(found);
        }
        batches.extend(open.map(assemble).transpose()?);
        Ok::<_, Error>(true)
    })
    .await?;

    let complete = drained && rows < pace.rows;
    if !complete {
        // Aim below the limit in bytes: the rows past it are sent for nothing.
        pace.rows = (rows * (pace.bytes / 4 * 3) / bytes.max(1)).clamp(1, MAX_ROWS.min(pace.rows * 4));
    }
    Ok(Read { batches, complete })
}

/// Adds a condition for each part of the filter that an index or a cheap comparison can serve.
/// Parts that are absent add nothing, since `$1 IS NULL OR …` would keep the planner from indexes.
pub fn narrow(query: &mut QueryBuilder<Postgres>, filter: &Filter) {
    if let Some(source) = &filter.source {
        query.push(" AND source = ").push_bind(source);
    }
    if !filter.hidden_sources.is_empty() {
        query.push(" AND source <> ALL (").push_bind(&filter.hidden_sources).push(")");
    }
    if let Some(since) = filter.since {
        query.push(" AND time >= ").push_bind(since);
    }
    if let Some(until) = filter.until {
        query.push(" AND time < ").push_bind(until);
    }
    if let Some(namespace) = &filter.namespace {
        query.push(" AND namespace IN ('', ").push_bind(namespace).push(")");
    }
    if !filter.types.is_empty() {
        query.push(" AND type = ANY (").push_bind(&filter.types).push(")");
    }
    if filter.topics.is_empty() {
        return;
    }
    // Only a single topic lets its index give the order too.
    match filter.topics.iter().map(|it| it.topic.as_deref()).collect::<Option<Vec<_>>>().as_deref() {
        Some([topic]) => _ = query.push(" AND topic = ").push_bind(topic),
        Some(topics) => _ = query.push(" AND topic = ANY (").push_bind(topics).push(")"),
        None => {}
    }
    let keys: Vec<_> = filter.topics.iter().filter_map(|it| it.key.as_deref()).collect();
    let keyless: Option<Vec<_>> =
        filter.topics.iter().filter(|it| it.key.is_none()).map(|it| it.topic.as_deref()).collect();
    if let Some(whole_topics) = keyless.filter(|_| !keys.is_empty()) {
        query.push(" AND (array_prepend(key, filter_keys) && ").push_bind(keys);
        if !whole_topics.is_empty() {
            query.push(" OR topic = ANY (").push_bind(whole_topics).push(")");
        }
        query.push(")");
    }
}

fn header(row: &PgRow) -> Result<Batch> {
    Ok(Batch {
        position: row.try_get::<i64, _>(0)?.cast_unsigned(),
        index: row.try_get::<i64, _>(2)?.cast_unsigned(),
        source: row.try_get(3)?,
        epoch: row.try_get::<i32, _>(4)?.cast_unsigned(),
        time: row.try_get(5)?,
        recorded_at: row.try_get(6)?,
        system: row.try_get(7)?,
        actor: row.try_get(8)?,
        prev_hash: Hash::from_stored(row.try_get(9)?)?,
        hash: Hash::from_stored(row.try_get(10)?)?,
        events: Vec::new(),
        partial: false,
    })
}

/// A filtered frame takes its header from any of the rows, so the hash must hold for each.
fn has_header_of(batch: &Batch, row: &PgRow) -> Result<bool> {
    Ok(batch.index == row.try_get::<i64, _>(2)?.cast_unsigned()
        && batch.source == row.try_get::<&str, _>(3)?
        && batch.epoch == row.try_get::<i32, _>(4)?.cast_unsigned()
        && (batch.time, batch.recorded_at, batch.system) == (row.try_get(5)?, row.try_get(6)?, row.try_get(7)?)
        && batch.actor == row.try_get::<&str, _>(8)?
        && batch.prev_hash == Hash::from_stored(row.try_get(9)?)?
        && batch.hash == Hash::from_stored(row.try_get(10)?)?)
}

fn found(row: &PgRow) -> Result<Found> {
    let event = Event {
        index: row.try_get::<i64, _>(2)?.cast_unsigned(),
        topic: row.try_get(11)?,
        kind: row.try_get(12)?,
        key: row.try_get(13)?,
        namespace: row.try_get(14)?,
        filter_keys: row.try_get(15)?,
        payload: Payload::default(),
        erased: None,
    };
    Ok(Found { ord: row.try_get(1)?, event, stored_payload: row.try_get(16)?, has_next: row.try_get(17)? })
}

fn damaged(position: u64, cause: Error) -> Error {
    Error::internal(format!("the batch at position {position} is damaged: {cause}"))
}
