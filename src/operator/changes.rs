//! The projection `config_changes`: each change of a configuration, be it annals's own or a recorded cluster's.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::error::Result;
use crate::event::names::topics;
use crate::event::notices::ConfigChange;
use crate::history::projection::is_version;
use crate::json::diff::FieldChange;
use crate::json::payload::Payload;
use crate::log::erase::ERASED;
use crate::views::{Logged, Projection, Statement, Table};

const NAME: &str = "config_changes";
const TABLES: [Table; 1] = [Table::new(NAME)];

pub struct ConfigChanges;

#[derive(Serialize)]
struct Row<'a> {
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

impl Projection for ConfigChanges {
    fn name(&self) -> &'static str {
        NAME
    }

    fn tables(&self) -> &'static [Table] {
        &TABLES
    }

    fn forget(&self, _: u64) -> Vec<String> {
        vec![format!(
            "UPDATE annals.projected_{NAME} it SET fields = '{{}}', before = NULL, after = NULL FROM {ERASED}
             WHERE (it.position, it.ord) = (erased.position, erased.ord)"
        )]
    }

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        let mut rows = Vec::new();
        for at in events.iter().copied().filter(|at| at.event.topic == topics::OPERATOR && is_version(at)) {
            if let Some(note) = at.unreadable() {
                statements.push(note);
            } else if let Some(change) = ConfigChange::of(at.event) {
                let fields = change.fields();
                if fields.last().is_some_and(FieldChange::is_rest) {
                    statements.push(Statement::left_out(at, "its list of fields is cut short at the limit of a diff"));
                }
                rows.push(Row::of(at, change, fields));
            }
        }
        statements.push(Statement::insert(NAME, rows)?);
        Ok(statements)
    }

    fn is_in_snapshots(&self) -> bool {
        true
    }
}

impl<'a> Row<'a> {
    fn of(Logged { batch, ord, event }: Logged<'a>, change: ConfigChange, fields: Vec<FieldChange>) -> Self {
        Self {
            position: batch.position,
            ord,
            source: &batch.source,
            index: batch.index,
            time: batch.time,
            config: &event.key,
            r#type: &event.kind,
            actor: &batch.actor,
            fields: fields.into_iter().map(|field| field.path).collect(),
            before: change.before.into_jsonb(),
            after: change.after.into_jsonb(),
        }
    }
}
