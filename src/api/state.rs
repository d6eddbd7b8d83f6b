//! Time travel on the wire: objects as they were, and the versions that led there.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::changes::{Attribution, Edit};
use super::resource::id::ResourceId;
use super::timeline::Span;
use super::warning::Warning;
use crate::error::{Error, Result, excerpt};
use crate::event::{limits, source, time};
use crate::filter::query::{ANY, once};
use crate::json::diff::FieldChange;
use crate::json::payload::Payload;

/// The names of the built-in families. They are stored and released, so they must not change.
pub mod family_names {
    /// Nomad's, or any other producer's.
    pub const PLAIN: &str = "plain";
    /// Recorded from Kubernetes.
    pub const KUBERNETES: &str = "kubernetes";
    /// Applied to annals itself.
    pub const RESOURCE: &str = "resource";
    /// Kubernetes's audit events, which are no objects.
    pub const AUDIT: &str = "audit";
}

/// The OpenAPI schema of a family's name, which lists the built-in names.
pub enum FamilySchema {}

impl ToSchema for FamilySchema {
    fn name() -> Cow<'static, str> {
        "Family".into()
    }
}

impl PartialSchema for FamilySchema {
    fn schema() -> RefOr<Schema> {
        let names = [family_names::PLAIN, family_names::KUBERNETES, family_names::RESOURCE, family_names::AUDIT];
        let about = "Whose kind of object it is. Each of them has a `Job`, and they must not be taken for one another.";
        ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names)).description(Some(about)).into()
    }
}

/// What names a recorded object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Name {
    pub source: String,
    pub topic: String,
    pub namespace: String,
    pub key: String,
    #[schema(value_type = FamilySchema)]
    pub family: String,
    /// The API group of a kind of Kubernetes's, if that has a dot in it. Else it is left out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
}

impl Name {
    /// `family` is as [`stored_family`](Self::stored_family) gives it.
    pub fn from_stored(source: String, family: &str, topic: String, namespace: String, key: String) -> Self {
        let (family, group) = family.split_once('/').unwrap_or((family, ""));
        Self { source, topic, namespace, key, family: family.to_owned(), group: group.to_owned() }
    }

    /// The topic and any group, as in `Certificate.cert-manager.io`.
    pub fn kind(&self) -> String {
        qualified(&self.topic, &self.group)
    }

    /// Its family and group as the column `family` of the versions has them.
    pub fn stored_family(&self) -> String {
        stored_family(&self.family, &self.group)
    }
}

/// A topic, and after a dot its group, unless that is empty.
pub fn qualified(topic: &str, group: &str) -> String {
    if group.is_empty() { topic.to_owned() } else { format!("{topic}.{group}") }
}

/// A [`qualified`] topic that cannot be taken for all groups' kinds of that name: `Service` is `Service.core`.
pub fn explicit_kind(kind: &str) -> String {
    if kind.contains('.') { kind.to_owned() } else { qualified(kind, "core") }
}

/// A family, and after a slash an object's group, unless that is empty.
pub fn stored_family(family: &str, group: &str) -> String {
    if group.is_empty() { family.to_owned() } else { format!("{family}/{group}") }
}

/// An object, as one event left it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Version {
    #[serde(flatten)]
    pub name: Name,
    /// The event's type.
    #[serde(rename = "Type")]
    pub kind: String,
    pub position: u64,
    pub index: u64,
    #[serde(serialize_with = "time::serialize")]
    pub time: DateTime<Utc>,
    /// Whether the object ceased to exist with this event.
    pub deleted: bool,
    /// Whether its payload was erased, so that the object is null. JSON has the key only if so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Found {
    pub version: Version,
    /// The object, without the wrapping that Nomad's payloads have.
    #[schema(value_type = Value)]
    pub object: Payload,
}

/// The objects that existed at one moment, by key.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct State {
    pub objects: Vec<Found>,
    /// The `next` parameter of the next page, if there may be one.
    pub next: Option<String>,
    /// Why the answer may be incomplete.
    #[serde(default)]
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Step {
    pub version: Version,
    /// The whole object, where there is no version before to compare with. Else null.
    #[schema(value_type = Value)]
    pub object: Payload,
    pub changes: Vec<FieldChange>,
    /// The same for people: without bookkeeping fields, with lists aligned, and with texts compared by line.
    #[serde(default)]
    pub edits: Vec<Edit>,
    #[serde(flatten)]
    pub by: Attribution,
}

/// Versions, oldest first. Events that changed nothing are left out.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct History {
    pub steps: Vec<Step>,
    /// The `next` parameter of the next page, if there may be one.
    pub next: Option<String>,
    /// The newest 100 gaps among these steps, oldest first. Their positions place them.
    #[serde(default)]
    pub gaps: Vec<Span>,
    /// Why the answer may be incomplete.
    #[serde(default)]
    pub warnings: Vec<Warning>,
}

/// The parameters that say which objects are meant. What is absent matches all.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    pub topic: Option<String>,
    pub key: Option<String>,
    pub source: Option<String>,
    pub namespace: Option<String>,
    /// Any name. The server checks it against its families.
    pub family: Option<String>,
    /// It is no parameter: the server takes it from the end of the topic, and sets the family too.
    pub group: Option<String>,
}

impl Selector {
    pub const PARAMETERS: [&str; 5] = ["topic", "key", "source", "namespace", "family"];

    /// Takes one of [`PARAMETERS`](Self::PARAMETERS).
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        limits::check_name(value)?;
        match name {
            "topic" => once(&mut self.topic, value.to_owned()),
            "key" => once(&mut self.key, value.to_owned()),
            "source" | "namespace" if value == ANY || value.is_empty() => Ok(()),
            "source" => once(&mut self.source, source::parse_name(value)?),
            "namespace" => once(&mut self.namespace, value.to_owned()),
            "family" => once(&mut self.family, value.to_owned()),
            _ => Err(Error::invalid("is not a parameter")),
        }
    }

    pub fn of_resource(id: &ResourceId) -> Self {
        let [topic, key, source, namespace] =
            [id.kind(), id.name(), source::LOCAL, id.namespace()].map(|text| Some(text.to_owned()));
        Self { topic, key, source, namespace, family: Some(family_names::RESOURCE.to_owned()), group: None }
    }

    /// One that means just this object.
    pub fn of_name(name: &Name) -> Self {
        let [topic, key, source, namespace, family] =
            [&name.topic, &name.key, &name.source, &name.namespace, &name.family].map(|text| Some(text.clone()));
        Self { topic, key, source, namespace, family, group: Some(name.group.clone()) }
    }

    pub fn topic(&self) -> Result<&str> {
        self.topic.as_deref().ok_or_else(|| Error::invalid("parameter \"topic\": is required"))
    }

    /// Whether it means objects of a kind that is written as [`Name::kind`] writes it.
    pub fn means_kind(&self, kind: &str) -> bool {
        let (topic, group) = kind.split_once('.').unwrap_or((kind, ""));
        self.topic.as_deref() == Some(topic) && self.group.as_deref().is_none_or(|wanted| wanted == group)
    }

    pub fn to_parameters(&self) -> Vec<(&'static str, String)> {
        let values = [&self.topic, &self.key, &self.source, &self.namespace, &self.family];
        Self::PARAMETERS.into_iter().zip(values).filter_map(|(name, value)| Some((name, value.clone()?))).collect()
    }
}

/// A point in the recording. What happened at it counts as done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// Once the log had reached this position.
    Position(u64),
    /// At this time.
    Time(DateTime<Utc>),
}

impl Moment {
    pub(crate) fn position(self) -> Option<u64> {
        if let Self::Position(position) = self { Some(position) } else { None }
    }

    pub(crate) fn time(self) -> Option<DateTime<Utc>> {
        if let Self::Time(time) = self { Some(time) } else { None }
    }
}

impl FromStr for Moment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Ok(position) = text.strip_prefix('@').unwrap_or(text).parse() {
            return Ok(Self::Position(position));
        }
        time::read_moment(text, time::now())?.map(Self::Time).ok_or_else(|| {
            let forms = "a position, a time such as 2026-12-25T03:00:00Z, a date, or an age such as 2h";
            Error::invalid(format!("must be {forms}, not {}", excerpt(text)))
        })
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position(position) => position.fmt(f),
            Self::Time(time) => f.write_str(&time::format(*time)),
        }
    }
}

/// A page's `Next`, which is opaque to clients.
pub fn encode_next(next: &impl Serialize) -> String {
    hex::encode(serde_json::to_vec(next).expect("only strings and numbers"))
}

pub fn decode_next<T: DeserializeOwned>(text: &str) -> Result<T> {
    let next = hex::decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
    next.ok_or_else(|| Error::invalid("parameter \"next\": must be the Next of an earlier answer"))
}
