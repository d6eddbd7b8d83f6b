//! Makes one status of a source from those of its kinds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

use super::Cluster;
use crate::error::Result;
use crate::leader::recorder::status::RecorderStatus;
use crate::mutex::lock;

pub struct Health<'a> {
    cluster: &'a Cluster,
    status: &'a RecorderStatus<'a>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How each kind's last attempt went, by its configured name.
    outcomes: BTreeMap<String, Result<()>>,
    /// The configured name under which each collection is recorded.
    claims: BTreeMap<String, String>,
    /// The configured names that turned out to be another's.
    repeats: usize,
    /// The configured names for which the cluster has given no collection.
    unfound: BTreeSet<String>,
    /// The topic that each configured name is known to mean.
    topics: BTreeMap<String, String>,
    are_meanings_taken: bool,
    is_following: bool,
}

/// What the configured kinds have turned out to be.
pub struct Meanings {
    /// The names of collections.
    pub found: Vec<String>,
    /// The configured names that the cluster does not know.
    pub unfound: Vec<String>,
}

impl State {
    fn label<'s>(&'s self, wanted: &'s str) -> &'s str {
        self.topics.get(wanted).map_or(wanted, String::as_str)
    }
}

impl<'a> Health<'a> {
    pub fn new(cluster: &'a Cluster, status: &'a RecorderStatus<'a>) -> Self {
        Self { cluster, status, state: Mutex::default() }
    }

    /// False if the collection is recorded under another spelling. The caller must then say no more.
    pub fn claim(&self, wanted: &str, collection: String) -> bool {
        let mut state = self.state();
        state.unfound.remove(wanted);
        let is_own = state.claims.entry(collection).or_insert_with(|| wanted.to_owned()) == wanted;
        if !is_own {
            state.repeats += 1;
            state.outcomes.remove(wanted);
            self.status.part(state.label(wanted), None);
            self.settle(&mut state);
        }
        is_own
    }

    /// Has a kind's warning start with its topic, by which the answers about its objects find it.
    pub fn name(&self, wanted: &str, topic: String) {
        let mut state = self.state();
        if state.label(wanted) != topic {
            self.status.part(state.label(wanted), None);
            state.topics.insert(wanted.to_owned(), topic);
        }
    }

    /// Says that the cluster has answered, and does not have this kind.
    pub fn lack(&self, wanted: &str) {
        self.state().unfound.insert(wanted.to_owned());
    }

    /// Returns them once, as soon as the cluster has answered for each configured kind.
    pub fn take_meanings(&self) -> Option<Meanings> {
        let mut state = self.state();
        let answered = BTreeSet::from_iter(state.claims.values().chain(&state.unfound)).len() + state.repeats;
        if answered < self.cluster.kinds.len() || std::mem::replace(&mut state.are_meanings_taken, true) {
            return None;
        }
        let found = state.claims.keys().cloned().collect();
        Some(Meanings { found, unfound: state.unfound.iter().cloned().collect() })
    }

    /// Says that a kind is being watched, or why it is not.
    pub fn report(&self, wanted: &str, outcome: Result<()>) {
        let mut state = self.state();
        state.outcomes.insert(wanted.to_owned(), outcome);
        self.settle(&mut state);
    }

    /// A kind that the cluster refuses or lacks is a warning, while another is watched. One that
    /// cannot be reached interrupts the recording.
    fn settle(&self, state: &mut State) {
        let errors = || state.outcomes.values().filter_map(|outcome| outcome.as_ref().err());
        let are_all_tried = state.outcomes.len() + state.repeats == self.cluster.kinds.len();
        let is_any_watched = state.outcomes.values().any(Result::is_ok);
        let fatal = errors().find(|error| error.is_retryable() || are_all_tried && !is_any_watched);
        for (kind, outcome) in &state.outcomes {
            let warning = outcome.as_ref().err().filter(|error| is_any_watched && !error.is_retryable());
            self.status.part(state.label(kind), warning);
        }
        let is_following = are_all_tried && fatal.is_none();
        match fatal {
            Some(error) => self.status.interrupted(&self.cluster.address, error),
            None if is_following && !state.is_following => self.status.following(&self.cluster.address),
            None => {}
        }
        state.is_following = is_following;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
