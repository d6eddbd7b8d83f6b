//! The log: one sequence of batches, shared by every server on the database.
//!
//! # Order
//!
//! A writer locks the empty table `turn`, reads the newest batch, inserts the next positions, and
//! commits, which frees the lock. So positions are given in commit order, without holes:
//!
//! ```text
//! server A   lock ── head is 6 ── insert 7, 8 ── commit
//! server B        lock ····························· ── head is 8 ── insert 9 ── commit
//! a reader   sees 1..=6                             sees 1..=8                   sees 1..=9
//! ```
//!
//! With a sequence, B could commit 9 while 7 was still open, and a reader at 9 would never see 7.
//! Here a cursor is one number: whoever has read up to P has missed nothing, and needs no timeout
//! to know it. Each batch's hash covers the one before, so a position with its hash also tells
//! this log from one that has replaced it.
//!
//! # State beside the log
//!
//! [`objects`] are changed with [`update`], and followed with a [`mirror`]. The other modules each hold the SQL
//! of one small table. No code outside this module has SQL on any of these tables.
//!
//! # Promises
//!
//! `tests/it/promises.rs` has a test of each name.
//!
//! 1. `an_acknowledged_batch_is_durable`: the answer follows a synchronous commit.
//! 2. `whoever_saw_a_position_could_see_all_below`: as above.
//! 3. `replay_and_tail_agree`: SQL only narrows, and one [`Filter`](crate::filter::Filter) decides.
//! 4. `a_payload_comes_back_as_it_went_in`: it is stored as text.
//! 5. `state_and_its_event_commit_together`: [`objects`] change in the batch's transaction.
//! 6. `loss_is_never_silent`: the floor and the cursor's hash are checked after each read.
//! 7. `anyone_can_recompute_the_hash`: see `docs/reference/format.md`.

pub mod alerts;
pub mod checkpoints;
mod chores;
pub mod cursors;
pub mod dump;
mod epochs;
pub mod erase;
mod feed;
pub mod heartbeats;
pub mod lease;
pub mod metrics;
pub mod mirror;
mod notify;
pub mod objects;
mod partitions;
pub mod prune;
pub mod read;
pub mod recorded;
pub mod retirement;
pub mod segment;
mod size;
mod space;
pub mod update;
pub mod uploads;
pub mod vital;
pub mod write;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::feed::Feed;
use self::metrics::Metrics;
use self::read::archived::Archive;
use self::read::budget::ReadBudget;
use self::read::standby::Standby;
use self::vital::Vitals;
use self::write::Queue;
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::postgres::{Database, Settings};

/// A handle on the log, cheap to clone.
#[derive(Clone)]
pub struct Log {
    database: Database,
    queue: Queue,
    feed: Arc<Feed>,
    archive: Option<Arc<dyn Archive>>,
    standby: Option<Arc<Standby>>,
    reads_ahead: Arc<Semaphore>,
    read_budget: Arc<ReadBudget>,
    vitals: Vitals,
    metrics: Arc<Metrics>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Log {
    /// Migrates the database, and starts the writer, the listener and the feed. The feed looks for
    /// new batches every `poll_interval` even if no notification comes.
    pub async fn open(settings: &Settings, poll_interval: Duration) -> Result<Self> {
        let database = Database::open(settings).await?;
        let (metrics, tasks, closing) = (Arc::new(Metrics::new()), TaskTracker::new(), CancellationToken::new());
        let read_budget = Arc::<ReadBudget>::default();
        let head = read::meta::bounds(&database.pool).await?.head;
        let feed = Arc::new(Feed::new(head, read_budget.clone(), metrics.clone()));
        let (writer, queue, commits) = write::Writer::new(database.clone(), feed.clone(), metrics.clone());
        let vitals = Vitals::default();
        tasks.spawn(vitals.spawn("writer", writer.run(closing.clone()))?);
        let listening = notify::run(database.clone(), feed.clone(), metrics.clone(), commits);
        let feeding = feed.clone().run(database.with_new_pools().pool, poll_interval, closing.clone());
        tasks.spawn(vitals.spawn("feed", async { _ = join(listening, feeding).await })?);
        tasks.close();
        Ok(Self {
            database,
            queue,
            feed,
            archive: None,
            standby: None,
            reads_ahead: Arc::new(Semaphore::new(read::subscription::READS_AHEAD)),
            read_budget,
            vitals,
            metrics,
            tasks,
            closing,
        })
    }

    /// Commits what is queued, tells the other servers, and disconnects.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.wait().await;
        self.disconnect().await;
    }

    /// Closes the connections on which this handle and its clones run queries.
    pub(crate) async fn disconnect(&self) {
        _ = tokio::time::timeout(Duration::from_secs(1), self.database.close()).await;
    }

    /// A handle whose queries wait for those of no other. It is to be [disconnected](Self::disconnect) after use.
    pub(crate) fn with_own_connections(&self) -> Self {
        Self { database: self.separate_database(), ..self.clone() }
    }

    /// Why an append or a tail would fail now, if it would.
    pub(crate) fn health(&self) -> Result<()> {
        self.vitals.check().and(self.queue.health()).and(self.feed.health())
    }

    pub(crate) fn vitals(&self) -> &Vitals {
        &self.vitals
    }

    pub(crate) fn read_budget(&self) -> &Arc<ReadBudget> {
        &self.read_budget
    }

    /// The same database with other connections, for those who keep tables of their own beside the log.
    pub(crate) fn separate_database(&self) -> Database {
        self.database.with_new_pools()
    }

    /// The newest batch that this server has heard of.
    pub(crate) fn head(&self) -> Cursor {
        self.feed.head()
    }

    /// Waits until [`head`](Self::head) is no longer `seen`. It costs no query.
    pub(crate) async fn head_moved(&self, seen: Cursor) {
        self.feed.moved_from(seen).await;
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.metrics
    }
}
