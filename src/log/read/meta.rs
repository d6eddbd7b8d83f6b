//! What is known about the log as a whole: its ends, its id and its default source.

use sqlx::PgExecutor;

use super::timed;
use crate::api::status::Status;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::hash::Hash;
use crate::event::source;
use crate::log::Log;
use crate::postgres::Pool;
use crate::secrets::Fingerprint;

/// The condition, in SQL, that the log has the batch with this position and hash, or had until retention took it.
/// What is stored about a batch is stored under it, since a failover may have lost the batch since it was read.
macro_rules! holds {
    ($position:literal, $hash:literal) => {
        concat!(
            "(SELECT ",
            $position,
            " <= floor OR EXISTS (SELECT FROM annals.log WHERE position = ",
            $position,
            " AND hash = ",
            $hash,
            ") FROM annals.meta)"
        )
    };
}
pub(in crate::log) use holds;

pub struct Bounds {
    /// The highest position that retention has taken out of Postgres.
    pub floor: u64,
    /// The highest position that is not in the archive either.
    pub horizon: u64,
    /// The highest position that the views have lost. It is the floor, unless they are kept for longer than the rows.
    pub views_floor: u64,
    pub head: Cursor,
    pub log_id: uuid::Uuid,
    pub default_source: String,
}

pub async fn bounds(pool: impl PgExecutor<'_>) -> Result<Bounds> {
    let sql =
        "SELECT floor, coalesce(horizon, floor), coalesce(views_floor, floor), log_id, default_source, position, hash
               FROM annals.meta
               LEFT JOIN (SELECT position, hash FROM annals.log ORDER BY position DESC LIMIT 1) head ON true";
    type Row = (i64, i64, i64, uuid::Uuid, Option<String>, Option<i64>, Option<Vec<u8>>);
    let (floor, horizon, views_floor, log_id, default_source, position, hash): Row =
        timed(sqlx::query_as(sql).fetch_one(pool)).await?;
    let head = Cursor { position: position.unwrap_or(0).cast_unsigned(), hash: stored_hash(hash)?.unwrap_or_default() };
    let default_source = default_source.unwrap_or_else(|| source::LOCAL.to_owned());
    let [floor, horizon, views_floor] = [floor, horizon, views_floor].map(i64::cast_unsigned);
    Ok(Bounds { floor, horizon, views_floor, head, log_id, default_source })
}

/// What confirming a read has found.
pub enum Confirmed {
    /// The read holds, and ends here.
    At(Cursor),
    /// It started below this floor, so only the archive has all of it.
    Archived { floor: u64 },
}

/// Confirms a read that went from `cursor` to `position`.
///
/// It must come after the read: retention and a restore can take rows away during one.
pub async fn confirm(pool: &Pool, cursor: Cursor, position: u64) -> Result<Confirmed> {
    match probe(pool, [cursor.position, position]).await? {
        (floor, _) if floor > cursor.position => Ok(Confirmed::Archived { floor }),
        (_, [Some(start), Some(hash)]) if start == cursor.hash => Ok(Confirmed::At(Cursor { position, hash })),
        _ => Err(replaced(cursor.position)),
    }
}

/// The floor, and the chain's hash at two positions, the first of which must not be below the horizon.
pub(super) async fn probe(pool: impl PgExecutor<'_>, positions: [u64; 2]) -> Result<(u64, [Option<Hash>; 2])> {
    let sql = "SELECT floor, coalesce(horizon, floor),
                   coalesce((SELECT hash FROM annals.log WHERE position = $1 LIMIT 1),
                            (SELECT prev_hash FROM annals.log WHERE position = $1 + 1 LIMIT 1)),
                   coalesce((SELECT hash FROM annals.log WHERE position = $2 LIMIT 1),
                            (SELECT prev_hash FROM annals.log WHERE position = $2 + 1 LIMIT 1))
               FROM annals.meta";
    let query = sqlx::query_as(sql).bind(positions[0].cast_signed()).bind(positions[1].cast_signed());
    let (floor, horizon, first, second): (i64, i64, _, _) = timed(query.fetch_one(pool)).await?;
    if positions[0] < horizon.cast_unsigned() {
        return Err(pruned(horizon.cast_unsigned()));
    }
    let at = |position, hash| if position == 0 { Ok(Some(Hash::default())) } else { stored_hash(hash) };
    Ok((floor.cast_unsigned(), [at(positions[0], first)?, at(positions[1], second)?]))
}

fn stored_hash(bytes: Option<Vec<u8>>) -> Result<Option<Hash>> {
    bytes.as_deref().map(Hash::from_stored).transpose()
}

pub fn pruned(horizon: u64) -> Error {
    let oldest = horizon + 1;
    let message = format!(
        "the cursor is below retention: the oldest position kept is {oldest}, so continue with after={horizon}"
    );
    Error::new(ErrorKind::Pruned { oldest }, message)
}

pub fn replaced(position: u64) -> Error {
    let message = format!("the batch at position {position} is not the one that was read before: the log was replaced");
    Error::new(ErrorKind::Replaced, message)
}

impl Log {
    /// The log's ends, as the database has them now.
    pub(crate) async fn bounds(&self) -> Result<Bounds> {
        bounds(&self.database.pool).await
    }

    /// The cursor just before the oldest batch that can be read, in Postgres or in the archive.
    pub(crate) async fn oldest_cursor(&self) -> Result<Cursor> {
        self.cursor_at(self.bounds().await?.horizon).await
    }

    /// For how long the first batch after `position` has been in Postgres. It is 0 if there is none.
    pub(crate) async fn seconds_behind(&self, position: u64) -> Result<u64> {
        let sql = "SELECT greatest(extract(epoch FROM now() - recorded_at), 0)::bigint FROM annals.log
                   WHERE position = greatest($1, (SELECT floor FROM annals.meta)) + 1 AND ord = 0";
        let query = sqlx::query_scalar(sql).bind(position.cast_signed());
        Ok(timed(query.fetch_optional(&self.database.pool)).await?.map_or(0, i64::cast_unsigned))
    }

    /// Whether a batch that was read has survived, in the sense of [`holds`].
    pub(crate) async fn holds(&self, batch: Cursor) -> Result<bool> {
        let query = sqlx::query_scalar(holds!("$1", "$2")).bind(batch.position.cast_signed());
        timed(query.bind(batch.hash.as_bytes()).fetch_one(&self.database.pool)).await
    }

    /// The cursor at `position`, which must be kept, or be just below the oldest that is.
    pub(crate) async fn cursor_at(&self, position: u64) -> Result<Cursor> {
        match probe(&self.database.pool, [position; 2]).await? {
            (floor, _) if position < floor => self.archived_cursor(position).await,
            (_, [hash, _]) => hash.map(|hash| Cursor { position, hash }).ok_or_else(|| replaced(position)),
        }
    }

    pub(crate) async fn status(&self) -> Result<Status> {
        let sources = self.sources().await?;
        let failing = self.failing_chores().await?;
        let Bounds { floor, horizon, views_floor, head, log_id, default_source } = bounds(&self.database.pool).await?;
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            healthy: self.health().is_ok(),
            log_id: log_id.to_string(),
            head: head.position,
            oldest: horizon + 1,
            floor,
            views_floor: (views_floor < floor).then_some(views_floor),
            default_source,
            sources,
            failing,
            set_aside: Default::default(),
            degraded: Vec::new(),
            disk: self.disk().await?,
        })
    }

    /// Stores the source that Nomad's routes use when none is named, for every server.
    pub(crate) async fn set_default_source(&self, name: &str) -> Result<()> {
        timed(sqlx::query("UPDATE annals.meta SET default_source = $1").bind(name).execute(&self.database.pool))
            .await?;
        Ok(())
    }

    /// The fingerprint of the log's master key, which `offered` becomes if it has none yet.
    pub(crate) async fn key_fingerprint(&self, offered: Option<Fingerprint>) -> Result<Option<Fingerprint>> {
        let sql = "UPDATE annals.meta SET key_fingerprint = coalesce(key_fingerprint, $1) RETURNING key_fingerprint";
        let query = sqlx::query_scalar::<_, Option<_>>(sql).bind(offered.map(|offered| offered.0));
        Ok(timed(query.fetch_one(&self.database.pool)).await?.map(Fingerprint))
    }

    pub(crate) async fn forget_key(&self) -> Result<()> {
        timed(sqlx::query("UPDATE annals.meta SET key_fingerprint = NULL").execute(&self.database.pool)).await?;
        Ok(())
    }
}
