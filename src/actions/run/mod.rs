//! One ActionSet, from wherever its status says that it stands, to its end.

mod action;
mod plan;
mod record;

use std::sync::Arc;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::plan::Plan;
pub(super) use self::record::{Record, Slot, retry_transient};
use super::Engine;
use super::faults::Faults;
use super::kanister::action_set::{ActionSet, RunStatus, State};
use crate::api::resource::Resource;
use crate::error::{Error, Result};
use crate::event::text::shorten;
use crate::event::time;
use crate::log::lease::Term;
use crate::log::objects::Change;
use crate::log::update::Origin;
use crate::resources::Kind;

const CANCELLED: &str = "the run was cancelled";

pub struct Run {
    engine: Arc<Engine>,
    term: Term,
    record: Arc<Record>,
    /// The ActionSet as it was when it was planned, or since.
    resource: Resource,
    /// Ends all but the deferred phases.
    cancel: CancellationToken,
}

impl Run {
    /// Fails if the run can neither start nor be marked as failed.
    pub async fn start(
        engine: Arc<Engine>,
        term: Term,
        faults: Faults,
        seen: Resource,
        cancel: CancellationToken,
    ) -> Result<()> {
        let record = Arc::new(Record::new(engine.clone(), term, faults, &seen));
        let mut run = Self { engine, term, record, resource: seen.clone(), cancel };
        let begin = || run.engine.log.update(Origin::Leader(term), || run.plan_start());
        let (resource, set, plan) = match retry_transient(begin).await {
            Ok((Some(started), _)) => started,
            Ok((None, _)) => return Ok(()),
            Err(error) => return run.give_up(&seen, error).await,
        };
        run.resource = resource;
        run.record.resume(set.status.clone()).await;
        if set.spec.cancel {
            run.cancel.cancel();
        }
        let started = set.status.start_time.unwrap_or_else(time::now);
        if set.status.state == State::Running {
            let actions =
                (0..).zip(set.spec.actions.iter().zip(&plan)).map(|(number, action)| run.act(number, action, started));
            tokio::select! {
                _ = join_all(actions) => {}
                never = run.record.report_progress() => match never {},
            }
            run.record.update(conclude).await;
        }
        run.count(&seen).await;
        Ok(())
    }

    /// Fails a pending run that cannot start. One that is running must keep its status, so that it can clean up.
    async fn give_up(&self, seen: &Resource, error: Error) -> Result<()> {
        let mut status = RunStatus::default();
        status.fail(format!("it cannot start: {}", shorten(&error.to_string(), action::ERROR_CHARACTERS)));
        conclude(&mut status);
        let plan = || async {
            let Some(resource) = self.record.read().await? else { return Ok((Change::by(""), ())) };
            match Kind::ActionSet.read::<ActionSet>(&resource)?.status.state {
                State::Pending => Ok((self.record.change(&resource, &status, None)?, ())),
                _ => Err(error.clone()),
            }
        };
        retry_transient(|| self.engine.log.update(Origin::Leader(self.term), plan)).await?;
        self.record.resume(status).await;
        self.count(seen).await;
        Ok(())
    }

    /// Returns the change that starts the run, and the set as it is after that: running, or failed at once.
    /// The set is `None` if it is over or gone.
    async fn plan_start(&self) -> Result<(Change, Option<(Resource, ActionSet, Plan)>)> {
        let mut change = Change::by("");
        let Some(resource) = self.record.read().await? else { return Ok((change, None)) };
        let mut set: ActionSet = Kind::ActionSet.read(&resource)?;
        let plan = match set.status.state {
            State::Complete | State::Failed => return Ok((change, None)),
            State::Running => {
                tracing::info!(run = %resource.id(), "taking over a run");
                let plan =
                    self.engine.log.object(&plan::object_id(resource.id())).await?.and_then(|it| it.parse().ok());
                plan.unwrap_or_else(|| {
                    set.status.fail("it was not started by annals, which cannot go on with it".to_owned());
                    Plan::new()
                })
            }
            State::Pending => {
                let (plan, status) = plan::make(&self.engine, &resource, &set.spec).await?;
                set.status = status;
                if set.spec.cancel {
                    set.status.fail(CANCELLED.to_owned());
                }
                if set.status.error.is_some() {
                    conclude(&mut set.status);
                }
                change = self.record.change(&resource, &set.status, Some(&plan))?;
                plan
            }
        };
        Ok((change, Some((resource, set, plan))))
    }

    async fn count(&self, resource: &Resource) {
        let (metrics, run) = (self.engine.log.metrics(), resource.id());
        match self.record.status().await.error {
            None => {
                tracing::info!(%run, "a run is complete");
                metrics.runs_completed.inc();
            }
            Some(failure) => {
                tracing::warn!(%run, error = failure.message, "a run has failed");
                metrics.runs_failed.inc();
            }
        }
    }
}

fn conclude(status: &mut RunStatus) {
    status.state = if status.error.is_some() { State::Failed } else { State::Complete };
    status.completion_time = Some(time::now());
}
