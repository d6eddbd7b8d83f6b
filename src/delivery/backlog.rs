//! The frames that one Sink has read, and has yet to deliver.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::spec::{Format, Spec};
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::limits::{DELIVERY_BYTES, PAGE_DEFAULT_BATCHES, PAGE_SEARCH};
use crate::event::source::{ANNALS, AUDIT_TOPIC, audited_by};
use crate::event::{Event, notices};
use crate::filter::query::Query;
use crate::filter::{Filter, ReadRights};
use crate::log::Log;
use crate::log::read::select::Selection;
use crate::log::read::subscription::{Line, Subscription};

/// A wait for the feed needs a deadline. Nothing happens at it.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

pub struct Backlog {
    tail: Subscription,
    /// They take at most [`DELIVERY_BYTES`], unless there is only one.
    lines: Vec<Line>,
    /// Lines that followed these were dropped for their size, so the subscription is of no further use.
    is_cut: bool,
    /// When it last went from no lines to some. The search for more ends some time after that.
    found_at: Instant,
}

/// What a Sink gets of the events that match its query.
#[derive(Debug)]
struct Audience {
    /// Audit events and the log of reads name people and addresses, so they do not go to a Sink that merely takes
    /// everything.
    has_audit_logs: bool,
    has_access_log: bool,
    has_only_alerts: bool,
}

/// Resolves a Sink's query, for a read from `start`.
pub async fn select(log: &Log, spec: &Spec, start: impl FnOnce(Query) -> Query) -> Result<Selection> {
    let query = Query::from_stored_filter(spec.query.trim()).await.map_err(|error| error.about("spec.query"))?;
    let has_only_alerts = spec.format() == Format::Alertmanager;
    let query = if has_only_alerts && query.topics.is_empty() { query.topic(notices::ALERT) } else { query };
    let mut selection = log.select(start(query.or_everything()), None).await.map_err(explain)?;
    let Filter { source, topics, .. } = &selection.filter;
    let names = |topic| topics.iter().any(|it| it.topic.as_deref() == Some(topic));
    let has_audit_logs = source.as_deref().and_then(audited_by).is_some() || names(AUDIT_TOPIC);
    selection.filter.rights =
        Some(Arc::new(Audience { has_audit_logs, has_access_log: names(notices::ACCESS), has_only_alerts }));
    Ok(selection)
}

impl ReadRights for Audience {
    fn sees_all(&self) -> bool {
        false
    }

    fn sees_source(&self, source: &str) -> bool {
        self.has_audit_logs || audited_by(source).is_none()
    }

    fn may_read_event(&self, source: &str, event: &Event) -> bool {
        let is_own = |topic| source == ANNALS && event.topic == topic;
        self.sees_source(source)
            && (self.has_access_log || !is_own(notices::ACCESS))
            && (!self.has_only_alerts || is_own(notices::ALERT))
    }

    fn may_read_object(&self, _: &str, source: &str, _: &str, _: &str) -> bool {
        self.sees_source(source)
    }

    fn require_for(&self, _: &Filter) -> Result<()> {
        Ok(())
    }

    fn require_kind(&self, _: &str, _: Option<&str>) -> Result<()> {
        Ok(())
    }

    fn require_reveal(&self, _: &str, _: &str) -> Result<()> {
        Err(crate::acl::rights::denied())
    }
}

impl Backlog {
    pub async fn after(log: &Log, spec: &Spec, position: u64) -> Result<Self> {
        let selection = select(log, spec, |query| query.after(position)).await?;
        Ok(Self { tail: log.follow(selection), lines: Vec::new(), is_cut: false, found_at: Instant::now() })
    }

    /// The last batch that was read.
    pub fn reached(&self) -> Cursor {
        self.tail.cursor()
    }

    /// The last batch that was read, if nothing up to there is left to deliver.
    pub fn passed(&self) -> Option<Cursor> {
        (self.lines.is_empty() && !self.is_cut).then(|| self.reached())
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.lines.iter().map(|line| line.text.len()).sum()
    }

    /// Whether it must be replaced to go on.
    pub fn is_spent(&self) -> bool {
        self.is_cut && self.lines.is_empty()
    }

    pub fn is_at_head(&self) -> bool {
        self.tail.cursor().position >= self.tail.head()
    }

    /// Whether the next delivery can be made of the lines. If one up to `sent` was made before, they must cover
    /// all of it however long that takes, or the same frames would go out under another id.
    pub fn is_ready(&self, spec: &Spec, sent: u64) -> bool {
        let Some(first) = self.lines.first() else { return false };
        let is_full = self.is_cut || self.lines.len() >= spec.batch_size();
        let has_enough = first.position <= sent || self.found_at.elapsed() >= PAGE_SEARCH;
        is_full || self.is_at_head() || has_enough && self.reached().position >= sent
    }

    /// Takes one bounded step. At the head, it costs no query.
    pub async fn read(&mut self, spec: &Spec) -> Result<()> {
        let room = spec.batch_size().max(PAGE_DEFAULT_BATCHES) - self.lines.len();
        self.step(spec, room, Instant::now()).await
    }

    /// Waits at the head until there may be more to read, or until the deadline. It costs no query.
    pub async fn wait(&mut self, spec: &Spec, deadline: Option<Instant>) -> Result<()> {
        self.step(spec, 0, deadline.unwrap_or_else(|| Instant::now() + LONGEST_WAIT)).await
    }

    async fn step(&mut self, spec: &Spec, limit: usize, deadline: Instant) -> Result<()> {
        let lines = self.tail.step(limit, deadline).await.map_err(explain)?;
        if self.lines.is_empty() {
            self.found_at = Instant::now();
        }
        self.lines.extend(lines.into_iter().filter(|line| spec.skip.is_none_or(|skip| !skip.covers(line.position))));
        let fitting = fitting(&self.lines);
        self.is_cut |= fitting < self.lines.len();
        self.lines.truncate(fitting);
        Ok(())
    }

    /// The lines of the next delivery, at least one. A delivery that was `sent` before does not grow.
    pub fn group(&self, max_lines: usize, sent: u64) -> &[Line] {
        let last = if self.lines[0].position <= sent { sent } else { u64::MAX };
        &self.lines[..self.lines.iter().take(max_lines).take_while(|line| line.position <= last).count()]
    }

    /// Drops the lines of a delivery. If the rest would be too much beside its body, they are read again later.
    pub fn remove_through(&mut self, position: u64, body_bytes: usize) {
        self.lines.retain(|line| line.position > position);
        if !self.lines.is_empty() && body_bytes + self.bytes() > DELIVERY_BYTES {
            self.is_cut = true;
            self.lines.clear();
        }
    }
}

/// How many of the lines fit in one delivery. The first always does.
fn fitting(lines: &[Line]) -> usize {
    let mut bytes = 0;
    let within = lines.iter().take_while(|line| {
        bytes += line.text.len();
        bytes <= DELIVERY_BYTES
    });
    within.count().max(1).min(lines.len())
}

fn explain(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Pruned { oldest } => Error::conflict(format!(
            "retention has taken the positions up to {0} before they were delivered: to go on without them, \
             run annals sink skip --through {0}",
            oldest - 1
        )),
        _ => error,
    }
}
