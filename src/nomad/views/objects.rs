//! The parts of Nomad's objects that the tables need, read with Nomad's names and written with the
//! columns'. An object that does not fit, being another producer's, has no row.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};

use crate::event::time;
use crate::json::payload::Payload;

pub type Time = Option<DateTime<Utc>>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all(deserialize = "PascalCase"))]
pub struct Job {
    name: Option<String>,
    r#type: Option<String>,
    status: Option<String>,
    pub stop: Option<bool>,
    pub version: i64,
    stable: Option<bool>,
    priority: Option<i32>,
    #[serde(rename(deserialize = "ParentID"), deserialize_with = "filled")]
    parent_id: Option<String>,
    node_pool: Option<String>,
    datacenters: Option<Vec<String>>,
    #[serde(deserialize_with = "jsonb")]
    meta: Payload,
    #[serde(rename(deserialize = "SubmitTime"), deserialize_with = "nanos")]
    pub submitted_at: Time,
    pub create_index: i64,
    modify_index: Option<i64>,
    #[serde(skip_serializing)]
    pub job_modify_index: Option<u64>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all(deserialize = "PascalCase"))]
pub struct Allocation {
    name: Option<String>,
    #[serde(rename(deserialize = "JobID"))]
    pub job_id: Option<String>,
    pub task_group: Option<String>,
    #[serde(rename(deserialize = "NodeID"))]
    pub node_id: Option<String>,
    pub node_name: Option<String>,
    #[serde(rename(deserialize = "EvalID"), deserialize_with = "filled")]
    evaluation_id: Option<String>,
    #[serde(rename(deserialize = "DeploymentID"), deserialize_with = "filled")]
    deployment_id: Option<String>,
    #[serde(rename(deserialize = "PreviousAllocation"), deserialize_with = "filled")]
    previous_id: Option<String>,
    desired_status: Option<String>,
    pub client_status: Option<String>,
    #[serde(deserialize_with = "filled")]
    client_description: Option<String>,
    #[serde(rename(deserialize = "CreateTime"), deserialize_with = "nanos")]
    created_at: Time,
    modify_index: Option<i64>,
    #[serde(skip_serializing)]
    pub allocated_resources: Option<AllocatedResources>,
    #[serde(skip_serializing)]
    pub task_states: Option<BTreeMap<String, TaskState>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AllocatedResources {
    pub tasks: Option<BTreeMap<String, Resources>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Resources {
    pub cpu: Cpu,
    pub memory: Memory,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cpu {
    #[serde(rename = "CpuShares")]
    pub mhz: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Memory {
    #[serde(rename = "MemoryMB")]
    pub mb: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskState {
    pub restarts: i32,
    #[serde(deserialize_with = "rfc3339")]
    pub started_at: Time,
    #[serde(deserialize_with = "rfc3339")]
    pub finished_at: Time,
    pub events: Option<Vec<TaskEvent>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskEvent {
    pub r#type: String,
    pub time: i64,
    #[serde(deserialize_with = "filled")]
    pub display_message: Option<String>,
    pub exit_code: i64,
    pub signal: i64,
    pub fails_task: bool,
    pub details: Option<TaskEventDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TaskEventDetails {
    pub oom_killed: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all(deserialize = "PascalCase"))]
pub struct Node {
    name: Option<String>,
    datacenter: Option<String>,
    node_pool: Option<String>,
    #[serde(deserialize_with = "filled")]
    node_class: Option<String>,
    status: Option<String>,
    #[serde(rename(deserialize = "SchedulingEligibility"))]
    eligibility: Option<String>,
    modify_index: Option<i64>,
    #[serde(skip_serializing)]
    pub drain_strategy: Option<serde::de::IgnoredAny>,
    #[serde(skip_serializing)]
    pub attributes: Option<NodeAttributes>,
    #[serde(skip_serializing)]
    pub node_resources: Option<Resources>,
}

#[derive(Deserialize)]
pub struct NodeAttributes {
    #[serde(rename = "nomad.version")]
    pub version: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all(deserialize = "PascalCase"))]
pub struct Deployment {
    #[serde(rename(deserialize = "JobID"))]
    job_id: Option<String>,
    job_version: Option<i64>,
    pub status: Option<String>,
    status_description: Option<String>,
    pub create_index: u64,
    #[serde(skip_serializing)]
    pub task_groups: Option<BTreeMap<String, DeploymentState>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DeploymentState {
    pub desired_total: i32,
    pub placed_allocs: i32,
    pub healthy_allocs: i32,
    pub unhealthy_allocs: i32,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all(deserialize = "PascalCase"))]
pub struct Evaluation {
    #[serde(rename(deserialize = "JobID"))]
    job_id: Option<String>,
    r#type: Option<String>,
    triggered_by: Option<String>,
    status: Option<String>,
    #[serde(deserialize_with = "filled")]
    status_description: Option<String>,
    #[serde(rename(deserialize = "NodeID"), deserialize_with = "filled")]
    node_id: Option<String>,
    #[serde(rename(deserialize = "DeploymentID"), deserialize_with = "filled")]
    deployment_id: Option<String>,
    #[serde(rename(deserialize = "CreateTime"), deserialize_with = "nanos")]
    created_at: Time,
    #[serde(rename(deserialize = "FailedTGAllocs"), skip_serializing)]
    pub failures: Option<BTreeMap<String, PlacementFailure>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PlacementFailure {
    pub dimension_exhausted: Option<BTreeMap<String, i64>>,
}

/// Go writes an empty string where SQL has null.
fn filled<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty()))
}

fn jsonb<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Payload, D::Error> {
    Payload::deserialize(deserializer).map(Payload::into_jsonb)
}

fn nanos<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    Ok(Option::deserialize(deserializer)?.and_then(time::from_nanos))
}

fn rfc3339<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
    Ok(filled(deserializer)?.and_then(|text| time::parse_go(&text)))
}
