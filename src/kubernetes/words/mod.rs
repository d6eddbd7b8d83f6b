//! Words for objects in Kubernetes's style. An object says how it stands, and not what has changed, so its words do
//! too: an earlier crash is how a container "last ended".

mod details;

use chrono::DateTime;

pub use self::details::details;
use super::columns::{self, Cell, Column};
use super::object::Object;
use super::occurrence::Occurrence;
use super::status;
use crate::api::description::{ComputedStatus, Phase};
use crate::api::resource::kind_of;
use crate::api::timeline::{Tone, Words};
use crate::event::Event;
use crate::history::words::{counted, joined};
use crate::json::Json;

pub const BOOKKEEPING_FIELDS: &[&str] = &[
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.managedFields*",
    "metadata.annotations.control-plane.alpha.kubernetes.io/leader",
    "metadata.annotations.endpoints.kubernetes.io/last-change-trigger-time",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
    "spec.renewTime",
    "status.observedGeneration",
    "status.conditions[*].observedGeneration",
    "status.conditions[*].lastHeartbeatTime",
    "status.conditions[*].lastProbeTime",
    "status.conditions[*].lastTransitionTime",
    "status.conditions[*].lastUpdateTime",
    // An Event's, which also has a count.
    "lastTimestamp",
    "deprecatedLastTimestamp",
    "series.lastObservedTime",
];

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
        let tone = if it.r#type == "Warning" { Tone::Warning } else { Tone::Plain };
        return Some(Words::new(&it.involved_object.name, report(&it), tone));
    }
    let ComputedStatus { status: phase, kubectl, .. } = ComputedStatus::of(&object, DateTime::UNIX_EPOCH);
    let cause = status::cause(&object);
    let own = kubectl.get(columns::STATUS).map_or("", String::as_str);
    let tone = match phase {
        Phase::Error => Tone::Bad,
        _ if object.kind == "Node" && own.starts_with("NotReady") => Tone::Bad,
        Phase::Blocked => Tone::Warning,
        _ if own.ends_with("SchedulingDisabled") => Tone::Warning,
        Phase::Waiting if status::replicas(&object).is_some() && !cause.is_empty() => Tone::Warning,
        Phase::Running if cause.is_empty() => Tone::Good,
        _ => Tone::Plain,
    };
    let state = match phrase(columns::of(&object)) {
        phrase if !phrase.is_empty() => phrase,
        _ if phase == Phase::Error || cause.is_empty() && !matches!(phase, Phase::Active | Phase::Unknown) => {
            phase.to_string()
        }
        _ => String::new(),
    };
    Some(Words::new(&event.key, joined([&done, &state, if cause == own { "" } else { &cause }]), tone))
}

/// What an Event reports, or another object's status. Returns `None` for a value in another style.
pub fn summarize_object(value: Json<'_>) -> Option<String> {
    let object = value.get("apiVersion").and_then(|_| Object::read(value).ok())?;
    if object.is_event() {
        let it = Occurrence::read(value);
        return Some(format!("{}: {}", it.involved_object.name, report(&it)));
    }
    let ComputedStatus { status, message, kubectl, .. } = ComputedStatus::of(&object, DateTime::UNIX_EPOCH);
    let own = kubectl.get("Status").filter(|_| status == Phase::Unknown);
    Some(joined([own.unwrap_or(&status.to_string()), &message]))
}

/// Such as "Pod warning BackOff (5 times), Back-off restarting failed container".
fn report(it: &Occurrence) -> String {
    let warning = if it.r#type == "Warning" { "warning " } else { "" };
    let repeats = if it.count() > 1 { format!(" ({} times)", it.count()) } else { String::new() };
    joined([format!("{} {warning}{}{repeats}", it.involved_object.kind, it.reason).trim(), &it.message])
}

/// The columns that say how an object is doing, such as "CrashLoopBackOff, 1/2 ready, 9 restarts".
fn phrase(mut columns: Vec<Column>) -> String {
    columns.sort_by_key(|(name, _)| *name != columns::STATUS);
    let parts = columns.into_iter().filter_map(|column| match column {
        (columns::STATUS, Cell::Text(word)) => Some(word).filter(|word| !word.is_empty()),
        (columns::RESTARTS, Cell::Count(count)) => (count > 0).then(|| counted(count, "restart")),
        (columns::SUSPEND, Cell::Flag(true)) => Some("suspended".to_owned()),
        (name, cell @ (Cell::Count(_) | Cell::Ratio(..))) => Some(format!("{cell} {}", name.to_lowercase())),
        (_, Cell::Text(_) | Cell::Flag(_)) => None,
    });
    parts.collect::<Vec<_>>().join(", ")
}
