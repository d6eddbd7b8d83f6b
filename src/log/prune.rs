//! Raising the floor.
//!
//! The floor rises in one transaction, with all that must be kept and with the event that tells of
//! it. Only its last statements hold the append lock. The rows [go afterwards](super::space): until then, and if
//! that is interrupted, they are merely unreachable.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::AssertSqlSafe;
use tokio_postgres::Client;

use super::Log;
use super::lease::Term;
use super::objects::Change;
use super::read::archived::{SEGMENT_KIND, segment_id};
use super::read::meta::{self, Bounds};
use super::read::timed;
use super::segment::Reached;
use super::write::Request;
use super::write::rewrite::Rewriter;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{notices, source, time};
use crate::postgres::{Canceller, within};

/// A frozen leader must not keep the next from these rows.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL jit = off;
                     SET LOCAL idle_in_transaction_session_timeout = '10s'";
/// The last step is as short as an append. Without a limit, a lost answer would stop retention for minutes.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long an `Idempotency-Key` lasts at least.
const RECEIPT_LIFETIME: Duration = Duration::from_hours(24);
/// How much of the log is looked at to estimate its size.
const SAMPLE_BYTES: f64 = 16e6;
/// What an event takes beside its texts: the fixed columns, the indexes and its row in the projections.
const OVERHEAD_BYTES: i32 = 640;

/// SQL on `annals.epochs` and `annals.meta`: the latest time among an epoch's batches that the views have lost.
const VIEWS_PRUNED_UNTIL: &str = "CASE WHEN views_floor IS NULL THEN pruned_until ELSE views_pruned_until END";

/// SQL for a projection's prune: each source's `source` and `kind`.
pub const SOURCE_KINDS: &str = "SELECT name AS source, kind FROM annals.sources";
/// SQL for a projection's prune: the `position` and `ord` of the events that have outlived the floor.
pub const KEPT_EVENTS: &str = "SELECT position, ord FROM annals.kept";

/// The transaction that raises the floor. Dropping it undoes all.
pub struct PruneTxn {
    rewriter: Rewriter,
    canceller: Canceller,
}

/// Where the log's older ends are to be. None may fall.
pub struct Ends {
    pub floor: u64,
    pub horizon: u64,
    pub views_floor: u64,
    /// What the archived files that are given up hold.
    pub lost: Vec<Reached>,
}

/// A moment for which the state is asked.
#[derive(Clone, Copy)]
pub enum Past {
    Position(u64),
    Index(u64),
    Time(DateTime<Utc>),
}

impl PruneTxn {
    /// For pruning the projections' tables together with the log.
    pub fn transaction(&self) -> &Client {
        self.rewriter.client()
    }

    /// Copies what must outlive the batches that go. It reads the packs, so those must be pruned after it.
    ///
    /// `earlier` is what the caller planned with. Each of `referenced` is a query for the `position` and `ord` of
    /// events to keep.
    pub async fn keep(&self, earlier: &Bounds, ends: &Ends, referenced: &[String]) -> Result<()> {
        let client = self.transaction();
        let union = |query| format!("UNION SELECT position, ord FROM ({query}) it WHERE position <= $2 ");
        let keep = format!(include_str!("keep.sql"), referenced = String::from_iter(referenced.iter().map(union)));
        client.execute(&keep, &[&earlier.floor.cast_signed(), &ends.floor.cast_signed(), &notices::FRAME_LOST]).await?;
        if ends.views_floor < ends.floor {
            let sql = format!(
                "WITH pruned AS MATERIALIZED (
                     SELECT source, epoch, max(least(time, recorded_at)) AS time
                     FROM annals.packed_events(int8range($1, $2, '(]'), '(,)') GROUP BY source, epoch)
                 UPDATE annals.epochs e SET views_pruned_until = greatest({VIEWS_PRUNED_UNTIL},
                     (SELECT time FROM pruned WHERE (source, epoch) = (e.source, e.epoch))) FROM annals.meta"
            );
            client.execute(&sql, &[&earlier.views_floor.cast_signed(), &ends.views_floor.cast_signed()]).await?;
        }
        Ok(())
    }

    /// Moves the ends, and appends the change that tells of it.
    pub async fn commit(self, term: Term, earlier: &Bounds, ends: &Ends, change: Change) -> Result<()> {
        let client = self.transaction();
        let [earlier, floor, horizon, views_floor] =
            [earlier.floor, ends.floor, ends.horizon, ends.views_floor].map(u64::cast_signed);
        // A time in the future must not hide the present.
        let sql = "UPDATE annals.epochs e SET pruned_until = greatest(pruned_until, time),
                                              pruned_gaps = coalesce(pruned_gaps, 0) + gaps FROM (
                       SELECT source, epoch, max(least(time, recorded_at)) AS time,
                              count(*) FILTER (WHERE topic = $3 AND system) AS gaps
                       FROM annals.log WHERE position > $1 AND position <= $2 GROUP BY source, epoch
                   ) pruned WHERE (e.source, e.epoch) = (pruned.source, pruned.epoch)";
        client.execute(sql, &[&earlier, &floor, &notices::SOURCE]).await?;
        let sql =
            "DELETE FROM annals.receipts WHERE position <= $1 AND recorded_at < now() - make_interval(secs => $2)";
        client.execute(sql, &[&floor, &RECEIPT_LIFETIME.as_secs_f64()]).await?;

        let sql = "UPDATE annals.epochs e SET pruned_index = greatest(pruned_index, lost.index) FROM (
                       SELECT source, epoch, max(index) AS index FROM (
                           SELECT source, epoch, index FROM annals.kept WHERE position <= $1
                           UNION ALL SELECT * FROM unnest($2::text[], $3::int[], $4::bigint[])
                       ) marks GROUP BY source, epoch
                   ) lost WHERE (e.source, e.epoch) = (lost.source, lost.epoch)";
        let lost = ends.lost.iter().map(|it| (&it.source, it.epoch.cast_signed(), it.index.cast_signed()));
        let (sources, epochs, indexes): (Vec<_>, Vec<_>, Vec<_>) = lost.collect();
        client.execute(sql, &[&horizon, &sources, &epochs, &indexes]).await?;
        let sql = "DELETE FROM annals.objects WHERE kind = $1 AND name <= $2";
        client.execute(sql, &[&SEGMENT_KIND, &segment_id(ends.horizon).name]).await?;

        let sql = "UPDATE annals.meta SET floor = $2, horizon = nullif($3::bigint, $2::bigint), views_floor = nullif($4::bigint, $2)
                   WHERE floor = $1";
        if client.execute(sql, &[&earlier, &floor, &horizon, &views_floor]).await? == 0 {
            return Err(Error::conflict("the floor has moved meanwhile"));
        }
        let request = Request::from_change(change, source::ANNALS, Some(term))?;
        within(COMMIT_TIMEOUT, self.rewriter.commit_with(&request)).await?;
        self.canceller.disarm();
        Ok(())
    }
}

impl Log {
    pub(crate) async fn begin_pruning(&self) -> Result<PruneTxn> {
        let rewriter = self.late_rewriter().await?;
        rewriter.client().batch_execute(BEGIN).await?;
        Ok(PruneTxn { canceller: self.database.cancel_on_drop(rewriter.client()), rewriter })
    }

    /// The highest position that was recorded longer ago than `age`, or else the floor.
    pub(crate) async fn older_than(&self, age: Duration) -> Result<u64> {
        let Bounds { floor, head, .. } = meta::bounds(&self.database.pool).await?;
        let sql = "SELECT EXISTS (SELECT FROM annals.log WHERE position = $1 AND ord = 0
                                  AND extract(epoch FROM now() - recorded_at) > $2)";
        // The time of recording never falls. Mostly even the first is young, so it is asked first.
        let (mut old, mut young, mut middle) = (floor, head.position + 1, floor + 1);
        while young - old > 1 {
            let query = sqlx::query_scalar(sql).bind(middle.cast_signed()).bind(age.as_secs_f64());
            *(if timed(query.fetch_one(&self.database.pool)).await? { &mut old } else { &mut young }) = middle;
            middle = old.midpoint(young);
        }
        Ok(old)
    }

    /// The highest position that does not fit among the newest `bytes`, or else the floor. It weighs a
    /// sample of rows, since the size of a file does not tell how much of it is free.
    pub(crate) async fn beyond(&self, bytes: u64) -> Result<u64> {
        let sql = "SELECT coalesce(max(position), (SELECT floor FROM annals.meta)) FROM (
                       SELECT position, sum($3 + pg_column_size(payload) + coalesce(pg_column_size(clean), 0)
                                            + 3 * pg_column_size(array_prepend(key, filter_keys)))
                                        OVER (ORDER BY position DESC) AS bytes
                       FROM annals.log TABLESAMPLE SYSTEM (100 * $2) WHERE position > (SELECT floor FROM annals.meta)
                   ) sample WHERE bytes > $1 * $2";
        let sizes = "SELECT sum(pg_relation_size(inhrelid))::float8 FROM pg_inherits
                     WHERE inhparent = 'annals.log'::regclass AND NOT inhdetachpending";
        let stored: f64 = timed(sqlx::query_scalar(sizes).fetch_one(&self.database.pool)).await?;
        let query = sqlx::query_scalar(sql).bind(bytes as f64).bind((SAMPLE_BYTES / stored).min(1.0));
        timed(query.bind(OVERHEAD_BYTES).fetch_one(&self.database.pool)).await.map(i64::cast_unsigned)
    }

    /// Whether Postgres holds anything up to `last` but retention's own events, which would
    /// otherwise keep it busy on a quiet log.
    pub(crate) async fn has_prunable(&self, last: u64) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM annals.log WHERE position > (SELECT floor FROM annals.meta)
                                  AND position <= $1 AND NOT (system AND topic = $2))";
        let query = sqlx::query_scalar(sql).bind(last.cast_signed()).bind(notices::RETENTION);
        timed(query.fetch_one(&self.database.pool)).await
    }

    /// For each source of which the views have lost batches, the latest time among those.
    pub(crate) async fn views_pruned_until(&self) -> Result<HashMap<String, DateTime<Utc>>> {
        let sql = format!(
            "SELECT source, max({VIEWS_PRUNED_UNTIL}) FROM annals.epochs, annals.meta
             WHERE {VIEWS_PRUNED_UNTIL} IS NOT NULL GROUP BY source"
        );
        Ok(HashMap::from_iter(timed(sqlx::query_as(AssertSqlSafe(sql)).fetch_all(&self.database.pool)).await?))
    }

    /// Refuses a moment whose state is gone, since only each object's last version outlives the views' floor. An index
    /// is looked up in the log's own rows, and so goes by their floor. It must come after the read.
    pub(crate) async fn require_kept(&self, source: Option<&str>, moment: Past) -> Result<()> {
        let sql = format!(
            "SELECT floor, until FROM (
                 SELECT CASE WHEN $2 IS NULL THEN coalesce(views_floor, floor) ELSE floor END AS floor,
                        (SELECT max({VIEWS_PRUNED_UNTIL}) FROM annals.epochs WHERE source = coalesce($4, source)) AS until
                 FROM annals.meta
             ) it WHERE floor > $1 OR until > $3
                  OR EXISTS (SELECT FROM annals.kept WHERE source = $4 AND ord = 0 AND index > $2)"
        );
        let (position, index, time) = match moment {
            Past::Position(position) => (Some(position.cast_signed()), None, None),
            Past::Index(index) => (None, Some(index.cast_signed()), None),
            Past::Time(time) => (None, None, Some(time)),
        };
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(position).bind(index).bind(time).bind(source);
        let pruned: Option<(i64, Option<DateTime<Utc>>)> = timed(query.fetch_optional(&self.database.pool)).await?;
        let Some((floor, until)) = pruned else { return Ok(()) };
        let time = time.and(until).map(|until| format!(", from {} on", time::format(until))).unwrap_or_default();
        Err(Error::new(
            ErrorKind::Pruned { oldest: floor.cast_unsigned() + 1 },
            format!("that moment is below retention: the earliest state kept is that at position {floor}{time}"),
        ))
    }
}
