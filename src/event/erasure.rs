//! Erased payloads, and the events that account for them. `docs/reference/format.md` specifies both.
//!
//! A batch's hash covers only the digest of each payload, so it holds when that digest takes the payload's place.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::hash::Hash;
use super::{Event, notices, source};
use crate::error::Result;
use crate::json::payload::Payload;

/// What stands around the digest where a payload is stored. No payload has such spaces, nor does `jsonb` print them.
pub const STAND_IN: [&str; 2] = [r#"{ "Erased":""#, r#"" }"#];

/// A position, and an event's place in that batch.
pub type Place = (u64, u32);

/// The payload of an `Erased`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Erasure {
    pub reason: String,
    /// The parameters that chose the events, without the values of `filter` and `q`.
    pub query: String,
    /// In order.
    pub events: Vec<Place>,
}

impl Erasure {
    /// Only the server writes such a batch.
    pub fn of(batch: &Batch) -> Option<Self> {
        notice(batch, notices::ERASED)?.payload.parse().ok()
    }
}

/// Whether the batch says that an erasure has reached every stored copy.
pub fn ends_erasure(batch: &Batch) -> bool {
    notice(batch, notices::ERASURE_FINISHED).is_some()
}

fn notice<'a>(batch: &'a Batch, kind: &str) -> Option<&'a Event> {
    let first = batch.events.first().filter(|_| batch.system && batch.source == source::ANNALS);
    first.filter(|event| event.topic == notices::ERASURE && event.kind == kind)
}

impl Event {
    /// What the batch's hash covers of the payload.
    pub(crate) fn payload_digest(&self) -> Hash {
        self.erased.unwrap_or_else(|| Hash::of(self.payload.as_str().as_bytes()))
    }

    pub(crate) fn erase(&mut self) {
        self.erased = Some(self.payload_digest());
        self.payload = Payload::default();
    }

    /// The payload as tables and files hold it.
    pub(crate) fn stored_payload(&self) -> Cow<'_, str> {
        let [start, end] = STAND_IN;
        self.erased.map_or(self.payload.as_str().into(), |digest| format!("{start}{digest}{end}").into())
    }

    /// The reverse of [`stored_payload`](Self::stored_payload). `parse` reads one that is not erased.
    pub(crate) fn with_stored_payload(self, text: String, parse: fn(String) -> Result<Payload>) -> Result<Self> {
        let [start, end] = STAND_IN;
        match text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)?.parse().ok()) {
            None => Ok(self.with_payload(parse(text)?)),
            erased => Ok(Self { erased, payload: Payload::default(), ..self }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_payload_is_stored_as_an_erased_one_is() {
        let read =
            |text: &str| Event::new("T", "", "").with_stored_payload(text.to_owned(), Payload::from_stored).unwrap();
        let mut event = read("1");
        event.erase();
        let stored = event.stored_payload();
        assert_eq!(stored, r#"{ "Erased":"6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b" }"#);
        assert_eq!((read(&stored), event.payload_digest()), (event.clone(), read("1").payload_digest()));
        assert_eq!(read(stored.parse::<Payload>().unwrap().as_str()).erased, None);
    }
}
