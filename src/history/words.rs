//! Events and objects in words, for people. A family says what it can, and the rest is worded here.

use super::family::{Families, Family};
use crate::api::timeline::{Entry, EntryEvent, Tone, Words};
use crate::event::batch::Batch;
use crate::event::notices::{self, Gap, Resumed};
use crate::event::text::shorten;
use crate::event::{Event, time};
use crate::json::{Json, Kind};

/// The longest summary.
pub const SUMMARY_CHARACTERS: usize = 100;
/// How many events of one batch the timeline shows.
const MAX_TIMELINE_EVENTS: usize = 200;

impl Families {
    /// The event as a sentence: the same for `replay`, `tail`, the web UI and Sinks.
    pub fn words(&self, event: &Event) -> Words {
        let family = self.of(event);
        if event.erased.is_some() {
            return Words::new(&event.key, joined([&verb(family, event), "(erased)"]), Tone::Plain);
        }
        let own = || gap(event).or_else(|| recording(event)).or_else(|| audit(event)).or_else(|| family.words(event));
        is_typed(event.payload.json()).then(own).flatten().unwrap_or_else(|| {
            let summary = self.summarize_object(family, family.object(event), &event.key);
            Words::new(&event.key, joined([&verb(family, event), &summary]), Tone::Plain)
        })
    }

    /// A few words on an object of `family`. A producer may send objects in another's style, so if its own
    /// family has no words for it, the others are asked.
    pub(crate) fn summarize_object(&self, family: &dyn Family, object: Json<'_>, key: &str) -> String {
        if !is_typed(object) {
            return summary_or_json(None, object);
        }
        let mut others = self.iter().filter(|other| other.name() != family.name());
        let summary = family.summarize_object(object, key);
        summary_or_json(summary.or_else(|| others.find_map(|other| other.summarize_object(object, key))), object)
    }

    /// The batch as the timeline shows it.
    pub(crate) fn timeline_entry(&self, Batch { position, source, index, time, actor, events, .. }: Batch) -> Entry {
        let omitted = events.len().saturating_sub(MAX_TIMELINE_EVENTS);
        let events = events.into_iter().take(MAX_TIMELINE_EVENTS).map(|event| self.timeline_event(event)).collect();
        Entry { position, source, index, time, actor, events, omitted }
    }

    fn timeline_event(&self, event: Event) -> EntryEvent {
        let family = self.of(&event);
        let object_topic = family.topic(&event).to_owned();
        let object_group = family.group(&event).into_owned();
        let words = self.words(&event);
        let key = family.key(&event).to_owned();
        let namespace = family.namespace(&event).to_owned();
        let Event { topic, kind, .. } = event;
        EntryEvent { topic, r#type: kind, key, namespace, object_topic, object_group, family: family.name(), words }
    }
}

/// The events of alerts, of reads and of erasures.
fn audit(event: &Event) -> Option<Words> {
    let text = |field| event.payload.json().get(field).and_then(Json::as_str);
    let (words, tone) = match (&*event.topic, &*event.kind) {
        (notices::ALERT, notices::FIRING) => {
            let details = event.payload.json().get("Details").and_then(|details| details.get("Text")?.as_str());
            (format!("fires: {}", joined([&text("Summary")?, &details.unwrap_or_default()])), Tone::Bad)
        }
        (notices::ALERT, notices::RESOLVED) => (format!("is resolved: {}", text("Summary")?), Tone::Good),
        (notices::ERASURE, notices::ERASED) => (format!("erased payloads: {}", text("Reason")?), Tone::Plain),
        (notices::ACCESS, _) => {
            let [status, count] = ["Status", "Count"].map(|field| event.payload.json().get(field).map(Json::text));
            let times = if count? == "1" { String::new() } else { format!(", {} times", count?) };
            let request = format!("{} {}?{}", text("Method")?, text("Path")?, text("Query")?);
            let words = format!("{} from {}: {}{times}", request.trim_end_matches('?'), text("Address")?, status?);
            return Some(Words::new(
                &text("Name").filter(|name| !name.is_empty()).unwrap_or(event.key.as_str().into()),
                words,
                Tone::Plain,
            ));
        }
        _ => return None,
    };
    Some(Words::new(&event.key, words, tone))
}

/// Whether a family may be asked for words on the value, for which it reads the value into structs.
fn is_typed(value: Json<'_>) -> bool {
    value.too_large_to_type().is_none()
}

/// The start of the summary, or without one, the start of the object's JSON.
pub fn summary_or_json(summary: Option<String>, object: Json<'_>) -> String {
    let json = if object.kind() == Kind::Null { "" } else { object.text() };
    shorten(summary.as_deref().unwrap_or(json), SUMMARY_CHARACTERS).into_owned()
}

/// Joins the parts that are not empty with commas.
pub fn joined<const N: usize>(parts: [&str; N]) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// A number with its noun: "1 node", "2 nodes".
pub fn counted(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The event's type in lower-case words, without its topic: `NodePoolUpserted` is "upserted".
pub fn verb(family: &dyn Family, event: &Event) -> String {
    let own = event.kind.strip_prefix(family.topic(event)).filter(|rest| rest.starts_with(char::is_uppercase));
    let mut words = String::new();
    let mut is_inside = false;
    for letter in own.unwrap_or(&event.kind).chars() {
        words.extend((is_inside && letter.is_uppercase()).then_some(' '));
        words.extend(letter.to_lowercase());
        is_inside = letter.is_lowercase();
    }
    words
}

/// Words for annals's own notice that a recording may be incomplete. Returns `None` for any other event.
fn gap(event: &Event) -> Option<Words> {
    let Gap { from_index, to_index, reason, .. } =
        (event.topic == notices::SOURCE).then(|| event.payload.parse().ok())??;
    let what = match (event.kind.as_str(), to_index) {
        (notices::SOURCE_RESET, _) => "the cluster's numbering has started again".to_owned(),
        (notices::FRAME_LOST, _) => format!("a frame at index {from_index} is lost"),
        (notices::POSSIBLE_GAP, Some(last)) if last > from_index => {
            format!("events may be missing from index {from_index} to {last}")
        }
        (notices::POSSIBLE_GAP, _) => "events may be missing here".to_owned(),
        _ => return None,
    };
    Some(Words::new(&event.key, joined([&what, &reason]), Tone::Gap))
}

/// Words for annals's own notices on the recording of one kind. Returns `None` for any other event.
fn recording(event: &Event) -> Option<Words> {
    let (text, tone) = match (event.topic == notices::RECORDING).then_some(event.kind.as_str())? {
        notices::RECORDING_STARTED => ("this kind is recorded from here on".to_owned(), Tone::Plain),
        notices::RECORDING_COMPLETE => {
            ("the recorded objects of this kind are now the cluster's".to_owned(), Tone::Plain)
        }
        notices::RECORDING_RESUMED => {
            let Resumed { since } = event.payload.parse().ok()?;
            (
                format!("recording resumed, and the next changes may date back to {}", time::utc_seconds(since)),
                Tone::Plain,
            )
        }
        notices::RECORDING_NARROWED => ("this kind is recorded in fewer namespaces from here on".to_owned(), Tone::Gap),
        notices::RECORDING_ENDED => {
            ("this kind is no longer recorded, so later changes to its objects are not known".to_owned(), Tone::Gap)
        }
        _ => return None,
    };
    Some(Words::new(&event.key, text, tone))
}
