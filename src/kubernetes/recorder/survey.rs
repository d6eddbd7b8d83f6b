//! Finds the kinds that patterns match, as the cluster gains them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{sleep, timeout};

use super::ActiveRecorder;
use super::health::{Outcome, UNSURVEYED, optional};
use super::requests::Requests;
use crate::backoff::Backoff;
use crate::error::Error;
use crate::kubernetes::api::discovery::{self, Collection, Served};

/// A kind is served a moment after its definition has changed. The pauses grow from this one.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Each has a connection of its own. Patterns add no kind that would go past this.
const MAX_WATCHES: usize = 1000;

/// The name of a collection that is to be recorded, and the collection itself if the cluster has just shown it.
pub type Matched = (String, Option<Collection>);

impl ActiveRecorder<'_> {
    pub(super) async fn survey(&self, matched: UnboundedSender<Matched>) -> Infallible {
        if !self.cluster.kinds.has_patterns() {
            return std::future::pending().await;
        }
        let requests = Requests { api: &self.api, health: &self.health, wanted: UNSURVEYED, namespace: None };
        let (mut pause, mut failed_groups) = (LONGEST_PAUSE, BTreeSet::new());
        let mut backoff = Backoff::endless();
        loop {
            let served = match discovery::survey(&requests).await {
                Ok(served) => served,
                Err(error) => {
                    requests.report(Outcome::Failed(error));
                    backoff.pause().await;
                    continue;
                }
            };
            self.adopt(&served, &matched);
            self.warn_of_groups(&served, &mut failed_groups);
            if self.health.has(UNSURVEYED) {
                self.warn_of_exclusions(&served);
                self.health.forget(UNSURVEYED);
                self.end_dropped_kinds().await;
            }
            pause = match timeout(pause, self.kinds_changed.notified()).await {
                // Definitions come in bursts, which need only one survey.
                Ok(()) => {
                    sleep(SHORTEST_PAUSE / 2).await;
                    SHORTEST_PAUSE
                }
                Err(_) => LONGEST_PAUSE.min(pause * 4),
            };
        }
    }

    fn adopt(&self, served: &Served, matched: &UnboundedSender<Matched>) {
        let shown = served.collections.iter().map(|it| (it.name(), it.aliases.clone(), Some(it.clone())));
        // A group that does not answer may still have the kinds that are recorded of it.
        let is_silent = |name: &str| name.split_once('.').is_some_and(|(_, group)| served.failures.contains_key(group));
        let silent = self.recording.collections().into_iter().filter(|(name, _)| is_silent(name));
        let mut left_out = 0;
        for (name, aliases, collection) in shown.chain(silent.map(|(name, aliases)| (name, aliases, None))) {
            if !self.cluster.kinds.matches(&name, &aliases) || self.health.has(&name) {
                continue;
            }
            let parts = collection.as_ref().map(|it| it.parts(self.cluster.namespaces.as_deref())).unwrap_or_default();
            if self.health.watches() + parts.len() > MAX_WATCHES {
                left_out += 1;
                continue;
            }
            self.health.adopt(&name, &parts);
            _ = matched.send((name, collection));
        }
        let error = Error::too_large(format!("{left_out} are past the limit of {MAX_WATCHES} watches: exclude some"));
        self.status.part("further kinds", (left_out > 0).then_some(&error));
    }

    /// `failed` are the groups that have a warning.
    fn warn_of_groups(&self, served: &Served, failed: &mut BTreeSet<String>) {
        failed.extend(served.failures.keys().cloned());
        failed.retain(|group| {
            let warning = served.failures.get(group).map(optional);
            self.status.part(&format!("the kinds of {group}"), warning.as_ref());
            warning.is_some()
        });
    }

    fn warn_of_exclusions(&self, served: &Served) {
        let collections = Vec::from_iter(served.collections.iter().map(|it| (it.name(), it.aliases.as_slice())));
        for exclusion in self.cluster.kinds.idle_exclusions(&collections) {
            tracing::warn!(source = self.cluster.name, "-{exclusion} excludes none of the cluster's kinds so far");
        }
    }
}
