//! The one task that writes. It commits whatever has queued up as one transaction, with no timer:
//! a lone append waits for nobody, and under load many share the cost of a commit.
//!
//! [`request`] does all that can be done before queueing, [`plan`] decides what a request means
//! given the log, and [`turn`] holds the SQL.

mod plan;
mod request;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::plan::{Head, Known, Plan, Sources};
pub(crate) use self::request::Request;
use self::turn::Turn;
use super::feed::Feed;
use super::metrics::{Counted, Metrics};
use super::{Log, partitions};
use crate::error::{Error, ErrorKind, Result};
use crate::model::answers::Receipt;
use crate::model::limits::MIB;
use crate::postgres::{Connection, Database, within};

const QUEUE_REQUESTS: usize = 16_384;
/// A group closes with the request that crosses this, so that other servers get their turn.
const GROUP_BYTES: usize = 4 * MIB;
/// How often an idle writer checks that it could write.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a group waits for its turn, or to learn the fate of its commit.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

struct Job {
    request: Request,
    answer: oneshot::Sender<Result<Receipt>>,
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
        let stopping = || Error::unavailable("the server is stopping");
        let (answer, answered) = oneshot::channel();
        match self.queue.jobs.try_send(Job { request, answer, _queued: Counted::new(&self.metrics.queued) }) {
            Ok(()) => answered.await.unwrap_or_else(|_| Err(stopping())),
            Err(mpsc::error::TrySendError::Full(_)) => Err(Error::new(ErrorKind::Busy, "too many appends are waiting")),
            Err(mpsc::error::TrySendError::Closed(_)) => Err(stopping()),
        }
    }

    /// Why an append would fail now, if it would.
    pub(crate) fn health(&self) -> Result<()> {
        self.queue.health.borrow().clone()
    }
}

pub(super) struct Writer {
    database: Database,
    connection: Option<Connection>,
    jobs: mpsc::Receiver<Job>,
    /// The log as our last turn left it. While its head is the same, so are its sources.
    seen: (Head, Sources),
    /// The first position that is not known to have a partition.
    covered: u64,
    health: watch::Sender<Result<()>>,
    commits: watch::Sender<()>,
    feed: Arc<Feed>,
    metrics: Arc<Metrics>,
}

/// What a commit will have done, if it goes through.
struct Outcome {
    answers: Vec<Result<Receipt>>,
    head: Head,
    sources: Sources,
    batches: u64,
    events: u64,
}

impl Writer {
    /// Also gives a signal of its commits, which closes when the writer ends.
    pub async fn connect(
        database: Database,
        feed: Arc<Feed>,
        metrics: Arc<Metrics>,
    ) -> Result<(Queue, Self, watch::Receiver<()>)> {
        let connection = Some(database.connect(drop).await?);
        let (sender, jobs) = mpsc::channel(QUEUE_REQUESTS);
        let (health, commits) = (watch::Sender::new(Ok(())), watch::Sender::new(()));
        let (queue, committed) = (Queue { jobs: sender, health: health.subscribe() }, commits.subscribe());
        metrics.writable.set(1);
        let writer =
            Self { database, connection, jobs, seen: Default::default(), covered: 0, health, commits, feed, metrics };
        Ok((queue, writer, committed))
    }

    /// After `closing`, takes no more jobs and finishes those that are queued.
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
                let health = within(PROBE_TIMEOUT, self.probe()).await;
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
        for (job, answer) in group.into_iter().zip(answers.into_iter().chain(unavailable)) {
            _ = job.answer.send(answer);
        }
    }

    /// Tries until the requests are stored, or are known not to be, or patience runs out.
    async fn commit(&mut self, requests: &[&Request]) -> Result<Vec<Result<Receipt>>> {
        let started = Instant::now();
        let bytes: usize = requests.iter().map(|request| request.size).sum();
        let limit = turn::TIMEOUT + Duration::from_secs((bytes / MIB) as u64);
        let mut in_doubt = None;
        let outcome = loop {
            let was_connected = self.connection.is_some();
            let error = match within(limit, self.attempt(requests, &mut in_doubt)).await {
                Ok(outcome) => break outcome,
                Err(error) => error,
            };
            // A connection that had gone stale deserves one more try, and a database that is down none.
            let hopeful = in_doubt.is_some() || was_connected || error.kind() == ErrorKind::Busy;
            self.connection = None;
            if !error.is_retryable() && in_doubt.is_none() {
                return Err(error);
            }
            if !hopeful || started.elapsed() > PATIENCE + limit - turn::TIMEOUT {
                self.report(Err(error.clone()));
                let fate = match in_doubt {
                    Some(_) => {
                        "the request may have been stored, so repeat it only with an Index or an Idempotency-Key"
                    }
                    None => "nothing was stored",
                };
                return Err(Error::unavailable(format!("{error}; {fate}")));
            }
            if !was_connected {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        };

        self.report(Ok(()));
        self.metrics.commit_seconds.observe(started.elapsed().as_secs_f64());
        self.metrics.batches.inc_by(outcome.batches);
        self.metrics.events.inc_by(outcome.events);
        let fresh = outcome.answers.iter().flatten().filter(|receipt| !receipt.replayed);
        self.metrics.duplicates.inc_by(fresh.map(|receipt| receipt.duplicates).sum());
        if outcome.batches > 0 {
            self.feed.wake();
            self.commits.send_replace(());
        }
        self.seen = (outcome.head, outcome.sources);
        Ok(outcome.answers)
    }

    /// One turn. From when a commit is sent until its answer is heard, `in_doubt` holds its outcome.
    async fn attempt(&mut self, requests: &[&Request], in_doubt: &mut Option<Outcome>) -> Result<Outcome> {
        let connection = connected(&mut self.connection, &self.database).await?;
        let (seen, sources) = &mut self.seen;
        let frames: usize = requests.iter().map(|request| request.frames.len()).sum();
        let turn = loop {
            let turn = Turn::take(connection, seen.cursor.position).await?;
            // With the turn ours, the earlier transaction has ended, and the log shows how.
            if let Some(earlier) = in_doubt
                && earlier.batches > 0
                && turn.holds(earlier.head.cursor).await?
            {
                turn.give_up().await?;
                return in_doubt.take().ok_or_else(|| Error::internal("no commit is in doubt"));
            }
            *in_doubt = None;
            let last = turn.head.cursor.position + frames as u64;
            if last < self.covered {
                break turn;
            }
            turn.give_up().await?;
            // Most likely another server is attaching the same partition.
            let covered = partitions::cover(connection, last).await;
            self.covered =
                covered.map_err(|error| Error::new(ErrorKind::Busy, format!("attaching a partition: {error}")))?;
        };

        let sources = Some(std::mem::take(sources)).filter(|_| turn.head == *seen).unwrap_or_default();
        let mut known = Known { sources, ..Known::default() };
        turn.look_up(requests, &mut known).await?;
        let mut plan = Plan::new(turn.head, known);
        let answers = requests.iter().map(|request| plan.add(request)).collect();
        let (head, sources, writes) = plan.finish();
        let events = writes.batches.iter().map(|batch| batch.frame.events.len() as u64).sum();
        *in_doubt = Some(Outcome { answers, head, sources, batches: writes.batches.len() as u64, events });
        match turn.commit(&writes).await {
            Ok(()) => in_doubt.take().ok_or_else(|| Error::internal("no commit is in doubt")),
            Err(error) => {
                in_doubt.take_if(|_| turn::is_refusal(&error));
                Err(error.into())
            }
        }
    }

    /// Checks that the database takes writes, and keeps a partition ready.
    async fn probe(&mut self) -> Result<()> {
        let connection = connected(&mut self.connection, &self.database).await?;
        turn::check_writable(connection).await?;
        let wanted = self.seen.0.cursor.position + partitions::HEADROOM_POSITIONS;
        if wanted >= self.covered {
            match partitions::cover(connection, wanted).await {
                Ok(covered) => self.covered = covered,
                Err(error) => tracing::warn!(%error, "cannot attach the next partition yet"),
            }
        }
        Ok(())
    }

    fn report(&mut self, health: Result<()>) {
        if health.is_err() {
            // What comes back may be another database.
            (self.connection, self.covered) = (None, 0);
        }
        match (self.health.send_replace(health.clone()), health) {
            (Ok(()), Err(error)) => tracing::error!(%error, "appends cannot succeed"),
            (Err(_), Ok(())) => tracing::info!("appends can succeed again"),
            _ => return,
        }
        self.metrics.writable.set(self.health.borrow().is_ok().into());
    }
}

async fn connected<'c>(slot: &'c mut Option<Connection>, database: &Database) -> Result<&'c Connection> {
    match slot.take().filter(|connection| !connection.is_closed()) {
        Some(connection) => Ok(slot.insert(connection)),
        None => Ok(slot.insert(database.connect(drop).await?)),
    }
}
