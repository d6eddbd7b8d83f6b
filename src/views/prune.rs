//! The projections' part in retention.

use std::time::Duration;

use tokio_postgres::{Client, SimpleQueryMessage};

use super::target::Target;
use super::{Pruning, Views};
use crate::error::{Error, ErrorKind, Result};

/// Retention gives up its round if the slowest projection makes no progress for this long. It is longer than the
/// longest pause in which a projection yields to appends.
const STALL: Duration = Duration::from_secs(40);

impl Views {
    /// Waits until every projection and every rebuild has read the batches up to `floor`, which are about to go.
    pub async fn wait_before_pruning(&self, floor: u64) -> Result<()> {
        let mut last = None;
        loop {
            match self.slowest(&self.names(), true, floor, STALL).await? {
                None => return Ok(()),
                Some(slowest) if last.as_ref() == Some(&slowest) => {
                    return Err(held_by(&slowest.name, slowest.position));
                }
                slowest => last = slowest,
            }
        }
    }

    /// Deletes what goes when the floor rises, in retention's transaction. Returns how many objects are forgotten
    /// although they may still exist.
    pub async fn prune(&self, transaction: &Client, earlier_floor: u64, floor: u64) -> Result<u64> {
        // This lock lets rounds go on, and keeps a rebuild from ending.
        let lock = "SELECT name, position FROM annals.projections WHERE name = ANY ($1) FOR KEY SHARE";
        for row in transaction.query(lock, &[&self.names()]).await? {
            let position = row.try_get::<_, i64>(1)?.cast_unsigned();
            if position < floor {
                return Err(held_by(row.try_get(0)?, position));
            }
        }
        let pruning = Pruning { earlier_floor, floor, limits: self.limits };
        let mut forgotten = 0;
        for projection in self.projections.iter() {
            forgotten += run(transaction, &Target::live(projection), &pruning).await?;
        }
        Ok(forgotten)
    }

    /// The tables whose space a prune frees.
    pub fn tables(&self) -> Vec<String> {
        let tables = self.projections.iter().flat_map(|projection| projection.tables());
        tables.map(|table| format!("annals.projected_{}", table.name)).collect()
    }

    /// The queries for the events that the projections' rows point to.
    pub fn referenced_events(&self) -> Vec<&'static str> {
        self.projections.iter().filter_map(|projection| projection.referenced_events()).collect()
    }
}

/// Runs one projection's statements, and adds up the numbers that they return.
pub(super) async fn run(transaction: &Client, target: &Target, pruning: &Pruning) -> Result<u64> {
    // The statistics say nothing of what these statements leave, and a wrong guess would take days.
    transaction.batch_execute("SET LOCAL enable_nestloop = off").await?;
    let mut forgotten = 0;
    for statement in target.projection.prune(pruning) {
        for message in transaction.simple_query(&target.sql(&statement)).await? {
            if let SimpleQueryMessage::Row(row) = message {
                let count = row.try_get(0)?.and_then(|count| count.parse::<u64>().ok());
                forgotten += count.ok_or_else(|| Error::internal("a projection's prune returned no count"))?;
            }
        }
    }
    transaction.batch_execute("RESET enable_nestloop").await?;
    Ok(forgotten)
}

fn held_by(name: &str, position: u64) -> Error {
    let message = format!("the projection {name} has only come to position {position}: see `annals view list`");
    Error::new(ErrorKind::Busy, message)
}
