//! `annals alert test`: runs an Alert over history, and stores nothing.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use tokio::task::block_in_place;

use super::counting::{Arrival, Recorded};
use super::findings::{Findings, changes_after, count_change};
use super::rule::{Condition, Rule};
use super::tracker::Tracker;
use super::{Alerts, Time};
use crate::api::alert::Trial;
use crate::api::incident::{Problem, ProblemKind};
use crate::api::resource::Resource;
use crate::api::warning::{self, Warning, WarningCode};
use crate::error::{Error, Result};
use crate::event::time;
use crate::filter::Filter;
use crate::history::changes;
use crate::history::coverage::range;

const MAX_NOTICES: usize = 10_000;
/// For how many of the moments at which problems begin or end their details are looked up.
const MAX_EXPLAINED_MOMENTS: usize = 40;

pub struct Period {
    pub since: Time,
    pub until: Time,
    /// Whether events count at their own times, as if each had arrived then. It is for history that was imported.
    pub has_own_times: bool,
}

struct Run<'a> {
    alerts: &'a Alerts,
    rule: &'a Rule,
    period: &'a Period,
    tracker: Tracker,
    trial: Trial,
}

impl Alerts {
    pub async fn trial(&self, resource: &Resource, period: &Period) -> Result<Trial> {
        if period.since >= period.until {
            return Err(Error::invalid("since must be before until, and in the past"));
        }
        let rule = &block_in_place(|| Rule::of(resource)).map_err(|error| error.about(resource.id()))?;
        let mut run =
            Run { alerts: self, rule, period, tracker: Tracker::new(rule, period.since), trial: Trial::default() };
        let filter = Filter { since: Some(period.since), until: Some(period.until), ..rule.filter.clone() };
        match &rule.condition {
            Condition::Count | Condition::Absent => run.events().await?,
            Condition::Changes => run.changes(&filter).await?,
            Condition::Problems { kinds } => run.problems(kinds, &filter).await?,
            Condition::Sources | Condition::Sql { .. } => run.present().await?,
        }
        if matches!(rule.condition, Condition::Changes | Condition::Problems { .. }) {
            run.trial.warnings.extend(range::of_projection(&self.views, &self.families, &filter, changes::NAME).await?);
        }
        Ok(run.finish())
    }
}

impl Run<'_> {
    fn is_full(&self) -> bool {
        self.tracker.notices.len() > MAX_NOTICES
    }

    fn warn(&mut self, code: WarningCode, message: impl AsRef<str>) {
        self.trial.warnings.push(Warning::new(code, message));
    }

    /// Goes step by step, so that short repeats over a long time cannot fill the memory.
    fn advance(&mut self, time: Time) {
        while let Some(due) = self.tracker.next_due().filter(|due| *due <= time && !self.is_full()) {
            self.tracker.advance(self.rule, due);
        }
    }

    fn finish(mut self) -> Trial {
        self.advance(self.period.until);
        if self.is_full() {
            self.warn(
                WarningCode::Truncated,
                format!("these are the first {MAX_NOTICES} notices: give a shorter time"),
            );
        }
        self.tracker.notices.truncate(MAX_NOTICES);
        Trial { notices: self.tracker.notices, warnings: warning::limited(self.trial.warnings), ..self.trial }
    }

    async fn events(&mut self) -> Result<()> {
        let Self { alerts, rule, period, .. } = *self;
        let log = alerts.log();
        let query = rule.query.clone().or_everything().since(period.since).until(period.until);
        let selection = log.select(query, None).await?;
        self.trial.warnings = range::of_replay(&alerts.views, &alerts.families, &selection).await;
        let (recorded, mut chunks) = (Recorded::load(log).await?, log.replay(selection).into_stream());
        let (mut old, mut unordered) = (0, 0);
        while !self.is_full()
            && let Some(chunk) = chunks.try_next().await?
        {
            block_in_place(|| {
                for batch in &chunk.batches {
                    let time = if period.has_own_times { batch.time } else { batch.recorded_at };
                    if recorded.is_old(rule, &batch.source, batch.time, time) {
                        old += batch.events.len();
                        continue;
                    }
                    self.advance(time.min(period.until));
                    if time < period.until && !self.is_full() {
                        unordered += usize::from(period.has_own_times && time < self.tracker.clock());
                        for event in &batch.events {
                            let has_matched =
                                Arrival { batch, event, time }.offer(rule, &mut self.tracker, &alerts.families);
                            self.trial.matches += u64::from(has_matched);
                        }
                    }
                }
            });
        }
        if old > 0 {
            let advice = "to count each at its own time, add --own-times";
            self.warn(
                WarningCode::Ignored,
                format!("{old} matches were imported after their time, which fires nothing: {advice}"),
            );
        }
        if unordered > 0 {
            let message = format!("{unordered} batches are older than the one before them, and count at its time");
            self.warn(WarningCode::Ambiguous, message);
        }
        Ok(())
    }

    async fn changes(&mut self, filter: &Filter) -> Result<()> {
        let mut paging = changes_after(0, false);
        loop {
            let page = self.alerts.changes(filter, &paging).await?;
            for change in &page.changes {
                self.advance(change.time);
                if !self.is_full() {
                    count_change(self.rule, &mut self.tracker, change, change.time);
                    self.trial.matches += 1;
                }
            }
            paging.next = page.next;
            if paging.next.is_none() || self.is_full() {
                return Ok(());
            }
        }
    }

    async fn problems(&mut self, kinds: &[ProblemKind], filter: &Filter) -> Result<()> {
        let Self { alerts, rule, period, .. } = *self;
        let (found, is_cut) = alerts.problems(rule, kinds, filter).await?;
        if is_cut {
            self.warn(
                WarningCode::Truncated,
                "there are too many problems, and the oldest are left out: give a shorter time",
            );
        }
        if rule.count > 1 && !found.is_empty() {
            let message =
                "history has the start of each problem, but not when it reached the count: it would have fired later";
            self.warn(WarningCode::Ambiguous, message);
        }
        self.trial.matches = found.len() as u64;
        let span = |it: &Problem| it.start.max(period.since)..it.end.map_or(Time::MAX_UTC, |end| end + rule.within);
        let moments = BTreeSet::from_iter(found.iter().map(|it| span(&it.problem)).flat_map(|it| [it.start, it.end]));
        for (number, moment) in moments.range(..period.until).enumerate() {
            self.advance(*moment);
            if self.is_full() {
                break;
            }
            let mut findings = Findings::default();
            found
                .iter()
                .filter(|it| span(&it.problem).contains(moment))
                .for_each(|it| findings.add_problem(&it.problem));
            let told = self.tracker.notices.len();
            self.tracker.set(rule, *moment, findings.groups());
            if number < MAX_EXPLAINED_MOMENTS {
                alerts.explain(&mut self.tracker.notices[told..], &findings).await;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn present(&mut self) -> Result<()> {
        let now = time::now();
        let findings = self.alerts.find(self.rule, now).await?;
        self.trial.matches = findings.len() as u64;
        self.tracker.set(self.rule, now, findings.groups());
        self.alerts.explain(&mut self.tracker.notices, &findings).await;
        self.warn(
            WarningCode::Ignored,
            "this sort of Alert cannot be tested on history, so this is what would fire now",
        );
        Ok(())
    }
}
