//! A source's epochs, and how an index is found among them.

use chrono::{DateTime, Utc};

use crate::error::Result;
use crate::filter::Mark;
use crate::postgres::Pool;

pub const QUERY: &str = include_str!("epochs.sql");

#[derive(sqlx::FromRow)]
pub struct Epoch {
    pub name: String,
    pub kind: String,
    #[sqlx(try_from = "i32")]
    pub epoch: u32,
    #[sqlx(try_from = "i64")]
    pub pruned_index: u64,
    #[sqlx(try_from = "i64")]
    pub last_index: u64,
    pub pruned_until: Option<DateTime<Utc>>,
    pub position: Option<i64>,
    pub time: Option<DateTime<Utc>>,
}

/// The epochs of one source or of all, oldest first.
pub async fn load(pool: &Pool, source: Option<&str>) -> Result<Vec<Epoch>> {
    super::read::timed(sqlx::query_as(QUERY).bind(source.map(|source| [source])).fetch_all(pool)).await
}

/// The newest epoch that reached `index`, or else the current one, which may yet reach it.
pub fn reaching(epochs: &[Epoch], index: u64) -> u32 {
    epochs.iter().rfind(|epoch| epoch.last_index >= index).or(epochs.last()).map_or(1, |epoch| epoch.epoch)
}

/// Whether a batch at or after `mark` is neither in Postgres nor in the archive.
pub fn pruned_from(epochs: &[Epoch], mark: Mark) -> bool {
    epochs.iter().any(|epoch| epoch.pruned_index > 0 && Mark { epoch: epoch.epoch, index: epoch.pruned_index } >= mark)
}
