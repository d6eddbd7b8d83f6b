//! One event, in Nomad's shape.

pub mod batch;
pub mod chain;
pub mod checkpoint;
pub mod cloud;
pub mod decode;
pub mod erasure;
pub mod frame;
pub mod hash;
pub mod limits;
pub mod names;
pub mod notices;
pub mod parse;
pub mod pattern;
pub mod source;
pub mod text;
pub mod time;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::hash::Hash;
use crate::json::payload::Payload;

/// Something that happened to one object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Event {
    /// The kind of object, such as `Job`.
    pub topic: String,
    /// What happened, such as `JobRegistered`.
    #[serde(rename = "Type", default)]
    pub kind: String,
    /// The object's name or id.
    #[serde(default)]
    pub key: String,
    /// Empty for an object that has none. Such events pass every namespace filter.
    #[serde(default)]
    pub namespace: String,
    /// Names of related objects, by which the event can be found too.
    pub filter_keys: Option<Vec<String>>,
    /// The index of the event's batch. The server sets it.
    #[serde(default)]
    pub index: u64,
    /// Any JSON value.
    #[serde(default)]
    #[schema(value_type = Value)]
    pub payload: Payload,
    /// If the payload was erased, its SHA-256. The payload is then null. An append can never set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased: Option<Hash>,
}

impl Event {
    /// An event with no namespace, filter keys or payload.
    pub fn new(topic: impl Into<String>, kind: impl Into<String>, key: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            kind: kind.into(),
            key: key.into(),
            namespace: String::new(),
            filter_keys: None,
            index: 0,
            payload: Payload::default(),
            erased: None,
        }
    }

    /// Sets the namespace.
    pub fn with_namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Sets the filter keys.
    pub fn with_filter_keys(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { filter_keys: Some(keys.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets the payload.
    pub fn with_payload(self, payload: Payload) -> Self {
        Self { payload, ..self }
    }

    /// The key, then the filter keys.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.key).chain(self.filter_keys.iter().flatten()).map(String::as_str)
    }

    /// About how many bytes the event takes, in memory or as JSON.
    pub(crate) fn size(&self) -> usize {
        let keys: usize = self.keys().map(|key| key.len() + size_of::<String>()).sum();
        size_of::<Self>()
            + self.topic.len()
            + self.kind.len()
            + self.namespace.len()
            + keys
            + self.payload.as_str().len()
    }
}
