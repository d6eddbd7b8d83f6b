//! How an object is doing, by rules that start from Juju's. `docs/guides/resources.md` has them.

use std::collections::HashSet;

use chrono::{DateTime, Utc};

use super::columns;
use super::object::{Condition, Container, Halt, Object, ObjectStatus, Time};
use crate::api::description::{ComputedStatus, Phase};
use crate::history::words::joined;

type Verdict = (Phase, String, Time);

impl ComputedStatus {
    /// `now` is the time of this version of the object.
    pub(crate) fn of(object: &Object, now: DateTime<Utc>) -> Self {
        let (status, message, since) = judge(object);
        let kubectl = columns::of(object).into_iter().map(|(name, cell)| (name.to_owned(), cell.to_string()));
        Self { kubectl: kubectl.collect(), ..Self::new(status, message, since.unwrap_or(now)) }
    }
}

/// The message of the object's status, without a workload's count of replicas.
pub fn cause(object: &Object) -> String {
    if replicas(object).is_some() { obstacle(&object.status) } else { judge(object).1 }
}

/// How many of a workload's Pods are ready, and how many it wants or still has. Returns `None` for other kinds.
pub fn replicas(Object { kind, spec, status, .. }: &Object) -> Option<(i64, i64)> {
    match kind.as_str() {
        "Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController" => {
            Some((status.ready_replicas, status.replicas.max(spec.replicas.unwrap_or(0))))
        }
        "DaemonSet" => Some((status.number_ready, status.desired_number_scheduled)),
        _ => None,
    }
}

fn judge(object @ Object { kind, metadata, status, .. }: &Object) -> Verdict {
    let active_if = |holds, message| (if holds { Phase::Active } else { Phase::Waiting }, message, None);
    let if_true = |name| status.condition(name).filter(|condition| condition.status == "True");
    match kind.as_str() {
        // A Pod's timestamp is when its grace period will end.
        _ if metadata.deletion_timestamp.is_some() => {
            (Phase::Terminated, String::new(), metadata.deletion_timestamp.filter(|_| kind != super::POD))
        }
        super::POD => judge_pod(object),
        _ if let Some((ready, all)) = replicas(object) => {
            active_if(ready == all, joined([&format!("{ready} of {all} ready"), &obstacle(status)]))
        }
        "PersistentVolumeClaim" => active_if(status.phase == "Bound", status.phase.clone()),
        "PersistentVolume" => active_if(matches!(&*status.phase, "Bound" | "Available"), status.phase.clone()),
        "Job" if let Some(failed) = if_true("Failed") => failed.verdict(Phase::Error),
        "Job" if let Some(complete) = if_true("Complete") => complete.verdict(Phase::Terminated),
        "ActionSet" => match status.state.as_str() {
            "running" => (Phase::Active, "running".to_owned(), None),
            "complete" => (Phase::Terminated, "complete".to_owned(), None),
            "failed" => (Phase::Error, status.error.message.clone(), None),
            _ => (Phase::Waiting, status.message.clone(), None),
        },
        "Schedule" if !status.message.is_empty() => (Phase::Waiting, status.message.clone(), None),
        _ => match status.condition("Ready") {
            None => (Phase::Active, String::new(), metadata.creation_timestamp),
            Some(ready) if ready.status == "True" => ready.verdict(Phase::Active),
            Some(ready) if ready.status == "False" => ready.verdict(Phase::Waiting),
            Some(ready) => ready.verdict(Phase::Unknown),
        },
    }
}

/// What keeps a workload from getting its Pods, if it says.
fn obstacle(status: &ObjectStatus) -> String {
    let when = |name, value| status.condition(name).filter(|condition| condition.status == value);
    let condition = when("ReplicaFailure", "True").or_else(|| when("Progressing", "False"));
    condition.map(|it| explained(&it.reason, &it.message)).unwrap_or_default()
}

/// A Pod that has ended goes by its phase, and any other by its conditions and containers.
fn judge_pod(pod: &Object) -> Verdict {
    let status = &pod.status;
    let containers = || status.init_container_statuses.iter().chain(&status.container_statuses);
    let unready_since = status.condition("ContainersReady").and_then(Condition::since);
    let is_looping = |it: &&Container| it.state.waiting.as_ref().is_some_and(|it| it.reason == "CrashLoopBackOff");
    match status.phase.as_str() {
        "Succeeded" => (Phase::Terminated, String::new(), unready_since),
        "Failed" => {
            let own = Some(explained(&status.reason, &status.message)).filter(|own| !own.is_empty());
            (Phase::Error, own.or_else(|| containers().find_map(failure)).unwrap_or_default(), unready_since)
        }
        _ if let Some(failure) = containers().find(is_looping).and_then(failure) => {
            (Phase::Error, failure, unready_since)
        }
        _ => match judge_conditions(pod) {
            (phase @ (Phase::Running | Phase::Maintenance), message, since) => {
                (phase, joined([&last_crash(containers()).unwrap_or_default(), &message]), since)
            }
            verdict => verdict,
        },
    }
}

/// The first condition that is not true decides.
fn judge_conditions(pod: &Object) -> Verdict {
    let status = &pod.status;
    let sidecars: HashSet<&str> = pod.sidecars().collect();
    let inits = status.init_container_statuses.iter();
    let serving = status.container_statuses.iter().chain(inits.clone().filter(|it| sidecars.contains(&*it.name)));
    let steps: [(_, Vec<&Container>); _] = [
        ("PodScheduled", Vec::new()),
        ("Initialized", inits.collect()),
        ("ContainersReady", serving.collect()),
        ("Ready", Vec::new()),
    ];
    let mut verdict = (Phase::Unknown, String::new(), None);
    for (name, containers) in steps {
        let condition = match status.condition(name) {
            None if name == "Initialized" => continue,
            None => return (Phase::Unknown, String::new(), None),
            Some(condition) => condition,
        };
        verdict = condition.verdict(match (condition.status.as_str(), name) {
            ("True", _) => Phase::Running,
            ("False", "PodScheduled") if condition.reason == "Unschedulable" => Phase::Blocked,
            ("False", "PodScheduled") => Phase::Allocating,
            ("False", _) => Phase::Maintenance,
            _ => Phase::Unknown,
        });
        match verdict.0 {
            Phase::Running => {}
            Phase::Maintenance if let Some(failure) = containers.into_iter().find_map(failure) => {
                return (Phase::Error, failure, verdict.2);
            }
            _ => break,
        }
    }
    verdict
}

/// Why a container does not run, unless the reason is a normal one.
fn failure(Container { name, state, last_state, .. }: &Container) -> Option<String> {
    let cause = match (&state.waiting, &state.terminated) {
        (Some(wait), _) if matches!(wait.reason.as_str(), "" | "ContainerCreating" | "PodInitializing") => return None,
        // The message of a back-off says only how long it lasts.
        (Some(wait), _) => match last_state.terminated.as_ref().filter(|_| wait.reason == "CrashLoopBackOff") {
            Some(end) => explained(&format!("{}, last ended with {}", wait.reason, end.outcome()), &end.message),
            None => explained(&wait.reason, &wait.message),
        },
        (None, Some(end)) if !end.is_success() => explained(&end.outcome(), &end.message),
        (None, _) => return None,
    };
    Some(format!("container {name}: {cause}"))
}

/// The newest failure from which a container has been restarted.
fn last_crash<'a>(containers: impl Iterator<Item = &'a Container>) -> Option<String> {
    let ends = containers.filter_map(|it| Some((&it.name, it.last_state.terminated.as_ref()?)));
    let (name, end) = ends.filter(|(_, end)| !end.is_success()).max_by_key(|(_, end)| end.finished_at)?;
    Some(format!("container {name} last ended with {}", end.outcome()))
}

pub fn explained(reason: &str, message: &str) -> String {
    let colon = if reason.is_empty() || message.is_empty() { "" } else { ": " };
    format!("{reason}{colon}{}", message.trim())
}

impl Halt {
    /// How a container has ended, such as "OOMKilled, exit code 137".
    pub fn outcome(&self) -> String {
        let code = self.exit_code.map(|code| format!("exit code {code}")).unwrap_or_default();
        let signal = if self.signal == 0 { String::new() } else { format!("signal {}", self.signal) };
        joined([&self.reason, &code, &signal])
    }

    pub fn is_success(&self) -> bool {
        self.code() == 0 && matches!(self.reason.as_str(), "" | "Completed")
    }
}

impl Condition {
    fn verdict(&self, phase: Phase) -> Verdict {
        (phase, self.message.clone(), self.since())
    }

    fn since(&self) -> Time {
        self.last_probe_time.or(self.last_transition_time)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(kind: &str, metadata: Value, status: Value) -> String {
        let text = json!({"kind": kind, "metadata": metadata, "status": status}).to_string();
        let it = ComputedStatus::of(&serde_json::from_str(&text).unwrap(), DateTime::UNIX_EPOCH);
        format!("{} {:?} {}", it.status, it.message, it.since.format("%Y"))
    }

    #[test]
    fn each_kind_has_its_rule() {
        let created = json!({"creationTimestamp": "2020-01-01T00:00:00Z"});
        let condition = |name, status| json!({"conditions": [{"type": name, "status": status, "message": "m"}]});
        for (kind, status, expected) in [
            ("Deployment", json!({"replicas": 2, "readyReplicas": 1}), r#"waiting "1 of 2 ready" 1970"#),
            ("StatefulSet", json!({}), r#"active "0 of 0 ready" 1970"#),
            ("DaemonSet", json!({"numberReady": 3, "desiredNumberScheduled": 3}), r#"active "3 of 3 ready" 1970"#),
            ("PersistentVolumeClaim", json!({"phase": "Available"}), r#"waiting "Available" 1970"#),
            ("PersistentVolume", json!({"phase": "Available"}), r#"active "Available" 1970"#),
            ("Secret", json!(null), r#"active "" 2020"#),
            ("Widget", json!("odd"), r#"active "" 2020"#),
            ("Job", condition("Failed", "True"), r#"error "m" 1970"#),
            ("Node", condition("Ready", "Unknown"), r#"unknown "m" 1970"#),
        ] {
            assert_eq!(check(kind, created.clone(), status), expected, "{kind}");
        }
        let deleted = json!({"deletionTimestamp": "2021-01-01T00:00:00Z"});
        assert_eq!(check("Service", deleted.clone(), json!({})), r#"terminated "" 2021"#);
        assert_eq!(check("Pod", deleted, json!({})), r#"terminated "" 1970"#);
    }

    #[test]
    fn a_pods_first_condition_that_is_not_true_decides() {
        let pod = |conditions: [&str; 4], reason: &str| {
            let named = ["PodScheduled", "Initialized", "ContainersReady", "Ready"].into_iter().zip(conditions);
            let conditions = named.filter(|(_, status)| !status.is_empty()).map(|(name, status)| {
                json!({"type": name, "status": status, "reason": reason, "message": name, "lastProbeTime": "2022-01-01T00:00:00Z"})
            });
            let containers = json!([{"name": "a", "state": {"running": {}}}, {"name": "b", "state": {"waiting": {"reason": reason}}}]);
            check(
                "Pod",
                json!({}),
                json!({"conditions": conditions.collect::<Vec<_>>(), "containerStatuses": containers}),
            )
        };
        for (conditions, reason, expected) in [
            (["", "", "", ""], "", r#"unknown "" 1970"#),
            (["False", "", "", ""], "Unschedulable", r#"blocked "PodScheduled" 2022"#),
            (["False", "", "", ""], "SchedulingGated", r#"allocating "PodScheduled" 2022"#),
            (["True", "False", "False", "False"], "Error", r#"maintenance "Initialized" 2022"#),
            (["True", "", "False", "False"], "ContainerCreating", r#"maintenance "ContainersReady" 2022"#),
            (["True", "True", "False", "False"], "CrashLoopBackOff", r#"error "container b: CrashLoopBackOff" 2022"#),
            (["True", "True", "True", "False"], "Error", r#"maintenance "Ready" 2022"#),
            (["True", "True", "Unknown", "True"], "", r#"unknown "ContainersReady" 2022"#),
            (["True", "True", "True", "True"], "", r#"running "Ready" 2022"#),
        ] {
            assert_eq!(pod(conditions, reason), expected);
        }
    }
}
