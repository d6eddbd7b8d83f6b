//! Turns Nomad's events into rows. A row's keys are the columns of its table.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::objects::{self, Time};
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::limits::NAME_BYTES;
use crate::event::names::topics;
use crate::event::time;
use crate::history::family::Family;
use crate::json::allowance::{Allowance, escaped_bytes};
use crate::nomad::family::{Nomad, wrapped};
use crate::views::{Logged, Statement, key_part};

/// The topics whose objects have rows.
const TYPED_TOPICS: [&str; 5] = [topics::JOB, topics::ALLOCATION, topics::NODE, topics::DEPLOYMENT, topics::EVALUATION];
/// A row of `task_events` as JSON, without its texts.
const TASK_EVENT_BYTES: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Id<'a> {
    source: &'a str,
    namespace: &'a str,
    id: &'a str,
}

#[derive(Serialize)]
struct Deletion<'a> {
    #[serde(flatten)]
    id: Id<'a>,
    #[serde(skip)]
    topic: &'a str,
    position: u64,
    epoch: u32,
    index: u64,
    time: DateTime<Utc>,
    /// Whether it is known only from the job's last evaluation.
    inferred: bool,
}

/// An object's last version: what Nomad said, and what is worked out from that.
#[derive(Serialize)]
struct Latest<'a, T> {
    #[serde(flatten)]
    id: Id<'a>,
    position: u64,
    epoch: u32,
    updated_at: DateTime<Utc>,
    #[serde(flatten)]
    object: T,
    #[serde(flatten)]
    derived: Derived,
}

/// Each table takes the ones that it has a column for.
#[derive(Default, Serialize)]
struct Derived {
    /// Of these two, the earliest of all versions counts.
    started_at: Time,
    finished_at: Time,
    #[serde(flatten)]
    counts: BTreeMap<&'static str, i64>,
    #[serde(flatten)]
    lists: BTreeMap<&'static str, BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    draining: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

#[derive(Serialize)]
struct JobVersion<'a> {
    source: &'a str,
    namespace: &'a str,
    job_id: &'a str,
    epoch: u32,
    create_index: i64,
    version: i64,
    position: u64,
    time: DateTime<Utc>,
    stop: Option<bool>,
    submitted_at: Time,
    /// Whether the event is of the command that made this version.
    is_made_here: bool,
}

#[derive(Serialize)]
struct TaskEvent<'a> {
    source: &'a str,
    namespace: &'a str,
    allocation_id: &'a str,
    task: String,
    time_ns: i64,
    r#type: String,
    position: u64,
    time: DateTime<Utc>,
    job_id: Option<String>,
    task_group: Option<String>,
    node_id: Option<String>,
    node_name: Option<String>,
    message: Option<String>,
    exit_code: Option<i64>,
    signal: Option<i64>,
    oom_killed: bool,
    fails_task: bool,
}

type Objects<'a, T> = BTreeMap<Id<'a>, Latest<'a, T>>;

#[derive(Default)]
pub struct Rows<'a> {
    deletions: Vec<Deletion<'a>>,
    jobs: Objects<'a, objects::Job>,
    allocations: Objects<'a, objects::Allocation>,
    nodes: Objects<'a, objects::Node>,
    deployments: Objects<'a, objects::Deployment>,
    evaluations: Objects<'a, objects::Evaluation>,
    /// By job, epoch, `CreateIndex` and version, each as it was first seen.
    job_versions: BTreeMap<(Id<'a>, u32, i64, i64), JobVersion<'a>>,
    /// Nomad repeats a task's last ten events in every update.
    task_events: BTreeMap<(Id<'a>, String, i64, String), TaskEvent<'a>>,
    notes: Vec<Statement>,
}

impl<'a> Rows<'a> {
    /// Takes an event of the family `plain`. One that is not in Nomad's shape has no row.
    pub fn add(&mut self, at: Logged<'a>) {
        if let Some((topic, id)) = Nomad.implied_deletion(at.event) {
            self.deletions.push(Deletion { id: Id { id, ..Id::of(at) }, inferred: true, ..Deletion::of(at, topic) });
        }
        match Nomad.topic(at.event) {
            topic if Nomad.is_deletion(at.event) => self.deletions.push(Deletion::of(at, topic)),
            topic if !TYPED_TOPICS.contains(&topic) => {}
            _ if let Some(note) = at.unreadable() => self.notes.push(note),
            topics::JOB if let Some(job) = object(at) => self.add_job(at, job),
            topics::ALLOCATION if let Some(allocation) = object(at) => self.add_allocation(at, allocation),
            topics::NODE if let Some(node) = object(at) => self.add_node(at, node),
            topics::DEPLOYMENT if let Some(deployment) = object(at) => self.add_deployment(at, deployment),
            topics::EVALUATION if let Some(evaluation) = object(at) => self.add_evaluation(at, evaluation),
            _ => {}
        }
    }

    fn add_job(&mut self, at: Logged<'a>, job: objects::Job) {
        let id = Id::of(at);
        let Batch { epoch, index, position, time, .. } = *at.batch;
        let objects::Job { create_index, version, stop, submitted_at, job_modify_index, .. } = job;
        self.job_versions.entry((id, epoch, create_index, version)).or_insert(JobVersion {
            source: id.source,
            namespace: id.namespace,
            job_id: id.id,
            epoch,
            create_index,
            version,
            position,
            time,
            stop,
            submitted_at,
            is_made_here: job_modify_index == Some(index),
        });
        put(&mut self.jobs, at, job, Derived::default());
    }

    fn add_allocation(&mut self, at: Logged<'a>, mut allocation: objects::Allocation) {
        let tasks = allocation.task_states.take().unwrap_or_default();
        let resources = allocation.allocated_resources.take().and_then(|it| it.tasks).unwrap_or_default();
        let events = || tasks.values().flat_map(|task| task.events.iter().flatten());
        // `StartedAt` is that of the last restart, and the events go back only so far.
        let starts = events().filter(|event| event.r#type == "Started").map(|event| time::from_nanos(event.time));
        let last_finish = tasks.values().map(|task| task.finished_at).collect::<Option<Vec<_>>>();
        let is_over = matches!(allocation.client_status.as_deref(), Some("complete" | "failed" | "lost"));
        let derived = Derived {
            started_at: starts.chain(tasks.values().map(|task| task.started_at)).flatten().min(),
            finished_at: is_over.then(|| last_finish.into_iter().flatten().max().unwrap_or(at.batch.time)),
            counts: BTreeMap::from([
                ("restarts", total(&tasks, |task| task.restarts)),
                ("cpu_mhz", total(&resources, |task| task.cpu.mhz)),
                ("memory_mb", total(&resources, |task| task.memory.mb)),
            ]),
            ..Derived::default()
        };
        self.add_task_events(at, &allocation, tasks);
        put(&mut self.allocations, at, allocation, derived);
    }

    /// Each row repeats the names of the allocation and of the task, so the rows draw on an allowance.
    fn add_task_events(
        &mut self,
        at: Logged<'a>,
        allocation: &objects::Allocation,
        tasks: BTreeMap<String, objects::TaskState>,
    ) {
        let own @ Id { source, namespace, id } = Id::of(at);
        let names = [&allocation.job_id, &allocation.task_group, &allocation.node_id, &allocation.node_name];
        let shared_bytes = escaped_bytes(names.into_iter().filter_map(cut).chain([source, namespace, id]));
        let mut allowance = Allowance::for_input(at.event.payload.as_str().len());
        for (task, state) in tasks {
            let task = key_part(&task);
            let row_bytes = TASK_EVENT_BYTES + shared_bytes + escaped_bytes([task.as_str()]);
            for event in state.events.into_iter().flatten().take_while(|_| allowance.take(row_bytes)) {
                self.add_task_event(at, own, allocation, &task, event);
            }
        }
        if allowance.is_exceeded() {
            self.notes.push(Statement::left_out(at, "its task events are cut short at the limit of an event's rows"));
        }
    }

    fn add_task_event(
        &mut self,
        at: Logged<'a>,
        id: Id<'a>,
        allocation: &objects::Allocation,
        task: &str,
        event: objects::TaskEvent,
    ) {
        let copy = |name: &Option<String>| cut(name).map(str::to_owned);
        let task = task.to_owned();
        let r#type = key_part(&event.r#type);
        self.task_events.entry((id, task.clone(), event.time, r#type.clone())).or_insert_with(|| TaskEvent {
            source: id.source,
            namespace: id.namespace,
            allocation_id: id.id,
            task,
            time_ns: event.time,
            position: at.batch.position,
            time: time::from_nanos(event.time).unwrap_or(at.batch.time),
            job_id: copy(&allocation.job_id),
            task_group: copy(&allocation.task_group),
            node_id: copy(&allocation.node_id),
            node_name: copy(&allocation.node_name),
            message: event.display_message,
            exit_code: (r#type == "Terminated").then_some(event.exit_code),
            signal: Some(event.signal).filter(|signal| *signal != 0),
            oom_killed: event.details.is_some_and(|details| details.oom_killed == "true"),
            fails_task: event.fails_task,
            r#type,
        });
    }

    fn add_node(&mut self, at: Logged<'a>, mut node: objects::Node) {
        let counts = node.node_resources.iter().flat_map(|it| [("cpu_mhz", it.cpu.mhz), ("memory_mb", it.memory.mb)]);
        let derived = Derived {
            // No node has none, so 0 stands for a field that this version of Nomad does not fill.
            counts: counts.filter(|(_, count)| *count > 0).map(|(name, count)| (name, count.into())).collect(),
            draining: Some(node.drain_strategy.is_some()),
            version: node.attributes.take().and_then(|attributes| attributes.version),
            ..Derived::default()
        };
        put(&mut self.nodes, at, node, derived);
    }

    fn add_deployment(&mut self, at: Logged<'a>, mut deployment: objects::Deployment) {
        let groups = deployment.task_groups.take().unwrap_or_default();
        let is_over = matches!(deployment.status.as_deref(), Some("successful" | "failed" | "cancelled"));
        let derived = Derived {
            started_at: (deployment.create_index == at.batch.index).then_some(at.batch.time),
            finished_at: is_over.then_some(at.batch.time),
            counts: BTreeMap::from([
                ("desired", total(&groups, |group| group.desired_total)),
                ("placed", total(&groups, |group| group.placed_allocs)),
                ("healthy", total(&groups, |group| group.healthy_allocs)),
                ("unhealthy", total(&groups, |group| group.unhealthy_allocs)),
            ]),
            ..Derived::default()
        };
        put(&mut self.deployments, at, deployment, derived);
    }

    fn add_evaluation(&mut self, at: Logged<'a>, mut evaluation: objects::Evaluation) {
        let failures = evaluation.failures.take().unwrap_or_default();
        let exhausted = failures.values().flat_map(|group| &group.dimension_exhausted).flat_map(BTreeMap::keys);
        let lists =
            [("failed_task_groups", failures.keys().cloned().collect()), ("exhausted", exhausted.cloned().collect())];
        put(&mut self.evaluations, at, evaluation, Derived { lists: lists.into(), ..Derived::default() });
    }

    pub fn into_statements(self) -> Result<Vec<Statement>> {
        let deleted = |topic: &'static str| self.deletions.iter().filter(move |deletion| deletion.topic == topic);
        let deletions_sql = |table: &str| format!(include_str!("sql/deletions.sql"), table = table);
        let mut statements = vec![
            Statement::new(include_str!("sql/jobs.sql"), self.jobs.values())?,
            Statement::new(include_str!("sql/allocations.sql"), self.allocations.values())?,
            Statement::new(include_str!("sql/nodes.sql"), self.nodes.values())?,
            Statement::new(include_str!("sql/deployments.sql"), self.deployments.values())?,
            Statement::new(include_str!("sql/evaluations.sql"), self.evaluations.values())?,
            // These must follow the objects, since they compare their positions with the objects'.
            Statement::new(include_str!("sql/job_deletions.sql"), deleted(topics::JOB))?,
            Statement::new(deletions_sql("allocations"), deleted(topics::ALLOCATION))?,
            Statement::new(deletions_sql("nodes"), deleted(topics::NODE))?,
            Statement::new(include_str!("sql/job_versions.sql"), self.job_versions.values())?,
            Statement::insert("task_events", self.task_events.values())?,
        ];
        statements.extend(self.notes);
        Ok(statements)
    }
}

impl<'a> Id<'a> {
    /// It may have to search the payload for the namespace.
    fn of(Logged { batch, event, .. }: Logged<'a>) -> Self {
        Self { source: &batch.source, namespace: Nomad.namespace(event), id: &event.key }
    }
}

impl<'a> Deletion<'a> {
    fn of(at: Logged<'a>, topic: &'a str) -> Self {
        let Batch { position, epoch, index, time, .. } = *at.batch;
        Self { id: Id::of(at), topic, position, epoch, index, time, inferred: false }
    }
}

/// As much of a name as each of an allocation's task events repeats.
fn cut(name: &Option<String>) -> Option<&str> {
    name.as_ref().map(|name| &name[..name.floor_char_boundary(NAME_BYTES)])
}

fn object<T: DeserializeOwned>(at: Logged<'_>) -> Option<T> {
    let text = wrapped(at.event)?.text();
    serde_json::from_str(text).inspect_err(|_| tracing::debug!(at.batch.position, "not in Nomad's shape")).ok()
}

/// Makes `object` the last version, and keeps the earliest of its times.
fn put<'a, T>(objects: &mut Objects<'a, T>, at: Logged<'a>, object: T, mut derived: Derived) {
    let id = Id::of(at);
    let Batch { position, epoch, time, .. } = *at.batch;
    if let Some(Latest { derived: earlier, .. }) = objects.get(&id) {
        derived.started_at = derived.started_at.into_iter().chain(earlier.started_at).min();
        derived.finished_at = derived.finished_at.map(|own| earlier.finished_at.map_or(own, |it| it.min(own)));
    }
    objects.insert(id, Latest { id, position, epoch, updated_at: time, object, derived });
}

fn total<T>(parts: &BTreeMap<String, T>, count: impl Fn(&T) -> i32) -> i64 {
    parts.values().map(|part| i64::from(count(part))).sum()
}
