//! Fills a projection again, in a second set of tables, while readers keep the old rows.
//!
//! The new tables have a cursor of their own, so a rebuild survives a restart or a change of leader. Once they have
//! caught up, one transaction copies their rows over the old ones. A copy is slower than a rename, but it blocks no
//! reader, and leaves users' views, indexes and grants as they are.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, Executor};
use tokio_postgres::types::Type;

use super::target::Target;
use super::{Projection, Pruning, Views, prune};
use crate::api::views::Rebuild;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, notices};
use crate::log::objects::Change;
use crate::log::read::timed;

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL jit = off;
    SET LOCAL idle_in_transaction_session_timeout = '10s'";

/// What a rebuild does with the rows of history that has been discarded, which the log cannot give again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Discarded {
    /// They are carried over, since nobody has agreed to a loss.
    Keep,
    Lose,
}

impl Views {
    /// Says what a rebuild would lose. Returns `None` if all of history can still be read.
    async fn loss(&self, projection: &Arc<dyn Projection>) -> Result<Option<String>> {
        let through = self.log.bounds().await?.horizon;
        if through == 0 {
            return Ok(None);
        }
        let mut lost = Vec::new();
        for table in projection.tables() {
            let sql = format!("SELECT count(*) FROM annals.projected_{} WHERE position <= {through}", table.name);
            let count: i64 = timed(sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&self.database.pool)).await?;
            lost.extend((count > 0).then(|| format!("{count} of {}", table.view.unwrap_or(table.name))));
        }
        let rows = if lost.is_empty() { "none".to_owned() } else { lost.join(", ") };
        let mut loss = format!(
            "the batches up to position {through} were discarded without an archive, so a rebuild loses the rows \
             that come from them ({rows}), and what later rows remember of that time"
        );
        if projection.referenced_events().is_some() {
            loss += ". The objects that have not changed since then are forgotten: the next prune deletes the last \
                     copy of each, and its rows in every view";
        }
        Ok(Some(loss))
    }

    /// Has the leader rebuild a projection, unless it is doing so already. `actor` is the token that asks.
    pub async fn rebuild(&self, name: &str, force: bool, actor: &str) -> Result<Rebuild> {
        let target = Target::rebuild(self.projection(name)?);
        if target.stored(&self.database.pool).await?.is_none() {
            if !force && let Some(loss) = self.loss(&target.projection).await? {
                return Err(Error::conflict(format!("{loss}. To rebuild {name} all the same, give --force")));
            }
            self.prepare_rebuild(&target, if force { Discarded::Lose } else { Discarded::Keep }).await?;
        }
        // If the rebuild has ended already, its row is the projection's own by now.
        let sql = "SELECT started_at, start, position FROM annals.projections WHERE name = $1 ORDER BY rebuilding DESC LIMIT 1";
        let (started_at, start, position): (_, i64, i64) =
            timed(sqlx::query_as(sql).bind(name).fetch_one(&self.database.pool)).await?;
        // The event also wakes the leader, on whichever server that is.
        self.announce(notices::REBUILD_REQUESTED, name, actor).await?;
        Ok(Rebuild { started_at, start: start.cast_unsigned(), position: position.cast_unsigned(), error: None })
    }

    /// Gives up a rebuild. The old rows stay.
    pub async fn cancel_rebuild(&self, name: &str, actor: &str) -> Result<()> {
        if !self.drop_rebuild(&Target::rebuild(self.projection(name)?)).await? {
            return Err(Error::new(ErrorKind::NotFound, format!("{name} is not being rebuilt")));
        }
        self.announce(notices::REBUILD_CANCELLED, name, actor).await
    }

    async fn announce(&self, kind: &str, name: &str, actor: &str) -> Result<()> {
        let change = Change { events: vec![Event::new(notices::PROJECTION, kind, name)], ..Change::by(actor) };
        self.log.commit_upkeep(change, None).await.map(drop)
    }

    /// Creates the new tables and their cursor, unless they exist.
    pub(super) async fn prepare_rebuild(&self, target: &Target, discarded: Discarded) -> Result<()> {
        let start = self.log.oldest_cursor().await?;
        let live = Target::live(&target.projection);
        let mut transaction = timed(self.database.pool.begin_with(BEGIN)).await?;
        if !target.create(&mut *transaction, start).await? {
            return Ok(());
        }
        for table in target.projection.tables() {
            let (old, new) = (live.table(table), target.table(table));
            let mut sql = format!("DROP TABLE IF EXISTS {new}; CREATE TABLE {new} (LIKE {old} INCLUDING ALL)");
            if discarded == Discarded::Keep && start.position > 0 {
                sql += &format!("; INSERT INTO {new} SELECT * FROM {old} WHERE {}", table.older_rows(start.position));
            }
            transaction.execute(AssertSqlSafe(sql)).await?;
        }
        for statement in target.projection.amend() {
            transaction.execute(AssertSqlSafe(target.sql(&statement))).await?;
        }
        timed(transaction.commit()).await
    }

    /// Removes the new tables and their cursor. Returns false if there were none.
    pub(super) async fn drop_rebuild(&self, target: &Target) -> Result<bool> {
        let mut transaction = timed(self.database.pool.begin_with(BEGIN)).await?;
        let query = sqlx::query("DELETE FROM annals.projections WHERE name = $1 AND rebuilding").bind(target.name());
        if timed(query.execute(&mut *transaction)).await?.rows_affected() == 0 {
            return Ok(false);
        }
        timed(transaction.execute(AssertSqlSafe(drop_tables(target)))).await?;
        timed(transaction.commit()).await.map(|()| true)
    }

    /// Puts the new rows in the place of the old. Returns false if the old ones are ahead, since no reader may see
    /// a projection go back.
    pub(super) async fn finish_rebuild(&self, target: &Target) -> Result<bool> {
        let connection = self.database.connect(drop).await?;
        let canceller = self.database.cancel_on_drop(&connection);
        timed(connection.batch_execute(BEGIN)).await?;

        // This lock waits for a round of the old tables, and for retention, so the floor stays as it is read next.
        let name = [(&target.name() as _, Type::TEXT)];
        let lock = "SELECT position FROM annals.projections WHERE name = $1 ORDER BY rebuilding FOR UPDATE";
        let rows = connection.query_typed(lock, &name).await?;
        match rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<i64>, _>>()?[..] {
            [old, new] if new >= old => {}
            [_, _] => return Ok(false),
            // The rebuild has been cancelled.
            _ => return Ok(true),
        }
        let floor = self.log.bounds().await?.floor;
        if floor > 0 {
            prune::run(&connection, target, &Pruning { earlier_floor: floor, floor, limits: self.limits }).await?;
        }
        let live = Target::live(&target.projection);
        for table in target.projection.tables() {
            let (old, new) = (live.table(table), target.table(table));
            connection.batch_execute(&format!("DELETE FROM {old}; INSERT INTO {old} SELECT * FROM {new}")).await?;
        }
        connection.execute_typed("DELETE FROM annals.projections WHERE name = $1 AND NOT rebuilding", &name).await?;
        connection.execute_typed("UPDATE annals.projections SET rebuilding = false WHERE name = $1", &name).await?;
        connection.batch_execute(&format!("{}; COMMIT", drop_tables(target))).await?;
        canceller.disarm();
        tracing::info!(projection = target.name(), "rebuilt a projection");
        Ok(true)
    }
}

pub(super) fn drop_tables(target: &Target) -> String {
    let tables = Vec::from_iter(target.projection.tables().iter().map(|table| target.table(table)));
    format!("DROP TABLE IF EXISTS {}", tables.join(", "))
}
