//! Makes one status of a source from those of its kinds.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Cluster;
use crate::error::Result;
use crate::leader::recorder::status::RecorderStatus;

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
    is_following: bool,
}

impl<'a> Health<'a> {
    pub fn new(cluster: &'a Cluster, status: &'a RecorderStatus<'a>) -> Self {
        Self { cluster, status, state: Mutex::default() }
    }

    /// False if the collection is recorded under another spelling. The caller must then say no more.
    pub fn claim(&self, wanted: &str, collection: String) -> bool {
        let mut state = self.state();
        let is_own = state.claims.entry(collection).or_insert_with(|| wanted.to_owned()) == wanted;
        if !is_own {
            state.repeats += 1;
            state.outcomes.remove(wanted);
            self.status.part(wanted, None);
            self.settle(&mut state);
        }
        is_own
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
            self.status.part(kind, outcome.as_ref().err().filter(|error| is_any_watched && !error.is_retryable()));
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
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
