//! All that the clients sent and were told, and the checker that holds it against the log.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::hash::{DefaultHasher, Hash as _, Hasher};

use annals::{Batch, Event, Hash};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// Promise 1.
    Lost,
    StoredTwice,
    StoredInPart,
    StoredThoughRefused,
    OutOfOrder,
    /// Promise 2.
    HoleSeen,
    /// Promises 3 and 6: with no loss to report, a tail skipped, repeated, changed or reordered a frame, or failed.
    TailDiffers,
    /// Promise 4.
    Altered,
    /// Promise 5.
    StateApartFromEvent,
    /// Promise 7.
    ChainBroken,

    /// A request got a status that no fault explains.
    WrongAnswer,

    TokenRefused,
    RevocationLost,
    RevokedTokenWrote,
    /// Its tail was sent an event from after the revocation.
    RevokedTokenRead,
    TokenApartFromEvent,

    /// The log lacks, repeats or reorders a frame of the cluster.
    RecordingDiffers,
    NeedlessGap,

    /// A consumer's page is no unbroken run of the log's matches.
    PageDiffers,
    ConsumerSkipped,
    AcknowledgementLost,
    WebhookDiffers,
    SinkSkipped,
    /// A frame came under two ids, or an id with other frames.
    WebhookIdDiffers,

    StateDiffers,
    ViewDiffers,
    SetAside,

    /// A file does not start where the one before ends, or does not end in a batch of the log.
    ArchiveBroken,
    PrunedUnarchived,
    FloorApartFromEvent,
    FileMissing,
    FileLeftOver,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// With the position of its last frame, if the answer gives one.
    Acknowledged(Option<u64>),
    /// The server said that nothing was stored.
    Refused,
    Unknown,
}

/// One that is acknowledged again is noted again.
#[derive(Clone)]
pub struct Request {
    /// The key of each event, which no other has, and its payload if the client chose that.
    pub events: Vec<(String, Option<String>)>,
    /// The highest position that anybody had been told of when it was first sent.
    pub sent_after: u64,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub position: u64,
    hash: Hash,
    events: u64,
}

impl Delivery {
    /// What a tail of this topic, or of all, gets of a batch.
    pub fn of(batch: &Batch, topic: Option<&str>) -> Option<Self> {
        let events: Vec<&Event> =
            batch.events.iter().filter(|event| topic.is_none_or(|it| it == event.topic)).collect();
        let mut hasher = DefaultHasher::new();
        events.iter().for_each(|event| (&event.key, event.payload.as_str()).hash(&mut hasher));
        (!events.is_empty()).then(|| Self { position: batch.position, hash: batch.hash, events: hasher.finish() })
    }
}

#[derive(Clone)]
pub struct Tail {
    pub topic: Option<&'static str>,
    pub deliveries: Vec<Delivery>,
    pub failure: Option<annals::Error>,
}

#[derive(Clone)]
pub struct History {
    pub requests: Vec<Request>,
    pub tails: Vec<Tail>,
    /// The highest positions of the queries in SQL that missed a lower one.
    pub holes_seen: Vec<u64>,
    /// At the end.
    pub log: Vec<Batch>,
    /// The names of the ConfigMaps at the end.
    pub state: BTreeSet<String>,
}

pub type Finding = (Violation, String);

/// The events of a topic, each with its batch.
pub fn events_of<'a>(log: &'a [Batch], topic: &'a str) -> impl Iterator<Item = (&'a Batch, &'a Event)> {
    let events = log.iter().flat_map(|batch| batch.events.iter().map(move |event| (batch, event)));
    events.filter(move |(_, event)| event.topic == topic)
}

impl History {
    pub fn violations(&self) -> Vec<Finding> {
        let mut stored = HashMap::<&str, Vec<(u64, &Event)>>::new();
        for batch in &self.log {
            batch.events.iter().for_each(|event| stored.entry(&event.key).or_default().push((batch.position, event)));
        }
        let requests = self.requests.iter().filter_map(|request| {
            let copies = request.events.iter().map(|(key, _)| stored.get(&**key).map_or(&[][..], Vec::as_slice));
            Some((request.violation(&Vec::from_iter(copies))?, format!("{}, {:?}", request.events[0].0, request.fate)))
        });
        let holes = self.holes_seen.iter().map(|position| (Violation::HoleSeen, format!("below {position}")));
        let tails = self.tails.iter().filter_map(|tail| Some((Violation::TailDiffers, tail.difference(&self.log)?)));
        requests.chain(holes).chain(tails).chain(self.state_apart()).chain(self.broken_links()).collect()
    }

    fn state_apart(&self) -> Vec<Finding> {
        let is_config_map =
            |event: &Event| event.filter_keys.iter().flatten().next().is_some_and(|it| it == "ConfigMap");
        let events = events_of(&self.log, "Resource").filter(|(_, event)| is_config_map(event));
        let logged: BTreeSet<_> = events.map(|(_, event)| event.key.clone()).collect();
        logged.symmetric_difference(&self.state).map(|name| (Violation::StateApartFromEvent, name.clone())).collect()
    }

    fn broken_links(&self) -> impl Iterator<Item = Finding> {
        let before =
            [(0, Hash::default())].into_iter().chain(self.log.iter().map(|batch| (batch.position, batch.hash)));
        (self.log.iter().zip(before))
            .filter(|(batch, before)| (batch.position - 1, batch.prev_hash) != *before || !batch.is_intact())
            .map(|(batch, _)| (Violation::ChainBroken, format!("at {}", batch.position)))
    }
}

impl Request {
    /// `copies` says where the log has each of its events.
    fn violation(&self, copies: &[&[(u64, &Event)]]) -> Option<Violation> {
        let found: Vec<_> = copies.iter().copied().flatten().collect();
        let (Some((first, _)), Some((last, _))) = (found.first(), found.last()) else {
            return matches!(self.fate, Fate::Acknowledged(_)).then_some(Violation::Lost);
        };
        let is_altered = |((_, event), (_, sent)): (&&(u64, &Event), &(String, Option<String>))| {
            sent.as_ref().is_some_and(|sent| sent != event.payload.as_str())
        };
        Some(match self.fate {
            _ if copies.iter().any(|copies| copies.len() > 1) => Violation::StoredTwice,
            _ if found.len() < self.events.len() => Violation::StoredInPart,
            Fate::Refused => Violation::StoredThoughRefused,
            Fate::Acknowledged(Some(position)) if position != *last => Violation::OutOfOrder,
            _ if *first <= self.sent_after => Violation::OutOfOrder,
            _ if !found.is_sorted_by(|(a, _), (b, _)| a == b || a + 1 == *b) => Violation::OutOfOrder,
            _ if found.iter().zip(&self.events).any(is_altered) => Violation::Altered,
            _ => return None,
        })
    }
}

impl Tail {
    fn difference(&self, log: &[Batch]) -> Option<String> {
        if let Some(failure) = &self.failure {
            return Some(failure.to_string());
        }
        let expected: Vec<_> = log.iter().filter_map(|batch| Delivery::of(batch, self.topic)).collect();
        (0..expected.len().max(self.deliveries.len()))
            .map(|number| (expected.get(number), self.deliveries.get(number)))
            .find(|(expected, got)| expected != got)
            .map(|(expected, got)| format!("expected {expected:?}, got {got:?}"))
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |fate| self.requests.iter().filter(|request| request.fate == fate).count();
        let (all, refused, unknown) = (self.requests.len(), count(Fate::Refused), count(Fate::Unknown));
        write!(f, "{} acknowledgements, {refused} requests refused, {unknown} in doubt. ", all - refused - unknown)?;
        let deliveries: usize = self.tails.iter().map(|tail| tail.deliveries.len()).sum();
        write!(f, "{} batches, and {deliveries} deliveries to {} tails.", self.log.len(), self.tails.len())
    }
}
