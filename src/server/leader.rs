//! A server among the others: its membership, and the work that it does while it holds the lease.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, OptionFuture};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::acl::Acl;
use crate::actions::Engine;
use crate::api::answers::SourceState;
use crate::delivery::Delivery;
use crate::error::Result;
use crate::leader::recorder::{self as sources, Cluster, RecorderContext};
use crate::log::Log;
use crate::log::checkpoints::CheckpointSigner;
use crate::log::lease::Term;
use crate::operator::members::{self, Member};
use crate::secrets::Redactor;
use crate::views;

const NEGLECT_INTERVAL: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Leader {
    pub log: Log,
    pub checkpoints: Arc<CheckpointSigner>,
    pub delivery: Arc<Delivery>,
    /// Absent if it is to stay off the list.
    pub member: Option<Member>,
    pub clusters: Vec<Arc<Cluster>>,
    /// Absent if redaction is off.
    pub redactor: Option<Arc<Redactor>>,
    pub metrics: Arc<sources::Metrics>,
    pub acl: Option<Arc<Acl>>,
    /// Absent if it is to do no upkeep.
    pub engine: Option<Arc<Engine>>,
    /// Is told whenever it is known who leads.
    pub settled: Arc<Notify>,
}

impl Leader {
    /// Creates the sources of its clusters.
    pub async fn register(&self) -> Result<()> {
        for cluster in &self.clusters {
            self.log.register(cluster.name(), cluster.kind()).await?;
        }
        Ok(())
    }

    pub async fn run(self, stop: CancellationToken) {
        let id = self.member.as_ref().map_or_else(uuid::Uuid::new_v4, |member| member.id);
        let staying = OptionFuture::from(self.member.as_ref().map(|member| member.stay(&self.log)));
        let outvoted = || self.settled.notify_one();
        tokio::select! {
            () = self.log.lead(id, &stop, outvoted, |term, ending| self.work(term, ending)) => {}
            () = self.warn_of_neglect(), if !self.clusters.is_empty() => {}
            Some(never) = staying => match never {},
        }
        if let Some(member) = &self.member {
            // If this fails, the next leader notices.
            _ = timeout(LEAVE_TIMEOUT, member.leave(&self.log)).await;
        }
    }

    /// A leader with other settings would leave this server's clusters unrecorded, in silence.
    async fn warn_of_neglect(&self) {
        loop {
            sleep(NEGLECT_INTERVAL).await;
            for source in self.log.sources().await.unwrap_or_default() {
                if source.state == Some(SourceState::Stopped) && self.clusters.iter().any(|it| it.name() == source.name)
                {
                    tracing::error!(
                        source = source.name,
                        "nobody records this cluster: give every server the same --nomad and --kubernetes"
                    );
                }
            }
        }
    }

    /// Each part is a task of its own, so that none delays another, or the renewal of the lease.
    async fn work(&self, term: Term, ending: CancellationToken) {
        if ending.run_until_cancelled(self.announce(term)).await.is_none() {
            return;
        }
        let mut tasks = JoinSet::new();
        let (log, until) = (self.log.clone(), ending.clone());
        tasks.spawn(async move { _ = until.run_until_cancelled(views::run(&log)).await });
        let (log, until) = (self.log.clone(), ending.clone());
        tasks.spawn(async move { _ = until.run_until_cancelled(members::clean_up(&log, term)).await });
        let (checkpoints, until) = (self.checkpoints.clone(), ending.clone());
        tasks.spawn(async move { _ = until.run_until_cancelled(checkpoints.run()).await });
        match &self.engine {
            Some(engine) => {
                tasks.spawn(ending.clone().run_until_cancelled_owned(engine.clone().run(term)).map(drop));
                tasks.spawn(ending.clone().run_until_cancelled_owned(self.delivery.clone().run(term)).map(drop));
                let (retention, until) = (engine.retention.clone(), ending.clone());
                tasks.spawn(async move { _ = until.run_until_cancelled(retention.run(term)).await });
            }
            None => {
                tracing::warn!("no ActionSet, Schedule, Sink or retention runs while a server with --no-upkeep leads")
            }
        }
        if let Some((acl, until)) = self.acl.clone().zip(Some(ending.clone())) {
            tasks.spawn(async move { _ = until.run_until_cancelled(acl.collect_expired_tokens()).await });
        }
        for cluster in &self.clusters {
            let (cluster, log, redactor) = (cluster.clone(), self.log.clone(), self.redactor.clone());
            let context = RecorderContext { log, term, redactor, metrics: self.metrics.clone(), stop: ending.clone() };
            tasks.spawn(async move { cluster.follow(&context).await });
        }
        while let Some(ended) = tasks.join_next().await {
            // A part that has died must not look alive. All start again, under a new term.
            if let Err(error) = ended {
                tracing::error!(%error, "the leader's work has failed");
                ending.cancel();
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn announce(&self, term: Term) {
        while let Some(member) = &self.member
            && let Err(error) = member.announce_lead(&self.log, term).await
        {
            tracing::debug!(%error, "cannot announce the lead yet");
            sleep(RETRY_PAUSE).await;
        }
        self.settled.notify_one();
        // A restore may have taken the sources away.
        if let Err(error) = self.register().await {
            tracing::error!(%error, "a cluster cannot be recorded");
        }
    }
}
