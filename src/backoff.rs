//! Pauses between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use crate::error::{Error, Result};

/// The jitter adds up to as much again, so the first pause is 50 to 100 ms and the longest 1.5 to 3 s.
/// It keeps the clients of a server that restarts from all coming back at once.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(1500))
    .with_jitter()
    .without_max_times();
/// Long enough for a server or its database to restart.
const PATIENCE: Duration = Duration::from_secs(60);

/// Paces the attempts at one job, with pauses that double.
pub struct Backoff {
    patience: Duration,
    /// When the failures began, and the pauses to come.
    failing: Option<(Instant, ExponentialBackoff)>,
}

impl Backoff {
    /// Gives up after a minute of failures.
    pub fn bounded() -> Self {
        Self { patience: PATIENCE, failing: None }
    }

    /// Never gives up.
    pub fn endless() -> Self {
        Self { patience: Duration::MAX, failing: None }
    }

    /// Waits before the next attempt, or returns the error if it is final or the time is up.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        if !error.is_retryable() {
            return Err(error);
        }
        match self.failing {
            Some((since, _)) if since.elapsed() > self.patience => return Err(error),
            Some(_) => {}
            None => tracing::warn!("{error}; trying again"),
        }
        self.pause().await;
        Ok(())
    }

    /// Waits longer each time, without logging.
    pub async fn pause(&mut self) {
        let (_, pauses) = self.failing.get_or_insert_with(|| (Instant::now(), PAUSES.build()));
        tokio::time::sleep(pauses.next().expect("the pauses never end")).await;
    }

    /// Starts again from the shortest pause.
    pub fn succeeded(&mut self) {
        if self.failing.take().is_some() {
            tracing::info!("the server is back");
        }
    }
}
