//! Recomputes the chain of hashes, wherever the batches come from.

use std::fmt;

use super::batch::{Batch, Cursor};
use super::checkpoint::Checkpoint;
use super::hash::Hash;
use super::time;
use crate::error::{Error, Result};

/// Takes batches in order, and fails at the first that is not as it was written.
#[derive(Default)]
pub struct Chain {
    /// The batch before the first, and the last.
    ends: Option<(Cursor, Cursor)>,
    events: u64,
    /// Those that are yet to come, the next one last.
    checkpoints: Vec<Checkpoint>,
    /// The position of the last one that agreed.
    vouched: u64,
}

/// Names the first position that is wrong.
pub fn broken(position: u64, cause: impl fmt::Display) -> Error {
    Error::invalid(format!("the chain of hashes breaks at position {position}: {cause}"))
}

impl Chain {
    /// One that must also agree with these, as far as they are not before its start.
    pub fn through(checkpoints: impl IntoIterator<Item = Checkpoint>) -> Self {
        let mut checkpoints = Vec::from_iter(checkpoints);
        checkpoints.sort_by_key(|it| std::cmp::Reverse(it.position));
        Self { checkpoints, ..Self::default() }
    }

    /// The batch before its first.
    pub fn start(&self) -> Cursor {
        self.ends.unwrap_or_default().0
    }

    pub fn last(&self) -> Cursor {
        self.ends.unwrap_or_default().1
    }

    pub fn events(&self) -> u64 {
        self.events
    }

    /// The first batch may be any: only at position 1 is it known what comes before.
    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        if self.ends.is_none() {
            let position = batch.position.saturating_sub(1);
            let start = Cursor { position, hash: if position == 0 { Hash::default() } else { batch.prev_hash } };
            self.checkpoints.retain(|it| it.position >= position);
            self.ends = Some((start, start));
            self.compare()?;
        }
        let (last, position) = (self.last(), batch.position);
        let expected = last.position.saturating_add(1);
        let cause = match () {
            () if position > expected => format!("it is missing, and the next is {position}"),
            () if position < expected => format!("position {position} stands in its place"),
            () if batch.events.is_empty() || !batch.is_intact() => "the batch is not what its hash covers".to_owned(),
            () if batch.prev_hash != last.hash => "it does not follow the batch before, so one was replaced".to_owned(),
            () => {
                self.ends = Some((self.start(), batch.cursor()));
                self.events += batch.events.len() as u64;
                return self.compare();
            }
        };
        Err(broken(expected, cause))
    }

    fn compare(&mut self) -> Result<()> {
        let last = self.last();
        while let Some(checkpoint) = self.checkpoints.pop_if(|it| it.position == last.position) {
            if checkpoint.hash != last.hash {
                return Err(Error::invalid(format!(
                    "the hash at position {} is not the one that was signed at {}: \
                     the log was rewritten from position {} at the earliest, or is another",
                    last.position,
                    time::seconds(checkpoint.time),
                    (self.vouched + 1).min(last.position),
                )));
            }
            self.vouched = last.position;
        }
        Ok(())
    }

    /// Fails if a checkpoint tells of more.
    pub fn finish(&self) -> Result<()> {
        let Some(furthest) = self.checkpoints.first().filter(|it| it.position > self.last().position) else {
            return Ok(());
        };
        let (position, time) = (furthest.position, time::seconds(furthest.time));
        let cause = format_args!("it is missing, although the log had reached position {position} by {time}");
        Err(broken(self.last().position + 1, cause))
    }
}
