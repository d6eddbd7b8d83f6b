//! The fields that say most about any object.

use std::borrow::Cow;

use crate::event::Event;
use crate::event::notices::{self, ConfigChange};
use crate::event::text::shorten;
use crate::history::subject::{self, Family};
use crate::json::{Json, Kind};
use crate::kubernetes::object::Object;
use crate::kubernetes::occurrence::Occurrence;
use crate::kubernetes::status::ComputedStatus;

const SUMMARY_CHARACTERS: usize = 100;
/// The fields of Nomad's objects that say most, in the order shown.
const TELLING: [&str; 9] = [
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

pub fn summary(event: &Event) -> String {
    if let Some(change) = ConfigChange::of(event) {
        let changes = change.fields().into_iter().map(|it| format!("{}: {:?} -> {:?}", it.path, it.before, it.after));
        return shorten(&changes.collect::<Vec<_>>().join(", "), SUMMARY_CHARACTERS).into_owned();
    }
    if (event.topic == notices::RECONCILE || Family::of(event) != Family::Plain) && subject::is_deletion(event) {
        return if event.topic == notices::RESOURCE { subject::topic(event).to_owned() } else { String::new() };
    }
    if event.topic == notices::RESOURCE {
        return format!("{}, {}", subject::topic(event), summarize(event.payload.json(), &event.key));
    }
    summarize(subject::object(event), &event.key)
}

/// For one of Nomad's objects, its telling fields, and for one in Kubernetes's style, its status. For
/// other values, the start of the JSON.
pub fn summarize(value: Json<'_>, key: &str) -> String {
    let text = match value.kind() {
        Kind::Null => return String::new(),
        Kind::Object if value.get("ModifyIndex").is_some() && value.get("ID").or(value.get("Name")).is_some() => {
            let mut words = Vec::<Cow<str>>::new();
            for word in TELLING.iter().filter_map(|field| value.get(field).and_then(Json::as_str)) {
                // An allocation's name starts with its job's.
                if word != key && !words.iter().any(|earlier| earlier.starts_with(&*word)) && !word.is_empty() {
                    words.push(word);
                }
            }
            Cow::Owned(words.join(", "))
        }
        Kind::Object if let Some(words) = in_kubernetes_style(value) => Cow::Owned(words),
        _ => Cow::Borrowed(value.text()),
    };
    shorten(&text, SUMMARY_CHARACTERS).into_owned()
}

fn in_kubernetes_style(value: Json<'_>) -> Option<String> {
    let object = value.get("apiVersion").and_then(|_| Object::read(value).ok())?;
    if object.is_event() {
        let it = Occurrence::read(value);
        let repeats = if it.count() > 1 { format!(" x{}", it.count()) } else { String::new() };
        return Some(format!("{} {}{repeats}, {}: {}", it.r#type, it.reason, it.involved_object.kind, it.message));
    }
    let ComputedStatus { status, message, .. } = ComputedStatus::of(&object, chrono::DateTime::UNIX_EPOCH);
    Some(if message.is_empty() { status.to_string() } else { format!("{status}, {message}") })
}
