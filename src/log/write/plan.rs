//! Decides what each request of a group means: which frames are new, which are duplicates, and
//! which conflict. It gives out positions, indexes and hashes, and does no I/O.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::request::{Key, KeyId, ReadyFrame, Request};
use crate::api::answers::Receipt;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::hash::{Hash, Header};
use crate::event::source::{self, SourceKind};
use crate::event::{limits, time};
use crate::filter::Mark;
use crate::log::lease::Term;
use crate::log::objects::{ObjectId, Operation};

/// The newest batch.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Head {
    pub cursor: Cursor,
    pub recorded_at: DateTime<Utc>,
}

#[derive(Clone, Copy)]
pub struct SourceHead {
    pub kind: SourceKind,
    pub last: Mark,
}

/// As much of the database as a group needs. What is not here does not exist.
#[derive(Default)]
pub struct Known {
    pub sources: HashMap<Arc<str>, SourceHead>,
    /// How many sources exist. Only counted when the group names a new one.
    pub source_count: usize,
    /// The positions of stored batches, by source, place and digest.
    pub batches: HashMap<(Arc<str>, Mark, Hash), u64>,
    pub receipts: HashMap<KeyId, (Hash, Receipt)>,
    /// An object's version, which is 0 once it is deleted.
    pub versions: HashMap<ObjectId, u64>,
    /// The values of the objects that premises name. One that a request has changed is taken out.
    pub values: HashMap<ObjectId, String>,
    /// The lease's term. Only read when the group has a request of a leader.
    pub term: Option<Term>,
}

/// The rows to write.
#[derive(Default)]
pub struct Writes<'r> {
    pub batches: Vec<PlacedBatch<'r>>,
    /// New epochs, whose sources may be new too.
    pub epochs: Vec<(&'r str, u32)>,
    pub receipts: Vec<(&'r Key, Receipt)>,
    pub operations: Vec<(&'r ObjectId, &'r Operation, Receipt)>,
}

pub struct PlacedBatch<'r> {
    pub frame: Cow<'r, ReadyFrame>,
    pub header: Header<'r>,
    pub hash: Hash,
}

/// A state of the log, as changes to an earlier one.
struct Layer<'r> {
    head: Head,
    known: Known,
    writes: Writes<'r>,
}

pub struct Plan<'r> {
    accepted: Layer<'r>,
    now: DateTime<Utc>,
}

impl<'r> Plan<'r> {
    pub fn new(head: Head, known: Known) -> Self {
        // The clock of this server may be behind that of the last writer, or have been set back.
        Self { now: time::now().max(head.recorded_at), accepted: Layer { head, known, writes: Writes::default() } }
    }

    /// Adds all of a request, or on an error none of it.
    pub fn add(&mut self, request: &'r Request) -> Result<Receipt> {
        let Layer { head, known, writes } = &mut self.accepted;
        let own = Known { source_count: known.source_count, ..Known::default() };
        let mut draft = Draft {
            below: known,
            own: Layer { head: *head, known: own, writes: Writes::default() },
            request,
            now: self.now,
        };
        let receipt = draft.request()?;

        let own = draft.own;
        *head = own.head;
        known.source_count = own.known.source_count;
        known.sources.extend(own.known.sources);
        known.batches.extend(own.known.batches);
        known.receipts.extend(own.known.receipts);
        known.values.retain(|id, _| !own.known.versions.contains_key(id));
        known.versions.extend(own.known.versions);
        writes.batches.extend(own.writes.batches);
        writes.epochs.extend(own.writes.epochs);
        writes.receipts.extend(own.writes.receipts);
        writes.operations.extend(own.writes.operations);
        Ok(receipt)
    }

    /// Of what is known, it keeps the part that is small, and that holds for as long as the head stays.
    pub fn finish(self) -> (Head, Known, Writes<'r>) {
        let Layer { head, known: Known { sources, values, .. }, writes } = self.accepted;
        (head, Known { sources, values, ..Known::default() }, writes)
    }
}

/// One request's changes, kept apart until all of it is accepted.
struct Draft<'p, 'r> {
    below: &'p Known,
    own: Layer<'r>,
    request: &'r Request,
    now: DateTime<Utc>,
}

impl<'r> Draft<'_, 'r> {
    fn request(&mut self) -> Result<Receipt> {
        let request = self.request;
        if request.term.is_some() && request.term != self.below.term {
            return Err(Error::conflict("another server has taken the lease"));
        }
        if request.premise.as_ref().is_some_and(|it| self.below.values.get(&it.id) != Some(&it.value)) {
            return Err(Error::conflict("what the request was checked against has changed"));
        }
        if let Some(earlier) = self.receipt("Idempotency-Key", request.key.as_ref())? {
            return Ok(Receipt { replayed: true, ..earlier });
        }
        let first = &request.frames[0].source;
        let last_index = self.source(first).map_or(0, |source| source.last.index);
        if let Some(cas) = request.cas.filter(|cas| *cas != last_index) {
            return Err(Error::conflict(format!("cas: the last index of {first} is {last_index}, not {cas}")));
        }

        let mut total = Receipt::default();
        for frame in &request.frames {
            let one = self.frame(frame).map_err(|error| error.at_line(frame.line))?;
            total = Receipt {
                appended: total.appended + one.appended,
                duplicates: total.duplicates + one.duplicates,
                ..one
            };
        }
        for (id, operation) in &request.operations {
            self.operation(id, operation, &total)?;
        }
        self.remember(request.key.as_ref(), &total);
        Ok(total)
    }

    fn frame(&mut self, frame: &'r ReadyFrame) -> Result<Receipt> {
        let (name, source) = (&frame.source, self.source(&frame.source));
        if let Some(audited) = source::audited_by(name).filter(|_| !self.request.is_audit) {
            let remedy = format!("give them to `annals import --source {audited}`, or post them to its route");
            return Err(Error::new(
                ErrorKind::Forbidden,
                format!("the source {name} takes only audit events: {remedy}"),
            ));
        }
        let is_servers = frame.system || self.request.term.is_some() || self.request.is_audit;
        if let Some(SourceHead { kind, .. }) = source.filter(|source| source.kind != SourceKind::Direct && !is_servers)
        {
            let message =
                format!("the source {name} ({}) is written only by the server: append to another", kind.as_str());
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        if let Some(earlier) = self.receipt("DedupeKey", frame.key.as_ref())? {
            return Ok(Receipt { appended: 0, duplicates: 1, ..earlier });
        }

        let last = source.map(|source| source.last);
        let epoch = frame.epoch.or(last.map(|last| last.epoch)).unwrap_or(1);
        let next = last.filter(|last| last.epoch == epoch).map_or(1, |last| last.index + 1);
        let mark = Mark { epoch, index: frame.index.unwrap_or(next) };
        let find = |digest: &Hash| {
            let id = (name.clone(), mark, *digest);
            self.own.known.batches.get(&id).or(self.below.batches.get(&id)).copied()
        };
        let stored = frame.index.and_then(|_| frame.digests().find_map(find));
        let position = match stored {
            Some(position) => position,
            None => {
                self.check(frame, mark, last)?;
                let position = self.place(frame, mark, source);
                self.own.known.batches.insert((name.clone(), mark, frame.digest), position);
                position
            }
        };
        let (appended, duplicates) = (stored.is_none().into(), stored.is_some().into());
        let receipt =
            Receipt { source: name.to_string(), index: mark.index, position, appended, duplicates, replayed: false };
        self.remember(frame.key.as_ref(), &receipt);
        Ok(receipt)
    }

    /// Whether a new batch may stand at `mark`, in a source whose last stands at `last`.
    fn check(&self, frame: &ReadyFrame, mark: Mark, last: Option<Mark>) -> Result<()> {
        let name = &*frame.source;
        let Mark { epoch, index } = mark;
        let another_source = "another source (source=NAME)";
        let message = match last {
            None if self.own.known.source_count >= limits::SOURCES => {
                format!("Source: the log already has the limit of {} sources", limits::SOURCES)
            }
            // The server's own changes must go on, whatever index an append has taken their source to.
            _ if index > limits::INDEX && !frame.system => format!(
                "Index: {name} has reached the limit of {}: append to {another_source}, or, in any source but local, \
                 start a new epoch",
                limits::INDEX
            ),
            _ if name == source::LOCAL && epoch > 1 => {
                format!("Epoch: {name} has only epoch 1: append to {another_source}")
            }
            Some(last) if epoch < last.epoch => format!(
                "Epoch: {name} has gone on to epoch {}, and these events are not stored in epoch {epoch}: append to {another_source}",
                last.epoch
            ),
            Some(last) if mark < last => format!(
                "Index: {index} is below the last index of {name}, {}, and these events are not stored there: append to \
                 {another_source}, or, in any source but local, start a new epoch (epoch={})",
                last.index,
                u64::from(epoch) + 1
            ),
            _ => return Ok(()),
        };
        Err(Error::conflict(message))
    }

    /// Makes the frame the next batch.
    fn place(&mut self, frame: &'r ReadyFrame, mark: Mark, source: Option<SourceHead>) -> u64 {
        let Layer { head, known, writes } = &mut self.own;
        if source.is_none_or(|source| source.last.epoch != mark.epoch) {
            writes.epochs.push((&frame.source, mark.epoch));
        }
        known.source_count += usize::from(source.is_none());
        let kind = source.map_or(SourceKind::Direct, |source| source.kind);
        known.sources.insert(frame.source.clone(), SourceHead { kind, last: mark });

        let header = Header {
            prev_hash: head.cursor.hash,
            position: head.cursor.position + 1,
            source: &frame.source,
            epoch: mark.epoch,
            index: mark.index,
            time: frame.time.unwrap_or(self.now),
            recorded_at: self.now,
            system: frame.system,
            actor: &self.request.actor,
        };
        let frame = if self.request.operations.is_empty() {
            Cow::Borrowed(frame)
        } else {
            Cow::Owned(frame.stamped(mark.index))
        };
        let hash = header.hash(frame.events.iter().map(|ready| (&ready.event, ready.payload_digest)));
        *head = Head { cursor: Cursor { position: header.position, hash }, recorded_at: self.now };
        writes.batches.push(PlacedBatch { frame, header, hash });
        header.position
    }

    fn operation(&mut self, id: &'r ObjectId, operation: &'r Operation, batch: &Receipt) -> Result<()> {
        let version = self.own.known.versions.get(id).or(self.below.versions.get(id)).copied().unwrap_or(0);
        let new_version = match operation {
            Operation::Expect(expected) if *expected == version => return Ok(()),
            Operation::Expect(expected) => {
                return Err(Error::conflict(format!(
                    "{} {:?} is at version {version}, not {expected}",
                    id.kind, id.name
                )));
            }
            Operation::Put { .. } => batch.index,
            Operation::Delete => 0,
        };
        self.own.known.versions.insert(id.clone(), new_version);
        self.own.writes.operations.push((id, operation, batch.clone()));
        Ok(())
    }

    fn source(&self, name: &str) -> Option<SourceHead> {
        self.own.known.sources.get(name).or(self.below.sources.get(name)).copied()
    }

    /// The answer given before under this key.
    fn receipt(&self, field: &str, key: Option<&Key>) -> Result<Option<Receipt>> {
        let Some(key) = key else { return Ok(None) };
        match self.own.known.receipts.get(&key.id).or(self.below.receipts.get(&key.id)) {
            Some((fingerprint, _)) if *fingerprint != key.fingerprint => {
                Err(Error::conflict(format!("{field}: was used in {} for other events: choose a new key", key.id.0)))
            }
            earlier => Ok(earlier.map(|(_, receipt)| receipt.clone())),
        }
    }

    fn remember(&mut self, key: Option<&'r Key>, receipt: &Receipt) {
        if let Some(key) = key {
            self.own.known.receipts.insert(key.id.clone(), (key.fingerprint, receipt.clone()));
            self.own.writes.receipts.push((key, receipt.clone()));
        }
    }
}

#[cfg(test)]
mod tests;
