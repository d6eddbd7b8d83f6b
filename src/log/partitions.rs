//! Keeps a partition of the log ready ahead of the writers.

use tokio_postgres::Client;

use crate::error::Result;

const LEAST_POSITIONS: u64 = 100_000;
/// The next partition is attached this far ahead, which leaves time to try again.
pub const HEADROOM_POSITIONS: u64 = LEAST_POSITIONS / 2;

const END: &str = r"
    SELECT max(substring(pg_get_expr(c.relpartbound, c.oid) FROM 'TO \(''?(\d+)')::bigint)
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
    WHERE i.inhparent = 'annals.log'::regclass";

/// Attaches partitions until `position` has one, and gives the first position that has none.
/// It needs no turn: servers that race choose the same name, and one fails.
pub async fn cover(client: &Client, position: u64) -> Result<u64> {
    loop {
        let start = client.query_typed_one(END, &[]).await?.try_get::<_, i64>(0)?.cast_unsigned();
        if start > position {
            return Ok(start);
        }
        // Each is a quarter of the log, so that ten billion positions take about fifty.
        let end = start + LEAST_POSITIONS.max(start / 4);
        // Unlike CREATE TABLE … PARTITION OF, this waits for no reader, and so stalls no append.
        let attach = format!(
            "SET LOCAL lock_timeout = '100ms';
             CREATE TABLE annals.log_{start} (LIKE annals.log INCLUDING ALL);
             ALTER TABLE annals.log ATTACH PARTITION annals.log_{start} FOR VALUES FROM ({start}) TO ({end})"
        );
        client.batch_execute(&attach).await?;
        tracing::info!(start, end, "attached a partition");
    }
}
