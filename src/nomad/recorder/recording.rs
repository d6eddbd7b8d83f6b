//! The end of one cluster's recording, and the only way to add to it. Each addition moves the end
//! and fills the buffer in one step, so a session can be dropped at any `await`.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use chrono::{DateTime, Utc};

use super::Cluster;
use super::namespaces::Namespaces;
use super::overlap::{Overlap, Signature};
use super::resume::ResumeState;
use crate::error::Result;
use crate::event::frame::Frame;
use crate::event::notices::{self, Gap};
use crate::event::{Event, time};
use crate::filter::Mark;
use crate::history::family::Family;
use crate::leader::recorder::buffer::Buffer;
use crate::leader::recorder::status::RecorderStatus;
use crate::log::Log;
use crate::nomad::clock::Clock;
use crate::nomad::family::Nomad;
use crate::nomad::intake::{self, COMPARED};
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
    /// How many gaps this recorder has found, in all epochs.
    gaps: u64,
    /// Present while a comparison with one of the cluster's lists is under way.
    touched: Option<Touched>,
}

/// The objects that the stream has told of since a comparison began, by topic, namespace and key. Each has the index up
/// to which the stream's word on it stands.
#[derive(Default)]
struct Touched(HashMap<(String, String, String), u64>);

/// What asking the cluster has shown of one object.
pub struct Finding {
    pub event: Event,
    /// The cluster's index as of which it holds.
    pub index: u64,
    /// False if it only confirms what an event has implied.
    pub is_news: bool,
}

impl Touched {
    fn add(&mut self, index: u64, event: &Event) {
        // A deletion needs no finding to confirm it.
        let own = (&*event.topic, &*event.key, if Nomad.is_deletion(event) { u64::MAX } else { index });
        let implied = Nomad.implied_deletion(event).map(|(topic, key)| (topic, key, index));
        for (topic, key, index) in [own].into_iter().chain(implied) {
            let reach = self.0.entry((topic.to_owned(), event.namespace.clone(), key.to_owned())).or_default();
            *reach = index.max(*reach);
        }
    }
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

    pub fn set_namespaces(&self, namespaces: &Namespaces) {
        self.end().resume_state.cover(Some(namespaces));
    }

    pub fn clock(&self) -> Clock {
        self.end().clock
    }

    /// Counts the gaps so far. Returns `None` while one is yet to be told.
    pub fn gaps(&self) -> Option<u64> {
        let end = self.end();
        end.gap.is_none().then_some(end.gaps)
    }

    /// Since when annals was away, if this is the topic's first comparison after that.
    pub fn end_absence(&self, topic: &str) -> Option<DateTime<Utc>> {
        self.end().resume_state.absences.remove(topic)
    }

    /// Takes note of a new connection, and gives the judge of its frames.
    pub fn connected(&self, cluster: &Cluster, namespaces: Option<&Namespaces>) -> Overlap {
        let mut end = self.end();
        let earlier = end.resume_state.subscription.replace(cluster.subscription());
        end.resume_state.recorded = intake::names(&cluster.topics);
        let changes = earlier.as_deref().map(|earlier| cluster.changes_since(earlier)).unwrap_or_default();
        if !changes.is_empty() {
            self.note_at(&end, changes);
        }
        let may_be_wider = earlier.is_some() && earlier != end.resume_state.subscription;
        end.resume_state.cover(namespaces);
        if let Some(reached) = end.clock.reached {
            for topic in COMPARED {
                end.resume_state.absences.entry(topic.to_owned()).or_insert(reached);
            }
        }
        if !std::mem::replace(&mut end.contacted, true) {
            return Overlap::first_contact();
        }
        Overlap::after(end.index, end.signatures.clone(), may_be_wider)
    }

    /// Says that events from this index on may be missing. That is written with the next frame and
    /// at its index, where a consumer that resumes by index will see it.
    pub fn record_gap(&self, from_index: u64, reason: String) {
        let mut end = self.end();
        end.gap.get_or_insert((from_index, reason));
        end.gaps += 1;
    }

    /// Adds the cluster's next frame. `arrived` is given if it has only just happened.
    pub fn add(&self, index: u64, mut frame: Frame, signature: Signature, arrived: Option<DateTime<Utc>>) {
        self.redact(&mut frame.events);
        let mut end = self.end();
        let since = end.clock.reached;
        let time = end.clock.read(&frame, arrived);
        if let Some(touched) = &mut end.touched {
            frame.events.iter().for_each(|event| touched.add(index, event));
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
        self.end().gaps += 1;
        let notice = Gap::of_frame(index, reason).event(notices::FRAME_LOST, self.source);
        self.add(index, Frame { system: true, ..Frame::from(notice) }, Signature::new(), arrived);
    }

    /// Adds a notice of a line that does not even show its index.
    pub fn note_unreadable(&self, reason: String) {
        self.status.gap(notices::FRAME_LOST, &reason);
        self.end().gaps += 1;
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
        *end = End { epoch: end.epoch + 1, gaps: end.gaps + 1, ..End::default() };
        self.note_at(&end, vec![gap.event(notices::SOURCE_RESET, self.source)]);
    }

    /// From now on, keeps track of the objects that the stream tells of, or stops doing so.
    pub fn track(&self, on: bool) {
        self.end().touched = on.then(Touched::default);
    }

    /// Adds the findings about objects of this topic, but for those on which the stream's word since tracking began
    /// is as new or newer. Returns whether any that it added is news.
    pub fn note_untouched(&self, topic: &str, mut findings: Vec<Finding>) -> bool {
        for finding in &mut findings {
            self.redact(std::slice::from_mut(&mut finding.event));
        }
        let end = self.end();
        if let Some(Touched(touched)) = &end.touched {
            findings.retain(|Finding { event, index, .. }| {
                let reach = touched.get(&(topic.to_owned(), event.namespace.clone(), event.key.clone()));
                reach.is_none_or(|reach| reach < index)
            });
        }
        let has_news = findings.iter().any(|finding| finding.is_news);
        if !findings.is_empty() {
            self.note_at(&end, findings.into_iter().map(|finding| finding.event).collect());
        }
        has_news
    }

    /// Adds a notice that holds only if there has been no gap since [`gaps`](Self::gaps) gave this count.
    pub fn note_unless_gap(&self, gaps: u64, notice: Event) {
        let end = self.end();
        if end.gaps == gaps {
            self.note_at(&end, vec![notice]);
        }
    }

    fn redact(&self, events: &mut [Event]) {
        if let Some(redactor) = self.redactor {
            redactor.redact(events);
        }
    }
}
