//! A Deployment or a StatefulSet, and its Pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::ResourceExt;
use kube::core::Selector;
use serde::Deserialize;

use super::{Address, Session};
use crate::error::{Error, Result};
use crate::kubernetes::POD;

const REVISION: &str = "deployment.kubernetes.io/revision";

/// What both kinds have in common, and a ReplicaSet too.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    metadata: ObjectMeta,
    pub spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub replicas: u32,
    selector: LabelSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    ready_replicas: u32,
    updated_replicas: u32,
    available_replicas: u32,
}

pub fn is_workload(address: &Address) -> bool {
    is_deployment(address) || address.scope.is("apps", "StatefulSet")
}

fn is_deployment(address: &Address) -> bool {
    address.scope.is("apps", "Deployment")
}

impl Workload {
    fn owns(&self, object: &ObjectMeta) -> bool {
        object.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == self.metadata.uid.as_ref())
    }

    fn revision(&self) -> Option<&String> {
        self.metadata.annotations.as_ref()?.get(REVISION)
    }
}

impl Session {
    /// Those that run, and of a Deployment only those of its current revision. `db-2` comes before `db-10`.
    pub async fn running_pods(&self, address: &Address, workload: &Workload) -> Result<Vec<Pod>> {
        let mut pods = self.pods_of(address, workload, |set| set.revision() == workload.revision()).await?;
        pods.retain(|pod| phase(pod) == "Running");
        pods.sort_by_key(|pod| (pod.name_any().len(), pod.name_any()));
        Ok(pods)
    }

    /// Returns what keeps it from having just this many Pods, all of them ready. One that is being deleted still counts.
    pub async fn obstacle_to(&self, address: &Address, replicas: u32) -> Result<Option<String>> {
        let workload: Workload = self.require(address).await?;
        if workload.spec.replicas != replicas {
            let now = workload.spec.replicas;
            return Err(Error::conflict(format!("something else has since scaled {address} to {now}")));
        }
        let mut pods = self.pods_of(address, &workload, |_| true).await?;
        pods.retain(|pod| !matches!(phase(pod), "Succeeded" | "Failed"));
        let Status { observed_generation, ready_replicas: ready, updated_replicas, available_replicas } =
            workload.status;
        let is_there = Some(observed_generation) >= workload.metadata.generation
            && (pods.len(), ready) == (replicas as usize, replicas)
            && (!is_deployment(address) || [updated_replicas, available_replicas] == [replicas; 2]);
        Ok((!is_there).then(|| {
            format!("{address} has {} Pods, of which {ready} are ready, and should have {replicas}", pods.len())
        }))
    }

    /// `counts` chooses among a Deployment's ReplicaSets.
    async fn pods_of(
        &self,
        address: &Address,
        workload: &Workload,
        counts: impl Fn(&Workload) -> bool,
    ) -> Result<Vec<Pod>> {
        let selector = Selector::try_from(workload.spec.selector.clone());
        let selector =
            selector.map_err(|error| Error::invalid(format!("the selector of {address}: {error}")))?.to_string();
        let labels = ("labelSelector", selector.as_str());
        let mut sets: Vec<Workload> = match is_deployment(address) {
            true => self.list(&address.scope.beside("apps/v1", "ReplicaSet"), labels).await?,
            false => Vec::new(),
        };
        sets.retain(|set| workload.owns(&set.metadata) && counts(set));
        let mut pods: Vec<Pod> = self.list(&address.scope.beside("v1", POD), labels).await?;
        pods.retain(|pod| sets.iter().chain([workload]).any(|owner| owner.owns(&pod.metadata)));
        Ok(pods)
    }
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

/// In the order of its status, which is by name.
pub fn container_names(pod: &Pod) -> Vec<String> {
    pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten()).map(|it| it.name.clone()).collect()
}

/// Where it mounts each claim. The last mount counts.
pub fn claim_mounts(pod: &Pod) -> BTreeMap<String, String> {
    let Some(spec) = &pod.spec else { return BTreeMap::new() };
    let claim_in =
        |name: &str| spec.volumes.iter().flatten().find(|it| it.name == name)?.persistent_volume_claim.as_ref();
    let mounts = spec.containers.iter().flat_map(|container| container.volume_mounts.iter().flatten());
    mounts.filter_map(|mount| Some((claim_in(&mount.name)?.claim_name.clone(), mount.mount_path.clone()))).collect()
}
