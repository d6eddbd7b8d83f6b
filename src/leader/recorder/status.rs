//! What a recorder says of itself: in the server's log, in its metrics, and in the database for
//! every server's `/v1/sources`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use chrono::TimeDelta;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::buffer::Buffer;
use crate::api::status::SourceState;
use crate::error::{Error, ErrorKind};
use crate::event::time;
use crate::log::Log;
use crate::log::lease::Term;
use crate::log::recorded::Report;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// A report that has not changed is still repeated, so that the time of a leader's death is known.
const REPEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A frame that has waited less than this for its commit is no lag.
const USUAL_WAIT: TimeDelta = TimeDelta::seconds(1);

type Labels = [(&'static str, String); 1];

/// Only the leader has values, one for each source that it records.
#[derive(Default)]
pub struct Metrics {
    up: Family<Labels, Gauge>,
    lag_seconds: Family<Labels, Gauge>,
    last_index: Family<Labels, Gauge>,
    buffered_bytes: Family<Labels, Gauge>,
    gaps: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("source");
        registry.register("up", "1 while the cluster's stream is being read", self.up.clone());
        registry.register("lag_seconds", "For how long the recording may be incomplete", self.lag_seconds.clone());
        registry.register("last_index", "The newest index received", self.last_index.clone());
        registry.register("buffered_bytes", "What is received and not yet stored", self.buffered_bytes.clone());
        registry.register("gaps", "Possible gaps, lost frames and resets", self.gaps.clone());
        registry.register("errors", "Failed attempts to read the cluster or to store", self.errors.clone());
    }
}

pub struct RecorderStatus<'a> {
    source: &'a str,
    metrics: &'a Metrics,
    labels: Labels,
    report: watch::Sender<Report>,
    /// By what they are about.
    warnings: watch::Sender<BTreeMap<String, String>>,
}

impl<'a> RecorderStatus<'a> {
    pub fn new(source: &'a str, metrics: &'a Metrics) -> Self {
        let labels = [("source", source.to_owned())];
        // A counter that appears with its first count shows no increase.
        metrics.gaps.get_or_create(&labels).inc_by(0);
        metrics.errors.get_or_create(&labels).inc_by(0);
        let report = watch::Sender::new(Report { behind_since: Some(time::now()), ..Report::default() });
        Self { source, metrics, labels, report, warnings: watch::Sender::default() }
    }

    pub fn following(&self, address: &str) {
        tracing::info!(source = self.source, address, "following");
        self.report.send_modify(|report| {
            (report.state, report.address, report.behind_since) = (SourceState::Following, address.to_owned(), None);
        });
    }

    pub fn interrupted(&self, address: &str, error: &Error) {
        self.failed(&error.clone().about(address));
        self.report.send_modify(|report| {
            let refused = error.kind() == ErrorKind::Forbidden;
            report.state = if refused { SourceState::Refused } else { SourceState::Disconnected };
            address.clone_into(&mut report.address);
            report.behind_since.get_or_insert_with(time::now);
        });
    }

    /// An error that repeats is logged once a minute.
    pub fn failed(&self, error: &Error) {
        self.metrics.errors.get_or_create(&self.labels).inc();
        self.report.send_modify(|report| {
            let (text, now) = (error.to_string(), time::now());
            let is_news = |(last, at): &(String, _)| *last != text || now - *at > TimeDelta::minutes(1);
            if report.last_error.as_ref().is_none_or(is_news) {
                tracing::warn!(source = self.source, %error, "the recording is interrupted; trying again");
                report.last_error = Some((text, now));
            }
        });
    }

    /// Says that one part of the recording fails, or with no error that it works.
    pub fn part(&self, what: &str, error: Option<&Error>) {
        self.warnings.send_modify(|warnings| match error.map(|error| format!("{what}: {error}")) {
            None => _ = warnings.remove(what),
            Some(text) if warnings.get(what) == Some(&text) => {}
            Some(text) => {
                tracing::warn!(source = self.source, "cannot read {text}");
                warnings.insert(what.to_owned(), text);
            }
        });
    }

    pub fn reached(&self, index: u64) {
        self.metrics.last_index.get_or_create(&self.labels).set(index.cast_signed());
    }

    pub fn gap(&self, kind: &str, reason: &str) {
        tracing::warn!(source = self.source, "{kind}: {reason}");
        self.metrics.gaps.get_or_create(&self.labels).inc();
    }

    /// The metrics stay current while the database is away.
    pub async fn publish(&self, log: &Log, term: Term, buffer: &Buffer) -> Infallible {
        let store = async {
            let mut last: Option<(Report, Instant)> = None;
            loop {
                let report = self.sample(buffer);
                let is_due = last.as_ref().is_none_or(|(sent, at)| *sent != report || at.elapsed() >= REPEAT_INTERVAL);
                if is_due && log.report(term, self.source, &report).await.is_ok() {
                    last = Some((report, Instant::now()));
                }
                sleep(SAMPLE_INTERVAL).await;
            }
        };
        let measure = async {
            loop {
                let Report { state, behind_since, .. } = self.sample(buffer);
                let lag = behind_since.map_or(0, |since| (time::now() - since).num_seconds());
                self.metrics.up.get_or_create(&self.labels).set((state == SourceState::Following).into());
                self.metrics.lag_seconds.get_or_create(&self.labels).set(lag);
                self.metrics.buffered_bytes.get_or_create(&self.labels).set(buffer.backlog().0 as i64);
                sleep(SAMPLE_INTERVAL).await;
            }
        };
        tokio::select! { never = store => never, never = measure => never }
    }

    fn sample(&self, buffer: &Buffer) -> Report {
        let report = self.report.borrow().clone();
        let waiting = buffer.backlog().1.filter(|since| time::now() - *since > USUAL_WAIT);
        let behind_since = report.behind_since.into_iter().chain(waiting).min();
        Report { behind_since, warnings: self.warnings.borrow().values().cloned().collect(), ..report }
    }
}

/// A server that no longer leads must not go on showing the source as up.
impl Drop for RecorderStatus<'_> {
    fn drop(&mut self) {
        let Metrics { up, lag_seconds, last_index, buffered_bytes, .. } = self.metrics;
        [up, lag_seconds, last_index, buffered_bytes].into_iter().for_each(|gauge| _ = gauge.remove(&self.labels));
    }
}
