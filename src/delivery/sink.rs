//! Delivers to one Sink, in order.
//!
//! Before each attempt, the cursor is saved with the range that is about to be sent, under the
//! leader's term. So whoever sends it again, after any failure, sends the same range with the same id.
//!
//! A Sink that has nothing to deliver makes no query. It follows the feed, and says how far it has come to the
//! [supervisor](super::supervisor), which stores that for all Sinks at once.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::backlog::{self, Backlog};
use super::endpoint::{Endpoint, Refusal, Rejection};
use super::formats::{REFRESH_INTERVAL, body_of_notices};
use super::memory::Share;
use super::outgoing::{Outgoing, Split};
use super::spec::Format;
use super::target::{Target, stranded};
use super::{Delivery, alerts, sample};
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::event::batch::Cursor;
use crate::event::limits::DELIVERY_BYTES;
use crate::event::{limits, source, time};
use crate::filter::query::Query;
use crate::log::cursors::CursorRow;
use crate::log::lease::Term;
use crate::work::Steps;
use tokio::task::block_in_place;

/// The jitter adds up to as much again, so the first pause is at most 0.2 s, and the longest a minute.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .with_max_times(10);
/// A worker whose Sink has changed waits to be replaced. It looks again after this long, in case the change is undone.
const HALT_PAUSE: Duration = Duration::from_secs(2);
/// How many alerts that fire are repeated in one request.
const REFRESHED_ALERTS: usize = 500;

pub struct SinkWorker {
    delivery: Arc<Delivery>,
    target: Arc<Target>,
    term: Term,
    /// The last batch up to which there was nothing to deliver.
    passed: watch::Sender<Cursor>,
    log_id: uuid::Uuid,
    /// The cursor in memory is good for as long as the log has this batch.
    reached: Cursor,
    /// What follows the cursor. After a failure, it is read again.
    backlog: Option<Backlog>,
    share: Share,
    /// The batch after the cursor, while its events go out in parts.
    split: Option<Split>,
    /// With the Secret that it was made from.
    endpoint: Option<(Option<Resource>, Arc<Endpoint>)>,
    /// When an Alertmanager is next told of all that fires. Other formats have none.
    refresh_at: Option<Instant>,
}

impl SinkWorker {
    pub fn new(delivery: Arc<Delivery>, target: Arc<Target>, term: Term, passed: watch::Sender<Cursor>) -> Self {
        Self {
            refresh_at: (target.spec.format() == Format::Alertmanager).then(Instant::now),
            delivery,
            target,
            term,
            passed,
            log_id: uuid::Uuid::nil(),
            reached: Cursor::default(),
            backlog: None,
            share: Share::default(),
            split: None,
            endpoint: None,
        }
    }

    /// `keeps_pause` waits out what an earlier worker was told to.
    pub async fn run(mut self, keeps_pause: bool) -> Infallible {
        let mut row = self.load().await;
        if let Some(due) = row.retry_at.filter(|_| keeps_pause) {
            sleep((due - time::now()).to_std().unwrap_or_default()).await;
        }
        loop {
            let attempt = AssertUnwindSafe(self.deliver_next(&mut row)).catch_unwind().await;
            let attempt = attempt.unwrap_or_else(|_| Err(Error::internal("the delivery has panicked").into()));
            let Err(Refusal { error, retry_after, reason, is_held }) = attempt else { continue };
            self.let_go();
            if self.delivery.log.holds(self.reached).await == Ok(false) {
                // After a failover, the stored cursor has gone back with the log.
                row = self.load().await;
                if !row.is_stranded {
                    let position = row.position;
                    tracing::warn!(sink = %self.target.id, position, "the log has lost its end; going back");
                }
                continue;
            }
            // The count of failures is stored, so the next leader goes on with pauses as long.
            let backoff = PAUSES.build().take(row.failures as usize + 1).last();
            let pause = backoff.unwrap_or_default().max(retry_after);
            if row.error.replace(error.to_string()) != row.error {
                tracing::warn!(sink = %self.target.id, %error, position = row.position, "cannot deliver; trying again");
            }
            row.failures = row.failures.saturating_add(1);
            row.retry_at = Some(time::now() + pause);
            // If this fails, so will the next attempt, before it sends anything.
            _ = self.delivery.log.note_answer(&self.target.cursor, reason.as_deref(), None).await;
            _ = self.save(&row).await;
            if is_held { _ = timeout(pause, self.secret_changes()).await } else { sleep(pause).await }
        }
    }

    async fn secret_changes(&self) {
        let (log, used) = (&self.delivery.log, self.endpoint.as_ref().and_then(|(secret, _)| secret.as_ref()));
        loop {
            let seen = log.head();
            if self.delivery.secret_of(&self.target).await.is_ok_and(|secret| secret.as_ref() != used) {
                return;
            }
            sleep(HALT_PAUSE).await;
            log.head_moved(seen).await;
        }
    }

    /// Frees all that can be read again.
    fn let_go(&mut self) {
        self.backlog = None;
        self.share = Share::default();
        if let Some(split) = &mut self.split {
            split.shrink();
        }
    }

    async fn load(&mut self) -> CursorRow {
        let log = &self.delivery.log;
        let mut backoff = Backoff::endless();
        let mut is_logged = false;
        let (bounds, row) = loop {
            match async { Ok::<_, Error>((log.bounds().await?, log.cursor(&self.target.cursor).await?)) }.await {
                Ok(loaded) => break loaded,
                Err(error) if !std::mem::replace(&mut is_logged, true) => {
                    tracing::warn!(sink = %self.target.id, %error, "cannot read the cursor; trying again");
                }
                Err(_) => backoff.pause().await,
            }
        };
        self.log_id = bounds.log_id;
        self.reached = match row.seen() {
            // Every log has this one, so the failure can be saved, and the row keeps the batch that is gone.
            _ if row.is_stranded => Cursor::default(),
            Some(seen) if seen.position >= row.sent => seen,
            _ => bounds.head,
        };
        row
    }

    async fn save(&self, row: &CursorRow) -> Result<()> {
        self.delivery.log.save_cursor(&self.target.cursor, row, self.term, self.reached).await
    }

    /// Waits for frames, and makes one delivery. It makes none if it had to wait for memory.
    async fn deliver_next(&mut self, row: &mut CursorRow) -> Result<(), Refusal> {
        if row.is_stranded {
            return Err(stranded(row).into());
        }
        let mut backlog = match self.backlog.take().filter(|backlog| !backlog.is_spent()) {
            Some(backlog) => backlog,
            None => self.subscribe(row).await?,
        };
        self.fill(&mut backlog, row).await?;
        let delivery = self.delivery.clone();
        let target = self.target.clone();
        // A large frame is held twice: as it was read, and parsed or in the body.
        let frame_bytes = if backlog.bytes() > DELIVERY_BYTES { 2 * backlog.bytes() } else { 0 };
        if !delivery.memory.try_cover(&mut self.share, frame_bytes) {
            drop(backlog);
            return self.wait_for_memory(frame_bytes).await;
        }
        self.halt_if_changed().await?;
        let endpoint = self.endpoint().await?;

        let offered = backlog.group(target.spec.batch_size(), row.sent);
        let Outgoing { id, positions, body, rest } =
            Outgoing::make(&delivery, &target, self.log_id, offered, self.split.as_ref()).await?;
        let (first, last) = positions.into_inner();
        // It is stored with a failure too, and tells `annals sink skip` what the Sink is stuck on.
        row.sent = last;
        let body = body.map_err(|error| error.about(format_args!("positions {first} to {last}")))?;
        if rest.is_none() {
            backlog.remove_through(last, body.bytes.len());
        }
        let held_bytes = body.bytes.len() + backlog.bytes() + rest.as_ref().map_or(0, Split::bytes);
        if !delivery.memory.try_cover(&mut self.share, held_bytes) {
            drop((backlog, body, rest));
            return self.wait_for_memory(held_bytes).await;
        }

        self.save(row).await?;
        let is_shortened = body.is_shortened;
        let rejection = endpoint.send(&id, body).await?;
        self.note(rejection, &format!("positions {first} to {last}")).await;
        if is_shortened {
            tracing::warn!(sink = %target.id, position = last, "an event was too large for the format, and was shortened");
            delivery.metrics.shortened.inc();
        }
        self.split = rest;
        if self.split.is_some() {
            advance(row, row.position);
        } else {
            self.share = Share::default();
            advance(row, backlog.passed().map_or(last, |batch| batch.position));
        }
        // Otherwise the next delivery follows at once, and saves it.
        if backlog.is_empty() {
            self.save(row).await?;
        }
        self.backlog = Some(backlog);
        Ok(())
    }

    /// If this fails, the delivery must still not be sent again, and the server's log has it.
    async fn note(&self, rejection: Option<Rejection>, subject: &str) {
        let Some(Rejection { what, reason }) = rejection else { return };
        tracing::warn!(sink = %self.target.id, "at {subject}, {what}");
        let text = format!("at {subject}, {what}{}", reason.map(|reason| format!(": {reason}")).unwrap_or_default());
        _ = self.delivery.log.note_answer(&self.target.cursor, None, Some(&text)).await;
    }

    /// Sends all that fires and matches the query. Nothing is left to deliver, so no resolved alert comes back.
    async fn refresh(&mut self) -> Result<(), Refusal> {
        let log = self.delivery.log.clone();
        let mut firing = alerts::firing(&log).await?;
        if !firing.is_empty() {
            let filter = backlog::select(&log, &self.target.spec, Query::after_now).await?.filter;
            let passes = |event| {
                filter.passes(
                    &sample::batch(source::ANNALS, Vec::new()),
                    &event,
                    &mut Steps::new(limits::filter_steps(0)),
                )
            };
            block_in_place(|| firing.retain(|it| alerts::event_of(it).is_ok_and(|event| passes(event) == Ok(true))));
        }
        for notices in firing.chunks(REFRESHED_ALERTS) {
            let id = format!("msg_{}", uuid::Uuid::new_v4().simple());
            let rejection = self.endpoint().await?.send(&id, body_of_notices(notices)?).await?;
            self.note(rejection, "a repeat of the alerts that fire").await;
        }
        self.refresh_at = Some(Instant::now() + REFRESH_INTERVAL);
        Ok(())
    }

    async fn wait_for_memory(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.let_go();
        self.share = self.delivery.memory.wait_for(bytes).await;
        Ok(())
    }

    async fn subscribe(&mut self, row: &mut CursorRow) -> Result<Backlog> {
        let log = self.delivery.log.clone();
        if let Some(skip) = self.target.spec.skip.filter(|skip| skip.covers(row.position + 1)) {
            let head = log.bounds().await?.head;
            advance(row, skip.through.min(head.position).max(row.position));
            self.save(row).await?;
        }
        // A Secret that is missing should show before there is anything to send.
        self.endpoint().await?;
        let backlog = Backlog::after(&log, &self.target.spec, row.position).await?;
        // From here on, the subscription checks the chain.
        if !log.holds(self.reached).await? {
            return Err(Error::unavailable("the log has lost its end"));
        }
        Ok(backlog)
    }

    /// Reads until there is something to deliver, and moves the cursor over what does not match.
    async fn fill(&mut self, backlog: &mut Backlog, row: &mut CursorRow) -> Result<(), Refusal> {
        let delivery = self.delivery.clone();
        let target = self.target.clone();
        while !backlog.is_ready(&target.spec, row.sent) {
            if backlog.is_empty() && backlog.is_at_head() {
                if self.refresh_at.is_some_and(|due| due <= Instant::now()) {
                    self.refresh().await?;
                }
                if row.failures > 0 {
                    advance(row, row.position);
                    self.save(row).await?;
                }
                self.share = Share::default();
                backlog.wait(&target.spec, self.refresh_at).await?;
            } else {
                delivery.memory.in_turn(backlog.read(&target.spec)).await?;
            }
            let reached = backlog.reached();
            if reached.position > self.reached.position {
                self.reached = reached;
            }
            if let Some(passed) = backlog.passed().filter(|passed| passed.position > row.position) {
                row.position = passed.position;
                row.sent = row.sent.max(passed.position);
                self.passed.send_replace(passed);
            }
        }
        Ok(())
    }

    /// What was appended after a change of the Sink is for the next worker, who is about to replace this one.
    async fn halt_if_changed(&self) -> Result<()> {
        let Delivery { log, resources, .. } = &*self.delivery;
        let Target { id, cursor, .. } = &*self.target;
        loop {
            let seen = log.head();
            let stored = resources.get(&Rights::Management, id).await?;
            if stored.and_then(|it| Target::of(&it, cursor.start)).as_ref() == Some(&*self.target) {
                return Ok(());
            }
            sleep(HALT_PAUSE).await;
            log.head_moved(seen).await;
        }
    }

    /// It is made again when the Secret has changed.
    async fn endpoint(&mut self) -> Result<Arc<Endpoint>> {
        let stored = self.delivery.secret_of(&self.target).await?;
        if let Some((_, endpoint)) = self.endpoint.as_ref().filter(|(earlier, _)| *earlier == stored) {
            return Ok(endpoint.clone());
        }
        let endpoint = Arc::new(self.delivery.endpoint_of(&self.target).await?);
        Ok(self.endpoint.insert((stored, endpoint)).1.clone())
    }
}

fn advance(row: &mut CursorRow, position: u64) {
    row.position = position;
    row.sent = row.sent.max(position);
    (row.failures, row.error, row.retry_at) = (0, None, None);
}
