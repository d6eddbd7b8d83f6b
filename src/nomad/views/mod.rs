//! The projection `nomad`: jobs, allocations and the rest of Nomad's typed views.

mod objects;
mod rows;

use self::rows::Rows;
use super::family;
use crate::error::Result;
use crate::event::names::topics;
use crate::history::family::Families;
use crate::history::projection::{blank, erased_versions, is_version, of_pruned_batch};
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

    /// A row keeps its ids, numbers and times, by which the recorder still knows its object.
    fn forget(&self, floor: u64) -> Vec<String> {
        let without = |table: &str, columns: &str| {
            let assignments = Vec::from_iter(columns.split(' ').map(|column| format!("{column} = NULL"))).join(", ");
            // A deletion moves the position, and leaves the rest as the last version had it.
            let deleted =
                if matches!(table, "jobs" | "allocations" | "nodes") { "it.deleted_at IS NOT NULL" } else { "false" };
            let is_its = "(it.source, it.namespace, it.id) = (v.source, v.namespace, v.key)";
            blank(table, &assignments, &format!("{is_its} AND (it.position = v.position OR {deleted})"))
        };
        vec![
            without("jobs", "name type status node_pool datacenters meta"),
            without("allocations", "name task_group node_name desired_status client_status client_description"),
            without("nodes", "name datacenter node_pool node_class status eligibility version"),
            without("deployments", "status status_description"),
            without("evaluations", "type triggered_by status status_description failed_task_groups exhausted"),
            format!(
                "DELETE FROM annals.projected_task_events it USING {}
                 WHERE (it.source, it.allocation_id) = (v.source, v.key)
                   AND (it.position = v.position OR it.position <= least(v.position, {floor}))",
                erased_versions()
            ),
            format!("DELETE FROM annals.projected_task_events it USING {}", of_pruned_batch(floor)),
        ]
    }

    fn takes_erased(&self) -> bool {
        true
    }

    fn is_in_snapshots(&self) -> bool {
        true
    }
}
