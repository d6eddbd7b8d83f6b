//! What a producer sends: frames, and the options of the request that carries them.

use chrono::{DateTime, Utc};
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use super::hash::{Hash, Hasher};
use super::{Event, time};
use crate::json::canonical;
use crate::json::payload::Payload;

/// A dedupe key that starts so names one version of an object. Kubernetes shows a version in several
/// forms, so whatever comes under that key again is a duplicate, and no conflict.
pub const VERSION_KEY_PREFIX: &str = "kubernetes:";
/// The same holds for a CloudEvent's source and id.
pub const CLOUD_EVENT_KEY_PREFIX: &str = "cloudevents:";

/// A batch that is yet to be stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Frame {
    /// The source's own number. Without it, the source's last index plus one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 9007199254740992_u64)]
    pub index: Option<u64>,
    /// At least one event.
    #[schema(min_items = 1)]
    #[serde(serialize_with = "serialize_tersely")]
    pub events: Vec<Event>,
    /// Without it, `local`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Without it, the source's current epoch. A higher one starts a new numbering.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u32>,
    /// When it happened. Without it, when it is recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<DateTime<Utc>>,
    /// A later frame with the same key, in the same source, is a duplicate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedupe_key: Option<String>,
    /// Whether the server wrote it. No parser sets this.
    #[serde(skip)]
    pub(crate) system: bool,
    /// Where the frame starts in its input, for messages.
    #[serde(skip)]
    pub(crate) line: Option<u64>,
}

impl Frame {
    /// A frame that the server numbers and dates.
    pub fn new(events: impl IntoIterator<Item = Event>) -> Self {
        Self { events: events.into_iter().collect(), ..Self::default() }
    }

    /// Sets the index.
    pub fn with_index(self, index: u64) -> Self {
        Self { index: Some(index), ..self }
    }

    /// Sets the time.
    pub fn with_time(self, time: DateTime<Utc>) -> Self {
        Self { time: Some(time), ..self }
    }

    /// A digest that is the same for frames whose events are equal as JSON, in any order: Nomad
    /// orders both events and map keys differently from one read to the next. It is stored.
    pub(crate) fn digest(&self) -> Hash {
        let mut buffer = Vec::with_capacity(self.events.first().map_or(0, |event| 2 * event.size()));
        let mut digests: Vec<Hash> = (self.events.iter())
            .map(|event| {
                buffer.clear();
                let names = [&event.topic, &event.kind, &event.namespace].map(String::as_str);
                for name in names.into_iter().chain(event.keys()) {
                    canonical::write_string(name.as_bytes(), &mut buffer);
                }
                buffer.push(b'=');
                canonical::write(event.payload.as_str(), &mut buffer);
                Hash::of(&buffer)
            })
            .collect();
        digests.sort_unstable();
        Hash::of(&digests.iter().flat_map(Hash::as_bytes).copied().collect::<Vec<_>>())
    }

    /// Extends the fingerprint of a run of frames by this one, whose [`digest`](Self::digest) is
    /// given. Fingerprints are stored.
    pub(crate) fn fingerprint(&self, previous: Hash, digest: Hash) -> Hash {
        let mut hasher = Hasher::after(previous);
        hasher.field(self.source.as_deref().unwrap_or_default());
        hasher.number(self.epoch.unwrap_or(0).into()).number(self.index.unwrap_or(0));
        hasher.field(self.time.map(time::format).unwrap_or_default()).field(digest.as_bytes());
        hasher.finish()
    }
}

/// Leaves out what the server fills in, so that a batch near the size limit can be sent again.
fn serialize_tersely<S: Serializer>(events: &[Event], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Terse<'a> {
        topic: &'a str,
        #[serde(rename = "Type", skip_serializing_if = "str::is_empty")]
        kind: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        key: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        namespace: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        filter_keys: Option<&'a [String]>,
        #[serde(skip_serializing_if = "Option::is_none")]
        payload: Option<&'a Payload>,
    }
    serializer.collect_seq(events.iter().map(
        |Event { topic, kind, key, namespace, filter_keys, payload, index: _, erased: _ }| {
            let payload = Some(payload).filter(|payload| payload.as_str() != "null");
            Terse { topic, kind, key, namespace, filter_keys: filter_keys.as_deref(), payload }
        },
    ))
}

impl From<Event> for Frame {
    fn from(event: Event) -> Self {
        Self::new([event])
    }
}

/// A request to append frames. It is stored whole or not at all.
#[derive(Clone, Debug, Default)]
pub struct Append {
    pub(crate) frames: Vec<Frame>,
    pub(crate) source: Option<String>,
    pub(crate) epoch: Option<u32>,
    pub(crate) cas: Option<u64>,
    pub(crate) idempotency_key: Option<String>,
    pub(crate) redact: bool,
    /// Has the server give each event the namespace that its family finds in the payload.
    pub(crate) fill_namespaces: bool,
}

impl Append {
    /// A request for these frames, or for one frame per event.
    pub fn new(frames: impl IntoIterator<Item = impl Into<Frame>>) -> Self {
        Self { frames: frames.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Puts every frame in this source, whatever the frame says.
    pub fn source(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Puts every frame in this epoch, whatever the frame says.
    pub fn epoch(self, epoch: u32) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    /// Fails with a conflict unless the source's last index is `index`.
    pub fn cas(self, index: u64) -> Self {
        Self { cas: Some(index), ..self }
    }

    /// Has the server replace the secrets in Nomad's payloads, as it does for the clusters it follows.
    pub fn redact(self) -> Self {
        Self { redact: true, ..self }
    }

    /// Makes the request safe to repeat: a retry with this key gets the first answer.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }
}

/// What reading a file of frames yields.
pub enum Item {
    Frame(Frame),
    /// An event of Kubernetes's audit log, of any depth, and the line on which it starts.
    Audit(Payload, u64),
    /// Says that the file may be incomplete.
    Warning(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(key: &str, payload: &str) -> Event {
        Event::new("Job", "JobRegistered", key).with_payload(payload.parse().unwrap())
    }

    #[test]
    fn the_digest_ignores_order_but_not_content() {
        let digest = |events: &[Event]| Frame::new(events.to_vec()).digest();
        let (a, b) = (event("a", r#"{"x":1,"y":2}"#), event("b", "null"));
        let both = digest(&[a.clone(), b.clone()]);
        assert_eq!(both, digest(&[b.clone(), event("a", r#"{"y":2,"x":1}"#)]));
        assert_ne!(both, digest(&[a.clone(), b.clone(), b.clone()]));
        assert_ne!(both, digest(&[a.with_filter_keys([""]), b]));
    }

    #[test]
    fn stored_digests_never_change() {
        let frame = Frame::from(event("web", r#"{"b":[1.50,true,null],"a":"\u0000é"}"#).with_filter_keys(["k"]));
        assert_eq!(frame.digest().to_string(), "be8b7874425504638c86f3a7e5cf2b1a54ba15ee869bf572e1bd374169e6e571");
        assert_eq!(
            frame.fingerprint(Hash::default(), frame.digest()).to_string(),
            "c5c629fade0ee19b5bac027aa714396557daf57782abad22880b8e365423c886"
        );
    }
}
