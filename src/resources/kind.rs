//! The kinds of resource that the leader acts on, and how one resource refers to another.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::resource::Resource;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, Result};

pub const API_VERSION: &str = "cr.kanister.io/v1alpha1";
pub const OWN_API_VERSION: &str = "annals/v1";
const GROUP: &str = "cr.kanister.io";
const OWN_GROUP: &str = "annals";

/// Whether annals acts on kinds of this API group.
pub fn is_own_group(group: &str) -> bool {
    [GROUP, OWN_GROUP].contains(&group)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Blueprint,
    ActionSet,
    Profile,
    Schedule,
    Sink,
    View,
    Alert,
}

impl Kind {
    pub(super) const ALL: [Self; 7] =
        [Self::Blueprint, Self::ActionSet, Self::Profile, Self::Schedule, Self::Sink, Self::View, Self::Alert];

    /// A kind of the same name in another API group is a plain resource.
    pub fn of(resource: &Resource) -> Option<Self> {
        let kind = Self::resembling(resource).filter(|kind| kind.as_str() == resource.id().kind());
        kind.filter(|_| is_own_group(resource.group()))
    }

    /// The kind that its author may have meant.
    pub(super) fn resembling(resource: &Resource) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str().eq_ignore_ascii_case(resource.id().kind()))
    }

    pub fn api_version(self) -> &'static str {
        if matches!(self, Self::Schedule | Self::Sink | Self::View | Self::Alert) {
            OWN_API_VERSION
        } else {
            API_VERSION
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Blueprint => "Blueprint",
            Self::ActionSet => "ActionSet",
            Self::Profile => "Profile",
            Self::Schedule => "Schedule",
            Self::Sink => "Sink",
            Self::View => "View",
            Self::Alert => "Alert",
        }
    }

    /// Reads the fields beside `metadata`.
    pub fn read<T: DeserializeOwned>(self, resource: &Resource) -> Result<T> {
        if Self::of(resource) != Some(self) {
            return Err(Error::invalid(format!("apiVersion: must be {}", self.api_version())));
        }
        typed(Value::Object(resource.fields.clone()))
    }
}

/// Names another object. Of those that are always of one kind, only the name and the namespace count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Reference {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind's plural, in lower case.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

impl Reference {
    /// `namespace` holds unless it names one.
    pub fn id(&self, kind: &str, namespace: &str) -> Result<ResourceId> {
        ResourceId::new(kind, if self.namespace.is_empty() { namespace } else { &self.namespace }, &self.name)
    }

    /// Whether it names this kind, in any case or by its plural.
    pub fn is_of(&self, kind: &str) -> bool {
        let kind = kind.to_lowercase();
        let plurals = [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
        match self.kind.to_lowercase().as_str() {
            "" | "unstructured" => plurals.contains(&self.resource.to_lowercase()),
            "pvc" => kind == "persistentvolumeclaim",
            own => own == kind,
        }
    }
}

/// Reads JSON as a `T`. An error names the field. Null counts as absent, as it does in Go.
pub fn typed<T: DeserializeOwned>(mut value: Value) -> Result<T> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Array(values) => values.iter_mut().for_each(drop_nulls),
            Value::Object(fields) => fields.retain(|_, value| {
                drop_nulls(value);
                !value.is_null()
            }),
            _ => {}
        }
    }
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| Error::invalid(error.to_string()))
}
