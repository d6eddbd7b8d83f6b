//! Retired sources. Their events stay, but whoever names no source no longer comes across them.
//!
//! Each is an object, so it changes with its event, and snapshots carry it.

use sqlx::PgExecutor;

use super::Log;
use super::objects::{Change, ObjectId, Operation};
use super::read::timed;
use super::update::Origin;
use crate::error::Result;
use crate::event::{Event, notices};

/// Of the objects, whose names are those of the sources.
pub(super) const KIND: &str = "RetiredSource";

/// Gives the default to a recorded cluster that is in use, if there is one.
const PASS_DEFAULT_ON: &str = "
    UPDATE annals.meta SET default_source = (
        SELECT min(name) FROM annals.sources s WHERE kind NOT IN ('direct', 'system')
        AND NOT EXISTS (SELECT FROM annals.objects WHERE kind = $2 AND namespace = '' AND name = s.name)
    ) WHERE default_source = $1";

/// By name.
pub async fn retired(pool: impl PgExecutor<'_>) -> Result<Vec<String>> {
    let query = sqlx::query_scalar("SELECT name FROM annals.objects WHERE kind = $1 ORDER BY name").bind(KIND);
    timed(query.fetch_all(pool)).await
}

impl Log {
    /// By name.
    pub(crate) async fn retired_sources(&self) -> Result<Vec<String>> {
        retired(&self.database.pool).await
    }

    /// Retires a source, which then is no longer the default. It is safe to repeat.
    pub(crate) async fn retire(&self, source: &str, actor: &str) -> Result<()> {
        self.set_retired(source, true, actor).await?;
        timed(sqlx::query(PASS_DEFAULT_ON).bind(source).bind(KIND).execute(&self.database.pool)).await.map(drop)
    }

    /// Ends a source's retirement. Returns whether it was retired.
    pub(crate) async fn reinstate(&self, source: &str, actor: &str) -> Result<bool> {
        self.set_retired(source, false, actor).await
    }

    /// Returns whether that was a change.
    async fn set_retired(&self, source: &str, is_retired: bool, actor: &str) -> Result<bool> {
        let id = ObjectId::new(KIND, source);
        let plan = || async {
            let (kind, version, operation) = match (self.object(&id).await?, is_retired) {
                (None, true) => (notices::SOURCE_RETIRED, 0, Operation::Put { value: "{}".to_owned(), private: None }),
                (Some(object), false) => (notices::SOURCE_REINSTATED, object.modify_index, Operation::Delete),
                _ => return Ok((Change::by(actor), false)),
            };
            let events = vec![Event::new(notices::RETIREMENT, kind, source)];
            let operations = vec![(id.clone(), Operation::Expect(version)), (id.clone(), operation)];
            Ok((Change { events, operations, ..Change::by(actor) }, true))
        };
        Ok(self.update(Origin::Upkeep, plan).await?.0)
    }
}
