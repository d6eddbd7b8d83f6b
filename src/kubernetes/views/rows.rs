//! Turns versions of Kubernetes's objects into rows. A row's keys are the columns of its table.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::api::description::{ComputedStatus, Phase};
use crate::error::Result;
use crate::history::family::Family;
use crate::json::allowance::{Allowance, escaped_bytes};
use crate::kubernetes::POD;
use crate::kubernetes::family::Kubernetes;
use crate::kubernetes::object::{Object, Time};
use crate::kubernetes::occurrence::Occurrence;
use crate::views::{Logged, Statement, key_part};

/// A row of `pod_restarts` as JSON, without its texts.
const RESTART_BYTES: usize = 220;

/// What the rows of objects and of Events share. The first three are their key.
#[derive(Serialize)]
struct Head<'a> {
    source: &'a str,
    epoch: u32,
    uid: String,
    position: u64,
    ord: usize,
    resource_version: String,
    namespace: &'a str,
    name: &'a str,
    related: &'a [String],
}

#[derive(Serialize)]
struct ObjectRow<'a> {
    #[serde(flatten)]
    head: Head<'a>,
    api_version: String,
    kind: String,
    labels: BTreeMap<String, String>,
    owner_kind: Option<String>,
    owner_name: Option<String>,
    node: Option<String>,
    status: Phase,
    message: Option<String>,
    created_at: Time,
    updated_at: DateTime<Utc>,
    deleted_at: Time,
}

#[derive(Serialize)]
struct ColumnsRow<'a> {
    source: &'a str,
    epoch: u32,
    uid: String,
    position: u64,
    cells: BTreeMap<String, String>,
}

#[derive(Serialize)]
struct EventRow<'a> {
    #[serde(flatten)]
    head: Head<'a>,
    r#type: String,
    reason: String,
    message: String,
    reporter: String,
    node: Option<String>,
    object_kind: String,
    object_name: String,
    object_uid: String,
    count: i32,
    first_time: DateTime<Utc>,
    last_time: DateTime<Utc>,
}

#[derive(Serialize)]
struct RestartRow<'a> {
    source: &'a str,
    pod_uid: String,
    container: String,
    restart_count: i32,
    position: u64,
    time: DateTime<Utc>,
    namespace: &'a str,
    pod: &'a str,
    workload: Option<String>,
    node: Option<String>,
    reason: Option<String>,
    exit_code: Option<i32>,
}

#[derive(Default)]
pub struct Rows<'a> {
    objects: BTreeMap<(&'a str, u32, String), ObjectRow<'a>>,
    columns: BTreeMap<(&'a str, u32, String), ColumnsRow<'a>>,
    events: BTreeMap<(&'a str, u32, String), EventRow<'a>>,
    /// Each version of a Pod repeats them. The first counts.
    restarts: Vec<RestartRow<'a>>,
    notes: Vec<Statement>,
}

impl<'a> Rows<'a> {
    pub fn add(&mut self, at: Logged<'a>) {
        let Logged { batch, event, ord } = at;
        if let Some(note) = at.unreadable() {
            return self.notes.push(note);
        }
        let Some(object) = Object::read(event.payload.json()).ok().filter(|it| !it.metadata.uid.is_empty()) else {
            return;
        };
        let head = Head {
            source: &batch.source,
            epoch: batch.epoch,
            uid: key_part(&object.metadata.uid),
            position: batch.position,
            ord,
            resource_version: object.metadata.resource_version.clone(),
            namespace: &event.namespace,
            name: &event.key,
            related: event.filter_keys.as_deref().unwrap_or_default(),
        };
        if object.is_event() {
            return self.add_event(at, head);
        }
        if object.kind == POD {
            self.add_restarts(at, &head, &object);
        }
        let deleted_at = Kubernetes.is_deletion(event).then_some(batch.time);
        let status = deleted_at.map_or_else(|| ComputedStatus::of(&object, batch.time), ComputedStatus::deleted);
        if !status.kubectl.is_empty() {
            let (source, epoch, uid) = head.key();
            let row = ColumnsRow { source, epoch, uid, position: head.position, cells: status.kubectl };
            self.columns.insert(head.key(), row);
        }
        let Object { api_version, kind, metadata, spec, .. } = object;
        let (owner_kind, owner_name) =
            metadata.owner_references.into_iter().next().map(|it| (it.kind, it.name)).unzip();
        let row = ObjectRow {
            head,
            api_version,
            kind,
            labels: metadata.labels,
            owner_kind,
            owner_name,
            node: spec.node_name,
            status: status.status,
            message: filled(&status.message),
            created_at: metadata.creation_timestamp,
            updated_at: batch.time,
            deleted_at,
        };
        self.objects.insert(row.head.key(), row);
    }

    fn add_event(&mut self, Logged { batch, event, .. }: Logged<'a>, head: Head<'a>) {
        let occurrence = Occurrence::read(event.payload.json());
        let row = EventRow {
            head,
            reporter: occurrence.reporter().to_owned(),
            node: filled(occurrence.node()),
            count: occurrence.count(),
            first_time: occurrence.first().unwrap_or(batch.time),
            last_time: occurrence.last().unwrap_or(batch.time),
            r#type: occurrence.r#type,
            reason: occurrence.reason,
            message: occurrence.message,
            object_kind: occurrence.involved_object.kind,
            object_name: key_part(&occurrence.involved_object.name),
            object_uid: occurrence.involved_object.uid,
        };
        if self.events.get(&row.head.key()).is_none_or(|earlier| earlier.count <= row.count) {
            self.events.insert(row.head.key(), row);
        }
    }

    /// Each row repeats the names of the Pod, so the rows draw on an allowance.
    fn add_restarts(&mut self, at @ Logged { batch, event, .. }: Logged<'a>, head: &Head<'a>, pod: &Object) {
        let workload = pod.deployment().or(pod.metadata.owner_references.first().map(|owner| &*owner.name));
        let workload = workload.map(key_part);
        let node = pod.spec.node_name.as_deref().map(key_part);
        let names = [head.source, head.uid.as_str(), head.namespace, head.name].into_iter();
        let row_bytes = RESTART_BYTES + escaped_bytes(names.chain(workload.as_deref()).chain(node.as_deref()));
        let mut allowance = Allowance::for_input(event.payload.as_str().len());
        let containers = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        let restarted = containers.filter(|it| it.restart_count > 0).take_while(|_| allowance.take(row_bytes));
        self.restarts.extend(restarted.map(|container| {
            let end = container.last_state.terminated.as_ref();
            RestartRow {
                source: head.source,
                pod_uid: head.uid.clone(),
                container: key_part(&container.name),
                restart_count: container.restart_count,
                position: batch.position,
                time: end.and_then(|end| end.finished_at).unwrap_or(batch.time),
                namespace: head.namespace,
                pod: head.name,
                workload: workload.clone(),
                node: node.clone(),
                reason: end.and_then(|end| filled(&end.reason)),
                exit_code: end.and_then(|end| end.exit_code),
            }
        }));
        if allowance.is_exceeded() {
            self.notes.push(Statement::left_out(at, "its restarts are cut short at the limit of an event's rows"));
        }
    }

    pub fn into_statements(self) -> Result<Vec<Statement>> {
        let mut statements = vec![
            Statement::new(include_str!("sql/objects.sql"), self.objects.values())?,
            Statement::new(include_str!("sql/columns.sql"), self.columns.values())?,
            Statement::new(include_str!("sql/events.sql"), self.events.values())?,
            Statement::insert("kubernetes_restarts", self.restarts)?,
        ];
        statements.extend(self.notes);
        Ok(statements)
    }
}

impl<'a> Head<'a> {
    fn key(&self) -> (&'a str, u32, String) {
        (self.source, self.epoch, self.uid.clone())
    }
}

fn filled(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
