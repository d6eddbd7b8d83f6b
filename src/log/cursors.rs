//! How far each consumer and Sink has come. A cursor has no row until it is first used, so its owner
//! always says where it starts.
//!
//! A row also names a batch that its owner has read. After a failover, the row has gone back together with the
//! log, and the owner goes on from it. If the log was changed under the row, that batch is gone, and the row is
//! [stranded](CursorRow::is_stranded): its position means nothing in this log.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Log;
use super::lease::Term;
use super::read::meta::holds;
use super::read::timed;
use crate::api::delivery::Standing;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::batch::Cursor;
use crate::event::hash::Hash;

const READ: &str = concat!(
    "WITH head AS (SELECT coalesce(max(position), 0) AS head FROM annals.log)
     SELECT at AS position, coalesce(sent, at) AS sent, greatest(head - at, 0) AS lag,
            coalesce((SELECT greatest(extract(epoch FROM now() - recorded_at), 0)::bigint FROM annals.log
                      WHERE position = greatest(at, (SELECT floor FROM annals.meta)) + 1 AND ord = 0), 0) AS lag_seconds,
            CASE WHEN leased_until > now() THEN reader END AS reader, coalesce(failures, 0) AS failures, error, retry_at,
            reason, coalesce(rejections, 0) AS rejections, rejection,
            seen_position, seen_hash, seen_position IS NOT NULL AND NOT ",
    holds!("seen_position", "seen_hash"),
    " AS is_stranded
     FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY wanted (id, start, number)
     LEFT JOIN annals.cursors USING (id), coalesce(position, start) at, head
     ORDER BY number"
);

const PIN: &str = "
    INSERT INTO annals.cursors (id, position, sent, seen_position, seen_hash)
    SELECT id, start, start, batch.position, batch.hash FROM unnest($1::text[], $2::bigint[]) wanted (id, start)
    LEFT JOIN LATERAL (SELECT position, hash FROM annals.log WHERE position = start LIMIT 1) batch ON true
    ORDER BY id ON CONFLICT DO NOTHING";

/// What was handed to another reader does not count.
const LEASE: &str = concat!(
    "INSERT INTO annals.cursors AS it (id, position, sent, reader, leased_until)
     VALUES ($1, $2, $2, $3, now() + make_interval(secs => $4))
     ON CONFLICT (id) DO UPDATE
     SET reader = $3, leased_until = excluded.leased_until, sent = CASE WHEN it.reader = $3 THEN it.sent ELSE it.position END
     WHERE it.reader = $3 OR (it.leased_until > now()) IS NOT TRUE
     RETURNING position, seen_position IS NOT NULL AND NOT ",
    holds!("seen_position", "seen_hash")
);

const MOVE: &str = concat!(
    "UPDATE annals.cursors
     SET position = greatest(position, $3), sent = greatest(sent, $4), leased_until = now() + make_interval(secs => $5),
         seen_position = greatest(seen_position, nullif($4, 0)),
         seen_hash = CASE WHEN $4 > coalesce(seen_position, 0) THEN $6 ELSE seen_hash END
     WHERE id = $1 AND reader = $2 AND $3 <= greatest(sent, $4) AND ",
    holds!("$4", "$6"),
    " AND (seen_position IS NULL OR ",
    holds!("seen_position", "seen_hash"),
    ")"
);

const SAVE: &str = concat!(
    "INSERT INTO annals.cursors AS it (id, position, sent, failures, error, retry_at, seen_position, seen_hash)
     SELECT $1, $2, $3, $4, $5, $6, nullif($8, 0), CASE WHEN $8 > 0 THEN $9 END FROM annals.lease WHERE term = $7 AND ",
    holds!("$8", "$9"),
    " ON CONFLICT (id) DO UPDATE SET (position, sent, failures, error, retry_at) = ($2, $3, $4, $5, $6),
          seen_position = coalesce(excluded.seen_position, it.seen_position),
          seen_hash = coalesce(excluded.seen_hash, it.seen_hash)"
);

const PASS: &str = concat!(
    "UPDATE annals.cursors
     SET position = through, sent = greatest(sent, through), seen_position = through, seen_hash = through_hash
     FROM unnest($1::text[], $2::bigint[], $3::bytea[]) passed (passed_id, through, through_hash)
     WHERE id = passed_id AND position < through AND (SELECT term FROM annals.lease) = $4 AND ",
    holds!("through", "through_hash")
);

/// Names a cursor. One that is to start anew gets another id.
#[derive(Clone, PartialEq, Eq)]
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
    /// The next three are only read with the row. See [`Log::note_answer`].
    pub reason: Option<String>,
    #[sqlx(try_from = "i64")]
    pub rejections: u64,
    pub rejection: Option<String>,
    seen_position: Option<i64>,
    seen_hash: Option<Vec<u8>>,
    /// The log no longer has a batch that the owner has read, though the row is still there.
    pub is_stranded: bool,
}

impl CursorRow {
    /// A batch that the owner has read, if one is known.
    pub fn seen(&self) -> Option<Cursor> {
        let hash = Hash::from_stored(self.seen_hash.as_deref()?).ok()?;
        Some(Cursor { position: self.seen_position?.cast_unsigned(), hash })
    }

    pub fn standing(&self) -> Standing {
        let Self { position, sent, lag, lag_seconds, .. } = *self;
        Standing { position, sent, lag, lag_seconds }
    }
}

/// A consumer's reader, and for how long each of its requests keeps the others away.
#[derive(Clone)]
pub struct Claim {
    pub reader: String,
    pub lease: Duration,
}

/// The error for a stranded cursor. `remedy` says how to give it a new position.
pub fn stranded(position: u64, remedy: &str) -> Error {
    let cause =
        format!("the log was replaced or has lost its end, so position {position} is not the one that was read");
    Error::new(ErrorKind::Replaced, format!("{cause}: {remedy}"))
}

impl Log {
    /// One for each, in order.
    pub(crate) async fn cursors(&self, wanted: &[CursorId]) -> Result<Vec<CursorRow>> {
        let (ids, starts) = columns(wanted);
        timed(sqlx::query_as(READ).bind(ids).bind(starts).fetch_all(&self.database.pool)).await
    }

    /// Whether any owner's last attempt has failed.
    pub(crate) async fn has_failing_cursor(&self) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM annals.cursors WHERE error IS NOT NULL)");
        timed(query.fetch_one(&self.database.pool)).await
    }

    /// Gives each a row, so that its start need not be known later.
    pub(crate) async fn pin_cursors(&self, wanted: &[CursorId]) -> Result<()> {
        let (ids, starts) = columns(wanted);
        timed(sqlx::query(PIN).bind(ids).bind(starts).execute(&self.database.pool)).await.map(drop)
    }

    pub(crate) async fn cursor(&self, wanted: &CursorId) -> Result<CursorRow> {
        self.cursors(std::slice::from_ref(wanted)).await?.pop().ok_or_else(|| Error::internal("a cursor has no row"))
    }

    /// Takes or renews the lease, and gives the acknowledged position.
    pub(crate) async fn lease_cursor(&self, cursor: &CursorId, claim: &Claim) -> Result<u64> {
        let query = sqlx::query_as(LEASE).bind(&cursor.id).bind(cursor.start.cast_signed()).bind(&claim.reader);
        match timed(query.bind(claim.lease.as_secs_f64()).fetch_optional(&self.database.pool)).await? {
            Some((position, false)) => Ok(i64::cast_unsigned(position)),
            Some((position, true)) => Err(stranded(i64::cast_unsigned(position), "rewind it")),
            None => {
                let other = self.cursor(cursor).await?.reader.unwrap_or_default();
                Err(Error::conflict(format!("has another reader, {}, until its lease ends", excerpt(&other))))
            }
        }
    }

    /// Makes the reader's lease, if it has one, end no later than the claim's from now.
    pub(crate) async fn shorten_lease(&self, cursor: &CursorId, claim: &Claim) -> Result<()> {
        let sql = "UPDATE annals.cursors SET leased_until = least(leased_until, now() + make_interval(secs => $3))
                   WHERE id = $1 AND reader = $2";
        let query = sqlx::query(sql).bind(&cursor.id).bind(&claim.reader).bind(claim.lease.as_secs_f64());
        timed(query.execute(&self.database.pool)).await.map(drop)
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

    /// Keeps what a Sink's receiver said of a failure, or counts a delivery that it has refused for good.
    pub(crate) async fn note_answer(
        &self,
        cursor: &CursorId,
        reason: Option<&str>,
        rejection: Option<&str>,
    ) -> Result<()> {
        let sql = "UPDATE annals.cursors
                   SET reason = $2, rejection = coalesce($3, rejection), rejections = coalesce(rejections, 0) + ($3 IS NOT NULL)::int
                   WHERE id = $1 AND (reason IS DISTINCT FROM $2 OR $3 IS NOT NULL)";
        timed(sqlx::query(sql).bind(&cursor.id).bind(reason).bind(rejection).execute(&self.database.pool))
            .await
            .map(drop)
    }

    /// Moves many Sinks' cursors forward at once, each to a batch up to which nothing is left to deliver.
    pub(crate) async fn pass_cursors(&self, passed: &[(&CursorId, Cursor)], term: Term) -> Result<()> {
        let ids: Vec<_> = passed.iter().map(|(cursor, _)| &*cursor.id).collect();
        let positions: Vec<_> = passed.iter().map(|(_, batch)| batch.position.cast_signed()).collect();
        let hashes: Vec<_> = passed.iter().map(|(_, batch)| batch.hash.as_bytes()).collect();
        let query = sqlx::query(PASS).bind(ids).bind(positions).bind(hashes).bind(term.0);
        timed(query.execute(&self.database.pool)).await.map(drop)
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
