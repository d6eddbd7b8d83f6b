//! Records one kind: finds it in the cluster, and has it watched as a whole or in each chosen namespace.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio::time::{Instant, sleep};

use super::choice::Need;
use super::health::Outcome;
use super::requests::Requests;
use super::{ActiveRecorder, Rebuilt};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::kubernetes::api::discovery::{self, Collection};

/// After a refusal, which lasts until somebody changes the cluster.
const REFUSED_PAUSE: Duration = Duration::from_secs(10);
/// The same for a kind that is optional. There can be many, and each refusal is a line in the cluster's audit log.
const SKIPPED_PAUSE: Duration = Duration::from_secs(30);
/// How often a kind that a pattern has matched may be missing, and still be listed by the cluster, before that is
/// worth a warning. The two do not change at the same moment.
const QUIET_MISSES: usize = 3;
const MISSED_PAUSE: Duration = Duration::from_secs(1);

impl ActiveRecorder<'_> {
    /// `wanted` is the kind as it was configured, and `found` what it is, if that is known. Returns `None` once there
    /// is nothing to record under that name.
    pub(super) async fn record_kind(&self, wanted: String, mut found: Option<Collection>) -> Option<Rebuilt> {
        let requests = Requests { api: &self.api, health: &self.health, wanted: &wanted, namespace: None };
        let is_matched = || self.health.need(&wanted) == Some(Need::Matched);
        let (mut backoff, mut misses) = (Backoff::endless(), 0);
        loop {
            let discovered = match found.take() {
                Some(collection) => Ok(collection),
                None => discovery::find(&requests, requests.wanted).await,
            };
            let started = Instant::now();
            let error = match discovered {
                Ok(collection) => match self.watch_parts(requests, &self.claim(&wanted, &collection).await?).await {
                    Ok(rebuilt) => return Some(rebuilt),
                    // A custom resource may have been removed, or have moved to another version.
                    Err(error) => {
                        misses = if started.elapsed() > SKIPPED_PAUSE { 1 } else { misses + 1 };
                        if is_matched() && misses <= QUIET_MISSES {
                            sleep(MISSED_PAUSE).await;
                            continue;
                        }
                        error
                    }
                },
                Err(error) if error.kind() == ErrorKind::NotFound && is_matched() => {
                    self.recording.update(|state| state.end(&[wanted.clone()].into(), &[]));
                    self.health.forget(&wanted);
                    // The next save makes up for one that fails.
                    _ = self.recording.save().await;
                    return None;
                }
                Err(error) => error,
            };
            let topic = self.recording.topic_meant_by(&wanted);
            let is_dispensable = topic.is_none();
            if error.kind() == ErrorKind::NotFound || is_matched() {
                self.health.lack(&wanted);
                topic.into_iter().for_each(|topic| self.health.name(&wanted, topic));
                self.end_dropped_kinds().await;
            }
            self.fail(requests, error, is_dispensable).await;
            backoff.pause().await;
        }
    }

    /// Returns the parts to watch, or `None` if the kind is excluded or is recorded under another spelling.
    async fn claim(&self, wanted: &str, collection: &Collection) -> Option<Vec<Collection>> {
        let parts = collection.parts(self.cluster.namespaces.as_deref());
        let is_own = !self.cluster.kinds.excludes_by_name(&collection.name(), &collection.aliases)
            && self.health.claim(wanted, collection, &parts);
        if is_own {
            self.health.name(wanted, collection.topic());
            self.recording.divide(collection).await;
        } else {
            self.health.forget(wanted);
        }
        self.end_dropped_kinds().await;
        is_own.then_some(parts)
    }

    /// Fails once the cluster no longer has the kind where it was found.
    async fn watch_parts(&self, requests: Requests<'_>, parts: &[Collection]) -> Result<Rebuilt> {
        let watches = parts.iter().map(|part| {
            let requests = Requests { namespace: part.namespace.as_deref(), ..requests };
            self.record_part(requests, part).boxed()
        });
        select_all(watches).await.0
    }

    /// Reports an error, and waits if it is one that will last. `is_dispensable` says that the recording is no worse
    /// for it, unless the kind is required.
    pub(super) async fn fail(&self, requests: Requests<'_>, error: Error, is_dispensable: bool) {
        let need = self.health.need(requests.wanted);
        let lasts = matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::NotFound);
        let is_skipped = is_dispensable && need != Some(Need::Required);
        requests.report(if is_skipped { Outcome::Skipped(error) } else { Outcome::Failed(error) });
        if lasts {
            sleep(if is_skipped { SKIPPED_PAUSE } else { REFUSED_PAUSE }).await;
        }
    }
}
