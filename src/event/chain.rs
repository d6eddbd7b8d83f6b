//! Recomputes the chain of hashes, wherever the batches come from.

use std::collections::BTreeSet;
use std::fmt;

use super::batch::{Batch, Cursor};
use super::checkpoint::Checkpoint;
use super::erasure::{Erasure, Place};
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
    /// What an export has left out.
    omitted: Omitted,
    /// The erased payloads that no event has accounted for so far.
    unexplained: BTreeSet<Place>,
    erasures: Vec<Explained>,
}

/// An erasure, and how many of the chain's erased payloads it accounts for.
pub struct Explained {
    pub position: u64,
    pub time: chrono::DateTime<chrono::Utc>,
    pub actor: String,
    pub reason: String,
    pub payloads: u64,
}

#[derive(Default)]
struct Omitted {
    /// The first position that is absent or partial.
    first: Option<u64>,
    absent: u64,
    partial: u64,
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

    pub fn erasures(&self) -> &[Explained] {
        &self.erasures
    }

    /// Whether it has erased payloads whose event has yet to come.
    pub fn awaits_erasure(&self) -> bool {
        !self.unexplained.is_empty()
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
                self.follow_erasures(batch);
                return self.compare();
            }
        };
        Err(broken(expected, cause))
    }

    fn follow_erasures(&mut self, batch: &Batch) {
        let erased = (0..).zip(&batch.events).filter(|(_, event)| event.erased.is_some());
        self.unexplained.extend(erased.map(|(ord, _)| (batch.position, ord)));
        if let Some(Erasure { reason, events, .. }) = Erasure::of(batch) {
            let payloads = events.iter().filter(|place| self.unexplained.remove(place)).count() as u64;
            let Batch { position, recorded_at: time, .. } = *batch;
            self.erasures.push(Explained { position, time, actor: batch.actor.clone(), reason, payloads });
        }
    }

    /// Like [`add`](Self::add), for a frame of an export, which a filter may have thinned out. What can still be
    /// checked is, so that tampering is told from filtering. [`finish`](Self::finish) then fails.
    pub fn add_exported(&mut self, batch: &Batch) -> Result<()> {
        let expected = self.last().position.saturating_add(1);
        if self.ends.is_some() && batch.position > expected {
            self.omitted.first.get_or_insert(expected);
            self.omitted.absent += batch.position - expected;
            self.skip_to(Cursor { position: batch.position - 1, hash: batch.prev_hash })?;
        }
        let follows =
            self.ends.is_none() || (batch.position, batch.prev_hash) == (self.last().position + 1, self.last().hash);
        if !batch.partial || !follows {
            return self.add(batch);
        }
        self.omitted.first.get_or_insert(batch.position);
        self.omitted.partial += 1;
        self.events += batch.events.len() as u64;
        self.skip_to(batch.cursor())
    }

    fn skip_to(&mut self, cursor: Cursor) -> Result<()> {
        self.checkpoints.retain(|it| it.position >= cursor.position);
        self.ends = Some((self.start(), cursor));
        self.compare()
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

    /// Fails if anything was left out, if an erased payload is not accounted for, or if a checkpoint tells of more.
    pub fn finish(&self) -> Result<()> {
        if let Omitted { first: Some(first), absent, partial } = self.omitted {
            let finding = match partial {
                0 => format!(
                    "position {first} is missing ({absent} in all), and every frame that is there is intact: \
                     either frames were removed, or this is a partial export"
                ),
                _ => format!(
                    "this is a partial export, whose whole frames are intact: from position {first} on, \
                     it has frames marked Partial ({partial}) and lacks others ({absent})"
                ),
            };
            let advice = "Only an export with no filter, by a token that sees all, can prove the log";
            return Err(Error::invalid(format!("{finding}. {advice}")));
        }
        if let Some((position, _)) = self.unexplained.first() {
            return Err(Error::invalid(format!(
                "a payload at position {position} is erased ({} in all), and no erasure up to position {} accounts for \
                 that: either it was blanked by hand, or its event is in a later part of the log",
                self.unexplained.len(),
                self.last().position
            )));
        }
        let Some(furthest) = self.checkpoints.first().filter(|it| it.position > self.last().position) else {
            return Ok(());
        };
        let (position, time) = (furthest.position, time::seconds(furthest.time));
        let cause = format_args!("it is missing, although the log had reached position {position} by {time}");
        Err(broken(self.last().position + 1, cause))
    }
}
