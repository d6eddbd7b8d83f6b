//! The newest batches, read once and encoded once for all of this server's tails.
//!
//! The feed never waits for a tail. One that falls out of the ring reads Postgres by itself until
//! it has caught up. So does every tail at a batch that is larger than the ring, or that the feed cannot read.
//! In that case those that want the batch get the error, and the others go on.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::metrics::Metrics;
use super::read::budget::{Charge, ReadBudget, SHARED_LINE_BYTES};
use super::read::meta;
use super::read::scan::{self, Order};
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::erasure::ends_erasure;
use crate::event::limits::MIB;
use crate::filter::Filter;
use crate::postgres::Pool;

const RING_BYTES: usize = 32 * MIB;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A read that takes longer starts again, with twice the time: its connection may have gone silent.
const PATIENCE: Duration = Duration::from_secs(4);
/// A feed that has made no progress for this long is unhealthy.
const FAILING_AFTER: Duration = Duration::from_secs(10);
/// With no tail to serve, the feed only notes the head, and no more often than this.
const IDLE_PAUSE: Duration = Duration::from_millis(100);
/// Each round costs a write to every tail. With more than a few, the feed rests in proportion, so that
/// one write carries several batches and appends keep their share of the processor.
const FEW_TAILS: usize = 100;
const PAUSE_PER_TAIL: Duration = Duration::from_micros(25);

pub struct Entry {
    pub batch: Batch,
    pub line: Bytes,
    /// Present if the line is long.
    pinned: Option<Pinned>,
}

/// What a line counts against the budget for reads, from when the ring drops it until its last reader does.
type Pinned = Arc<OnceLock<Charge>>;

struct LongLine {
    text: Bytes,
    _pinned: Pinned,
}

impl AsRef<[u8]> for LongLine {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

impl Entry {
    fn new(batch: Batch) -> Self {
        let text = batch.to_line();
        if text.len() <= SHARED_LINE_BYTES {
            return Self { batch, line: text, pinned: None };
        }
        let pinned = Pinned::default();
        Self { batch, line: Bytes::from_owner(LongLine { text, _pinned: pinned.clone() }), pinned: Some(pinned) }
    }

    fn leave_ring(&self, budget: &Arc<ReadBudget>) {
        if let Some(pinned) = &self.pinned {
            pinned.get_or_init(|| budget.charge(self.line.len()));
        }
    }

    fn size(&self) -> usize {
        self.batch.size() + self.line.len()
    }
}

/// The batches that end at `head`, without a hole.
#[derive(Default)]
pub struct Ring {
    entries: VecDeque<Arc<Entry>>,
    bytes: usize,
    pub head: Cursor,
    /// Rises when the ring starts anew. Each tail must then ask the database whether it has merely
    /// more to read, or the log is another.
    pub generation: u64,
}

impl Ring {
    /// The entries after `position`, or nothing if the ring starts too late for that.
    pub fn after(&self, position: u64) -> Option<impl Iterator<Item = &Arc<Entry>>> {
        let count = usize::try_from(self.head.position.saturating_sub(position)).ok()?;
        Some(self.entries.range(self.entries.len().checked_sub(count)?..))
    }

    fn push(&mut self, entry: Entry, budget: &Arc<ReadBudget>) {
        self.head = entry.batch.cursor();
        self.bytes += entry.size();
        self.entries.push_back(Arc::new(entry));
        // The newest stays even if it alone overfills the ring, or every tail would fetch its own copy.
        while self.bytes > RING_BYTES
            && self.entries.len() > 1
            && let Some(oldest) = self.entries.pop_front()
        {
            self.bytes -= oldest.size();
            oldest.leave_ring(budget);
        }
    }
}

pub struct Feed {
    ring: watch::Sender<Ring>,
    /// The ring's head, for those who want no batches. They do not make the feed read any.
    head: watch::Sender<Cursor>,
    /// Why it has long made no progress.
    failure: watch::Sender<Option<Error>>,
    woken: Notify,
    subscribed: Notify,
    budget: Arc<ReadBudget>,
    metrics: Arc<Metrics>,
}

impl Feed {
    pub fn new(head: Cursor, budget: Arc<ReadBudget>, metrics: Arc<Metrics>) -> Self {
        metrics.head.set(head.position.cast_signed());
        let ring = watch::Sender::new(Ring { head, ..Ring::default() });
        Self {
            ring,
            head: watch::Sender::new(head),
            failure: watch::Sender::default(),
            woken: Notify::new(),
            subscribed: Notify::new(),
            budget,
            metrics,
        }
    }

    /// Says that the log may have grown.
    pub fn wake(&self) {
        self.woken.notify_one();
    }

    pub fn head(&self) -> Cursor {
        self.ring.borrow().head
    }

    pub async fn moved_from(&self, seen: Cursor) {
        _ = self.head.subscribe().wait_for(|head| *head != seen).await;
    }

    pub fn subscribe(&self) -> watch::Receiver<Ring> {
        let ring = self.ring.subscribe();
        self.subscribed.notify_one();
        ring
    }

    /// Why tails get nothing, if that has long been so.
    pub fn health(&self) -> Result<()> {
        let unhealthy = |cause| Err(Error::unavailable(format!("tails get no new batches: {cause}")));
        self.failure.borrow().as_ref().map_or(Ok(()), unhealthy)
    }

    /// The pool must be the feed's own, so that no reader can hold it up.
    pub async fn run(self: Arc<Self>, pool: Pool, poll_interval: Duration, closing: CancellationToken) {
        closing.run_until_cancelled(self.follow(&pool, poll_interval)).await;
        _ = tokio::time::timeout(RETRY_PAUSE, pool.close()).await;
    }

    async fn follow(&self, pool: &Pool, poll_interval: Duration) {
        let mut pace = scan::Pace::default().taking_batches_up_to(RING_BYTES);
        loop {
            _ = tokio::time::timeout(poll_interval, self.woken.notified()).await;
            self.catch_up(pool, &mut pace).await;
            let head = self.head();
            self.metrics.head.set(head.position.cast_signed());
            self.head.send_if_modified(|told| std::mem::replace(told, head) != head);
            match self.ring.receiver_count() {
                0 => _ = tokio::time::timeout(IDLE_PAUSE, self.subscribed.notified()).await,
                1..=FEW_TAILS => {}
                tails => tokio::time::sleep(IDLE_PAUSE.min(PAUSE_PER_TAIL * tails as u32)).await,
            }
        }
    }

    /// Tries until it has brought the ring up to the head of the log.
    async fn catch_up(&self, pool: &Pool, pace: &mut scan::Pace) {
        let mut patience = PATIENCE;
        let mut moved_at = Instant::now();
        loop {
            let before = self.head();
            let error = match tokio::time::timeout(patience, self.advance(pool, pace)).await {
                Ok(Ok(())) => return self.report(None),
                _ if self.head() != before => {
                    moved_at = Instant::now();
                    self.report(None);
                    continue;
                }
                Ok(Err(error)) => error,
                Err(_) => {
                    patience *= 2;
                    Error::unavailable("the database does not answer")
                }
            };
            tracing::debug!(%error, "the feed cannot read the log");
            self.metrics.feed_failures.inc();
            if moved_at.elapsed() > FAILING_AFTER {
                self.report(Some(error));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn report(&self, failure: Option<Error>) {
        match (self.failure.send_replace(failure.clone()), failure) {
            (None, Some(error)) => tracing::error!(%error, "tails get no new batches"),
            (Some(_), None) => tracing::info!("tails get new batches again"),
            _ => {}
        }
    }

    /// Brings the ring up to the head of the log.
    async fn advance(&self, pool: &Pool, pace: &mut scan::Pace) -> Result<()> {
        let mut log_head = None;
        loop {
            let cursor = self.ring.borrow().head;
            if !self.ring.is_closed() {
                self.metrics.scans.inc();
                let read =
                    scan::read(pool, &Filter::default(), cursor.position, u64::MAX, Order::Ascending, pace).await;
                let read = match read {
                    Err(error) if !error.is_retryable() => {
                        let head = meta::bounds(pool).await?.head;
                        tracing::error!(%error, "the feed cannot read a batch, and goes on after it");
                        self.metrics.feed_failures.inc();
                        self.start_anew(head);
                        return Ok(());
                    }
                    read => read?,
                };
                if continues(cursor, &read.batches) {
                    // The ring may hold what was erased, and so may this read.
                    if let Some(last) = read.batches.iter().rfind(|batch| ends_erasure(batch)) {
                        self.start_anew(last.cursor());
                        log_head = None;
                        continue;
                    }
                    let entries: Vec<_> = read.batches.into_iter().map(Entry::new).collect();
                    self.ring.send_modify(|ring| entries.into_iter().for_each(|entry| ring.push(entry, &self.budget)));
                    if read.complete {
                        return Ok(());
                    }
                    log_head = None;
                    continue;
                }
            }
            match log_head {
                // The head has moved, and a read after that found no way to it, or nobody tails.
                Some(head) => {
                    self.check_kept(pool, cursor, head).await?;
                    self.start_anew(head);
                    return Ok(());
                }
                None => log_head = Some(meta::bounds(pool).await?.head),
            }
            if log_head == Some(cursor) {
                return Ok(());
            }
        }
    }

    fn start_anew(&self, head: Cursor) {
        self.ring.borrow().entries.iter().for_each(|entry| entry.leave_ring(&self.budget));
        self.ring.send_modify(|ring| *ring = Ring { head, generation: ring.generation + 1, ..Ring::default() });
    }

    /// Tells the operator if the newest batch that was known is gone. Each tail finds out for itself.
    async fn check_kept(&self, pool: &Pool, known: Cursor, head: Cursor) -> Result<()> {
        match meta::confirm(pool, known, known.position).await {
            Err(error) if error.kind() == ErrorKind::Replaced => {
                self.metrics.replacements.inc();
                tracing::error!(
                    seen = known.position,
                    head = head.position,
                    "a batch that this server had seen is gone: the log was restored, or a standby that lagged was promoted"
                );
                Ok(())
            }
            Err(error) if error.is_retryable() => Err(error),
            _ => Ok(()),
        }
    }
}

/// Whether there are batches, and they are the next links of the chain.
fn continues(cursor: Cursor, batches: &[Batch]) -> bool {
    let previous = std::iter::once(cursor).chain(batches.iter().map(Batch::cursor));
    let follows = |(batch, previous): (&Batch, Cursor)| {
        batch.position == previous.position + 1 && batch.prev_hash == previous.hash
    };
    !batches.is_empty() && batches.iter().zip(previous).all(follows)
}
