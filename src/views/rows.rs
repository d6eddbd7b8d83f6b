//! Turns batches into rows, and those into statements. Each table's rows go to Postgres as one JSON
//! array, whose keys are its columns.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::state::family_names;
use crate::error::{Error, Result};
use crate::event::batch::Batch;
use crate::event::limits::{MIB, NAME_BYTES};
use crate::event::names::topics;
use crate::event::notices::{self, ConfigChange, Gap};
use crate::event::{Event, source, time};
use crate::history::family::Families;
use crate::json::payload::{Payload, clean_for_jsonb};
use crate::kubernetes::views as kubernetes;
use crate::nomad::views::objects::{self as nomad, Time};

/// The parts of a key, such as a task's name and an event's type, must fit an entry of an index.
const KEY_PART_BYTES: usize = 512;

/// Far more than any object of Nomad's. A larger one could keep Postgres busy for longer than a round may take.
const TYPED_PAYLOAD_BYTES: usize = 8 * MIB;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Only what time travel needs.
    Versions,
    Typed,
}

/// The statements of `upsert.sql`, in the order of [`Rows::into_statements`].
const STATEMENTS: &str = include_str!("upsert.sql");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Id<'a> {
    source: &'a str,
    namespace: &'a str,
    id: &'a str,
}

#[derive(Serialize)]
struct Version<'a> {
    position: u64,
    ord: usize,
    index: u64,
    epoch: u32,
    time: DateTime<Utc>,
    source: &'a str,
    topic: &'a str,
    namespace: &'a str,
    key: &'a str,
    deleted: bool,
    inferred: bool,
    family: &'static str,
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

#[derive(Serialize)]
struct Config<'a> {
    position: u64,
    ord: usize,
    source: &'a str,
    index: u64,
    time: DateTime<Utc>,
    config: &'a str,
    r#type: &'a str,
    actor: &'a str,
    fields: Vec<String>,
    before: Payload,
    after: Payload,
}

#[derive(Serialize)]
struct GapRow<'a> {
    position: u64,
    ord: usize,
    source: &'a str,
    epoch: u32,
    time: DateTime<Utc>,
    r#type: &'a str,
    from_index: Option<i64>,
    to_index: Option<i64>,
    since: Time,
    reason: String,
}

type Objects<'a, T> = BTreeMap<Id<'a>, Latest<'a, T>>;

#[derive(Default)]
pub struct Rows<'a> {
    versions: Vec<Version<'a>>,
    /// Deletions of jobs, unless the job has an event at the same index.
    purges: Vec<Version<'a>>,
    jobs: Objects<'a, nomad::Job>,
    allocations: Objects<'a, nomad::Allocation>,
    nodes: Objects<'a, nomad::Node>,
    deployments: Objects<'a, nomad::Deployment>,
    evaluations: Objects<'a, nomad::Evaluation>,
    job_versions: Vec<JobVersion<'a>>,
    /// Nomad repeats a task's last ten events in every update.
    task_events: BTreeMap<(Id<'a>, String, i64, String), TaskEvent<'a>>,
    configs: Vec<Config<'a>>,
    gaps: Vec<GapRow<'a>>,
    kubernetes: kubernetes::Rows<'a>,
}

/// One event in its batch.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub batch: &'a Batch,
    pub event: &'a Event,
    pub ord: usize,
}

impl<'a> Rows<'a> {
    pub fn of(batches: &'a [Batch], detail: Detail) -> Self {
        let families = crate::server::families::built_in();
        let mut rows = Self::default();
        for batch in batches {
            batch
                .events
                .iter()
                .enumerate()
                .for_each(|(ord, event)| _ = rows.add(&families, At { batch, event, ord }, detail));
        }
        rows
    }

    /// Gives nothing where an event turns out to have no more rows.
    fn add(&mut self, families: &Families, at: At<'a>, detail: Detail) -> Option<()> {
        let At { batch, event, .. } = at;
        // Anyone may append to `local`, where the server keeps its own configuration. In another
        // source, such events without the System flag come from an export.
        let is_notice =
            [notices::SOURCE, notices::RECONCILE, notices::RESOURCE, topics::OPERATOR].contains(&&*event.topic);
        if event.key.is_empty() || is_notice && !batch.system && batch.source == source::LOCAL {
            return None;
        }
        let owner = families.of(event);
        let (topic, deleted) = (owner.topic(event), owner.is_deletion(event));
        let family = owner.name();
        self.versions.push(Version { family, ..at.version(topic, &event.key, deleted) });
        if let Some((topic, key)) = owner.implied_deletion(event) {
            self.purges.push(Version { inferred: true, ..at.version(topic, key, true) });
        }
        match topic {
            _ if detail == Detail::Versions || event.payload.as_str().len() > TYPED_PAYLOAD_BYTES => {}
            _ if family == family_names::KUBERNETES => self.kubernetes.add(at),
            _ if deleted || family == family_names::RESOURCE => {}
            topics::JOB => self.add_job(at, at.object()?),
            topics::ALLOCATION => self.add_allocation(at, at.object()?),
            topics::NODE => self.add_node(at, at.object()?),
            topics::DEPLOYMENT => self.add_deployment(at, at.object()?),
            topics::EVALUATION => self.add_evaluation(at, at.object()?),
            topics::OPERATOR => self.add_config(at, ConfigChange::of(event)?),
            notices::SOURCE => {
                self.add_gap(at, event.payload.parse().ok().filter(|_| Gap::TYPES.contains(&&*event.kind))?)
            }
            _ => {}
        }
        Some(())
    }

    fn add_job(&mut self, at: At<'a>, job: nomad::Job) {
        let Id { source, namespace, id: job_id } = at.id();
        let Batch { epoch, position, time, .. } = *at.batch;
        let nomad::Job { create_index, version, stop, .. } = job;
        // A stop makes a version, but leaves the time of submission as it was.
        let time = job.submitted_at.filter(|_| stop != Some(true)).unwrap_or(time);
        self.job_versions.push(JobVersion {
            source,
            namespace,
            job_id,
            epoch,
            create_index,
            version,
            position,
            time,
            stop,
        });
        at.put(&mut self.jobs, job, Derived::default());
    }

    fn add_allocation(&mut self, at: At<'a>, mut allocation: nomad::Allocation) {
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
        for (task, state) in tasks {
            state.events.into_iter().flatten().for_each(|event| self.add_task_event(at, &allocation, &task, event));
        }
        at.put(&mut self.allocations, allocation, derived);
    }

    fn add_task_event(&mut self, at: At<'a>, allocation: &nomad::Allocation, task: &str, event: nomad::TaskEvent) {
        let copy =
            |name: &Option<String>| name.as_ref().map(|name| name[..name.floor_char_boundary(NAME_BYTES)].to_owned());
        let (id, task, r#type) = (at.id(), key_part(task), key_part(&event.r#type));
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

    fn add_node(&mut self, at: At<'a>, mut node: nomad::Node) {
        let counts = node.node_resources.iter().flat_map(|it| [("cpu_mhz", it.cpu.mhz), ("memory_mb", it.memory.mb)]);
        let derived = Derived {
            counts: counts.map(|(name, count)| (name, count.into())).collect(),
            draining: Some(node.drain_strategy.is_some()),
            version: node.attributes.take().and_then(|attributes| attributes.version),
            ..Derived::default()
        };
        at.put(&mut self.nodes, node, derived);
    }

    fn add_deployment(&mut self, at: At<'a>, mut deployment: nomad::Deployment) {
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
        at.put(&mut self.deployments, deployment, derived);
    }

    fn add_evaluation(&mut self, at: At<'a>, mut evaluation: nomad::Evaluation) {
        let failures = evaluation.failures.take().unwrap_or_default();
        let exhausted = failures.values().flat_map(|group| &group.dimension_exhausted).flat_map(BTreeMap::keys);
        let lists =
            [("failed_task_groups", failures.keys().cloned().collect()), ("exhausted", exhausted.cloned().collect())];
        at.put(&mut self.evaluations, evaluation, Derived { lists: lists.into(), ..Derived::default() });
    }

    fn add_config(&mut self, At { batch, event, ord }: At<'a>, change: ConfigChange) {
        self.configs.push(Config {
            position: batch.position,
            ord,
            source: &batch.source,
            index: batch.index,
            time: batch.time,
            config: &event.key,
            r#type: &event.kind,
            actor: &batch.actor,
            fields: change.fields().into_iter().map(|field| field.path).collect(),
            before: change.before,
            after: change.after,
        });
    }

    fn add_gap(&mut self, At { batch, event, ord }: At<'a>, gap: Gap) {
        self.gaps.push(GapRow {
            position: batch.position,
            ord,
            source: &batch.source,
            epoch: batch.epoch,
            time: batch.time,
            r#type: &event.kind,
            from_index: gap.from_index.try_into().ok(),
            to_index: gap.to_index.and_then(|index| index.try_into().ok()),
            since: gap.since.and_then(time::storable),
            reason: gap.reason,
        });
    }

    /// Each statement that has rows, with the JSON that it takes.
    pub fn into_statements(self) -> Result<Vec<(&'static str, String)>> {
        let deletions =
            self.versions.iter().chain(&self.purges).filter(|it| it.deleted && it.family == family_names::PLAIN);
        let arguments = [
            json(&self.versions),
            json(&self.purges),
            json(self.jobs.values()),
            json(self.allocations.values()),
            json(self.nodes.values()),
            json(self.deployments.values()),
            json(self.evaluations.values()),
            json(deletions),
            json(&self.job_versions),
            json(self.task_events.values()),
            json(&self.configs),
            json(&self.gaps),
        ];
        let statements =
            STATEMENTS.split_terminator(";\n").zip(arguments.into_iter().chain(self.kubernetes.arguments()));
        statements.filter_map(|(sql, json)| json.map(|json| Some((sql, json?))).transpose()).collect()
    }
}

impl<'a> At<'a> {
    fn id(self) -> Id<'a> {
        Id { source: &self.batch.source, namespace: &self.event.namespace, id: &self.event.key }
    }

    fn version(self, topic: &'a str, key: &'a str, deleted: bool) -> Version<'a> {
        let (&Batch { position, index, epoch, time, .. }, Id { source, namespace, .. }) = (self.batch, self.id());
        Version {
            position,
            ord: self.ord,
            index,
            epoch,
            time,
            source,
            topic,
            namespace,
            key,
            deleted,
            inferred: false,
            family: family_names::PLAIN,
        }
    }

    fn object<T: DeserializeOwned>(self) -> Option<T> {
        let text = crate::nomad::family::wrapped(self.event)?.text();
        serde_json::from_str(text).inspect_err(|_| tracing::debug!(self.batch.position, "not in Nomad's shape")).ok()
    }

    fn put<T>(self, objects: &mut Objects<'a, T>, object: T, mut derived: Derived) {
        let (id, Batch { position, epoch, time, .. }) = (self.id(), self.batch);
        if let Some(Latest { derived: earlier, .. }) = objects.get(&id) {
            derived.started_at = derived.started_at.into_iter().chain(earlier.started_at).min();
            derived.finished_at = derived.finished_at.map(|own| earlier.finished_at.map_or(own, |it| it.min(own)));
        }
        objects.insert(id, Latest { id, position: *position, epoch: *epoch, updated_at: *time, object, derived });
    }
}

fn total<T>(parts: &BTreeMap<String, T>, count: impl Fn(&T) -> i32) -> i64 {
    parts.values().map(|part| i64::from(count(part))).sum()
}

pub fn key_part(text: &str) -> String {
    text[..text.floor_char_boundary(KEY_PART_BYTES)].replace('\0', " ")
}

/// Gives nothing for no rows.
pub fn json<T: Serialize>(rows: impl IntoIterator<Item = T>) -> Result<Option<String>> {
    let rows = Vec::from_iter(rows);
    let text = serde_json::to_string(&rows).map_err(|error| Error::internal(error.to_string()))?;
    Ok((!rows.is_empty()).then(|| clean_for_jsonb(&text).unwrap_or(text)))
}
