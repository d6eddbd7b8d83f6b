//! How an object is doing, by the rules that Juju applies to each kind. `docs/guides/resources.md` has them.

use chrono::{DateTime, Utc};

use super::object::{Condition, Container, Object, ObjectStatus, Time};
use crate::api::description::{ComputedStatus, Phase};

type Verdict = (Phase, String, Time);

impl ComputedStatus {
    /// `now` is the time of this version of the object.
    pub(crate) fn of(object: &Object, now: DateTime<Utc>) -> Self {
        let (status, message, since) = judge(object);
        Self { status, message, since: since.unwrap_or(now) }
    }
}

fn judge(Object { kind, metadata, status, .. }: &Object) -> Verdict {
    let active_if = |holds, message| (if holds { Phase::Active } else { Phase::Waiting }, message, None);
    let counted = |ready: i64, all: i64| active_if(ready == all, format!("{ready} of {all} ready"));
    let is_true = |name| status.condition(name).filter(|condition| condition.status == "True");
    match kind.as_str() {
        // A Pod's timestamp is when its grace period will end.
        _ if metadata.deletion_timestamp.is_some() => {
            (Phase::Terminated, String::new(), metadata.deletion_timestamp.filter(|_| kind != super::POD))
        }
        super::POD => judge_pod(status),
        "Deployment" | "StatefulSet" | "ReplicaSet" => counted(status.ready_replicas, status.replicas),
        "DaemonSet" => counted(status.number_ready, status.desired_number_scheduled),
        "PersistentVolumeClaim" => active_if(status.phase == "Bound", status.phase.clone()),
        "PersistentVolume" => active_if(matches!(&*status.phase, "Bound" | "Available"), status.phase.clone()),
        "Job" if let Some(failed) = is_true("Failed") => failed.verdict(Phase::Error),
        "Job" if let Some(complete) = is_true("Complete") => complete.verdict(Phase::Terminated),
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

/// The first condition that is not true decides.
fn judge_pod(status: &ObjectStatus) -> Verdict {
    let steps: [(_, &[Container]); _] = [
        ("PodScheduled", &[]),
        ("Initialized", &status.init_container_statuses),
        ("ContainersReady", &status.container_statuses),
        ("Ready", &[]),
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
            Phase::Maintenance if let Some(failure) = failure(containers) => return (Phase::Error, failure, verdict.2),
            _ => break,
        }
    }
    verdict
}

/// Why the first container that is not running has stopped, unless the reason is a normal one.
fn failure(containers: &[Container]) -> Option<String> {
    let (name, halt) = containers
        .iter()
        .find_map(|it| Some((&it.name, it.state.waiting.as_ref().or(it.state.terminated.as_ref())?)))?;
    let is_usual = matches!(halt.reason.as_str(), "ContainerCreating" | "PodInitializing" | "Completed");
    let colon = if halt.message.is_empty() { "" } else { ": " };
    (!is_usual).then(|| format!("container {name}: {}{colon}{}", halt.reason, halt.message))
}

impl Condition {
    fn verdict(&self, phase: Phase) -> Verdict {
        (phase, self.message.clone(), self.last_probe_time.or(self.last_transition_time))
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
