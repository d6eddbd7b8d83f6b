//! Turns one JSON object into a frame, and says exactly what is wrong when it cannot.
//!
//! As in Go, names match in any case, and `null` or a zero value stands for a missing field.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::unknown::{self, UnknownKeys};
use crate::error::{Error, Result, excerpt};
use crate::event::frame::Frame;
use crate::event::{Event, limits, source, time};
use crate::json::payload::Payload;
use crate::json::{Json, Kind};

/// An error, and the part of the input that caused it.
pub struct Fault<'a> {
    pub error: Error,
    pub near: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Topic,
    Type,
    Key,
    Namespace,
    FilterKeys,
    Payload,
    Index,
    Source,
    Epoch,
    Time,
    DedupeKey,
}

const FIELDS: [(&str, Field); 11] = [
    ("Topic", Field::Topic),
    ("Type", Field::Type),
    ("Key", Field::Key),
    ("Namespace", Field::Namespace),
    ("FilterKeys", Field::FilterKeys),
    ("Payload", Field::Payload),
    ("Index", Field::Index),
    ("Source", Field::Source),
    ("Epoch", Field::Epoch),
    ("Time", Field::Time),
    ("DedupeKey", Field::DedupeKey),
];
const FRAME_ONLY: [Field; 4] = [Field::Source, Field::Epoch, Field::Time, Field::DedupeKey];

const EVENT_ONLY: [Field; 6] =
    [Field::Topic, Field::Type, Field::Key, Field::Namespace, Field::FilterKeys, Field::Payload];

/// Keys that the server adds to frames. An export holds them; an append cannot set them.
const ADDED: [&str; 7] = ["position", "recordedat", "system", "actor", "prevhash", "hash", "partial"];

fn is_named(name: &str, known: &str) -> bool {
    name.bytes()
        .filter(|byte| !matches!(byte, b'_' | b'-'))
        .map(|byte| byte.to_ascii_lowercase())
        .eq(known.bytes().map(|byte| byte.to_ascii_lowercase()))
}

/// Counts what one request may hold only so much of.
#[derive(Default)]
pub struct Tally {
    events: usize,
    filter_keys: usize,
}

impl Tally {
    pub fn add(&mut self, event: &Event) -> Result<()> {
        self.events += 1;
        self.filter_keys += event.filter_keys.as_ref().map_or(0, Vec::len);
        let (limit, what) = match self {
            _ if self.events > limits::REQUEST_EVENTS => (limits::REQUEST_EVENTS, "events"),
            _ if self.filter_keys > limits::REQUEST_FILTER_KEYS => (limits::REQUEST_FILTER_KEYS, "filter keys"),
            _ => return Ok(()),
        };
        Err(Error::too_large(format!("a request holds at most {limit} {what}: send them in several")))
    }
}

/// A frame, a bare event or a heartbeat, with its values still unread.
#[derive(Default)]
pub struct Object<'a> {
    values: [Option<&'a RawValue>; FIELDS.len()],
    events: Option<Vec<Object<'a>>>,
    /// The first few members that are not known.
    unknown: Vec<(Cow<'a, str>, &'a RawValue)>,
    /// The first of the keys that the server adds.
    added: Option<&'static str>,
    is_partial: bool,
    /// Whether `Topic` is spelt as Nomad spells it, and the first field that is not.
    has_nomads_topic: bool,
    respelt: Option<Field>,
}

impl<'a> Object<'a> {
    /// Returns `None` for a heartbeat.
    pub fn into_frame(mut self, left_out: &mut UnknownKeys) -> Result<Option<Frame>, Fault<'a>> {
        if !self.unknown.is_empty() {
            self.leave_out_unknown(left_out);
        }
        for event in self.events.iter_mut().flatten() {
            if event.unknown.extract_if(.., |(name, _)| name == "Erased").count() > 0 {
                left_out.note("Erased", "events whose payload was erased are stored without the mark");
            }
        }
        if self.is_partial {
            left_out.note(
                "Partial",
                "frames that are marked Partial lack some of their events, and are stored without the mark",
            );
        }
        if let Some(field) = self.respelt.filter(|_| self.has_nomads_topic && left_out.allowed_in_events) {
            let advice = "if a log shipper has added it, remove it, and import into a new source";
            left_out.note(
                &format!("{field:?}"),
                &format!("a key in another spelling is taken as the event's {field:?}: {advice}"),
            );
        }
        let events = match &self.events {
            None if self.is_heartbeat() => return Ok(None),
            None => vec![self.event()?],
            Some(events) => self.inner_events(events)?,
        };
        let go_zero_time = |time: &chrono::DateTime<chrono::Utc>| time.timestamp() == -62_135_596_800;
        Ok(Some(Frame {
            events,
            index: self.read(Field::Index, |raw| whole_number(raw, 0..=limits::INDEX))?.filter(|n| *n > 0),
            epoch: self.read(Field::Epoch, |raw| whole_number(raw, 0..=limits::EPOCH))?.filter(|n| *n > 0),
            source: self.read_text(Field::Source, source::parse_name)?,
            time: self.read_text(Field::Time, time::parse)?.filter(|time| !go_zero_time(time)),
            dedupe_key: self.read_text(Field::DedupeKey, |key| Ok(key.to_owned()))?,
            system: false,
            line: None,
        }))
    }

    /// Drops the unknown members where that is allowed. Any that stay are refused.
    fn leave_out_unknown(&mut self, left_out: &mut UnknownKeys) {
        let names = || self.unknown.iter().map(|(name, _)| name);
        // Without a payload, or with a misspelt field, the event's own content would be lost.
        let is_whole_event = || self.has(Field::Payload) && names().all(|name| self.meant_by(name).is_none());
        // A shipper adds its keys to heartbeats too.
        let is_heartbeat = || self.values.iter().all(Option::is_none) && names().all(|name| left_out.has(name));
        if self.events.is_some() || left_out.allowed_in_events && (is_whole_event() || is_heartbeat()) {
            for (name, _) in self.unknown.iter().filter(|(_, value)| value.get() != "null") {
                left_out.add(name, self.meant_by(name));
            }
            self.unknown.clear();
        }
    }

    fn has(&self, field: Field) -> bool {
        self.values[field as usize].is_some()
    }

    /// The missing field that an unknown name is close to.
    fn meant_by(&self, name: &str) -> Option<&'static str> {
        let fits = |field: &Field| self.events.is_none() || !EVENT_ONLY.contains(field);
        let missing = FIELDS.iter().filter(|(_, field)| !self.has(*field) && fits(field)).map(|(known, _)| *known);
        let events = Some("Events").filter(|_| self.events.is_none() && !self.has(Field::Topic));
        missing.chain(events).find(|known| unknown::is_close(name, known))
    }

    /// `{}`, or a heartbeat or the last line of a stream with `progress=true`.
    fn is_heartbeat(&self) -> bool {
        let is_empty = self.values.iter().all(Option::is_none);
        is_empty && self.unknown.first().is_none_or(|(name, _)| name == "End" && self.added == Some("position"))
    }

    fn inner_events(&self, objects: &[Self]) -> Result<Vec<Event>, Fault<'a>> {
        self.refuse(&EVENT_ONLY, "belongs to an event, inside Events")?;
        if objects.is_empty() {
            return Err(self.fault(Error::invalid("Events: must hold at least one event")));
        }
        let (mut events, mut tally) = (Vec::with_capacity(objects.len()), Tally::default());
        for (number, object) in objects.iter().enumerate() {
            let inside =
                |fault: Fault<'a>| Fault { error: fault.error.inside(format_args!("Events[{number}]")), ..fault };
            let event = object.inner_event().map_err(inside)?;
            tally.add(&event).map_err(|error| object.fault(error))?;
            events.push(event);
        }
        Ok(events)
    }

    fn inner_event(&self) -> Result<Event, Fault<'a>> {
        if let Some(name) = self.events.as_ref().map(|_| "events").or(self.added) {
            return Err(self.fault(not_a_field(name)));
        }
        self.refuse(&FRAME_ONLY, "belongs to the frame, beside Events")?;
        self.event()
    }

    fn refuse(&self, fields: &[Field], why: &str) -> Result<(), Fault<'a>> {
        fields.iter().try_for_each(|field| self.read(*field, |_| Err::<(), _>(Error::invalid(why))).map(drop))
    }

    fn event(&self) -> Result<Event, Fault<'a>> {
        let text = |field| self.read(field, |raw| name(Json::new(raw))).map(Option::unwrap_or_default);
        let topic = text(Field::Topic)?;
        if topic.is_empty() {
            let hint = self.unknown.iter().find_map(|(name, _)| {
                let meant = self.meant_by(name).filter(|meant| ["Topic", "Events"].contains(meant))?;
                Some(format!(": is {} meant to be {meant}?", excerpt(name)))
            });
            return Err(self.fault(Error::invalid(format!("Topic: is required{}", hint.unwrap_or_default()))));
        }
        let misspelt = self.unknown.iter().find(|(name, _)| self.meant_by(name).is_some());
        if let Some((unknown, raw)) = misspelt.or(self.unknown.first()) {
            return Err(Fault { error: not_a_field(unknown), near: Some(raw.get()) });
        }
        Ok(Event {
            topic,
            kind: text(Field::Type)?,
            key: text(Field::Key)?,
            namespace: text(Field::Namespace)?,
            filter_keys: self.read(Field::FilterKeys, |raw| filter_keys(Json::new(raw)))?,
            index: 0,
            payload: self.read(Field::Payload, Payload::from_raw)?.unwrap_or_default(),
            erased: None,
        })
    }

    fn read<T>(&self, field: Field, read: impl FnOnce(&'a RawValue) -> Result<T>) -> Result<Option<T>, Fault<'a>> {
        let Some(raw) = self.values[field as usize].filter(|raw| raw.get() != "null") else {
            return Ok(None);
        };
        read(raw)
            .map(Some)
            .map_err(|error| Fault { error: error.about(format_args!("{field:?}")), near: Some(raw.get()) })
    }

    /// Reads a string that is not empty.
    fn read_text<T>(&self, field: Field, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>, Fault<'a>> {
        let read =
            |raw| Some(name(Json::new(raw))?).filter(|text| !text.is_empty()).map(|text| read(&text)).transpose();
        self.read(field, read).map(Option::flatten)
    }

    fn first_value(&self) -> Option<&'a RawValue> {
        self.values.iter().flatten().next().copied().or(self.unknown.first().map(|(_, raw)| *raw))
    }

    fn fault(&self, error: Error) -> Fault<'a> {
        Fault { error, near: self.first_value().map(RawValue::get) }
    }
}

/// To drop the field in silence would lose what the producer meant to record.
fn not_a_field(name: &str) -> Error {
    let fields = "Topic, Type, Key, Namespace, FilterKeys, Index, Payload";
    Error::invalid(format!("{}: is not a field of an event ({fields}): put your own in Payload", excerpt(name)))
}

fn name(value: Json<'_>) -> Result<String> {
    if value.kind() != Kind::String {
        return Err(wrong_kind("a string", value));
    }
    let text: String =
        serde_json::from_str(value.text()).map_err(|_| Error::invalid("must not contain a lone surrogate"))?;
    limits::check_name(&text)?;
    Ok(text)
}

fn whole_number<T: FromStr + PartialOrd + fmt::Display>(raw: &RawValue, range: RangeInclusive<T>) -> Result<T> {
    let value = Json::new(raw);
    if value.kind() != Kind::Number {
        return Err(wrong_kind("a number", value));
    }
    // Data frames turn a column of numbers into floats when one is missing.
    limits::whole_number(value.text().strip_suffix(".0").unwrap_or(value.text()), range)
}

fn filter_keys(value: Json<'_>) -> Result<Vec<String>> {
    if value.kind() != Kind::Array {
        return Err(wrong_kind("an array of strings", value));
    }
    if value.elements().nth(limits::FILTER_KEYS).is_some() {
        return Err(Error::invalid(format!("holds more than the limit of {} keys", limits::FILTER_KEYS)));
    }
    value
        .elements()
        .enumerate()
        .map(|(number, key)| name(key).map_err(|error| error.about(format_args!("key {number}"))))
        .collect()
}

fn wrong_kind(expected: &str, value: Json<'_>) -> Error {
    let found = match value.kind() {
        Kind::Object => "an object",
        Kind::Array => "an array",
        Kind::String => "a string",
        Kind::Number if value.text().len() > 24 => "a number",
        Kind::Number | Kind::Bool | Kind::Null => value.text(),
    };
    Error::invalid(format!("must be {expected}, not {found}"))
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("each of Events to be an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some(Name(name)) = map.next_key()? {
            let repeated = if let Some((known, field)) = FIELDS.iter().find(|(known, _)| is_named(&name, known)) {
                match name == *known {
                    true => self.has_nomads_topic |= *field == Field::Topic,
                    false => _ = self.respelt.get_or_insert(*field),
                }
                self.values[*field as usize].replace(map.next_value()?).is_some()
            } else if is_named(&name, "events") {
                let events = map.next_value::<Option<Events<'de>>>()?.unwrap_or_default();
                self.events.replace(events.0).is_some()
            } else {
                let value: &RawValue = map.next_value()?;
                self.is_partial |= name == "Partial" && value.get() == "true";
                match ADDED.into_iter().find(|added| is_named(&name, added)) {
                    Some(added) => _ = self.added.get_or_insert(added),
                    None if self.unknown.len() < unknown::MAX_KEYS => self.unknown.push((name, value)),
                    None => {}
                }
                continue;
            };
            if repeated {
                return Err(de::Error::custom(format_args!("{}: is given twice", excerpt(&name))));
            }
        }
        Ok(self)
    }
}

/// Keeps one event more than the limit, so that memory is bounded and the excess still shows.
#[derive(Default)]
struct Events<'a>(Vec<Object<'a>>);

impl<'de> Deserialize<'de> for Events<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Events<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Events to be an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut events: A) -> Result<Self, A::Error> {
        while let Some(mut event) = events.next_element::<Object<'de>>()? {
            // One is enough to refuse it.
            event.unknown.truncate(1);
            event.unknown.shrink_to_fit();
            self.0.push(event);
            if self.0.len() > limits::REQUEST_EVENTS {
                return IgnoredAny.visit_seq(events).map(|_| self);
            }
        }
        Ok(self)
    }
}
