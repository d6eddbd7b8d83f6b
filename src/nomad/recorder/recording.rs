//! The end of one cluster's recording, and the only way to add to it. Each addition moves the end
//! and fills the buffer in one step, so a session can be dropped at any `await`.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use chrono::{DateTime, Utc};

use super::overlap::{Overlap, Signature};
use super::resume::ResumeState;
use crate::error::Result;
use crate::event::frame::Frame;
use crate::event::notices::{self, Gap};
use crate::event::{Event, time};
use crate::filter::Mark;
use crate::leader::recorder::buffer::Buffer;
use crate::leader::recorder::status::RecorderStatus;
use crate::log::Log;
use crate::nomad::clock::Clock;
use crate::secrets::Redactor;

pub struct Recording<'a> {
    source: &'a str,
    buffer: &'a Buffer,
    status: &'a RecorderStatus<'a>,
    redactor: Option<&'a Redactor>,
    end: Mutex<End>,
}

#[derive(Default)]
struct End {
    epoch: u32,
    /// Of the last frame from the cluster, or 0.
    index: u64,
    /// The frames from the cluster at that index.
    signatures: Vec<Signature>,
    clock: Clock,
    /// Whether this epoch's stream has ever been opened.
    contacted: bool,
    resume_state: ResumeState,
    /// To be told with the next frame: from which index, and why.
    gap: Option<(u64, String)>,
    /// While a reconciliation is under way, the objects that the stream has told of since it began.
    touched: Option<HashSet<(String, String, String)>>,
}

impl<'a> Recording<'a> {
    pub async fn resume(
        log: &Log,
        source: &'a str,
        buffer: &'a Buffer,
        status: &'a RecorderStatus<'a>,
        redactor: Option<&'a Redactor>,
    ) -> Result<Self> {
        let resume = log.resume(source).await?;
        let (epoch, index) = (resume.epoch, resume.last.map_or(0, |(index, _)| index));
        let frames = log.identities_at(source, Mark { epoch, index }).await?;
        let end = End {
            epoch,
            index,
            signatures: frames.into_iter().map(Signature::from_iter).collect(),
            clock: Clock::at(resume.last.map(|(_, time)| time)),
            contacted: resume.has_batches,
            resume_state: resume.resume_state(),
            ..End::default()
        };
        status.reached(index);
        Ok(Self { source, buffer, status, redactor, end: Mutex::new(end) })
    }

    fn end(&self) -> MutexGuard<'_, End> {
        self.end.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn mark(&self) -> Mark {
        let end = self.end();
        Mark { epoch: end.epoch, index: end.index }
    }

    pub fn resume_state(&self) -> ResumeState {
        self.end().resume_state.clone()
    }

    /// The resume state with their epoch, unless a gap that they would explain away is yet to be told.
    pub fn settled_resume_state(&self) -> Option<(u32, ResumeState)> {
        let end = self.end();
        end.gap.is_none().then(|| (end.epoch, end.resume_state.clone()))
    }

    pub fn set_root_keys(&self, ids: BTreeSet<String>) {
        self.end().resume_state.root_keys = ids;
    }

    /// Takes note of a new connection, and gives the judge of its frames.
    pub fn connected(&self, subscription: String, namespaces: Option<BTreeSet<String>>) -> Overlap {
        let mut end = self.end();
        let earlier = end.resume_state.subscription.replace(subscription);
        let may_be_wider = earlier.is_some() && earlier != end.resume_state.subscription;
        end.resume_state.namespaces = namespaces;
        if !std::mem::replace(&mut end.contacted, true) {
            return Overlap::first_contact();
        }
        Overlap::after(end.index, end.signatures.clone(), may_be_wider)
    }

    /// Says that events from this index on may be missing. That is written with the next frame and
    /// at its index, where a consumer that resumes by index will see it.
    pub fn record_gap(&self, from_index: u64, reason: String) {
        self.end().gap.get_or_insert((from_index, reason));
    }

    /// Adds the cluster's next frame. `arrived` is given if it has only just happened.
    pub fn add(&self, index: u64, mut frame: Frame, signature: Signature, arrived: Option<DateTime<Utc>>) {
        self.redact(&mut frame.events);
        let mut end = self.end();
        let since = end.clock.reached;
        let time = end.clock.read(&frame, arrived);
        if let Some(touched) = &mut end.touched {
            touched.extend(
                signature.iter().map(|(topic, _, namespace, key)| (topic.clone(), namespace.clone(), key.clone())),
            );
        }
        if index > end.index {
            end.signatures.clear();
        }
        end.signatures.push(signature);
        end.index = index;
        self.status.reached(index);

        let place = Frame { epoch: Some(end.epoch), index: Some(index), time, ..Frame::default() };
        let gap = end.gap.take().map(|(from_index, reason)| {
            self.status.gap(notices::POSSIBLE_GAP, &format!("from index {from_index} to {index}: {reason}"));
            let event =
                Gap { from_index, to_index: Some(index), since, reason }.event(notices::POSSIBLE_GAP, self.source);
            Frame { events: vec![event], system: true, ..place.clone() }
        });
        self.buffer
            .push(gap.into_iter().chain([Frame { events: frame.events, system: frame.system, ..place }]).collect());
    }

    /// Adds a notice in place of a frame that cannot be stored.
    pub fn add_lost(&self, index: u64, reason: String, arrived: Option<DateTime<Utc>>) {
        self.status.gap(notices::FRAME_LOST, &format!("at index {index}: {reason}"));
        let notice = Gap::of_frame(index, reason).event(notices::FRAME_LOST, self.source);
        self.add(index, Frame { system: true, ..Frame::from(notice) }, Signature::new(), arrived);
    }

    /// Adds a notice of a line that does not even show its index.
    pub fn note_unreadable(&self, reason: String) {
        self.status.gap(notices::FRAME_LOST, &reason);
        let gap = Gap { from_index: self.mark().index, reason, ..Gap::default() };
        self.note(vec![gap.event(notices::FRAME_LOST, self.source)]);
    }

    /// Adds what annals has found out by asking, at the current index. It must hold no secret.
    pub fn note(&self, events: Vec<Event>) {
        self.note_at(&self.end(), events);
    }

    fn note_at(&self, end: &End, events: Vec<Event>) {
        // No frame of Nomad's has the index 1, which stands for "before the first".
        let frame = Frame { system: true, epoch: Some(end.epoch), ..Frame::new(events) };
        self.buffer.push(vec![frame.with_index(end.index.max(1)).with_time(time::now())]);
    }

    /// Starts a new epoch, since the cluster's numbering has restarted.
    pub fn reset(&self, reason: String) {
        self.status.gap(notices::SOURCE_RESET, &reason);
        self.status.reached(0);
        let mut end = self.end();
        let gap = Gap { from_index: end.index, to_index: None, since: end.clock.reached, reason };
        *end = End { epoch: end.epoch + 1, ..End::default() };
        self.note_at(&end, vec![gap.event(notices::SOURCE_RESET, self.source)]);
    }

    /// From now on, keeps track of the objects that the stream tells of, or stops doing so.
    pub fn track(&self, on: bool) {
        self.end().touched = on.then(HashSet::new);
    }

    /// Adds the findings about objects of this topic, but for those that the stream has told of since
    /// tracking began: its word is as new or newer.
    pub fn note_untouched(&self, topic: &str, mut events: Vec<Event>) {
        self.redact(&mut events);
        let end = self.end();
        if let Some(touched) = &end.touched {
            events.retain(|event| !touched.contains(&(topic.to_owned(), event.namespace.clone(), event.key.clone())));
        }
        if !events.is_empty() {
            self.note_at(&end, events);
        }
    }

    fn redact(&self, events: &mut [Event]) {
        if let Some(redactor) = self.redactor {
            redactor.redact(events);
        }
    }
}
