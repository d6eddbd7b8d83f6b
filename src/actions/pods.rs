//! The labels by which a run's Pods are found again, and their removal.
//!
//! A phase's Pod is deleted only once the phase's end is stored. Until then, the next leader would attach to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kube::ResourceExt;

use super::Engine;
use super::kanister::action_set::{ActionSet, State};
use super::run::Slot;
use crate::api::resource::Resource;
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::event::hash::Hash;
use crate::kubernetes::RUN_LABEL;
use crate::kubernetes::control::Session;
use crate::leader::chore::{Chore, periodic};
use crate::log::mirror::Mirror;
use crate::resources::{self, Kind};

const LOG_LABEL: &str = "annals/log";
const UID_LABEL: &str = "annals/run-uid";
const PHASE_LABEL: &str = "annals/phase";
/// Kanister copies this label from the ActionSet.
const JOB_LABEL: &str = "kanister.io/JobID";
/// Kubernetes's limit.
const LABEL_BYTES: usize = 63;
/// Between SIGTERM and SIGKILL.
const GRACE_SECONDS: u32 = 5;
/// A Pod on a node that is lost never goes by itself.
pub const REMOVAL_PATIENCE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// One phase of one run, as a cluster sees it.
#[derive(Clone)]
pub struct Mark {
    /// The field manager of its writes.
    pub manager: String,
    run: String,
    uid: String,
    phase: String,
    job: Option<String>,
}

impl Mark {
    pub fn new(run: &Resource, Slot { action, phase }: Slot) -> Self {
        let name = run.id().name();
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-");
        Self {
            manager: format!("annals run {name}"),
            run: plain[..plain.len().min(LABEL_BYTES)].trim_matches(['-', '_', '.']).to_owned(),
            uid: run.uid().unwrap_or_default().to_owned(),
            phase: format!("{action}.{phase}"),
            job: run.label(JOB_LABEL).map(str::to_owned),
        }
    }

    /// It is the same in every attempt, so the API server refuses a second Pod.
    pub fn pod_name(&self, prefix: &str) -> String {
        format!("{prefix}{}", hex::encode(&Hash::of(self.selector().as_bytes()).as_bytes()[..6]))
    }

    /// The value of [`RUN_LABEL`].
    pub fn run(&self) -> &str {
        &self.run
    }

    pub fn pod_labels(&self, log_id: &str) -> BTreeMap<String, String> {
        let own = [(RUN_LABEL, &*self.run), (LOG_LABEL, log_id), (UID_LABEL, &self.uid), (PHASE_LABEL, &self.phase)];
        let labels = own.into_iter().chain(self.job.as_deref().map(|job| (JOB_LABEL, job)));
        labels.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn selector(&self) -> String {
        format!("{UID_LABEL}={},{PHASE_LABEL}={}", self.uid, self.phase)
    }

    /// Returns once the phase's Pod is gone, so that it holds no volume and writes no more.
    pub async fn remove_pod(&self, session: &Session) -> Result<()> {
        let remove = async {
            let mut backoff = Backoff::endless();
            loop {
                let (pods, listed) = session.pods_with(&self.selector()).await;
                if pods.is_empty() {
                    return listed;
                }
                for (address, pod) in pods.iter().filter(|(_, pod)| pod.metadata.deletion_timestamp.is_none()) {
                    session.delete(address, &pod.uid().unwrap_or_default(), Some(GRACE_SECONDS)).await?;
                }
                backoff.pause().await;
            }
        };
        let late = |_| Error::unavailable(session.obstacle().unwrap_or_else(|| "its Pod does not go".to_owned()));
        tokio::time::timeout(REMOVAL_PATIENCE, remove).await.map_err(late)?
    }
}

/// Makes the chore that deletes the Pods which have outlived their runs: because their cluster was away at the end, or
/// because a leader that was frozen created one late.
pub fn sweeper(engine: Arc<Engine>) -> Box<dyn Chore> {
    let running = resources::mirror(Kind::ActionSet, |it, _| {
        let is_running = Kind::ActionSet.read::<ActionSet>(&it).ok()?.status.state == State::Running;
        it.uid().filter(|_| is_running).map(str::to_owned)
    });
    periodic("run-pods", SWEEP_INTERVAL, (engine, running), |(engine, running)| sweep(engine, running).boxed())
}

async fn sweep(engine: &Engine, running: &mut Mirror<String>) -> Result<()> {
    let labels = format!("{LOG_LABEL}={}", engine.log.status().await?.log_id);
    let mut outcome = Ok(());
    for cluster in engine.abilities.clusters.values() {
        let session = Session::new(cluster.clone(), "annals", SWEEP_INTERVAL);
        let swept = async {
            let (pods, listed) = session.pods_with(&labels).await;
            // After the Pods, so that the run of each is known.
            running.read(&engine.log).await?;
            for (address, pod) in pods {
                if !running.iter().any(|uid| pod.labels().get(UID_LABEL) == Some(uid)) {
                    tracing::info!(cluster = cluster.name, "deleting {address}, whose run has ended");
                    session.delete(&address, &pod.uid().unwrap_or_default(), Some(0)).await?;
                }
            }
            listed
        };
        outcome = outcome.and(swept.await.map_err(|error: Error| error.about(&cluster.name)));
    }
    outcome
}
