//! One round of one projection: its statements and the move of its cursor, in one transaction.

use std::ops::Range;
use std::sync::Arc;

use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::reader::Block;
use super::target::{Stored, Target};
use super::{Logged, Statement};
use crate::error::{Error, ErrorKind, Result};
use crate::event::text::shorten;
use crate::log::read::timed;
use crate::postgres::{Borrowed, Pool};

/// A frozen server must not keep the next leader from the cursor. A round that a crash takes back is done again.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL synchronous_commit = off";
/// How many of the events that were set aside are remembered one by one. All are counted.
const MAX_LISTED: usize = 100;
const ERROR_CHARACTERS: usize = 300;

const NOTE_SET_ASIDE: &str = "
    WITH counted AS (
        UPDATE annals.projections SET set_aside = set_aside + $3 WHERE name = $1 AND rebuilding = $2
    ), dropped AS (
        DELETE FROM annals.set_aside WHERE name = $1 AND rebuilding = $2 AND (position, ord) IN (
            SELECT position, ord FROM annals.set_aside WHERE name = $1 AND rebuilding = $2
            ORDER BY position DESC, ord DESC OFFSET $7)
    )
    INSERT INTO annals.set_aside SELECT $1, $2, * FROM unnest($4::bigint[], $5::int[], $6::text[])";

/// The part of a block that follows a target's cursor.
pub(super) struct Round<'a> {
    pub target: &'a Target,
    pub from: Stored,
    pub block: Arc<Block>,
}

impl Round<'_> {
    /// Returns how many events were set aside, or `None` if somebody else has moved the cursor.
    pub async fn commit(&self, pool: &Pool) -> Result<Option<usize>> {
        let whole = async {
            let statements = self.statements(0..usize::MAX).await?;
            let Some(mut transaction) = self.begin(pool).await? else { return Ok(None) };
            self.execute(&mut transaction, statements).await?;
            timed(transaction.commit()).await.map(|()| Some(0))
        };
        match whole.await {
            Err(error) if error.kind() == ErrorKind::Invalid => self.commit_in_parts(pool).await,
            result => result,
        }
    }

    /// Halves each range of events that fails, until the events at fault stand alone.
    async fn commit_in_parts(&self, pool: &Pool) -> Result<Option<usize>> {
        let Some(mut transaction) = self.begin(pool).await? else { return Ok(None) };
        let events = Vec::from_iter(Logged::all(self.block.after(self.from.cursor.position)));
        let mut pending = Vec::from_iter(std::iter::once(0..events.len()));
        let mut set_aside = Vec::new();
        while let Some(range) = pending.pop() {
            timed(transaction.execute("SAVEPOINT part")).await?;
            let result = async { self.execute(&mut transaction, self.statements(range.clone()).await?).await }.await;
            let end = if result.is_ok() { "RELEASE part" } else { "ROLLBACK TO part; RELEASE part" };
            match result {
                Ok(()) => {}
                Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
                Err(error) if range.len() == 1 => set_aside.push((events[range.start], error)),
                Err(_) => {
                    let middle = range.start.midpoint(range.end);
                    pending.extend([middle..range.end, range.start..middle]);
                }
            }
            timed(transaction.execute(end)).await?;
        }
        self.note(&mut transaction, &set_aside).await?;
        timed(transaction.commit()).await.map(|()| Some(set_aside.len()))
    }

    async fn begin(&self, pool: &Pool) -> Result<Option<Borrowed>> {
        let mut transaction = timed(pool.begin_with(BEGIN)).await?;
        let is_ours = self.target.advance(&mut *transaction, self.from, self.block.end()).await?;
        Ok(is_ours.then_some(transaction))
    }

    /// Asks the projection about a range of the round's events, off the async threads. Any failure is `Invalid`.
    async fn statements(&self, range: Range<usize>) -> Result<Vec<Statement>> {
        let projection = self.target.projection.clone();
        let block = self.block.clone();
        let after = self.from.cursor.position;
        let work = tokio::task::spawn_blocking(move || {
            projection.apply(&Vec::from_iter(Logged::all(block.after(after)).take(range.end).skip(range.start)))
        });
        match work.await {
            Ok(statements) => statements.map_err(|error| Error::invalid(error.to_string())),
            // A panic's message can quote a payload.
            Err(error) if error.is_panic() => Err(Error::invalid("the projection panicked")),
            Err(_) => Err(Error::unavailable("the server is stopping")),
        }
    }

    async fn execute(&self, connection: &mut PgConnection, statements: Vec<Statement>) -> Result<()> {
        for Statement { sql, rows } in statements {
            let Some(rows) = rows else { continue };
            timed(sqlx::query(AssertSqlSafe(self.target.sql(&sql))).bind(rows).execute(&mut *connection)).await?;
        }
        Ok(())
    }

    async fn note(&self, connection: &mut PgConnection, set_aside: &[(Logged<'_>, Error)]) -> Result<()> {
        let listed = &set_aside[set_aside.len().saturating_sub(MAX_LISTED)..];
        let positions = Vec::from_iter(listed.iter().map(|(at, _)| at.batch.position.cast_signed()));
        let ords = Vec::from_iter(listed.iter().map(|(at, _)| at.ord as i32));
        let text = |error: &Error| shorten(&error.to_string(), ERROR_CHARACTERS).replace('\0', " ");
        let errors = Vec::from_iter(listed.iter().map(|(_, error)| text(error)));
        let query = sqlx::query(NOTE_SET_ASIDE).bind(self.target.name()).bind(self.target.rebuilding);
        let query = query.bind(set_aside.len() as i64).bind(positions).bind(ords).bind(errors);
        timed(query.bind((MAX_LISTED - listed.len()) as i64).execute(connection)).await.map(drop)
    }
}
