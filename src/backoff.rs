//! Pauses between attempts.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Long enough for a server or its database to restart.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Backoff {
    patience: Duration,
    /// When the failures began, and the next pause.
    failing: Option<(Instant, Duration)>,
}

impl Backoff {
    /// Gives up after a minute of failures.
    pub fn bounded() -> Self {
        Self { patience: PATIENCE, failing: None }
    }

    pub fn endless() -> Self {
        Self { patience: Duration::MAX, failing: None }
    }

    /// Waits before the next attempt, or gives the error back if there is to be none.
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

    /// Waits longer each time, and says nothing.
    pub async fn pause(&mut self) {
        let (_, pause) = self.failing.get_or_insert_with(|| (Instant::now(), FIRST_PAUSE));
        // At random, so that the clients of a server that restarts do not all come back at once.
        tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        *pause = LONGEST_PAUSE.min(*pause * 2);
    }

    pub fn succeeded(&mut self) {
        if self.failing.take().is_some() {
            tracing::info!("the server is back");
        }
    }
}
