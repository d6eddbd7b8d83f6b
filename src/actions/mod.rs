//! Runs ActionSets, and creates them for Schedules. Only the leader does.
//!
//! How far a run has come is in its `status`, and a phase starts only once that says so, in a
//! commit that the leader's term fences. So the next leader can always tell what may have begun.

mod context;
mod functions;
pub mod kanister;
mod run;
mod schedule;

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::kanister::Kind;
use self::kanister::action_set::{ActionSet, RunStatus, State};
use self::kanister::schedule::Schedule;
use self::run::Run;
use crate::api::operator::Scheduler;
use crate::api::resource::Resource;
use crate::archive::location::Profiles;
use crate::archive::retention::Retention;
use crate::error::{ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::log::Log;
use crate::log::lease::Term;
use crate::operator::config;
use crate::resources::{self, Mirror, Resources};

const TICK: Duration = Duration::from_millis(200);
const MAX_RUNNING: usize = 16;
const PAUSED: &str = "held, because the scheduler configuration has PauseEvalBroker";
const QUEUED: &str = "waiting for other runs to end";

pub struct Engine {
    pub log: Log,
    pub resources: Arc<Resources>,
    pub profiles: Arc<Profiles>,
    pub retention: Arc<Retention>,
    pub scratch_dir: PathBuf,
    pub allows_exec: bool,
}

/// The engine during one term.
struct RunSupervisor {
    engine: Arc<Engine>,
    term: Term,
    /// The head of the log before the next three were read.
    seen: Option<Cursor>,
    sets: Mirror<ActionSet>,
    schedules: Mirror<Schedule>,
    scheduler: Scheduler,
    /// By uid.
    running: HashMap<String, (AbortOnDropHandle<()>, CancellationToken)>,
}

impl Engine {
    /// Dropping it interrupts the runs, as the leader's death would.
    pub async fn run(self: Arc<Self>, term: Term) -> Infallible {
        let (sets, schedules) = (Mirror::new(Kind::ActionSet), Mirror::new(Kind::Schedule));
        let (scheduler, running) = (Scheduler::initial(), HashMap::new());
        let mut supervisor = RunSupervisor { engine: self, term, seen: None, sets, schedules, scheduler, running };
        loop {
            if let Err(error) = supervisor.run_once().await {
                tracing::debug!(%error, "cannot look after the runs");
            }
            sleep(TICK).await;
        }
    }
}

impl RunSupervisor {
    async fn run_once(&mut self) -> Result<()> {
        let (Engine { log, resources, .. }, head) = (&*self.engine, self.engine.log.head());
        if self.seen != Some(head) {
            self.sets.refresh(resources).await?;
            self.schedules.refresh(resources).await?;
            // After the runs, so that one which was created during a pause is seen with it.
            self.scheduler = config::read(log).await?.value;
            self.seen = Some(head);
        }
        self.tend_runs().await?;
        for (resource, schedule) in self.schedules.iter() {
            let Ok(schedule) = schedule else { continue };
            self.tend_schedule(resource, schedule).await?;
        }
        Ok(())
    }

    async fn tend_runs(&mut self) -> Result<()> {
        self.running.retain(|_, (task, _)| !task.is_finished());
        let is_over = |set: &Result<ActionSet>| set.as_ref().is_ok_and(|set| set.status.state.is_final());
        let mut open: Vec<_> = self.sets.iter().filter(|(_, set)| !is_over(set)).collect();
        open.sort_by_key(|(resource, _)| resource.created());
        for (uid, (_, cancel)) in &self.running {
            let is_wanted = |(it, set): &(&Resource, &Result<ActionSet>)| {
                it.uid() == Some(uid) && set.as_ref().is_ok_and(|set| !set.spec.cancel)
            };
            if !open.iter().any(is_wanted) {
                cancel.cancel();
            }
        }
        for (resource, set) in open {
            let (Some(uid), Ok(set)) = (resource.uid().filter(|uid| !self.running.contains_key(*uid)), set) else {
                continue;
            };
            let message = match set.status.state {
                _ if set.spec.cancel => None,
                State::Pending if self.scheduler.pause_eval_broker => Some(PAUSED),
                State::Pending if self.running.len() >= MAX_RUNNING => Some(QUEUED),
                _ => None,
            };
            match message {
                None => {
                    let cancel = CancellationToken::new();
                    let run = Run::start(self.engine.clone(), self.term, resource.clone(), cancel.clone());
                    self.running.insert(uid.to_owned(), (AbortOnDropHandle::new(tokio::spawn(run)), cancel));
                }
                Some(message) if set.status.message != message => {
                    let held = resource
                        .clone()
                        .with_status(&RunStatus { message: message.to_owned(), ..RunStatus::default() });
                    self.commit(vec![(Some(resource), Some(held))]).await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// After a conflict, the next round decides anew.
    async fn commit(&self, pairs: Vec<(Option<&Resource>, Option<Resource>)>) -> Result<()> {
        match self.engine.log.commit_as_leader(resources::edits(pairs)?, self.term).await {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(()),
            result => result.map(drop),
        }
    }
}
