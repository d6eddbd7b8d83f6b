//! Declarative resources: objects in Kubernetes's style that annals itself keeps.

pub mod apply;
pub mod change;
pub mod check;
pub mod id;
pub mod revision;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema};

use self::id::{DEFAULT_NAMESPACE, ResourceId, SECRET};
use super::marker::Marker;
use crate::error::{Error, Result};
use crate::event::limits::NAME_BYTES;
use crate::json::Json;

/// Tools keep a copy of a secret in these, or of the whole manifest. A star stands for any text, since many operators
/// have a prefix of their own. Release 0.1.0 knew the first two.
pub const COPYING_ANNOTATIONS: [&str; 7] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
    "openshift.io/token-secret.value",
    "kapp.k14s.io/original-diff",
    "*last-applied*",
    "*last-handled-configuration",
];

/// The part of an `apiVersion` that is empty for the core kinds.
pub fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The `kind` of an object in Kubernetes's style. Returns `None` if it has escapes, or is too long for a topic.
pub fn kind_of(object: Json<'_>) -> Option<&str> {
    match object.get("kind")?.as_str()? {
        Cow::Borrowed(kind) => Some(kind).filter(|kind| kind.len() <= NAME_BYTES),
        Cow::Owned(_) => None,
    }
}

/// Any object with an `apiVersion`, a `kind` and a `metadata.name`.
///
/// Its `Debug` shows only its name and version, since a Secret may hold values.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Resource {
    id: ResourceId,
    api_version: String,
    version: Option<String>,
    /// Without the name, the namespace and the version.
    pub(crate) metadata: Map<String, Value>,
    /// All that stands beside `apiVersion`, `kind` and `metadata`.
    pub(crate) fields: Map<String, Value>,
}

impl Resource {
    /// Takes whatever serializes as a manifest. Without a namespace, it is in `default`.
    pub fn new(manifest: &impl Serialize) -> Result<Self> {
        serde_json::to_value(manifest).map_err(|error| Error::invalid(error.to_string()))?.try_into()
    }

    /// A Secret with these keys and values.
    pub fn secret<'a>(
        namespace: &str,
        name: &str,
        values: impl IntoIterator<Item = (&'a str, impl AsRef<[u8]>)>,
    ) -> Result<Self> {
        let data: BTreeMap<_, _> =
            values.into_iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))).collect();
        json!({"apiVersion": "v1", "kind": SECRET, "metadata": {"namespace": namespace, "name": name}, "data": data})
            .try_into()
    }

    /// Its kind, namespace and name.
    pub fn id(&self) -> &ResourceId {
        &self.id
    }

    /// Such as `apps/v1`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// Its `metadata.resourceVersion`. A write of a resource that has one fails unless that is current.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Sets the [version](Self::version), or with `None` makes a write of it unconditional.
    pub fn with_version(self, version: Option<&str>) -> Self {
        Self { version: version.map(str::to_owned), ..self }
    }

    /// Tells it from an earlier resource of the same name. The server sets it.
    pub fn uid(&self) -> Option<&str> {
        self.metadata.get("uid")?.as_str()
    }

    /// Sorts as the times of creation do, to the second.
    pub(crate) fn created(&self) -> Option<&str> {
        self.metadata.get("creationTimestamp")?.as_str()
    }

    /// The value of one of its labels.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.metadata.get("labels")?.get(name)?.as_str()
    }

    /// The value under a key of its `data`: the bytes of a Secret, or the text of another kind.
    /// A Secret that the server gave has none until it is [revealed](crate::Client::reveal).
    pub fn data(&self, key: &str) -> Option<Vec<u8>> {
        let text = self.fields.get("data")?.get(key)?.as_str()?;
        match self.id.is_secret() {
            true => BASE64_STANDARD.decode(text).ok().filter(|_| Marker::parse(text).is_none()),
            false => Some(text.into()),
        }
    }

    /// Deserializes all of it as a type of your own.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(self.to_value()).map_err(|error| Error::invalid(error.to_string()).about(&self.id))
    }

    pub(crate) fn to_value(&self) -> Value {
        serde_json::to_value(self).expect("only string keys")
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("only string keys")
    }

    /// The part of `apiVersion` that is empty for Kubernetes's core kinds.
    pub(crate) fn group(&self) -> &str {
        group(&self.api_version)
    }

    pub(crate) fn with_status(mut self, status: &impl Serialize) -> Self {
        self.fields.insert("status".to_owned(), serde_json::to_value(status).expect("only string keys"));
        self
    }

    pub(crate) fn set_label(&mut self, name: &str, value: &str) {
        self.metadata.entry("labels").or_insert(Value::Null)[name] = value.into();
    }

    /// A Secret's keys, each with its value in base64 or with the marker of that.
    pub(crate) fn secrets_mut(&mut self) -> impl Iterator<Item = (&str, &mut String)> {
        let data = self.fields.get_mut("data").filter(|_| self.id.is_secret()).and_then(Value::as_object_mut);
        data.into_iter().flatten().filter_map(|(key, value)| match value {
            Value::String(text) => Some((key.as_str(), text)),
            _ => None,
        })
    }
}

impl TryFrom<Value> for Resource {
    type Error = Error;

    fn try_from(manifest: Value) -> Result<Self> {
        Self::from_manifest(manifest, DEFAULT_NAMESPACE)
    }
}

/// Reads JSON.
impl FromStr for Resource {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        serde_json::from_str::<Value>(json).map_err(|error| Error::invalid(error.to_string()))?.try_into()
    }
}

/// What names it comes first, and the version before any text of a user's.
impl Serialize for Resource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Metadata<'a> {
            name: &'a str,
            namespace: &'a str,
            #[serde(rename = "resourceVersion", skip_serializing_if = "Option::is_none")]
            version: Option<&'a str>,
            #[serde(flatten)]
            rest: &'a Map<String, Value>,
        }
        let Self { id, api_version, metadata: rest, fields, .. } = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("apiVersion", api_version)?;
        map.serialize_entry("kind", id.kind())?;
        let metadata = Metadata { name: id.name(), namespace: id.namespace(), version: self.version(), rest };
        map.serialize_entry("metadata", &metadata)?;
        fields.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resource").field("id", &self.id).field("version", &self.version).finish_non_exhaustive()
    }
}

impl utoipa::ToSchema for Resource {}

impl utoipa::PartialSchema for Resource {
    fn schema() -> RefOr<Schema> {
        let texts = |names: &[&str]| {
            names.iter().fold(ObjectBuilder::new(), |object, name| object.property(*name, String::schema()))
        };
        let metadata = texts(&["name", "namespace", "resourceVersion"]).required("name");
        let object = texts(&["apiVersion", "kind"]).property("metadata", metadata);
        let object = object.description(Some("An object in Kubernetes's style, with any further fields"));
        object.required("apiVersion").required("kind").required("metadata").into()
    }
}
