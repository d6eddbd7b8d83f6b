//! What the recording believes to exist in a cluster, for comparing with the cluster itself.
//!
//! It never waits for the projection. It reads the projection's rows, and lays over them the events that the
//! projection has yet to apply.

use std::collections::HashMap;

use sqlx::AssertSqlSafe;

use super::family::{Nomad, wrapped};
use crate::error::Result;
use crate::event::names::topics;
use crate::event::notices::RECONCILE;
use crate::filter::Filter;
use crate::filter::query::TopicFilter;
use crate::history::family::Family;
use crate::json::Json;
use crate::log::read::timed;
use crate::views::{LaggingTables, Logged};

/// Objects by namespace and id.
pub type Survey = HashMap<(String, String), Believed>;

/// The objects that Nomad can list, and that cease to exist without an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    Jobs,
    Nodes,
    Allocations,
}

impl Listed {
    pub const ALL: [Self; 3] = [Self::Jobs, Self::Nodes, Self::Allocations];

    pub fn topic(self) -> &'static str {
        match self {
            Self::Jobs => topics::JOB,
            Self::Nodes => topics::NODE,
            Self::Allocations => topics::ALLOCATION,
        }
    }
}

#[derive(sqlx::FromRow)]
pub struct Believed {
    namespace: String,
    id: String,
    /// Of its last version. Absent if that is of another epoch, or if its end was only inferred.
    pub modify_index: Option<i64>,
    /// For an allocation, its job and its deployment.
    pub filter_keys: Option<Vec<String>>,
}

/// The objects that have not been seen to go.
pub async fn believed(tables: &LaggingTables, source: &str, epoch: u32, kind: Listed) -> Result<Survey> {
    let evaluations = (kind == Listed::Jobs).then_some(topics::EVALUATION);
    let topics = [kind.topic(), RECONCILE].into_iter().chain(evaluations);
    let topics = topics.map(|topic| TopicFilter { topic: Some(topic.to_owned()), key: None }).collect();
    let mut backlog =
        Box::pin(tables.backlog(Filter { source: Some(source.to_owned()), topics, ..Filter::default() })).await?;
    let mut survey = projected(tables, source, epoch, kind).await?;
    while backlog.ended().is_none() {
        // This future is large, and unboxed it would be part of each caller's, and of each of their stack frames.
        let batches = Box::pin(backlog.next_batches()).await?;
        Logged::all(&batches).for_each(|at| update(&mut survey, epoch, kind, at));
    }
    Ok(survey)
}

async fn projected(tables: &LaggingTables, source: &str, epoch: u32, kind: Listed) -> Result<Survey> {
    let (table, filter_keys, or_inferred) = match kind {
        Listed::Jobs => ("jobs", "NULL::text[]", "OR inferred"),
        Listed::Nodes => ("nodes", "NULL::text[]", ""),
        Listed::Allocations => ("allocations", "ARRAY[coalesce(job_id, ''), coalesce(deployment_id, '')]", ""),
    };
    let sql = format!(
        "SELECT namespace, id, CASE WHEN epoch = $2 AND deleted_at IS NULL THEN modify_index END AS modify_index,
                {filter_keys} AS filter_keys
         FROM annals.projected_{table} WHERE source = $1 AND (deleted_at IS NULL {or_inferred})"
    );
    let query = sqlx::query_as::<_, Believed>(AssertSqlSafe(sql)).bind(source).bind(epoch.cast_signed());
    let rows = timed(query.fetch_all(tables.pool())).await?;
    Ok(rows.into_iter().map(|row| ((row.namespace.clone(), row.id.clone()), row)).collect())
}

/// Does to the survey what the projection will do to its rows.
fn update(survey: &mut Survey, epoch: u32, kind: Listed, Logged { batch, event, .. }: Logged<'_>) {
    let name = |id: &str| (event.namespace.clone(), id.to_owned());
    if let Some((_, id)) = Nomad.implied_deletion(event).filter(|(topic, _)| *topic == kind.topic())
        && let Some(job) = survey.get_mut(&name(id))
        && job.modify_index != Some(batch.index.cast_signed())
    {
        job.modify_index = None;
    }
    if Nomad.topic(event) != kind.topic() {
        return;
    }
    if Nomad.is_deletion(event) {
        survey.remove(&name(&event.key));
    } else if let Some(object) = wrapped(event) {
        let modify_index = object.get("ModifyIndex").and_then(|index| index.text().parse().ok());
        let text = |field| object.get(field).and_then(Json::as_str).unwrap_or_default().into_owned();
        let believed = Believed {
            namespace: event.namespace.clone(),
            id: event.key.clone(),
            modify_index: modify_index.filter(|_| batch.epoch == epoch),
            filter_keys: (kind == Listed::Allocations).then(|| vec![text("JobID"), text("DeploymentID")]),
        };
        survey.insert(name(&event.key), believed);
    }
}
