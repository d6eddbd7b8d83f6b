//! The state and the news of the objects that have a status. Allocations have a file of their own.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::allocation::Allocation;
use super::{News, prefixed};
use crate::api::description::Phase;
use crate::api::timeline::Tone;
use crate::event::Event;
use crate::event::names::{topics, types};
use crate::history::words::{counted, joined};
use crate::json::Json;

/// The topics of an [`Object`].
pub const TOPICS: [&str; 5] = [topics::ALLOCATION, topics::DEPLOYMENT, topics::EVALUATION, topics::NODE, topics::JOB];
/// For each of those, a field that the others lack.
const TELLING_FIELDS: [&str; 5] = ["ClientStatus", "JobVersion", "TriggeredBy", "SchedulingEligibility", "Version"];

/// How many groups the words of a failed placement name, and how many causes for each.
const MAX_NAMED: usize = 10;

pub enum Object {
    Allocation(Box<Allocation>),
    Deployment(Deployment),
    Evaluation(Evaluation),
    Job(Job),
    Node(Node),
}

/// How an object stands, whatever has just happened to it.
pub struct State {
    pub phase: Phase,
    /// Starts with Nomad's own word, as in "failed on node-1".
    pub text: String,
    pub tone: Tone,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Job {
    pub r#type: String,
    status: String,
    version: u64,
    stop: bool,
    #[serde(rename = "ParentID")]
    pub parent_id: String,
    pub task_groups: Option<Vec<TaskGroup>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskGroup {
    pub name: String,
    pub count: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Evaluation {
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub status: String,
    status_description: String,
    triggered_by: String,
    #[serde(rename = "FailedTGAllocs")]
    unplaced: Option<BTreeMap<String, Placement>>,
}

/// Why a task group could not be placed. The numbers count nodes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Placement {
    nodes_evaluated: Option<i64>,
    dimension_exhausted: Option<BTreeMap<String, i64>>,
    constraint_filtered: Option<BTreeMap<String, i64>>,
    quota_exhausted: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Deployment {
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub job_version: u64,
    pub status: String,
    pub status_description: String,
    task_groups: Option<BTreeMap<String, Progress>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Progress {
    pub promoted: bool,
    pub auto_promote: bool,
    desired_total: u32,
    healthy_allocs: u32,
    unhealthy_allocs: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Node {
    name: String,
    pub datacenter: String,
    pub node_pool: String,
    status: String,
    scheduling_eligibility: String,
    drain_strategy: Option<IgnoredAny>,
    modify_index: u64,
    pub events: Option<Vec<NodeEvent>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NodeEvent {
    pub message: String,
    pub timestamp: String,
    create_index: u64,
}

impl Object {
    /// Returns `None` for another topic, and for a value that is not in Nomad's style.
    pub fn read(topic: &str, object: Json<'_>) -> Option<Self> {
        object.get(if topic == topics::ALLOCATION { "ClientStatus" } else { "Status" })?;
        let text = object.text();
        let object = match topic {
            topics::ALLOCATION => serde_json::from_str(text).map(Self::Allocation),
            topics::DEPLOYMENT => serde_json::from_str(text).map(Self::Deployment),
            topics::EVALUATION => serde_json::from_str(text).map(Self::Evaluation),
            topics::JOB => serde_json::from_str(text).map(Self::Job),
            topics::NODE => serde_json::from_str(text).map(Self::Node),
            _ => return None,
        };
        object.ok()
    }

    /// Like [`read`](Self::read), where the topic is not known.
    pub fn by_shape(object: Json<'_>) -> Option<Self> {
        let (topic, _) = TOPICS.into_iter().zip(TELLING_FIELDS).find(|(_, field)| object.get(field).is_some())?;
        Self::read(topic, object)
    }

    /// What people know it by, if its key is a UUID.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Allocation(it) => Some(&it.name),
            Self::Deployment(it) => Some(&it.job_id),
            Self::Evaluation(it) => Some(&it.job_id),
            Self::Job(_) => None,
            Self::Node(it) => Some(&it.name),
        }
    }

    pub fn state(&self) -> State {
        match self {
            Self::Allocation(it) => it.state(),
            Self::Deployment(it) => it.state(),
            Self::Evaluation(it) => it.state(),
            Self::Job(it) => it.state(),
            Self::Node(it) => it.state(),
        }
    }

    /// What the event has done to it.
    pub fn news(&self, event: &Event) -> News {
        match self {
            Self::Allocation(it) => it.news(&event.kind),
            Self::Deployment(it) => it.news(&event.kind),
            Self::Evaluation(it) => it.news(&event.kind),
            Self::Job(it) => it.news(&event.kind),
            Self::Node(it) => it.news(&event.kind),
        }
    }
}

impl Job {
    fn state(&self) -> State {
        let phase = match self.status.as_str() {
            _ if self.stop => Phase::Terminated,
            "pending" => Phase::Waiting,
            "running" => Phase::Active,
            "dead" => Phase::Terminated,
            _ => Phase::Unknown,
        };
        let text = joined([&self.status, if self.stop { "stopped" } else { "" }, &format!("version {}", self.version)]);
        State { phase, text, tone: Tone::Plain }
    }

    fn news(&self, kind: &str) -> News {
        let what = match kind {
            types::JOB_REGISTERED => "registered".to_owned(),
            types::JOB_DEREGISTERED if self.stop => "stopped".to_owned(),
            _ if self.stop => format!("is stopped, and {}", self.status),
            _ => format!("is {}", self.status),
        };
        (format!("version {} {what}", self.version), Tone::Plain)
    }
}

impl Evaluation {
    /// The groups that it could not place, each with the causes. It is empty if it has placed all.
    pub fn unplaced(&self) -> String {
        let groups = self.unplaced.iter().flatten().take(MAX_NAMED);
        Vec::from_iter(groups.map(|(name, it)| format!("{name}{}", prefixed(": ", &it.causes())))).join("; ")
    }

    fn state(&self) -> State {
        let unplaced = prefixed("cannot place ", &self.unplaced());
        let (phase, tone) = match self.status.as_str() {
            "failed" => (Phase::Error, Tone::Bad),
            "blocked" => (Phase::Blocked, Tone::Warning),
            "pending" => (Phase::Waiting, Tone::Plain),
            _ if !unplaced.is_empty() => (Phase::Terminated, Tone::Warning),
            _ => (Phase::Terminated, Tone::Plain),
        };
        let why = if phase == Phase::Error { &self.status_description } else { "" };
        State { phase, text: joined([&self.status, why, &unplaced]), tone }
    }

    /// Before 1.7.5, a purged job has no event but this.
    fn news(&self, kind: &str) -> News {
        let State { text, tone, .. } = self.state();
        let text = match kind {
            types::JOB_BATCH_DEREGISTERED => format!("job deleted by garbage collection, evaluation is {text}"),
            types::JOB_DEREGISTERED => format!("job stopped or purged, evaluation is {text}"),
            _ => format!("evaluation{} is {text}", prefixed(" for ", &self.triggered_by)),
        };
        (text, tone)
    }
}

impl Placement {
    fn causes(&self) -> String {
        let exhausted = self.dimension_exhausted.iter().flatten();
        let exhausted = exhausted.map(|(what, nodes)| format!("{what} exhausted on {}", counted(*nodes, "node")));
        let filtered = self.constraint_filtered.iter().flatten();
        let filtered = filtered.map(|(rule, nodes)| format!("constraint {rule} excludes {}", counted(*nodes, "node")));
        let quotas = self.quota_exhausted.iter().flatten().map(|quota| format!("quota reached ({quota})"));
        let no_nodes = (self.nodes_evaluated == Some(0)).then(|| "no node is eligible".to_owned());
        exhausted.chain(filtered).chain(quotas).chain(no_nodes).take(MAX_NAMED).collect::<Vec<_>>().join(", ")
    }
}

impl Deployment {
    pub fn groups(&self) -> impl Iterator<Item = &Progress> {
        self.task_groups.iter().flat_map(BTreeMap::values)
    }

    pub fn state(&self) -> State {
        let (phase, more, tone) = self.verdict();
        State { phase, text: joined([&self.status, &format!("version {}", self.job_version), &more]), tone }
    }

    /// An allocation's health changes only the counts, even of a deployment that has ended.
    fn news(&self, kind: &str) -> News {
        let (phase, more, tone) = self.verdict();
        let head = format!("deployment of version {}", self.job_version);
        match kind {
            types::ALLOCATION_UPDATED if phase != Phase::Waiting => {
                (format!("{head}, which has ended, now has {}", self.health()), Tone::Plain)
            }
            _ => (joined([&format!("{head} {}", self.status), &more]), tone),
        }
    }

    fn verdict(&self) -> (Phase, String, Tone) {
        let description = self.status_description.clone();
        match self.status.as_str() {
            "successful" => (Phase::Active, String::new(), Tone::Good),
            "failed" => (Phase::Error, description, Tone::Bad),
            "cancelled" => (Phase::Terminated, description, Tone::Plain),
            "paused" | "blocked" => (Phase::Waiting, self.health(), Tone::Warning),
            _ if description.contains("promotion") => {
                (Phase::Waiting, self.health() + ", awaits promotion", Tone::Plain)
            }
            _ => (Phase::Waiting, self.health(), Tone::Plain),
        }
    }

    fn health(&self) -> String {
        let sum = |part: fn(&Progress) -> u32| self.groups().map(|it| u64::from(part(it))).sum::<u64>();
        let healthy = format!("{} of {} healthy", sum(|it| it.healthy_allocs), sum(|it| it.desired_total));
        match sum(|it| it.unhealthy_allocs) {
            0 => healthy,
            unhealthy => format!("{healthy}, {unhealthy} unhealthy"),
        }
    }
}

impl Node {
    pub fn state(&self) -> State {
        let barred = match self.scheduling_eligibility.as_str() {
            _ if self.drain_strategy.is_some() => "draining",
            "ineligible" => "ineligible",
            _ => "",
        };
        let (phase, tone) = match self.status.as_str() {
            "down" => (Phase::Error, Tone::Bad),
            "disconnected" => (Phase::Unknown, Tone::Bad),
            _ if !barred.is_empty() => (Phase::Maintenance, Tone::Warning),
            "ready" => (Phase::Active, Tone::Plain),
            _ => (Phase::Waiting, Tone::Plain),
        };
        State { phase, text: joined([&self.status, barred]), tone }
    }

    /// Nomad sends the whole node again each time that it reports on its allocations.
    fn news(&self, kind: &str) -> News {
        if kind == types::ALLOCATION_UPDATED {
            return ("node reported on its allocations".to_owned(), Tone::Plain);
        }
        let State { text, tone, .. } = self.state();
        let newest = self.events.iter().flatten().next_back().filter(|it| it.create_index == self.modify_index);
        (format!("node is {text}{}", prefixed(": ", newest.map_or("", |it| &it.message))), tone)
    }
}
