//! Tells the changes that a watch gives late from those that it gives as they happen.
//!
//! An object does not say when it changed. But the cluster says which version it has now, and each change up to that
//! version happened before now, and after the kind was last heard.

use std::pin::pin;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use tokio::time::timeout;

use crate::event::time;

/// How often a watch that waits notes that the process is running.
const PULSE: Duration = Duration::from_millis(500);
/// A watch that was not read for this long, as when the process is frozen or its buffer is full, has a backlog.
const STALL: TimeDelta = TimeDelta::seconds(2);

/// A version of the cluster, and when it had it.
#[derive(Clone, Copy)]
pub struct Present {
    /// `None` if it is not known, or is no number.
    pub version: Option<u64>,
    pub time: DateTime<Utc>,
}

/// The changes that happened while a kind was not heard.
pub struct Backlog {
    pub since: DateTime<Utc>,
    pub until: Present,
    /// Whether the log says so already.
    pub is_told: bool,
}

impl Backlog {
    /// Whether a line with this version is part of it. Without numbers, only the first change is taken to be.
    pub fn holds(&self, version: &str) -> bool {
        self.until.version.zip(version.parse::<u64>().ok()).map_or(!self.is_told, |(last, version)| version <= last)
    }
}

/// Notices when a watch has not been read for a while.
pub struct StallDetector {
    read_at: DateTime<Utc>,
}

impl StallDetector {
    pub fn new(read_at: DateTime<Utc>) -> Self {
        Self { read_at }
    }

    /// When the line that [`read`](Self::read) has just returned was read.
    pub fn read_at(&self) -> DateTime<Utc> {
        self.read_at
    }

    /// Waits for a line. If that may have waited to be read, it also returns since when.
    pub async fn read<T>(&mut self, line: impl Future<Output = T>) -> (T, Option<DateTime<Utc>>) {
        let mut line = pin!(line);
        let mut waiting_since = time::now();
        loop {
            let started = time::now();
            match timeout(PULSE, &mut line).await {
                Ok(line) => {
                    let since = std::mem::replace(&mut self.read_at, time::now());
                    return (line, (self.read_at - since >= STALL).then_some(since));
                }
                Err(_) => {
                    let now = time::now();
                    if now - started >= STALL {
                        waiting_since = now;
                    }
                    // After a stall, it takes as long a silence to show that no line was waiting.
                    if now - self.read_at < STALL || now - waiting_since >= STALL {
                        self.read_at = now;
                    }
                }
            }
        }
    }
}
