//! Frees the space below the floor.
//!
//! A partition that is wholly pruned is dropped. Elsewhere, rows are deleted, and new ones reuse their room. A table of
//! which little is left is also rewritten, which gives the rest back to the disk.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::read::meta::Bounds;
use super::{Log, partitions};
use crate::error::Result;

const DELETE_POSITIONS: i64 = 10_000;
/// How long a vacuum waits for queries. What a longer one holds is left to autovacuum, or to the next prune.
const VACUUM_PATIENCE: Duration = Duration::from_secs(30);
const VACUUM_POLL: Duration = Duration::from_millis(200);
/// A table is not rewritten for less.
const MIN_FREED_BYTES: i64 = 8 << 20;

/// How much a table may still hold, if it is to be rewritten. Nobody can use it meanwhile.
#[derive(Clone, Copy)]
struct Remainder {
    rows: i64,
    bytes: i64,
}

/// Appends wait while a partition is rewritten.
const OF_PARTITION: Remainder = Remainder { rows: 20_000, bytes: 16 << 20 };
const OF_OTHER_TABLE: Remainder = Remainder { rows: 500_000, bytes: 128 << 20 };

const ABOVE_FLOOR: &str = "position > (SELECT floor FROM annals.meta)";

impl Log {
    /// Frees the room below the floor, in the log and in these tables.
    ///
    /// Of the partitions, only the one that takes the appends can reuse room. One that is full keeps its rows until it
    /// can be rewritten or dropped, since deleting them would cost writes and free nothing.
    pub(crate) async fn delete_pruned(&self, derived: &[String]) -> Result<()> {
        let Bounds { floor, head, .. } = self.bounds().await?;
        let client = self.database.connect(drop).await?;
        let canceller = self.database.cancel_on_drop(&client);
        client.lift_timeouts().await?;
        let mut tables = leaves(&client, &[&["annals.kept".to_owned()], derived].concat()).await?;
        let mut sparse = Vec::new();
        for table in &tables {
            sparse.extend(is_sparse(&client, table, "true", OF_OTHER_TABLE).await?.then(|| table.clone()));
        }
        let crossed = partitions::list(&client).await?.into_iter().find(|it| it.start <= floor && it.end > floor + 1);
        if let Some(partition) = crossed {
            let table = format!("annals.log_{}", partition.start);
            let is_sparse = is_sparse(&client, &table, ABOVE_FLOOR, OF_PARTITION).await?;
            sparse.extend(is_sparse.then(|| table.clone()));
            if (is_sparse || partition.end > head.position + 1) && delete_below_floor(&client, &table).await? {
                tables.push(table);
            }
        }
        outwait_snapshots(&client).await?;
        // Giving back a table's empty end would wait for a lock that stops appends.
        client.batch_execute(&format!("VACUUM (SKIP_LOCKED, TRUNCATE false) {}", tables.join(", "))).await?;
        rewrite(&client, sparse).await?;
        canceller.disarm();
        Ok(())
    }

    /// Drops the partitions below the floor, once no query needs them.
    pub(crate) async fn drop_pruned(&self) -> Result<()> {
        let client = self.database.connect(drop).await?;
        let canceller = self.database.cancel_on_drop(&client);
        client.lift_timeouts().await?;
        partitions::drop_pruned(&client).await?;
        canceller.disarm();
        Ok(())
    }
}

/// The tables, with its partitions in the place of one that has some.
async fn leaves(client: &Client, tables: &[String]) -> Result<Vec<String>> {
    let sql = "SELECT format('annals.%I', relname) FROM unnest($1) name JOIN pg_class c ON relkind = 'r'
               AND (c.oid = to_regclass(name) OR c.oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = to_regclass(name)))";
    let rows = client.query_typed(sql, &[(&tables, Type::TEXT_ARRAY)]).await?;
    Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
}

/// Whether the rows that meet the condition are few enough to be rewritten, and take less than half of the table.
async fn is_sparse(client: &Client, table: &str, condition: &str, most: Remainder) -> Result<bool> {
    // A column's size is read without fetching a value that is stored out of line.
    let sql = "SELECT pg_table_size(attrelid), string_agg(format('coalesce(pg_column_size(%I), 0)', attname), ' + ')
               FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped GROUP BY attrelid";
    let Some(row) = client.query_typed_opt(sql, &[(&table, Type::TEXT)]).await? else { return Ok(false) };
    let (stored, columns): (i64, &str) = (row.try_get(0)?, row.try_get(1)?);
    if stored < MIN_FREED_BYTES {
        return Ok(false);
    }
    let sql = format!(
        "SELECT count(*), coalesce(sum(bytes), 0) FROM (
             SELECT 32 + {columns} AS bytes FROM {table} WHERE {condition} LIMIT {}) rows",
        most.rows + 1
    );
    let row = client.query_typed_one(&sql, &[]).await?;
    let (rows, bytes): (i64, i64) = (row.try_get(0)?, row.try_get(1)?);
    Ok(rows <= most.rows && bytes <= most.bytes && stored - bytes >= bytes.max(MIN_FREED_BYTES))
}

/// Rewrites each table at a moment when nobody uses it. It never queues for a lock, since others would queue behind it.
async fn rewrite(client: &Client, mut tables: Vec<String>) -> Result<()> {
    let file_of = async |table: &str| -> Result<Option<u32>> {
        let sql = "SELECT pg_relation_filenode(to_regclass($1))";
        Ok(client.query_typed_one(sql, &[(&table, Type::TEXT)]).await?.try_get(0)?)
    };
    let deadline = Instant::now() + VACUUM_PATIENCE;
    while !tables.is_empty() && Instant::now() < deadline {
        for table in std::mem::take(&mut tables) {
            let Some(file) = file_of(&table).await? else { continue };
            client.batch_execute(&format!("VACUUM (FULL, SKIP_LOCKED) {table}")).await?;
            if file_of(&table).await? == Some(file) {
                tables.push(table);
                sleep(VACUUM_POLL).await;
            } else {
                // A rewritten table has no visibility map.
                client.batch_execute(&format!("VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false) {table}")).await?;
                tracing::info!(table, "gave a table's free space back to the disk");
            }
        }
    }
    Ok(())
}

/// Returns whether the partition had any such rows.
async fn delete_below_floor(client: &Client, table: &str) -> Result<bool> {
    let sql = format!(
        "DELETE FROM {table} WHERE position <= (SELECT floor FROM annals.meta)
                               AND position < (SELECT min(position) + $1 FROM {table})"
    );
    let mut has_deleted = false;
    while client.execute_typed(&sql, &[(&DELETE_POSITIONS, Type::INT8)]).await? > 0 {
        has_deleted = true;
    }
    Ok(has_deleted)
}

/// Waits for the queries that can still see what has just been deleted: a vacuum would leave those rows.
async fn outwait_snapshots(client: &Client) -> Result<()> {
    let sql = "SELECT pg_snapshot_xmax(pg_current_snapshot())::xid::text";
    let next: String = client.query_typed_one(sql, &[]).await?.try_get(0)?;
    let older = "SELECT FROM pg_stat_activity
                 WHERE datname = current_database() AND age(backend_xmin) > age($1::xid) LIMIT 1";
    let deadline = Instant::now() + VACUUM_PATIENCE;
    while Instant::now() < deadline && client.query_typed_opt(older, &[(&next, Type::TEXT)]).await?.is_some() {
        sleep(VACUUM_POLL).await;
    }
    Ok(())
}
