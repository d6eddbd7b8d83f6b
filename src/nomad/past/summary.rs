//! A job's summary, for which Nomad has no event: its allocations and its children, counted by their status.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::allocations::Allocation;
use super::search::Search;
use super::{Reader, read, stubs, whole};
use crate::api::state::Name;
use crate::error::Result;
use crate::event::names::topics::{ALLOCATION, EVALUATION, JOB};
use crate::json::payload::Payload;
use crate::log::read::timed;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Summary {
    #[serde(rename = "JobID")]
    job_id: String,
    namespace: String,
    summary: BTreeMap<String, Group>,
    children: Children,
    create_index: u64,
    modify_index: u64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    queued: i64,
    complete: i64,
    failed: i64,
    running: i64,
    starting: i64,
    lost: i64,
    unknown: i64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Children {
    pending: i64,
    running: i64,
    dead: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Job {
    status: String,
    create_index: u64,
    task_groups: Option<Vec<NamedGroup>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NamedGroup {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Evaluation {
    modify_index: u64,
    queued_allocations: Option<BTreeMap<String, i64>>,
}

impl Group {
    fn add(&mut self, client_status: &str, count: i64) {
        match client_status {
            "pending" => self.starting += count,
            "running" => self.running += count,
            "complete" => self.complete += count,
            "failed" => self.failed += count,
            "lost" => self.lost += count,
            _ => self.unknown += count,
        }
    }
}

impl Reader<'_> {
    pub(super) async fn summary(&mut self, Name { namespace, key: id, .. }: &Name, job: &Payload) -> Result<Summary> {
        let Job { create_index, task_groups, .. } = read(job.json());
        let mut groups = BTreeMap::from_iter(task_groups.into_iter().flatten().map(|it| (it.name, Group::default())));
        let mut children = Children::default();
        let search = |topic, column| Search::by(topic, Some(namespace), column, id);

        for allocation in self.list(search(ALLOCATION, "job_id"), stubs::allocation).await? {
            let Allocation { task_group, client_status, create_index: created, .. } = read(allocation.json());
            if created >= create_index {
                groups.entry(task_group).or_default().add(&client_status, 1);
            }
        }
        for child in self.search(search(JOB, "parent_id"), stubs::job).await? {
            match read::<Job>(child.json()).status.as_str() {
                "pending" => children.pending += 1,
                "running" => children.running += 1,
                _ => children.dead += 1,
            }
        }
        // Each evaluation that ends says how many of a group it has not been able to place.
        let evaluations = self.search(search(EVALUATION, "job_id"), whole).await?;
        let mut evaluations = Vec::from_iter(evaluations.iter().map(|it| read::<Evaluation>(it.json())));
        evaluations.retain(|it| it.modify_index >= create_index);
        evaluations.sort_by_key(|it| it.modify_index);
        for (group, queued) in evaluations.into_iter().flat_map(|it| it.queued_allocations.unwrap_or_default()) {
            groups.entry(group).and_modify(|group| group.queued = queued);
        }

        let query =
            sqlx::query_as(include_str!("collected.sql")).bind(&self.as_of.source.name).bind(namespace).bind(id);
        let query = query.bind(create_index.cast_signed()).bind(self.as_of.time);
        let collected: Vec<(Option<String>, String, i64)> =
            timed(query.fetch_all(self.as_of.asker.views.pool())).await?;
        for (group, client_status, count) in collected {
            match group {
                Some(group) => groups.entry(group).or_default().add(&client_status, count),
                None => children.dead += count,
            }
        }
        let (job_id, namespace) = (id.clone(), namespace.clone());
        Ok(Summary { job_id, namespace, summary: groups, children, create_index, modify_index: self.index })
    }
}
