//! Nomad's operator API on the wire.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::go::GoDuration;

/// A value with the indexes of its first and last change, which are 0 until it is first set.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Versioned<T> {
    #[serde(flatten)]
    pub value: T,
    pub create_index: u64,
    pub modify_index: u64,
}

/// A field that is left out becomes zero, not what it was.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Scheduler {
    /// `binpack` or `spread`.
    pub scheduler_algorithm: String,
    pub preemption_config: Preemption,
    pub memory_oversubscription_enabled: bool,
    pub reject_job_registration: bool,
    pub pause_eval_broker: bool,
    /// It is left out while it is 0.
    #[serde(skip_serializing_if = "is_zero")]
    pub node_limit_for_feasibility_checks: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Preemption {
    pub system_scheduler_enabled: bool,
    pub sys_batch_scheduler_enabled: bool,
    pub batch_scheduler_enabled: bool,
    pub service_scheduler_enabled: bool,
}

/// A field that is left out becomes zero, not what it was.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Autopilot {
    /// How late a healthy server's heartbeat may be.
    #[serde(deserialize_with = "GoDuration::from_text")]
    pub last_contact_threshold: GoDuration,
    /// How long a server must be healthy to count as a voter.
    #[serde(deserialize_with = "GoDuration::from_text")]
    pub server_stabilization_time: GoDuration,
    pub cleanup_dead_servers: bool,
    /// By how many positions a healthy server's tail may lag.
    pub max_trailing_logs: u64,
    /// Dead servers stay listed while no more than this many servers are.
    pub min_quorum: u32,
    pub enable_redundancy_zones: bool,
    pub disable_upgrade_migration: bool,
    pub enable_custom_upgrades: bool,
}

/// The answer to reading the scheduler's configuration.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct SchedulerRead {
    pub index: u64,
    pub known_leader: bool,
    pub last_contact: u64,
    pub next_token: String,
    pub scheduler_config: Versioned<Scheduler>,
}

/// The answer to replacing it.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct SchedulerWritten {
    pub index: u64,
    /// False if `cas` was not its `ModifyIndex`.
    pub updated: bool,
}

impl Scheduler {
    pub fn initial() -> Self {
        let preemption_config = Preemption { system_scheduler_enabled: true, ..Preemption::default() };
        Self { scheduler_algorithm: "binpack".to_owned(), preemption_config, ..Self::default() }
    }
}

impl Autopilot {
    pub fn initial() -> Self {
        Self {
            last_contact_threshold: GoDuration(Duration::from_millis(200)),
            server_stabilization_time: GoDuration(Duration::from_secs(10)),
            cleanup_dead_servers: true,
            max_trailing_logs: 250,
            ..Self::default()
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Health {
    /// Whether every listed server is.
    pub healthy: bool,
    /// How many servers can fail before none is healthy.
    pub failure_tolerance: usize,
    /// The ID of the server that holds the lease, or empty if no listed one does.
    #[serde(default)]
    pub leader: String,
    /// The IDs of the servers that count as voters.
    #[serde(default)]
    pub voters: Vec<String>,
    pub servers: Vec<ServerHealth>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct ServerHealth {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub address: String,
    /// `alive`, or `failed` after ten seconds without a heartbeat.
    pub serf_status: String,
    pub version: String,
    pub leader: bool,
    /// How late its heartbeat is.
    pub last_contact: GoDuration,
    /// The lease's term.
    pub last_term: u64,
    /// The position that its tail has reached.
    pub last_index: u64,
    pub healthy: bool,
    pub voter: bool,
    pub stable_since: DateTime<Utc>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct RaftConfiguration {
    pub index: u64,
    pub servers: Vec<RaftServer>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct RaftServer {
    #[serde(rename = "ID")]
    pub id: String,
    pub node: String,
    pub address: String,
    pub leader: bool,
    pub voter: bool,
    /// Nomad's clients expect one.
    pub raft_protocol: &'static str,
}
