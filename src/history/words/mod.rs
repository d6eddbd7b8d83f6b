//! What an event says, for people.

mod fields;

use std::fmt;

use serde::Serialize;
use utoipa::ToSchema;

pub use self::fields::{summarize, summary};
use super::subject::{self, Family};
use crate::event::Event;
use crate::event::notices::{self, Gap};
use crate::event::text::shorten;
use crate::kubernetes::object::Object;
use crate::kubernetes::occurrence::Occurrence;
use crate::kubernetes::status::{ComputedStatus, Phase};

const CHARACTERS: usize = 300;

/// A sentence such as "web: task app exited 137".
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Words {
    /// What it is about. It may be empty.
    pub subject: String,
    pub text: String,
    pub tone: Tone,
}

/// How much attention it deserves.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
    /// The recording may be incomplete.
    Gap,
}

impl Words {
    pub fn new(subject: &str, text: impl AsRef<str>, tone: Tone) -> Self {
        let [subject, text] = [subject, text.as_ref()].map(|it| shorten(it, CHARACTERS).into_owned());
        Self { subject, text, tone }
    }

    pub fn of(event: &Event) -> Self {
        let known = match Family::of(event) {
            Family::Plain if event.topic == notices::SOURCE => gap(event),
            Family::Plain => crate::nomad::words::words(event),
            Family::Kubernetes | Family::Resource => in_kubernetes_style(event),
        };
        known.unwrap_or_else(|| Self::new(&event.key, joined([&verb(event), &summary(event)]), Tone::Plain))
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.subject.is_empty() || self.text.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.subject, self.text)
    }
}

/// Those that are not empty.
pub fn joined<const N: usize>(parts: [&str; N]) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// `NodePoolUpserted` of the topic `NodePool` is "upserted".
pub fn verb(event: &Event) -> String {
    let own = event.kind.strip_prefix(subject::topic(event)).filter(|rest| rest.starts_with(char::is_uppercase));
    let (mut words, mut is_inside) = (String::new(), false);
    for letter in own.unwrap_or(&event.kind).chars() {
        words.extend((is_inside && letter.is_uppercase()).then_some(' '));
        words.extend(letter.to_lowercase());
        is_inside = letter.is_lowercase();
    }
    words
}

fn gap(event: &Event) -> Option<Words> {
    let Gap { from_index, to_index, reason, .. } = event.payload.parse().ok()?;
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

fn in_kubernetes_style(event: &Event) -> Option<Words> {
    let (json, kind) = (event.payload.json(), subject::topic(event));
    let object = Object::read(json).ok()?;
    if object.is_event() && !subject::is_deletion(event) {
        let it = Occurrence::read(json);
        let repeats = if it.count() > 1 { format!(" ({} times)", it.count()) } else { String::new() };
        let text = format!("{} {}{repeats}", it.involved_object.kind, joined([&it.reason, &it.message]));
        let tone = if it.r#type == "Warning" { Tone::Warning } else { Tone::Plain };
        return Some(Words::new(&it.involved_object.name, text.trim(), tone));
    }
    let done = format!("{kind} {}", event.kind.to_lowercase());
    let ComputedStatus { status, message, .. } = ComputedStatus::of(&object, chrono::DateTime::UNIX_EPOCH);
    let (state, tone) = match status {
        _ if subject::is_deletion(event) => return Some(Words::new(&event.key, done, Tone::Plain)),
        Phase::Error => (status.to_string(), Tone::Bad),
        Phase::Blocked => (status.to_string(), Tone::Warning),
        Phase::Running => (status.to_string(), Tone::Good),
        Phase::Active | Phase::Unknown => (String::new(), Tone::Plain),
        _ => (if message.is_empty() { status.to_string() } else { String::new() }, Tone::Plain),
    };
    Some(Words::new(&event.key, joined([&done, &state, &message]), tone))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::json::payload::Payload;

    fn allocation(status: &str, events: Value) -> Value {
        json!({"Allocation": {"JobID": "web", "ClientStatus": status, "TaskStates": {"app": {"Events": events}}}})
    }

    #[test]
    fn says_what_happened() {
        let exit = json!({"Type": "Terminated", "Time": 2, "ExitCode": 137});
        let then = |kind| json!({"Type": kind, "Time": 3});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "k"}});
        for (topic, kind, payload, expected) in [
            (
                "Allocation",
                "AllocationUpdated",
                allocation("failed", json!([exit])),
                "web: task app exited 137, allocation failed",
            ),
            (
                "Allocation",
                "AllocationUpdated",
                allocation("pending", json!([exit, then("Restarting")])),
                "web: task app exited 137, restarting",
            ),
            (
                "Allocation",
                "AllocationUpdated",
                allocation("running", json!([exit, then("Started")])),
                "web: task app started",
            ),
            ("Allocation", "Odd", json!({"Allocation": {"TaskStates": 1}}), r#"k: odd, {"TaskStates":1}"#),
            ("Job", "JobRegistered", json!({"Job": {"Version": 2, "Status": "running"}}), "k: version 2 registered"),
            ("NodePool", "NodePoolUpserted", json!(null), "k: upserted"),
            ("Deploy", "RolledBack", json!({"to": 1}), r#"k: rolled back, {"to":1}"#),
            ("Pod", "Deleted", pod, "k: Pod deleted"),
            (
                "Source",
                "PossibleGap",
                json!({"FromIndex": 5, "ToIndex": 9}),
                "k: events may be missing from index 5 to 9",
            ),
        ] {
            let event = Event::new(topic, kind, "k").with_payload(Payload::new(&payload).unwrap());
            assert_eq!(Words::of(&event).to_string(), expected);
        }
    }
}
