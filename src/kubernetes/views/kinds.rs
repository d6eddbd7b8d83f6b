//! Which kinds are no longer recorded, so that the views do not show their objects' last status as the present one.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::error::Result;
use crate::event::notices::{RECORDING, RECORDING_ENDED, RECORDING_STARTED};
use crate::views::{Logged, Statement};

#[derive(Serialize)]
struct KindRow<'a> {
    source: &'a str,
    kind: &'a str,
    api_group: &'a str,
    position: u64,
    ended_at: Option<DateTime<Utc>>,
}

pub fn statement(events: &[Logged<'_>]) -> Result<Statement> {
    let mut rows = BTreeMap::new();
    for Logged { batch, event, .. } in events.iter().filter(|at| at.event.topic == RECORDING) {
        let ended_at = match event.kind.as_str() {
            RECORDING_STARTED => None,
            RECORDING_ENDED => Some(batch.time),
            _ => continue,
        };
        let (kind, api_group) = event.key.split_once('.').unwrap_or((&event.key, ""));
        let row = KindRow { source: &batch.source, kind, api_group, position: batch.position, ended_at };
        rows.insert((row.source, kind, api_group), row);
    }
    Statement::new(include_str!("sql/kinds.sql"), rows.values())
}
