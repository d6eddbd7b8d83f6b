//! Fills a projection again, in a second set of tables, while readers keep the old rows.
//!
//! The new tables have a cursor of their own, so a rebuild survives a restart or a change of leader. Once they have
//! caught up, one transaction copies their rows over the old ones. A copy is slower than a rename, but it blocks no
//! reader, and leaves users' views, indexes and grants as they are. A declared View, whose columns may change, gets
//! a new table instead.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, Executor};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::target::Target;
use super::{Extent, Projection, Pruning, Views, declared, prune};
use crate::api::views::Rebuild;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, notices};
use crate::log::objects::Change;
use crate::log::read::meta::Bounds;
use crate::log::read::timed;

pub(super) const BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL jit = off;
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
        let refusal = |loss| Error::conflict(format!("{loss}. To rebuild {name} all the same, give --force"));
        if let Some(view) = declared::stored(self.pool()).await?.into_iter().find(|it| it.view.name() == name) {
            let horizon = self.log.bounds().await?.horizon;
            if !force && view.start < horizon {
                return Err(refusal(format!(
                    "a rebuild loses the rows up to position {horizon}, which no replay reaches"
                )));
            }
            self.declare(&view.view.definition).await?;
        } else if let target = Target::rebuild(self.projection(name)?)
            && target.stored(&self.database.pool).await?.is_none()
        {
            // What `--retain-views` keeps is never given up by the way: time travel would be wrong without it.
            let Bounds { views_floor, horizon, .. } = self.log.bounds().await?;
            let may_lose = target.projection.extent() == Extent::History && views_floor >= horizon;
            if may_lose
                && !force
                && let Some(loss) = self.loss(&target.projection).await?
            {
                return Err(refusal(loss));
            }
            self.prepare_rebuild(&target, if may_lose && force { Discarded::Lose } else { Discarded::Keep }).await?;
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
        let declared = declared::stored(self.pool()).await?;
        let was_under_way = match Vec::from_iter(declared.iter().filter(|it| it.view.name() == name))[..] {
            [] => self.drop_rebuild(&Target::rebuild(self.projection(name)?)).await?,
            [shown, next] if shown.view.definition != next.view.definition => {
                return Err(Error::conflict(format!("{name} is being filled for an edit: apply the earlier manifest")));
            }
            [_, next] => self.drop_refill(&next.view).await?,
            _ => false,
        };
        if !was_under_way {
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
        let live = Target::live(&target.projection);
        let Bounds { horizon, head, .. } = self.log.bounds().await?;
        let held_after = live.stored(self.pool()).await?.map_or(u64::MAX, |stored| stored.start);
        let start = match target.projection.extent() {
            Extent::Packs if self.settings.age.is_some() => self.oldest_wanted().await?,
            Extent::Packs => self.log.cursor_at(self.packs_start().await?.max(horizon)).await?,
            _ => self.log.oldest_cursor().await?,
        };
        let holds_after = if discarded == Discarded::Keep { start.position.min(held_after) } else { start.position };
        let mut transaction = timed(self.database.pool.begin_with(BEGIN)).await?;
        if !target.create(&mut *transaction, holds_after, start, head.position).await? {
            return Ok(());
        }
        // It keeps an erasure from missing the rows that are copied.
        let lock = sqlx::query("SELECT FROM annals.projections WHERE name = $1 FOR KEY SHARE").bind(target.name());
        transaction.execute(lock).await?;
        for table in target.projection.tables() {
            let (old, new) = (live.table(table), target.table(table));
            let mut sql = format!("DROP TABLE IF EXISTS {new}; CREATE TABLE {new} (LIKE {old} INCLUDING ALL)");
            if discarded == Discarded::Keep && start.position > 0 {
                sql += &format!("; INSERT INTO {new} SELECT * FROM {old} WHERE {}", table.older_rows(start.position));
            }
            transaction.execute(AssertSqlSafe(sql)).await?;
        }
        for statement in [target.projection.amend(), target.projection.cut_after(start.position)].concat() {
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
        let lock = "SELECT position, version FROM annals.projections WHERE name = $1 ORDER BY rebuilding FOR UPDATE";
        let rows = connection.query_typed(lock, &name).await?;
        let read = |row: &Row| Ok((row.try_get(0)?, row.try_get::<_, i32>(1)?.cast_unsigned()));
        match rows.iter().map(read).collect::<Result<Vec<(i64, u32)>>>()?[..] {
            [(old, _), (new, version)] if version == target.projection.version() => {
                if new < old {
                    return Ok(false);
                }
            }
            // The rebuild has been cancelled.
            _ => return Ok(true),
        }
        if target.projection.extent() == Extent::Declared {
            declared::replace(&connection, target.name()).await?;
        }
        let floor = self.log.bounds().await?.views_floor;
        if floor > 0 && target.projection.extent() == Extent::History {
            let pruning = Pruning { earlier_floor: floor, floor, limits: self.settings.limits };
            prune::run(&connection, target, &pruning).await?;
        }
        let live = Target::live(&target.projection);
        for table in target.projection.tables() {
            let (old, new) = (live.table(table), target.table(table));
            connection.batch_execute(&format!("DELETE FROM {old}; INSERT INTO {old} SELECT * FROM {new}")).await?;
        }
        connection.execute_typed("DELETE FROM annals.projections WHERE name = $1 AND NOT rebuilding", &name).await?;
        connection.execute_typed("UPDATE annals.projections SET rebuilding = false WHERE name = $1", &name).await?;
        connection.batch_execute(&format!("{} COMMIT", drop_tables(target))).await?;
        canceller.disarm();
        self.replaced.notify_one();
        tracing::info!(projection = target.name(), "rebuilt a projection");
        Ok(true)
    }
}

pub(super) fn drop_tables(target: &Target) -> String {
    target.projection.tables().iter().map(|table| format!("DROP TABLE IF EXISTS {};", target.table(table))).collect()
}
