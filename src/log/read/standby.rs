//! Takes the reading of batches off the primary, where there is a standby.
//!
//! A standby may lag, be down, or have gone its own way. It serves only up to its head, and only if
//! the primary has the same hash there: the chain then vouches for every batch before. All else is
//! read from the primary, so that no reader can tell the difference.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use sqlx::PgExecutor;
use tokio::time::Instant;

use super::meta;
use super::scan::{Order, Read};
use super::window::Window;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::filter::Filter;
use crate::log::Log;
use crate::postgres::{Database, Pool, Settings, within};

/// How long a standby that has failed is left alone.
const REST: Duration = Duration::from_secs(10);
const CHECK_TIMEOUT: Duration = Duration::from_secs(4);
/// One snapshot for the check and the read, since the address may stand for several standbys.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

pub struct Standby {
    pool: Pool,
    failed_at: Mutex<Option<Instant>>,
}

impl Standby {
    /// Returns `None` if the work fails, or other work has failed lately.
    async fn attempt<T>(&self, work: impl Future<Output = Result<T>>) -> Option<T> {
        let failed_at = || self.failed_at.lock().unwrap_or_else(PoisonError::into_inner);
        if failed_at().is_some_and(|at| at.elapsed() < REST) {
            return None;
        }
        let result = work.await;
        match (std::mem::replace(&mut *failed_at(), result.is_err().then(Instant::now)), &result) {
            (None, Err(error)) => tracing::warn!(%error, "the standby cannot be read, so the primary serves all reads"),
            (Some(_), Ok(_)) => tracing::info!("the standby can be read again"),
            _ => {}
        }
        result.ok()
    }
}

impl Log {
    /// Connects only when there is something to read.
    pub(crate) fn with_standby(self, settings: &Settings) -> Result<Self> {
        let standby = Standby { pool: Database::new(settings)?.pool, failed_at: Mutex::default() };
        Ok(Self { standby: Some(Arc::new(standby)), ..self })
    }

    /// Runs `work` on the standby, if there is one that holds this log, and gives nothing unless it succeeds.
    pub(crate) async fn on_standby<T>(&self, work: impl Future<Output = Result<T>>) -> Option<T> {
        let standby = self.standby.as_ref()?;
        let checked = async {
            // The primary shows a commit only once its synchronous standby has it, so this one may be ahead.
            let shown = meta::bounds(&self.database.pool).await?.head.position;
            let head = within(CHECK_TIMEOUT, meta::bounds(&standby.pool)).await?.head.position;
            self.check_copy(&standby.pool, head.min(shown)).await?;
            work.await
        };
        standby.attempt(checked).await
    }

    /// Reads from the near end of a range, and gives the part of it that the read is about. The floor
    /// must be confirmed afterwards, on the primary.
    pub(crate) async fn scan(
        &self,
        filter: &Filter,
        range: (u64, u64),
        order: Order,
        window: &mut Window,
    ) -> Result<(Read, (u64, u64))> {
        window.read_at_most(self.read_budget.step_bytes());
        let (read, part) = self.scan_window(filter, range, order, window).await?;
        if !read.is_before_large() {
            return Ok((read, part));
        }
        let _seat = self.read_budget.admit(&self.read_budget.large_scans).await?;
        self.scan_window(filter, range, order, &mut window.for_large_batch()).await
    }

    async fn scan_window(
        &self,
        filter: &Filter,
        range: (u64, u64),
        order: Order,
        window: &mut Window,
    ) -> Result<(Read, (u64, u64))> {
        loop {
            self.metrics.scans.inc();
            let part = window.of(range, order);
            if let Some(read) = self.scan_standby(filter, part, order, window).await {
                self.metrics.standby_scans.inc();
                match read {
                    Some(read) => return Ok(read),
                    None => continue,
                }
            }
            let sifted = window.sift(&self.database.pool, filter, part, order).await?;
            if let Some(read) = window.read(&self.database.pool, filter, part, sifted, order).await? {
                return Ok(read);
            }
        }
    }

    /// An ascending read stops at the standby's head.
    async fn scan_standby(
        &self,
        filter: &Filter,
        (after, last): (u64, u64),
        order: Order,
        window: &mut Window,
    ) -> Option<Option<(Read, (u64, u64))>> {
        let standby = self.standby.as_ref()?;
        let read = async {
            let mut snapshot = within(CHECK_TIMEOUT, standby.pool.begin_with(BEGIN)).await?;
            let bounds = within(CHECK_TIMEOUT, meta::bounds(&mut *snapshot)).await?;
            let end = if order == Order::Ascending { last.min(bounds.head.position) } else { last };
            if after < bounds.floor || end <= after || end > bounds.head.position {
                return Ok(None);
            }
            let sifted = window.sift(&mut *snapshot, filter, (after, end), order).await?;
            let read = window.read(&mut *snapshot, filter, (after, end), sifted, order).await?;
            // Only now, since the primary may have become another during the read.
            self.check_copy(&mut *snapshot, end).await?;
            Ok(Some(read))
        };
        standby.attempt(read).await.flatten()
    }

    /// Fails unless the standby and the primary have the same batch at this position.
    async fn check_copy(&self, standby: impl PgExecutor<'_>, position: u64) -> Result<()> {
        let (_, [hash, _]) = within(CHECK_TIMEOUT, meta::probe(standby, [position; 2])).await?;
        match meta::confirm(&self.database.pool, Cursor { position, hash: hash.unwrap_or_default() }, position).await {
            Ok(meta::Confirmed::At(_)) if position > 0 => Ok(()),
            Err(error) if error.is_retryable() => Err(error),
            Err(error) if error.kind() == ErrorKind::Replaced => {
                Err(Error::conflict(format!("its batch at position {position} is not the primary's")))
            }
            _ => Err(Error::unavailable(format!("it has only come to position {position}"))),
        }
    }
}
