//! Runs ActionSets, and creates them for Schedules. Only the leader does.
//!
//! How far a run has come is in its `status`, and a phase starts only once that says so, in a
//! commit that the leader's term fences. So the next leader can always tell what may have begun.

pub mod admission;
mod context;
mod functions;
pub mod kanister;
mod run;
mod schedule;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::kanister::action_set::{ActionSet, RunStatus, State};
use self::kanister::schedule::Schedule;
use self::run::Run;
use crate::api::operator::Scheduler;
use crate::api::resource::Resource;
use crate::archive::location::Profiles;
use crate::archive::retention::Retention;
use crate::error::{ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::time;
use crate::leader::chore::Chore;
use crate::log::Log;
use crate::log::lease::Term;
use crate::log::mirror::Mirror;
use crate::operator::config;
use crate::resources::{self, Kind, Resources};
use crate::views::Projections;

/// The shortest time between two rounds, however busy the log is.
const ROUND_PAUSE: Duration = Duration::from_millis(200);
/// The wall clock can be set, so the time until a Schedule is due is worked out again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const MAX_RUNNING: usize = 16;
const PAUSED: &str = "held, because the scheduler configuration has PauseEvalBroker";
const QUEUED: &str = "waiting for other runs to end";

pub struct Engine {
    pub log: Log,
    pub projections: Projections,
    pub resources: Arc<Resources>,
    pub profiles: Arc<Profiles>,
    pub retention: Arc<Retention>,
    pub scratch_dir: PathBuf,
    pub allows_exec: bool,
}

/// A resource, with its fields as a `T` or the reason why they cannot be read so.
type Typed<T> = (Resource, Result<T>);

/// The chore that starts and cancels runs, and creates those of Schedules. Dropping it interrupts the runs, as
/// the leader's death would.
struct RunSupervisor {
    engine: Arc<Engine>,
    term: Term,
    /// The head of the log before the next three were read.
    seen: Option<Cursor>,
    sets: Mirror<Typed<ActionSet>>,
    schedules: Mirror<Typed<Schedule>>,
    scheduler: Scheduler,
    /// By uid.
    running: HashMap<String, (AbortOnDropHandle<()>, CancellationToken)>,
    /// When the last round began.
    checked_at: DateTime<Utc>,
}

impl Engine {
    /// Makes the leader's chore for runs and Schedules.
    pub fn runs(self: Arc<Self>, term: Term) -> Box<dyn Chore> {
        Box::new(RunSupervisor {
            engine: self,
            term,
            seen: None,
            sets: resources::mirror(Kind::ActionSet, |it, _| Some((it.clone(), Kind::ActionSet.read(&it)))),
            schedules: resources::mirror(Kind::Schedule, |it, _| Some((it.clone(), Kind::Schedule.read(&it)))),
            scheduler: Scheduler::initial(),
            running: HashMap::new(),
            checked_at: time::now(),
        })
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
            let until_due = self.until_next_tick().min(LONGEST_SLEEP);
            let mut runs = FuturesUnordered::new();
            for (task, _) in self.running.values_mut() {
                runs.push(task);
            }
            tokio::select! {
                () = self.engine.log.head_moved(self.seen.unwrap_or_default()) => {}
                Some(_) = runs.next() => {}
                () = sleep(until_due) => {}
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
        if self.seen != Some(head) {
            self.sets.refresh(log).await?;
            self.schedules.refresh(log).await?;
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
            let is_wanted =
                |(it, set): &&Typed<ActionSet>| it.uid() == Some(uid) && set.as_ref().is_ok_and(|set| !set.spec.cancel);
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
