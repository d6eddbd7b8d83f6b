//! A server among the others: its membership, and the work that it does while it holds the lease.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::chores;
use crate::acl::Acl;
use crate::acl::access_log::AccessLog;
use crate::actions::Engine;
use crate::archive::location::Profiles;
use crate::backoff::Backoff;
use crate::delivery::Delivery;
use crate::delivery::alerts::Alerts;
use crate::error::Result;
use crate::leader::chore::Chore;
use crate::leader::election;
use crate::leader::recorder::{self, RecorderContext, Recorders};
use crate::leader::supervisor::Supervisor;
use crate::log::Log;
use crate::log::checkpoints::CheckpointSigner;
use crate::log::lease::Term;
use crate::operator::members::Member;
use crate::secrets::Redactor;
use crate::views::Views;

/// The pause before the leader's work starts again after a recorder has panicked.
const RESTART_PAUSE: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Leader {
    pub log: Log,
    pub views: Views,
    pub checkpoints: Arc<CheckpointSigner>,
    pub delivery: Arc<Delivery>,
    pub alerts: Arc<Alerts>,
    /// `None` unless reads are logged.
    pub access_log: Option<Arc<AccessLog>>,
    /// `None` if it is to stay off the list.
    pub member: Option<Member>,
    pub profiles: Arc<Profiles>,
    /// A reload changes them.
    pub recorders: watch::Sender<Recorders>,
    pub supervisor: Arc<Supervisor>,
    /// `None` if redaction is off.
    pub redactor: Option<Arc<Redactor>>,
    pub metrics: Arc<recorder::Metrics>,
    pub acl: Option<Arc<Acl>>,
    /// `None` if it is to do no upkeep.
    pub engine: Option<Arc<Engine>>,
    /// Is told whenever it is known who leads.
    pub settled: Arc<Notify>,
}

impl Leader {
    /// Creates the sources of its recorders.
    pub async fn register(&self) -> Result<()> {
        let recorders = self.recorders.borrow().clone();
        for recorder in recorders {
            self.log.register(recorder.name(), recorder.kind()).await?;
        }
        Ok(())
    }

    /// Starts the election and the heartbeats, on a thread and on connections that no request can take. The future
    /// ends once the server has left, after `stop`.
    pub fn start(self, stop: CancellationToken) -> Result<impl Future<Output = ()> + use<>> {
        let log = self.log.clone();
        log.vitals().spawn("lease", Arc::new(self).run(Handle::current(), stop))
    }

    /// The leader's work runs on `workers`.
    async fn run(self: Arc<Self>, workers: Handle, stop: CancellationToken) {
        let id = self.member.as_ref().map_or_else(uuid::Uuid::new_v4, |member| member.id);
        let log = self.log.with_own_connections();
        let mut tasks = self.spawn_chores(chores::of_every_server(&self, &log), &CancellationToken::new());
        let outvoted = || self.settled.notify_one();
        let work = |term, ending| {
            let leader = self.clone();
            let work = workers.spawn(async move { leader.work(term, ending).await });
            async { _ = work.await.map_err(|error| error.try_into_panic().map(resume_unwind)) }
        };
        election::lead(&log, id, &stop, outvoted, work).await;
        // A heartbeat after the server has left would make it join again.
        tasks.shutdown().await;
        if let Some(member) = &self.member {
            // If this fails, the next leader notices.
            _ = timeout(LEAVE_TIMEOUT, member.leave(&log)).await;
        }
        log.disconnect().await;
    }

    /// Gives each chore a task of its own, so that none delays another, or the renewal of the lease.
    fn spawn_chores(&self, chores: Vec<Box<dyn Chore>>, until: &CancellationToken) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for chore in chores {
            let supervisor = self.supervisor.clone();
            let until = until.clone();
            tasks.spawn(async move { _ = until.run_until_cancelled(supervisor.supervise(chore)).await });
        }
        tasks
    }

    /// Runs the leader's chores and recorders for one term.
    async fn work(&self, term: Term, ending: CancellationToken) {
        if ending.run_until_cancelled(self.announce(term)).await.is_none() {
            return;
        }
        let mut tasks = self.spawn_chores(chores::of_leader(self, term), &ending);
        let context = RecorderContext {
            log: self.log.clone(),
            term,
            redactor: self.redactor.clone(),
            metrics: self.metrics.clone(),
            stop: ending,
        };
        let recorded = recorder::record_all(self.recorders.subscribe(), context).await;
        while tasks.join_next().await.is_some() {}
        // A recorder that has died must not look alive. All start again, under a new term.
        if let Err(error) = recorded {
            tracing::error!(%error, "the leader's work has failed");
            sleep(RESTART_PAUSE).await;
        }
    }

    async fn announce(&self, term: Term) {
        let mut backoff = Backoff::endless();
        while let Some(member) = &self.member
            && let Err(error) = member.announce_lead(&self.log, term).await
        {
            tracing::debug!(%error, "cannot announce the lead yet");
            backoff.pause().await;
        }
        self.settled.notify_one();
        // A restore may have taken the sources away.
        if let Err(error) = self.register().await {
            tracing::error!(%error, "a cluster cannot be recorded");
        }
    }
}
