//! What the recording believes to exist in a followed cluster, for comparing with the cluster itself.

use std::collections::HashMap;

use sqlx::AssertSqlSafe;

use crate::error::Result;
use crate::event::names::topics;
use crate::log::read::timed;
use crate::postgres::Pool;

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

/// The objects that have not been seen to go, by namespace and id.
pub async fn believed(
    pool: &Pool,
    source: &str,
    epoch: u32,
    kind: Listed,
) -> Result<HashMap<(String, String), Believed>> {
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
    let rows = timed(query.fetch_all(pool)).await?;
    Ok(rows.into_iter().map(|row| ((row.namespace.clone(), row.id.clone()), row)).collect())
}
