//! What `describe` says of Nomad's objects.

use chrono::{DateTime, Utc};

use super::objects::{Object, State};
use super::task::Task;
use super::{prefixed, short_id};
use crate::api::description::{ComputedStatus, Phase};
use crate::api::state::Version;
use crate::event::time;
use crate::history::family::{Describer, Reports};
use crate::history::words::{counted, joined};
use crate::json::Json;
use crate::nomad::family::Nomad;

type Details = Vec<(&'static str, String)>;

impl Describer for Nomad {
    /// An object without a status, such as a policy, is active for as long as it exists.
    fn status(&self, object: Json<'_>, time: DateTime<Utc>) -> ComputedStatus {
        let (phase, text) = match Object::by_shape(object).map(|it| it.state()) {
            Some(State { phase, text, .. }) => (phase, text),
            None if object.get("ModifyIndex").is_some() => (Phase::Active, String::new()),
            None => (Phase::Unknown, String::new()),
        };
        ComputedStatus::new(phase, text, time)
    }

    fn details(&self, version: &Version, object: Json<'_>) -> Details {
        let mut details = vec![
            ("Kind", version.name.topic.clone()),
            ("ID", version.name.key.clone()),
            ("Namespace", version.name.namespace.clone()),
            ("Source", version.name.source.clone()),
        ];
        let object = object.too_large_to_type().is_none().then(|| Object::by_shape(object));
        details.extend(object.flatten().into_iter().flat_map(own_details));
        details.push(("Updated", format!("{} @{}", time::seconds(version.time), version.position)));
        details
    }

    fn reports(&self, object: Json<'_>) -> Option<Reports> {
        let has_tasks = Object::by_shape(object).is_some_and(|it| !matches!(it, Object::Evaluation(_)));
        has_tasks.then(|| Reports { sql: include_str!("reports.sql"), uid: String::new() })
    }

    fn index_name(&self) -> &'static str {
        "index"
    }

    /// A purge may be known only from an evaluation, and an object that has vanished only by its id.
    fn deletions_hold_the_object(&self) -> bool {
        false
    }
}

fn own_details(object: Object) -> Details {
    let name = ("Name", object.name().unwrap_or_default().to_owned());
    match object {
        Object::Allocation(it) => {
            let mut details = vec![
                name,
                ("Job", it.job_id.clone()),
                ("Node", it.node_name.clone()),
                ("Desired", joined([&it.desired_status, &it.desired_description])),
                ("Replaces", short_id(&it.previous_allocation).to_owned()),
                ("Successor", short_id(&it.next_allocation).to_owned()),
            ];
            details.extend(it.tasks().map(|(name, it)| ("Task", task(name, it))));
            details
        }
        Object::Deployment(it) => vec![("Job", it.job_id)],
        Object::Evaluation(it) => vec![("Job", it.job_id)],
        Object::Job(it) => {
            let groups = it.task_groups.into_iter().flatten();
            let groups = groups.map(|it| ("Group", format!("{}, count {}", it.name, it.count)));
            [("Type", it.r#type), ("Parent", it.parent_id)].into_iter().chain(groups).collect()
        }
        Object::Node(it) => {
            let events = it.events.into_iter().flatten().map(|it| {
                let when = time::parse_go(&it.timestamp).map(time::seconds).unwrap_or_default();
                ("Noted", joined([&when, &it.message]))
            });
            [name, ("Datacenter", it.datacenter), ("Pool", it.node_pool)].into_iter().chain(events).collect()
        }
    }
}

fn task(name: &str, task: &Task) -> String {
    let failure = task.last_failure().map(|(nanos, cause)| {
        let when = time::from_nanos(nanos).map(time::seconds).unwrap_or_default();
        format!("last failure{}: {cause}", prefixed(" at ", &when))
    });
    joined([&format!("{name}: {}", task.state), &counted(task.restarts, "restart"), &failure.unwrap_or_default()])
}
