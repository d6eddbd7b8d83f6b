//! The frames between a recorder and the log. While Postgres is away they wait here, within a bound.

use std::collections::VecDeque;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::sync::watch;

use super::Recorder;
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::event::frame::{Append, Frame};
use crate::event::limits::MIB;
use crate::event::notices::{self, Gap};
use crate::event::{Event, time};
use crate::log::Log;
use crate::log::lease::Term;
use crate::log::write::Request;

/// Past this, the recorder stops reading, and the cluster's own buffer is all that is left.
const BUFFER_BYTES: usize = 64 * MIB;
/// One request. An entry that is larger goes alone.
const GROUP_BYTES: usize = 4 * MIB;

pub struct Buffer {
    source: String,
    queue: watch::Sender<Queue>,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Arc<Entry>>,
    bytes: usize,
    /// How many entries have left for the log.
    stored: usize,
}

/// Frames that are committed together.
struct Entry {
    frames: Vec<Frame>,
    bytes: usize,
    since: DateTime<Utc>,
}

impl Buffer {
    pub fn new(source: &str) -> Self {
        Self { source: source.to_owned(), queue: watch::Sender::default() }
    }

    /// Waits until there is room for one more entry.
    pub async fn room(&self) {
        _ = self.queue.subscribe().wait_for(|queue| queue.bytes < BUFFER_BYTES).await;
    }

    /// Takes frames that each have an epoch, and an index or a dedupe key. Those make a retry harmless.
    pub fn push(&self, frames: Vec<Frame>) {
        let bytes = frames.iter().flat_map(|frame| &frame.events).map(Event::size).sum();
        self.queue.send_modify(|queue| {
            queue.bytes += bytes;
            queue.entries.push_back(Arc::new(Entry { frames, bytes, since: time::now() }));
        });
    }

    /// Waits until all that has been pushed so far is in the log.
    pub async fn flush(&self) {
        let mut queue = self.queue.subscribe();
        let pushed = {
            let queue = queue.borrow();
            queue.stored + queue.entries.len()
        };
        _ = queue.wait_for(|queue| queue.stored >= pushed).await;
    }

    /// How many bytes wait, and since when the oldest has.
    pub fn backlog(&self) -> (usize, Option<DateTime<Utc>>) {
        let queue = self.queue.borrow();
        (queue.bytes, queue.entries.front().map(|oldest| oldest.since))
    }

    /// Stores entries in order, however long that takes. It ends only if the log is not what the
    /// recorder took it to be, because another server leads or has written.
    pub async fn store(&self, recorder: &dyn Recorder, log: &Log, term: Term, failed: impl Fn(&Error)) -> Error {
        let mut queue = self.queue.subscribe();
        let mut backoff = Backoff::endless();
        // After a refusal, this many entries go one by one, to find the one at fault.
        let mut suspects = 0_usize;
        loop {
            _ = queue.wait_for(|queue| !queue.entries.is_empty()).await;
            let group = queue.borrow().front(if suspects > 0 { 0 } else { GROUP_BYTES });
            let mut frames: Vec<_> = group.iter().flat_map(|entry| entry.frames.clone()).collect();
            recorder.prepare(&mut frames);
            let result = match self.submit(log, term, frames).await {
                Err(error) if error.is_retryable() || error.kind() == ErrorKind::Conflict => Err(error),
                Err(_) if group.len() > 1 => {
                    suspects = group.len();
                    continue;
                }
                // A user's own index or trigger can refuse a row, and that must not block the rest.
                Err(error) => self.submit(log, term, self.stand_in(&group[0], &error)).await,
                Ok(()) => Ok(()),
            };
            match result {
                Ok(()) => {
                    (suspects, backoff) = (suspects.saturating_sub(1), Backoff::endless());
                    self.queue.send_modify(|queue| queue.pop(group.len()));
                }
                Err(error) if error.kind() == ErrorKind::Conflict => return error,
                Err(error) => {
                    failed(&error);
                    backoff.pause().await;
                }
            }
        }
    }

    async fn submit(&self, log: &Log, term: Term, frames: Vec<Frame>) -> Result<()> {
        log.submit(Request::from_leader(term, Append::new(frames).source(&self.source))?).await.map(drop)
    }

    /// The entry, with a notice of loss in place of its last frame.
    fn stand_in(&self, entry: &Entry, error: &Error) -> Vec<Frame> {
        tracing::error!(source = self.source, %error, "the database refuses a frame, which is recorded as lost");
        let mut frames = entry.frames.clone();
        if let Some(refused) = frames.last_mut() {
            let gap = Gap::of_frame(refused.index.unwrap_or(0), error.to_string());
            (refused.events, refused.system) = (vec![gap.event(notices::FRAME_LOST, &self.source)], true);
        }
        frames
    }
}

impl Queue {
    /// The first entry, and those after it that fit.
    fn front(&self, max_bytes: usize) -> Vec<Arc<Entry>> {
        let mut bytes = 0;
        let fits = |(number, entry): &(usize, &Arc<Entry>)| {
            bytes += entry.bytes;
            *number == 0 || bytes <= max_bytes
        };
        self.entries.iter().enumerate().take_while(fits).map(|(_, entry)| entry.clone()).collect()
    }

    fn pop(&mut self, count: usize) {
        self.bytes -= self.entries.drain(..count).map(|entry| entry.bytes).sum::<usize>();
        self.stored += count;
    }
}
