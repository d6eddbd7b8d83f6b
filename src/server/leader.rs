//! The work that only the holder of the lease does.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::analytics::project;
use crate::log::Log;
use crate::log::lease::Term;
use crate::model::answers::SourceState;
use crate::secrets::Redactor;
use crate::sources::{self, nomad};

const NEGLECT_INTERVAL: Duration = Duration::from_secs(20);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub struct Leader {
    pub log: Log,
    pub clusters: Vec<Arc<nomad::Cluster>>,
    /// Absent if redaction is off.
    pub redactor: Option<Arc<Redactor>>,
    pub metrics: Arc<sources::Metrics>,
}

impl Leader {
    pub async fn run(self, stop: CancellationToken) {
        tokio::select! {
            () = self.log.lead(&stop, |term, ending| self.work(term, ending)) => {}
            () = self.warn_of_neglect(), if !self.clusters.is_empty() => {}
        }
    }

    /// A leader with other settings would leave this server's clusters unrecorded, in silence.
    async fn warn_of_neglect(&self) {
        loop {
            sleep(NEGLECT_INTERVAL).await;
            for source in self.log.sources().await.unwrap_or_default() {
                if source.state == Some(SourceState::Stopped) && self.clusters.iter().any(|it| it.name == source.name) {
                    tracing::error!(
                        source = source.name,
                        "nobody records this cluster: give every server the same --nomad"
                    );
                }
            }
        }
    }

    /// Each part is a task of its own, so that none delays another, or the renewal of the lease.
    async fn work(&self, term: Term, ending: CancellationToken) {
        let mut tasks = JoinSet::new();
        let (log, until) = (self.log.clone(), ending.clone());
        tasks.spawn(async move { _ = until.run_until_cancelled(project::run(&log)).await });
        for cluster in &self.clusters {
            let cluster = cluster.clone();
            let (log, redactor, metrics, until) =
                (self.log.clone(), self.redactor.clone(), self.metrics.clone(), ending.clone());
            tasks.spawn(async move { nomad::follow(&cluster, &log, term, redactor.as_deref(), &metrics, until).await });
        }
        while let Some(ended) = tasks.join_next().await {
            // A part that has died must not look alive. All start again, under a new term.
            if let Err(error) = ended {
                tracing::error!(%error, "the leader's work has failed");
                ending.cancel();
                sleep(RESTART_PAUSE).await;
            }
        }
    }
}
