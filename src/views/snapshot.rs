//! The projections' part in snapshots. A snapshot of a pruned log carries the rows that its batches cannot give.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, PgConnection};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::rebuild::drop_tables;
use super::target::Target;
use super::{Extent, Projection, Projections, Pruning, Table, declared};
use crate::error::{Error, Result};
use crate::event::batch::Cursor;
use crate::event::limits::{FRAME_TEXT_BYTES, MIB};
use crate::json::payload::Payload;

impl Projections {
    fn in_snapshots(&self) -> impl Iterator<Item = &dyn Projection> {
        self.iter().map(|projection| &**projection).filter(|projection| projection.is_in_snapshots())
    }

    fn snapshot_tables(&self) -> Vec<&'static Table> {
        self.in_snapshots().flat_map(Projection::tables).collect()
    }

    /// Whether a snapshot may have rows of this table.
    pub(crate) fn has_snapshot_table(&self, name: &str) -> bool {
        self.snapshot_tables().iter().any(|table| table.name == name)
    }

    /// Passes each row that a snapshot must carry to `write`, with its table's name.
    pub(crate) async fn save(
        &self,
        transaction: &mut PgConnection,
        floor: u64,
        views_floor: u64,
        mut write: impl FnMut(&str, Payload) -> Result<()>,
    ) -> Result<()> {
        // Only the views' own history depends on packs. Any older ones are had again from the archive.
        let is_needed = |it: &&dyn Projection| floor > 0 && (it.extent() == Extent::History || views_floor < floor);
        for table in Vec::from_iter(self.in_snapshots().filter(is_needed).flat_map(Projection::tables)) {
            let sql = format!(
                "SELECT to_json(it)::text FROM annals.projected_{} it WHERE {}",
                table.name,
                table.older_rows(floor)
            );
            let mut rows = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql)).fetch(&mut *transaction);
            while let Some(row) = rows.try_next().await? {
                if row.len() > FRAME_TEXT_BYTES - MIB {
                    return Err(Error::too_large(format!("a row of {} is too large for a snapshot", table.name)));
                }
                write(table.name, Payload::from_stored(row)?)?;
            }
        }
        Ok(())
    }

    /// Empties all tables and resets all cursors, for a log that is being replaced.
    pub(crate) async fn clear(&self, transaction: &Client) -> Result<()> {
        transaction.batch_execute("DELETE FROM annals.projections WHERE definition IS NULL").await?;
        declared::clear(transaction).await?;
        for projection in self.iter() {
            transaction.batch_execute(&drop_tables(&Target::rebuild(projection))).await?;
            for table in projection.tables() {
                transaction.batch_execute(&format!("DELETE FROM annals.projected_{}", table.name)).await?;
            }
        }
        Ok(())
    }

    /// Inserts rows of a snapshot into a table for which [`has_snapshot_table`](Self::has_snapshot_table) holds.
    pub(crate) async fn restore_rows(&self, transaction: &Client, table: &str, rows: &[&Payload]) -> Result<()> {
        let table = format!("annals.projected_{table}");
        let sql = format!("INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1::json)");
        // The list is no payload: around the deepest row, it would be one level too deep.
        let rows = serde_json::to_string(rows).expect("payloads are JSON");
        Ok(transaction.execute_typed(&sql, &[(&rows, Type::TEXT)]).await.map(drop)?)
    }

    /// Has the projections whose rows were restored go on after the snapshot's floor.
    pub(crate) async fn resume_at(&self, transaction: &Client, floor: Cursor, views_floor: u64) -> Result<()> {
        let sql = "INSERT INTO annals.projections (name, rebuilding, version, start, position, hash)
                   VALUES ($1, false, $2, $3, $4, $5)";
        for projection in Vec::from_iter(self.in_snapshots()) {
            let version = projection.version().cast_signed();
            let [start, position] = [views_floor, floor.position].map(u64::cast_signed);
            transaction
                .execute(sql, &[&projection.name(), &version, &start, &position, &floor.hash.as_bytes()])
                .await?;
            let mut statements = projection.amend();
            statements.extend(projection.cut_after(floor.position));
            if projection.extent() == Extent::Packs {
                statements.extend(projection.prune(&Pruning::of_events(views_floor)));
            }
            transaction.batch_execute(&statements.join(";")).await?;
        }
        Ok(())
    }
}
