//! Records one kind: a list where it must, and then watch after watch.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::{self, EXPIRED, Failure};
use super::backlog::{Backlog, Present, StallDetector};
use super::discovery::{self, Collection};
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
use crate::kubernetes::object::Object;
use crate::kubernetes::record::{Notice, Record};

/// A watch that lasted this long was a success, and the next is tried at once.
const STEADY: Duration = Duration::from_secs(1);
/// After a refusal, which lasts until somebody changes the cluster.
const REFUSED_PAUSE: Duration = Duration::from_secs(10);

const ONE_OBJECT: [(&str, &str); 1] = [("limit", "1")];

/// What one attempt at a kind leaves for the next.
struct Attempts {
    backoff: Backoff,
    found: Option<Collection>,
    /// Whether the last watch has ended in good order, so that only a moment lies between it and the next.
    is_unbroken: bool,
}

impl ActiveRecorder<'_> {
    /// `wanted` is the kind as it was configured.
    pub(super) async fn record_kind(&self, wanted: &str) -> Rebuilt {
        let requests = Requests { api: &self.api, health: &self.health, wanted };
        let mut attempts = Attempts { backoff: Backoff::endless(), found: None, is_unbroken: false };
        loop {
            match self.connect(requests, &mut attempts).await {
                Ok(Some(rebuilt)) => return rebuilt,
                Ok(None) => {}
                Err(error) if error.kind() == EXPIRED => {}
                Err(error) => {
                    // A custom resource may have been removed, or have moved to another version.
                    attempts.found.take_if(|_| error.kind() == ErrorKind::NotFound);
                    let is_refusal = matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::NotFound);
                    self.health.report(wanted, Err(error));
                    if is_refusal {
                        sleep(REFUSED_PAUSE).await;
                    }
                }
            }
            attempts.backoff.pause().await;
        }
    }

    async fn connect(&self, requests: Requests<'_>, attempts: &mut Attempts) -> Result<Option<Rebuilt>> {
        let mut is_unbroken = std::mem::take(&mut attempts.is_unbroken);
        let collection: &Collection = match &mut attempts.found {
            Some(collection) => collection,
            found @ None => found.insert(self.discover(requests).await?),
        };
        let name = collection.name();
        if let Some(rebuilt) = self.another_cluster(requests).await? {
            return Ok(Some(rebuilt));
        }
        let mut now = present(&requests.get(&collection.path, &ONE_OBJECT).await?);
        if let Some(rebuilt) = self.fallen(collection, now) {
            return Ok(Some(rebuilt));
        }
        if !self.recording.cursor(&name).is_valid {
            self.relist(requests, collection).await?;
            now = present(&requests.get(&collection.path, &ONE_OBJECT).await?);
            is_unbroken = true;
        }
        self.recording.tell_complete(collection);
        let since = self.recording.cursor(&name).heard_at.unwrap_or(now.time);
        let backlog = Backlog { since, until: now, is_told: is_unbroken && now.time - since < INSTANT };
        let started = Instant::now();
        let ended = self.watch(requests.wanted, collection, backlog).await;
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

    /// Never returns for a kind that is recorded under another spelling.
    async fn discover(&self, requests: Requests<'_>) -> Result<Collection> {
        let wanted = requests.wanted;
        let found = discovery::find(requests).await;
        let mut is_repeat = false;
        match &found {
            Ok(collection) => {
                self.health.name(wanted, collection.topic());
                is_repeat = !self.health.claim(wanted, collection.name());
                self.recording.update(|state| _ = state.aliases.insert(collection.name(), collection.aliases.clone()));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.health.lack(wanted);
                self.recording.topic_meant_by(wanted).into_iter().for_each(|topic| self.health.name(wanted, topic));
            }
            Err(_) => {}
        }
        // The next save makes up for one that fails.
        _ = self.end_dropped_kinds().await;
        if is_repeat { std::future::pending().await } else { found }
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
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                self.status.part("the cluster's identity", Some(&error))
            }
            // A new cluster is about to make it.
            Err(error) => return Err(Error::unavailable(error.to_string())),
        }
        Ok(None)
    }

    fn fallen(&self, collection: &Collection, present: Present) -> Option<Rebuilt> {
        let recorded: u64 = self.recording.cursor(&collection.name()).version.parse().ok()?;
        let current = present.version.filter(|current| *current < recorded)?;
        Some(Rebuilt(format!(
            "the cluster's version has fallen from {recorded} to {current}: it was rebuilt or restored"
        )))
    }

    async fn watch(&self, wanted: &str, collection: &Collection, mut backlog: Backlog) -> Result<(), Failure> {
        let name = collection.name();
        let reach = |version, at| self.recording.advance(&name, Cursor { version, is_valid: true, heard_at: Some(at) });
        let (mut version, started) = (self.recording.cursor(&name).version, Instant::now());
        let mut stalls = StallDetector::new(backlog.until.time);
        let mut watch = self.api.watch(&collection.path, &version).await?;
        self.health.report(wanted, Ok(()));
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
                let page = self.api.get(&collection.path, &ONE_OBJECT).await.ok();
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
