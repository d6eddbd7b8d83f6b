//! The columns that `kubectl get` prints for an object, apart from its name and those that depend on the present time.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use super::group;
use super::object::{Container, Halt, Object, Time};

pub const STATUS: &str = "Status";
pub const READY: &str = "Ready";
pub const RESTARTS: &str = "Restarts";
pub const SUSPEND: &str = "Suspend";

/// The waiting reason of a container whose turn has not come.
const POD_INITIALIZING: &str = "PodInitializing";
const COMPLETED: &str = "Completed";
pub const NONE: &str = "<none>";

/// A column's name, as the API server gives it, and its value.
pub type Column = (&'static str, Cell);

/// A value, which is displayed as kubectl prints it.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Text(String),
    Count(i64),
    /// So many of so many.
    Ratio(i64, i64),
    Flag(bool),
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Count(count) => write!(f, "{count}"),
            Self::Ratio(part, whole) => write!(f, "{part}/{whole}"),
            Self::Flag(flag) => f.write_str(if *flag { "True" } else { "False" }),
        }
    }
}

/// The object's columns, in kubectl's order. Other kinds than those listed here have none.
pub fn of(object: &Object) -> Vec<Column> {
    use Cell::{Count, Flag, Ratio, Text};
    let Object { api_version, kind, metadata, spec, status } = object;
    let desired = spec.replicas.unwrap_or(status.replicas);
    match (group(api_version), kind.as_str()) {
        ("", super::POD) => pod(object),
        ("", "Node") => node(object),
        ("", "PersistentVolume" | "PersistentVolumeClaim") if metadata.deletion_timestamp.is_some() => {
            vec![(STATUS, Text("Terminating".to_owned()))]
        }
        ("", "Namespace" | "PersistentVolume" | "PersistentVolumeClaim") => vec![(STATUS, Text(status.phase.clone()))],
        ("apps", "Deployment") => vec![
            (READY, Ratio(status.ready_replicas, desired)),
            ("Up-to-date", Count(status.updated_replicas)),
            ("Available", Count(status.available_replicas)),
        ],
        ("apps", "StatefulSet") => vec![(READY, Ratio(status.ready_replicas, desired))],
        ("apps", "ReplicaSet") | ("", "ReplicationController") => vec![
            ("Desired", Count(desired)),
            ("Current", Count(status.replicas)),
            (READY, Count(status.ready_replicas)),
        ],
        ("apps", "DaemonSet") => vec![
            ("Desired", Count(status.desired_number_scheduled)),
            ("Current", Count(status.current_number_scheduled)),
            (READY, Count(status.number_ready)),
            ("Up-to-date", Count(status.updated_number_scheduled)),
            ("Available", Count(status.number_available)),
        ],
        ("batch", "Job") => job(object),
        ("batch", "CronJob") => vec![
            ("Schedule", Text(spec.schedule.clone())),
            ("Timezone", Text(spec.time_zone.as_deref().unwrap_or(NONE).to_owned())),
            (SUSPEND, Flag(spec.suspend)),
            ("Active", Count(status.active.len() as i64)),
        ],
        _ => Vec::new(),
    }
}

fn node(Object { metadata, spec, status, .. }: &Object) -> Vec<Column> {
    let ready = status.condition(READY).map_or("Unknown", |it| if it.status == "True" { READY } else { "NotReady" });
    let cordoned = if spec.unschedulable { ",SchedulingDisabled" } else { "" };
    let roles = metadata.labels.iter().filter_map(|(name, value)| {
        name.strip_prefix("node-role.kubernetes.io/").or((name == "kubernetes.io/role").then_some(value))
    });
    let roles = Vec::from_iter(BTreeSet::from_iter(roles.filter(|role| !role.is_empty())));
    vec![
        (STATUS, Cell::Text(format!("{ready}{cordoned}"))),
        ("Roles", Cell::Text(if roles.is_empty() { NONE.to_owned() } else { roles.join(",") })),
        ("Version", Cell::Text(status.node_info.kubelet_version.clone())),
    ]
}

fn job(Object { metadata, spec, status, .. }: &Object) -> Vec<Column> {
    let first_true = |names: &[&'static str]| names.iter().copied().find(|name| status.is_true(name));
    let word = first_true(&["Complete", "Failed"])
        .or(metadata.deletion_timestamp.map(|_| "Terminating"))
        .or_else(|| first_true(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]));
    let completions = match (spec.completions, spec.parallelism) {
        (None, Some(workers)) if workers > 1 => Cell::Text(format!("{}/1 of {workers}", status.succeeded)),
        (wanted, _) => Cell::Ratio(status.succeeded, wanted.unwrap_or(1)),
    };
    vec![(STATUS, Cell::Text(word.unwrap_or("Running").to_owned())), ("Completions", completions)]
}

/// How far a Pod has come. The first init container that is not through speaks for it. Once it is initialized, its
/// other containers overrule that, and the restarts of init containers other than sidecars no longer count.
struct Progress<'a> {
    sidecars: HashSet<&'a str>,
    /// The place of that first init container.
    blocker: Option<usize>,
    /// How many sidecars are up and ready.
    ready_sidecars: usize,
    mains: &'a [Container],
    /// The containers whose restarts count.
    counted: Vec<&'a Container>,
}

impl<'a> Progress<'a> {
    fn of(pod: &'a Object) -> Self {
        let sidecars: HashSet<&str> = pod.sidecars().collect();
        let is_sidecar = |it: &Container| sidecars.contains(it.name.as_str());
        let has_succeeded = |it: &Container| it.state.terminated.as_ref().is_some_and(|end| end.code() == 0);
        let is_up = |it: &Container| is_sidecar(it) && it.started && !has_succeeded(it);

        let inits = &pod.status.init_container_statuses;
        let blocker = inits.iter().position(|it| !has_succeeded(it) && !is_up(it));
        let reached = &inits[..blocker.map_or(inits.len(), |at| at + 1)];
        let is_initialized = blocker.is_none() || pod.status.is_true("Initialized");
        let mains = if is_initialized { pod.status.container_statuses.as_slice() } else { &[] };
        let counted = reached.iter().filter(|it| !is_initialized || is_sidecar(it)).chain(mains).collect();
        let ready_sidecars = reached.iter().filter(|it| is_up(it) && it.ready).count();
        Self { sidecars, blocker, ready_sidecars, mains, counted }
    }
}

/// When the last of the restarts that a Pod's column counts was.
pub fn last_restart(pod: &Object) -> Time {
    Progress::of(pod).counted.iter().filter_map(|it| it.last_state.terminated.as_ref()?.finished_at).max()
}

fn pod(pod: &Object) -> Vec<Column> {
    let Object { metadata, spec, status, .. } = pod;
    let Progress { sidecars, blocker, ready_sidecars, mains, counted } = Progress::of(pod);
    let inits = &status.init_container_statuses;
    let restarts = counted.iter().map(|it| i64::from(it.restart_count)).sum();
    let serving = mains.iter().filter(|it| it.ready && it.state.running.is_some() && halt_word(it).is_none()).count();
    let ready = serving + ready_sidecars;

    let of_init = blocker.map(|at| match halt_word(&inits[at]).filter(|word| word != POD_INITIALIZING) {
        Some(word) => format!("Init:{word}"),
        None => format!("Init:{at}/{}", spec.init_containers.len()),
    });
    let is_gated = status.condition("PodScheduled").is_some_and(|it| it.reason == "SchedulingGated");
    let own = match status.reason.as_str() {
        _ if is_gated => "SchedulingGated",
        "" => &status.phase,
        reason => reason,
    };
    let word = mains.iter().find_map(halt_word).or(of_init).unwrap_or_else(|| own.to_owned());
    let is_deleted = metadata.deletion_timestamp.is_some();
    let word = match word.as_str() {
        _ if is_deleted && status.reason == "NodeLost" => "Unknown".to_owned(),
        _ if is_deleted && !matches!(status.phase.as_str(), "Succeeded" | "Failed") => "Terminating".to_owned(),
        COMPLETED if serving > 0 && status.is_true(READY) => "Running".to_owned(),
        COMPLETED if serving > 0 => "NotReady".to_owned(),
        _ => word,
    };
    vec![
        (READY, Cell::Ratio(ready as i64, (spec.containers.len() + sidecars.len()) as i64)),
        (STATUS, Cell::Text(word)),
        (RESTARTS, Cell::Count(restarts)),
    ]
}

/// Why a container does not run, if it says.
fn halt_word(container: &Container) -> Option<String> {
    let waiting = container.state.waiting.as_ref().map(|it| it.reason.clone()).filter(|reason| !reason.is_empty());
    waiting.or_else(|| container.state.terminated.as_ref().map(end_word))
}

fn end_word(end: &Halt) -> String {
    match end.reason.as_str() {
        "" if end.signal != 0 => format!("Signal:{}", end.signal),
        "" => format!("ExitCode:{}", end.code()),
        reason => reason.to_owned(),
    }
}
