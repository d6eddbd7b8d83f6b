//! Hands the log to others, and remembers how far each has come. A [consumer](consumers) fetches from
//! any server, and the leader sends to each [Sink](sink).
//!
//! What they read and where they start changes with an event. How far they have come is a
//! [cursor](crate::log::cursors), which has none, so no delivery can cause another.

mod body;
pub mod consumers;
mod endpoint;
mod metrics;
mod sink;
pub mod spec;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use self::metrics::Metrics;
use self::sink::{SinkWorker, Target};
use crate::actions::kanister::Kind;
use crate::api::delivery::SinkStatus;
use crate::archive::retention::Holders;
use crate::error::Result;
use crate::event::{limits, notices};
use crate::history::family::Families;
use crate::log::Log;
use crate::log::cursors::CursorId;
use crate::log::lease::Term;
use crate::resources::Resources;

const TICK: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Delivery {
    log: Log,
    resources: Arc<Resources>,
    families: Families,
    pub metrics: Metrics,
}

/// The leader's deliveries. Each Sink has a task, so that none waits for another.
#[derive(Default)]
struct SinkSupervisor {
    workers: Vec<(Target, AbortOnDropHandle<Infallible>)>,
    /// The Sinks' cursors as they were at the last sweep, and when that was.
    swept: Option<(Vec<String>, Instant)>,
}

impl Delivery {
    pub fn new(log: Log, resources: Arc<Resources>, families: Families) -> Self {
        Self { log, resources, families, metrics: Metrics::default() }
    }

    /// Oldest first.
    async fn targets(&self) -> Result<Vec<Target>> {
        let sinks = self.resources.of_kind(Kind::Sink).await?;
        Ok(sinks.iter().filter_map(|(resource, created)| Target::of(resource, *created)).collect())
    }

    pub async fn sinks(&self) -> Result<Vec<SinkStatus>> {
        self.statuses(&self.targets().await?).await
    }

    async fn statuses(&self, targets: &[Target]) -> Result<Vec<SinkStatus>> {
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.log.cursors(&cursors(targets)).await?;
        let mut statuses: Vec<_> = targets.iter().zip(rows).map(|(target, row)| target.status(row)).collect();
        for status in statuses.iter_mut().filter(|it| !it.suspended).skip(limits::SINKS) {
            status.error = Some(format!("only the oldest {} Sinks are delivered to", limits::SINKS));
        }
        Ok(statuses)
    }

    /// The leader's part.
    pub async fn run(self: Arc<Self>, term: Term) -> Infallible {
        let (mut supervisor, _cleared) = (SinkSupervisor::default(), self.metrics.clear_on_drop());
        loop {
            if let Err(error) = self.run_once(&mut supervisor, term).await {
                tracing::debug!(%error, "cannot look after the Sinks");
            }
            sleep(TICK).await;
        }
    }

    async fn run_once(&self, supervisor: &mut SinkSupervisor, term: Term) -> Result<()> {
        let targets = self.targets().await?;
        let active: Vec<_> = targets.iter().filter(|it| !it.spec.suspend).take(limits::SINKS).collect();
        let is_current =
            |(target, task): &(Target, AbortOnDropHandle<_>)| active.contains(&target) && !task.is_finished();
        for (_, task) in Vec::from_iter(supervisor.workers.extract_if(.., |it| !is_current(it))) {
            // It must have ended before its successor reads the cursor.
            task.abort();
            _ = task.await;
        }
        for target in active {
            if supervisor.workers.iter().all(|(running, _)| running != target) {
                let worker = SinkWorker::new(
                    self.log.clone(),
                    self.resources.clone(),
                    self.families.clone(),
                    target.clone(),
                    term,
                );
                // Whoever has changed a Sink wants to see what comes of it. A new leader keeps to the pause.
                let task = tokio::spawn(worker.run(supervisor.swept.is_none()));
                supervisor.workers.push((target.clone(), AbortOnDropHandle::new(task)));
            }
        }

        let ids: Vec<_> = targets.iter().map(|it| it.cursor.id.clone()).collect();
        if supervisor.swept.as_ref().is_none_or(|(earlier, at)| *earlier != ids || at.elapsed() > SWEEP_INTERVAL) {
            self.log.sweep_cursors(&Vec::from_iter(ids.iter().map(String::as_str)), notices::CONSUMER, term).await?;
            supervisor.swept = Some((ids, Instant::now()));
        }
        self.metrics.show(&consumers::list(&self.log).await?, &self.statuses(&targets).await?);
        Ok(())
    }
}

fn cursors(targets: &[Target]) -> Vec<CursorId> {
    targets.iter().map(|it| it.cursor.clone()).collect()
}

impl Holders for Delivery {
    fn lowest(&self) -> BoxFuture<'_, Result<Option<u64>>> {
        async {
            let consumers = consumers::list(&self.log).await?.into_iter().map(|it| (it.hold_retention, it.standing));
            // A prune is about to follow, and may take the batch that says where a Sink starts.
            let targets = self.targets().await?;
            self.log.pin_cursors(&cursors(&targets)).await?;
            let sinks = self.statuses(&targets).await?.into_iter().map(|it| (it.hold_retention, it.standing));
            Ok(consumers.chain(sinks).filter(|(holds, _)| *holds).map(|(_, standing)| standing.position).min())
        }
        .boxed()
    }
}
