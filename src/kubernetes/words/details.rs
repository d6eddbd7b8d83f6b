//! What `annals describe` prints above an object's status.

use std::collections::HashSet;

use crate::api::state::Version;
use crate::event::time::seconds;
use crate::history::words::{counted, joined};
use crate::kubernetes::columns;
use crate::kubernetes::object::{Container, ContainerState, Halt, Object};

/// The headings and values. A heading may repeat.
pub fn details(version: &Version, object: &Object) -> Vec<(&'static str, String)> {
    let Object { api_version, kind, metadata, spec, status } = object;
    let labels: Vec<_> = metadata.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let owners: Vec<_> = metadata.owner_references.iter().map(|it| format!("{} {}", it.kind, it.name)).collect();
    let kind = if kind.is_empty() { &version.name.topic } else { kind };
    let mut details = vec![
        ("Kind", format!("{kind} ({api_version})")),
        ("Name", metadata.name.clone()),
        ("Namespace", metadata.namespace.clone()),
        ("Source", version.name.source.clone()),
        ("Labels", labels.join(", ")),
        ("Owners", owners.join(", ")),
        ("Node", spec.node_name.clone().unwrap_or_default()),
        ("Created", metadata.creation_timestamp.map(seconds).unwrap_or_default()),
        ("Version", format!("{}, of {} @{}", metadata.resource_version, seconds(version.time), version.position)),
    ];
    let sidecars: HashSet<&str> = object.sidecars().collect();
    let inits = status.init_container_statuses.iter();
    let inits = inits.map(|it| (if sidecars.contains(it.name.as_str()) { "Sidecar" } else { "Init" }, it));
    for (heading, it) in inits.chain(status.container_statuses.iter().map(|it| ("Container", it))) {
        details.push((heading, container(it)));
        details.extend(it.last_state.terminated.as_ref().map(|end| ("", format!("last {}", ending(end)))));
    }
    let cells = columns::of(object).into_iter().map(|(name, cell)| format!("{} {cell}", name.to_uppercase()));
    details.push(("kubectl", cells.collect::<Vec<_>>().join("  ")));
    details
}

fn container(Container { name, restart_count, ready, state, .. }: &Container) -> String {
    let state = match state {
        ContainerState { terminated: Some(end), .. } => ending(end),
        ContainerState { waiting: Some(it), .. } => joined(["waiting", &it.reason, &it.message]),
        ContainerState { running: Some(it), .. } => {
            let since = it.started_at.map(|time| format!(" since {}", seconds(time))).unwrap_or_default();
            format!("running{since}, {}", if *ready { "ready" } else { "not ready" })
        }
        _ => String::new(),
    };
    format!("{name}: {}", joined([&counted(i64::from(*restart_count), "restart"), &state]))
}

fn ending(end: &Halt) -> String {
    let when = end.finished_at.map(|time| format!(" at {}", seconds(time))).unwrap_or_default();
    format!("terminated{when}: {}", joined([&end.outcome(), &end.message]))
}
