//! What Nomad's events mean. The family also takes the events of every producer that has no family of its own.

use super::{identity, secrets, words};
use crate::api::resource::change::ChangeKind;
use crate::api::state::family_names;
use crate::api::status::SourceStatus;
use crate::api::timeline::Words;
use crate::event::Event;
use crate::event::names::topics;
use crate::event::notices::{ConfigChange, MEMBER, OBSERVED, RECONCILE, VANISHED};
use crate::event::source::SourceKind;
use crate::history::family::{Describer, Family, Intake, StandardTopic};
use crate::history::observation::Observation;
use crate::history::recover::Recoverer;
use crate::json::payload::Payload;
use crate::json::{Json, Kind};
use crate::secrets::SecretPath;
use crate::views::Logged;

pub const NAME: &str = family_names::PLAIN;

/// Each heading with its field. An object has those that apply to it.
const WIDE_COLUMNS: [(&str, &str); 8] = [
    ("Job", "JobID"),
    ("Group", "TaskGroup"),
    ("Node", "NodeName"),
    ("Type", "Type"),
    ("Parent", "ParentID"),
    ("Datacenter", "Datacenter"),
    ("Pool", "NodePool"),
    ("Address", "HTTPAddr"),
];

/// Nomad's family. It owns every event, so it must be the last of a list.
pub struct Nomad;

impl Family for Nomad {
    fn name(&self) -> &'static str {
        NAME
    }

    fn owns(&self, _: &Event) -> bool {
        true
    }

    /// What annals found by asking the cluster has its object's topic in its type, as in `JobObserved`.
    fn topic<'e>(&self, event: &'e Event) -> &'e str {
        let found = || event.kind.strip_suffix(OBSERVED).or(event.kind.strip_suffix(VANISHED));
        (event.topic == RECONCILE).then(found).flatten().unwrap_or(&event.topic)
    }

    fn namespace<'e>(&self, event: &'e Event) -> &'e str {
        identity::namespace(event)
    }

    fn key<'e>(&self, event: &'e Event) -> &'e str {
        identity::key(event)
    }

    /// For a variable, and for other producers than Nomad, the object is the whole payload.
    fn object<'e>(&self, event: &'e Event) -> Json<'e> {
        let after = || (event.topic == topics::OPERATOR).then(|| event.payload.json().get("After"))?;
        wrapped(event).filter(|_| event.topic != topics::VARIABLE).or_else(after).unwrap_or(event.payload.json())
    }

    fn object_before(&self, event: &Event) -> Option<Payload> {
        ConfigChange::of(event).map(|change| change.before)
    }

    fn is_deletion(&self, event: &Event) -> bool {
        match event.topic.as_str() {
            _ if let Some(change) = ChangeKind::of(event) => change == ChangeKind::Deleted,
            RECONCILE => event.kind.ends_with(VANISHED),
            MEMBER => event.payload.json().get("After").is_some_and(|after| after.kind() == Kind::Null),
            _ => identity::is_removal(event),
        }
    }

    /// Before 1.7.5, Nomad sends only an evaluation when a job is purged or collected. A job that is only
    /// stopped has an event of its own at the same index.
    fn implied_deletion<'e>(&self, event: &'e Event) -> Option<(&'static str, &'e str)> {
        let job =
            event.keys().nth(1).filter(|_| event.topic == topics::EVALUATION && identity::is_deregistration(event))?;
        Some((topics::JOB, job))
    }

    fn ends_are_seen(&self) -> &'static str {
        "kind = 'nomad' AND topic IN ('Job', 'Node', 'Allocation', 'Operator')"
    }

    fn intake(&self, source: &SourceStatus, topic: &str) -> Option<Intake> {
        (source.kind == SourceKind::Nomad).then(|| super::intake::of(&source.kinds, topic))
    }

    fn standard_topics(&self) -> &'static [StandardTopic] {
        &[
            (topics::ALLOCATION, &["alloc", "allocs"]),
            (topics::CSI_PLUGIN, &[]),
            (topics::CSI_VOLUME, &[]),
            (topics::DEPLOYMENT, &[]),
            (topics::EVALUATION, &["eval", "evals"]),
            (topics::HOST_VOLUME, &[]),
            (topics::JOB, &[]),
            (topics::NODE, &[]),
            (topics::NODE_POOL, &[]),
            (topics::SERVICE, &[]),
            (topics::VARIABLE, &["var", "vars"]),
        ]
    }

    fn counts_changes(&self, object: Json<'_>) -> bool {
        object.get("ModifyIndex").is_some()
    }

    fn bookkeeping_fields(&self) -> &'static [&'static str] {
        words::BOOKKEEPING_FIELDS
    }

    /// Those of a task's events, and of a node's.
    fn message_fields(&self) -> &'static [&'static str] {
        &["DisplayMessage", "Message"]
    }

    fn projection(&self) -> Option<&'static str> {
        Some(super::views::NAME)
    }

    fn related_sql(&self) -> Option<&'static str> {
        Some(include_str!("related.sql"))
    }

    /// Nomad's command line shows only the first eight digits of these objects' ids.
    fn has_short_ids(&self, topic: &str) -> bool {
        matches!(topic, topics::ALLOCATION | topics::DEPLOYMENT | topics::EVALUATION | topics::NODE)
    }

    fn names_sql(&self, topic: &str) -> Option<&'static str> {
        (topic == topics::NODE).then_some("SELECT name, id AS key FROM annals.projected_nodes")
    }

    fn secret_paths(&self) -> Vec<SecretPath> {
        secrets::paths()
    }

    fn words(&self, event: &Event) -> Option<Words> {
        words::words(event)
    }

    fn summarize_object(&self, object: Json<'_>, key: &str) -> Option<String> {
        words::summarize_object(object, key)
    }

    fn wide_columns(&self, object: Json<'_>) -> Vec<(String, String)> {
        let column = |(name, field): (&str, &str)| Some((name.to_owned(), object.get(field)?.as_str()?.into_owned()));
        let is_nomads = object.get("CreateIndex").is_some();
        WIDE_COLUMNS.into_iter().filter(|_| is_nomads).filter_map(column).collect()
    }

    fn workload_topics(&self) -> &'static [&'static str] {
        &[topics::ALLOCATION, topics::DEPLOYMENT, topics::JOB]
    }

    fn may_observe(&self, event: &Event) -> bool {
        super::changes::may_observe(event)
    }

    fn observe(&self, at: Logged<'_>) -> Observation {
        super::changes::observe(at)
    }

    fn describer(&self) -> Option<&dyn Describer> {
        Some(self)
    }

    fn recoverer(&self) -> Option<&dyn Recoverer> {
        Some(self)
    }
}

/// The object in one of Nomad's payloads. It stands under its topic's name, or under the end of that name:
/// a `CSIVolume` is under `Volume`. Of a variable there is only its `Metadata`. Returns `None` for a payload of
/// another shape.
pub fn wrapped(event: &Event) -> Option<Json<'_>> {
    let topic = if event.topic == topics::VARIABLE { "Metadata" } else { Nomad.topic(event) };
    let is_it = |name: &str, value: Json<'_>| {
        value.kind() == Kind::Object && name.starts_with(char::is_uppercase) && topic.ends_with(name)
    };
    event.payload.json().members().find_map(|(name, value)| is_it(&name, value).then_some(value))
}
