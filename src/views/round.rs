//! One round of one projection: its statements and the move of its cursor, in one transaction.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor, PgConnection};
use tokio::time::timeout;

use super::projection::Work;
use super::reader::Block;
use super::target::{Stored, Target};
use super::{Logged, Statement};
use crate::api::views::SetAside;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Batch;
use crate::event::text::shorten;
use crate::log::read::timed;
use crate::postgres::{Borrowed, Pool};

/// A frozen server must not keep the next leader from the cursor. A round that a crash takes back is done again.
///
/// A wait for a lock must end before the statement's own time does, or it would be blamed on an event. And a round
/// finds all rows by their keys: a scan, chosen for a table that was small a moment ago, would be repeated for each.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL synchronous_commit = off;
    SET LOCAL lock_timeout = '20s'; SET LOCAL enable_seqscan = off";
/// How often a round shows that it has not frozen, while the projection works.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// What a projection may read of its own tables in one query.
const MAX_READ_BYTES: usize = 32 << 20;
/// How many of the events that were set aside are remembered one by one. All are counted.
const MAX_LISTED: usize = 100;
const ERROR_CHARACTERS: usize = 300;

/// The starts of the SQLSTATEs that an event can cause: too many rows for a key, a value or a constraint, a size, no
/// memory, the statement's time limit, and "invalid memory alloc request size".
const CAUSED_BY_DATA: [&str; 7] = ["21", "22", "23", "54", "53200", "57014", "XX000"];

const NOTE_SET_ASIDE: &str = "
    WITH counted AS (
        UPDATE annals.projections SET set_aside = set_aside + $3 WHERE name = $1 AND rebuilding = $2
    ), dropped AS (
        DELETE FROM annals.set_aside WHERE name = $1 AND rebuilding = $2 AND (position, ord) IN (
            SELECT position, ord FROM annals.set_aside WHERE name = $1 AND rebuilding = $2
            ORDER BY position DESC, ord DESC OFFSET $7)
    )
    INSERT INTO annals.set_aside SELECT $1, $2, * FROM unnest($4::bigint[], $5::int[], $6::text[]) ON CONFLICT DO NOTHING";

/// The part of a block that follows a target's cursor.
pub(super) struct Round<'a> {
    pub target: &'a Target,
    pub from: Stored,
    pub block: Arc<Block>,
}

/// An event of a round: the number of its batch there, and its place in that batch.
type Place = (usize, usize);

/// Why some events were not applied.
enum Failure {
    /// One of them is at fault, and would fail again.
    Events(Error),
    /// The cause is elsewhere, and no event must be lost to it.
    Other(Error),
}

/// The events that a round has set aside.
#[derive(Default)]
struct Tally {
    count: usize,
    newest: VecDeque<SetAside>,
}

impl Round<'_> {
    /// Returns how many events were set aside, or `None` if somebody else has moved the cursor.
    pub async fn commit(&self, pool: &Pool) -> Result<Option<usize>> {
        let (places, parts) = parts(self.batches(), self.target.projection.part_bytes());
        let Some(mut transaction) = self.begin(pool).await? else { return Ok(None) };
        let mut tally = Tally::default();
        for part in &parts {
            match self.apply(&mut transaction, &places[part.clone()]).await {
                Ok(notes) => tally.extend(notes),
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::Events(_)) => {
                    drop(transaction);
                    return self.commit_by_halves(pool, &places, &parts).await;
                }
            }
        }
        self.finish(transaction, tally).await
    }

    /// Halves each range of events that fails, until the events at fault stand alone.
    async fn commit_by_halves(&self, pool: &Pool, places: &[Place], parts: &[Range<usize>]) -> Result<Option<usize>> {
        let Some(mut transaction) = self.begin(pool).await? else { return Ok(None) };
        let mut pending = Vec::from_iter(parts.iter().rev().cloned());
        let mut tally = Tally::default();
        while let Some(range) = pending.pop() {
            timed(transaction.execute("SAVEPOINT part")).await?;
            let result = self.apply(&mut transaction, &places[range.clone()]).await;
            let end = if result.is_ok() { "RELEASE part" } else { "ROLLBACK TO part; RELEASE part" };
            match result {
                Ok(notes) => tally.extend(notes),
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::Events(error)) if range.len() == 1 => {
                    let (batch, ord) = places[range.start];
                    let position = self.batches()[batch].position;
                    tally.extend([SetAside { position, ord: ord as u32, error: error.to_string() }]);
                }
                Err(Failure::Events(_)) => {
                    let middle = range.start.midpoint(range.end);
                    pending.extend([middle..range.end, range.start..middle]);
                }
            }
            timed(transaction.execute(end)).await?;
        }
        self.finish(transaction, tally).await
    }

    fn batches(&self) -> &[Batch] {
        self.block.after(self.from.cursor.position)
    }

    async fn begin(&self, pool: &Pool) -> Result<Option<Borrowed>> {
        let mut transaction = timed(pool.begin_with(BEGIN)).await?;
        let is_ours = self.target.advance(&mut *transaction, self.from, self.block.end()).await?;
        Ok(is_ours.then_some(transaction))
    }

    /// Runs the projection's statements for these events. Returns the events that it took only in part, or not at all.
    async fn apply(&self, connection: &mut PgConnection, places: &[Place]) -> Result<Vec<SetAside>, Failure> {
        let projection = self.target.projection.clone();
        let block = self.block.clone();
        let after = self.from.cursor.position;
        let places = places.to_vec();
        let first = move || {
            let batches = block.after(after);
            let logged =
                |(batch, ord): Place| Logged { batch: &batches[batch], ord, event: &batches[batch].events[ord] };
            let is_taken = |at: &Logged<'_>| at.event.erased.is_none() || projection.takes_erased();
            projection.apply(&Vec::from_iter(places.into_iter().map(logged).filter(is_taken)))
        };
        // The next one is the last.
        let mut pending = Vec::from_iter(ask(connection, first).await?.into_iter().rev());
        let mut notes = Vec::new();
        while let Some(Statement(work)) = pending.pop() {
            match work {
                Work::Nothing => {}
                Work::Note(note) => notes.push(note),
                Work::Sql { sql, rows } => {
                    let query = sqlx::query(AssertSqlSafe(self.target.sql(&sql))).bind(rows);
                    let outcome = timed(async { Ok::<_, Error>(query.execute(&mut *connection).await) }).await;
                    outcome.map_err(Failure::Other)?.map_err(Failure::of)?;
                }
                Work::Read { sql, rows, then } => {
                    let outcome = timed(async { Ok::<_, Error>(read(connection, self.target.sql(sql), rows).await) });
                    let found = outcome.await.map_err(Failure::Other)??;
                    pending.extend(ask(connection, || then(found)).await?.into_iter().rev());
                }
            }
        }
        Ok(notes)
    }

    async fn finish(&self, mut transaction: Borrowed, Tally { count, newest }: Tally) -> Result<Option<usize>> {
        if count > 0 {
            let positions = Vec::from_iter(newest.iter().map(|it| it.position.cast_signed()));
            let ords = Vec::from_iter(newest.iter().map(|it| it.ord.cast_signed()));
            let room = MAX_LISTED - newest.len();
            let errors = Vec::from_iter(newest.into_iter().map(|it| it.error));
            let query = sqlx::query(NOTE_SET_ASIDE).bind(self.target.name()).bind(self.target.rebuilding);
            let query = query.bind(count as i64).bind(positions).bind(ords).bind(errors).bind(room as i64);
            timed(query.execute(&mut *transaction)).await?;
        }
        timed(transaction.commit()).await.map(|()| Some(count))
    }
}

/// Asks a projection for statements, off the async threads, and keeps its transaction alive meanwhile.
async fn ask(
    connection: &mut PgConnection,
    question: impl FnOnce() -> Result<Vec<Statement>> + Send + 'static,
) -> Result<Vec<Statement>, Failure> {
    let mut work = tokio::task::spawn_blocking(question);
    loop {
        match timeout(KEEP_ALIVE, &mut work).await {
            Ok(Ok(statements)) => return statements.map_err(Failure::Events),
            // A panic's message can quote a payload.
            Ok(Err(error)) if error.is_panic() => {
                return Err(Failure::Events(Error::internal("the projection panicked")));
            }
            Ok(Err(_)) => return Err(Failure::Other(Error::unavailable("the server is stopping"))),
            Err(_) => _ = timed(connection.execute("SELECT")).await.map_err(Failure::Other)?,
        }
    }
}

async fn read(connection: &mut PgConnection, sql: String, rows: String) -> Result<Vec<String>, Failure> {
    let mut stream = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql)).bind(rows).fetch(connection);
    let mut found = Vec::new();
    let mut bytes = 0;
    while let Some(row) = stream.try_next().await.map_err(Failure::of)? {
        bytes += row.len();
        if bytes > MAX_READ_BYTES {
            return Err(Failure::Events(Error::too_large("the earlier rows that it depends on are too large")));
        }
        found.push(row);
    }
    Ok(found)
}

/// Lists the events, and cuts the list into parts. Only a batch that is larger than a part is cut, and always at the
/// same events, so that a rebuild gives the same rows.
fn parts(batches: &[Batch], part_bytes: usize) -> (Vec<Place>, Vec<Range<usize>>) {
    let mut places = Vec::new();
    let mut parts: Vec<Range<usize>> = Vec::new();
    let mut room = 0;
    for (number, batch) in batches.iter().enumerate() {
        for (ord, event) in batch.events.iter().enumerate() {
            let needed = if ord == 0 { batch.size() } else { event.size() };
            match parts.last_mut() {
                Some(part) if needed <= room => part.end += 1,
                _ => {
                    parts.push(places.len()..places.len() + 1);
                    room = part_bytes;
                }
            }
            room = room.saturating_sub(event.size());
            places.push((number, ord));
        }
    }
    (places, parts)
}

impl Failure {
    fn of(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
        let is_data = CAUSED_BY_DATA.iter().any(|start| code.starts_with(start));
        let is_unsendable = matches!(error, sqlx::Error::Encode(_));
        let error = Error::from(error);
        if is_data || is_unsendable || error.kind() == ErrorKind::Invalid {
            Self::Events(error)
        } else {
            Self::Other(error)
        }
    }
}

impl Tally {
    fn extend(&mut self, events: impl IntoIterator<Item = SetAside>) {
        for event in events {
            self.count += 1;
            if self.newest.len() == MAX_LISTED {
                self.newest.pop_front();
            }
            let error = shorten(&event.error, ERROR_CHARACTERS).replace('\0', " ");
            self.newest.push_back(SetAside { error, ..event });
        }
    }
}
