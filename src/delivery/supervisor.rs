//! The leader's chore that keeps a worker running for each Sink, and the metrics of lag current.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Delivery;
use super::consumers::{self, Definition};
use super::sink::{SinkWorker, Target};
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::event::{limits, notices};
use crate::leader::chore::Chore;
use crate::log::lease::Term;
use crate::log::mirror::Mirror;

/// The shortest time between two rounds.
const ROUND_PAUSE: Duration = Duration::from_millis(500);
/// How often the cursors that nobody owns are deleted.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct SinkSupervisor {
    delivery: Arc<Delivery>,
    term: Term,
    /// The head of the log before the last round.
    seen: Cursor,
    sinks: Mirror<Target>,
    consumers: Mirror<Definition>,
    /// Each Sink has a task, so that none waits for another.
    workers: Vec<(Target, AbortOnDropHandle<Infallible>)>,
    /// The Sinks' cursors as they were at the last sweep, and when that was.
    swept: Option<(Vec<String>, Instant)>,
}

impl Chore for SinkSupervisor {
    fn name(&self) -> String {
        "sinks".to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        self.tend().boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        // A cursor moves without an event, so the metrics of lag need a round after each pause.
        let has_cursors = self.sinks.iter().next().is_some() || self.consumers.iter().next().is_some();
        async move {
            sleep(ROUND_PAUSE).await;
            if !has_cursors {
                _ = tokio::time::timeout(SWEEP_INTERVAL, self.delivery.log.head_moved(self.seen)).await;
            }
        }
        .boxed()
    }
}

impl SinkSupervisor {
    pub fn new(delivery: Arc<Delivery>, term: Term) -> Self {
        Self {
            delivery,
            term,
            seen: Cursor::default(),
            sinks: Target::mirror(),
            consumers: consumers::mirror(),
            workers: Vec::new(),
            swept: None,
        }
    }

    async fn tend(&mut self) -> Result<()> {
        let delivery = self.delivery.clone();
        let log = &delivery.log;
        self.seen = log.head();
        self.sinks.refresh(log).await?;
        let targets: Vec<_> = self.sinks.iter().cloned().collect();
        self.replace_workers(&targets).await;

        let ids: Vec<_> = targets.iter().map(|it| it.cursor.id.clone()).collect();
        if self.swept.as_ref().is_none_or(|(earlier, at)| *earlier != ids || at.elapsed() > SWEEP_INTERVAL) {
            log.sweep_cursors(&Vec::from_iter(ids.iter().map(String::as_str)), notices::CONSUMER, self.term).await?;
            self.swept = Some((ids, Instant::now()));
        }

        self.consumers.refresh(log).await?;
        let definitions = self.consumers.iter().cloned().collect();
        delivery.metrics.show(&consumers::statuses(log, definitions).await?, &delivery.statuses(&targets).await?);
        Ok(())
    }

    /// Stops the workers whose Sink has changed or gone, and starts those that are missing.
    async fn replace_workers(&mut self, targets: &[Target]) {
        let active: Vec<_> = targets.iter().filter(|it| !it.spec.suspend).take(limits::SINKS).collect();
        let is_current =
            |(target, task): &(Target, AbortOnDropHandle<_>)| active.contains(&target) && !task.is_finished();
        for (_, task) in Vec::from_iter(self.workers.extract_if(.., |it| !is_current(it))) {
            // It must have ended before its successor reads the cursor.
            task.abort();
            _ = task.await;
        }
        let Delivery { log, resources, families, .. } = &*self.delivery;
        for target in active {
            if self.workers.iter().all(|(running, _)| running != target) {
                let worker =
                    SinkWorker::new(log.clone(), resources.clone(), families.clone(), target.clone(), self.term);
                // Whoever has changed a Sink wants to see what comes of it. A new leader keeps to the pause.
                let task = tokio::spawn(worker.run(self.swept.is_none()));
                self.workers.push((target.clone(), AbortOnDropHandle::new(task)));
            }
        }
    }
}

/// A server that no longer leads must not go on showing the lags.
impl Drop for SinkSupervisor {
    fn drop(&mut self) {
        self.delivery.metrics.show(&[], &[]);
    }
}
