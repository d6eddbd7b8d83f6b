//! The projection `kubernetes`: the typed views of Kubernetes's objects, Events and restarts.

mod kinds;
mod rows;

use self::rows::Rows;
use super::family;
use crate::error::Result;
use crate::history::family::Families;
use crate::history::projection::{blank, erased_versions, is_version, of_pruned_batch};
use crate::views::{ERASED_WORDS, LateIndex, Logged, Projection, Pruning, Statement, Table};

pub const NAME: &str = "kubernetes";

const TABLES: [Table; 5] = [
    Table::new("kubernetes_objects"),
    Table { view: None, ..Table::new("kubernetes_columns") },
    Table::new("kubernetes_events"),
    Table { view: None, ..Table::new("kubernetes_kinds") },
    Table { view: Some("pod_restarts"), ..Table::new("kubernetes_restarts") },
];

/// What the lists of a [past](super::past) moment walk along. The migration has the same definitions.
const INDEXES: [LateIndex; 3] = [
    // Kubernetes orders a list by `NAMESPACE/NAME`, so that `a-b` comes before `a`.
    LateIndex {
        name: "projected_versions_kubernetes",
        on: "annals.projected_versions
             (source, topic, family, (annals.namespace_key(namespace) || '/'), key, position DESC, ord DESC, time)
             WHERE family LIKE 'kubernetes%'",
        replaces: None,
    },
    LateIndex {
        name: "projected_versions_kubernetes_time",
        on: "annals.projected_versions (source, topic, time) WHERE family LIKE 'kubernetes%'",
        replaces: None,
    },
    LateIndex {
        name: "projected_kubernetes_events_time",
        on: "annals.projected_kubernetes_events (source, last_time, first_time)",
        replaces: None,
    },
];

pub struct KubernetesViews(pub Families);

impl Projection for KubernetesViews {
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
        let mut statements = rows.into_statements()?;
        statements.push(kinds::statement(events)?);
        Ok(statements)
    }

    /// A name can pass from one object to another, so a row stays for as long as history has that very version.
    fn prune(&self, Pruning { floor, .. }: &Pruning) -> Vec<String> {
        let delete = |table: &str, unless: &str| {
            format!(
                "DELETE FROM annals.projected_{table} it WHERE position <= {floor} AND NOT EXISTS (SELECT FROM {unless})"
            )
        };
        vec![
            delete("kubernetes_objects", "annals.projected_versions WHERE position = it.position AND ord = it.ord"),
            delete(
                "kubernetes_columns",
                "annals.projected_kubernetes_objects WHERE (source, epoch, uid) = (it.source, it.epoch, it.uid)",
            ),
            delete(
                "kubernetes_events",
                "annals.projected_versions WHERE topic = 'Event' AND key = it.name AND position = it.position",
            ),
            delete(
                "kubernetes_restarts",
                "annals.projected_kubernetes_objects WHERE source = it.source AND uid = it.pod_uid",
            ),
        ]
    }

    /// An object keeps its row, by which the recorder knows the version that it has.
    fn forget(&self, floor: u64) -> Vec<String> {
        let of_object = "(it.position, it.ord) = (v.position, v.ord)";
        vec![
            blank(
                "kubernetes_objects",
                &format!("labels = '{{}}', status = 'unknown', message = '{ERASED_WORDS}'"),
                of_object,
            ),
            format!(
                "DELETE FROM annals.projected_kubernetes_columns c USING annals.projected_kubernetes_objects it, {}
                 WHERE (c.source, c.epoch, c.uid) = (it.source, it.epoch, it.uid) AND {of_object}",
                erased_versions()
            ),
            blank(
                "kubernetes_events",
                &format!("reason = '', reporter = '', message = '{ERASED_WORDS}'"),
                "(it.position, it.name) = (v.position, v.key)",
            ),
            blank("kubernetes_restarts", "reason = NULL", "(it.position, it.pod) = (v.position, v.key)"),
            format!("UPDATE annals.projected_kubernetes_restarts it SET reason = NULL FROM {}", of_pruned_batch(floor)),
        ]
    }

    fn late_indexes(&self) -> &'static [LateIndex] {
        &INDEXES
    }

    fn takes_erased(&self) -> bool {
        true
    }

    fn is_in_snapshots(&self) -> bool {
        true
    }
}
