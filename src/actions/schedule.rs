//! A Schedule's run is created in the commit that moves its next time on, so each tick has one.

use std::collections::HashMap;

use serde_json::json;

use super::RunSupervisor;
use super::kanister::action_set::{ActionSet, State, cluster_of};
use super::kanister::schedule::{Schedule, ScheduleStatus};
use crate::acl::rights::Rights;
use crate::api::resource::Resource;
use crate::error::{Error, Result};
use crate::event::text::shorten;
use crate::event::time;
use crate::resources::Kind;
pub use crate::resources::family::SCHEDULE_LABEL as LABEL;

/// Marks a run of the `expireAction`, and names the run that it is for.
const EXPIRY_LABEL: &str = "annals/expires";
const MAX_UNFINISHED: usize = 10;
/// Starts the message of a Schedule that fails.
const FAILING: &str = "it is failing: ";
const ERROR_CHARACTERS: usize = 500;

type Member<'a> = (&'a Resource, &'a ActionSet);
type Edit<'a> = (Option<&'a Resource>, Option<Resource>);

impl RunSupervisor {
    /// One that fails is noted, and holds up no other.
    pub(super) async fn tend_schedules(&self) {
        let mut runs = HashMap::<_, Vec<Member>>::new();
        for (run, set) in self.sets.iter() {
            if let (Some(schedule), Ok(set)) = (run.label(LABEL), set) {
                runs.entry((run.id().namespace(), schedule)).or_default().push((run, set));
            }
        }
        for (resource, schedule) in self.schedules.iter() {
            let id = resource.id();
            let Ok(schedule) = schedule else {
                self.faults.note(id, schedule.as_ref().err());
                continue;
            };
            let own = runs.remove(&(id.namespace(), id.name())).unwrap_or_default();
            let error = self.tend_schedule(resource, schedule, own).await.err();
            self.faults.note(id, error.as_ref());
            if let Some(error) = error.filter(|error| !error.is_retryable()) {
                // If even this fails, the fault is noted all the same.
                _ = self.show_failure(resource, schedule, &error).await;
            }
        }
    }

    /// The first cause stays until a round succeeds. One that names the tick must not write an event at each.
    async fn show_failure(&self, resource: &Resource, schedule: &Schedule, error: &Error) -> Result<()> {
        if schedule.status.message.starts_with(FAILING) {
            return Ok(());
        }
        let message = format!("{FAILING}{}", shorten(&error.to_string(), ERROR_CHARACTERS));
        let status = ScheduleStatus { message, ..schedule.status.clone() };
        self.commit(vec![(Some(resource), Some(resource.clone().with_status(&status)))]).await
    }

    async fn tend_schedule(&self, resource: &Resource, schedule: &Schedule, mut runs: Vec<Member<'_>>) -> Result<()> {
        runs.sort_by_key(|(run, _)| std::cmp::Reverse((run.created(), run.id())));
        let obstacle = if self.scheduler.reject_job_registration {
            "no run is created, because the scheduler configuration has RejectJobRegistration"
        } else if runs.iter().filter(|(_, set)| !set.status.state.is_final()).count() >= MAX_UNFINISHED {
            "no run is created until some of the earlier ones have ended"
        } else {
            ""
        };

        let (expiries, runs): (Vec<_>, Vec<_>) =
            runs.into_iter().partition(|(run, _)| run.label(EXPIRY_LABEL).is_some());
        let (mut status, tick_name) = advance(resource, schedule, obstacle)?;
        let run = match tick_name {
            Some(name) => Some(self.run_named(resource, schedule, name).await?),
            None => None,
        };
        if let Some(run) = &run {
            status.last_run = Some(run.id().name().to_owned());
        }
        let mut edits = match expiries.first() {
            None => expire(resource, schedule, &runs, obstacle.is_empty())?.into_iter().collect(),
            Some((expiry, set)) => match (set.status.state, &set.status.error) {
                (State::Complete, _) => {
                    let old = runs.iter().filter(|(run, _)| expiry.label(EXPIRY_LABEL) == Some(run.id().name()));
                    old.map(|(run, _)| *run).chain([*expiry]).map(|gone| (Some(gone), None)).collect()
                }
                // Each tick tries again.
                (State::Failed, _) if run.is_some() => vec![(Some(*expiry), None)],
                (State::Failed, Some(failure)) if status.message.is_empty() => {
                    status.message = format!("old runs stay, since the expireAction fails: {}", failure.message);
                    Vec::new()
                }
                _ => Vec::new(),
            },
        };
        if status != schedule.status {
            edits.push((Some(resource), Some(resource.clone().with_status(&status))));
        }
        // A name that is taken must not stop the schedule for good.
        let is_new = |run: &Resource| self.sets.iter().all(|(other, _)| other.id() != run.id());
        edits.extend(run.filter(is_new).map(|run| (None, Some(run))));
        if edits.is_empty() { Ok(()) } else { self.commit(edits).await }
    }

    /// Any token may write a kind called ActionSet in another API group. If one has the name, the run gets a longer
    /// one, or that token could keep the Schedule from firing.
    async fn run_named(&self, resource: &Resource, schedule: &Schedule, name: String) -> Result<Resource> {
        let id = resource.id();
        let make = |field: &str, name: &str| {
            let metadata = json!({"namespace": id.namespace(), field: name, "labels": {LABEL: id.name()}});
            schedule.spec.run().into_resource(metadata, cluster_of(resource))
        };
        let run = make("name", &name)?;
        match self.engine.resources.get(&Rights::Management, run.id()).await? {
            Some(other) if Kind::of(&other).is_none() => make("generateName", &format!("{name}-")),
            _ => Ok(run),
        }
    }
}

/// The status as of now, and the name of the run that is due. Ticks that were missed give one, for the latest.
fn advance(
    resource: &Resource,
    Schedule { spec, status }: &Schedule,
    obstacle: &str,
) -> Result<(ScheduleStatus, Option<String>)> {
    let (id, now) = (resource.id(), time::now());
    let mut status = ScheduleStatus { message: obstacle.to_owned(), ..status.clone() };
    if spec.suspend {
        return Ok((ScheduleStatus { next_schedule_time: None, message: "suspended".to_owned(), ..status }, None));
    }
    let Some(due) = status.next_schedule_time.filter(|_| status.schedule == spec.pattern()) else {
        let next_schedule_time = spec.ticks()?.after(now.max(status.last_schedule_time.unwrap_or(now)));
        return Ok((ScheduleStatus { schedule: spec.pattern(), next_schedule_time, ..status }, None));
    };
    if now < due || !obstacle.is_empty() {
        return Ok((status, None));
    }
    let ticks = spec.ticks()?;
    let tick = ticks.latest_by(now).unwrap_or(due).max(due);
    let name = format!("{}-{}", id.name(), tick.format("%Y%m%d-%H%M%S"));
    status.next_schedule_time = ticks.after(now);
    status.last_schedule_time = Some(tick);
    Ok((status, Some(name)))
}

/// Deletes one of these runs, which are newest first, or starts the `expireAction` that must come
/// before. Complete and failed ones are counted apart, so that failures push no good backup out.
fn expire<'a>(
    resource: &Resource,
    schedule: &Schedule,
    runs: &[Member<'a>],
    may_start: bool,
) -> Result<Option<Edit<'a>>> {
    let (id, keep) = (resource.id(), schedule.spec.keep());
    let in_state = |state| runs.iter().copied().filter(move |(_, set)| set.status.state == state);
    if let Some((failed, _)) = in_state(State::Failed).nth(keep) {
        return Ok(Some((Some(failed), None)));
    }
    let Some((old, set)) = in_state(State::Complete).nth(keep) else { return Ok(None) };
    // Under a fixed path, the file is by now a newer run's.
    let is_shared =
        in_state(State::Complete).take(keep).any(|(_, kept)| paths(kept).any(|it| paths(set).any(|own| own == it)));
    let Some(action) = schedule.spec.expire_action.as_deref().filter(|_| !is_shared) else {
        return Ok(Some((Some(old), None)));
    };
    let (name, labels) = (old.id().name(), json!({LABEL: id.name(), EXPIRY_LABEL: old.id().name()}));
    let metadata = json!({"namespace": id.namespace(), "generateName": format!("{name}-expiry-"), "labels": labels});
    Ok(Some((None, Some(set.sequel(action)?.into_resource(metadata, cluster_of(old))?))).filter(|_| may_start))
}

/// Of the files that a run has written.
fn paths(set: &ActionSet) -> impl Iterator<Item = &String> {
    set.status.actions.iter().flat_map(|action| &action.phases).filter_map(|phase| phase.output.get("url"))
}
