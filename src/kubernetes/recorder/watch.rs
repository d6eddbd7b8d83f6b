//! Records one collection: a list where it must, and then watch after watch.

use std::time::Duration;

use tokio::time::Instant;

use super::backlog::{Backlog, Present, StallDetector};
use super::health::{Outcome, optional};
use super::relist::{INSTANT, Page};
use super::requests::Requests;
use super::resume::Cursor;
use super::{ActiveRecorder, Rebuilt};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::event::hash::Hash;
use crate::event::time;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::kubernetes::api::discovery::Collection;
use crate::kubernetes::api::{self, EXPIRED, Failure};
use crate::kubernetes::object::Object;
use crate::kubernetes::record::{Notice, Record};

/// A watch that lasted this long was a success, and the next is tried at once.
const STEADY: Duration = Duration::from_secs(1);
/// The kinds whose objects add kinds to a cluster.
const DEFINITIONS: [&str; 2] = ["CustomResourceDefinition", "APIService"];

const ONE_OBJECT: [(&str, &str); 1] = [("limit", "1")];

/// What one attempt at a kind leaves for the next.
struct Attempts {
    backoff: Backoff,
    /// Whether the last watch has ended in good order, so that only a moment lies between it and the next.
    is_unbroken: bool,
}

impl ActiveRecorder<'_> {
    /// Fails once the cluster no longer has the collection.
    pub(super) async fn record_part(&self, requests: Requests<'_>, collection: &Collection) -> Result<Rebuilt> {
        let mut attempts = Attempts { backoff: Backoff::endless(), is_unbroken: false };
        loop {
            match self.connect(requests, collection, &mut attempts).await {
                Ok(Some(rebuilt)) => return Ok(rebuilt),
                Ok(None) => {}
                Err(error) if error.kind() == EXPIRED => {}
                Err(error) if error.kind() == ErrorKind::NotFound => return Err(error),
                Err(error) => {
                    let is_refused = error.kind() == ErrorKind::Forbidden;
                    if is_refused {
                        // The kind's other namespaces need not wait for this one.
                        self.recording.update(|state| _ = state.refused.insert(collection.cursor_name()));
                        self.recording.tell_complete(collection);
                    }
                    let is_new = self.recording.cursor(&collection.cursor_name()).version.is_empty();
                    let is_beyond_roles = is_refused && self.cluster.namespaces.is_some() && !collection.is_namespaced;
                    self.fail(requests, error, is_new || is_beyond_roles).await;
                }
            }
            attempts.backoff.pause().await;
        }
    }

    async fn connect(
        &self,
        requests: Requests<'_>,
        collection: &Collection,
        attempts: &mut Attempts,
    ) -> Result<Option<Rebuilt>> {
        let mut is_unbroken = std::mem::take(&mut attempts.is_unbroken);
        let name = collection.cursor_name();
        if let Some(rebuilt) = self.another_cluster(requests).await? {
            return Ok(Some(rebuilt));
        }
        let mut now = present(&requests.get(&collection.path(), &ONE_OBJECT).await?);
        if let Some(rebuilt) = self.fallen(collection, now) {
            return Ok(Some(rebuilt));
        }
        self.recording.update(|state| _ = state.refused.remove(&name));
        if !self.recording.cursor(&name).is_valid {
            self.relist(requests, collection).await?;
            now = present(&requests.get(&collection.path(), &ONE_OBJECT).await?);
            is_unbroken = true;
        }
        self.recording.tell_complete(collection);
        let since = self.recording.cursor(&name).heard_at.unwrap_or(now.time);
        let backlog = Backlog { since, until: now, is_told: is_unbroken && now.time - since < INSTANT };
        let started = Instant::now();
        let ended = self.watch(requests, collection, backlog).await;
        if started.elapsed() >= STEADY {
            attempts.backoff = Backoff::endless();
        }
        let Err(failure) = ended else {
            attempts.is_unbroken = true;
            return Ok(None);
        };
        if failure.error.kind() == EXPIRED {
            self.recording.advance(&name, Cursor { is_valid: false, ..self.recording.cursor(&name) });
        }
        Err(requests.wait_out(failure).await)
    }

    /// A watch from a version that a new cluster has yet to reach would stay silent, and one from a
    /// version that it has passed would skip its start.
    async fn another_cluster(&self, requests: Requests<'_>) -> Result<Option<Rebuilt>> {
        match requests.get::<Payload>("/api/v1/namespaces/kube-system", &[]).await {
            Ok(namespace) => {
                self.status.part("the cluster's identity", None);
                if !self.recording.is_of(Object::read(namespace.json()).map_err(|_| api::foreign())?.metadata.uid) {
                    return Ok(Some(Rebuilt(
                        "the namespace kube-system has another uid: this is a new cluster".to_owned(),
                    )));
                }
            }
            // No Role in the chosen namespaces can grant it.
            Err(error) if error.kind() == ErrorKind::Forbidden && self.cluster.namespaces.is_some() => {
                self.status.part("the cluster's identity", Some(&optional(&error)))
            }
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                self.status.part("the cluster's identity", Some(&error))
            }
            // A new cluster is about to make it.
            Err(error) => return Err(Error::unavailable(error.to_string())),
        }
        Ok(None)
    }

    fn fallen(&self, collection: &Collection, present: Present) -> Option<Rebuilt> {
        let recorded: u64 = self.recording.cursor(&collection.cursor_name()).version.parse().ok()?;
        let current = present.version.filter(|current| *current < recorded)?;
        Some(Rebuilt(format!(
            "the cluster's version has fallen from {recorded} to {current}: it was rebuilt or restored"
        )))
    }

    async fn watch(
        &self,
        requests: Requests<'_>,
        collection: &Collection,
        mut backlog: Backlog,
    ) -> Result<(), Failure> {
        let name = collection.cursor_name();
        let reach = |version, at| self.recording.advance(&name, Cursor { version, is_valid: true, heard_at: Some(at) });
        let (mut version, started) = (self.recording.cursor(&name).version, Instant::now());
        let mut stalls = StallDetector::new(backlog.until.time);
        let mut watch = self.api.watch(&collection.path(), &version, self.cluster.watch_timeout).await?;
        requests.report(Outcome::Watched);
        // An Event says itself when it happened.
        let is_dated_here = !collection.holds_events();
        loop {
            let (line, stalled_since) = stalls.read(watch.next()).await;
            let Some(line) = line? else { break };
            let (notice, object) = Notice::read(line.json()).ok_or_else(api::foreign)?;
            if let Notice::Error = notice {
                let status = serde_json::from_str(object.text()).map_err(|_| api::foreign())?;
                return Err(api::refusal(&status));
            }
            let told = object.get("metadata").and_then(|metadata| metadata.get("resourceVersion")?.as_str());
            version = told.filter(|told| !told.is_empty()).map_or(version, Into::into);
            if let Some(since) = stalled_since.filter(|_| is_dated_here) {
                // Without an answer the watch goes on, since it may hold the last copy of these changes.
                let page = self.api.get(&collection.path(), &ONE_OBJECT).await.ok();
                let until = page.as_ref().map_or(Present { version: None, time: time::now() }, present);
                let since = if backlog.holds(&version) { backlog.since } else { since };
                backlog = Backlog { since, until, is_told: false };
                stalls = StallDetector::new(until.time);
            }
            let is_late = is_dated_here && backlog.holds(&version);
            if let Some(change) = notice.change()
                && let Some(record) = self.read(collection, object).await?
            {
                if is_late && !std::mem::replace(&mut backlog.is_told, true) {
                    self.recording.tell_resumed(collection, backlog.since, backlog.until.time)?;
                }
                self.recording.add(record, change, if is_late { backlog.until.time } else { stalls.read_at() }).await;
                if DEFINITIONS.contains(&collection.of.kind.as_str()) {
                    self.kinds_changed.notify_one();
                }
            }
            let has_more = is_late && version.parse::<u64>().ok() != backlog.until.version;
            reach(version.clone(), if has_more { backlog.since } else { watch.heard_at() });
        }
        // A server that is stopping ends a watch at once, whatever it had to say.
        if started.elapsed() >= STEADY {
            reach(version, watch.heard_at());
        }
        Ok(())
    }

    /// What cannot be an event is recorded as lost, and never blocks the rest.
    pub(super) async fn read(&self, collection: &Collection, object: Json<'_>) -> Result<Option<Record>> {
        let kind = &collection.of.kind;
        match Record::read(object, &collection.of) {
            Ok(record) => Ok(Some(record)),
            Err(error) => {
                let name = Hash::of(object.text().as_bytes()).to_string();
                self.recording
                    .lose(collection, &name, format!("a {kind} cannot be recorded: {error}"))
                    .await
                    .map(|()| None)
            }
        }
    }
}

/// The cluster's version, from a page that has just come.
fn present(page: &Page) -> Present {
    Present { version: page.metadata.resource_version.parse().ok(), time: time::now() }
}
