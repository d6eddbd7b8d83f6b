//! What a recorder keeps beside the log: how far each kind has come, and what the log has been told of it.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::event::notices::{RECORDING_ENDED, RECORDING_NARROWED, RECORDING_STARTED, Scope};
use crate::event::time;
use crate::kubernetes::api::discovery::{Collection, may_mean};
use crate::kubernetes::kinds::topic_of;

/// It is stored only after all that it accounts for, and may lag.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResumeState {
    /// The uid of the namespace `kube-system`.
    pub cluster: Option<String>,
    /// By their [`cursor_name`](Collection::cursor_name), which for a whole kind is its collection's name.
    pub kinds: BTreeMap<String, Cursor>,
    /// `Told` is by the name of the collection, and `Lacking` by that of the cursor.
    pub completeness: BTreeMap<String, Completeness>,
    /// What else the cluster calls each kind, by the name of its collection.
    pub aliases: BTreeMap<String, Vec<String>>,
    /// The topics whose recording has started and not ended. They outlast an epoch, and the source's status lists them.
    pub recorded: BTreeSet<String>,
    /// When each topic whose recording has ended was last heard. If it starts again, that is the start of a gap.
    pub ended: BTreeMap<String, DateTime<Utc>>,
    /// Changes of `recorded` that the log may lack. They are stored here first, so that a crash loses none.
    pub announcements: Vec<Announcement>,
    /// The chosen namespaces, unless all are recorded.
    #[serde(skip)]
    pub namespaces: Option<Vec<String>>,
    /// Whether namespaces have been chosen in this epoch. If they never were, no answer needs to look for those that were left out.
    pub was_limited: bool,
    /// The cursors whose last attempt the cluster has refused.
    #[serde(skip)]
    pub refused: BTreeSet<String>,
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
    #[serde(default)]
    pub scope: Option<Scope>,
}

impl ResumeState {
    /// Completes what was stored. `recorded` is that of the last epoch which has a resume state.
    pub fn restore(mut self, recorded: Vec<String>) -> Self {
        // Release 0.1.0 kept only the cursors.
        self.recorded.extend(self.kinds.keys().map(|name| topic_of(collection_of(name))).chain(recorded));
        // A list that was cut short may have written a gap.
        self.completeness.retain(|name, _| {
            let mut own = self.kinds.iter().filter(|(own, _)| *own == name || collection_of(own) == name).peekable();
            own.peek().is_some() && own.all(|(_, cursor)| cursor.is_valid)
        });
        self
    }

    pub fn limit_to(&mut self, namespaces: Option<Vec<String>>) {
        self.was_limited |= namespaces.is_some();
        self.namespaces = namespaces;
    }

    /// The names of those that have a cursor.
    pub fn collections(&self) -> BTreeSet<&str> {
        self.kinds.keys().map(|name| collection_of(name)).collect()
    }

    /// Gives a kind that has been found the cursors of the chosen namespaces, in place of any others.
    pub fn divide(&mut self, collection: &Collection) {
        let name = collection.name();
        self.aliases.insert(name.clone(), collection.aliases.clone());
        let parts = Vec::from_iter(self.parts(collection).iter().map(Collection::cursor_name));
        let is_dropped = |own: &String| collection_of(own) == name && !parts.contains(own);
        let dropped = BTreeMap::from_iter(self.kinds.extract_if(.., |own, _| is_dropped(own)));
        self.completeness.retain(|own, it| *it == Completeness::Told || !dropped.contains_key(own));
        let Some(heard_at) = dropped.values().filter_map(|cursor| cursor.heard_at).min() else { return };
        if parts.contains(&name) {
            // Only a list can show the other namespaces, and it skips what the recorded ones have done meanwhile.
            self.kinds.insert(name, Cursor { heard_at: Some(heard_at), ..Cursor::default() });
            return;
        }
        // A version of the whole kind holds for each namespace.
        if let Some(whole) = dropped.get(&name) {
            self.kinds.extend(parts.into_iter().map(|part| (part, whole.clone())));
        }
        self.announce(RECORDING_NARROWED, collection, heard_at, self.scope(collection));
    }

    /// The namespaces in which the kind has been listed, unless it is recorded as a whole.
    pub fn scope(&self, collection: &Collection) -> Option<Scope> {
        self.namespaces.as_ref().filter(|_| collection.is_namespaced)?;
        let listed = self.parts(collection).into_iter().filter(|part| self.has_listed(part));
        Some(Scope { namespaces: listed.filter_map(|part| part.namespace).collect() })
    }

    /// Notes that the collection is about to be listed.
    pub fn start(&mut self, collection: &Collection) {
        self.completeness.retain(|name, it| *name != collection.cursor_name() || *it == Completeness::Told);
        let topic = collection.topic();
        self.ended.remove(&topic);
        // What a first list shows has not just been made, also if the kind is known in other namespaces.
        let is_widened = !self.has_listed(collection) && self.completeness.remove(&collection.name()).is_some();
        if self.recorded.insert(topic) || is_widened {
            let namespaces = self.namespaces.clone().filter(|_| collection.is_namespaced);
            self.announce(
                RECORDING_STARTED,
                collection,
                time::now(),
                namespaces.map(|namespaces| Scope { namespaces }),
            );
        }
    }

    /// Whether the log has the kind's objects in each namespace that can be read, and does not say so yet.
    pub fn has_become_complete(&self, collection: &Collection) -> bool {
        let name = collection.name();
        let parts = Vec::from_iter(self.parts(collection).iter().map(Collection::cursor_name));
        let is_valid = |part: &String| self.kinds.get(part).is_some_and(|cursor| cursor.is_valid);
        !self.completeness.keys().any(|own| collection_of(own) == name)
            && parts.iter().any(|part| is_valid(part) && !self.refused.contains(part))
            && parts.iter().all(|part| is_valid(part) || self.refused.contains(part))
    }

    /// Whether a setting looks like a name of this collection.
    pub fn may_mean(&self, wanted: &str, collection: &str) -> bool {
        may_mean(wanted, collection, self.aliases.get(collection).map_or(&[], Vec::as_slice))
    }

    /// Ends the recording of all but the `found` collections, and those that the `unfound` settings may mean.
    pub fn end_others(&mut self, found: &[String], unfound: &[String]) {
        let is_wanted =
            |name: &str| found.iter().any(|it| it == name) || unfound.iter().any(|it| self.may_mean(it, name));
        // After a new epoch has begun, a kind is known only by its topic.
        let is_topic_wanted = |topic: &str| is_wanted(topic) || found.iter().any(|name| topic_of(name) == topic);
        let collections = self.collections();
        let has_cursor = |topic: &str| collections.iter().any(|name| topic_of(name) == topic);
        let topics = self.recorded.iter().map(String::as_str).filter(|it| !has_cursor(it) && !is_topic_wanted(it));
        let others = collections.iter().copied().filter(|name| !is_wanted(name)).chain(topics);
        let others = BTreeSet::from_iter(others.map(str::to_owned));
        self.end(&others, found);
    }

    /// Ends the recording of these collections. A topic goes on if another has it, or one of those that are `coming`.
    pub fn end(&mut self, collections: &BTreeSet<String>, coming: &[String]) {
        let ended = BTreeMap::from_iter(self.kinds.extract_if(.., |name, _| collections.contains(collection_of(name))));
        let kept = self.collections().into_iter().chain(coming.iter().map(String::as_str));
        let kept = BTreeSet::from_iter(kept.map(topic_of));
        for name in collections {
            let aliases = self.aliases.remove(name).unwrap_or_default();
            let topic = topic_of(name);
            if kept.contains(&topic) || !self.recorded.remove(&topic) {
                continue;
            }
            let own = ended.iter().filter(|(own, _)| collection_of(own) == name);
            let time = own.filter_map(|(_, cursor)| cursor.heard_at).min().unwrap_or_else(time::now);
            self.ended.insert(topic.clone(), time);
            self.announcements.push(Announcement { r#type: RECORDING_ENDED.into(), topic, aliases, time, scope: None });
        }
        self.completeness.retain(|name, _| !collections.contains(collection_of(name)));
    }

    fn parts(&self, collection: &Collection) -> Vec<Collection> {
        collection.parts(self.namespaces.as_deref())
    }

    fn has_listed(&self, collection: &Collection) -> bool {
        self.kinds.get(&collection.cursor_name()).is_some_and(|cursor| !cursor.version.is_empty())
    }

    fn announce(&mut self, r#type: &str, collection: &Collection, time: DateTime<Utc>, scope: Option<Scope>) {
        let (topic, aliases) = (collection.topic(), collection.aliases.clone());
        self.announcements.push(Announcement { r#type: r#type.to_owned(), topic, aliases, time, scope });
    }
}

/// The name of a cursor's collection.
fn collection_of(cursor: &str) -> &str {
    cursor.split_once('/').map_or(cursor, |(collection, _)| collection)
}
