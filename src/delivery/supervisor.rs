//! The leader's chore that keeps a worker running for each Sink, and stores how far the idle ones have come.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::consumers::{self, Definition};
use super::sink::SinkWorker;
use super::target::Target;
use super::{Delivery, Readers, cursors};
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::event::{limits, notices};
use crate::leader::chore::Chore;
use crate::log::cursors::CursorId;
use crate::log::lease::Term;
use crate::log::mirror::Mirror;

/// The shortest time between two rounds.
const ROUND_PAUSE: Duration = Duration::from_millis(500);
/// While the log grows, the cursors that nobody owns are deleted this often.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct SinkSupervisor {
    delivery: Arc<Delivery>,
    term: Term,
    /// The head of the log before the last round.
    seen: Cursor,
    sinks: Mirror<Arc<Target>>,
    consumers: Mirror<Definition>,
    /// Each Sink has a task, so that none waits for another.
    workers: Vec<Worker>,
    /// The Sinks' cursors as they were at the last sweep, and when that was.
    swept: Option<(Vec<CursorId>, Instant)>,
}

struct Worker {
    target: Arc<Target>,
    task: AbortOnDropHandle<Infallible>,
    /// The last batch up to which it had nothing to deliver.
    passed: watch::Receiver<Cursor>,
    /// The last of those that was stored.
    stored: Cursor,
}

impl Chore for SinkSupervisor {
    fn name(&self) -> String {
        "sinks".to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        self.tend().boxed()
    }

    /// Waits until the log grows, or a worker has a position to store, or has ended.
    fn wait(&mut self) -> BoxFuture<'_, ()> {
        async {
            sleep(ROUND_PAUSE).await;
            let mut workers = FuturesUnordered::new();
            for Worker { passed, stored, .. } in &mut self.workers {
                workers.push(async move { _ = passed.wait_for(|passed| passed != stored).await });
            }
            tokio::select! {
                () = self.delivery.log.head_moved(self.seen) => {}
                Some(()) = workers.next() => {}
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
        let cursors = cursors(&targets);
        let have_changed = self.swept.as_ref().is_none_or(|(earlier, _)| *earlier != cursors);
        if have_changed && !cursors.is_empty() {
            log.pin_cursors(&cursors).await?;
        }
        self.replace_workers(&targets).await;
        self.store_passed().await?;

        if have_changed || self.swept.as_ref().is_some_and(|(_, at)| at.elapsed() > SWEEP_INTERVAL) {
            let ids: Vec<_> = cursors.iter().map(|it| it.id.as_str()).collect();
            log.sweep_cursors(&ids, notices::CONSUMER, self.term).await?;
            self.swept = Some((cursors, Instant::now()));
        }

        self.consumers.refresh(log).await?;
        delivery.lead(Readers { consumers: self.consumers.iter().cloned().collect(), sinks: targets });
        Ok(())
    }

    /// Stops the workers whose Sink has changed or gone, and starts those that are missing.
    async fn replace_workers(&mut self, targets: &[Arc<Target>]) {
        let active: Vec<_> = targets.iter().filter(|it| !it.spec.suspend).take(limits::SINKS).collect();
        let is_current = |it: &Worker| active.contains(&&it.target) && !it.task.is_finished();
        for Worker { task, .. } in Vec::from_iter(self.workers.extract_if(.., |it| !is_current(it))) {
            // It must have ended before its successor reads the cursor.
            task.abort();
            _ = task.await;
        }
        for target in active {
            if self.workers.iter().all(|running| running.target != *target) {
                let (sender, passed) = watch::channel(Cursor::default());
                let worker = SinkWorker::new(self.delivery.clone(), target.clone(), self.term, sender);
                // Whoever has changed a Sink wants to see what comes of it. A new leader keeps to the pause.
                let task = AbortOnDropHandle::new(tokio::spawn(worker.run(self.swept.is_none())));
                self.workers.push(Worker { target: target.clone(), task, passed, stored: Cursor::default() });
            }
        }
    }

    /// Stores the positions of all the Sinks that have passed batches, in one statement.
    async fn store_passed(&mut self) -> Result<()> {
        let log = &self.delivery.log;
        let passed: Vec<_> = self.workers.iter().map(|worker| *worker.passed.borrow()).collect();
        // A worker may have passed a change of its own Sink, and then batches that the new filter wants. So a
        // position is stored only if the Sink is known to be the same up to there.
        if passed.iter().any(|batch| batch.position > self.sinks.position()) {
            self.sinks.read(log).await?;
        }
        let is_news = |(worker, batch): &(&Worker, Cursor)| {
            *batch != worker.stored && self.sinks.iter().any(|target| *target == worker.target)
        };
        let news = self.workers.iter().zip(passed.iter().copied()).filter(is_news);
        let news: Vec<_> = news.map(|(worker, batch)| (&worker.target.cursor, batch)).collect();
        if !news.is_empty() {
            log.pass_cursors(&news, self.term).await?;
        }
        self.workers.iter_mut().zip(passed).for_each(|(worker, batch)| worker.stored = batch);
        Ok(())
    }
}

/// A server that no longer leads must not go on showing the lags.
impl Drop for SinkSupervisor {
    fn drop(&mut self) {
        self.delivery.lead(Readers::default());
    }
}
