//! The projection `nomad`: jobs, allocations and the rest of Nomad's typed views.

mod objects;
mod rows;

use self::rows::Rows;
use super::family;
use crate::error::Result;
use crate::event::names::topics;
use crate::history::family::Families;
use crate::history::projection::is_version;
use crate::views::{Logged, Projection, Pruning, Statement, Table};

pub const NAME: &str = "nomad";

const TABLES: [Table; 7] = [
    Table::new("jobs"),
    Table::new("job_versions"),
    Table { accumulates: true, ..Table::new("allocations") },
    Table::new("task_events"),
    Table::new("nodes"),
    Table { accumulates: true, ..Table::new("deployments") },
    Table::new("evaluations"),
];

pub struct NomadViews(pub Families);

impl Projection for NomadViews {
    fn name(&self) -> &'static str {
        NAME
    }

    fn version(&self) -> u32 {
        2
    }

    fn tables(&self) -> &'static [Table] {
        &TABLES
    }

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let mut rows = Rows::default();
        for at in events.iter().filter(|at| is_version(at) && self.0.of(at.event).name() == family::NAME) {
            rows.add(*at);
        }
        rows.into_statements()
    }

    /// A row stays for as long as history has a version of its object.
    fn prune(&self, Pruning { floor, .. }: &Pruning) -> Vec<String> {
        let delete = |table: &str, id: &str, topic: &str| {
            format!(
                r#"DELETE FROM annals.projected_{table} it WHERE position <= {floor} AND NOT EXISTS (
                       SELECT FROM annals.projected_versions WHERE topic = '{topic}' AND key = it.{id}
                           AND source = it.source AND namespace = it.namespace COLLATE "C" AND family = '{}')"#,
                family::NAME
            )
        };
        vec![
            delete("jobs", "id", topics::JOB),
            delete("job_versions", "job_id", topics::JOB),
            delete("allocations", "id", topics::ALLOCATION),
            delete("task_events", "allocation_id", topics::ALLOCATION),
            delete("nodes", "id", topics::NODE),
            delete("deployments", "id", topics::DEPLOYMENT),
            delete("evaluations", "id", topics::EVALUATION),
        ]
    }

    fn is_in_snapshots(&self) -> bool {
        true
    }
}
