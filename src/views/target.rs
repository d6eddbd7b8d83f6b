//! The tables that a runner writes, and the row of `annals.projections` that says how far they have come.

use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use sqlx::PgExecutor;

use super::{Projection, Table};
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::event::hash::Hash;
use crate::log::read::timed;

static TABLE_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"annals\.projected_(\w+)").expect("a valid pattern"));

/// One set of a projection's tables: those that readers see, or those that a rebuild fills.
#[derive(Clone)]
pub(super) struct Target {
    pub projection: Arc<dyn Projection>,
    pub rebuilding: bool,
}

/// How far a target has come.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub version: u32,
    /// It has not read the batches up to here. Packs and declared Views raise it as they are pruned.
    pub start: u64,
    pub cursor: Cursor,
}

impl Target {
    pub fn live(projection: &Arc<dyn Projection>) -> Self {
        Self { projection: projection.clone(), rebuilding: false }
    }

    pub fn rebuild(projection: &Arc<dyn Projection>) -> Self {
        Self { projection: projection.clone(), rebuilding: true }
    }

    pub fn name(&self) -> &str {
        self.projection.name()
    }

    /// The table's full name in SQL.
    pub fn table(&self, Table { name, .. }: &Table) -> String {
        format!("annals.{}_{name}", if self.rebuilding { "rebuilt" } else { "projected" })
    }

    /// One of the projection's statements, with this target's tables in it.
    pub fn sql(&self, statement: &str) -> String {
        let own = |found: &Captures<'_>| match self.projection.tables().iter().find(|table| table.name == &found[1]) {
            Some(table) => self.table(table),
            None => found[0].to_owned(),
        };
        TABLE_NAME.replace_all(statement, own).into_owned()
    }

    /// Returns `None` for a projection that has never run, or a rebuild that nobody has asked for.
    pub async fn stored(&self, executor: impl PgExecutor<'_>) -> Result<Option<Stored>> {
        stored(executor, self.name(), self.rebuilding).await
    }

    /// Creates the cursor, for a log whose head is `goal`. Returns false if it exists.
    pub async fn create(&self, executor: impl PgExecutor<'_>, start: u64, cursor: Cursor, goal: u64) -> Result<bool> {
        let sql = "INSERT INTO annals.projections (name, rebuilding, version, start, position, hash, goal)
                   VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING";
        let query = sqlx::query(sql).bind(self.name()).bind(self.rebuilding);
        let query = query.bind(self.projection.version().cast_signed()).bind(start.cast_signed());
        let query = query.bind(cursor.position.cast_signed()).bind(cursor.hash.as_bytes()).bind(goal.cast_signed());
        Ok(timed(query.execute(executor)).await?.rows_affected() == 1)
    }

    /// The statements that take out what the batches after a position have given.
    pub fn cut_after(&self, position: u64) -> Vec<String> {
        let delete = |table| format!("DELETE FROM {} WHERE position > {position}", self.table(table));
        let own = self.projection.cut_after(position).into_iter().map(|statement| self.sql(&statement));
        self.projection.tables().iter().map(delete).chain(own).collect()
    }

    /// Moves the cursor, and locks it until the transaction ends. Returns false if it is no longer as it was read,
    /// so that no batch is applied twice, even by two servers that both believe that they lead.
    pub async fn advance(&self, executor: impl PgExecutor<'_>, from: Stored, to: Cursor) -> Result<bool> {
        let sql = "UPDATE annals.projections SET position = $1, hash = $2
                   WHERE name = $3 AND rebuilding = $4 AND version = $5 AND hash = $6";
        let query = sqlx::query(sql).bind(to.position.cast_signed()).bind(to.hash.as_bytes());
        let query = query.bind(self.name()).bind(self.rebuilding);
        let query = query.bind(from.version.cast_signed()).bind(from.cursor.hash.as_bytes());
        Ok(timed(query.execute(executor)).await?.rows_affected() == 1)
    }
}

pub(super) async fn stored(executor: impl PgExecutor<'_>, name: &str, rebuilding: bool) -> Result<Option<Stored>> {
    let sql = "SELECT version, start, position, hash FROM annals.projections WHERE name = $1 AND rebuilding = $2";
    let query = sqlx::query_as::<_, (i32, i64, i64, Vec<u8>)>(sql).bind(name).bind(rebuilding);
    let Some((version, start, position, hash)) = timed(query.fetch_optional(executor)).await? else { return Ok(None) };
    let cursor = Cursor { position: position.cast_unsigned(), hash: Hash::from_stored(&hash)? };
    Ok(Some(Stored { version: version.cast_unsigned(), start: start.cast_unsigned(), cursor }))
}
