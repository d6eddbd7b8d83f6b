//! Signs the head of the log, for as long as the log is the one that was signed before.

use super::Log;
use super::read::{meta, timed};
use crate::error::{Error, ErrorKind, Result};
use crate::event::checkpoint::Checkpoint;
use crate::event::time;
use crate::json::payload::Payload;
use crate::secrets::{MasterKey, Signer};

/// Over a year of hours.
const MAX_KEPT: i64 = 10_000;

/// Each hour keeps its newest.
const STORE: &str = "
    WITH thinned AS (
        DELETE FROM annals.checkpoints WHERE position < $1 AND time >= date_trunc('hour', $2, 'UTC')
           OR position <= (SELECT position FROM annals.checkpoints ORDER BY position DESC OFFSET $4 LIMIT 1)
    )
    INSERT INTO annals.checkpoints VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";

pub struct CheckpointSigner {
    log: Log,
    /// Absent without a master key.
    signer: Option<Signer>,
}

impl CheckpointSigner {
    pub fn new(log: Log, key: Option<&MasterKey>) -> Self {
        Self { log, signer: key.map(Signer::new) }
    }

    /// Signs the head, unless it is still at the position `signed` or there is no key. Updates `signed`.
    pub async fn sign_if_moved(&self, signed: &mut u64) -> Result<()> {
        if self.signer.is_some() && self.log.head().position != *signed {
            *signed = self.sign().await.map_err(|error| error.about("no checkpoint is signed"))?.position;
        }
        Ok(())
    }

    pub async fn sign(&self) -> Result<Checkpoint> {
        let signer = self.signer.as_ref().ok_or_else(|| {
            Error::conflict("a checkpoint needs the master key, and this server has none: give it --master-key-file")
        })?;
        // The head is read first, or a rewrite in between would get a signature.
        let pool = &self.log.database.pool;
        let meta::Bounds { log_id, head, floor, .. } = meta::bounds(pool).await?;
        if let Some(last) = self.newest(1).await?.pop().filter(|it| it.position >= floor) {
            match self.log.cursor_at(last.position).await {
                Ok(now) if now.hash == last.hash => {}
                Err(error) if error.kind() != ErrorKind::Replaced => return Err(error),
                _ => {
                    return Err(Error::conflict(format!(
                        "the log is no longer the one that was signed at {}, up to position {}: run annals verify",
                        time::seconds(last.time),
                        last.position
                    )));
                }
            }
        }
        let checkpoint = signer.sign(log_id, head);
        let query = sqlx::query(STORE).bind(head.position.cast_signed()).bind(checkpoint.time);
        timed(query.bind(Payload::new(&checkpoint)?.as_str()).bind(MAX_KEPT - 1).execute(pool)).await?;
        self.log.metrics.checkpoint.set(head.position.cast_signed());
        Ok(checkpoint)
    }

    /// Newest first.
    pub async fn stored(&self) -> Result<Vec<Checkpoint>> {
        self.newest(MAX_KEPT).await
    }

    async fn newest(&self, count: i64) -> Result<Vec<Checkpoint>> {
        let query = sqlx::query_scalar("SELECT checkpoint FROM annals.checkpoints ORDER BY position DESC LIMIT $1");
        let stored = timed(query.bind(count).fetch_all(&self.log.database.pool)).await?;
        let parse = |json: String| serde_json::from_str(&json).ok().filter(Checkpoint::is_signed);
        let checkpoints: Option<_> = tokio::task::block_in_place(|| stored.into_iter().map(parse).collect());
        checkpoints.ok_or_else(|| Error::conflict("a stored checkpoint is not as it was signed"))
    }
}
