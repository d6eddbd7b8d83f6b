//! Follows a Pod that is to run once, and removes it.

use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod, PodStatus};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{Address, Session};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::kubernetes::{EVENT, POD};

/// As in Kanister. It leaves an autoscaler the time to add a node.
const START_PATIENCE: Duration = Duration::from_mins(15);
/// By then the kubelet has tried three times.
const RETRY_PATIENCE: Duration = Duration::from_secs(45);

/// Why a Pod has failed.
#[derive(Debug, PartialEq)]
pub struct Fault {
    pub cause: String,
    /// The container whose log may say more.
    pub container: Option<String>,
    /// Whether a command has run, and has itself ended with an error.
    pub is_exit: bool,
}

#[derive(Debug, PartialEq)]
enum Stage {
    /// With Kubernetes's reason, and for how long a container may fail to start so.
    Starting(Option<String>, Option<Duration>),
    Running,
    Ended(Option<Fault>),
}

impl Session {
    /// Returns the fault, if it has one. Fails if the Pod cannot start, or is deleted.
    pub async fn until_ended(&self, address: &Address) -> Result<Option<Fault>> {
        let (mut started, mut stuck_since, mut backoff) = (Instant::now(), None, Backoff::endless());
        loop {
            let deleted = || Error::conflict(format!("{address} was deleted before it had ended"));
            let pod: Pod = self.get(address).await?.ok_or_else(deleted)?;
            match stage(&pod) {
                Stage::Ended(None) => return Ok(None),
                _ if pod.metadata.deletion_timestamp.is_some() => return Err(deleted()),
                Stage::Ended(fault) => return Ok(fault),
                Stage::Running => {
                    started = Instant::now();
                    self.set_obstacle(None);
                }
                Stage::Starting(reason, patience) => {
                    let reason = match reason {
                        None => self.last_warning(address, &pod).await,
                        known => known,
                    };
                    let reason = reason.as_deref().unwrap_or("Kubernetes gives no reason");
                    stuck_since = patience.map(|_| stuck_since.unwrap_or_else(Instant::now));
                    let is_stuck =
                        stuck_since.zip(patience).is_some_and(|(since, patience)| since.elapsed() >= patience);
                    if is_stuck || started.elapsed() > START_PATIENCE {
                        return Err(Error::conflict(format!("{address} cannot start: {reason}")));
                    }
                    self.set_obstacle(Some(format!("{address} has not started: {reason}")));
                }
            }
            backoff.pause().await;
        }
    }

    /// Only an Event tells of a volume that cannot be mounted. The login may lack the right to read them.
    async fn last_warning(&self, address: &Address, pod: &Pod) -> Option<String> {
        let fields = format!("involvedObject.uid={},type=Warning", pod.uid()?);
        let events: Vec<Event> =
            self.list(&address.scope.beside("v1", EVENT), ("fieldSelector", &fields)).await.ok()?;
        let last = events.into_iter().max_by_key(|event| event.last_timestamp.clone())?;
        Some(words(&last.reason, &last.message))
    }

    /// The Pods that have these labels, wherever runs may act. A namespace that cannot be read hides no other's, and
    /// gives the error.
    pub async fn pods_with(&self, labels: &str) -> (Vec<(Address, Pod)>, Result<()>) {
        let scopes = self.cluster.all_pods();
        let lists = join_all(scopes.iter().map(|scope| self.list::<Pod>(scope, ("labelSelector", labels)))).await;
        let outcome = lists.iter().find_map(|list| list.as_ref().err().cloned()).map_or(Ok(()), Err);
        let placed = lists.into_iter().flatten().flatten().filter_map(|pod| {
            Some((self.cluster.core(POD, &pod.namespace()?).ok()?.object(&pod.name_any()).ok()?, pod))
        });
        (placed.collect(), outcome)
    }
}

fn stage(pod: &Pod) -> Stage {
    let status = pod.status.clone().unwrap_or_default();
    let PodStatus { phase, reason, message, conditions, .. } = &status;
    let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    // The others may wait for ever for one that has failed, as at the two ends of a pipe.
    let is_final = pod.spec.as_ref().is_some_and(|spec| spec.restart_policy.as_deref() == Some("Never"));
    let fault = containers().filter(|it| !is_sidecar(pod, &it.name)).find_map(fault_of);
    let is_running = |it: &ContainerStatus| it.state.as_ref().is_some_and(|state| state.running.is_some());
    let is_initialising =
        status.init_container_statuses.iter().flatten().any(|it| is_running(it) && !is_sidecar(pod, &it.name));
    match (phase.as_deref().unwrap_or("Pending"), fault) {
        ("Succeeded", _) => Stage::Ended(None),
        // An eviction says more than the exit code that it causes.
        ("Failed", fault) if fault.is_none() || reason.is_some() => {
            Stage::Ended(Some(Fault { cause: words(reason, message), container: None, is_exit: false }))
        }
        (phase, fault @ Some(_)) if is_final || phase == "Failed" => Stage::Ended(fault),
        ("Pending", _) if is_initialising => Stage::Running,
        ("Pending", _) => containers().find_map(obstacle_of).unwrap_or_else(|| {
            let unscheduled = conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
            Stage::Starting(unscheduled.map(|it| words(&it.reason, &it.message)), None)
        }),
        _ => Stage::Running,
    }
}

/// The kubelet kills such a container once the others have ended.
fn is_sidecar(pod: &Pod, name: &str) -> bool {
    let mut containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    containers.any(|it| it.name == name && it.restart_policy.as_deref() == Some("Always"))
}

fn fault_of(container: &ContainerStatus) -> Option<Fault> {
    let end = container.state.as_ref()?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
    let is_exit = end.reason.as_deref().is_none_or(|reason| reason == "Error");
    let why = if is_exit { String::new() } else { format!(" ({})", words(&end.reason, &end.message)) };
    let cause = format!("its container {:?} has ended with exit code {}{why}", container.name, end.exit_code);
    Some(Fault { cause, container: Some(container.name.clone()), is_exit })
}

fn obstacle_of(container: &ContainerStatus) -> Option<Stage> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let patience = match waiting.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" => return None,
        "InvalidImageName" | "ErrImageNeverPull" => Duration::ZERO,
        _ => RETRY_PATIENCE,
    };
    Some(Stage::Starting(Some(words(&waiting.reason, &waiting.message)), Some(patience)))
}

fn words(reason: &Option<String>, message: &Option<String>) -> String {
    let parts = Vec::from_iter([reason, message].into_iter().flatten().map(|part| part.trim()));
    if parts.is_empty() { "Kubernetes gives no reason".to_owned() } else { parts.join(": ") }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn stage_of(phase: &str, states: &[Value]) -> Stage {
        let containers =
            Vec::from_iter(states.iter().zip(["a", "b"]).map(|(it, name)| json!({"name": name, "state": it})));
        let status = json!({"phase": phase, "containerStatuses": containers});
        stage(&serde_json::from_value(json!({"spec": {"restartPolicy": "Never"}, "status": status})).unwrap())
    }

    #[test]
    fn one_failed_container_ends_the_pod_and_only_its_own_exit_is_one() {
        for (reason, is_exit) in [("Error", true), ("OOMKilled", false), ("StartError", false)] {
            let states = [json!({"running": {}}), json!({"terminated": {"exitCode": 2, "reason": reason}})];
            let Stage::Ended(Some(fault)) = stage_of("Running", &states) else { panic!("{reason}") };
            assert_eq!((fault.container.as_deref(), fault.is_exit), (Some("b"), is_exit));
        }
        assert_eq!(
            stage_of("Running", &[json!({"running": {}}), json!({"terminated": {"exitCode": 0}})]),
            Stage::Running
        );
    }

    #[test]
    fn a_pull_gets_a_few_attempts_and_a_slow_start_the_full_time() {
        let waiting = |reason| stage_of("Pending", &[json!({"waiting": {"reason": reason, "message": "why"}})]);
        let status = json!({"phase": "Pending", "initContainerStatuses": [{"name": "init", "state": {"running": {}}}]});
        assert_eq!(stage(&serde_json::from_value(json!({"status": status})).unwrap()), Stage::Running);
        assert_eq!(waiting("ContainerCreating"), Stage::Starting(None, None));
        assert_eq!(
            waiting("ErrImagePull"),
            Stage::Starting(Some("ErrImagePull: why".to_owned()), Some(RETRY_PATIENCE))
        );
    }
}
