//! The memory that a server's readers may hold together.
//!
//! Nobody knows the size of a read before it is done. So a reader waits until the budget has room, reads, and is
//! then [charged](Charge) for whatever it holds, even if that overdraws the budget. Few read at a time and each
//! read is bounded, which bounds the overdraft. While the budget is full, `http` cuts the clients that take nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::scan::{READ_BYTES, Read};
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::MIB;

const BYTES: usize = 96 * MIB;
/// While no more than this is used, readers take full steps.
const EASY_BYTES: usize = 16 * MIB;
pub(super) const MIN_STEP_BYTES: usize = 16 * 1024;
/// Readers may share a line of the feed that is longer than this. It is charged for once, and not to each of them.
pub const SHARED_LINE_BYTES: usize = 64 * 1024;
/// Long enough for the clients that take nothing to be cut.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct ReadBudget {
    pub(super) scans: Seats,
    /// For a batch that is larger than a whole read should be.
    pub(super) large_scans: Seats,
    pub(super) archive_reads: Seats,
    used: AtomicUsize,
    freed: Notify,
}

/// Bytes that count against the budget until this is dropped.
pub struct Charge {
    budget: Arc<ReadBudget>,
    bytes: usize,
}

/// A read, with what it counts against the budget.
pub(super) type Charged = (Read, Charge);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Client,
    /// One of the server's own, which are few, and do not wait for clients.
    Server,
}

/// Lets a few at a time do one kind of read.
pub struct Seats {
    free: Arc<Semaphore>,
    /// What a refusal says that the limit is.
    limit: String,
}

impl Default for ReadBudget {
    fn default() -> Self {
        Self {
            scans: Seats::new(8, "reads of the log"),
            large_scans: Seats::new(1, "read of a large batch"),
            archive_reads: Seats::new(8, "reads of the archive"),
            used: AtomicUsize::default(),
            freed: Notify::new(),
        }
    }
}

impl ReadBudget {
    pub fn used(&self) -> usize {
        self.used.load(Ordering::SeqCst)
    }

    pub fn is_full(&self) -> bool {
        self.used() >= BYTES
    }

    /// Whether a reader that has something to answer with should leave the rest to others.
    pub fn is_tight(&self) -> bool {
        self.used() >= BYTES / 2
    }

    /// How much one step should read. It shrinks as the budget fills, so that hundreds of slow readers fit.
    pub(super) fn step_bytes(&self) -> usize {
        let left = BYTES.saturating_sub(self.used().max(EASY_BYTES)) as f64 / (BYTES - EASY_BYTES) as f64;
        MIN_STEP_BYTES.max((READ_BYTES as f64 * left * left) as usize)
    }

    /// Waits until the budget is not full.
    pub async fn room(&self) -> Result<()> {
        timeout(PATIENCE, self.until_room()).await.map_err(|_| full())
    }

    async fn until_room(&self) {
        loop {
            let freed = self.freed.notified();
            if !self.is_full() {
                return;
            }
            freed.await;
        }
    }

    /// Waits for a seat, and then for room.
    pub async fn admit(&self, seats: &Seats) -> Result<OwnedSemaphorePermit> {
        let admitted = async {
            let seat = seats.take().await;
            self.until_room().await;
            seat
        };
        timeout(PATIENCE, admitted).await.map_err(|_| if self.is_full() { full() } else { seats.taken() })
    }

    /// Does one read on one of the seats, and charges for it.
    pub(super) async fn read<T>(
        self: &Arc<Self>,
        reader: Reader,
        seats: &Seats,
        reading: impl Future<Output = Result<(Read, T)>>,
    ) -> Result<(Charged, T)> {
        let _seat = if reader == Reader::Client { Some(self.admit(seats).await?) } else { None };
        let (read, rest) = reading.await?;
        let charge = self.charge(read.size());
        Ok(((read, charge), rest))
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.add(bytes);
        charge
    }
}

fn full() -> Error {
    Error::new(ErrorKind::Busy, format!("the answers in progress have the server's limit of {} MiB", BYTES / MIB))
}

impl Charge {
    pub fn add(&mut self, bytes: usize) {
        self.budget.used.fetch_add(bytes, Ordering::SeqCst);
        self.bytes += bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let before = self.budget.used.fetch_sub(self.bytes, Ordering::SeqCst);
        if before >= BYTES && before - self.bytes < BYTES {
            self.budget.freed.notify_waiters();
        }
    }
}

impl Seats {
    /// `what` follows the count in a refusal, as in "8 reads of the log".
    pub fn new(count: usize, what: &str) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), limit: format!("{count} {what}") }
    }

    async fn take(&self) -> OwnedSemaphorePermit {
        self.free.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub fn try_take(&self) -> Result<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().map_err(|_| self.taken())
    }

    fn taken(&self) -> Error {
        Error::new(ErrorKind::Busy, format!("the server has its limit of {} at a time", self.limit))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_reader_waits_until_an_overdraft_is_paid_back() {
        let budget = Arc::new(ReadBudget::default());
        let small = budget.charge(MIB);
        let large = budget.charge(2 * BYTES);
        let mut room = Box::pin(budget.room());
        drop(small);
        assert_eq!((&mut room).now_or_never(), None);
        drop(large);
        assert_eq!((room.now_or_never(), budget.used()), (Some(Ok(())), 0));
    }
}
