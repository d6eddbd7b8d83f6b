//! What a [`Family`](super::family::Family) makes of one event, for the projection [`changes`](super::changes).
//!
//! An object has three parts. Its *intent* is what somebody has asked for, its *state* is what has come of that, and
//! the rest is bookkeeping. A family takes them apart, and the projection compares each with what it was before.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::api::changes::Edit;
use crate::api::incident::ProblemKind;
use crate::api::state::{Name, family_names, qualified};
use crate::api::timeline::Tone;
use crate::event::hash::{Hash, Hasher};
use crate::event::limits::NAME_BYTES;
use crate::event::names::topics;
use crate::json::payload::Payload;

type Time = DateTime<Utc>;

#[derive(Default)]
pub struct Observation {
    pub intent: Option<Intent>,
    pub reports: Vec<Report>,
    pub request: Option<Request>,
    /// Tokens, with their names.
    pub tokens: Vec<(Ref, String)>,
}

/// Names an object within a source. With an empty topic it is no object, but a place such as the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ref {
    /// With its group, as [`Name::stored_family`] has it.
    pub family: String,
    pub topic: String,
    pub namespace: String,
    pub key: String,
}

/// An object, and where it belongs.
#[derive(Clone, Default)]
pub struct Subject {
    pub object: Ref,
    /// What people call it, if that is not its key.
    pub label: String,
    /// Its owner, and any owners of that one which can be guessed. What is recorded of the first overrules the rest.
    pub owners: Vec<Ref>,
}

/// What is asked of an object as of one event.
pub struct Intent {
    pub subject: Subject,
    /// Absent once the object is deleted.
    pub fields: Option<Payload>,
    /// Anything else whose change may be somebody's doing, such as a uid.
    pub mark: String,
    /// Whether the event says that the object is new, or newly found.
    pub is_first: bool,
    /// It is asked only if the fields or the mark differ from the last ones.
    pub judge: Box<dyn Judge>,
}

/// Says what a new [`Intent`] means.
pub trait Judge: Send {
    /// Returns `None` if the event turns out to say nothing of the object.
    fn judge(self: Box<Self>, case: &Case<'_>) -> Option<Verdict>;
}

impl<F: FnOnce(&Case<'_>) -> Option<Verdict> + Send> Judge for F {
    fn judge(self: Box<Self>, case: &Case<'_>) -> Option<Verdict> {
        self(case)
    }
}

/// What a [`Judge`] is told.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    /// The time of the event.
    pub time: Time,
    pub fields: Option<&'a Payload>,
    /// Absent if the object is not known.
    pub earlier: Option<Earlier<'a>>,
    /// From the earlier fields to these, if there are both.
    pub edits: &'a [Edit],
    pub listing: &'a Listing,
}

#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub exists: bool,
    pub(super) memo: &'a str,
}

/// How far the recording of the object's kind had come.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    pub phase: ListingPhase,
    /// When the kind was first heard of, and when its source was.
    pub started: Time,
    pub source_started: Time,
    /// The last time for which the kind was not heard. What happened in it is dated at its end.
    pub silence: Option<(Time, Time)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListingPhase {
    /// No recorder has said anything, as in an import, and all objects so far have been new ones.
    Unannounced,
    /// The same, but an object has changed, so a first list would be over.
    Changing,
    /// The recorder is reading the first list.
    Listing,
    Following,
    /// It is reading a list after a gap, so that a version may hold several changes.
    Mending,
}

#[derive(Default)]
pub struct Verdict {
    /// Absent if nobody has done anything, as when the object was only found.
    pub deed: Option<Deed>,
    /// What the next judge of this object should know: see [`memo`] and [`Earlier::memo`].
    pub memo: String,
    pub ties: Ties,
    pub demand: Demand,
}

/// The processor and the memory that a workload asks for in all, in its family's own units.
pub type Demand = [f32; 2];

/// Something that was done to an object.
#[derive(Default)]
pub struct Deed {
    pub action: Action,
    pub summary: String,
    /// Given if the event has its own account of what differs.
    pub edits: Option<Vec<Edit>>,
    /// When it happened, if the object says. It counts if it is well before the event.
    pub time: Option<Time>,
    pub origin: Origin,
    pub by: Doer,
    /// Its place in the cluster's own order of writes, which may not be the log's.
    pub sequence: Option<i64>,
    /// How to find the request behind it.
    pub clue: Option<Clue>,
    pub causes: Option<Causes>,
    /// What it may remove in turn.
    pub reach: Option<Reach>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    #[default]
    Update,
    Delete,
    Scale,
    Restart,
    Signal,
    Revert,
    Stop,
    Dispatch,
    Promote,
    Pause,
    Resume,
    Fail,
    Cordon,
    Uncordon,
    Drain,
    Restore,
}

/// Whose doing a deed looks like. A record of the request overrules it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Somebody's, unless one of its causes has happened.
    #[default]
    Own,
    /// A controller's.
    Echo,
    /// A step of one of its causes if that has happened, whoever took the step. So is an eviction of a drain.
    Step,
}

/// What the object itself says of who did it.
#[derive(Default)]
pub enum Doer {
    #[default]
    Unknown,
    Token(Ref),
    Program(String),
}

/// The objects whose change would explain a deletion.
pub struct Causes {
    /// The most telling first. The object's owners count too.
    pub objects: Vec<Ref>,
    /// When the object was created. What happened before that explains nothing.
    pub born: Time,
}

pub struct Reach {
    /// What those that it removes name among their causes. It is the object itself unless given.
    pub scope: Option<Ref>,
    pub seconds: u32,
}

/// What an object depends on, and what depends on it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ties {
    /// Their verbs go on from "it", as in "is mounted by", and end before this object's name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uses: Vec<Tie>,
    /// Their verbs go on from this object's name, as in "binds", and end before the other's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub affects: Vec<Tie>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selects: Vec<Selection>,
    /// Those by which others select it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Other names by which a message or another object may refer to it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tie {
    pub object: Ref,
    pub verb: String,
    /// From 0 to 1: how likely a change on one side is to be felt on the other.
    pub weight: f32,
    /// Whether its holder does harm just by existing, as a quota can.
    pub restricts: bool,
}

/// Ties an object to those of its namespace that have certain labels.
#[derive(Clone, Serialize, Deserialize)]
pub struct Selection {
    /// In the form that [`LabelSelector`](crate::filter::labels::LabelSelector) reads.
    pub selector: String,
    /// One label that all of them have, if there is such.
    pub label: Option<(String, String)>,
    pub verb: String,
    pub weight: f32,
    /// Whether it also depends on them, as a Service does. If not, it restricts them, as a policy does.
    pub is_served: bool,
}

/// What one reporter says of how an object is doing. It replaces what the same reporter said before.
#[derive(Default)]
pub struct Report {
    pub subject: Subject,
    /// Empty if it is the object itself.
    pub reporter: String,
    pub news: News,
    pub troubles: Vec<Trouble>,
}

#[derive(Default)]
pub enum News {
    /// The report has only troubles.
    #[default]
    None,
    State(State),
    /// The object is gone, and its troubles with it.
    Gone,
    /// The troubles last until the object itself says that it is well, unless it does so already or says nothing.
    UntilWell,
    /// The troubles count only while all who vote say so. With `None`, the reporter no longer votes.
    Vote(Option<bool>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// A few words, such as `CrashLoopBackOff`.
    pub words: String,
    pub tone: Tone,
    /// Whether the object has done its work, and is merely kept.
    pub is_final: bool,
    /// The node that it runs on.
    pub host: Option<Ref>,
}

pub struct Trouble {
    /// Tells it from the reporter's other troubles, as a container's name does.
    pub part: String,
    pub kind: ProblemKind,
    pub cause: String,
    /// How often it has happened to that part so far. It is 0 for a trouble that is only a state.
    pub total: u64,
    /// Whether it lasts. If not, it counts only when the total has risen.
    pub lasts: bool,
    /// When it last happened, or since when it lasts, if the object says.
    pub time: Option<Time>,
}

/// A successful request to write an object, from an audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The source of the object, which is not that of the event.
    #[serde(skip)]
    pub source: String,
    #[serde(skip)]
    pub address: String,
    pub verb: Verb,
    /// Tells the version that it was answered with from all others in the source.
    pub revision: Option<String>,
    /// Whether it has surely written that version. A request that changes nothing is answered with the existing one.
    pub has_written: bool,
    /// Whether the record would not show that it was a dry run.
    pub may_be_dry: bool,
    pub received: Time,
    pub finished: Time,
    pub actor: String,
    pub impersonator: String,
    pub program: String,
    pub agent: Agent,
}

/// What a change tells of the request behind it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clue {
    /// What a [`Request`] calls the object.
    #[serde(skip)]
    pub address: String,
    /// For a deletion, what a request calls all such objects together.
    #[serde(skip)]
    pub collection: Option<String>,
    pub verb: Verb,
    pub revision: String,
    /// The second in which it was written, by the cluster's clock.
    pub written: Option<Time>,
    /// The program that wrote it.
    pub program: Option<String>,
    /// Whether it may have been recorded long after it was written.
    pub is_late: bool,
    /// Whether annals was away for so long that the request may have been lost too.
    pub is_blind: bool,
    /// Whether several requests may have led to it.
    pub is_merged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Create,
    Update,
    Delete,
    /// It has deleted an unknown few of the objects at its address, so it can only cast doubt on another request.
    DeleteCollection,
}

/// What sort of user has sent a request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Agent {
    /// A part of the cluster itself.
    Controller,
    /// An operator or a pipeline.
    Program,
    Person,
}

/// A short stand-in for a list of texts, under which rows are found.
pub fn id(parts: &[&str]) -> Uuid {
    let mut hasher = Hasher::after(Hash::default());
    parts.iter().for_each(|part| _ = hasher.field(part));
    Uuid::from_bytes(*hasher.finish().as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

/// The form in which a [`Verdict`] keeps a memo.
pub fn memo(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("only string keys")
}

impl Earlier<'_> {
    /// The memo of the last verdict.
    pub fn memo<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_str(self.memo).unwrap_or_default()
    }
}

impl Case<'_> {
    /// Whether the object is known to have existed until now.
    pub fn existed(&self) -> bool {
        self.earlier.is_some_and(|earlier| earlier.exists)
    }

    /// The first edits in one line. `short` drops what goes without saying from a path.
    pub fn summary(&self, short: fn(&str) -> &str) -> String {
        const SHOWN: usize = 2;
        let is_null = |value: &Payload| value.as_str() == "null";
        let part = |Edit { path, before, after, text, lines }: &Edit| match short(path) {
            "" => text.clone(),
            field if !lines.is_empty() => format!("{field}: {text}"),
            field if let Some(value) = text.strip_prefix("+ ").filter(|_| is_null(before)) => {
                format!("{field} added: {value}")
            }
            field if let Some(value) = text.strip_prefix("- ").filter(|_| is_null(after)) => {
                format!("{field} removed: {value}")
            }
            field => format!("{field} {text}"),
        };
        let mut parts = Vec::from_iter(self.edits.iter().take(SHOWN).map(part));
        parts.extend((self.edits.len() > SHOWN).then(|| format!("and {} more", self.edits.len() - SHOWN)));
        parts.join(", ")
    }

    /// Whether there are edits, and all of their paths pass the test.
    pub fn edits_only(&self, test: impl Fn(&str) -> bool) -> bool {
        !self.edits.is_empty() && self.edits.iter().all(|edit| test(&edit.path))
    }
}

impl Doer {
    /// The token with this accessor, which is empty without ACLs. Nomad's and annals's own have the same events.
    pub fn token(accessor: &str) -> Self {
        match accessor {
            "" => Self::Unknown,
            _ => Self::Token(Ref::new(family_names::PLAIN, topics::ACL_TOKEN, "", accessor)),
        }
    }
}

impl Deed {
    pub fn new(action: Action, summary: impl Into<String>) -> Self {
        Self { action, summary: summary.into(), ..Self::default() }
    }

    /// The same as a controller's doing, if `is_echo`.
    pub fn echo_if(self, is_echo: bool) -> Self {
        Self { origin: if is_echo { Origin::Echo } else { self.origin }, ..self }
    }
}

impl Ref {
    pub fn new(family: impl Into<String>, topic: &str, namespace: &str, key: &str) -> Self {
        // A name that is taken from a payload can be anything, and is repeated in several rows.
        let [topic, namespace, key] =
            [topic, namespace, key].map(|text| text[..text.floor_char_boundary(NAME_BYTES)].replace('\0', " "));
        Self { family: family.into(), topic, namespace, key }
    }

    /// The whole of a source.
    pub fn cluster() -> Self {
        Self::default()
    }

    pub fn of(name: &Name) -> Self {
        Self::new(name.stored_family(), &name.topic, &name.namespace, &name.key)
    }

    /// Its topic and any group, as [`Name::kind`] has them.
    pub fn kind(&self) -> String {
        qualified(&self.topic, self.family.split_once('/').map_or("", |(_, group)| group))
    }

    pub fn id(&self, source: &str) -> Uuid {
        id(&[source, &self.family, &self.topic, &self.namespace, &self.key])
    }

    pub fn into_name(self, source: &str) -> Name {
        let Self { family, topic, namespace, key } = self;
        Name::from_stored(source.to_owned(), &family, topic, namespace, key)
    }
}

/// As in `Deployment cart`.
impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.topic.is_empty() { f.write_str("the cluster") } else { write!(f, "{} {}", self.topic, self.key) }
    }
}

impl Subject {
    pub fn new(object: Ref) -> Self {
        Self { object, ..Self::default() }
    }
}

impl Report {
    /// What an object says of itself.
    pub fn own(subject: Subject, news: News, troubles: Vec<Trouble>) -> Self {
        Self { subject, reporter: String::new(), news, troubles }
    }
}

impl Tie {
    pub fn new(object: Ref, verb: &str, weight: f32) -> Self {
        Self { object, verb: verb.to_owned(), weight, restricts: false }
    }

    pub fn restricting(object: Ref, verb: &str, weight: f32) -> Self {
        Self { restricts: true, ..Self::new(object, verb, weight) }
    }
}

impl Trouble {
    /// One that lasts for as long as it is reported.
    pub fn lasting(kind: ProblemKind, cause: impl Into<String>) -> Self {
        Self { part: kind.title(1).to_owned(), kind, cause: cause.into(), total: 0, lasts: true, time: None }
    }

    /// One that has happened once, and is over.
    pub fn past(kind: ProblemKind, cause: impl Into<String>) -> Self {
        Self { total: 1, lasts: false, ..Self::lasting(kind, cause) }
    }

    pub fn at(self, time: Option<Time>) -> Self {
        Self { time, ..self }
    }
}
