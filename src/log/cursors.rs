//! How far each consumer and Sink has come. A cursor has no row until it is first used, so its owner
//! always says where it starts.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Log;
use super::lease::Term;
use super::read::meta::holds;
use super::read::timed;
use crate::api::delivery::Standing;
use crate::error::{Error, Result, excerpt};
use crate::event::batch::Cursor;

const READ: &str = "
    WITH head AS (SELECT coalesce(max(position), 0) AS head FROM annals.log)
    SELECT at AS position, coalesce(sent, at) AS sent, greatest(head - at, 0) AS lag,
           coalesce((SELECT greatest(extract(epoch FROM now() - recorded_at), 0)::bigint FROM annals.log
                     WHERE position = greatest(at, (SELECT floor FROM annals.meta)) + 1 AND ord = 0), 0) AS lag_seconds,
           CASE WHEN leased_until > now() THEN reader END AS reader, coalesce(failures, 0) AS failures, error, retry_at
    FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY wanted (id, start, number)
    LEFT JOIN annals.cursors USING (id), coalesce(position, start) at, head
    ORDER BY number";

/// What was handed to another reader does not count.
const LEASE: &str = "
    INSERT INTO annals.cursors AS old (id, position, sent, reader, leased_until)
    VALUES ($1, $2, $2, $3, now() + make_interval(secs => $4))
    ON CONFLICT (id) DO UPDATE
    SET reader = $3, leased_until = excluded.leased_until, sent = CASE WHEN old.reader = $3 THEN old.sent ELSE old.position END
    WHERE old.reader = $3 OR (old.leased_until > now()) IS NOT TRUE
    RETURNING position";

const MOVE: &str = concat!(
    "UPDATE annals.cursors
     SET position = greatest(position, $3), sent = greatest(sent, $4), leased_until = now() + make_interval(secs => $5)
     WHERE id = $1 AND reader = $2 AND $3 <= greatest(sent, $4) AND ",
    holds!("$4", "$6")
);

const SAVE: &str = concat!(
    "INSERT INTO annals.cursors (id, position, sent, failures, error, retry_at)
     SELECT $1, $2, $3, $4, $5, $6 FROM annals.lease WHERE term = $7 AND ",
    holds!("$8", "$9"),
    " ON CONFLICT (id) DO UPDATE SET (position, sent, failures, error, retry_at) = ($2, $3, $4, $5, $6)"
);

/// Names a cursor. One that is to start anew gets another id.
#[derive(Clone, PartialEq)]
pub struct CursorId {
    pub id: String,
    pub start: u64,
}

#[derive(Clone, sqlx::FromRow)]
pub struct CursorRow {
    #[sqlx(try_from = "i64")]
    pub position: u64,
    #[sqlx(try_from = "i64")]
    pub sent: u64,
    #[sqlx(try_from = "i64")]
    lag: u64,
    #[sqlx(try_from = "i64")]
    lag_seconds: u64,
    /// While its lease lasts.
    pub reader: Option<String>,
    #[sqlx(try_from = "i32")]
    pub failures: u32,
    pub error: Option<String>,
    pub retry_at: Option<DateTime<Utc>>,
}

impl CursorRow {
    pub fn standing(&self) -> Standing {
        let Self { position, sent, lag, lag_seconds, .. } = *self;
        Standing { position, sent, lag, lag_seconds }
    }
}

/// A consumer's reader, and for how long each of its requests keeps the others away.
pub struct Claim {
    pub reader: String,
    pub lease: Duration,
}

impl Log {
    /// One for each, in order.
    pub(crate) async fn cursors(&self, wanted: &[CursorId]) -> Result<Vec<CursorRow>> {
        let (ids, starts) = columns(wanted);
        timed(sqlx::query_as(READ).bind(ids).bind(starts).fetch_all(&self.database.pool)).await
    }

    /// Gives each a row, so that its start need not be known later.
    pub(crate) async fn pin_cursors(&self, wanted: &[CursorId]) -> Result<()> {
        let sql = "INSERT INTO annals.cursors (id, position, sent)
                   SELECT * FROM unnest($1::text[], $2::bigint[], $2) ON CONFLICT DO NOTHING";
        let (ids, starts) = columns(wanted);
        timed(sqlx::query(sql).bind(ids).bind(starts).execute(&self.database.pool)).await.map(drop)
    }

    pub(crate) async fn cursor(&self, wanted: &CursorId) -> Result<CursorRow> {
        self.cursors(std::slice::from_ref(wanted)).await?.pop().ok_or_else(|| Error::internal("a cursor has no row"))
    }

    /// Takes or renews the lease, and gives the acknowledged position.
    pub(crate) async fn lease_cursor(&self, cursor: &CursorId, claim: &Claim) -> Result<u64> {
        let query = sqlx::query_scalar(LEASE).bind(&cursor.id).bind(cursor.start.cast_signed()).bind(&claim.reader);
        match timed(query.bind(claim.lease.as_secs_f64()).fetch_optional(&self.database.pool)).await? {
            Some(position) => Ok(i64::cast_unsigned(position)),
            None => {
                let other = self.cursor(cursor).await?.reader.unwrap_or_default();
                Err(Error::conflict(format!("has another reader, {}, until its lease ends", excerpt(&other))))
            }
        }
    }

    /// Notes that the reader has been given all up to `sent`, and has dealt with all up to `position`. Unless it
    /// has the lease, or was the last to, and was given that much, nothing changes and this is false.
    pub(crate) async fn move_cursor(
        &self,
        cursor: &CursorId,
        claim: &Claim,
        position: u64,
        sent: Cursor,
    ) -> Result<bool> {
        let query = sqlx::query(MOVE).bind(&cursor.id).bind(&claim.reader).bind(position.cast_signed());
        let query = query.bind(sent.position.cast_signed()).bind(claim.lease.as_secs_f64()).bind(sent.hash.as_bytes());
        Ok(timed(query.execute(&self.database.pool)).await?.rows_affected() == 1)
    }

    /// For the leader, which alone moves a Sink's. The row speaks of the log as it was up to `read`.
    pub(crate) async fn save_cursor(&self, cursor: &CursorId, row: &CursorRow, term: Term, read: Cursor) -> Result<()> {
        let query = sqlx::query(SAVE).bind(&cursor.id).bind(row.position.cast_signed()).bind(row.sent.cast_signed());
        let query = query.bind(i32::try_from(row.failures).unwrap_or(i32::MAX)).bind(&row.error).bind(row.retry_at);
        let query = query.bind(term.0).bind(read.position.cast_signed()).bind(read.hash.as_bytes());
        match timed(query.execute(&self.database.pool)).await?.rows_affected() {
            0 => Err(Error::unavailable("another server leads, or the log has lost its end")),
            _ => Ok(()),
        }
    }

    /// Deletes all but these, and those that an object of this kind names as its `Cursor`.
    pub(crate) async fn sweep_cursors(&self, kept: &[&str], kind: &str, term: Term) -> Result<()> {
        let sql = "DELETE FROM annals.cursors WHERE id <> ALL ($1) AND (SELECT term FROM annals.lease) = $3
                   AND id NOT IN (SELECT value::json ->> 'Cursor' FROM annals.objects WHERE kind = $2)";
        timed(sqlx::query(sql).bind(kept).bind(kind).bind(term.0).execute(&self.database.pool)).await.map(drop)
    }
}

fn columns(cursors: &[CursorId]) -> (Vec<&str>, Vec<i64>) {
    cursors.iter().map(|it| (&*it.id, it.start.cast_signed())).unzip()
}
