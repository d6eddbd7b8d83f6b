//! The parts of Kubernetes's objects that annals reads. A custom resource may have any shape, so a
//! part that does not fit counts as absent.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::event::time;
use crate::json::{Json, without_null_members};

pub type Time = Option<DateTime<Utc>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
    #[serde(deserialize_with = "lenient")]
    pub spec: Spec,
    #[serde(deserialize_with = "lenient")]
    pub status: ObjectStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(deserialize_with = "moment")]
    pub creation_timestamp: Time,
    #[serde(deserialize_with = "moment")]
    pub deletion_timestamp: Time,
    #[serde(deserialize_with = "lenient")]
    pub deletion_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "lenient")]
    pub generation: Option<i64>,
    #[serde(deserialize_with = "lenient")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "lenient")]
    pub owner_references: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    #[serde(deserialize_with = "lenient")]
    pub controller: bool,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub containers: Vec<IgnoredAny>,
    #[serde(deserialize_with = "lenient")]
    pub init_containers: Vec<InitContainer>,
    #[serde(deserialize_with = "lenient")]
    pub replicas: Option<i64>,
    #[serde(deserialize_with = "lenient")]
    pub completions: Option<i64>,
    #[serde(deserialize_with = "lenient")]
    pub parallelism: Option<i64>,
    #[serde(deserialize_with = "lenient")]
    pub schedule: String,
    #[serde(deserialize_with = "lenient")]
    pub time_zone: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub suspend: bool,
    #[serde(deserialize_with = "lenient")]
    pub unschedulable: bool,
    #[serde(deserialize_with = "lenient")]
    pub ttl_seconds_after_finished: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InitContainer {
    name: String,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectStatus {
    pub phase: String,
    #[serde(deserialize_with = "lenient")]
    pub observed_generation: Option<i64>,
    /// These three are an ActionSet's, and the second also a Schedule's.
    #[serde(deserialize_with = "lenient")]
    pub state: String,
    #[serde(deserialize_with = "lenient")]
    pub message: String,
    #[serde(deserialize_with = "lenient")]
    pub error: Failure,
    pub conditions: Vec<Condition>,
    pub replicas: i64,
    pub ready_replicas: i64,
    pub number_ready: i64,
    pub desired_number_scheduled: i64,
    pub init_container_statuses: Vec<Container>,
    pub container_statuses: Vec<Container>,
    #[serde(deserialize_with = "lenient")]
    pub reason: String,
    #[serde(deserialize_with = "lenient")]
    pub updated_replicas: i64,
    #[serde(deserialize_with = "lenient")]
    pub available_replicas: i64,
    #[serde(deserialize_with = "lenient")]
    pub current_number_scheduled: i64,
    #[serde(deserialize_with = "lenient")]
    pub updated_number_scheduled: i64,
    #[serde(deserialize_with = "lenient")]
    pub number_available: i64,
    #[serde(deserialize_with = "lenient")]
    pub succeeded: i64,
    /// A CronJob's Jobs. A Job has a number here.
    #[serde(deserialize_with = "lenient")]
    pub active: Vec<IgnoredAny>,
    #[serde(deserialize_with = "lenient")]
    pub node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
}

/// Why an ActionSet has failed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "moment")]
    pub last_probe_time: Time,
    #[serde(deserialize_with = "moment")]
    pub last_transition_time: Time,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub restart_count: i32,
    pub ready: bool,
    pub started: bool,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Halt>,
    pub running: Option<Running>,
    pub terminated: Option<Halt>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Running {
    #[serde(deserialize_with = "moment")]
    pub started_at: Time,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Halt {
    pub reason: String,
    pub message: String,
    pub exit_code: Option<i32>,
    pub signal: i32,
    #[serde(deserialize_with = "moment")]
    pub finished_at: Time,
}

impl Object {
    pub fn read(object: Json<'_>) -> serde_json::Result<Self> {
        parse(object.text())
    }

    pub fn is_event(&self) -> bool {
        super::is_event(&self.api_version, &self.kind)
    }

    /// The names of a Pod's init containers that go on running beside the others.
    pub fn sidecars(&self) -> impl Iterator<Item = &str> {
        self.spec.init_containers.iter().filter(|it| it.restart_policy == "Always").map(|it| it.name.as_str())
    }

    /// Its controller, or else its first owner.
    pub fn owner(&self) -> Option<&Reference> {
        let owners = &self.metadata.owner_references;
        owners.iter().find(|owner| owner.controller).or(owners.first())
    }

    /// The Deployment behind a Pod, whose own owner is only a ReplicaSet.
    pub fn deployment(&self) -> Option<&str> {
        let hash = self.metadata.labels.get("pod-template-hash")?;
        let owner = self.metadata.owner_references.iter().find(|owner| owner.kind == "ReplicaSet")?;
        owner.name.strip_suffix(hash)?.strip_suffix('-')
    }
}

impl ObjectStatus {
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }

    pub fn is_true(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|it| it.status == "True")
    }
}

impl Halt {
    pub fn code(&self) -> i32 {
        self.exit_code.unwrap_or(0)
    }
}

/// To Kubernetes a field that is null is absent, and some of its clients write every field.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&without_null_members(text)))
}

pub(super) fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(parse(<&RawValue>::deserialize(deserializer)?.get()).unwrap_or_default())
}

pub(super) fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    Ok(time::parse_go(&lenient::<_, String>(deserializer)?))
}

#[cfg(test)]
mod tests {
    use super::super::occurrence::Occurrence;
    use super::*;
    use crate::json::payload::Payload;

    #[test]
    fn a_null_takes_no_other_field_with_it() {
        let object: Payload = r#"{"metadata": {"name": "a", "namespace": null}, "message": null, "count": 3,
            "status": {"replicas": 2, "phase": null, "conditions": [{"type": "Ready", "reason": null}]}}"#
            .parse()
            .unwrap();
        let Object { metadata, status, .. } = Object::read(object.json()).unwrap();
        assert_eq!((&*metadata.name, status.replicas, status.condition("Ready").is_some()), ("a", 2, true));
        assert_eq!(Occurrence::read(object.json()).count(), 3);
    }
}
