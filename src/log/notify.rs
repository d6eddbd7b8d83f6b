//! The one connection that tells other servers of our commits, and hears of theirs.
//!
//! A notification is only a hint to read the log, and says nothing itself: anyone may send one. It
//! goes out after the commit, since NOTIFY takes a lock over the whole cluster, and can fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior};

use super::feed::Feed;
use super::metrics::{Counted, Metrics};
use crate::error::{Error, Result};
use crate::postgres::{Database, within};

/// A connection that died in silence is noticed within this and [`TIMEOUT`].
const PING_INTERVAL: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(3);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// A pooler passes no notification on, so behind one the feed looks this often.
const POOLED_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// While batches come faster than one in this, those of the next [`COALESCE`] share a notification.
const DENSE: Duration = Duration::from_millis(2);
const COALESCE: Duration = Duration::from_millis(4);

/// Runs until the writer, which counts its batches in `commits`, is gone.
pub async fn run(database: Database, feed: Arc<Feed>, metrics: Arc<Metrics>, mut commits: watch::Receiver<u64>) {
    while let Err(error) = session(&database, &feed, &metrics, &mut commits).await {
        tracing::debug!(%error, "the LISTEN connection failed");
        if commits.has_changed().is_err() {
            return;
        }
        // The last notification may have been lost.
        commits.mark_changed();
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

async fn session(
    database: &Database,
    feed: &Arc<Feed>,
    metrics: &Metrics,
    commits: &mut watch::Receiver<u64>,
) -> Result<()> {
    let own_backend = Arc::new(AtomicI32::new(0));
    let heard = {
        let (feed, own_backend, notifications) = (feed.clone(), own_backend.clone(), metrics.notifications.clone());
        move |notification: tokio_postgres::Notification| {
            if notification.process_id() != own_backend.load(Ordering::Relaxed) {
                notifications.inc();
                feed.wake();
            }
        }
    };
    let mut connection = database.connect(heard).await?;
    let is_pooled = connection.is_pooled();
    if !is_pooled {
        let backend = within(TIMEOUT, connection.query_typed_one("SELECT pg_backend_pid()", &[])).await?;
        own_backend.store(backend.try_get(0)?, Ordering::Relaxed);
        within(TIMEOUT, connection.batch_execute("LISTEN annals")).await?;
    }
    let _listening = (!is_pooled).then(|| Counted::new(&metrics.listening));
    let mut polls = tokio::time::interval(POOLED_POLL_INTERVAL);
    polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // Whatever was committed while nobody listened.
    feed.wake();
    let (mut told, mut told_at) = (*commits.borrow(), Instant::now());
    loop {
        let statement = tokio::select! {
            () = connection.closed() => return Err(Error::unavailable("the database closed the connection")),
            _ = polls.tick(), if is_pooled => {
                feed.wake();
                continue;
            }
            () = tokio::time::sleep(PING_INTERVAL) => "SELECT",
            committed = commits.changed() => if committed.is_ok() { "NOTIFY annals" } else { return Ok(()) },
        };
        let (batches, now) = (*commits.borrow(), Instant::now());
        within(TIMEOUT, connection.batch_execute(statement)).await?;
        if now - told_at < DENSE.mul_f64((batches - told) as f64) {
            tokio::time::sleep(COALESCE).await;
        }
        (told, told_at) = (batches, now);
    }
}
