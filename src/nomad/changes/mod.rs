//! What Nomad's events say of changes and of trouble. annals's own ACLs and configuration have the same events.

mod jobs;
mod nodes;
mod settings;
mod work;

use serde::de::DeserializeOwned;

use super::family::{NAME, Nomad, wrapped};
use crate::event::Event;
use crate::event::names::topics;
use crate::event::notices::RECONCILE;
use crate::history::family::Family;
use crate::history::observation::{Observation, Ref};
use crate::json::payload::Payload;
use crate::json::{Json, encoded};
use crate::views::Logged;

/// Who reports what could not be placed.
const SCHEDULER: &str = "scheduler";

/// One event, as all the rules need it.
struct Sighting<'a> {
    at: Logged<'a>,
    name: Ref,
    /// Absent in the event of some deletions.
    object: Option<Json<'a>>,
    is_deletion: bool,
    /// Whether annals has found it by asking, so that it may be old.
    is_found: bool,
}

pub fn may_observe(event: &Event) -> bool {
    let topic = Nomad.topic(event);
    [topics::JOB, topics::ALLOCATION, topics::DEPLOYMENT, topics::EVALUATION, topics::NODE].contains(&topic)
        || settings::TOPICS.contains(&topic)
}

pub fn observe(at: Logged<'_>) -> Observation {
    let event = at.event;
    let name = Ref::new(NAME, Nomad.topic(event), Nomad.namespace(event), Nomad.key(event));
    let is_found = event.topic == RECONCILE;
    let sighting = Sighting { at, name, object: wrapped(event), is_deletion: Nomad.is_deletion(event), is_found };
    // Other producers may use the same topics.
    let is_nomads = sighting.object.is_some_and(|it| Nomad.counts_changes(it)) || is_found && sighting.is_deletion;
    let observation = match &*sighting.name.topic {
        topics::ACL_TOKEN if sighting.name.key.is_empty() => settings::token_names(event),
        _ if sighting.name.key.is_empty() => None,
        topic if settings::TOPICS.contains(&topic) => settings::observe(&sighting),
        _ if !is_nomads => None,
        topics::JOB => jobs::observe(&sighting),
        topics::ALLOCATION => work::allocation(&sighting),
        topics::DEPLOYMENT => work::deployment(&sighting),
        topics::EVALUATION => work::evaluation(&sighting),
        _ => nodes::observe(&sighting),
    };
    observation.unwrap_or_default()
}

impl Sighting<'_> {
    /// Returns `None` if the event has an object of another shape, and the default if it has none.
    fn read<T: DeserializeOwned + Default>(&self) -> Option<T> {
        self.object.map_or_else(|| Some(T::default()), |object| serde_json::from_str(object.text()).ok())
    }

    /// The members of its object that pass the test. Returns `None` for a deletion.
    fn fields(&self, is_asked: impl Fn(&str) -> bool) -> Option<Payload> {
        self.object.filter(|_| !self.is_deletion).map(|object| only(object, is_asked))
    }

    fn job(&self, id: &str) -> Ref {
        Ref::new(NAME, topics::JOB, &self.name.namespace, id)
    }
}

fn only(object: Json<'_>, is_kept: impl Fn(&str) -> bool) -> Payload {
    let members = object.members().filter(|(name, _)| is_kept(name)).map(|(name, value)| (name, value.text()));
    Payload::from_stored(encoded::object_text(members)).expect("it is made of JSON")
}
