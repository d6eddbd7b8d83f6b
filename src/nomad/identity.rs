//! Which object one of Nomad's events is about, and whether it ends that object.
//!
//! An event's type names the Raft command, and not the change. A removal carries the object as it was, so each
//! version of Nomad has its own signs of one.

use std::borrow::Cow;

use super::family::wrapped;
use crate::event::Event;
use crate::event::limits::NAME_BYTES;
use crate::event::names::{topics, types};

/// The topics whose objects have a namespace.
const NAMESPACED: [&str; 8] = [
    topics::JOB,
    topics::ALLOCATION,
    topics::EVALUATION,
    topics::DEPLOYMENT,
    topics::SERVICE,
    topics::CSI_VOLUME,
    topics::HOST_VOLUME,
    topics::VARIABLE,
];

/// The deletion of a host volume has its id only as its first filter key.
pub fn key(event: &Event) -> &str {
    let is_missing = event.key.is_empty() && event.topic == topics::HOST_VOLUME;
    event.keys().nth(usize::from(is_missing)).unwrap_or_default()
}

/// Nomad's Go client drops an event's namespace, so what it writes has that only in the payload.
pub fn namespace(event: &Event) -> &str {
    let is_missing = event.namespace.is_empty() && NAMESPACED.contains(&event.topic.as_str());
    match is_missing.then(|| wrapped(event)?.get("Namespace")?.as_str()).flatten() {
        // Nomad allows nothing in a namespace's name that JSON would escape.
        Some(Cow::Borrowed(name)) if name.len() <= NAME_BYTES => name,
        _ => &event.namespace,
    }
}

pub fn is_removal(event: &Event) -> bool {
    let flag = || event.payload.json().get("Deleted").map(|flag| flag.text() == "true");
    let is_named = event.kind.strip_prefix(&event.topic).is_some_and(|verb| {
        matches!(verb, "Deleted" | "Deregistration") || event.kind == types::CSI_VOLUME_DEREGISTERED
    });
    is_named
        || match event.topic.as_str() {
            topics::JOB => flag().unwrap_or_else(|| is_unflagged_purge(event)),
            topics::VARIABLE => flag() == Some(true),
            // Only its own command writes a service. From 1.10.4, those that end an allocation remove its services.
            topics::SERVICE => {
                matches!(event.kind.as_str(), types::PLAN_RESULT | types::ALLOCATION_UPDATED)
                    && wrapped(event).is_some()
            }
            _ => false,
        }
}

/// Whether the command stops, purges or collects jobs.
pub fn is_deregistration(event: &Event) -> bool {
    matches!(event.kind.as_str(), types::JOB_DEREGISTERED | types::JOB_BATCH_DEREGISTERED)
}

/// From 1.7.5 to 1.11.2, a purge and a stop have the same type. A stop writes the job, which so has `Stop` and the
/// event's index.
fn is_unflagged_purge(event: &Event) -> bool {
    let Some(job) = is_deregistration(event).then(|| wrapped(event)).flatten() else { return false };
    let modify_index = job.get("ModifyIndex").and_then(|index| index.text().parse::<u64>().ok());
    job.get("Stop").is_some_and(|stop| stop.text() == "false") || modify_index.is_some_and(|index| index < event.index)
}
