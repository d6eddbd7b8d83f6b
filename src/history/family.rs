//! The trait that says what one kind of producer's events mean.

use std::borrow::Cow;

use chrono::{DateTime, Utc};

pub use super::families::Families;
use super::observation::Observation;
use super::recover::Recoverer;
use crate::api::description::{ComputedStatus, Happening};
use crate::api::resource::change::ChangeKind;
use crate::api::state::Version;
use crate::api::status::SourceStatus;
use crate::api::timeline::Words;
use crate::event::Event;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::secrets::SecretPath;
use crate::views::Logged;

/// What the events of one kind of producer mean.
///
/// Each event belongs to one family, and is a version of one object. An object is named by its source,
/// family, topic, group, namespace and key, so two families can each have a `Job` called `web`.
///
/// Only [`name`](Self::name) and [`owns`](Self::owns) are required. By default the payload is the object,
/// and an event of the type `Deleted` ends it.
///
/// # Contract
///
/// - An answer depends only on the arguments. Answers are stored, and a rebuild must get the same ones.
/// - Anyone may append anything, so no method may panic on a payload of another shape.
/// - A method takes time and memory in proportion to its arguments. Those that give words or a status are not called
///   with a value that is too large to be read into structs. The others should walk the text with [`Json`].
/// - Except for `owns`, a method that takes an event is called only with the family's own events.
/// - `owns`, `topic` and `namespace` run for each event that is sent to a reader with a token, so they must
///   be cheap. Test the topic or the type before you look into the payload.
pub trait Family: Send + Sync + 'static {
    /// The name that is stored with each version, and that the parameter `family` takes. It must never change.
    fn name(&self) -> &'static str;

    /// Whether the event is this family's. The event's shape decides, and not its source, so that an
    /// imported event belongs to the same family as a recorded one.
    fn owns(&self, event: &Event) -> bool;

    /// The topic of the object that the event is a version of.
    fn topic<'e>(&self, event: &'e Event) -> &'e str {
        &event.topic
    }

    /// The namespace of the object that the event is a version of. A reader needs its rights there.
    fn namespace<'e>(&self, event: &'e Event) -> &'e str {
        &event.namespace
    }

    /// The key of the object that the event is a version of. With an empty one, the event is no version.
    fn key<'e>(&self, event: &'e Event) -> &'e str {
        &event.key
    }

    /// What tells the object's kind from others of the same topic. It is at most 253 bytes long, and empty for most.
    fn group<'e>(&self, _event: &'e Event) -> Cow<'e, str> {
        Cow::Borrowed("")
    }

    /// The [`group`](Self::group) as an SQL expression on `e.payload`, for versions that were stored without it.
    fn group_sql(&self) -> Option<&'static str> {
        None
    }

    /// The group that a user means by what follows a topic and a dot. Returns `None` if that cannot be a group.
    fn parse_group(&self, _text: &str) -> Option<String> {
        None
    }

    /// The topics that users may name in other ways even before the log has any such object.
    fn standard_topics(&self) -> &'static [StandardTopic] {
        &[]
    }

    /// The object as the event left it. Only the event's topic, type and payload are sure to be set.
    fn object<'e>(&self, event: &'e Event) -> Json<'e> {
        event.payload.json()
    }

    /// The object as it was before the event, if the event says. An object's first version is compared with it.
    fn object_before(&self, _event: &Event) -> Option<Payload> {
        None
    }

    /// Whether the event ends its object. By default, the types `Deleted` and `<Topic>Deleted` do.
    fn is_deletion(&self, event: &Event) -> bool {
        let deleted = ChangeKind::Deleted.as_str();
        event.kind == deleted || event.kind.strip_prefix(&event.topic) == Some(deleted)
    }

    /// The topic and key of another object in the same namespace that the event ends, unless that object has
    /// an event of its own at the same index.
    fn implied_deletion<'e>(&self, _event: &'e Event) -> Option<(&'static str, &'e str)> {
        None
    }

    /// An SQL condition that holds for the objects whose deletion is sure to be recorded. It may use the
    /// columns `family`, `topic` and `kind`, which is the kind of the source.
    ///
    /// Pruning keeps all such objects for as long as they exist, and only the newest of the others.
    fn ends_are_seen(&self) -> &'static str {
        "false"
    }

    /// Whether the source's recorder takes objects of this topic. Returns `None` unless that recorder is the family's.
    fn intake(&self, _source: &SourceStatus, _topic: &str) -> Option<Intake> {
        None
    }

    /// Whether the object records each of its own changes, for example in a counter. If so, a history leaves
    /// out an event that repeats the object, even when the event has a new type.
    fn counts_changes(&self, _object: Json<'_>) -> bool {
        false
    }

    /// The paths of the fields that move by themselves, such as indexes and heartbeats, which `annals history` hides.
    /// One `*` in a path stands for any text.
    fn bookkeeping_fields(&self) -> &'static [&'static str] {
        &[]
    }

    /// The fields that hold the message of a status entry. `annals history` shows such an entry by its message.
    fn message_fields(&self) -> &'static [&'static str] {
        &[]
    }

    /// The projection whose tables the family's SQL reads, if any. A reader waits for it before it runs that SQL.
    fn projection(&self) -> Option<&'static str> {
        None
    }

    /// An SQL query for the topic, namespace and key of each object that belongs to another. The other's
    /// source, topic, namespace and key are `$1` to `$4`. A fourth column may give each object's group.
    fn related_sql(&self) -> Option<&'static str> {
        None
    }

    /// Whether the keys of this topic are UUIDs, which users may shorten to their first digits.
    fn has_short_ids(&self, _topic: &str) -> bool {
        false
    }

    /// An SQL query with the columns `name` and `key`, if users may give a name in place of a key of this topic.
    fn names_sql(&self, _topic: &str) -> Option<&'static str> {
        None
    }

    /// Where the family's payloads hold secrets. It is called once, when the family is added to a list.
    fn secret_paths(&self) -> Vec<SecretPath> {
        Vec::new()
    }

    /// The event as a sentence. With `None`, the sentence is made of the event's type and summary.
    fn words(&self, _event: &Event) -> Option<Words> {
        None
    }

    /// A few words on an object. Returns `None` unless the object has this family's shape: it is also
    /// called with objects that their own family could not summarize.
    fn summarize_object(&self, _object: Json<'_>, _key: &str) -> Option<String> {
        None
    }

    /// The names and values of the columns that a list of objects has beside their summaries.
    fn columns(&self, _object: Json<'_>) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// The further ones that `-o wide` adds.
    fn wide_columns(&self, _object: Json<'_>) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The topics that `annals get all` lists: what runs, and what it is reached by.
    fn workload_topics(&self) -> &'static [&'static str] {
        &[]
    }

    /// What the event says of changes, of trouble and of who did what. It is called only if
    /// [`may_observe`](Self::may_observe) holds, and the payload is small enough to be read into structs.
    fn observe(&self, _at: Logged<'_>) -> Observation {
        Observation::default()
    }

    /// Whether [`observe`](Self::observe) may make something of such an event, whatever its payload.
    fn may_observe(&self, _event: &Event) -> bool {
        false
    }

    /// What `describe` says of the family's objects. With `None`, it does not find them.
    fn describer(&self) -> Option<&dyn Describer> {
        None
    }

    /// What `recover` makes of the family's objects. With `None`, it does not find them.
    fn recoverer(&self) -> Option<&dyn Recoverer> {
        None
    }
}

/// A topic and its short names, which are in lower case.
pub type StandardTopic = (&'static str, &'static [&'static str]);

/// What a recorder does with one topic.
pub enum Intake {
    /// It takes such objects.
    Recorded,
    /// It takes their events, but never compares them with the cluster's list.
    Unlisted,
    /// Its cluster has none.
    Foreign,
    /// It was not asked to take them.
    NotChosen {
        /// How to ask, such as "add --kubernetes-kind ConfigMap".
        advice: String,
        /// Whether every such cluster has the kind.
        is_standard: bool,
    },
}

impl Intake {
    pub(super) fn is_taken(&self) -> bool {
        matches!(self, Self::Recorded | Self::Unlisted)
    }
}

/// The part of a [`Family`] that answers `describe`.
pub trait Describer: Send + Sync {
    /// How an object that exists is doing. `time` is that of this version.
    fn status(&self, object: Json<'_>, time: DateTime<Utc>) -> ComputedStatus;

    /// The headings and values that `annals describe` prints above the status. Empty values are left out.
    fn details(&self, version: &Version, object: Json<'_>) -> Vec<(&'static str, String)>;

    /// Where to find what others have reported of the object. With `None`, its own versions are listed.
    fn reports(&self, _object: Json<'_>) -> Option<Reports> {
        None
    }

    /// What a report says, for those that are objects themselves and so change.
    fn report(&self, _object: Json<'_>) -> Option<Happening> {
        None
    }

    /// What the list of an object's own versions calls their indexes.
    fn index_name(&self) -> &'static str {
        "resourceVersion"
    }

    /// Whether the event that ends an object always holds it. If not, a deleted object is described by the version before.
    fn deletions_hold_the_object(&self) -> bool {
        true
    }
}

/// A query for the reports about one object.
pub struct Reports {
    /// Selects the newest `$6` reports, oldest first, about the object whose source, topic, namespace, key and
    /// uid are `$1` to `$5`, of those that were first made by the time `$7`. Its columns are the fields of a
    /// `Happening`, and the report's own `topic` and `namespace`: a reader gets only those that it may read. The column
    /// `key` is null unless the report is an object, which a past moment then shows [as it was](Describer::report).
    pub sql: &'static str,
    /// Tells the object from an earlier one of the same name.
    pub uid: String,
}
