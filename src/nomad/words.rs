//! Words for Nomad's objects. An event holds only the object as it was left, so they tell of its latest news.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;

use super::family::{Nomad, wrapped};
use crate::api::timeline::{Tone, Words};
use crate::event::Event;
use crate::event::names::{topics, types};
use crate::event::notices::{self, ConfigChange};
use crate::event::text::shorten;
use crate::history::family::Family;
use crate::history::words::{SUMMARY_CHARACTERS, joined, verb};
use crate::json::Json;
use crate::json::payload::Payload;

/// The fields that make an object's summary, in the order shown.
const SUMMARY_FIELDS: [&str; 9] = [
    "Name",
    "Address",
    "ServiceName",
    "JobID",
    "TriggeredBy",
    "ClientStatus",
    "Status",
    "ClientDescription",
    "StatusDescription",
];

/// What any of the objects may have.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Fields {
    name: String,
    #[serde(rename = "JobID")]
    job_id: String,
    status: String,
    status_description: String,
    version: u64,
    stop: bool,
    job_version: u64,
    triggered_by: String,
    #[serde(rename = "FailedTGAllocs")]
    unplaced: Option<BTreeMap<String, serde::de::IgnoredAny>>,
    node_name: String,
    client_status: String,
    desired_status: String,
    desired_description: String,
    task_states: Option<BTreeMap<String, TaskState>>,
    /// A deployment has a map here, and a job a list.
    task_groups: Payload,
    scheduling_eligibility: String,
    drain_strategy: Option<serde::de::IgnoredAny>,
    service_name: String,
    address: String,
    port: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Health {
    desired_total: u32,
    healthy_allocs: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TaskState {
    events: Option<Vec<TaskEvent>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct TaskEvent {
    r#type: String,
    time: i64,
    exit_code: i64,
    fails_task: bool,
    display_message: String,
    details: Option<BTreeMap<String, String>>,
}

/// The fields that a change of configuration has changed, or an empty text for an object that was found to be
/// gone. Returns `None` for other events.
pub fn summarize_event(event: &Event) -> Option<String> {
    if let Some(change) = ConfigChange::of(event) {
        let changes = change.fields().into_iter().take(SUMMARY_CHARACTERS).map(|it| match it.is_rest() {
            true => it.path,
            false => format!("{}: {:?} -> {:?}", it.path, it.before, it.after),
        });
        return Some(shorten(&changes.collect::<Vec<_>>().join(", "), SUMMARY_CHARACTERS).into_owned());
    }
    (event.topic == notices::RECONCILE && Nomad.is_deletion(event)).then(String::new)
}

/// Returns `None` for another producer's object.
pub fn summarize_object(object: Json<'_>, key: &str) -> Option<String> {
    object.get("ModifyIndex")?;
    object.get("ID").or_else(|| object.get("Name"))?;
    let mut words = Vec::<Cow<str>>::new();
    for word in SUMMARY_FIELDS.iter().filter_map(|field| object.get(field).and_then(Json::as_str)) {
        // An allocation's name starts with its job's.
        if word != key && !words.iter().any(|earlier| earlier.starts_with(&*word)) && !word.is_empty() {
            words.push(word);
        }
    }
    Some(words.join(", "))
}

/// The event as a sentence. Returns `None` for another producer's event, or one whose type says it all.
pub fn words(event: &Event) -> Option<Words> {
    let it: Fields = serde_json::from_str(wrapped(event)?.text()).ok()?;
    let is_gone = Nomad.is_deletion(event);
    let (name, (text, tone)) = match Nomad.topic(event) {
        topics::SERVICE if !it.service_name.is_empty() => {
            let done = if is_gone { "deregistered from" } else { "registered at" };
            (&it.service_name, (format!("service {done} {}:{}", it.address, it.port), Tone::Plain))
        }
        topics::ALLOCATION if is_gone && !it.job_id.is_empty() => {
            (&it.job_id, ("allocation is gone".to_owned(), Tone::Plain))
        }
        _ if is_gone => (&it.name, (verb(&Nomad, event), Tone::Plain)),
        topics::ALLOCATION if !it.client_status.is_empty() => (&it.job_id, allocation(event, &it)),
        _ if it.status.is_empty() => return None,
        topics::JOB => (&event.key, job(event, &it)),
        topics::EVALUATION => (&it.job_id, evaluation(&it)),
        topics::DEPLOYMENT => (&it.job_id, deployment(&it)),
        topics::NODE => (&it.name, node(event, &it)),
        _ => return None,
    };
    let text = if event.topic == notices::RECONCILE && !is_gone { format!("found by asking: {text}") } else { text };
    Some(Words::new(if name.is_empty() { &event.key } else { name }, text, tone))
}

fn allocation(event: &Event, it: &Fields) -> (String, Tone) {
    let tasks = it
        .task_states
        .iter()
        .flatten()
        .filter_map(|(name, state)| Some((name, state.events.as_deref()?.split_last()?)));
    let newest = tasks.max_by_key(|(_, (last, _))| last.time);
    let has_ended = matches!(it.client_status.as_str(), "complete" | "failed" | "lost");
    let is_schedulers = event.kind != types::ALLOCATION_UPDATED && event.topic != notices::RECONCILE;
    match newest {
        _ if matches!(it.client_status.as_str(), "lost" | "unknown") => {
            (format!("allocation is {} on {}", it.client_status, it.node_name), Tone::Bad)
        }
        _ if is_schedulers && it.desired_status != "run" => {
            (joined([&format!("allocation is to {}", it.desired_status), &it.desired_description]), Tone::Plain)
        }
        Some((name, (last, earlier))) if !is_schedulers => {
            let (text, tone) = task(last, earlier, it.desired_status == "run");
            let end = if has_ended { format!("allocation {}", it.client_status) } else { String::new() };
            (
                joined([&format!("task {name} {text}"), &end]),
                if it.client_status == "failed" { Tone::Bad } else { tone },
            )
        }
        None if it.client_status == "pending" => (format!("allocation placed on {}", it.node_name), Tone::Plain),
        _ => (format!("allocation is {} on {}", it.client_status, it.node_name), Tone::Plain),
    }
}

/// Nomad sends an exit together with what it then decided, and the exit is what matters.
fn task(last: &TaskEvent, earlier: &[TaskEvent], is_wanted: bool) -> (String, Tone) {
    let is_exit = |it: &&TaskEvent| it.r#type == "Terminated";
    let own = last.r#type.to_lowercase();
    let Some(exit) = Some(last).filter(is_exit).or(earlier.last().filter(is_exit).filter(|_| own != "started")) else {
        return match own.as_str() {
            "started" => (own, Tone::Good),
            "received" | "restarting" | "killed" => (own, Tone::Plain),
            "task setup" => ("is being set up".to_owned(), Tone::Plain),
            "killing" => ("is being stopped".to_owned(), Tone::Plain),
            _ => {
                let is_bad = last.fails_task || own.contains("fail") || own.contains("unhealthy");
                (joined([&own, &last.display_message]), if is_bad { Tone::Bad } else { Tone::Plain })
            }
        };
    };
    let is_oom = exit.details.as_ref().is_some_and(|it| it.get("oom_killed").is_some_and(|it| it == "true"));
    let parts = [
        &*format!("exited {}", exit.exit_code),
        if is_oom { "out of memory" } else { "" },
        if is_exit(&last) { "" } else { &own },
    ];
    (joined(parts), if is_oom || exit.exit_code != 0 && is_wanted { Tone::Bad } else { Tone::Plain })
}

fn job(event: &Event, it: &Fields) -> (String, Tone) {
    match event.kind.as_str() {
        types::JOB_REGISTERED => (format!("version {} registered", it.version), Tone::Plain),
        _ if it.stop => (format!("job is stopped, and {}", it.status), Tone::Plain),
        _ => (format!("job is {}", it.status), Tone::Plain),
    }
}

fn evaluation(it: &Fields) -> (String, Tone) {
    let groups = it.unplaced.iter().flatten().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let unplaced = if groups.is_empty() { groups } else { format!("cannot place {groups}") };
    let tone = match it.status.as_str() {
        "failed" => Tone::Bad,
        status if status == "blocked" || !unplaced.is_empty() => Tone::Warning,
        _ => Tone::Plain,
    };
    (joined([&format!("evaluation for {} is {}", it.triggered_by, it.status), &unplaced]), tone)
}

fn deployment(it: &Fields) -> (String, Tone) {
    let groups: BTreeMap<String, Health> = it.task_groups.parse().unwrap_or_default();
    let sum = |part: fn(&Health) -> u32| groups.values().map(|it| u64::from(part(it))).sum::<u64>();
    let health = format!("{} of {} healthy", sum(|it| it.healthy_allocs), sum(|it| it.desired_total));
    let (more, tone) = match it.status.as_str() {
        "successful" => (String::new(), Tone::Good),
        "running" if it.status_description.contains("promotion") => (health + ", awaits promotion", Tone::Plain),
        "running" => (health, Tone::Plain),
        "failed" => (it.status_description.clone(), Tone::Bad),
        "paused" => (String::new(), Tone::Warning),
        _ => (it.status_description.clone(), Tone::Plain),
    };
    (joined([&format!("deployment of version {} {}", it.job_version, it.status), &more]), tone)
}

fn node(event: &Event, it: &Fields) -> (String, Tone) {
    let barred = match () {
        () if it.drain_strategy.is_some() => "draining",
        () if it.scheduling_eligibility == "ineligible" => "ineligible",
        () => "",
    };
    let tone = match it.status.as_str() {
        "down" | "disconnected" => Tone::Bad,
        _ if !barred.is_empty() && event.kind != types::ALLOCATION_UPDATED => Tone::Warning,
        _ => Tone::Plain,
    };
    (joined([&format!("node is {}", it.status), barred]), tone)
}
