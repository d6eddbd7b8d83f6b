//! How an object is doing, and what has gone wrong with it.

use super::{NODE, reference, referred};
use crate::api::incident::ProblemKind;
use crate::api::timeline::Tone;
use crate::history::observation::{News, Report, State, Subject, Trouble};
use crate::json::Json;
use crate::kubernetes::columns::{self, READY, STATUS};
use crate::kubernetes::kinds::cron_job_of;
use crate::kubernetes::object::{Condition, Container, Halt, Object, Reference};
use crate::kubernetes::occurrence::Occurrence;
use crate::kubernetes::status::{explained, replicas};
use crate::kubernetes::{ChangeKind, POD, group};

/// Returns `None` for a kind that has no state, such as a ConfigMap.
pub fn of_object(subject: &Subject, object: &Object, json: Json<'_>, change: ChangeKind) -> Option<Report> {
    let Object { api_version, kind, metadata, spec, status } = object;
    let when = |name, value| status.condition(name).filter(|it| it.status == value);
    let lasting =
        |kind, it: &Condition| Trouble::lasting(kind, explained(&it.reason, &it.message)).at(it.last_transition_time);
    let mut is_final = false;
    let (tone, troubles) = match (group(api_version), &**kind) {
        ("discovery.k8s.io", "EndpointSlice") => return of_slice(object, json, change),
        ("", POD) => {
            is_final = matches!(&*status.phase, "Succeeded" | "Failed");
            let tone = match &*status.phase {
                "Failed" => Tone::Bad,
                _ if status.is_true(READY) && metadata.deletion_timestamp.is_none() => Tone::Good,
                _ => Tone::Plain,
            };
            (tone, of_pod(object))
        }
        ("", NODE) => {
            let lost = status.condition(READY).filter(|it| it.status != "True");
            let pressures =
                status.conditions.iter().filter(|it| it.status == "True" && it.r#type.ends_with("Pressure"));
            let pressures =
                pressures.map(|it| Trouble { part: it.r#type.clone(), ..lasting(ProblemKind::Unhealthy, it) });
            let tone = if spec.unschedulable { Tone::Warning } else { Tone::Good };
            (tone, lost.map(|it| lasting(ProblemKind::NodeLost, it)).into_iter().chain(pressures).collect())
        }
        ("batch", "Job") => {
            is_final = status.is_true("Complete") || status.is_true("Failed");
            let failed = when("Failed", "True").map(|it| Trouble {
                total: 1,
                lasts: false,
                ..lasting(ProblemKind::JobFailed, it)
            });
            let is_active = json.get("status").and_then(|it| it.get("active")).is_some();
            (
                if failed.is_some() {
                    Tone::Bad
                } else if is_active {
                    Tone::Good
                } else {
                    Tone::Plain
                },
                Vec::from_iter(failed),
            )
        }
        ("", "Service") => (Tone::Plain, Vec::new()),
        ("", "PersistentVolumeClaim") => (if status.phase == "Bound" { Tone::Good } else { Tone::Warning }, Vec::new()),
        _ if let Some((ready, all)) = replicas(object) => {
            is_final = all == 0 && kind == "ReplicaSet";
            // A Deployment repeats what its ReplicaSet says, and only one of them may be recorded.
            let refused = when("ReplicaFailure", "True").map(|it| lasting(ProblemKind::CannotCreate, it));
            let stuck = when("Progressing", "False").map(|it| lasting(ProblemKind::DeploymentFailed, it));
            let tone = if is_final {
                Tone::Plain
            } else if ready < all {
                Tone::Warning
            } else {
                Tone::Good
            };
            (tone, refused.into_iter().chain(stuck).collect())
        }
        _ => match status.condition(READY)? {
            ready if ready.status == "False" => (Tone::Bad, vec![lasting(ProblemKind::Unhealthy, ready)]),
            ready => (if ready.status == "True" { Tone::Good } else { Tone::Plain }, Vec::new()),
        },
    };
    if change == ChangeKind::Deleted {
        return Some(Report::own(subject.clone(), News::Gone, Vec::new()));
    }
    let host = spec.node_name.as_deref().map(|node| reference("", NODE, "", node));
    Some(Report::own(subject.clone(), News::State(State { words: words(object), tone, is_final, host }), troubles))
}

/// What `kubectl get` says of it.
fn words(object: &Object) -> String {
    let columns = columns::of(object);
    let cell = |name| columns.iter().find(|(own, _)| *own == name).map(|(_, cell)| cell.to_string());
    match (cell(STATUS), replicas(object), object.status.condition(READY)) {
        (Some(status), ..) if status == "Running" && object.kind == POD && !object.status.is_true(READY) => {
            "Running, not ready".to_owned()
        }
        (Some(status), ..) => status,
        (None, Some((ready, all)), _) => format!("{ready} of {all} ready"),
        (None, None, Some(ready)) => (if ready.status == "True" { "Ready" } else { "not ready" }).to_owned(),
        (None, None, None) => "active".to_owned(),
    }
}

fn of_pod(Object { metadata, status, .. }: &Object) -> Vec<Trouble> {
    let mut troubles = Vec::new();
    if let Some(it) = status.condition("PodScheduled").filter(|it| it.status == "False" && it.reason == "Unschedulable")
    {
        // What follows is the same in nearly every such message.
        let cause = [" no new claims to deallocate", " preemption:"]
            .iter()
            .fold(&*it.message, |text, rest| text.split(rest).next().unwrap_or(text));
        troubles.push(Trouble::lasting(ProblemKind::Unplaced, cause).at(it.last_transition_time));
    }
    if status.phase == "Failed" && !status.reason.is_empty() {
        troubles.push(Trouble::past(ProblemKind::Failed, explained(&status.reason, &status.message)));
    }
    // A container that is told to stop may exit as it likes.
    if metadata.deletion_timestamp.is_none() && status.reason.is_empty() {
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        troubles.extend(containers.flat_map(|it| [crash(it, status.phase == "Failed"), hindrance(it)]).flatten());
    }
    troubles
}

/// Its last bad end, with the number of them so far.
fn crash(Container { name, restart_count, state, last_state, .. }: &Container, is_over: bool) -> Option<Trouble> {
    let is_looping = state.waiting.as_ref().is_some_and(|it| it.reason == "CrashLoopBackOff");
    let end = state.terminated.as_ref().or(last_state.terminated.as_ref());
    // A container that ends well again and again is backed off too.
    let is_bad = |end: &Halt| !end.is_success() || is_looping;
    if !end.map_or(is_looping, is_bad) {
        return None;
    }
    let is_oom = end.is_some_and(|end| end.reason == "OOMKilled");
    let outcome = end.map(|end| explained(&end.outcome(), &last_line(&end.message))).unwrap_or_default();
    let cause = if is_looping { format!("CrashLoopBackOff, last ended with {outcome}") } else { outcome };
    Some(Trouble {
        part: name.clone(),
        kind: if is_oom { ProblemKind::OomKill } else { ProblemKind::Crash },
        cause: format!("container {name}: {}", cause.trim_end_matches(", last ended with ")),
        // The count rises only when the container is started again.
        total: u64::try_from(*restart_count).unwrap_or(0) + u64::from(state.running.is_none()),
        lasts: state.running.is_none() && !is_over,
        time: end.and_then(|end| end.finished_at),
    })
}

/// A termination message is often the end of a log, and a program says last what has killed it.
fn last_line(message: &str) -> String {
    const CHARACTERS: usize = 300;
    let text = Vec::from_iter(message.lines().map(str::trim).filter(|line| !line.is_empty())).join(" | ");
    match text.char_indices().rev().nth(CHARACTERS) {
        Some((cut, _)) => format!("…{}", &text[cut..]),
        None => text,
    }
}

/// Why it waits, unless that is normal or a crash.
fn hindrance(Container { name, state, .. }: &Container) -> Option<Trouble> {
    let is_normal = |reason: &str| matches!(reason, "" | "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff");
    let wait = state.waiting.as_ref().filter(|it| !is_normal(&it.reason))?;
    let cause = format!("container {name}: {}", explained(&wait.reason, &wait.message));
    Some(Trouble { part: format!("{name} waits"), ..Trouble::lasting(ProblemKind::CannotStart, cause) })
}

/// A Service is without endpoints only if all of its slices are.
fn of_slice(Object { metadata, .. }: &Object, json: Json<'_>, change: ChangeKind) -> Option<Report> {
    let service = reference("", "Service", &metadata.namespace, metadata.labels.get("kubernetes.io/service-name")?);
    let endpoints = || json.get("endpoints").into_iter().flat_map(Json::elements);
    let is_ready =
        |it: Json<'_>| it.get("conditions").and_then(|it| it.get("ready")).is_none_or(|ready| ready.text() != "false");
    let cause =
        if endpoints().next().is_none() { "it has no endpoint at all" } else { "none of its endpoints is ready" };
    Some(Report {
        subject: Subject::new(service),
        reporter: metadata.name.clone(),
        news: News::Vote((change != ChangeKind::Deleted).then(|| !endpoints().any(is_ready))),
        troubles: vec![Trouble::lasting(ProblemKind::NoEndpoints, cause)],
    })
}

/// Returns `None` unless the Event tells of trouble that its object's status does not show.
pub fn of_event(event: &Object, occurrence: &Occurrence) -> Option<Report> {
    let Reference { api_version, kind, namespace, name, .. } = &occurrence.involved_object;
    let problem = match &*occurrence.reason {
        _ if occurrence.r#type != "Warning" || name.is_empty() => return None,
        "FailedCreate" => ProblemKind::CannotCreate,
        "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox" | "ProvisioningFailed" => {
            ProblemKind::CannotStart
        }
        "Unhealthy" => ProblemKind::Unhealthy,
        _ => return None,
    };
    // An Event about another namespace's object would show that one's readers what is not theirs.
    if *namespace != event.metadata.namespace {
        return None;
    }
    let trouble = Trouble {
        part: event.metadata.uid.clone(),
        total: u64::try_from(occurrence.count()).unwrap_or(1),
        ..Trouble::past(problem, &occurrence.message).at(occurrence.last())
    };
    // These count only if the object itself is not known.
    let deployment = occurrence.likely_owners().last().filter(|_| kind == "ReplicaSet");
    let deployment = deployment.map(|name| reference("apps", "Deployment", namespace, name));
    let cron_job =
        cron_job_of(name).filter(|_| kind == "Job").map(|name| reference("batch", "CronJob", namespace, name));
    let owners = Vec::from_iter(deployment.or(cron_job));
    let subject = Subject { owners, ..Subject::new(referred(group(api_version), kind, namespace, name)) };
    Some(Report { subject, reporter: "Events".to_owned(), news: News::UntilWell, troubles: vec![trouble] })
}
