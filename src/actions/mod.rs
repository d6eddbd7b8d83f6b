//! Runs ActionSets, and creates them for Schedules. Only the leader does.
//!
//! How far a run has come is in its `status`, and a phase starts only once that says so, in a
//! commit that the leader's term fences. So the next leader can always tell what may have begun.

mod abilities;
pub mod admission;
mod context;
mod faults;
mod functions;
mod inputs;
pub mod kanister;
mod parameters;
mod pods;
mod run;
mod schedule;
mod secrets;
mod subject;

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::abilities::Abilities;
use self::faults::Faults;
use self::kanister::action_set::{ActionSet, RunStatus, State};
use self::kanister::schedule::Schedule;
use self::run::Run;
use crate::api::operator::Scheduler;
use crate::api::resource::Resource;
use crate::archive::location::Profiles;
use crate::archive::retention::Retention;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::time;
use crate::leader::chore::Chore;
use crate::log::Log;
use crate::log::lease::Term;
use crate::log::mirror::Mirror;
use crate::operator::config;
use crate::resources::{self, Kind, Resources};
use crate::secrets::Redactor;
use crate::views::Projections;

/// The shortest time between two rounds, however busy the log is.
const ROUND_PAUSE: Duration = Duration::from_millis(200);
/// The wall clock can be set, so the time until a Schedule is due is worked out again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// A Schedule that has failed is tried again after this long, even if the log is quiet.
const FAULT_SLEEP: Duration = Duration::from_secs(2);
/// A run that could neither start nor be failed leaves its place to others for this long.
const RETRY_PAUSE: Duration = Duration::from_secs(10);
const MAX_RUNNING: usize = 16;
const PAUSED: &str = "held, because the scheduler configuration has PauseEvalBroker";
const BUSY: &str = "waiting for another run on the same object to end";
const QUEUED: &str = "waiting for other runs to end";

pub struct Engine {
    pub log: Log,
    pub projections: Projections,
    pub resources: Arc<Resources>,
    pub profiles: Arc<Profiles>,
    pub retention: Arc<Retention>,
    pub redactor: Arc<Redactor>,
    pub scratch_dir: PathBuf,
    pub abilities: Arc<Abilities>,
}

/// A resource, with its fields as a `T` or the reason why they cannot be read so.
type Typed<T> = (Resource, Result<T>);

/// The chore that starts and cancels runs, and creates those of Schedules. Dropping it interrupts the runs, as
/// the leader's death would.
struct RunSupervisor {
    engine: Arc<Engine>,
    term: Term,
    faults: Faults,
    /// The head of the log before the scheduler's configuration was read.
    seen: Option<Cursor>,
    sets: Mirror<Typed<ActionSet>>,
    schedules: Mirror<Typed<Schedule>>,
    scheduler: Scheduler,
    /// By uid. A task gives whether it has ended without a fault.
    running: HashMap<String, (AbortOnDropHandle<bool>, CancellationToken)>,
    /// When each run that has ended with a fault may be tried again, by uid.
    resting: HashMap<String, Instant>,
    /// When the last round began.
    checked_at: DateTime<Utc>,
}

impl Engine {
    /// Makes the leader's chore for runs and Schedules, the one that reports those that are stuck, and if they may act
    /// on clusters, the one for the Pods that they have left.
    pub fn chores(self: Arc<Self>, term: Term) -> Vec<Box<dyn Chore>> {
        let sweeper = (!self.abilities.clusters.is_empty()).then(|| pods::sweeper(self.clone()));
        let faults = Faults::default();
        let supervisor = RunSupervisor {
            engine: self,
            term,
            faults: faults.clone(),
            seen: None,
            sets: resources::mirror(Kind::ActionSet, |it, _| Some((it.clone(), Kind::ActionSet.read(&it)))),
            schedules: resources::mirror(Kind::Schedule, |it, _| Some((it.clone(), Kind::Schedule.read(&it)))),
            scheduler: Scheduler::initial(),
            running: HashMap::new(),
            resting: HashMap::new(),
            checked_at: time::now(),
        };
        [Box::new(supervisor) as Box<dyn Chore>, Box::new(faults)].into_iter().chain(sweeper).collect()
    }
}

impl Chore for RunSupervisor {
    fn name(&self) -> String {
        "runs".to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        self.tend().boxed()
    }

    /// Waits until the log grows, a run ends, or a Schedule is due.
    fn wait(&mut self) -> BoxFuture<'_, ()> {
        async {
            sleep(ROUND_PAUSE).await;
            let longest = if self.faults.any() { FAULT_SLEEP } else { LONGEST_SLEEP };
            let until_due = self.until_next_tick().min(longest);
            let mut runs = FuturesUnordered::new();
            for (uid, (task, _)) in &mut self.running {
                runs.push(task.map(move |ended| (uid.clone(), ended)));
            }
            let ended = tokio::select! {
                () = self.engine.log.head_moved(self.seen.unwrap_or_default()) => None,
                Some(ended) = runs.next() => Some(ended),
                () = sleep(until_due) => None,
            };
            drop(runs);
            if let Some((uid, ended)) = ended {
                self.forget(uid, ended.unwrap_or(false));
            }
        }
        .boxed()
    }
}

impl RunSupervisor {
    /// Returns the time until a Schedule is due. One that was due in the last round does not count: it has
    /// fired, or it waits for a change in the log.
    fn until_next_tick(&self) -> Duration {
        let ticks = self.schedules.iter().filter_map(|(_, it)| it.as_ref().ok()?.status.next_schedule_time);
        let next = ticks.filter(|tick| *tick > self.checked_at).min();
        next.map_or(Duration::MAX, |tick| (tick - time::now()).to_std().unwrap_or_default())
    }

    async fn tend(&mut self) -> Result<()> {
        self.checked_at = time::now();
        let log = &self.engine.log;
        let head = log.head();
        self.sets.refresh(log).await?;
        self.schedules.refresh(log).await?;
        // After the runs, so that one which was created during a pause is seen with it.
        if self.seen != Some(head) || self.sets.position() != head.position {
            self.scheduler = config::read(log).await?.value;
            self.seen = Some(head);
        }
        self.tend_runs().await;
        self.tend_schedules().await;
        Ok(())
    }

    /// Notes that a run's task has ended.
    fn forget(&mut self, uid: String, is_well: bool) {
        self.running.remove(&uid);
        if !is_well {
            self.resting.insert(uid, Instant::now() + RETRY_PAUSE);
        }
    }

    /// One that fails is noted, and holds up no other.
    async fn tend_runs(&mut self) {
        for (uid, (task, _)) in Vec::from_iter(self.running.extract_if(|_, (task, _)| task.is_finished())) {
            self.forget(uid, task.await.unwrap_or(false));
        }
        self.resting.retain(|_, until| *until > Instant::now());
        let is_over = |set: &Result<ActionSet>| set.as_ref().is_ok_and(|set| set.status.state.is_final());
        let mut open: Vec<_> = self.sets.iter().filter(|(_, set)| !is_over(set)).collect();
        let schedules = self.schedules.iter().map(|(it, _)| it.id());
        let tended: HashSet<_> = open.iter().map(|(it, _)| it.id()).chain(schedules).collect();
        self.faults.retain(|id| tended.contains(id));
        open.sort_by_key(|(resource, _)| resource.created());
        for (uid, (_, cancel)) in &self.running {
            let is_wanted =
                |(it, set): &&Typed<ActionSet>| it.uid() == Some(uid) && set.as_ref().is_ok_and(|set| !set.spec.cancel);
            if !open.iter().any(is_wanted) {
                cancel.cancel();
            }
        }
        let mut claimed = HashSet::new();
        for (resource, set) in &open {
            let is_spawned = resource.uid().is_some_and(|uid| self.running.contains_key(uid));
            let begun = set.iter().filter(|set| is_spawned || set.status.state == State::Running);
            claimed.extend(begun.flat_map(|set| self.engine.abilities.claims(resource, set)));
        }
        for (resource, set) in open {
            let Ok(set) = set else {
                self.faults.note(resource.id(), set.as_ref().err());
                continue;
            };
            let is_idle = |uid: &&str| !self.running.contains_key(*uid) && !self.resting.contains_key(*uid);
            let Some(uid) = resource.uid().filter(is_idle) else { continue };
            let claims = self.engine.abilities.claims(resource, set);
            let message = match set.status.state {
                _ if set.spec.cancel => None,
                State::Pending if self.scheduler.pause_eval_broker => Some(PAUSED),
                State::Pending if claims.iter().any(|claim| claimed.contains(claim)) => Some(BUSY),
                State::Pending if self.running.len() >= MAX_RUNNING => Some(QUEUED),
                _ => None,
            };
            match message {
                None => {
                    claimed.extend(claims);
                    let cancel = CancellationToken::new();
                    self.running.insert(uid.to_owned(), (self.spawn(resource, cancel.clone()), cancel));
                }
                Some(message) if set.status.message != message => {
                    let held = resource
                        .clone()
                        .with_status(&RunStatus { message: message.to_owned(), ..RunStatus::default() });
                    let committed = self.commit(vec![(Some(resource), Some(held))]).await;
                    self.faults.note(resource.id(), committed.err().as_ref());
                }
                Some(_) => {}
            }
        }
    }

    fn spawn(&self, resource: &Resource, cancel: CancellationToken) -> AbortOnDropHandle<bool> {
        let run = Run::start(self.engine.clone(), self.term, self.faults.clone(), resource.clone(), cancel);
        let faults = self.faults.clone();
        let id = resource.id().clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let ended = AssertUnwindSafe(run).catch_unwind().await;
            let error = ended.unwrap_or_else(|_| Err(Error::internal("the run has panicked"))).err();
            faults.note(&id, error.as_ref());
            error.is_none()
        }))
    }

    /// After a conflict, the next round decides anew.
    async fn commit(&self, pairs: Vec<(Option<&Resource>, Option<Resource>)>) -> Result<()> {
        match self.engine.log.commit_as_leader(resources::edits(pairs)?, self.term).await {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(()),
            result => result.map(drop),
        }
    }
}
