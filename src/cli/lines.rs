//! Events as lines for people.

use std::borrow::Cow;
use std::io::{self, Write};

use crate::model::json::{Json, Kind};
use crate::model::kubernetes::object::Object;
use crate::model::kubernetes::occurrence::Occurrence;
use crate::model::notices::{self, ConfigChange};
use crate::model::subject::{self, Family};
use crate::model::text::{harmless, shorten};
use crate::{Batch, ComputedStatus, Event, Status};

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

pub struct Style {
    colour: bool,
    source_width: usize,
}

impl Style {
    pub fn new(status: &Status) -> Self {
        let used = status.sources.iter().filter(|source| source.index > 0);
        Self {
            colour: super::has_colour(&io::stdout()),
            source_width: used.map(|source| source.name.len()).max().unwrap_or(0),
        }
    }

    /// One line an event: time, source, index, topic, type, namespace and key, and a summary.
    pub fn write(&self, out: &mut impl Write, batch: &Batch) -> io::Result<()> {
        let [dim, cyan, bold, reset] =
            ["\x1b[2m", "\x1b[36m", "\x1b[1m", "\x1b[0m"].map(|code| if self.colour { code } else { "" });
        let time = batch.time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
        let (source, width, index) = (&batch.source, self.source_width, batch.index);
        for event in &batch.events {
            let (topic, kind) = (harmless(&event.topic), harmless(&event.kind));
            let slash = if event.namespace.is_empty() { "" } else { "/" };
            let (namespace, key, summary) = (harmless(&event.namespace), harmless(&event.key), summary(event));
            let gap = if summary.is_empty() { "" } else { "  " };
            writeln!(
                out,
                "{dim}{time} {source:width$} {index:>6}{reset}  {cyan}{topic:10}{reset} {kind:19} \
                 {namespace}{slash}{bold}{key}{reset}{gap}{}",
                harmless(&summary)
            )?;
        }
        Ok(())
    }
}

fn summary(event: &Event) -> String {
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
