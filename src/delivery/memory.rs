//! Bounds the memory of all Sinks together.
//!
//! Each Sink may hold one delivery of the usual size, so a receiver that hangs delays no other. A larger one, which
//! is a single large batch or a large rendering, needs a share of a common budget. Only a few Sinks read at a
//! time, since a read takes more than is kept of it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::event::limits::{DELIVERY_BYTES, MIB};

/// What a Sink holds without asking: a full delivery, with room for what its format adds.
const OWN_BYTES: usize = DELIVERY_BYTES + DELIVERY_BYTES / 4;
/// All larger deliveries together. One that is larger than this takes all of it.
const SHARED_BYTES: usize = 64 * MIB;
const READERS: usize = 2;
/// A read that takes longer, as from an archive that is away, lets the next Sink begin.
const LONGEST_TURN: Duration = Duration::from_secs(5);

pub struct Memory {
    shared: Arc<Semaphore>,
    readers: Semaphore,
}

/// What one Sink has of the common budget.
#[derive(Default)]
pub struct Share(Option<OwnedSemaphorePermit>);

impl Default for Memory {
    fn default() -> Self {
        Self { shared: Arc::new(Semaphore::new(SHARED_BYTES)), readers: Semaphore::new(READERS) }
    }
}

impl Memory {
    /// Runs work that needs memory only while it lasts.
    pub async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let turn = self.readers.acquire().await;
        let mut work = pin!(work);
        if let Ok(done) = tokio::time::timeout(LONGEST_TURN, &mut work).await {
            return done;
        }
        drop(turn);
        work.await
    }

    /// Makes the share cover `bytes` if the budget has room now. If not, the caller must let go of what it holds,
    /// and then [wait](Self::wait_for).
    pub fn try_cover(&self, share: &mut Share, bytes: usize) -> bool {
        if bytes <= OWN_BYTES || share.0.as_ref().is_some_and(|it| it.num_permits() >= permits(bytes) as usize) {
            return true;
        }
        share.0 = None;
        share.0 = self.shared.clone().try_acquire_many_owned(permits(bytes)).ok();
        share.0.is_some()
    }

    pub async fn wait_for(&self, bytes: usize) -> Share {
        Share(self.shared.clone().acquire_many_owned(permits(bytes)).await.ok())
    }
}

fn permits(bytes: usize) -> u32 {
    bytes.min(SHARED_BYTES) as u32
}
