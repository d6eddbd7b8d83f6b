//! Which object an event is about, and what it says of it.

use super::event::Event;
use super::json::{Json, Kind};
use super::nomad::{topics, types};
use super::notices::{MEMBER, OBSERVED, RECONCILE, VANISHED};

/// The object's topic, which is the event's own unless annals found the object by asking.
pub fn topic(event: &Event) -> &str {
    let found = || event.kind.strip_suffix(OBSERVED).or(event.kind.strip_suffix(VANISHED));
    (event.topic == RECONCILE).then(found).flatten().unwrap_or(&event.topic)
}

/// The object in a payload of Nomad's, which stands under its topic's name or the end of that.
pub fn wrapped(event: &Event) -> Option<Json<'_>> {
    let topic = topic(event);
    let is_it = |name: &str, value: Json<'_>| {
        value.kind() == Kind::Object && name.starts_with(char::is_uppercase) && topic.ends_with(name)
    };
    event.payload.json().members().find_map(|(name, value)| is_it(&name, value).then_some(value))
}

/// The object as the event left it. For other producers than Nomad, that is the whole payload.
pub fn object(event: &Event) -> Json<'_> {
    let after = || (event.topic == topics::OPERATOR).then(|| event.payload.json().get("After"))?;
    wrapped(event).or_else(after).unwrap_or(event.payload.json())
}

/// Whether the object is gone. A job that is deregistered has only stopped, unless Nomad says more.
pub fn is_deletion(event: &Event) -> bool {
    let flagged = || event.payload.json().get("Deleted").is_some_and(|flag| flag.text() == "true");
    match event.topic.as_str() {
        RECONCILE => event.kind.ends_with(VANISHED),
        MEMBER => event.payload.json().get("After").is_some_and(|after| after.kind() == Kind::Null),
        topics::JOB | topics::VARIABLE if flagged() => true,
        // The type names the command, which may have touched objects of other topics too.
        topic => event.kind.strip_prefix(topic).map_or(event.kind == "Deleted", |verb| {
            matches!(verb, "Deleted" | "Deregistration") || event.kind == types::CSI_VOLUME_DEREGISTERED
        }),
    }
}

/// The job that this evaluation is the last word of. Before 1.11.3, Nomad sends nothing else when a
/// job is purged or collected. A job that is only stopped has an event of its own at the same index.
pub fn deregistered_job(event: &Event) -> Option<&str> {
    let deregisters = matches!(event.kind.as_str(), types::JOB_DEREGISTERED | types::JOB_BATCH_DEREGISTERED);
    event.keys().nth(1).filter(|_| event.topic == topics::EVALUATION && deregisters)
}
