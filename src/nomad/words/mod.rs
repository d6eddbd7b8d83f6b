//! Words for Nomad's objects.
//!
//! An event holds only the object as it was left, and its words must not depend on which other events a reader has
//! seen. So the news is worked out from the event's type and from the indexes and times in the object.

pub mod allocation;
mod describe;
pub mod objects;
mod task;

use std::borrow::Cow;

use serde::Deserialize;

use self::objects::{Object, State};
use super::family::{Nomad, wrapped};
use crate::api::timeline::{Tone, Words};
use crate::event::Event;
use crate::event::names::{topics, types};
use crate::event::notices::{self, ConfigChange};
use crate::history::family::Family;
use crate::history::words::{SUMMARY_CHARACTERS, counted, joined, verb};
use crate::json::Json;

/// Anyone's objects can be in this family, so these are only names that others are unlikely to use.
pub const BOOKKEEPING_FIELDS: &[&str] = &[
    "CreateIndex",
    "ModifyIndex",
    "AllocModifyIndex",
    "JobCreateIndex",
    "JobModifyIndex",
    "JobSpecModifyIndex",
    "SnapshotIndex",
    "LastAllocUpdateIndex",
    "LastMissedHeartbeatIndex",
    "ModifyTime",
    "SubmitTime",
    "StatusUpdatedAt",
    "ComputedClass",
    "ClassEligibility.*",
    "SigningKeyID",
    "Attributes.unique.storage.bytesfree",
    "DeploymentStatus.ModifyIndex",
    "DeploymentStatus.Timestamp",
    "Metrics.AllocationTime",
    "Metrics.ScoreMetaData*",
    "FailedTGAllocs.*.AllocationTime",
    "TaskGroups.*.RequireProgressBy",
    "TaskGroups[*].Scaling.CreateIndex",
    "TaskGroups[*].Scaling.ModifyIndex",
    "Drivers.*.UpdateTime",
    "CSIControllerPlugins.*.UpdateTime",
    "CSINodePlugins.*.UpdateTime",
    "LastDrain.UpdatedAt",
];

/// The fields that make the summary of an object without words of its own, in the order shown.
const SUMMARY_FIELDS: [&str; 6] = ["Name", "Address", "ServiceName", "JobID", "Status", "StatusDescription"];
/// How much of a UUID Nomad's command line shows.
const SHORT_ID_CHARACTERS: usize = 8;
const UUID_CHARACTERS: usize = 36;

/// A sentence without its subject.
type News = (String, Tone);

/// What any of the objects may have.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Common {
    name: String,
    #[serde(rename = "JobID")]
    job_id: String,
    create_index: u64,
    modify_index: u64,
    service_name: String,
    address: String,
    port: u32,
    #[serde(rename = "AllocID")]
    allocation_id: String,
}

/// The event as a sentence. Returns `None` for another producer's event.
pub fn words(event: &Event) -> Option<Words> {
    if let Some(change) = ConfigChange::of(event) {
        return Some(Words::new(&event.key, joined([&verb(&Nomad, event), &changed_fields(&change)]), Tone::Plain));
    }
    let topic = Nomad.topic(event);
    if topic == topics::ACL_TOKEN && event.key.is_empty() {
        let count = event.payload.json().get("Names")?.members().count() as i64;
        return Some(Words::new("", format!("found by asking: the names of {}", counted(count, "token")), Tone::Plain));
    }
    let noun = noun(topic)?;
    let object = wrapped(event);
    let common: Common = object.and_then(|it| serde_json::from_str(it.text()).ok()).unwrap_or_default();
    let subject = subject(topic, Nomad.key(event), &common);
    if Nomad.is_deletion(event) {
        return Some(Words::new(&subject, deletion(event, noun, &common), Tone::Plain));
    }
    let is_found = event.topic == notices::RECONCILE;
    let (text, tone) = match Object::read(topic, object?) {
        Some(object) if is_found => {
            let State { text, tone, .. } = object.state();
            (format!("{noun} is {text}"), tone)
        }
        Some(object) => object.news(event),
        None if objects::TOPICS.contains(&topic) => return None,
        None => (format!("{noun} {}", change(event, &common)), Tone::Plain),
    };
    Some(Words::new(&subject, if is_found { format!("found by asking: {text}") } else { text }, tone))
}

/// Returns `None` for another producer's object.
pub fn summarize_object(object: Json<'_>, key: &str) -> Option<String> {
    object.get("ModifyIndex")?;
    object.get("ID").or_else(|| object.get("Name"))?;
    if let Some(object) = Object::by_shape(object) {
        return Some(joined([object.name().filter(|name| *name != key).unwrap_or_default(), &object.state().text]));
    }
    let mut words = Vec::<Cow<str>>::new();
    for word in SUMMARY_FIELDS.iter().filter_map(|field| object.get(field).and_then(Json::as_str)) {
        if word != key && !words.contains(&word) && !word.is_empty() {
            words.push(word);
        }
    }
    Some(words.join(", "))
}

/// What people call an object of this topic. Returns `None` for a topic that is neither Nomad's nor the server's.
fn noun(topic: &str) -> Option<&'static str> {
    Some(match topic {
        topics::ACL_AUTH_METHOD => "auth method",
        topics::ACL_BINDING_RULE => "binding rule",
        topics::ACL_POLICY => "policy",
        topics::ACL_ROLE => "role",
        topics::ACL_TOKEN => "token",
        topics::ALLOCATION => "allocation",
        topics::CSI_PLUGIN => "CSI plugin",
        topics::CSI_VOLUME => "CSI volume",
        topics::DEPLOYMENT => "deployment",
        topics::EVALUATION => "evaluation",
        topics::HOST_VOLUME => "host volume",
        topics::JOB => "job",
        topics::NODE => "node",
        topics::NODE_POOL => "node pool",
        topics::SERVICE => "service",
        topics::VARIABLE => "variable",
        notices::MEMBER => "server",
        _ => return None,
    })
}

/// The name by which people know the object, and where names repeat, also the id that `get` takes.
fn subject(topic: &str, key: &str, it: &Common) -> String {
    let name = match topic {
        topics::JOB => key,
        topics::SERVICE => &it.service_name,
        topics::EVALUATION | topics::DEPLOYMENT => &it.job_id,
        notices::MEMBER => &it.address,
        _ if it.name.is_empty() => &it.job_id,
        _ => &it.name,
    };
    match name {
        "" => key.to_owned(),
        _ if name == key || key == short_id(key) || topic == topics::NODE => name.to_owned(),
        _ => format!("{name} ({})", short_id(key)),
    }
}

fn deletion(event: &Event, noun: &str, it: &Common) -> String {
    let how = match Nomad.topic(event) {
        _ if event.topic == notices::RECONCILE => return format!("found by asking: {noun} deleted"),
        notices::MEMBER => return format!("{noun} {}", verb(&Nomad, event)),
        topics::JOB if event.kind == types::JOB_BATCH_DEREGISTERED => "purged by garbage collection".to_owned(),
        topics::JOB => "purged".to_owned(),
        topics::SERVICE if !it.address.is_empty() => format!("was at {}", endpoint(it)),
        _ => String::new(),
    };
    joined([&format!("{noun} deleted"), &how])
}

/// What has happened to an object that has no status. The event's type may be that of another topic's command.
fn change(event: &Event, it: &Common) -> String {
    match event.topic.as_str() {
        topics::SERVICE if !it.address.is_empty() => format!("registered at {}", endpoint(it)),
        notices::MEMBER if event.kind == "LeaderChanged" => "became the leader".to_owned(),
        _ if event.kind == types::CSI_VOLUME_CLAIM => "claims changed".to_owned(),
        topics::VARIABLE if it.create_index == 0 => "updated".to_owned(),
        topic if topic == notices::MEMBER || it.create_index == 0 => verb(&Nomad, event),
        _ if it.create_index == it.modify_index => "created".to_owned(),
        _ => "updated".to_owned(),
    }
}

fn endpoint(service: &Common) -> String {
    let allocation = prefixed("allocation ", short_id(&service.allocation_id));
    joined([&format!("{}:{}", service.address, service.port), &allocation])
}

fn changed_fields(change: &ConfigChange) -> String {
    let fields = change.fields().into_iter().take(SUMMARY_CHARACTERS).map(|it| match it.is_rest() {
        true => it.path,
        false => format!("{}: {:?} -> {:?}", it.path, it.before, it.after),
    });
    fields.collect::<Vec<_>>().join(", ")
}

/// The start of a UUID. Any other id stays whole.
pub fn short_id(id: &str) -> &str {
    id.get(..SHORT_ID_CHARACTERS).filter(|_| id.len() == UUID_CHARACTERS).unwrap_or(id)
}

/// The text after its prefix, or nothing if the text is empty.
pub fn prefixed(prefix: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{prefix}{text}") }
}
