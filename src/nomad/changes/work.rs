//! What the scheduler makes of a job: its allocations, deployments and evaluations. Most of it is an echo, but people
//! can restart or stop an allocation, and promote, pause or fail a deployment.

use serde::{Deserialize, Serialize};

use super::{SCHEDULER, Sighting, jobs};
use crate::api::incident::ProblemKind;
use crate::api::timeline::Tone;
use crate::event::names::{topics, types};
use crate::history::observation::{
    Action, Case, Deed, Intent, News, Observation, Ref, Report, State, Subject, Trouble, Verdict, memo,
};
use crate::json::Json;
use crate::nomad::family::{NAME, wrapped};
use crate::nomad::identity::is_deregistration;
use crate::nomad::words::allocation::Allocation;
use crate::nomad::words::objects::{Deployment, Evaluation};
use crate::nomad::words::{prefixed, short_id};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct AllocationMemo {
    /// The time of the last restart or signal that somebody has asked for.
    requested: i64,
    is_stopped: bool,
    is_stopped_by_hand: bool,
}

pub fn allocation(sighting: &Sighting<'_>) -> Option<Observation> {
    let allocation: Allocation = sighting.read()?;
    let Allocation { name, job_id, node_id, node_name, client_status, desired_status, desired_description, .. } =
        &allocation;
    let label = format!("{name} ({})", short_id(&sighting.name.key));
    let owners = Vec::from_iter((!job_id.is_empty()).then(|| sighting.job(job_id)));
    let subject = Subject { object: sighting.name.clone(), label, owners };

    let is_final = matches!(&**client_status, "complete" | "failed" | "lost");
    let is_stopped = desired_status != "run";
    let tone = match &**client_status {
        "running" => Tone::Good,
        "pending" | "complete" => Tone::Plain,
        _ => Tone::Bad,
    };
    let host = (!node_id.is_empty()).then(|| Ref::new(NAME, topics::NODE, "", node_id));
    let state = State { words: client_status.clone(), tone, is_final, host };
    let mut troubles = Vec::from_iter(allocation.tasks().flat_map(|(name, task)| task.troubles(name)));
    troubles.iter_mut().for_each(|trouble| trouble.lasts &= !is_final && !is_stopped);
    troubles.extend(
        (client_status == "lost")
            .then(|| Trouble::past(ProblemKind::NodeLost, format!("lost with its node {node_name}"))),
    );
    let news = if sighting.is_deletion { News::Gone } else { News::State(state) };
    // The allocation is over, but its job stays in that trouble while it waits for a successor.
    let waiting =
        troubles.first().filter(|_| client_status == "failed" && allocation.awaits_successor()).map(|it| Report {
            subject: Subject::new(sighting.job(job_id)),
            reporter: "allocations".to_owned(),
            news: News::UntilWell,
            troubles: vec![Trouble::lasting(it.kind, &it.cause)],
        });
    let reports = [Report::own(subject.clone(), news, troubles)].into_iter().chain(waiting).collect();

    let request = allocation.tasks().filter_map(|(_, task)| task.last_request()).max_by_key(|(time, ..)| *time);
    let requested = request.as_ref().map_or(0, |(time, ..)| *time);
    let is_by_hand = is_alloc_stop(sighting);
    let placed = (allocation.create_index == sighting.at.event.index && !sighting.is_found)
        .then(|| format!("placed on {node_name}"));
    let stopped = format!("stopped{}", prefixed(": ", desired_description));
    let judge = move |case: &Case<'_>| {
        let before: AllocationMemo = case.earlier.map(|it| it.memo()).unwrap_or_default();
        let deed = match request {
            _ if case.fields.is_none() => None,
            _ if is_by_hand && !before.is_stopped_by_hand => {
                Some(Deed::new(Action::Stop, "stopped, to be placed again"))
            }
            _ if !case.existed() => placed.map(|summary| Deed::new(Action::Create, summary).echo_if(true)),
            Some((time, action, summary)) if time > before.requested => Some(Deed::new(action, summary)),
            _ => (is_stopped && !before.is_stopped).then(|| Deed::new(Action::Stop, stopped).echo_if(true)),
        };
        let is_stopped_by_hand = is_by_hand || before.is_stopped_by_hand;
        let memo = memo(&AllocationMemo { requested: requested.max(before.requested), is_stopped, is_stopped_by_hand });
        Some(Verdict { deed, memo, ..Verdict::default() })
    };
    let fields = sighting.fields(|name| name == "DesiredStatus");
    let mark = fields.as_ref().map(|_| format!("{requested} {is_by_hand}")).unwrap_or_default();
    let intent = Intent { subject, fields, mark, is_first: false, judge: Box::new(judge) };
    Some(Observation { intent: Some(intent), reports, ..Observation::default() })
}

/// A drain marks an allocation in the same way, so only the evaluation beside it tells of `nomad alloc stop`.
fn is_alloc_stop(Sighting { at, .. }: &Sighting<'_>) -> bool {
    let trigger = |event| wrapped(event)?.get("TriggeredBy").and_then(Json::as_str);
    at.event.kind == types::ALLOCATION_UPDATE_DESIRED_STATUS
        && at.batch.events.iter().take(4).any(|event| trigger(event).is_some_and(|it| it == "alloc-stop"))
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct DeploymentMemo {
    is_paused: bool,
    is_failed_by_hand: bool,
    promoted: usize,
}

pub fn deployment(sighting: &Sighting<'_>) -> Option<Observation> {
    let deployment: Deployment = sighting.read()?;
    let Deployment { job_id, job_version, status, status_description, .. } = &deployment;
    let label = format!("{job_id} ({})", short_id(&sighting.name.key));
    let version = *job_version;
    let subject = Subject { object: sighting.name.clone(), label, owners: vec![sighting.job(job_id)] };
    let cause = format!("version {job_version}: {status_description}");
    let troubles = Vec::from_iter((status == "failed").then(|| Trouble::past(ProblemKind::DeploymentFailed, cause)));
    let is_final = matches!(&**status, "successful" | "failed" | "cancelled");
    let state = State { words: status.clone(), tone: deployment.state().tone, is_final, host: None };
    let reports = vec![Report::own(subject.clone(), News::State(state), troubles)];

    let now = DeploymentMemo {
        is_paused: status == "paused",
        is_failed_by_hand: status_description.starts_with("Deployment marked as failed"),
        promoted: deployment.groups().filter(|group| group.promoted).count(),
    };
    let is_automatic =
        deployment.groups().any(|it| it.auto_promote) && deployment.groups().all(|it| it.auto_promote || !it.promoted);
    let (kind, is_running, mark) = (sighting.at.event.kind.clone(), status == "running", memo(&now));
    let judge = move |case: &Case<'_>| {
        let before: DeploymentMemo = case.earlier.map(|it| it.memo()).unwrap_or_default();
        let deed = match &*kind {
            types::DEPLOYMENT_PROMOTION => Some(Deed::new(Action::Promote, "canaries promoted").echo_if(is_automatic)),
            types::DEPLOYMENT_STATUS_UPDATE if now.is_failed_by_hand => {
                Some(Deed::new(Action::Fail, "marked as failed"))
            }
            types::DEPLOYMENT_STATUS_UPDATE if now.is_paused => Some(Deed::new(Action::Pause, "paused")),
            _ => (before.is_paused && is_running).then(|| Deed::new(Action::Resume, "resumed")),
        };
        let deed = deed.map(|deed| Deed { summary: format!("version {version}: {}", deed.summary), ..deed });
        Some(Verdict { deed, memo: memo(&now), ..Verdict::default() })
    };
    let intent = Intent {
        subject,
        fields: sighting.fields(|name| name == "JobVersion"),
        mark,
        is_first: false,
        judge: Box::new(judge),
    };
    Some(Observation { intent: Some(intent), reports, ..Observation::default() })
}

/// An evaluation is of no interest by itself. It tells of its job's purge, and of what could not be placed.
pub fn evaluation(sighting: &Sighting<'_>) -> Option<Observation> {
    let evaluation: Evaluation = sighting.read()?;
    let job = Some(sighting.job(&evaluation.job_id)).filter(|job| !job.key.is_empty())?;
    if is_deregistration(sighting.at.event) {
        // A job that is only stopped has no troubles either, and its next event gives it its state again.
        let reports = vec![Report::own(Subject::new(job.clone()), News::Gone, Vec::new())];
        return Some(Observation {
            intent: Some(jobs::deregistration(job, sighting)),
            reports,
            ..Observation::default()
        });
    }
    let unplaced = evaluation.unplaced();
    let troubles = Vec::from_iter((!unplaced.is_empty()).then(|| Trouble::lasting(ProblemKind::Unplaced, unplaced)));
    // Only one that the scheduler has just worked through says how things stand.
    let is_verdict = sighting.at.event.kind == types::EVALUATION_UPDATED && evaluation.status == "complete";
    let report = Report { subject: Subject::new(job), reporter: SCHEDULER.to_owned(), news: News::None, troubles };
    is_verdict.then(|| Observation { reports: vec![report], ..Observation::default() })
}
