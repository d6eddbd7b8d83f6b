//! What has changed since a list: as it happens, or played from history at some speed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::list::{NAME_FIELD, NAMESPACE_FIELD, Scope};
use super::output::{Output, Status, to_json};
use super::{Options, Speed};
use crate::api::problem::Problem;
use crate::api::state::{Moment, decode_next, encode_next};
use crate::api::warning::Warning;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Batch;
use crate::event::{Event, notices, time};
use crate::filter::labels::LabelSelector;
use crate::filter::query::{After, Query, TopicFilter};
use crate::history::as_of::AsOf;
use crate::history::coverage::range;
use crate::history::family::Family;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::kubernetes::ChangeKind;
use crate::kubernetes::family::{self, Kubernetes};
use crate::log::read::subscription::{Gate, Subscription};
use crate::secrets::seal;

/// The batches that a watch holds while it waits for their time.
const STEP_BATCHES: usize = 100;
/// It tells a client that it has been sent all objects that existed.
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// The `resourceVersion` of a list or a bookmark: where a watch goes on. An object keeps its cluster's own, which says
/// nothing of the log, so a client that comes with one of those is told to list again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bookmark {
    /// The last position that is through. Without it, only the time counts.
    after: Option<u64>,
    /// What is dated up to here was in the list.
    listed_until: Option<DateTime<Utc>>,
    /// The time that a replay has reached.
    clock: DateTime<Utc>,
}

impl Bookmark {
    pub fn of_list(AsOf { cutoff, time, .. }: &AsOf) -> Self {
        Self { after: cutoff.time.is_none().then_some(cutoff.position), listed_until: cutoff.time, clock: *time }
    }

    /// Returns `None` if the watch is to begin with the objects that exist.
    pub fn given(options: &Options) -> Result<Option<Self>> {
        if options.send_initial_events || matches!(options.resource_version.as_str(), "" | "0") {
            return Ok(None);
        }
        decode_next(&options.resource_version).map(Some).map_err(|_| expired("a watch goes on only from a list"))
    }

    pub fn to_version(self) -> String {
        encode_next(&self)
    }

    /// The line of a watch that has come this far.
    pub fn line(self, output: &Output, ends_initial_events: bool) -> String {
        let annotations = ends_initial_events.then(|| serde_json::json!({INITIAL_EVENTS_END: "true"}));
        let object = serde_json::json!({
            "apiVersion": output.resource.api_version, "kind": output.resource.kind,
            "metadata": {"resourceVersion": self.to_version(), "annotations": annotations},
        });
        line("BOOKMARK", &object.to_string())
    }
}

/// Clients answer this by listing again.
fn expired(cause: &str) -> Error {
    Error::new(ErrorKind::Pruned { oldest: 0 }, format!("too old resource version: {cause}"))
}

fn line(r#type: &str, object: &str) -> String {
    format!("{{\"type\":\"{type}\",\"object\":{object}}}\n")
}

pub fn change_line(change: ChangeKind, output: &Output, object: Json<'_>, now: DateTime<Utc>) -> String {
    line(&change.as_str().to_uppercase(), &output.one(object, now))
}

/// The last line of a watch that has failed.
pub fn error_line(error: &Error) -> String {
    let error = if error.kind() == ErrorKind::Replaced { &expired("the log was replaced") } else { error };
    line("ERROR", &to_json(&Status::from(Problem::from(error))))
}

pub struct Watch {
    as_of: AsOf,
    scope: Scope,
    output: Output,
    /// Absent for a moment that stands still.
    changes: Option<Subscription>,
    /// Read, and not yet due.
    pending: VecDeque<Batch>,
    reached: Bookmark,
    play: Option<Play>,
}

/// Ties the time of the recording to that of the server.
struct Play {
    speed: Speed,
    started: Instant,
    from: DateTime<Utc>,
}

impl Play {
    fn due(&self, time: DateTime<Utc>) -> Instant {
        self.started + (time - self.from).to_std().unwrap_or_default().div_f64(self.speed.0)
    }

    /// It stops at the present.
    fn clock(&self) -> DateTime<Utc> {
        let played = TimeDelta::from_std(self.started.elapsed().mul_f64(self.speed.0)).ok();
        played.and_then(|it| self.from.checked_add_signed(it)).map_or_else(time::now, |it| it.min(time::now()))
    }
}

impl Watch {
    /// Returns what a replay does not know too.
    pub async fn start(
        as_of: AsOf,
        scope: Scope,
        output: Output,
        from: Bookmark,
        speed: Option<Speed>,
        gate: Option<Arc<dyn Gate>>,
    ) -> Result<(Self, Vec<Warning>)> {
        let (mut changes, mut warnings) = (None, Vec::new());
        if !as_of.is_past || speed.is_some() {
            let topic = |topic: &str, key: Option<String>| TopicFilter { topic: Some(topic.to_owned()), key };
            let query = Query {
                topics: vec![topic(&scope.resource.kind, scope.name.clone()), topic(notices::SOURCE, None)],
                namespace: scope.namespace.clone().filter(|name| !name.is_empty()),
                source: Some(as_of.source.name.clone()),
                after: from.after.map(After::Position),
                since: from
                    .listed_until
                    .and_then(|time| time::storable(time.checked_add_signed(TimeDelta::microseconds(1))?)),
                ..Query::default()
            };
            let (views, families) = (&as_of.asker.views, &as_of.asker.families);
            let selection = views.log().select(query, gate).await?;
            if speed.is_some() {
                warnings = Box::pin(range::of_replay(views, families, &selection)).await;
            }
            changes = Some(views.log().follow(selection));
        }
        let play = speed.map(|speed| Play { speed, started: Instant::now(), from: from.clock });
        Ok((Self { as_of, scope, output, changes, pending: VecDeque::new(), reached: from, play }, warnings))
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark { clock: self.play.as_ref().map_or(self.reached.clock, Play::clock), ..self.reached }
    }

    /// Waits for the next changes until `deadline`, and gives their lines. It may give none before that too.
    pub async fn next(&mut self, deadline: Instant) -> Result<String> {
        let Some(changes) = &mut self.changes else {
            sleep_until(deadline).await;
            return Ok(String::new());
        };
        if self.pending.is_empty() {
            self.reached.after = Some(changes.cursor().position);
            for line in changes.step(STEP_BATCHES, deadline).await? {
                let batch = serde_json::from_slice(&line.text);
                self.pending.push_back(batch.map_err(|_| Error::internal("a stored batch cannot be read"))?);
            }
        }
        let Some(next) = self.pending.front() else { return Ok(String::new()) };
        // A time in the future must not hold up what follows it.
        let time = next.time.min(next.recorded_at);
        if let Some(due) = self.play.as_ref().map(|play| play.due(time)).filter(|due| *due > Instant::now()) {
            sleep_until(deadline.min(due + Duration::from_millis(1))).await;
            return Ok(String::new());
        }
        self.reached.clock = if self.play.is_some() { self.reached.clock.max(time) } else { time::now() };
        let mut lines = String::new();
        for event in &next.events {
            lines.extend(self.line_of(next, event).await?);
        }
        self.reached.after = self.pending.pop_front().map(|batch| batch.position);
        Ok(lines)
    }

    async fn line_of(&self, batch: &Batch, event: &Event) -> Result<Option<String>> {
        let Scope { resource, namespace, name, filter } = &self.scope;
        if batch.system && event.topic == notices::SOURCE && event.kind == notices::SOURCE_RESET {
            return Err(expired("the cluster was rebuilt"));
        }
        let is_meant = event.erased.is_none()
            && Kubernetes.owns(event)
            && event.topic == resource.kind
            && Kubernetes.group(event) == resource.distinct_group()
            && [(namespace, &event.namespace), (name, &event.key)]
                .iter()
                .all(|(wanted, own)| wanted.as_ref().is_none_or(|it| it == *own));
        let Some(change) = ChangeKind::of(event).filter(|_| is_meant) else { return Ok(None) };
        let object = Payload::from_stored(seal::without_seals(event.payload.as_str()).into_owned())?;

        // To a client with a selector, an object appears when it begins to match, and goes when it ceases to.
        let matches = filter.matches(object.json());
        let is_by_content = filter.labels != LabelSelector::default()
            || filter.fields.fields().any(|field| ![NAME_FIELD, NAMESPACE_FIELD].contains(&field));
        let has_matched = match change {
            ChangeKind::Modified if is_by_content => Box::pin(self.has_matched(batch, event)).await?,
            _ => matches,
        };
        let change = match (has_matched, matches) {
            (true, true) => change,
            (false, true) => ChangeKind::Added,
            (true, false) => ChangeKind::Deleted,
            (false, false) => return Ok(None),
        };
        Ok(Some(change_line(change, &self.output, object.json(), self.reached.clock)))
    }

    /// Whether the object passed the filter before this batch.
    async fn has_matched(&self, batch: &Batch, event: &Event) -> Result<bool> {
        let (asker, at) = (self.as_of.asker.clone(), Moment::Position(batch.position - 1));
        let before = asker.at(&batch.source, family::NAME, Some(at), None).await?;
        let name = before.name(&self.scope.resource.stored_family(), &event.topic, &event.namespace, &event.key);
        Ok(before.object(name).await?.is_some_and(|found| self.scope.filter.matches(found.object.json())))
    }
}
