//! Raising the floor, and freeing the space below it.
//!
//! The floor rises in one transaction, with all that must be kept and with the event that tells of
//! it. Only its last statements hold the append lock. The rows go afterwards: until then, and if
//! that is interrupted, they are merely unreachable.

use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::lease::Term;
use super::objects::Change;
use super::read::archived::{SEGMENT_KIND, segment_id};
use super::read::{meta, timed};
use super::segment::Reached;
use super::write::Request;
use super::write::rewrite::Rewriter;
use super::{Log, partitions};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, notices, source, time};
use crate::postgres::{Canceller, within};

/// A frozen leader must not keep the next from these rows.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL jit = off;
                     SET LOCAL idle_in_transaction_session_timeout = '10s'";
/// The last step is as short as an append. Without a limit, a lost answer would stop retention for minutes.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long an `Idempotency-Key` lasts at least.
const RECEIPT_LIFETIME: Duration = Duration::from_hours(24);
const DELETE_POSITIONS: i64 = 10_000;
/// How long a vacuum waits for queries. What a longer one holds is left to autovacuum, or to the next prune.
const VACUUM_PATIENCE: Duration = Duration::from_secs(30);
const VACUUM_POLL: Duration = Duration::from_millis(200);
/// How much of the log is looked at to estimate its size.
const SAMPLE_BYTES: f64 = 16e6;
/// What an event takes beside its texts: the fixed columns, the indexes and its row in the projections.
const OVERHEAD_BYTES: i32 = 640;

/// SQL for a projection's prune: each source's `source` and `kind`.
pub const SOURCE_KINDS: &str = "SELECT name AS source, kind FROM annals.sources";
/// SQL for a projection's prune: the `position` and `ord` of the events that have outlived the floor.
pub const KEPT_EVENTS: &str = "SELECT position, ord FROM annals.kept";

/// The transaction that raises the floor. Dropping it undoes all.
pub struct PruneTxn {
    rewriter: Rewriter,
    canceller: Canceller,
}

/// Where the log's older ends are to be. Neither may fall.
pub struct Ends {
    pub floor: u64,
    pub horizon: u64,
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

    /// `earlier` is the floor that the caller planned with. Each of `referenced` is a query for the `position` and
    /// `ord` of events that must outlive the floor.
    pub async fn commit(self, term: Term, earlier: u64, ends: &Ends, referenced: &[&str], event: Event) -> Result<()> {
        let client = self.transaction();
        let [earlier, floor, horizon] = [earlier, ends.floor, ends.horizon].map(u64::cast_signed);
        let union = |query| format!("UNION SELECT position, ord FROM ({query}) it WHERE position <= $2 ");
        let keep = format!(include_str!("keep.sql"), referenced = String::from_iter(referenced.iter().map(union)));
        client.execute(&keep, &[&earlier, &floor, &notices::FRAME_LOST]).await?;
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

        let sql = "UPDATE annals.meta SET floor = $2, horizon = nullif($3::bigint, $2::bigint) WHERE floor = $1";
        if client.execute(sql, &[&earlier, &floor, &horizon]).await? == 0 {
            return Err(Error::conflict("the floor has moved meanwhile"));
        }
        let change = Change { events: vec![event], ..Change::by("") };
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

    /// Frees the room below the floor for new rows, in the log and in these tables.
    ///
    /// Only the partition that takes the appends can use such room. One that is full keeps its rows until it
    /// is dropped whole, since deleting them would cost writes and free nothing.
    pub(crate) async fn delete_pruned(&self, derived: &[String]) -> Result<()> {
        let meta::Bounds { floor, head, .. } = self.bounds().await?;
        let client = self.database.connect(drop).await?;
        client.lift_timeouts().await?;
        let mut tables = [&["annals.kept".to_owned()], derived].concat();
        let open = partitions::list(&client).await?.into_iter().find(|it| it.end > head.position + 1);
        if let Some(partition) = open.filter(|it| it.start <= floor) {
            let table = format!("annals.log_{}", partition.start);
            if !delete_below_floor(&client, &table).await? {
                return Ok(());
            }
            tables.push(table);
        }
        outwait_snapshots(&client).await?;
        // Giving back a table's empty end would take a lock that stops appends.
        Ok(client.batch_execute(&format!("VACUUM (SKIP_LOCKED, TRUNCATE false) {}", tables.join(", "))).await?)
    }

    /// Drops the partitions below the floor, once no query needs them.
    pub(crate) async fn drop_pruned(&self) -> Result<()> {
        let client = self.database.connect(drop).await?;
        let canceller = self.database.cancel_on_drop(&client);
        client.lift_timeouts().await?;
        partitions::drop_pruned(&client).await?;
        canceller.disarm();
        Ok(())
    }

    /// The highest position that was recorded longer ago than `age`, or else the floor.
    pub(crate) async fn older_than(&self, age: Duration) -> Result<u64> {
        let meta::Bounds { floor, head, .. } = meta::bounds(&self.database.pool).await?;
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

    /// Refuses a moment whose state is gone, since only each object's last version outlives the floor.
    /// It must come after the read.
    pub(crate) async fn require_kept(&self, source: Option<&str>, moment: Past) -> Result<()> {
        let sql = "SELECT floor, (SELECT max(pruned_until) FROM annals.epochs WHERE source = coalesce($4, source) AND pruned_until > $3)
                   FROM annals.meta WHERE floor > $1
                  OR EXISTS (SELECT FROM annals.kept WHERE source = $4 AND ord = 0 AND index > $2)
                  OR EXISTS (SELECT FROM annals.epochs WHERE source = coalesce($4, source) AND pruned_until > $3)";
        let (position, index, time) = match moment {
            Past::Position(position) => (Some(position.cast_signed()), None, None),
            Past::Index(index) => (None, Some(index.cast_signed()), None),
            Past::Time(time) => (None, None, Some(time)),
        };
        let query = sqlx::query_as(sql).bind(position).bind(index).bind(time).bind(source);
        let pruned: Option<(i64, Option<DateTime<Utc>>)> = timed(query.fetch_optional(&self.database.pool)).await?;
        let Some((floor, until)) = pruned else { return Ok(()) };
        let time = until.map(|until| format!(", from {} on", time::format(until))).unwrap_or_default();
        Err(Error::new(
            ErrorKind::Pruned { oldest: floor.cast_unsigned() + 1 },
            format!("that moment is below retention: the earliest state kept is that at position {floor}{time}"),
        ))
    }
}

/// Returns whether the partition had any such rows.
async fn delete_below_floor(client: &Client, table: &str) -> Result<bool> {
    let sql = format!(
        "DELETE FROM {table} WHERE position <= (SELECT floor FROM annals.meta)
                               AND position < (SELECT min(position) + $1 FROM {table})"
    );
    let mut has_deleted = false;
    while client.execute_typed(&sql, &[(&DELETE_POSITIONS, Type::INT8)]).await? > 0 {
        has_deleted = true;
    }
    Ok(has_deleted)
}

/// Waits for the queries that can still see what has just been deleted: a vacuum would leave those rows.
async fn outwait_snapshots(client: &Client) -> Result<()> {
    let sql = "SELECT pg_snapshot_xmax(pg_current_snapshot())::xid::text";
    let next: String = client.query_typed_one(sql, &[]).await?.try_get(0)?;
    let older = "SELECT FROM pg_stat_activity
                 WHERE datname = current_database() AND age(backend_xmin) > age($1::xid) LIMIT 1";
    let deadline = Instant::now() + VACUUM_PATIENCE;
    while Instant::now() < deadline && client.query_typed_opt(older, &[(&next, Type::TEXT)]).await?.is_some() {
        sleep(VACUUM_POLL).await;
    }
    Ok(())
}
