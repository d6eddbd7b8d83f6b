//! Takes out of the tables what retention takes out of the log.

use tokio_postgres::Client;

use crate::error::Result;
use crate::event::names::topics;

/// Each table of Nomad's objects, the column that names a row's object, and the object's topic.
const NOMAD: [(&str, &str, &str); 7] = [
    ("jobs", "id", topics::JOB),
    ("job_versions", "job_id", topics::JOB),
    ("allocations", "id", topics::ALLOCATION),
    ("task_events", "allocation_id", topics::ALLOCATION),
    ("nodes", "id", topics::NODE),
    ("deployments", "id", topics::DEPLOYMENT),
    ("evaluations", "id", topics::EVALUATION),
];

/// A name can pass from one of Kubernetes's objects to another, so these go by the version itself.
const KUBERNETES: [&str; 3] = [
    "DELETE FROM annals.projected_kubernetes_objects it WHERE position <= $1
     AND NOT EXISTS (SELECT FROM annals.projected_versions WHERE position = it.position AND ord = it.ord)",
    "DELETE FROM annals.projected_kubernetes_events it WHERE position <= $1
     AND NOT EXISTS (SELECT FROM annals.projected_versions WHERE topic = 'Event' AND key = it.name AND position = it.position)",
    "DELETE FROM annals.projected_kubernetes_restarts it WHERE position <= $1
     AND NOT EXISTS (SELECT FROM annals.projected_kubernetes_objects WHERE source = it.source AND uid = it.pod_uid)",
];

/// Leaves each existing object's last version at or below `floor`, and the typed rows of the objects
/// that still have a version. Gives how many objects were dropped only for being more than `per_topic`
/// or `in_all`.
///
/// The tables must have reached `floor`, and `client` must be in a transaction.
pub async fn forget(client: &Client, floor: u64, per_topic: u64, in_all: u64) -> Result<u64> {
    let [floor, per_topic, in_all] = [floor, per_topic, in_all].map(|it| i64::try_from(it).unwrap_or(i64::MAX));
    // The statistics say nothing of what these statements leave, and a wrong guess would take days.
    client.batch_execute("SET LOCAL enable_nestloop = off").await?;
    let forgotten: i64 =
        client.query_one(include_str!("forget.sql"), &[&floor, &per_topic, &in_all]).await?.try_get(0)?;
    for (table, id, topic) in NOMAD {
        let sql = format!(
            "DELETE FROM annals.projected_{table} it WHERE position <= $1 AND NOT EXISTS (
                 SELECT FROM annals.projected_versions WHERE topic = $2 AND key = it.{id} AND source = it.source
                 AND namespace = it.namespace COLLATE \"C\" AND family = 'plain')"
        );
        client.execute(&sql, &[&floor, &topic]).await?;
    }
    for sql in KUBERNETES {
        client.execute(sql, &[&floor]).await?;
    }
    client.batch_execute("RESET enable_nestloop").await?;
    Ok(forgotten.cast_unsigned())
}
