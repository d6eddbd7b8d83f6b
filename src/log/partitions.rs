//! Keeps a partition of the log ready ahead of the writers, and drops those below the floor.
//! Neither waits for a reader while it holds a lock that an append needs.

use tokio_postgres::Client;

use crate::error::Result;

const MIN_POSITIONS: u64 = 100_000;
/// The next partition is attached this far ahead, which leaves time to try again.
pub const HEADROOM_POSITIONS: u64 = MIN_POSITIONS / 2;

const ATTACHED: &str = r"
    SELECT substring(bound FROM 'FROM \(''?(\d+)')::bigint, substring(bound FROM 'TO \(''?(\d+)')::bigint, inhdetachpending
    FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid, pg_get_expr(relpartbound, c.oid) bound
    WHERE inhparent = 'annals.log'::regclass AND bound IS NOT NULL ORDER BY 1";
/// Those that were detached by a server which then ended.
const DETACHED: &str = r"
    SELECT substring(relname FROM 5)::bigint FROM pg_class
    WHERE relnamespace = 'annals'::regnamespace AND relname ~ '^log_\d+$' AND relkind = 'r' AND NOT relispartition";

/// The table `annals.log_{start}`.
#[derive(Clone, Copy)]
pub struct Partition {
    pub start: u64,
    /// The first position that it has no room for.
    pub end: u64,
    is_detaching: bool,
}

/// In order.
pub async fn list(client: &Client) -> Result<Vec<Partition>> {
    let partition = |row: tokio_postgres::Row| {
        let [start, end] = [0, 1].map(|column| row.try_get(column).map(i64::cast_unsigned));
        Ok(Partition { start: start?, end: end?, is_detaching: row.try_get(2)? })
    };
    client.query_typed(ATTACHED, &[]).await?.into_iter().map(partition).collect()
}

pub async fn floor(client: &Client) -> Result<u64> {
    Ok(client.query_typed_one("SELECT floor FROM annals.meta", &[]).await?.try_get::<_, i64>(0)?.cast_unsigned())
}

/// Attaches partitions until `position` has one, and gives the first position that has none.
/// It needs no turn: servers that race choose the same name, and one fails.
pub async fn cover(client: &Client, position: u64) -> Result<u64> {
    loop {
        let start = list(client).await?.last().map_or(1, |last| last.end);
        if start > position {
            return Ok(start);
        }
        // At a quarter of the log each, ten billion positions take about fifty. Under retention, the
        // size is also how much space waits to be freed.
        let positions = match floor(client).await? {
            0 => start / 4,
            floor => start.saturating_sub(floor) / 16,
        };
        create(client, start, start + MIN_POSITIONS.max(positions)).await?;
    }
}

/// Makes room for the positions from `first` on, if retention has dropped that.
pub async fn cover_from(client: &Client, first: u64) -> Result<()> {
    match list(client).await?.first() {
        Some(lowest) if lowest.start > first => create(client, first, lowest.start).await,
        _ => Ok(()),
    }
}

async fn create(client: &Client, start: u64, end: u64) -> Result<()> {
    // Unlike CREATE TABLE … PARTITION OF, this waits for no reader, and so stalls no append. The further
    // index finds a time within a window of positions. To add it to the parent would stall appends.
    let create = format!(
        "CREATE TABLE annals.log_{start} (LIKE annals.log INCLUDING ALL);
         CREATE INDEX ON annals.log_{start} USING brin (position, time) WITH (pages_per_range = 64, autosummarize = on);
         CREATE TRIGGER refuse_truncate BEFORE TRUNCATE ON annals.log_{start} EXECUTE FUNCTION annals.refuse_edit()"
    );
    client.batch_execute(&format!("SET LOCAL lock_timeout = '100ms'; {create}; {}", attach(start, end))).await?;
    tracing::info!(start, end, "attached a partition");
    Ok(())
}

fn attach(start: u64, end: u64) -> String {
    format!("ALTER TABLE annals.log ATTACH PARTITION annals.log_{start} FOR VALUES FROM ({start}) TO ({end})")
}

/// Drops the partitions that are wholly at or below the floor. It waits for as long as any query on
/// the log runs, so it needs a connection of its own.
pub async fn drop_pruned(client: &Client) -> Result<()> {
    let (mut partitions, limit) = (list(client).await?, floor(client).await?);
    partitions.retain(|it| it.is_detaching || it.end <= limit + 1);
    // While one is half detached, no other can be.
    partitions.sort_by_key(|it| !it.is_detaching);
    for Partition { start, end, is_detaching } in partitions {
        let how = if is_detaching { "FINALIZE" } else { "CONCURRENTLY" };
        client.batch_execute(&format!("ALTER TABLE annals.log DETACH PARTITION annals.log_{start} {how}")).await?;
        // A restore may have lowered the floor meanwhile.
        if end > floor(client).await? + 1 {
            client.batch_execute(&attach(start, end)).await?;
        }
    }
    for row in client.query_typed(DETACHED, &[]).await? {
        let start: i64 = row.try_get(0)?;
        let needed = format!("SELECT FROM annals.log_{start} WHERE position > (SELECT floor FROM annals.meta) LIMIT 1");
        if client.query_typed_opt(&needed, &[]).await?.is_none() {
            client.batch_execute(&format!("DROP TABLE annals.log_{start}")).await?;
            tracing::info!(start, "dropped a partition");
        }
    }
    Ok(())
}
