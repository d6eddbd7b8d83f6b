//! A request made ready for the writer. Checks and digests happen here, on the caller's time, so
//! that the append lock is held briefly and a bad request never reaches its neighbours.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::sync::OwnedSemaphorePermit;

use super::plan::Known;
use crate::error::{Error, Result};
use crate::event::frame::{Append, CLOUD_EVENT_KEY_PREFIX, Frame, VERSION_KEY_PREFIX};
use crate::event::hash::Hash;
use crate::event::{Event, limits, notices, source};
use crate::json::Tokens;
use crate::json::payload::Payload;
use crate::log::lease::Term;
use crate::log::objects::{Change, OWN_INDEX, ObjectId, Operation};

pub struct Request {
    /// At least one.
    pub(super) frames: Vec<ReadyFrame>,
    pub(super) cas: Option<u64>,
    /// In the first frame's source.
    pub(super) key: Option<Key>,
    /// The lease under which the leader wrote it. Under any other, it is refused.
    pub(super) term: Option<Term>,
    /// Whether it comes from the intake of audit events. No other request may write a companion.
    pub(super) is_audit: bool,
    pub(super) actor: String,
    pub(super) premise: Option<Premise>,
    pub(super) operations: Vec<(ObjectId, Operation)>,
    /// About how many bytes it takes in memory.
    pub(super) size: usize,
    /// Its share of the memory for appends, which it keeps even if its sender goes away.
    _share: Option<OwnedSemaphorePermit>,
}

/// An object's value, on which the right to make a request rests. Under any other value, the request is a conflict.
pub struct Premise {
    pub id: ObjectId,
    pub value: String,
}

/// A name that a sender gave to a request or a frame, and what it sent under that name.
#[derive(Clone)]
pub(super) struct Key {
    pub id: KeyId,
    pub fingerprint: Hash,
}

/// A source, and a key within it.
pub(super) type KeyId = (Arc<str>, String);

#[derive(Clone)]
pub(super) struct ReadyFrame {
    pub source: Arc<str>,
    pub epoch: Option<u32>,
    pub index: Option<u64>,
    pub time: Option<DateTime<Utc>>,
    pub system: bool,
    pub key: Option<Key>,
    pub line: Option<u64>,
    pub digest: Hash,
    /// The other digests under which it may be stored already.
    pub earlier_digests: Vec<Hash>,
    pub events: Vec<ReadyEvent>,
}

#[derive(Clone)]
pub(super) struct ReadyEvent {
    pub event: Event,
    pub payload_digest: Hash,
    pub clean: Option<String>,
    /// As an array literal, since Postgres has no arrays of arrays of different lengths.
    pub filter_keys: Option<String>,
}

/// A request whose frames are still coming.
pub struct RequestBuilder {
    options: Append,
    frames: Vec<ReadyFrame>,
    fingerprint: Hash,
    size: usize,
}

impl RequestBuilder {
    pub fn new(options: Append) -> Self {
        Self { options, frames: Vec::new(), fingerprint: Hash::default(), size: 0 }
    }

    /// Takes a frame that the parser has checked, and that is redacted if it is to be.
    pub fn push(&mut self, frame: Frame) -> Result<()> {
        self.push_or_repeat(frame, Vec::new())
    }

    /// Like [`push`](Self::push). The frame is also a repeat if a batch at its index has one of these digests, which
    /// it would have had under earlier rules.
    pub fn push_or_repeat(&mut self, frame: Frame, earlier_digests: Vec<Hash>) -> Result<()> {
        let Append { source, epoch, cas, idempotency_key, .. } = &self.options;
        let name = source.clone().or(frame.source).unwrap_or_else(|| source::LOCAL.to_owned());
        let frame = Frame { source: Some(name.clone()), epoch: epoch.or(frame.epoch), ..frame };
        let digest = frame.digest();
        if idempotency_key.is_some() {
            self.fingerprint = frame.fingerprint(self.fingerprint, digest);
        }
        let source = match self.frames.last() {
            Some(previous) if *previous.source == name => previous.source.clone(),
            Some(_) if cas.is_some() => {
                return Err(Error::invalid("cas needs all frames to be of one source").at_line(frame.line));
            }
            _ => Arc::from(name),
        };
        // The prefixes keep the two kinds of key apart.
        let key = frame.dedupe_key.as_ref().map(|key| Key {
            id: (source.clone(), format!("frame:{key}")),
            fingerprint: match [VERSION_KEY_PREFIX, CLOUD_EVENT_KEY_PREFIX].iter().any(|start| key.starts_with(start)) {
                true => Hash::default(),
                false => frame.fingerprint(Hash::default(), digest),
            },
        });
        let events: Vec<_> = frame.events.into_iter().map(ReadyEvent::new).collect();
        self.size += size_of::<ReadyFrame>() + events.iter().map(ReadyEvent::size).sum::<usize>();
        let Frame { epoch, index, time, system, line, .. } = frame;
        self.frames.push(ReadyFrame { source, epoch, index, time, system, key, line, digest, earlier_digests, events });
        Ok(())
    }

    /// About how many bytes it takes in memory.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn finish(self) -> Result<Request> {
        let Self { options: Append { cas, idempotency_key, .. }, frames, fingerprint, size } = self;
        let first = frames.first().ok_or_else(|| Error::invalid("the body holds no event"))?;
        let key = idempotency_key.map(|key| Key { id: (first.source.clone(), format!("request:{key}")), fingerprint });
        Ok(Request {
            frames,
            cas,
            key,
            term: None,
            is_audit: false,
            actor: String::new(),
            premise: None,
            operations: Vec::new(),
            size,
            _share: None,
        })
    }
}

impl Request {
    pub fn from_append(mut append: Append) -> Result<Self> {
        let (frames, mut request) = (std::mem::take(&mut append.frames), RequestBuilder::new(append));
        frames.into_iter().try_for_each(|frame| request.push(frame))?;
        request.finish()
    }

    pub fn from_change(Change { actor, events, operations }: Change, source: &str, term: Option<Term>) -> Result<Self> {
        if events.is_empty() {
            return Err(Error::internal("a change needs an event"));
        }
        let of_events =
            events.iter().flat_map(|event| event.keys().chain([&*event.topic, &event.kind, &event.namespace]));
        let of_objects = operations.iter().flat_map(|(id, _)| [&*id.kind, &id.namespace, &id.name]);
        of_events.chain(of_objects).try_for_each(limits::check_name).map_err(|error| error.about("a name"))?;
        let frame = Frame { system: true, ..Frame::new(events) };
        Ok(Self { actor, operations, term, ..Self::from_append(Append::new([frame]).source(source))? })
    }

    /// What the leader has recorded of a followed source.
    pub fn from_leader(term: Term, append: Append) -> Result<Self> {
        Ok(Self { term: Some(term), ..Self::from_append(append)? })
    }

    /// Frames for the companion of `audited`, which the intake of audit events has made.
    pub fn from_audit(audited: &str, frames: Vec<Frame>) -> Result<Self> {
        Ok(Self { is_audit: true, ..Self::from_append(Append::new(frames).source(source::companion_of(audited)))? })
    }

    /// About how many bytes it takes in memory.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn by(self, actor: String) -> Self {
        Self { actor, ..self }
    }

    pub(super) fn resting_on(self, premise: Option<Premise>) -> Self {
        Self { premise, ..self }
    }

    pub fn holding(self, share: OwnedSemaphorePermit) -> Self {
        Self { _share: Some(share), ..self }
    }

    /// Calls `require` with each frame's source, index and events. An error gets the frame's line.
    pub fn check_rights(
        &self,
        require: impl Fn(&str, Option<u64>, &mut dyn Iterator<Item = &Event>) -> Result<()>,
    ) -> Result<()> {
        self.frames.iter().try_for_each(|ReadyFrame { source, index, events, line, .. }| {
            let mut events = events.iter().map(|ready| &ready.event);
            require(source, *index, &mut events).map_err(|error| error.at_line(*line))
        })
    }

    /// Whether it only adds batches to known sources, so that planning it needs nothing else.
    pub(super) fn is_plain(&self, Known { sources, values, .. }: &Known) -> bool {
        let is_new = |frame: &ReadyFrame| {
            sources.get(&frame.source).is_some_and(|source| {
                frame.epoch.is_none_or(|epoch| epoch == source.last.epoch)
                    && frame.index.is_none_or(|index| index > source.last.index)
            })
        };
        self.term.is_none()
            && self.keys().next().is_none()
            && self.operations.is_empty()
            && self.premise.as_ref().is_none_or(|premise| values.contains_key(&premise.id))
            && self.frames.iter().all(is_new)
    }

    /// The keys of the request and of its frames.
    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.key.iter().chain(self.frames.iter().filter_map(|frame| frame.key.as_ref()))
    }
}

impl ReadyFrame {
    /// The digests of the stored batches that it would repeat.
    pub fn digests(&self) -> impl Iterator<Item = &Hash> {
        std::iter::once(&self.digest).chain(&self.earlier_digests)
    }

    /// The frame of a change, with `index` in the place of [`OWN_INDEX`].
    pub fn stamped(&self, index: u64) -> Self {
        let stamp = |ready: &ReadyEvent| ready.event.clone().with_payload(with_own_index(&ready.event, index));
        let frame = Frame::new(self.events.iter().map(stamp));
        Self { digest: frame.digest(), events: frame.events.into_iter().map(ReadyEvent::new).collect(), ..self.clone() }
    }
}

/// The event's payload with `index` for [`OWN_INDEX`] in each member whose name ends in `Index`. A
/// resource may hold anything, so there only its first such `resourceVersion`, a string, is filled in.
fn with_own_index(event: &Event, index: u64) -> Payload {
    let is_resource = event.topic == notices::RESOURCE;
    let [blank, filled] = [OWN_INDEX, index].map(|number| match is_resource {
        true => Payload::text(&number.to_string()).as_str().to_owned(),
        false => number.to_string(),
    });
    let mut tokens: Vec<&str> = Tokens::new(event.payload.as_str()).collect();
    for at in 2..tokens.len() {
        let name = tokens[at - 2];
        let is_index = if is_resource { name == r#""resourceVersion""# } else { name.ends_with(r#"Index""#) };
        if is_index && tokens[at - 1] == ":" && tokens[at] == blank {
            tokens[at] = &filled;
            if is_resource {
                break;
            }
        }
    }
    Payload::from_stored(tokens.concat()).expect("one number took another's place")
}

impl ReadyEvent {
    fn new(event: Event) -> Self {
        Self {
            payload_digest: event.payload_digest(),
            clean: event.payload.cleaned_for_jsonb(),
            filter_keys: event.filter_keys.as_deref().map(array_literal),
            event,
        }
    }

    pub fn size(&self) -> usize {
        let copies = self.clean.iter().chain(&self.filter_keys).map(String::len);
        size_of::<Self>() - size_of::<Event>() + self.event.size() + copies.sum::<usize>()
    }
}

/// Every element is quoted, so that only quotes and backslashes mean anything inside it.
fn array_literal(texts: &[String]) -> String {
    let quoted: Vec<_> =
        texts.iter().map(|text| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))).collect();
    format!("{{{}}}", quoted.join(","))
}
