//! Compares the recording with the cluster's lists. Events alone cannot give the present state:
//! they tell nothing of what is older than the recording or fell into a gap, and a dead object
//! vanishes without one.
//!
//! The stream goes on meanwhile. A finding is written only once the stream has caught up with it,
//! and not at all if the stream has since brought a version of that object that is as new. So a finding
//! never stands before an older event, nor after a newer one.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::api::Answer;
use super::recording::Finding;
use super::session::Session;
use super::{ActiveRecorder, tokens};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::limits::{self, MIB};
use crate::event::names::topics;
use crate::event::notices::{OBSERVED, RECONCILE, VANISHED};
use crate::event::{Event, time};
use crate::filter::query::ANY;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::nomad::survey::{self, Listed};

/// How long a busy stream may put off the first comparison of a connection.
const SETTLING: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// After so many objects that could not be fetched, it is the cluster that fails.
const FAILURES_IN_A_ROW: usize = 10;
/// However often it is asked for, a comparison is followed by a rest this many times as long as its lists took.
const REST: u32 = 10;
/// One batch of findings ends with the one that crosses either.
const BATCH_EVENTS: usize = 500;
const BATCH_BYTES: usize = 4 * MIB;
/// An allocation's route gives these too, and its events do not.
const NOT_IN_EVENTS: [&str; 2] = ["Job", "SignedIdentities"];

#[derive(Default)]
pub struct Schedule {
    not_before: Option<Instant>,
    /// By topic, when its objects were last known to be the cluster's.
    right_at: HashMap<&'static str, DateTime<Utc>>,
}

/// An entry of a list.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stub {
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    namespace: String,
    modify_index: i64,
}

/// Compares when a connection has settled, when there is cause, and at intervals.
pub async fn run(session: &Session<'_>, schedule: &mut Schedule) -> Infallible {
    let ActiveRecorder { cluster, status, recording, .. } = session.recorder;
    _ = tokio::time::timeout(SETTLING, session.caught_up(u64::MAX)).await;
    let (mut all_due, mut jobs_index) = (Instant::now(), None);
    loop {
        sleep_until(schedule.not_before.unwrap_or_else(Instant::now)).await;
        let is_all_due = session.suspicion.notified().now_or_never().is_some() || Instant::now() >= all_due;
        if is_all_due {
            all_due = Instant::now() + cluster.reconcile_interval;
        }
        // The purge of a periodic or parameterized job has no event at all, and only moves the list's index.
        let started = time::now();
        let were_at = std::mem::replace(&mut jobs_index, list_index(session, Listed::Jobs).await);
        let is_due = |kind: &Listed| is_all_due || *kind == Listed::Jobs && jobs_index != were_at;
        if !is_due(&Listed::Jobs) && jobs_index.is_some() {
            schedule.right_at.entry(Listed::Jobs.topic()).and_modify(|time| *time = started);
        }
        let mut listing = Duration::ZERO;
        for kind in Listed::ALL.into_iter().filter(|kind| is_due(kind) && cluster.covers(kind.topic())) {
            recording.track(true);
            let gaps = recording.gaps();
            let result = match compare(session, kind, &mut listing).await {
                Ok(has_news) => {
                    let right_at = schedule.right_at.insert(kind.topic(), started);
                    session.recorder.complete(kind.topic(), gaps, has_news, right_at).await
                }
                Err(error) => Err(error),
            };
            recording.track(false);
            status.part(routes(kind).0, result.as_ref().err());
            if result.is_err_and(|error| error.is_retryable()) {
                all_due = all_due.min(Instant::now() + RETRY_PAUSE);
            }
        }
        if is_all_due && cluster.covers(topics::ACL_TOKEN) {
            // Only a management token may list them, and a cluster without ACLs has none.
            _ = tokens::note_names(session).await.inspect_err(|error| tracing::debug!("listing the tokens: {error}"));
        }
        schedule.not_before = Some(Instant::now() + (listing * REST).min(cluster.reconcile_interval));
        if timeout_at(all_due.min(Instant::now() + cluster.poll_interval), session.suspicion.notified()).await.is_ok() {
            all_due = Instant::now();
        }
    }
}

async fn list_index(session: &Session<'_>, kind: Listed) -> Option<u64> {
    let query = [("namespace", session.recorder.cluster.namespace.as_str()), ("per_page", "1")];
    Some(session.api.get::<IgnoredAny>(routes(kind).0, &query).await.ok()?.index)
}

/// Of the list, and of one object.
fn routes(kind: Listed) -> (&'static str, &'static str) {
    match kind {
        Listed::Jobs => ("jobs", "job"),
        Listed::Nodes => ("nodes", "node"),
        Listed::Allocations => ("allocations", "allocation"),
    }
}

/// Returns whether it has found anything that no event had told. Adds to `listing` the time for which the cluster
/// was asked for lists.
async fn compare(session: &Session<'_>, kind: Listed, listing: &mut Duration) -> Result<bool> {
    let ActiveRecorder { cluster, tables, buffer, recording, .. } = session.recorder;
    buffer.flush().await;
    let mut believed = survey::believed(tables, &cluster.name, recording.mark().epoch, kind).await?;

    let (started, query) = (Instant::now(), [("namespace", cluster.namespace.as_str()), ("task_states", "false")]);
    let Answer { value: stubs, index, .. } = session.api.list::<Stub>(routes(kind).0, &query).await?;
    *listing += started.elapsed();

    let mut findings = Findings { session, kind, waiting: Vec::new(), bytes: 0, index, confirmed: 0, has_news: false };
    let (mut result, mut failures_in_a_row) = (Ok(()), 0);
    for stub in stubs {
        let known = believed.remove(&(stub.namespace.clone(), stub.id.clone()));
        if known.and_then(|known| known.modify_index) != Some(stub.modify_index) {
            let name = excerpt(&stub.id);
            // One object that cannot be had must not hold up the rest.
            match findings.fetch(stub).await {
                Ok(()) => failures_in_a_row = 0,
                Err(error) if error.is_retryable() && failures_in_a_row == FAILURES_IN_A_ROW => return Err(error),
                Err(error) => {
                    failures_in_a_row += usize::from(error.is_retryable());
                    result = Err(Error::invalid(format!("{name}: {error}")));
                }
            }
        }
    }
    let mut visible = HashMap::new();
    for ((namespace, id), object) in BTreeMap::from_iter(believed) {
        if !visible.contains_key(&namespace) {
            visible.insert(namespace.clone(), is_visible(session, kind, &namespace).await?);
        }
        if visible[&namespace] {
            let event = finding(kind.topic(), VANISHED, &id, None)?.with_namespace(namespace);
            let is_news = object.modify_index.is_some();
            findings.add(Finding { event: Event { filter_keys: object.filter_keys, ..event }, index, is_news }).await;
        }
    }
    findings.write().await;
    result.map(|()| findings.has_news)
}

/// Whether the list would have shown an object of this namespace. Nomad can stream to a token what
/// it will not list for it.
async fn is_visible(session: &Session<'_>, kind: Listed, namespace: &str) -> Result<bool> {
    let recorded = session.recorder.cluster.namespace.as_str();
    if namespace.is_empty() || recorded != ANY {
        return Ok(namespace.is_empty() || namespace == recorded);
    }
    match session.api.get::<IgnoredAny>(routes(kind).0, &[("namespace", namespace), ("per_page", "1")]).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => Ok(false),
        answer => answer.map(|_| true),
    }
}

/// What is yet to be written.
struct Findings<'a> {
    session: &'a Session<'a>,
    kind: Listed,
    waiting: Vec<Finding>,
    bytes: usize,
    /// The cluster's index as of the newest finding, and how far the stream is known to have come.
    index: u64,
    confirmed: u64,
    has_news: bool,
}

impl Findings<'_> {
    async fn fetch(&mut self, Stub { id, namespace, .. }: Stub) -> Result<()> {
        // No event can have such a key, and the stream's was recorded as lost.
        if limits::check_name(&id).and(limits::check_name(&namespace)).is_err() {
            return Ok(());
        }
        let route = format!("{}/{}", routes(self.kind).1, utf8_percent_encode(&id, NON_ALPHANUMERIC));
        let Answer { value, index, .. } =
            match self.session.api.get::<Payload>(&route, &[("namespace", &namespace)]).await {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                answer => answer?,
            };
        if value.json().get("ID").and_then(Json::as_str).is_none_or(|own| own != id) {
            return Err(Error::invalid("Nomad takes its id for another route"));
        }
        self.index = self.index.max(index);
        let members = value.json().members().filter(|(name, _)| !NOT_IN_EVENTS.contains(&&**name));
        let object =
            Payload::new(&members.map(|(name, value)| (name, value.into())).collect::<BTreeMap<_, Payload>>())?;
        let text = |field| value.json().get(field).and_then(Json::as_str).unwrap_or_default().into_owned();
        let filter_keys = (self.kind == Listed::Allocations).then(|| vec![text("JobID"), text("DeploymentID")]);
        let event = Event { filter_keys, ..observed(self.kind.topic(), &id, &object)?.with_namespace(namespace) };
        let index = value.json().get("ModifyIndex").and_then(|index| index.text().parse().ok()).unwrap_or(0);
        self.add(Finding { event, index, is_news: true }).await;
        Ok(())
    }

    async fn add(&mut self, finding: Finding) {
        self.bytes += finding.event.size();
        self.waiting.push(finding);
        if self.waiting.len() >= BATCH_EVENTS || self.bytes >= BATCH_BYTES {
            self.write().await;
        }
    }

    async fn write(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        if self.confirmed < self.index.max(1) {
            self.session.caught_up(self.index).await;
            self.confirmed = self.index.max(1);
        }
        self.session.recorder.buffer.room().await;
        let findings = std::mem::take(&mut self.waiting);
        self.has_news |= self.session.recorder.recording.note_untouched(self.kind.topic(), findings);
        self.bytes = 0;
    }
}

/// Says that the cluster has this object.
pub fn observed(topic: &str, key: &str, object: &Payload) -> Result<Event> {
    finding(topic, OBSERVED, key, Some(object))
}

/// The time keeps a finding that recurs at one index from counting as a duplicate.
fn finding(topic: &str, verb: &str, key: &str, object: Option<&Payload>) -> Result<Event> {
    let now = Payload::new(&time::format(time::now()))?;
    let members: BTreeMap<_, _> =
        object.map(|object| (topic, object)).into_iter().chain([("ObservedAt", &now)]).collect();
    Ok(Event::new(RECONCILE, format!("{topic}{verb}"), key).with_payload(Payload::new(&members)?))
}
