//! Applies a filter to the batches of one step, without letting a costly one delay the others.
//!
//! A filter gets a few steps in place. Then it takes turns on workers, and only when a turn is too short for a
//! single batch does it move on to those that give longer turns. So it waits only behind filters that cost as much.

use std::sync::{Arc, LazyLock};

use super::budget::Seats;
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::limits;
use crate::filter::expression::too_costly;
use crate::filter::{Filter, FilterMatch};
use crate::log::feed::Entry;
use crate::work::{OutOfSteps, Steps, Workers};

/// The steps of one turn, and who gives it. A million steps take about a millisecond.
static TURNS: [(u64, Workers); 2] = [(1_000_000, Workers::new(1)), (16_000_000, Workers::new(2))];
/// After turns of so many steps together, a read returns what it has, and so frees its memory.
const ENOUGH_STEPS: u64 = 128_000_000;
/// Gives one batch all the steps that it may have.
static LAST_TURN: Workers = Workers::new(1);
/// Each holds its batches while it waits for that.
static COSTLY_READS: LazyLock<Seats> = LazyLock::new(|| Seats::new(12, "reads with a costly filter"));

/// Holds a batch.
pub trait Held: Send + 'static {
    /// The steps that a filter gets on an async thread.
    const STEPS_IN_PLACE: u64;
    /// Whether all readers share it, so that waiting with it takes no memory.
    const IS_SHARED: bool;

    fn batch(&self) -> &Batch;
}

impl Held for Batch {
    const STEPS_IN_PLACE: u64 = 2_000_000;
    const IS_SHARED: bool = false;

    fn batch(&self) -> &Batch {
        self
    }
}

impl Held for Arc<Entry> {
    /// Thousands of tails get it at the same moment.
    const STEPS_IN_PLACE: u64 = 50_000;
    const IS_SHARED: bool = true;

    fn batch(&self) -> &Batch {
        &self.batch
    }
}

/// Returns the first batches, each with how much of it passes. If there are any, it returns at least one. It ends with
/// the one that makes `limit` matches, and may end earlier: a costly filter gives way to others.
pub async fn apply<T: Held>(filter: &Filter, batches: Vec<T>, limit: usize) -> Result<Vec<(T, FilterMatch)>> {
    let mut progress = Progress { matches: Vec::with_capacity(batches.len()), batches, limit };
    if progress.advance(filter, Steps::new(T::STEPS_IN_PLACE)).is_err() {
        // Else every idle tail would hold the room for it.
        progress = Box::pin(progress.take_turns(Arc::new(filter.clone()))).await?;
    }
    Ok(progress.batches.into_iter().zip(progress.matches).collect())
}

struct Progress<T> {
    batches: Vec<T>,
    /// One for each batch that is done.
    matches: Vec<FilterMatch>,
    /// How many more may match.
    limit: usize,
}

impl<T: Held> Progress<T> {
    fn next(&self) -> Option<&Batch> {
        self.batches.get(self.matches.len()).filter(|_| self.limit > 0).map(T::batch)
    }

    fn advance(&mut self, filter: &Filter, mut steps: Steps) -> Result<(), OutOfSteps> {
        while let Some(batch) = self.next() {
            let passed = filter.apply(batch, &mut steps)?;
            self.limit -= usize::from(!matches!(passed, FilterMatch::Nothing));
            self.matches.push(passed);
        }
        Ok(())
    }

    async fn take_turns(mut self, filter: Arc<Filter>) -> Result<Self> {
        let mut spent = 0;
        for (steps, workers) in &TURNS {
            let mut done = None;
            while done.replace(self.matches.len()) != Some(self.matches.len()) {
                self = self.take_turn(filter.clone(), *steps, workers).await?;
                spent += steps;
                if self.next().is_none() || spent >= ENOUGH_STEPS {
                    return Ok(self);
                }
            }
        }
        let Some(batch) = self.next().filter(|_| self.matches.is_empty()) else { return Ok(self) };
        let position = batch.position;
        let most = limits::filter_steps(batch.size());
        let _seat = (!T::IS_SHARED).then(|| COSTLY_READS.try_take()).transpose()?;
        self.batches.truncate(1);
        match self.take_turn(filter, most, &LAST_TURN).await? {
            stuck if stuck.matches.is_empty() => Err(too_costly(most).about(format_args!("at position {position}"))),
            done => Ok(done),
        }
    }

    async fn take_turn(mut self, filter: Arc<Filter>, steps: u64, workers: &'static Workers) -> Result<Self> {
        let turn = workers.run(move |abandoned| {
            _ = self.advance(&filter, Steps::new(steps).until(abandoned));
            Ok(self)
        });
        turn.await
    }
}
