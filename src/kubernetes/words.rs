//! Words for objects in Kubernetes's style.

use chrono::DateTime;

use super::object::Object;
use super::occurrence::Occurrence;
use crate::api::description::{ComputedStatus, Phase};
use crate::api::resource::kind_of;
use crate::api::state::Version;
use crate::api::timeline::{Tone, Words};
use crate::event::Event;
use crate::event::time::seconds;
use crate::history::words::joined;
use crate::json::Json;

/// The event as a sentence. Returns `None` if its payload is not in Kubernetes's style.
pub fn words(event: &Event, is_deletion: bool) -> Option<Words> {
    let json = event.payload.json();
    let object = Object::read(json).ok()?;
    let done = format!("{} {}", kind_of(json).unwrap_or(&event.topic), event.kind.to_lowercase());
    if is_deletion {
        return Some(Words::new(&event.key, done, Tone::Plain));
    }
    if object.is_event() {
        let it = Occurrence::read(json);
        let repeats = if it.count() > 1 { format!(" ({} times)", it.count()) } else { String::new() };
        let text = format!("{} {}{repeats}", it.involved_object.kind, joined([&it.reason, &it.message]));
        let tone = if it.r#type == "Warning" { Tone::Warning } else { Tone::Plain };
        return Some(Words::new(&it.involved_object.name, text.trim(), tone));
    }
    let ComputedStatus { status, message, .. } = ComputedStatus::of(&object, DateTime::UNIX_EPOCH);
    let (state, tone) = match status {
        Phase::Error => (status.to_string(), Tone::Bad),
        Phase::Blocked => (status.to_string(), Tone::Warning),
        Phase::Running => (status.to_string(), Tone::Good),
        Phase::Active | Phase::Unknown => (String::new(), Tone::Plain),
        _ => (if message.is_empty() { status.to_string() } else { String::new() }, Tone::Plain),
    };
    Some(Words::new(&event.key, joined([&done, &state, &message]), tone))
}

/// What an Event reports, or another object's status. Returns `None` for a value in another style.
pub fn summarize_object(value: Json<'_>) -> Option<String> {
    let object = value.get("apiVersion").and_then(|_| Object::read(value).ok())?;
    if object.is_event() {
        let it = Occurrence::read(value);
        let repeats = if it.count() > 1 { format!(" x{}", it.count()) } else { String::new() };
        return Some(format!("{} {}{repeats}, {}: {}", it.r#type, it.reason, it.involved_object.kind, it.message));
    }
    let ComputedStatus { status, message, .. } = ComputedStatus::of(&object, DateTime::UNIX_EPOCH);
    Some(if message.is_empty() { status.to_string() } else { format!("{status}, {message}") })
}

/// The headings and values that `annals describe` starts with.
pub fn details(version: &Version, Object { api_version, metadata, spec, .. }: Object) -> Vec<(&'static str, String)> {
    let labels: Vec<_> = metadata.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let owners: Vec<_> = metadata.owner_references.iter().map(|it| format!("{} {}", it.kind, it.name)).collect();
    vec![
        ("Kind", format!("{} ({api_version})", version.name.topic)),
        ("Name", metadata.name),
        ("Namespace", metadata.namespace),
        ("Source", version.name.source.clone()),
        ("Labels", labels.join(", ")),
        ("Owners", owners.join(", ")),
        ("Node", spec.node_name.unwrap_or_default()),
        ("Created", metadata.creation_timestamp.map(seconds).unwrap_or_default()),
        ("Version", format!("{}, of {} @{}", metadata.resource_version, seconds(version.time), version.position)),
    ]
}
