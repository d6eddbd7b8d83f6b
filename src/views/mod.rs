//! Keeps the typed tables of `migrations/0003_projections.sql` and `0005_kubernetes.sql` up with the log.
//!
//! The leader reads the log like any other reader, so an append never waits for a projection, and
//! none can fail one. Each round moves the cursor in the transaction of its rows, and only from
//! where it was read: every batch is taken in once, even if two servers should try.

mod forget;
pub mod rows;
pub mod sql;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use sqlx::AssertSqlSafe;
use tokio::time::{Instant, sleep};

pub use self::forget::forget;
use self::rows::{Detail, Rows};
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::hash::Hash;
use crate::filter::Filter;
use crate::log::Log;
use crate::log::read::scan::{self, Order, Pace};
use crate::log::read::{meta, timed};
use crate::postgres::Pool;

/// How often the head is looked at. It also bounds how often the cursor's row is updated.
const TICK: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const WAIT_POLL: Duration = Duration::from_millis(20);
/// How long a reader of the tables waits for them to reach the log.
const PATIENCE: Duration = Duration::from_secs(20);
/// While appends keep the writer busy for more than half of the time, a round is followed by a
/// pause this many times as long.
const YIELDING: u32 = 30;

/// A frozen server must not keep the next leader from the cursor. A round that a crash takes back
/// is simply done again.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL synchronous_commit = off";

/// Each table after `projected_`, and which of its rows a snapshot of a pruned log must carry: those that
/// the batches above the floor would not give again.
pub const TABLES: [(&str, &str); 13] = [
    ("versions", BELOW_FLOOR),
    ("jobs", BELOW_FLOOR),
    ("job_versions", BELOW_FLOOR),
    ("task_events", BELOW_FLOOR),
    ("nodes", BELOW_FLOOR),
    ("evaluations", BELOW_FLOOR),
    ("config_changes", BELOW_FLOOR),
    ("gaps", BELOW_FLOOR),
    ("kubernetes_objects", BELOW_FLOOR),
    ("kubernetes_events", BELOW_FLOOR),
    ("kubernetes_restarts", BELOW_FLOOR),
    // These remember when an earlier version started. Taking their later ones in again changes nothing.
    ("allocations", "true"),
    ("deployments", "true"),
];
const BELOW_FLOOR: &str = "position <= (SELECT floor FROM annals.meta)";

/// The statements that empty the tables, for a log that has been replaced.
pub fn clear() -> String {
    let deletes = TABLES.map(|(table, _)| format!("DELETE FROM annals.projected_{table}; ")).concat();
    format!("{deletes}UPDATE annals.projection SET position = DEFAULT, hash = DEFAULT")
}

/// Runs until it is dropped.
pub async fn run(log: &Log) {
    let (mut pace, mut reached, mut failing) = (Pace::default(), None, false);
    loop {
        if reached == Some(log.head()) {
            sleep(TICK).await;
            continue;
        }
        let (started, busy) = (Instant::now(), log.busy_time());
        match run_once(log, &mut pace).await {
            Ok((cursor, at_head)) => {
                log.metrics().projected.set(cursor.position.cast_signed());
                (reached, failing) = (Some(cursor).filter(|_| at_head), false);
                give_way(log, started, busy).await;
                if at_head {
                    tokio::time::sleep_until(started + TICK).await;
                }
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(%error, "the typed views cannot catch up");
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// Leaves the machine to the appends for as long as they need it, but not for ever.
async fn give_way(log: &Log, mut since: Instant, mut busy: Duration) {
    let latest = since + since.elapsed() * YIELDING;
    while (log.busy_time() - busy) * 2 > since.elapsed() && Instant::now() < latest {
        (since, busy) = (Instant::now(), log.busy_time());
        sleep(TICK).await;
    }
}

/// Takes in the next batches. Gives the new cursor, and whether that was the head.
async fn run_once(log: &Log, pace: &mut Pace) -> Result<(Cursor, bool)> {
    let pool = &log.database().pool;
    let (stored, bounds) = (cursor(pool).await?, meta::bounds(pool).await?);
    if stored == bounds.head {
        return Ok((stored, true));
    }
    // A restore has brought the rows up to the floor.
    let from = if stored.position < bounds.floor { log.cursor_at(bounds.floor).await? } else { stored };
    let read = scan::read(pool, &Filter::default(), from.position, u64::MAX, Order::Ascending, pace).await?;
    let Some((_, last)) =
        read.batches.first().zip(read.batches.last()).filter(|(first, _)| first.prev_hash == from.hash)
    else {
        return match meta::confirm(pool, from, from.position).await {
            Err(error) if error.kind() == ErrorKind::Replaced => {
                tracing::warn!("the log was replaced: the typed views start again");
                timed(sqlx::raw_sql(AssertSqlSafe(clear())).execute(pool)).await.map(|_| (Cursor::default(), false))
            }
            confirmed => confirmed.and(Err(Error::internal(format!("the log is damaged after {}", from.position)))),
        };
    };
    let (to, batches) = (last.cursor(), Arc::new(read.batches));
    let is_refusal = |result: &Result<bool>| result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid);
    let mut result = write(pool, stored, batches.clone(), 0..batches.len(), Detail::Typed).await;
    // What Postgres cannot hold in a typed row must not stop the rest.
    if is_refusal(&result) {
        for (number, batch) in batches.iter().enumerate() {
            let before = number.checked_sub(1).map_or(stored, |before| batches[before].cursor());
            result = write(pool, before, batches.clone(), number..number + 1, Detail::Typed).await;
            if is_refusal(&result) {
                tracing::warn!(batch.position, "a batch does not fit the typed views, and is left out of them");
                result = write(pool, before, batches.clone(), number..number + 1, Detail::Versions).await;
            }
            result.clone()?;
        }
    }
    Ok(if result? { (to, read.complete) } else { (stored, false) })
}

/// Writes the rows of these batches, unless the cursor is no longer at `from`.
async fn write(
    pool: &Pool,
    from: Cursor,
    batches: Arc<Vec<Batch>>,
    range: Range<usize>,
    detail: Detail,
) -> Result<bool> {
    let to = batches[range.end - 1].cursor();
    let rows = tokio::task::spawn_blocking(move || Rows::of(&batches[range], detail).into_statements());
    let statements = rows.await.map_err(|error| Error::internal(format!("projecting: {error}")))??;
    timed(async {
        let mut transaction = pool.begin_with(BEGIN).await?;
        let advance = sqlx::query("UPDATE annals.projection SET position = $1, hash = $2 WHERE hash = $3");
        let advance = advance.bind(to.position.cast_signed()).bind(to.hash.as_bytes()).bind(from.hash.as_bytes());
        if advance.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        for (sql, json) in statements {
            sqlx::query(sql).bind(json).execute(&mut *transaction).await?;
        }
        transaction.commit().await.map(|()| true)
    })
    .await
}

async fn cursor(pool: &Pool) -> Result<Cursor> {
    let (position, hash): (i64, Vec<u8>) =
        timed(sqlx::query_as("SELECT position, hash FROM annals.projection").fetch_one(pool)).await?;
    Ok(Cursor { position: position.cast_unsigned(), hash: Hash::from_stored(&hash)? })
}

/// Waits at most `patience` for the tables to reach `position`. Gives how many batches they lack.
pub async fn behind(pool: &Pool, position: u64, patience: Duration) -> Result<u64> {
    let deadline = Instant::now() + patience;
    loop {
        match position.saturating_sub(cursor(pool).await?.position) {
            behind if behind == 0 || Instant::now() >= deadline => return Ok(behind),
            _ => sleep(WAIT_POLL).await,
        }
    }
}

/// Waits until the tables hold the log up to `position`, or else up to its head, and gives that.
pub async fn reach(pool: &Pool, position: Option<u64>) -> Result<u64> {
    let head = meta::bounds(pool).await?.head.position;
    let position = position.unwrap_or(head);
    if position > head {
        return Err(Error::invalid(format!("position {position} is past the head of the log, {head}")));
    }
    match behind(pool, position, PATIENCE).await? {
        0 => Ok(position),
        behind => Err(Error::new(ErrorKind::Busy, format!("the projections have {behind} batches to catch up"))),
    }
}
