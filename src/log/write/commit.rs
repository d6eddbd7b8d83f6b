//! Commits a group of requests exactly once, whatever happens to the connection.

use std::time::Duration;

use tokio::time::Instant;

use super::insert::SLICE_BYTES;
use super::plan::{Head, Known, Plan};
use super::request::Request;
use super::session::Session;
use super::transaction::{self, AppendTxn};
use crate::api::answers::Receipt;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::limits::MIB;
use crate::log::lease::Term;
use crate::log::partitions;
use crate::postgres::{Database, within};

/// How long an attempt may take, the wait for the lock included.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(6);
/// How long a group waits for its turn, or to learn the fate of its commit.
const PATIENCE: Duration = Duration::from_secs(10);
/// Added to both of the above.
const TIME_PER_MIB: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// The kind of error for a commit whose fate can no longer be learnt. Another try could store it twice.
const UNKNOWABLE: ErrorKind = ErrorKind::NotFound;

pub struct Committer {
    database: Database,
    link: Option<Link>,
    /// The head after the last commit for a leader.
    led: Option<(Term, Cursor)>,
}

/// A connection, and what was learnt over it. The next one may lead to another database.
struct Link {
    session: Session,
    /// The log as our last turn left it. While its head is the same, so is what was known of it.
    head: Head,
    known: Known,
    /// Whether our last turn found that nobody else had written since the one before.
    alone: bool,
    /// The first position that is not known to have a partition.
    covered: u64,
}

/// What a commit has done, or will have done if it goes through.
pub struct Outcome {
    /// One for each request.
    pub answers: Vec<Result<Receipt>>,
    pub batches: u64,
    pub events: u64,
    head: Head,
    /// Only read if a request was a leader's.
    term: Option<Term>,
}

impl Committer {
    pub fn new(database: Database) -> Self {
        Self { database, link: None, led: None }
    }

    /// Tries until the requests are stored, or are known not to be, or patience runs out.
    pub async fn commit(&mut self, requests: &[&Request]) -> Result<Outcome> {
        let extra = TIME_PER_MIB * (size(requests) / MIB) as u32;
        let deadline = Instant::now() + PATIENCE + extra;
        // The commits that were sent and never answered.
        let mut in_doubt = Vec::new();
        loop {
            let (was_connected, led) = (self.link.is_some(), self.led);
            let attempt = async { self.link().await?.commit(requests, led, &mut in_doubt).await };
            let error = match within(ATTEMPT_TIMEOUT + extra, attempt).await {
                Ok(outcome) => {
                    self.led = outcome.term.map(|term| (term, outcome.head.cursor)).or(led);
                    return Ok(outcome);
                }
                Err(error) => error,
            };
            self.link = None;
            if !error.is_retryable() && in_doubt.is_empty() {
                return Err(error);
            }
            // A connection that had gone stale deserves one more try, and a database that is down none.
            let hopeful = !in_doubt.is_empty() || was_connected || error.kind() == ErrorKind::Busy;
            if !hopeful || error.kind() == UNKNOWABLE || Instant::now() > deadline {
                let fate = match in_doubt[..] {
                    [] => "nothing was stored",
                    _ => "the request may have been stored, so repeat it only with an Index or an Idempotency-Key",
                };
                return Err(Error::unavailable(format!("{error}; {fate}")));
            }
            if !was_connected {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Checks that the database takes writes, and keeps a partition ready.
    pub async fn probe(&mut self) -> Result<()> {
        let probe = async {
            let link = self.link().await?;
            link.session.check_writable().await?;
            if let Err(error) = link.cover(link.head.cursor.position + partitions::HEADROOM_POSITIONS).await {
                tracing::warn!(%error, "the next partition is not ready yet");
            }
            Ok::<_, Error>(())
        };
        within(PROBE_TIMEOUT, probe).await.inspect_err(|_| self.link = None)
    }

    async fn link(&mut self) -> Result<&mut Link> {
        let link = match self.link.take().filter(|link| !link.session.client.is_closed()) {
            Some(link) => link,
            None => {
                let session = Session::open_prepared(&self.database).await?;
                // Even if the leader has nothing to write, it must fetch again what was lost.
                if let Some(led) = self.led {
                    session.depose_if_lost(led).await?;
                }
                Link { session, head: Head::default(), known: Known::default(), alone: false, covered: 0 }
            }
        };
        Ok(self.link.insert(link))
    }
}

impl Link {
    async fn commit(
        &mut self,
        requests: &[&Request],
        led: Option<(Term, Cursor)>,
        in_doubt: &mut Vec<Outcome>,
    ) -> Result<Outcome> {
        let frames = requests.iter().map(|request| request.frames.len() as u64).sum::<u64>();
        loop {
            self.cover(self.head.cursor.position + frames).await?;
            // A server that writes alone knows the head, and saves the round trip that would read it.
            let guess = self.alone
                && in_doubt.is_empty()
                && size(requests) <= SLICE_BYTES
                && requests.iter().all(|request| request.is_plain(&self.known));
            let txn =
                if guess { self.session.assume_head(self.head) } else { self.session.lock_head(self.head).await? };
            self.alone = txn.head == self.head;
            if !self.alone {
                (self.head, self.known) = (txn.head, Known::default());
            }
            if let Some(number) = settle(&txn, in_doubt).await? {
                txn.confirm_durable().await?;
                return Ok(in_doubt.swap_remove(number));
            }
            if self.head.cursor.position + frames >= self.covered {
                txn.give_up().await?;
                continue;
            }

            // A pooler can hide a failover from the link.
            if let Some(led) = led.filter(|(_, batch)| *batch != txn.head.cursor)
                && requests.iter().any(|request| request.term.is_some())
            {
                self.session.depose_if_lost(led).await?;
            }
            let mut known = std::mem::take(&mut self.known);
            txn.look_up(requests, &mut known).await?;
            let (term, mut plan) = (known.term, Plan::new(txn.head, known));
            let answers = requests.iter().map(|request| plan.add(request)).collect();
            let (head, known, writes) = plan.finish();
            let events = writes.batches.iter().map(|batch| batch.frame.events.len() as u64).sum();
            in_doubt.push(Outcome { answers, batches: writes.batches.len() as u64, events, head, term });
            // A duplicate is acknowledged too, and so must be durable.
            let committed = if writes.batches.is_empty() && writes.receipts.is_empty() && !guess {
                txn.confirm_durable().await.map(|()| true)
            } else {
                txn.commit(&writes).await
            };
            let answered = committed.as_ref().err().is_none_or(transaction::is_refusal);
            let outcome = in_doubt.pop_if(|_| answered);
            if let (true, Some(outcome)) = (committed?, outcome) {
                (self.head, self.known) = (head, known);
                return Ok(outcome);
            }
            self.alone = false;
        }
    }

    /// Makes sure that `position` has a partition.
    async fn cover(&mut self, position: u64) -> Result<()> {
        if position >= self.covered {
            // Most likely another server is attaching the same one.
            let busy = |error| Error::new(ErrorKind::Busy, format!("attaching a partition: {error}"));
            self.covered = partitions::cover(&self.session.client, position).await.map_err(busy)?;
        }
        Ok(())
    }
}

fn size(requests: &[&Request]) -> usize {
    requests.iter().map(|request| request.size).sum()
}

/// Which commit in doubt went through, if one did. With the turn ours, none is still under way,
/// and one that arrives late will find that the head has moved.
async fn settle(txn: &AppendTxn<'_>, in_doubt: &[Outcome]) -> Result<Option<usize>> {
    let mut fate = Ok(None);
    // One without batches changed nothing that a second try would change again.
    for (number, outcome) in in_doubt.iter().enumerate().filter(|(_, outcome)| outcome.batches > 0) {
        match txn.holds(outcome.head.cursor).await? {
            Some(true) => return Ok(Some(number)),
            Some(false) => {}
            None => {
                fate = Err(Error::new(UNKNOWABLE, "the answer to a commit was lost, and retention has taken its place"))
            }
        }
    }
    fate
}
