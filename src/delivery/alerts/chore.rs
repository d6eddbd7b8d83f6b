//! The leader's chores that evaluate Alerts.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use futures_util::future::{BoxFuture, FutureExt};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use super::counting::{Arrival, Recorded};
use super::findings::{changes_after, count_change};
use super::ledger::{Followed, Ledger, Progress};
use super::rule::{Condition, Lane};
use super::{Alerts, Time};
use crate::api::changes::Change;
use crate::error::{ErrorKind, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::time;
use crate::leader::chore::Chore;
use crate::log::lease::Term;

/// The shortest time between two rounds, with Alerts on events and otherwise.
const COUNTING_PAUSE: Duration = Duration::from_millis(200);
const POLLING_PAUSE: Duration = Duration::from_secs(1);
/// How often problems, changes and sources are looked at.
const WATCH_INTERVAL: TimeDelta = TimeDelta::seconds(2);
/// A batch gets its time before it is committed. So time counts as having passed without one only after this long.
const COMMIT_TIME: TimeDelta = TimeDelta::seconds(1);
/// A round that is behind stores what it has after this long.
const LONGEST_ROUND: Duration = Duration::from_millis(500);

pub struct Evaluator {
    alerts: Arc<Alerts>,
    lane: Lane,
    term: Term,
    /// After a failure it is loaded again, since the log may have lost what it knows.
    ledger: Option<Ledger>,
    /// The head of the log before the last round.
    seen: Cursor,
    /// The last batch that the Alerts on events have read.
    read: Cursor,
    is_behind: bool,
}

impl Chore for Evaluator {
    fn name(&self) -> String {
        self.chore().to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        self.round().boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        let followed = self.ledger.as_ref().map_or(&[][..], |ledger| &ledger.alerts);
        let is_counting = self.lane == Lane::Events && !followed.is_empty();
        let due = followed.iter().filter_map(|it| match it.interval() {
            Some(interval) => Some(it.polled_at.unwrap_or_default() + interval),
            None => Some(it.progress.tracker.next_due()? + COMMIT_TIME),
        });
        let due = due.min().unwrap_or(Time::MAX_UTC);
        async move {
            if self.is_behind {
                return;
            }
            sleep(if is_counting { COUNTING_PAUSE } else { POLLING_PAUSE }).await;
            let patience = (due - time::now()).to_std().unwrap_or_default();
            _ = tokio::time::timeout(patience, self.alerts.log().head_moved(self.seen)).await;
        }
        .boxed()
    }
}

impl Evaluator {
    pub fn new(alerts: Arc<Alerts>, lane: Lane, term: Term) -> Self {
        Self { alerts, lane, term, ledger: None, seen: Cursor::default(), read: Cursor::default(), is_behind: false }
    }

    fn chore(&self) -> &'static str {
        match self.lane {
            Lane::Events => "alerts",
            Lane::Watches => "alert-watches",
            Lane::Sql => "alert-queries",
        }
    }

    async fn round(&mut self) -> Result<()> {
        let log = self.alerts.log().clone();
        let mut ledger = match self.ledger.take() {
            Some(ledger) => ledger,
            None => {
                self.read = Cursor::default();
                Ledger::load(log.clone(), self.chore(), self.term).await?
            }
        };
        let started = time::now();
        (self.seen, self.is_behind) = (log.head(), false);
        let (rules, head) = self.alerts.rules(self.lane).await?;
        ledger.follow(rules, head).await?;
        let outcome = match self.lane {
            Lane::Events => Ok(self.count(&mut ledger, head, started).await?),
            Lane::Watches | Lane::Sql => self.poll_all(&mut ledger).await?,
        };
        ledger.settle(self.read).await?;
        self.ledger = Some(ledger);
        outcome
    }

    /// Gives the trackers the events up to `head`, which was the head at `started` or later.
    async fn count(&mut self, ledger: &mut Ledger, head: u64, started: Time) -> Result<()> {
        let log = self.alerts.log();
        let Some(slowest) = ledger.alerts.iter().map(|it| it.progress.position).min() else { return Ok(()) };
        if slowest != self.read.position {
            let bounds = log.bounds().await?;
            if slowest < bounds.horizon {
                let cause = format!("retention took the positions up to {} before they were read", bounds.horizon);
                let missed = ledger.alerts.iter_mut().filter(|it| it.progress.position < bounds.horizon);
                missed.for_each(|it| it.progress.tracker.fail(&it.rule, it.progress.tracker.clock(), &cause));
            }
            self.read = log.cursor_at(slowest.clamp(bounds.horizon, bounds.head.position)).await?;
        }
        let mut replay = log.replay_after(self.read, ledger.index.filter()).await?;
        replay.seek(self.read).await?;
        // What follows may be meant for rules that are not known yet.
        replay.end_at(head);
        let deadline = Instant::now() + LONGEST_ROUND;
        while replay.ended().is_none() && Instant::now() < deadline {
            let batches = replay.next_batches().await?;
            let recorded = Recorded::among(log, &batches).await?;
            block_in_place(|| batches.iter().for_each(|batch| self.offer(ledger, batch, &recorded)));
        }
        self.read = replay.cursor();
        self.is_behind = replay.ended().is_none();
        for Followed { rule, progress, .. } in &mut ledger.alerts {
            progress.position = progress.position.max(self.read.position);
            if !self.is_behind {
                progress.tracker.advance(rule, started - COMMIT_TIME);
            }
        }
        Ok(())
    }

    fn offer(&self, Ledger { alerts, index, .. }: &mut Ledger, batch: &Batch, recorded: &Recorded) {
        for event in &batch.events {
            let arrival = Arrival { batch, event, time: batch.recorded_at };
            for number in index.rules_for(event) {
                let Followed { rule, progress, is_changed, .. } = &mut alerts[number];
                if batch.position > progress.position && !recorded.is_old(rule, &batch.source, batch.time, arrival.time)
                {
                    *is_changed |= arrival.offer(rule, &mut progress.tracker, &self.alerts.families);
                }
            }
        }
    }

    /// They take turns, and one that fails stops no other. The inner error is one that may pass, and leaves the ledger good.
    async fn poll_all(&mut self, ledger: &mut Ledger) -> Result<Result<()>> {
        let mut outcome = Ok(());
        for number in 0..ledger.alerts.len() {
            let (followed, now) = (&mut ledger.alerts[number], time::now());
            if followed.polled_at.zip(followed.interval()).is_some_and(|(last, interval)| now < last + interval) {
                continue;
            }
            followed.polled_at = Some(now);
            match self.poll(followed, now).await {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Replaced => return Err(error),
                Err(error) if error.is_retryable() => outcome = Err(error.about(&followed.rule.heading.name)),
                Err(error) => followed.progress.tracker.fail(&followed.rule, now, &error.to_string()),
            }
            self.read = self.alerts.log().head();
            ledger.settle(self.read).await?;
        }
        Ok(outcome)
    }

    async fn poll(&self, Followed { rule, progress, is_changed, .. }: &mut Followed, now: Time) -> Result<()> {
        let Progress { position, tracker } = progress;
        if !matches!(rule.condition, Condition::Changes) {
            let findings = self.alerts.find(rule, now).await?;
            tracker.set(rule, now, findings.groups());
            self.alerts.explain(&mut tracker.notices, &findings).await;
            *position = self.seen.position;
            return Ok(());
        }
        // All pages are read before any counts, so that a failure counts none twice.
        let (mut paging, mut changes) = (changes_after(*position, true), Vec::new());
        while self.seen.position != *position {
            let page = self.alerts.changes(&rule.filter, &paging).await?;
            let recorded =
                if page.changes.is_empty() { Recorded::default() } else { Recorded::load(self.alerts.log()).await? };
            let is_news = |it: &Change| !recorded.is_old(rule, &it.name.source, it.time, tracker.clock());
            changes.extend(page.changes.into_iter().filter(is_news).map(|it| Change { changes: Vec::new(), ..it }));
            paging.next = page.next;
            if paging.next.is_none() {
                *position = page.through;
                break;
            }
        }
        *is_changed |= !changes.is_empty();
        changes.iter().for_each(|change| count_change(rule, tracker, change, now));
        tracker.advance(rule, now);
        Ok(())
    }
}

impl Followed {
    /// How often it polls, if it does.
    fn interval(&self) -> Option<TimeDelta> {
        match self.rule.condition {
            Condition::Count | Condition::Absent => None,
            Condition::Sql { interval, .. } => Some(interval),
            Condition::Changes | Condition::Problems { .. } | Condition::Sources => Some(WATCH_INTERVAL),
        }
    }
}
