//! Which program has written a version, by its `managedFields`. An entry's time moves when its program sets a field,
//! but not when it only removes one, and the entry for `scale` has no time at all.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::history::observation::Case;
use crate::json::Json;
use crate::kubernetes::object::{Time, moment, parse};
use crate::views::key_part;

/// The API server keeps no more for updates.
const MAX_ENTRIES: usize = 20;
/// How old an entry may be when its version is recorded at once. Its time is cut to the second.
const FRESH: TimeDelta = TimeDelta::seconds(5);
const VERY_FRESH: TimeDelta = TimeDelta::seconds(2);

/// The programs of the control plane, as their user agents and their entries name them.
const CONTROL_PLANE: [&str; 5] =
    ["kube-controller-manager", "kube-scheduler", "kubelet", "kube-apiserver", "cloud-controller-manager"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub manager: String,
    subresource: String,
    #[serde(deserialize_with = "moment")]
    pub time: Time,
}

pub fn is_control_plane(program: &str) -> bool {
    CONTROL_PLANE.contains(&program)
}

/// Those that may stand for more than a status.
pub fn entries(object: Json<'_>) -> Vec<Entry> {
    let all = object.get("metadata").and_then(|it| it.get("managedFields")).into_iter().flat_map(Json::elements);
    let entries = all.filter_map(|entry| parse::<Entry>(entry.text()).ok());
    let entries = entries.filter(|it| it.subresource != "status" && !it.manager.is_empty());
    entries
        .take(MAX_ENTRIES)
        .map(|it| Entry { manager: key_part(&it.manager), subresource: key_part(&it.subresource), ..it })
        .collect()
}

/// The one that has created the object.
pub fn creator(entries: &[Entry], created: Time) -> Option<&Entry> {
    only(
        entries
            .iter()
            .filter(|it| it.time.zip(created).is_some_and(|(time, created)| time - created <= TimeDelta::seconds(1))),
    )
}

/// The one that has made the case's edits. `before` are the entries as of the earlier fields.
pub fn writer<'e>(entries: &'e [Entry], before: &[Entry], case: &Case<'_>, is_late: bool) -> Option<&'e Entry> {
    let only_removes = case.edits.iter().all(|edit| edit.after.json().text() == "null");
    let is_timely = |time: DateTime<Utc>| match (is_late, only_removes) {
        (true, _) => !only_removes,
        (false, true) => case.time - time <= VERY_FRESH,
        (false, false) => case.time - time <= FRESH,
    };
    let fresh = entries.iter().filter(|it| !before.contains(it) && it.time.is_some_and(is_timely));
    // Whoever sets the replicas in another way takes them from that entry, which then goes.
    let scaler = || only(entries.iter().filter(|it| it.subresource == "scale"));
    match case.edits.iter().any(|edit| edit.path == "spec.replicas").then(scaler).flatten() {
        Some(scaler) => (case.edits.len() == 1).then_some(scaler),
        None => only(fresh),
    }
}

fn only<'e>(mut entries: impl Iterator<Item = &'e Entry>) -> Option<&'e Entry> {
    entries.next().filter(|_| entries.next().is_none())
}
