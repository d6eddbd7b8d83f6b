//! Reading a projection without waiting for it.

use super::target;
use crate::error::Result;
use crate::filter::Filter;
use crate::log::Log;
use crate::log::read::subscription::Subscription;
use crate::postgres::Pool;

/// One projection's tables, for a reader that must not wait for them to catch up, as a recorder must not. Such a
/// reader takes the [`backlog`](Self::backlog) first, then reads the tables, and lays the events over the rows.
///
/// It has connections of its own, so that it does not queue behind users' queries either.
pub struct LaggingTables {
    log: Log,
    pool: Pool,
    projection: &'static str,
}

impl LaggingTables {
    pub fn new(log: &Log, projection: &'static str) -> Self {
        Self { log: log.clone(), pool: log.separate_database().pool, projection }
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Reads the events that the projection has yet to apply.
    pub async fn backlog(&self, filter: Filter) -> Result<Subscription> {
        let cursor = match target::stored(&self.pool, self.projection, false).await? {
            Some(stored) => stored.cursor,
            None => self.log.oldest_cursor().await?,
        };
        self.log.replay_after(cursor, filter).await
    }
}
