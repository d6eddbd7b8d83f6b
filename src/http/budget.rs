//! The memory that the bodies of requests may take together.
//!
//! Half of a budget's reserve is for small bodies that are still arriving, and half for those that are whole. So
//! neither a flood of large bodies nor one of unfinished ones stops a small request.

use std::sync::Arc;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::MIB;

pub const SMALL_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    bytes: Arc<Semaphore>,
    /// Whose it is, in the plural.
    what: &'static str,
    total_bytes: usize,
    largest_bytes: usize,
    reserved_bytes: usize,
    refused: Notify,
}

/// What one request has of the budget, until it is dropped.
pub struct Share {
    budget: Budget,
    permit: OwnedSemaphorePermit,
    /// Whether all of its body has arrived.
    pub is_whole: bool,
}

impl Budget {
    /// The largest body fits beside half of the reserve's size in other large ones.
    pub fn new(what: &'static str, largest_bytes: usize, reserved_bytes: usize) -> Self {
        let total_bytes = largest_bytes + reserved_bytes / 2 + reserved_bytes;
        let bytes = Arc::new(Semaphore::new(total_bytes));
        Self(Arc::new(Shared { bytes, what, total_bytes, largest_bytes, reserved_bytes, refused: Notify::new() }))
    }

    pub fn empty_share(&self) -> Share {
        let permit = self.0.bytes.clone().try_acquire_many_owned(0).expect("the budget is never closed");
        Share { budget: self.clone(), permit, is_whole: false }
    }

    fn refuse(&self) -> Error {
        self.0.refused.notify_waiters();
        self.busy("are in progress")
    }

    fn busy(&self, cause: &str) -> Error {
        let Shared { what, total_bytes, .. } = &*self.0;
        let limit = total_bytes / MIB;
        Error::new(
            ErrorKind::Busy,
            format!("too many {what} {cause} for their limit of {limit} MiB; nothing was stored"),
        )
    }
}

impl Share {
    /// No share grows past the largest body, so that any request gets through once it is alone.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let lacking = bytes.min(self.budget.0.largest_bytes).saturating_sub(self.permit.num_permits());
        if lacking == 0 {
            return Ok(());
        }
        self.check_room(bytes)?;
        let more = self.budget.0.bytes.clone().try_acquire_many_owned(lacking as u32);
        self.permit.merge(more.map_err(|_| self.budget.refuse())?);
        Ok(())
    }

    /// Whether it could grow so far now. It takes nothing: a sender that stalls would keep that.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let Shared { bytes: free, largest_bytes, reserved_bytes, .. } = &*self.budget.0;
        let left_to_others = match bytes {
            0..=SMALL_BYTES if self.is_whole => 0,
            0..=SMALL_BYTES => reserved_bytes / 2,
            _ => *reserved_bytes,
        };
        let fits = bytes.min(*largest_bytes) + left_to_others <= self.permit.num_permits() + free.available_permits();
        if fits { Ok(()) } else { Err(self.budget.refuse()) }
    }

    /// Waits until another request is refused, while this one holds anything. Returns the error to give way with.
    pub async fn wanted_back(&self) -> Error {
        if self.permit.num_permits() == 0 {
            return std::future::pending().await;
        }
        self.budget.0.refused.notified().await;
        self.budget.busy("arrive as slowly as this one")
    }

    pub fn into_permit(self) -> OwnedSemaphorePermit {
        self.permit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_and_unfinished_bodies_leave_room_for_small_whole_ones() {
        let budget = Budget::new("appends", 64 * MIB, 16 * MIB);
        let take = |bytes, is_whole| {
            let mut share = Share { is_whole, ..budget.empty_share() };
            share.grow_to(bytes).ok().map(|()| share)
        };
        let large: Vec<_> = std::iter::from_fn(|| take(MIB, true)).collect();
        let unfinished: Vec<_> = std::iter::from_fn(|| take(SMALL_BYTES, false)).collect();
        let small: Vec<_> = std::iter::from_fn(|| take(SMALL_BYTES, true)).collect();
        assert_eq!((large.len(), unfinished.len(), small.len()), (72, 128, 128));
        drop(large);
        assert!(take(640 * MIB, true).is_none());
        drop((unfinished, small));
        assert!(take(640 * MIB, true).is_some());
    }
}
