//! A run's status: in memory, and in its resource.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::plan::{self, Plan};
use crate::acl::rights::Rights;
use crate::actions::Engine;
use crate::actions::faults::Faults;
use crate::actions::kanister::action_set::{Measures, Percent, PhaseProgress, PhaseStatus, RunStatus};
use crate::api::resource::Resource;
use crate::api::resource::id::ResourceId;
use crate::archive::meter::Meter;
use crate::backoff::Backoff;
use crate::error::Result;
use crate::event::time;
use crate::log::lease::Term;
use crate::log::objects::{Change, Operation, to_value};
use crate::log::update::Origin;
use crate::resources;

/// Progress is stored after a tenth of the time so far, within these bounds: about a hundred events
/// in the first hour, and then one a minute.
const REPORTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// One phase of one action. The deferred one comes after the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    pub action: usize,
    pub phase: usize,
}

pub struct Record {
    engine: Arc<Engine>,
    term: Term,
    faults: Faults,
    pub id: ResourceId,
    uid: Option<String>,
    state: Mutex<Draft>,
}

#[derive(Default)]
struct Draft {
    status: RunStatus,
    /// Of the running phases, with their starts.
    meters: HashMap<Slot, (Arc<Meter>, Instant)>,
}

impl Slot {
    pub fn of(self, status: &mut RunStatus) -> Option<&mut PhaseStatus> {
        let action = status.actions.get_mut(self.action)?;
        action.phases.iter_mut().chain(&mut action.defer_phase).nth(self.phase)
    }
}

impl Record {
    pub fn new(engine: Arc<Engine>, term: Term, faults: Faults, resource: &Resource) -> Self {
        let (id, uid) = (resource.id().clone(), resource.uid().map(str::to_owned));
        Self { engine, term, faults, id, uid, state: Mutex::default() }
    }

    /// Returns `None` once the ActionSet is deleted, which it can be only before and after it runs.
    pub async fn read(&self) -> Result<Option<Resource>> {
        Ok(self.engine.resources.get(&Rights::Management, &self.id).await?.filter(|it| it.uid() == self.uid.as_deref()))
    }

    /// Returns the change that gives the resource this status. The plan is stored with the first status, and
    /// deleted with the last.
    pub fn change(&self, before: &Resource, status: &RunStatus, plan: Option<&Plan>) -> Result<Change> {
        let mut change = resources::edits(vec![(Some(before), Some(before.clone().with_status(status)))])?;
        let put = plan.map(|plan| Operation::Put { value: to_value(plan), private: None });
        let operation = if status.state.is_final() { Some(Operation::Delete) } else { put };
        change.operations.extend(operation.map(|operation| (plan::object_id(&self.id), operation)));
        Ok(change)
    }

    pub async fn resume(&self, status: RunStatus) {
        self.state.lock().await.status = status;
    }

    pub async fn status(&self) -> RunStatus {
        self.state.lock().await.status.clone()
    }

    /// The meter from which the phase's progress is taken, until it is [released](Self::release).
    pub async fn watch(&self, slot: Slot) -> Arc<Meter> {
        let meter = Arc::<Meter>::default();
        self.state.lock().await.meters.insert(slot, (meter.clone(), Instant::now()));
        meter
    }

    pub async fn release(&self, slot: Slot) {
        let mut draft = self.state.lock().await;
        draft.read_meters();
        draft.meters.remove(&slot);
    }

    /// Returns once the change is stored, however long that takes.
    pub async fn update(&self, change: impl FnOnce(&mut RunStatus)) {
        let mut draft = self.state.lock().await;
        draft.read_meters();
        change(&mut draft.status);
        draft.status.sum_up();
        let plan = || async {
            match self.read().await? {
                Some(stored) if stored != stored.clone().with_status(&draft.status) => {
                    Ok((self.change(&stored, &draft.status, None)?, ()))
                }
                _ => Ok((Change::by(""), ())),
            }
        };
        while let Err(error) = retry_transient(|| self.engine.log.update(Origin::Leader(self.term), plan)).await {
            self.faults.note(&self.id, Some(&error.about("cannot store its status")));
            sleep(REPORTS[1]).await;
        }
        self.faults.note(&self.id, None);
    }

    pub async fn report_progress(&self) -> Infallible {
        let started = Instant::now();
        loop {
            sleep((started.elapsed() / 10).clamp(REPORTS[0], REPORTS[1])).await;
            self.update(|_| {}).await;
        }
    }
}

impl Draft {
    fn read_meters(&mut self) {
        for (slot, (meter, started)) in &self.meters {
            let (Some(phase), reading) = (slot.of(&mut self.status), meter.read()) else { continue };
            let earlier = phase.progress.measures;
            let progress = PhaseProgress {
                // Only its end makes it 100.
                progress_percent: Percent(((reading.done * 100.0) as u8).min(99)),
                measures: Measures {
                    size_downloaded_b: reading.down.done,
                    size_uploaded_b: reading.up.done,
                    estimated_download_size_b: reading.down.expected,
                    estimated_upload_size_b: reading.up.expected,
                    ..earlier
                },
            };
            // Time alone is no news.
            if progress != phase.progress {
                let left =
                    if reading.done > 0.0 { started.elapsed().as_secs_f64() * (1.0 / reading.done - 1.0) } else { 0.0 };
                phase.progress = progress;
                phase.progress.measures.estimated_time_seconds = left.ceil() as u64;
                phase.progress.measures.last_transition_time = Some(time::now());
            }
        }
    }
}

/// Tries again for as long as that may help, so that a run outlasts the database's absence.
pub async fn retry_transient<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let mut backoff = Backoff::endless();
    loop {
        match attempt().await {
            Err(error) if error.is_retryable() => backoff.pause().await,
            result => return result,
        }
    }
}
