//! Records one kind: a list where it must, and then watch after watch.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::{self, EXPIRED};
use super::discovery::{self, Collection};
use super::recording::Cursor;
use super::relist::Page;
use super::{ActiveRecorder, Rebuilt};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::event::hash::Hash;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::kubernetes::object::Object;
use crate::kubernetes::record::{Notice, Record};

/// A watch that lasted this long was a success, and the next is tried at once.
const STEADY: Duration = Duration::from_secs(1);
/// After a refusal, which lasts until somebody changes the cluster.
const REFUSED_PAUSE: Duration = Duration::from_secs(10);

impl ActiveRecorder<'_> {
    /// `wanted` is the kind as it was configured.
    pub(super) async fn record_kind(&self, wanted: &str) -> Rebuilt {
        let (mut backoff, mut found) = (Backoff::endless(), None);
        loop {
            match self.connect(wanted, &mut found, &mut backoff).await {
                Ok(Some(rebuilt)) => return rebuilt,
                Ok(None) => {}
                Err(error) if error.kind() == EXPIRED => {}
                Err(error) => {
                    // A custom resource may have been removed, or have moved to another version.
                    found.take_if(|_| error.kind() == ErrorKind::NotFound);
                    let is_refusal = matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::NotFound);
                    self.health.report(wanted, Err(error));
                    if is_refusal {
                        sleep(REFUSED_PAUSE).await;
                    }
                }
            }
            backoff.pause().await;
        }
    }

    async fn connect(
        &self,
        wanted: &str,
        found: &mut Option<Collection>,
        backoff: &mut Backoff,
    ) -> Result<Option<Rebuilt>> {
        let collection = match found {
            Some(collection) => collection,
            None => found.insert(discovery::find(&self.api, wanted).await?),
        };
        if !self.health.claim(wanted, collection.name()) {
            return std::future::pending().await;
        }
        if let Some(rebuilt) = self.rebuilt(collection).await? {
            return Ok(Some(rebuilt));
        }
        if !self.recording.cursor(&collection.name()).is_valid {
            self.relist(collection).await?;
        }
        let started = Instant::now();
        let ended = self.watch(wanted, collection).await;
        if ended.as_ref().is_err_and(|error| error.kind() == EXPIRED) {
            let name = collection.name();
            self.recording.advance(&name, Cursor { is_valid: false, ..self.recording.cursor(&name) });
        }
        if started.elapsed() >= STEADY {
            *backoff = Backoff::endless();
        }
        ended.map(|()| None)
    }

    /// A watch from a version that a new cluster has yet to reach would stay silent, and one from a
    /// version that it has passed would skip its start.
    async fn rebuilt(&self, collection: &Collection) -> Result<Option<Rebuilt>> {
        match self.api.get::<Payload>("/api/v1/namespaces/kube-system", &[]).await {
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
        let Ok(recorded) = self.recording.cursor(&collection.name()).version.parse::<u64>() else { return Ok(None) };
        let page: Page = self.api.get(&collection.path, &[("limit", "1")]).await?;
        let fallen = page.metadata.resource_version.parse().ok().filter(|current: &u64| *current < recorded);
        Ok(fallen.map(|current| {
            Rebuilt(format!(
                "the cluster's version has fallen from {recorded} to {current}: it was rebuilt or restored"
            ))
        }))
    }

    async fn watch(&self, wanted: &str, collection: &Collection) -> Result<()> {
        let name = collection.name();
        let reach = |version, at| self.recording.advance(&name, Cursor { version, is_valid: true, heard_at: Some(at) });
        let (mut version, started) = (self.recording.cursor(&name).version, Instant::now());
        let mut watch = self.api.watch(&collection.path, &version).await?;
        self.health.report(wanted, Ok(()));
        while let Some(line) = watch.next().await? {
            let (notice, object) = Notice::read(line.json()).ok_or_else(api::foreign)?;
            if let Notice::Error = notice {
                return Err(serde_json::from_str(object.text()).map_or_else(|_| api::foreign(), |it| api::refusal(&it)));
            }
            if let Some(change) = notice.change()
                && let Some(record) = self.read(collection, object).await?
            {
                self.recording.add(record, change).await;
            }
            let told = object.get("metadata").and_then(|metadata| metadata.get("resourceVersion")?.as_str());
            version = told.filter(|told| !told.is_empty()).map_or(version, Into::into);
            reach(version.clone(), watch.heard_at());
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
                self.recording.lose(kind, &name, format!("a {kind} cannot be recorded: {error}")).await.map(|()| None)
            }
        }
    }
}
