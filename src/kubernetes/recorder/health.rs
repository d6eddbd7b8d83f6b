//! Makes one status of a source from those of its kinds.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use super::Cluster;
use super::choice::Need;
use crate::api::status::OPTIONAL;
use crate::error::Error;
use crate::kubernetes::api::discovery::Collection;
use crate::leader::recorder::status::RecorderStatus;
use crate::mutex::lock;

/// Stands among the kinds for those that patterns match, until the cluster has said which it has.
pub const UNSURVEYED: &str = "*";

pub struct Health<'a> {
    cluster: &'a Cluster,
    status: &'a RecorderStatus<'a>,
    state: Mutex<State>,
}

struct State {
    /// By their configured names, or their own if a pattern has matched them.
    kinds: BTreeMap<String, Kind>,
    are_meanings_taken: bool,
    is_following: bool,
}

struct Kind {
    need: Need,
    meaning: Meaning,
    /// What its warning starts with: its topic, once that is known.
    label: String,
    /// How the last attempt went in each namespace, or for the kind as a whole.
    outcomes: BTreeMap<Option<String>, Outcome>,
}

#[derive(PartialEq)]
enum Meaning {
    Unasked,
    /// The cluster has given no collection for the name.
    Unfound,
    /// The name of the collection, which no other kind has.
    Found(String),
}

pub enum Outcome {
    Untried,
    Watched,
    Failed(Error),
    /// It has failed, but nothing is lost that was recorded before, or that the account could be expected to read.
    Skipped(Error),
}

/// What the configured kinds have turned out to be.
#[derive(Default)]
pub struct Meanings {
    /// The names of collections.
    pub found: Vec<String>,
    /// The configured names that the cluster does not know.
    pub unfound: Vec<String>,
}

impl Kind {
    fn new(wanted: &str, need: Need, meaning: Meaning) -> Self {
        Self { need, meaning, label: wanted.to_owned(), outcomes: [(None, Outcome::Untried)].into() }
    }

    /// The failure that matters most, and whether it is of a kind that may be done without.
    fn failure(&self) -> Option<(&Error, bool)> {
        let failures = self.outcomes.values().filter_map(|outcome| match outcome {
            Outcome::Failed(error) => Some((error, false)),
            Outcome::Skipped(error) => Some((error, self.need != Need::Required)),
            Outcome::Untried | Outcome::Watched => None,
        });
        failures.min_by_key(|(error, is_optional)| (!error.is_retryable(), *is_optional))
    }

    /// A pattern may match the kinds of an extension that is down, while the cluster is not.
    fn is_interrupted_by(&self, error: &Error) -> bool {
        error.is_retryable() && self.need != Need::Matched
    }
}

impl State {
    fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.kinds.values().flat_map(|kind| kind.outcomes.values())
    }
}

impl<'a> Health<'a> {
    pub fn new(cluster: &'a Cluster, status: &'a RecorderStatus<'a>) -> Self {
        let all = cluster.kinds.listed().chain(cluster.kinds.has_patterns().then_some((UNSURVEYED, Need::Matched)));
        let kinds = all.map(|(wanted, need)| (wanted.to_owned(), Kind::new(wanted, need, Meaning::Unasked))).collect();
        Self { cluster, status, state: Mutex::new(State { kinds, are_meanings_taken: false, is_following: false }) }
    }

    /// Whether the collection of this name is being taken care of.
    pub fn has(&self, collection: &str) -> bool {
        let (state, meaning) = (self.state(), Meaning::Found(collection.to_owned()));
        state.kinds.contains_key(collection) || state.kinds.values().any(|kind| kind.meaning == meaning)
    }

    /// Adds a collection that a pattern matches, with as many watches as it has `parts`.
    pub fn adopt(&self, collection: &str, parts: &[Collection]) {
        let mut kind = Kind::new(collection, Need::Matched, Meaning::Unfound);
        kind.outcomes.extend(parts.iter().map(|part| (part.namespace.clone(), Outcome::Untried)));
        self.state().kinds.insert(collection.to_owned(), kind);
    }

    /// How many watches there are, or are to be.
    pub fn watches(&self) -> usize {
        self.state().outcomes().count()
    }

    /// Says that the kind is this collection, and is about to be watched in these parts. Returns false if it is
    /// recorded under another spelling, which then takes over its need.
    pub fn claim(&self, wanted: &str, collection: &Collection, parts: &[Collection]) -> bool {
        let (mut state, meaning) = (self.state(), Meaning::Found(collection.name()));
        let Some(need) = state.kinds.get(wanted).map(|kind| kind.need) else { return false };
        if let Some((_, other)) = state.kinds.iter_mut().find(|(name, kind)| *name != wanted && kind.meaning == meaning)
        {
            other.need = other.need.max(need);
            return false;
        }
        if let Some(kind) = state.kinds.get_mut(wanted) {
            let mut earlier = std::mem::take(&mut kind.outcomes);
            for Collection { namespace, .. } in parts {
                kind.outcomes.insert(namespace.clone(), earlier.remove(namespace).unwrap_or(Outcome::Untried));
            }
            kind.meaning = meaning;
        }
        true
    }

    /// Has a kind's warning start with its topic, by which the answers about its objects find it.
    pub fn name(&self, wanted: &str, topic: String) {
        if let Some(kind) = self.state().kinds.get_mut(wanted).filter(|kind| kind.label != topic) {
            self.status.part(&std::mem::replace(&mut kind.label, topic), None);
        }
    }

    /// Says that the cluster has answered, and does not have this kind.
    pub fn lack(&self, wanted: &str) {
        if let Some(kind) = self.state().kinds.get_mut(wanted).filter(|kind| kind.meaning == Meaning::Unasked) {
            kind.meaning = Meaning::Unfound;
        }
    }

    /// Says that nothing more is to be recorded under this name.
    pub fn forget(&self, wanted: &str) {
        let mut state = self.state();
        if let Some(kind) = state.kinds.remove(wanted) {
            self.status.part(&kind.label, None);
            self.settle(&mut state);
        }
    }

    pub fn need(&self, wanted: &str) -> Option<Need> {
        self.state().kinds.get(wanted).map(|kind| kind.need)
    }

    /// Returns them once, as soon as the cluster has answered for each configured kind.
    pub fn take_meanings(&self) -> Option<Meanings> {
        let mut state = self.state();
        let mut meanings = Meanings::default();
        for (wanted, kind) in &state.kinds {
            match &kind.meaning {
                Meaning::Unasked => return None,
                Meaning::Unfound => meanings.unfound.push(wanted.clone()),
                Meaning::Found(collection) => meanings.found.push(collection.clone()),
            }
        }
        (!std::mem::replace(&mut state.are_meanings_taken, true)).then_some(meanings)
    }

    /// Says that a kind is being watched in a namespace or as a whole, or why it is not.
    pub fn report(&self, wanted: &str, namespace: Option<&str>, outcome: Outcome) {
        let mut state = self.state();
        let Some(kind) = state.kinds.get_mut(wanted) else { return };
        if namespace.is_none() {
            kind.outcomes.clear();
        }
        kind.outcomes.insert(namespace.map(str::to_owned), outcome);
        self.settle(&mut state);
    }

    /// A kind that the cluster refuses or lacks is a warning, while another is watched. One that
    /// cannot be reached interrupts the recording.
    fn settle(&self, state: &mut State) {
        let are_all_tried = !state.outcomes().any(|outcome| matches!(outcome, Outcome::Untried));
        let is_any_watched = state.outcomes().any(|outcome| matches!(outcome, Outcome::Watched));
        let failures = state.kinds.values().filter_map(|kind| Some((kind, kind.failure()?.0)));
        let fatal = failures.filter(|(kind, error)| kind.is_interrupted_by(error) || are_all_tried && !is_any_watched);
        let fatal = fatal.min_by_key(|(kind, _)| std::cmp::Reverse(kind.need)).map(|(_, error)| error);
        // Two spellings can have one label for a moment, and the one that fails must then be heard.
        let mut warnings = BTreeMap::new();
        for kind in state.kinds.values() {
            let failure = kind.failure().filter(|(error, _)| is_any_watched && !kind.is_interrupted_by(error));
            let warning = failure.map(|(error, is_optional)| if is_optional { optional(error) } else { error.clone() });
            let slot = warnings.entry(&kind.label).or_insert(None);
            *slot = slot.take().or(warning);
        }
        warnings.iter().for_each(|(label, warning)| self.status.part(label, warning.as_ref()));
        let is_following = (are_all_tried || state.is_following) && fatal.is_none();
        match fatal {
            Some(error) => self.status.interrupted(&self.cluster.login.address, error),
            None if is_following && !state.is_following => self.status.following(&self.cluster.login.address),
            None => {}
        }
        state.is_following = is_following;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// Marks a warning as one that does not make the status degraded.
pub fn optional(error: &Error) -> Error {
    Error::new(error.kind(), format!("{error}{OPTIONAL}"))
}
