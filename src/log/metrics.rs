//! What the log counts. No label comes from an event, so that their number stays small.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) struct Metrics {
    pub writable: Gauge,
    pub leader: Gauge,
    pub head: Gauge,
    pub checkpoint: Gauge,
    pub retention_failures: Counter,
    pub archive_bytes: Counter,
    pub runs_completed: Counter,
    pub runs_failed: Counter,
    pub busy_seconds: Counter<f64, AtomicU64>,
    /// The part of that in which appends pressed on the writer. It is not published.
    pub crowded_seconds: Counter<f64, AtomicU64>,
    pub batches: Counter,
    pub events: Counter,
    pub duplicates: Counter,
    pub queued: Gauge,
    pub commit_seconds: Histogram,
    pub listening: Gauge,
    pub notifications: Counter,
    pub tails: Gauge,
    pub tails_behind: Gauge,
    pub feed_failures: Counter,
    pub scans: Counter,
    pub standby_scans: Counter,
    pub replacements: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            writable: Gauge::default(),
            leader: Gauge::default(),
            head: Gauge::default(),
            checkpoint: Gauge::default(),
            retention_failures: Counter::default(),
            archive_bytes: Counter::default(),
            runs_completed: Counter::default(),
            runs_failed: Counter::default(),
            busy_seconds: Counter::default(),
            crowded_seconds: Counter::default(),
            batches: Counter::default(),
            events: Counter::default(),
            duplicates: Counter::default(),
            queued: Gauge::default(),
            commit_seconds: Histogram::new(exponential_buckets(0.0005, 2.0, 15)),
            listening: Gauge::default(),
            notifications: Counter::default(),
            tails: Gauge::default(),
            tails_behind: Gauge::default(),
            feed_failures: Counter::default(),
            scans: Counter::default(),
            standby_scans: Counter::default(),
            replacements: Counter::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("writable", "1 while appends can succeed", self.writable.clone());
        registry.register("leader", "1 while this server holds the lease", self.leader.clone());
        registry.register("head_position", "The newest position that this server knows of", self.head.clone());
        registry.register("checkpoint_position", "The last position that this server signed", self.checkpoint.clone());
        registry.register("retention_failures", "Rounds of retention that failed", self.retention_failures.clone());
        registry.register(
            "archive_read_bytes",
            "Bytes downloaded from the archive for readers",
            self.archive_bytes.clone(),
        );
        registry.register("runs_completed", "ActionSets that this server completed", self.runs_completed.clone());
        registry.register("runs_failed", "ActionSets that failed on this server", self.runs_failed.clone());
        registry.register("writer_busy_seconds", "Time that the writer spent committing", self.busy_seconds.clone());
        registry.register("appended_batches", "Batches that this server stored", self.batches.clone());
        registry.register("appended_events", "Events that this server stored", self.events.clone());
        registry.register("duplicate_frames", "Frames that had been stored before", self.duplicates.clone());
        registry.register("queued_appends", "Appends that wait for their commit", self.queued.clone());
        registry.register(
            "commit_seconds",
            "Time of a commit, with the wait for its turn",
            self.commit_seconds.clone(),
        );
        registry.register("listening", "1 while the LISTEN connection is up", self.listening.clone());
        registry.register("notifications", "Notifications from other servers", self.notifications.clone());
        registry.register("tails", "Readers that follow the log", self.tails.clone());
        registry.register(
            "tails_behind",
            "Of those, the ones that are reading from Postgres",
            self.tails_behind.clone(),
        );
        registry.register("feed_failures", "Reads for the tails that failed", self.feed_failures.clone());
        registry.register("scans", "Queries for batches", self.scans.clone());
        registry.register("standby_scans", "Of those, the ones that the standby served", self.standby_scans.clone());
        registry.register(
            "log_replacements",
            "Times that a batch which this server had seen was gone from the log",
            self.replacements.clone(),
        );
    }
}

/// Counts one in a gauge while it lives.
pub(crate) struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
