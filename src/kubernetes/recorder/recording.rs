//! One epoch of a cluster's recording: the way into it, and how far each kind has come.

use chrono::{DateTime, Utc};
use serde::Serialize;
use tokio::sync::{Mutex, watch};

use super::resume::{Announcement, Completeness, Cursor, ResumeState};
use crate::api::state::explicit_kind;
use crate::error::Result;
use crate::event::frame::Frame;
use crate::event::notices::{self, Gap, Resumed, Scope};
use crate::event::{Event, time};
use crate::json::payload::Payload;
use crate::kubernetes::ChangeKind;
use crate::kubernetes::api::discovery::Collection;
use crate::kubernetes::inventory::Inventory;
use crate::kubernetes::kinds::topic_of;
use crate::kubernetes::record::{self, Record};
use crate::kubernetes::views;
use crate::leader::recorder::buffer::Buffer;
use crate::leader::recorder::status::RecorderStatus;
use crate::log::Log;
use crate::log::lease::Term;
use crate::secrets::Redactor;
use crate::views::LaggingTables;

/// The payload of a `RecordingResumed`.
#[derive(Serialize)]
struct ResumedWithin {
    #[serde(flatten)]
    resumed: Resumed,
    #[serde(flatten)]
    scope: Option<Scope>,
}

pub struct Recording<'a> {
    log: &'a Log,
    term: Term,
    tables: LaggingTables,
    source: &'a str,
    epoch: u32,
    buffer: &'a Buffer,
    status: &'a RecorderStatus<'a>,
    redactor: Option<&'a Redactor>,
    resume_state: watch::Sender<ResumeState>,
    /// As they are in the database.
    saved: Mutex<ResumeState>,
}

impl<'a> Recording<'a> {
    pub async fn resume(
        log: &'a Log,
        term: Term,
        source: &'a str,
        buffer: &'a Buffer,
        status: &'a RecorderStatus<'a>,
        redactor: Option<&'a Redactor>,
    ) -> Result<Self> {
        let resume = log.resume(source).await?;
        let saved: ResumeState = resume.resume_state();
        let recorded = log.recorded_kinds().await?.remove(source).unwrap_or_default();
        let resume_state = watch::Sender::new(saved.clone().restore(recorded));
        Ok(Self {
            log,
            term,
            tables: LaggingTables::new(log, views::NAME),
            source,
            epoch: resume.epoch,
            buffer,
            status,
            redactor,
            resume_state,
            saved: Mutex::new(saved),
        })
    }

    /// When the kind was last heard, if its recording has ended.
    pub fn ended_at(&self, collection: &Collection) -> Option<DateTime<Utc>> {
        self.resume_state.borrow().ended.get(&collection.topic()).copied()
    }

    pub fn cursor(&self, kind: &str) -> Cursor {
        self.resume_state.borrow().kinds.get(kind).cloned().unwrap_or_default()
    }

    /// Says that all that has been added of this kind is complete up to the cursor.
    pub fn advance(&self, kind: &str, cursor: Cursor) {
        self.resume_state.send_modify(|resume_state| _ = resume_state.kinds.insert(kind.to_owned(), cursor));
    }

    /// The recorded kind that a setting seems to mean, without asking the cluster.
    pub fn topic_meant_by(&self, wanted: &str) -> Option<String> {
        let state = self.resume_state.borrow();
        state.collections().into_iter().find(|name| state.may_mean(wanted, name)).map(topic_of)
    }

    /// The name and the aliases of each collection that has a cursor.
    pub fn collections(&self) -> Vec<(String, Vec<String>)> {
        let state = self.resume_state.borrow();
        let with_aliases = |name: &str| (name.to_owned(), state.aliases.get(name).cloned().unwrap_or_default());
        state.collections().into_iter().map(with_aliases).collect()
    }

    /// Makes the kind's cursors those of the chosen namespaces. If that narrows the recording, the log says so before
    /// any watch goes on.
    pub async fn divide(&self, collection: &Collection) {
        self.update(|state| state.divide(collection));
        let topic = collection.topic();
        let is_owed = self.resume_state.borrow().announcements.iter().any(|it| it.topic == topic);
        if is_owed {
            // The next save makes up for one that fails.
            _ = self.save().await;
        }
    }

    pub fn update(&self, change: impl FnOnce(&mut ResumeState)) {
        self.resume_state.send_modify(change);
    }

    /// Whether this is the cluster that the epoch is of. The first that is named is.
    pub fn is_of(&self, cluster: String) -> bool {
        self.resume_state.send_modify(|resume_state| _ = resume_state.cluster.get_or_insert_with(|| cluster.clone()));
        self.resume_state.borrow().cluster == Some(cluster)
    }

    /// Stores the resume state, once all that has been added is in the log, and then writes its announcements.
    pub async fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().await;
        loop {
            let resume_state = self.resume_state.borrow().clone();
            self.buffer.flush().await;
            if resume_state != *saved {
                self.log.set_resume_state(self.term, self.source, self.epoch, &resume_state).await?;
                *saved = resume_state;
            }
            if saved.announcements.is_empty() {
                return Ok(());
            }
            for Announcement { r#type, topic, aliases, time, scope } in &saved.announcements {
                self.tell(notice(r#type, topic, aliases, scope.as_ref()), *time);
            }
            self.update(|state| state.announcements.retain(|it| !saved.announcements.contains(it)));
        }
    }

    /// What the log holds of the cluster, with all that has been added so far.
    pub async fn inventory<'i>(&'i self, collection: &'i Collection) -> Result<Inventory<'i>> {
        self.save().await?;
        Inventory::read(&self.tables, self.source, self.epoch, &collection.of, collection.namespace.as_deref()).await
    }

    /// Adds a version that the cluster has told of, and had by then. If the log has it already, the writer drops it.
    pub async fn add(&self, record: Record, change: ChangeKind, by: DateTime<Utc>) {
        let frame = record.into_frame(change, Some(self.epoch));
        self.push(frame.map(|frame| Frame { time: frame.time.or(Some(by)), ..frame })).await;
    }

    /// Adds a deletion that only a list has shown, and so as annals's own word.
    pub async fn add_vanished(&self, record: Record) {
        let frame = record.into_frame(ChangeKind::Deleted, Some(self.epoch));
        self.push(frame.map(|frame| Frame { system: true, ..frame })).await;
    }

    async fn push(&self, frame: Option<Frame>) {
        let Some(mut frame) = frame else { return };
        frame.time.get_or_insert_with(time::now);
        self.redactor.inspect(|redactor| redactor.redact(&mut frame.events));
        self.buffer.room().await;
        self.buffer.push(vec![frame]);
    }

    /// Says that changes of a kind since then may be missing.
    pub async fn record_gap(&self, collection: &Collection, since: DateTime<Utc>, reason: String) -> Result<()> {
        let gap = Gap { from_index: self.last_index().await?, to_index: None, since: Some(since), reason };
        self.note(self.epoch, notices::POSSIBLE_GAP, &self.gap_keys(collection), &time::format(since), &gap);
        self.update(|state| {
            state.completeness.retain(|name, it| *name != collection.name() || *it != Completeness::Told)
        });
        Ok(())
    }

    /// Says that an object of a kind cannot be recorded. `name` tells it from other such objects.
    pub async fn lose(&self, collection: &Collection, name: &str, reason: String) -> Result<()> {
        let gap = Gap { from_index: self.last_index().await?, reason, ..Gap::default() };
        self.note(self.epoch, notices::FRAME_LOST, &self.gap_keys(collection), name, &gap);
        self.update(|state| {
            state.completeness.remove(&collection.name());
            state.completeness.insert(collection.cursor_name(), Completeness::Lacking);
        });
        Ok(())
    }

    /// Says that the log has all of a kind's objects, unless it says so already.
    pub fn tell_complete(&self, collection: &Collection) {
        if self.resume_state.borrow().has_become_complete(collection) {
            let scope = self.resume_state.borrow().scope(collection);
            let event = notice(notices::RECORDING_COMPLETE, &collection.topic(), &collection.aliases, scope.as_ref());
            self.tell(event, time::now());
            self.update(|state| _ = state.completeness.insert(collection.name(), Completeness::Told));
        }
    }

    /// Says that the next versions of a kind are dated `until`, and happened at any time since `since`.
    pub fn tell_resumed(&self, collection: &Collection, since: DateTime<Utc>, until: DateTime<Utc>) -> Result<()> {
        let payload = ResumedWithin { resumed: Resumed { since }, scope: self.resume_state.borrow().scope(collection) };
        let event = notice(notices::RECORDING_RESUMED, &collection.topic(), &collection.aliases, None);
        self.tell(event.with_payload(Payload::new(&payload)?), until);
        Ok(())
    }

    /// An event of the topic `Recording` is stored once under its type, key and time.
    fn tell(&self, event: Event, time: DateTime<Utc>) {
        let name = format!("{}:{}:{}", event.kind, event.key, time::format(time));
        let dedupe_key = Some(record::key(Some(self.epoch), &name));
        let frame = Frame::from(event).with_time(time);
        self.buffer.push(vec![Frame { system: true, epoch: Some(self.epoch), dedupe_key, ..frame }]);
    }

    /// Ends the epoch, since the cluster is another now.
    pub async fn reset(self, reason: String) -> Result<()> {
        self.save().await?;
        let since = self.resume_state.borrow().kinds.values().filter_map(|cursor| cursor.heard_at).max();
        let gap = Gap { from_index: self.last_index().await?, to_index: None, since, reason };
        self.note(self.epoch + 1, notices::SOURCE_RESET, &[], "", &gap);
        self.buffer.flush().await;
        Ok(())
    }

    /// The kind that a gap concerns. If another group's kind of that name is recorded too, a second key tells which.
    fn gap_keys(&self, collection: &Collection) -> Vec<String> {
        let kind = &collection.of.kind;
        let topic = collection.topic();
        let is_namesake = |other: &String| *other != topic && other.split('.').next() == Some(kind.as_str());
        let has_namesake = self.resume_state.borrow().recorded.iter().any(is_namesake);
        [kind.clone()].into_iter().chain(has_namesake.then(|| explicit_kind(&topic))).collect()
    }

    /// A notice is stored once under its type, kind and name, however often it is given.
    fn note(&self, epoch: u32, r#type: &str, keys: &[String], name: &str, gap: &Gap) {
        self.status.gap(r#type, &gap.reason);
        let dedupe_key = Some(record::key(Some(epoch), &format!("{type}:{}:{name}", keys.join(":"))));
        let frame = Frame::from(gap.event(r#type, self.source).with_filter_keys(keys)).with_time(time::now());
        self.buffer.push(vec![Frame { system: true, epoch: Some(epoch), dedupe_key, ..frame }]);
    }

    /// Also shows it in the metrics.
    pub async fn last_index(&self) -> Result<u64> {
        let index = self.log.last_index(self.source).await?;
        self.status.reached(index);
        Ok(index)
    }
}

fn notice(r#type: &str, topic: &str, aliases: &[String], scope: Option<&Scope>) -> Event {
    let event = Event::new(notices::RECORDING, r#type, topic).with_filter_keys(aliases);
    match scope {
        Some(scope) => event.with_payload(Payload::new(scope).expect("only strings")),
        None => event,
    }
}
