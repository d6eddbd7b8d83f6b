//! What went wrong, and what may be behind it, on the wire.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::changes::Change;
use super::state::Name;
use super::timeline::{Span, Tone};
use super::warning::Warning;
use crate::event::time;

/// A class of problem. Later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// A container or a task was killed for lack of memory.
    OomKill,
    /// A container or a task ended with an error. With a count above 1, it is a crash loop.
    Crash,
    /// Its image, configuration, volume or driver is at fault.
    CannotStart,
    /// A controller was refused its Pods, as by a quota.
    CannotCreate,
    /// The scheduler has found no node for it.
    Unplaced,
    /// A node has stopped answering.
    NodeLost,
    /// A rollout has failed, or passed its deadline.
    DeploymentFailed,
    /// A Job has failed for good.
    JobFailed,
    /// Nothing that is ready stands behind a Service.
    NoEndpoints,
    /// A check or a condition says that it is not well.
    Unhealthy,
    /// It has failed in another way, as by an eviction.
    #[serde(other)]
    Failed,
}

impl ProblemKind {
    /// What people call it when it has happened so often.
    pub fn title(self, count: u64) -> &'static str {
        match self {
            Self::OomKill => "OOM kill",
            Self::Crash if count > 1 => "crash loop",
            Self::Crash => "crash",
            Self::CannotStart => "cannot start",
            Self::CannotCreate => "cannot create Pods",
            Self::Unplaced => "cannot be placed",
            Self::NodeLost => "node lost",
            Self::DeploymentFailed => "deployment failed",
            Self::JobFailed => "job failed",
            Self::NoEndpoints => "no endpoints",
            Self::Unhealthy => "unhealthy",
            Self::Failed => "failed",
        }
    }
}

/// One thing that went wrong with one workload or node, with all its repeats.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[schema(as = ClusterProblem)]
pub struct Problem {
    #[serde(serialize_with = "time::serialize")]
    pub start: DateTime<Utc>,
    /// Null while it lasts.
    pub end: Option<DateTime<Utc>>,
    /// The topmost owner of the objects that have it.
    #[serde(flatten)]
    pub name: Name,
    /// What people call that owner.
    pub label: String,
    pub kind: ProblemKind,
    /// The kind in words.
    pub title: String,
    /// How often it happened, over all those objects.
    pub count: u64,
    /// How many objects have it, such as Pods.
    pub objects: u64,
    /// The one of them that had it last, as in `Pod cart-7d9f-x2x4k`.
    pub example: String,
    /// What that one last said.
    pub cause: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Problems {
    /// By their start, oldest first.
    pub problems: Vec<Problem>,
    /// Why the answer may be incomplete.
    pub warnings: Vec<Warning>,
}

/// What is wrong with an object, and which changes are worth a look.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Why {
    #[serde(flatten)]
    pub name: Name,
    pub label: String,
    /// The moment that it is about.
    #[serde(serialize_with = "time::serialize")]
    pub at: DateTime<Utc>,
    /// How the object was doing then, in a few words. It may be empty.
    pub state: String,
    /// Those of the object and of what it owns that lasted then, or else the last ones before.
    pub problems: Vec<Problem>,
    /// Up to 10, the likeliest first, each with its `Relation`. None is known to be a cause.
    pub suspects: Vec<Change>,
    /// Why the answer may be incomplete.
    pub warnings: Vec<Warning>,
}

/// The states of one object over time.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Lane {
    #[serde(flatten)]
    pub name: Name,
    pub label: String,
    /// Its owner, that one's owner, and so on.
    pub owners: Vec<Name>,
    /// The newest 200, oldest first.
    pub bars: Vec<Bar>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Bar {
    pub since: DateTime<Utc>,
    /// Null while it lasts. For a final state, such as `Completed`, it equals `Since`.
    pub until: Option<DateTime<Utc>>,
    pub state: String,
    pub tone: Tone,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Lanes {
    /// The stretch of time, as the server has read it.
    pub since: DateTime<Utc>,
    pub until: DateTime<Utc>,
    /// Troubled ones first.
    pub lanes: Vec<Lane>,
    /// Whether lanes were left out at the limit.
    pub more: bool,
    /// The newest 1,000 in that time.
    pub gaps: Vec<Span>,
    /// Why the answer may be incomplete.
    pub warnings: Vec<Warning>,
}
