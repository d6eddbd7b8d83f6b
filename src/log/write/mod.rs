//! The one task that writes. It commits whatever has queued up as one transaction, with no timer:
//! a lone append waits for nobody, and under load many share the cost of a commit.
//!
//! [`request`] does all that can be done before queueing, [`plan`] decides what a request means
//! given the log, [`commit`] sees a group through faults, and [`session`], [`transaction`] and [`insert`] hold the SQL.

mod commit;
mod insert;
mod plan;
mod request;
pub mod rewrite;
mod session;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::commit::{Committer, Outcome};
pub(crate) use self::request::{Premise, Request, RequestBuilder};
pub(super) use self::session::outwait_writers;
use super::Log;
use super::feed::Feed;
use super::metrics::{Counted, Metrics};
use crate::api::answers::Receipt;
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::MIB;
use crate::postgres::Database;

const QUEUE_REQUESTS: usize = 16_384;
/// A group closes with the request that crosses this, so that other servers get their turn.
const GROUP_BYTES: usize = 4 * MIB;
/// So many appends at once press on the writer. A commit of fewer costs little more than one of a single append, so
/// however busy the writer is with such, it could take many times as much.
const CROWD_REQUESTS: usize = 32;
const CROWD_BYTES: usize = MIB / 8;
/// How often the writer checks that it could write.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

struct Job {
    request: Request,
    /// Gives the request back too.
    answer: oneshot::Sender<(Result<Receipt>, Request)>,
    _queued: Counted,
}

/// The way to the writer.
#[derive(Clone)]
pub(super) struct Queue {
    jobs: mpsc::Sender<Job>,
    health: watch::Receiver<Result<()>>,
}

impl Log {
    /// Answers once the request is durable. It is stored even if the caller stops waiting.
    pub(crate) async fn submit(&self, request: Request) -> Result<Receipt> {
        self.enqueue(request).await?.0
    }

    /// Like [`submit`](Self::submit), but only if the premise holds at the commit. After any conflict it returns the
    /// request, of which nothing is stored.
    pub(crate) async fn submit_if(&self, premise: Premise, request: Request) -> Result<Result<Receipt, Request>> {
        match self.enqueue(request.resting_on(Some(premise))).await? {
            (Err(error), request) if error.kind() == ErrorKind::Conflict => Ok(Err(request.resting_on(None))),
            (answer, _) => answer.map(Ok),
        }
    }

    async fn enqueue(&self, request: Request) -> Result<(Result<Receipt>, Request)> {
        let stopping = || Error::unavailable("the server is stopping");
        let (answer, answered) = oneshot::channel();
        match self.queue.jobs.try_send(Job { request, answer, _queued: Counted::new(&self.metrics.queued) }) {
            Ok(()) => answered.await.map_err(|_| stopping()),
            Err(mpsc::error::TrySendError::Full(_)) => Err(Error::new(ErrorKind::Busy, "too many appends are waiting")),
            Err(mpsc::error::TrySendError::Closed(_)) => Err(stopping()),
        }
    }
}

impl Queue {
    /// Why an append would fail now, if it would.
    pub fn health(&self) -> Result<()> {
        self.health.borrow().clone()
    }
}

/// For how long this server's writer had been committing, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    at: Instant,
    busy_seconds: f64,
    crowded_seconds: f64,
}

impl Load {
    pub fn of(log: &Log) -> Self {
        let Metrics { busy_seconds, crowded_seconds, .. } = &*log.metrics;
        Self { at: Instant::now(), busy_seconds: busy_seconds.get(), crowded_seconds: crowded_seconds.get() }
    }

    /// Whether the writer has since been committing for most of the time, if only a few appends at once.
    pub fn was_busy_since(self, earlier: Self) -> bool {
        2.0 * (self.busy_seconds - earlier.busy_seconds) > (self.at - earlier.at).as_secs_f64()
    }

    /// Whether appends have since pressed on it for much of the time.
    pub fn was_crowded_since(self, earlier: Self) -> bool {
        4.0 * (self.crowded_seconds - earlier.crowded_seconds) > (self.at - earlier.at).as_secs_f64()
    }
}

pub(super) struct Writer {
    jobs: mpsc::Receiver<Job>,
    committer: Committer,
    health: watch::Sender<Result<()>>,
    commits: watch::Sender<u64>,
    feed: Arc<Feed>,
    metrics: Arc<Metrics>,
    /// The runtime of those who wait for answers.
    handlers: Handle,
}

impl Writer {
    /// Also gives the count of the batches that it has committed, which closes when the writer ends.
    pub fn new(database: Database, feed: Arc<Feed>, metrics: Arc<Metrics>) -> (Self, Queue, watch::Receiver<u64>) {
        let (sender, jobs) = mpsc::channel(QUEUE_REQUESTS);
        let (health, commits) = (watch::Sender::new(Ok(())), watch::Sender::new(0));
        let (queue, committed) = (Queue { jobs: sender, health: health.subscribe() }, commits.subscribe());
        metrics.writable.set(1);
        let (committer, handlers) = (Committer::new(database), Handle::current());
        (Self { jobs, committer, health, commits, feed, metrics, handlers }, queue, committed)
    }

    /// After `closing`, takes no more jobs and finishes those that are queued.
    ///
    /// It needs a thread of its own. Among the request handlers, each of its steps would wait for all of theirs,
    /// and Postgres would stand idle meanwhile.
    pub async fn run(mut self, closing: CancellationToken) {
        let mut next_probe = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = closing.cancelled(), if !self.jobs.is_closed() => self.jobs.close(),
                job = self.jobs.recv() => match job {
                    Some(first) => {
                        let group = self.gather(first);
                        self.finish(group).await;
                    }
                    None => return,
                },
                () = tokio::time::sleep_until(next_probe) => {}
            }
            if Instant::now() >= next_probe {
                let health = self.committer.probe().await;
                self.report(health);
                next_probe = Instant::now() + PROBE_INTERVAL;
            }
        }
    }

    fn gather(&mut self, first: Job) -> Vec<Job> {
        let mut bytes = first.request.size;
        let mut group = vec![first];
        while bytes < GROUP_BYTES
            && let Ok(job) = self.jobs.try_recv()
        {
            bytes += job.request.size;
            group.push(job);
        }
        group
    }

    /// Commits a group and answers each of its jobs.
    async fn finish(&mut self, mut group: Vec<Job>) {
        let requests: Vec<_> = group.iter().map(|job| &job.request).collect();
        let answers = match self.commit(&requests).await {
            Ok(answers) => answers,
            // Those that queued up meanwhile would each wait as long for the same answer.
            Err(error) if error.is_retryable() => {
                let answers = vec![Err(error); group.len()];
                group.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()));
                answers
            }
            Err(error) if group.len() == 1 => vec![Err(error)],
            // A user's own index or trigger can refuse a row. Only its request must fail.
            Err(_) => {
                let mut answers = Vec::new();
                for request in requests {
                    answers.extend(self.commit(&[request]).await.unwrap_or_else(|error| vec![Err(error)]));
                }
                answers
            }
        };
        let unavailable =
            std::iter::repeat_with(|| Err(Error::unavailable("the database is unavailable; nothing was stored")));
        // To wake each handler from this thread, and to free its request, would delay the next commit.
        self.handlers.spawn(async move {
            for (job, answer) in group.into_iter().zip(answers.into_iter().chain(unavailable)) {
                _ = job.answer.send((answer, job.request));
            }
        });
    }

    async fn commit(&mut self, requests: &[&Request]) -> Result<Vec<Result<Receipt>>> {
        let started = Instant::now();
        let Outcome { answers, batches, events, .. } = self.committer.commit(requests).await.inspect_err(|error| {
            if error.is_retryable() {
                self.report(Err(error.clone()));
            }
        })?;
        self.report(Ok(()));
        self.metrics.commit_seconds.observe(started.elapsed().as_secs_f64());
        self.metrics.busy_seconds.inc_by(started.elapsed().as_secs_f64());
        let bytes: usize = requests.iter().map(|request| request.size).sum();
        if requests.len() + self.jobs.len() >= CROWD_REQUESTS || bytes >= CROWD_BYTES {
            self.metrics.crowded_seconds.inc_by(started.elapsed().as_secs_f64());
        }
        self.metrics.batches.inc_by(batches);
        self.metrics.events.inc_by(events);
        let fresh = answers.iter().flatten().filter(|receipt| !receipt.replayed);
        self.metrics.duplicates.inc_by(fresh.map(|receipt| receipt.duplicates).sum());
        if batches > 0 {
            self.feed.wake();
            self.commits.send_modify(|committed| *committed += batches);
        }
        Ok(answers)
    }

    fn report(&self, health: Result<()>) {
        self.metrics.writable.set(health.is_ok().into());
        match (self.health.send_replace(health.clone()), health) {
            (Ok(()), Err(error)) => tracing::error!(%error, "appends cannot succeed"),
            (Err(_), Ok(())) => tracing::info!("appends can succeed again"),
            _ => {}
        }
    }
}
