//! The projections' part in retention.

use std::time::Duration;

use tokio_postgres::{Client, SimpleQueryMessage};

use super::target::Target;
use super::{Extent, Projection, Pruning, Views, declared};
use crate::error::{Error, ErrorKind, Result};
use crate::log::prune::{Ends, PruneTxn};
use crate::log::read::meta::Bounds;

/// Retention gives up its round if the slowest projection makes no progress for this long. It is longer than the
/// longest pause in which a projection yields to appends.
const STALL: Duration = Duration::from_secs(40);

/// The highest positions that the projections with a row for each event are to lose.
#[derive(Clone, Copy)]
pub struct Floors {
    pub packs: u64,
    pub declared: u64,
}

impl Views {
    /// Waits until every projection and every rebuild has read the batches up to `position`.
    pub async fn wait_for_all(&self, position: u64) -> Result<()> {
        let mut last = None;
        loop {
            let declared = declared::stored(self.pool()).await?;
            let names = self.names().into_iter().chain(declared.iter().map(|target| target.view.name()));
            match self.slowest(&Vec::from_iter(names), true, position, STALL).await? {
                None => return Ok(()),
                Some(slowest) if last.as_ref() == Some(&slowest) => {
                    return Err(held_by(&slowest.name, slowest.position));
                }
                slowest => last = slowest,
            }
        }
    }

    /// Deletes what goes when the ends move, and has the log keep what is still needed. Returns how many objects are
    /// forgotten although they may still exist.
    pub async fn prune(&self, pruning: &PruneTxn, earlier: &Bounds, ends: &Ends, floors: Floors) -> Result<u64> {
        let transaction = pruning.transaction();
        // This lock lets rounds go on, and keeps a rebuild from ending and a View from being dropped.
        let lock = "SELECT name, position, version, definition FROM annals.projections
                    WHERE name = ANY ($1) OR definition IS NOT NULL FOR KEY SHARE";
        let mut projections = Vec::from_iter(self.projections.iter().cloned());
        for row in transaction.query(lock, &[&self.names()]).await? {
            let position = row.try_get::<_, i64>(1)?.cast_unsigned();
            if position < ends.floor {
                return Err(held_by(row.try_get(0)?, position));
            }
            if let Some(definition) = row.try_get(3)? {
                projections.push(declared::View::read(row.try_get(2)?, definition)?);
            }
        }

        let limits = self.settings.limits;
        let of_views = Pruning { earlier_floor: earlier.views_floor, floor: ends.views_floor, limits };
        let of_rows = Pruning { earlier_floor: earlier.floor, floor: ends.floor, limits };
        let mut forgotten = 0;
        let mut referenced = Vec::new();
        for projection in projections.iter().filter(|it| it.extent() == Extent::History) {
            forgotten += run(transaction, &Target::live(projection), &of_views).await?;
            let older = |query| format!("SELECT * FROM ({query}) it WHERE position <= {}", ends.views_floor);
            referenced.extend(projection.referenced_events().map(older));
            referenced.extend(projection.current_events(&of_rows).filter(|_| ends.views_floor < ends.floor));
        }
        pruning.keep(earlier, ends, &referenced).await?;

        for projection in &projections {
            let floor = match projection.extent() {
                Extent::History => continue,
                Extent::Packs => floors.packs,
                Extent::Declared => floors.declared,
            };
            // It also holds off the rounds, which could merge a pack that is about to be pruned.
            let raise = "UPDATE annals.projections SET start = $3
                         WHERE name = $1 AND version = $2 AND start < $3 AND (NOT rebuilding OR definition IS NOT NULL)";
            let version = projection.version().cast_signed();
            if transaction.execute(raise, &[&projection.name(), &version, &floor.cast_signed()]).await? > 0 {
                run(transaction, &Target::live(projection), &Pruning::of_events(floor)).await?;
            }
        }
        Ok(forgotten)
    }

    /// The tables whose space a prune frees.
    pub async fn tables(&self) -> Result<Vec<String>> {
        let tables = self.projections.iter().flat_map(|projection| projection.tables());
        let declared = declared::stored(self.pool()).await?.into_iter().map(|target| target.view.table());
        Ok(tables.map(|table| format!("annals.projected_{}", table.name)).chain(declared).collect())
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
