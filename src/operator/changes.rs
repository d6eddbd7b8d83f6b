//! The projection `config_changes`: each change of a configuration, be it annals's own or a recorded cluster's.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::error::Result;
use crate::event::notices::ConfigChange;
use crate::history::projection::is_version;
use crate::json::payload::Payload;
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

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let events = events.iter().copied().filter(|at| is_version(at) && !at.is_too_large_to_type());
        Ok(vec![Statement::insert(NAME, events.filter_map(Row::of))?])
    }

    fn is_in_snapshots(&self) -> bool {
        true
    }
}

impl<'a> Row<'a> {
    fn of(Logged { batch, ord, event }: Logged<'a>) -> Option<Self> {
        let change = ConfigChange::of(event)?;
        Some(Self {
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
        })
    }
}
