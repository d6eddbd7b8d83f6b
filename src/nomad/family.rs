//! What Nomad's events mean. The family also takes the events of every producer that has no family of its own.

use super::{secrets, words};
use crate::api::resource::change::ChangeKind;
use crate::api::state::family_names;
use crate::api::timeline::Words;
use crate::event::Event;
use crate::event::names::{topics, types};
use crate::event::notices::{ConfigChange, MEMBER, OBSERVED, RECONCILE, VANISHED};
use crate::history::family::Family;
use crate::json::payload::Payload;
use crate::json::{Json, Kind};
use crate::secrets::SecretPath;

pub const NAME: &str = family_names::PLAIN;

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

    /// For other producers than Nomad, the object is the whole payload.
    fn object<'e>(&self, event: &'e Event) -> Json<'e> {
        let after = || (event.topic == topics::OPERATOR).then(|| event.payload.json().get("After"))?;
        wrapped(event).or_else(after).unwrap_or(event.payload.json())
    }

    fn object_before(&self, event: &Event) -> Option<Payload> {
        ConfigChange::of(event).map(|change| change.before)
    }

    /// A job that is deregistered has only stopped, unless Nomad also flags it as deleted.
    fn is_deletion(&self, event: &Event) -> bool {
        let flagged = || event.payload.json().get("Deleted").is_some_and(|flag| flag.text() == "true");
        match event.topic.as_str() {
            _ if let Some(change) = ChangeKind::of(event) => change == ChangeKind::Deleted,
            RECONCILE => event.kind.ends_with(VANISHED),
            MEMBER => event.payload.json().get("After").is_some_and(|after| after.kind() == Kind::Null),
            topics::JOB | topics::VARIABLE if flagged() => true,
            // The type names the command, which may have touched objects of other topics too.
            topic => event.kind.strip_prefix(topic).is_some_and(|verb| {
                matches!(verb, "Deleted" | "Deregistration") || event.kind == types::CSI_VOLUME_DEREGISTERED
            }),
        }
    }

    /// Before 1.11.3, Nomad sends only an evaluation when a job is purged or collected. A job that is only
    /// stopped has an event of its own at the same index.
    fn implied_deletion<'e>(&self, event: &'e Event) -> Option<(&'static str, &'e str)> {
        let deregisters = matches!(event.kind.as_str(), types::JOB_DEREGISTERED | types::JOB_BATCH_DEREGISTERED);
        let job = event.keys().nth(1).filter(|_| event.topic == topics::EVALUATION && deregisters)?;
        Some((topics::JOB, job))
    }

    fn ends_are_seen(&self) -> &'static str {
        "kind = 'nomad' AND topic IN ('Job', 'Node', 'Allocation', 'Operator')"
    }

    fn counts_changes(&self, object: Json<'_>) -> bool {
        object.get("ModifyIndex").is_some()
    }

    fn bookkeeping_fields(&self) -> &'static [&'static str] {
        &["ModifyIndex", "ModifyTime", "SubmitTime"]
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

    fn summarize_event(&self, event: &Event) -> Option<String> {
        words::summarize_event(event)
    }

    fn summarize_object(&self, object: Json<'_>, key: &str) -> Option<String> {
        words::summarize_object(object, key)
    }
}

/// The object in one of Nomad's payloads. It stands under its topic's name, or under the end of that name:
/// a `CSIVolume` is under `Volume`. Returns `None` for a payload of another shape.
pub fn wrapped(event: &Event) -> Option<Json<'_>> {
    let topic = Nomad.topic(event);
    let is_it = |name: &str, value: Json<'_>| {
        value.kind() == Kind::Object && name.starts_with(char::is_uppercase) && topic.ends_with(name)
    };
    event.payload.json().members().find_map(|(name, value)| is_it(&name, value).then_some(value))
}
