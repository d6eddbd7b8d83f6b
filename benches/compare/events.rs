//! The events that every contender is given.

use std::cell::Cell;
use std::fmt;

use annals::Event;

use crate::support::{CAPTURE, gunzip};

/// A list of events, round and round, each time under a new key so that the indexes grow.
pub struct Events {
    pub is_nomads: bool,
    samples: Vec<Sample>,
    taken: Cell<usize>,
}

pub struct Sample {
    pub event: Event,
    /// Whether it was the first of its frame.
    pub opens_frame: bool,
    /// Its JSON after the key.
    rest: String,
}

/// Displays as the event's JSON.
pub struct Fresh<'a> {
    pub key: String,
    pub sample: &'a Sample,
}

impl Events {
    /// Those of the capture, but for the few that `jsonb` cannot store.
    pub fn nomad() -> Self {
        #[derive(serde::Deserialize)]
        struct Frame {
            #[serde(rename = "Events", default)]
            events: Vec<Event>,
        }
        let text = gunzip(CAPTURE);
        let samples = text.lines().flat_map(|line| {
            let events = serde_json::from_str::<Frame>(line).unwrap().events.into_iter();
            let storable = events.filter(|event| !event.payload.as_str().contains("\\u0000"));
            storable.enumerate().map(|(number, event)| Sample::new(event, number == 0))
        });
        Self { is_nomads: true, samples: samples.collect(), taken: Cell::new(0) }
    }

    /// 200 bytes each.
    pub fn small() -> Self {
        let samples = (100..1000).map(|number| {
            let payload = format!(r#"{{"Order":{number},"State":"accepted","Items":3,"Note":"by the door"}}"#);
            let event = Event::new("Order", "Placed", "").with_namespace("default");
            Sample::new(event.with_payload(payload.parse().unwrap()), true)
        });
        Self { is_nomads: false, samples: samples.collect(), taken: Cell::new(0) }
    }

    pub fn next(&self) -> Fresh<'_> {
        let sample = &self.samples[self.taken.replace(self.taken.get() + 1) % self.samples.len()];
        Fresh { key: uuid::Uuid::from_u128(fastrand::u128(..)).to_string(), sample }
    }

    pub fn take(&self, count: usize) -> Vec<Fresh<'_>> {
        self.taken.set(0);
        std::iter::repeat_with(|| self.next()).take(count).collect()
    }
}

impl fmt::Display for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.take(self.samples.len()).iter().map(|it| it.to_string().len()).sum::<usize>();
        write!(f, "{} events of {} bytes", if self.is_nomads { "Nomad" } else { "small" }, bytes / self.samples.len())
    }
}

impl Sample {
    fn new(event: Event, opens_frame: bool) -> Self {
        let json = serde_json::json!({
            "Topic": event.topic, "Type": event.kind, "Namespace": event.namespace, "FilterKeys": event.filter_keys,
        });
        let rest = format!("\"Payload\":{},{}", event.payload.as_str(), &json.to_string()[1..]);
        Self { event, opens_frame, rest }
    }
}

impl Fresh<'_> {
    pub fn length(&self) -> usize {
        r#"{"Key":"","#.len() + self.key.len() + self.sample.rest.len()
    }
}

impl fmt::Display for Fresh<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"{{"Key":"{}",{}"#, self.key, self.sample.rest)
    }
}
