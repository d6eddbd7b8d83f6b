//! One epoch of a cluster's recording: the way into it, and how far each kind has come.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use crate::error::Result;
use crate::event::frame::Frame;
use crate::event::notices::{self, Gap};
use crate::event::time;
use crate::kubernetes::ChangeKind;
use crate::kubernetes::inventory::Inventory;
use crate::kubernetes::record::{self, Record, Type};
use crate::kubernetes::views;
use crate::leader::recorder::buffer::Buffer;
use crate::leader::recorder::status::RecorderStatus;
use crate::log::Log;
use crate::log::lease::Term;
use crate::secrets::Redactor;
use crate::views::LaggingTables;

/// What is kept beside the log. It is stored only after all that it accounts for, and may lag.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct ResumeState {
    /// The uid of the namespace `kube-system`.
    cluster: Option<String>,
    kinds: BTreeMap<String, Cursor>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    /// Every change up to this version is recorded, or noted as missing.
    pub version: String,
    /// Whether a watch can go on from there. If not, it takes a list.
    pub is_valid: bool,
    /// When the recording was last known to be complete. Absent before the first list.
    pub heard_at: Option<DateTime<Utc>>,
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
        let (resume_state, saved) = (watch::Sender::new(saved.clone()), Mutex::new(saved));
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
            saved,
        })
    }

    pub fn cursor(&self, kind: &str) -> Cursor {
        self.resume_state.borrow().kinds.get(kind).cloned().unwrap_or_default()
    }

    /// Says that all that has been added of this kind is complete up to the cursor.
    pub fn advance(&self, kind: &str, cursor: Cursor) {
        self.resume_state.send_modify(|resume_state| _ = resume_state.kinds.insert(kind.to_owned(), cursor));
    }

    /// Whether this is the cluster that the epoch is of. The first that is named is.
    pub fn is_of(&self, cluster: String) -> bool {
        self.resume_state.send_modify(|resume_state| _ = resume_state.cluster.get_or_insert_with(|| cluster.clone()));
        self.resume_state.borrow().cluster == Some(cluster)
    }

    /// Stores the resume state, once all that has been added is in the log.
    pub async fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().await;
        let resume_state = self.resume_state.borrow().clone();
        self.buffer.flush().await;
        if resume_state != *saved {
            self.log.set_resume_state(self.term, self.source, self.epoch, &resume_state).await?;
            *saved = resume_state;
        }
        Ok(())
    }

    /// What the log holds of the cluster, with all that has been added so far.
    pub async fn inventory<'i>(&'i self, of: &'i Type) -> Result<Inventory<'i>> {
        self.save().await?;
        Inventory::read(&self.tables, self.source, self.epoch, of).await
    }

    /// Adds a version that the cluster has told of. If the log has it already, the writer drops it.
    pub async fn add(&self, record: Record, change: ChangeKind) {
        self.push(record.into_frame(change, Some(self.epoch))).await;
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
    pub async fn record_gap(&self, kind: &str, since: DateTime<Utc>, reason: String) -> Result<()> {
        let gap = Gap { from_index: self.last_index().await?, to_index: None, since: Some(since), reason };
        self.note(self.epoch, notices::POSSIBLE_GAP, Some(kind), &time::format(since), &gap);
        Ok(())
    }

    /// Says that an object of a kind cannot be recorded. `name` tells it from other such objects.
    pub async fn lose(&self, kind: &str, name: &str, reason: String) -> Result<()> {
        let gap = Gap { from_index: self.last_index().await?, reason, ..Gap::default() };
        self.note(self.epoch, notices::FRAME_LOST, Some(kind), name, &gap);
        Ok(())
    }

    /// Ends the epoch, since the cluster is another now.
    pub async fn reset(self, reason: String) -> Result<()> {
        let since = self.resume_state.borrow().kinds.values().filter_map(|cursor| cursor.heard_at).max();
        let gap = Gap { from_index: self.last_index().await?, to_index: None, since, reason };
        self.note(self.epoch + 1, notices::SOURCE_RESET, None, "", &gap);
        self.buffer.flush().await;
        Ok(())
    }

    /// A notice is stored once under its type, kind and name, however often it is given.
    fn note(&self, epoch: u32, r#type: &str, kind: Option<&str>, name: &str, gap: &Gap) {
        self.status.gap(r#type, &gap.reason);
        let dedupe_key = Some(record::key(Some(epoch), &format!("{type}:{}:{name}", kind.unwrap_or_default())));
        let frame = Frame::from(gap.event(r#type, self.source).with_filter_keys(kind)).with_time(time::now());
        self.buffer.push(vec![Frame { system: true, epoch: Some(epoch), dedupe_key, ..frame }]);
    }

    /// Also shows it in the metrics.
    pub async fn last_index(&self) -> Result<u64> {
        let index = self.log.last_index(self.source).await?;
        self.status.reached(index);
        Ok(index)
    }
}
