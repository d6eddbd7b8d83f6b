//! A Schedule's run is created in the commit that moves its next time on, so each tick has one.

use serde_json::json;

use super::RunSupervisor;
use super::kanister::action_set::{ActionSet, State};
use super::kanister::schedule::{Schedule, ScheduleStatus};
use crate::api::resource::Resource;
use crate::error::Result;
use crate::event::time;

/// Names the Schedule of a run.
const LABEL: &str = "annals/schedule";
/// Marks a run of the `expireAction`, and names the run that it is for.
const EXPIRY_LABEL: &str = "annals/expires";
const MAX_UNFINISHED: usize = 10;

type Member<'a> = (&'a Resource, &'a ActionSet);
type Edit<'a> = (Option<&'a Resource>, Option<Resource>);

impl RunSupervisor {
    pub(super) async fn tend_schedule(&self, resource: &Resource, schedule: &Schedule) -> Result<()> {
        let id = resource.id();
        let is_own = |run: &Resource| run.id().namespace() == id.namespace() && run.label(LABEL) == Some(id.name());
        let own = self.sets.iter().filter(|(run, _)| is_own(run));
        let mut runs: Vec<Member> = own.filter_map(|(run, set)| Some((run, set.as_ref().ok()?))).collect();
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
        let (mut status, run) = advance(resource, schedule, obstacle)?;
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
}

/// The status as of now, and the run that is due. Ticks that were missed give one, for the latest.
fn advance(
    resource: &Resource,
    Schedule { spec, status }: &Schedule,
    obstacle: &str,
) -> Result<(ScheduleStatus, Option<Resource>)> {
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
    let run =
        spec.run().into_resource(json!({"namespace": id.namespace(), "name": name, "labels": {LABEL: id.name()}}))?;
    (status.next_schedule_time, status.last_schedule_time, status.last_run) =
        (ticks.after(now), Some(tick), Some(name));
    Ok((status, Some(run)))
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
    Ok(Some((None, Some(set.sequel(action)?.into_resource(metadata)?))).filter(|_| may_start))
}

/// Of the files that a run has written.
fn paths(set: &ActionSet) -> impl Iterator<Item = &String> {
    set.status.actions.iter().flat_map(|action| &action.phases).filter_map(|phase| phase.output.get("url"))
}
