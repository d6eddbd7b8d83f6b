//! The memory that the requests of one server may take together.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::{MIB, REQUEST_BYTES};

/// While a request is parsed, it can take twice its share. The largest fits beside a few others.
const BYTES: usize = REQUEST_BYTES + 8 * MIB + RESERVED_BYTES;
/// Large requests leave this much to the small ones, so that a flood of them stops no producer.
const RESERVED_BYTES: usize = 16 * MIB;
pub const SMALL_BYTES: usize = 64 * 1024;
/// Until a body is parsed, nobody knows how much its events take.
const PARSERS: usize = 2;

pub struct Budget {
    bytes: Arc<Semaphore>,
    parsers: Arc<Semaphore>,
}

/// What one request has of the budget, until it is dropped.
pub struct Share(OwnedSemaphorePermit);

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: Arc::new(Semaphore::new(BYTES)), parsers: Arc::new(Semaphore::new(PARSERS)) }
    }
}

impl Budget {
    pub fn empty_share(&self) -> Share {
        Share(self.bytes.clone().try_acquire_many_owned(0).expect("the budget is never closed"))
    }

    /// Parses on another thread, so that no other request is delayed.
    pub async fn parse<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let seat = self.parsers.clone().acquire_owned().await.expect("the budget is never closed");
        let parsed = tokio::task::spawn_blocking(move || (work(), seat).0).await;
        parsed.map_err(|error| Error::internal(format!("parsing the body: {error}")))?
    }
}

impl Share {
    /// No share grows past the largest body, so that any request gets through once it is alone.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let lacking = bytes.min(REQUEST_BYTES).saturating_sub(self.0.num_permits());
        if lacking == 0 {
            return Ok(());
        }
        self.check_room(bytes)?;
        self.0.merge(self.0.semaphore().clone().try_acquire_many_owned(lacking as u32).map_err(|_| busy())?);
        Ok(())
    }

    /// Whether it could grow so far now. It takes nothing: a sender that stalls would keep that.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let needed = bytes.min(REQUEST_BYTES) + if bytes > SMALL_BYTES { RESERVED_BYTES } else { 0 };
        if needed <= self.0.num_permits() + self.0.semaphore().available_permits() { Ok(()) } else { Err(busy()) }
    }

    pub fn into_permit(self) -> OwnedSemaphorePermit {
        self.0
    }
}

fn busy() -> Error {
    Error::new(ErrorKind::Busy, "too many large appends are in progress; nothing was stored")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_leave_room_for_small_ones() {
        let budget = Budget::default();
        let take = |bytes| {
            let mut share = budget.empty_share();
            share.grow_to(bytes).ok().map(|()| share)
        };
        let large: Vec<_> = std::iter::from_fn(|| take(MIB)).collect();
        let small: Vec<_> = std::iter::from_fn(|| take(SMALL_BYTES)).collect();
        assert_eq!((large.len(), small.len()), (72, 256));
        drop(large);
        assert!(take(10 * REQUEST_BYTES).is_none());
        drop(small);
        assert!(take(10 * REQUEST_BYTES).is_some());
    }
}
