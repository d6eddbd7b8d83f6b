//! Applies a filter to the batches of one step: in place if that is cheap, and else off the async threads.

use std::sync::{Arc, LazyLock};

use super::budget::Seats;
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::limits;
use crate::filter::expression::too_costly;
use crate::filter::{Filter, FilterMatch};
use crate::work::{OutOfSteps, Steps, Workers};

/// A filter is cheap while it takes no more steps for each byte than this, and [`CHEAP_STEPS`] in all.
const CHEAP_STEPS_PER_BYTE: usize = 32;
/// Some milliseconds.
const CHEAP_STEPS: usize = 16_000_000;

static WORKERS: Workers = Workers::new(2);
/// Each holds its batches while it waits for a worker.
static COSTLY_READS: LazyLock<Seats> = LazyLock::new(|| Seats::new(12, "reads with a costly filter"));

/// Holds a batch.
pub trait Held: Send + 'static {
    /// Whether all readers share it, so that waiting with it takes no memory.
    const IS_SHARED: bool;

    fn batch(&self) -> &Batch;
}

impl Held for Batch {
    const IS_SHARED: bool = false;

    fn batch(&self) -> &Batch {
        self
    }
}

impl Held for Arc<crate::log::feed::Entry> {
    const IS_SHARED: bool = true;

    fn batch(&self) -> &Batch {
        &self.batch
    }
}

/// Returns the first batches, each with how much of it passes. If there are any, it returns at least one. It ends with
/// the one that makes `limit` matches, and may end earlier: a costly filter gives way to others.
pub async fn apply<T: Held>(filter: &Filter, batches: Vec<T>, limit: usize) -> Result<Vec<(T, FilterMatch)>> {
    let bytes: usize = batches.iter().map(|it| it.batch().size()).sum();
    let mut progress = Progress { matches: Vec::with_capacity(batches.len()), limit };
    if progress.advance(filter, &batches, Steps::new(CHEAP_STEPS.min(bytes * CHEAP_STEPS_PER_BYTE) as u64)).is_ok() {
        return Ok(batches.into_iter().zip(progress.matches).collect());
    }
    let seat = (!T::IS_SHARED).then(|| COSTLY_READS.try_take()).transpose()?;
    let filter = filter.clone();
    let work = WORKERS.run(move |abandoned| {
        let _seat = seat;
        let next = batches[progress.matches.len()].batch();
        let most = limits::filter_steps(next.size());
        if progress.advance(&filter, &batches, Steps::new(most).until(abandoned)).is_err()
            && progress.matches.is_empty()
        {
            return Err(too_costly(most).about(format_args!("at position {}", next.position)));
        }
        Ok(batches.into_iter().zip(progress.matches).collect())
    });
    // Else every idle tail would hold the room for it.
    Box::pin(work).await
}

struct Progress {
    /// One for each batch that is done.
    matches: Vec<FilterMatch>,
    /// How many more may match.
    limit: usize,
}

impl Progress {
    fn advance(&mut self, filter: &Filter, batches: &[impl Held], mut steps: Steps) -> Result<(), OutOfSteps> {
        while let Some(held) = batches.get(self.matches.len()).filter(|_| self.limit > 0) {
            let passed = filter.apply(held.batch(), &mut steps)?;
            self.limit -= usize::from(!matches!(passed, FilterMatch::Nothing));
            self.matches.push(passed);
        }
        Ok(())
    }
}
