//! Events and objects in words, for people. A family says what it can, and the rest is worded here.

use super::family::{Families, Family};
use crate::api::timeline::{Entry, EntryEvent, Tone, Words};
use crate::event::Event;
use crate::event::batch::Batch;
use crate::event::notices::{self, Gap};
use crate::event::text::shorten;
use crate::json::{Json, Kind};

/// The longest summary.
pub const SUMMARY_CHARACTERS: usize = 100;
/// How many events of one batch the timeline shows.
const MAX_TIMELINE_EVENTS: usize = 200;

impl Families {
    /// The event as a sentence.
    pub fn words(&self, event: &Event) -> Words {
        let family = self.of(event);
        let own = || gap(event).or_else(|| family.words(event));
        is_typed(event.payload.json()).then(own).flatten().unwrap_or_else(|| {
            let text = joined([&verb(family, event), &self.summarize_event(event)]);
            Words::new(&event.key, text, Tone::Plain)
        })
    }

    /// A few words on the event, to print after its topic, type and key.
    pub(crate) fn summarize_event(&self, event: &Event) -> String {
        let family = self.of(event);
        if !is_typed(event.payload.json()) {
            return summary_or_json(None, family.object(event));
        }
        family.summarize_event(event).unwrap_or_else(|| self.summarize_object(family, family.object(event), &event.key))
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
        let words = self.words(&event);
        let Event { topic, kind, key, namespace, .. } = event;
        EntryEvent { topic, r#type: kind, key, namespace, object_topic, family: family.name(), words }
    }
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
