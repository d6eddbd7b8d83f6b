//! What a recorder keeps beside the log: how far each kind has come, and what the log has been told of it.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::discovery::{Collection, may_mean};
use crate::event::notices::{RECORDING_ENDED, RECORDING_STARTED};
use crate::event::time;
use crate::kubernetes::kinds::topic_of;

/// It is stored only after all that it accounts for, and may lag.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResumeState {
    /// The uid of the namespace `kube-system`.
    pub cluster: Option<String>,
    /// By the name of their collection, as are the next two.
    pub kinds: BTreeMap<String, Cursor>,
    pub completeness: BTreeMap<String, Completeness>,
    /// What else the cluster calls each kind.
    pub aliases: BTreeMap<String, Vec<String>>,
    /// The topics whose recording has started and not ended. They outlast an epoch, and the source's status lists them.
    pub recorded: BTreeSet<String>,
    /// When each topic whose recording has ended was last heard. If it starts again, that is the start of a gap.
    pub ended: BTreeMap<String, DateTime<Utc>>,
    /// Changes of `recorded` that the log may lack. They are stored here first, so that a crash loses none.
    pub announcements: Vec<Announcement>,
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

/// Whether the log says that it has all of a kind's objects. A kind without one is owed a `RecordingComplete`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Completeness {
    Told,
    /// An object could not be recorded, and no list has been read since.
    Lacking,
}

/// An event of the topic `Recording`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub r#type: String,
    pub topic: String,
    /// What else the cluster calls the kind.
    pub aliases: Vec<String>,
    pub time: DateTime<Utc>,
}

impl ResumeState {
    /// Completes what was stored. `recorded` is that of the last epoch which has a resume state.
    pub fn restore(mut self, recorded: Vec<String>) -> Self {
        // Release 0.1.0 kept only the cursors.
        self.recorded.extend(self.kinds.keys().map(|name| topic_of(name)).chain(recorded));
        // A list that was cut short may have written a gap.
        self.completeness.retain(|name, _| self.kinds.get(name).is_some_and(|cursor| cursor.is_valid));
        self
    }

    /// Notes that the kind is about to be listed.
    pub fn start(&mut self, collection: &Collection) {
        self.completeness.retain(|name, it| *name != collection.name() || *it == Completeness::Told);
        let topic = collection.topic();
        self.ended.remove(&topic);
        if self.recorded.insert(topic.clone()) {
            let aliases = collection.aliases.clone();
            self.announcements.push(Announcement {
                r#type: RECORDING_STARTED.into(),
                topic,
                aliases,
                time: time::now(),
            });
        }
    }

    /// Whether a setting looks like a name of this collection.
    pub fn may_mean(&self, wanted: &str, collection: &str) -> bool {
        may_mean(wanted, collection, self.aliases.get(collection).map_or(&[], Vec::as_slice))
    }

    /// Ends the recording of all but the `found` collections, and those that the `unfound` settings may mean.
    pub fn end_others(&mut self, found: &[String], unfound: &[String]) {
        let cursors = std::mem::take(&mut self.kinds);
        let is_wanted = |name: &String| found.contains(name) || unfound.iter().any(|it| self.may_mean(it, name));
        let (kept, ended): (BTreeMap<_, _>, BTreeMap<_, _>) =
            cursors.into_iter().partition(|(name, _)| is_wanted(name));
        let wanted = BTreeSet::from_iter(kept.keys().chain(found).map(|name| topic_of(name)));
        let topics = Vec::from_iter(self.recorded.iter().filter(|it| !wanted.contains(*it) && !is_wanted(it)).cloned());
        for topic in topics {
            let own = ended.iter().filter(|(name, _)| topic_of(name) == topic);
            let last = own.max_by_key(|(_, cursor)| cursor.heard_at);
            let time = last.and_then(|(_, cursor)| cursor.heard_at).unwrap_or_else(time::now);
            let aliases = last.and_then(|(name, _)| self.aliases.get(name)).cloned().unwrap_or_default();
            self.recorded.remove(&topic);
            self.ended.insert(topic.clone(), time);
            self.announcements.push(Announcement { r#type: RECORDING_ENDED.into(), topic, aliases, time });
        }
        self.completeness.retain(|name, _| !ended.contains_key(name));
        self.aliases.retain(|name, _| !ended.contains_key(name));
        self.kinds = kept;
    }
}
