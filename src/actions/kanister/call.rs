//! The functions that a phase can call, with their arguments.
//!
//! Any argument may be a template, so all are text. One that is empty counts as absent, which is
//! what `{{ index .Options "name" }}` gives for an option that is not set.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::kube_call::{self, KubeCall};
use crate::error::{Error, Result, excerpt};
use crate::resources::{Reference, typed};

const NAMES: [&str; 10] =
    ["Snapshot", "Restore", "Export", "Archive", "Verify", "Prune", "LocationDelete", "Wait", "WaitV2", "Exec"];

/// It has no `Debug`, since arguments may hold secrets.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Call {
    Snapshot {
        #[serde(default)]
        path: String,
    },
    Restore {
        path: String,
    },
    Export(Export),
    Archive(Cut),
    Verify {
        #[serde(default)]
        path: String,
    },
    Prune(Cut),
    LocationDelete {
        artifact: String,
    },
    #[serde(alias = "WaitV2")]
    Wait(Wait),
    Exec(Exec),
    #[serde(skip)]
    Kube(Box<KubeCall>),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    pub path: String,
    pub format: String,
    /// As in the URL of a replay.
    pub query: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Cut {
    pub older_than: String,
    pub through: String,
    pub keep_size: String,
    pub discard: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wait {
    pub duration: String,
    pub timeout: String,
    pub conditions: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Conditions {
    pub any_of: Vec<Condition>,
    pub all_of: Vec<Condition>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Condition {
    pub object_reference: Reference,
    /// A template over that object, which holds if it gives `true`.
    pub condition: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    pub command: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    repeatable: String,
}

impl Call {
    /// Whether it is one of the functions that need no cluster.
    pub fn is_local(function: &str) -> bool {
        NAMES.contains(&function)
    }

    pub fn needs_cluster(function: &str) -> bool {
        kube_call::NAMES.contains(&function)
    }

    pub fn exists(function: &str) -> bool {
        Self::is_local(function) || Self::needs_cluster(function)
    }

    pub fn new(function: &str, mut args: Value) -> Result<Self> {
        if Self::needs_cluster(function) {
            return KubeCall::new(function, args).map(|call| Self::Kube(Box::new(call)));
        }
        if !Self::is_local(function) {
            return Err(Error::invalid(format!(
                "the function {} is not one that annals runs, which are {}",
                excerpt(function),
                [&NAMES[..], &kube_call::NAMES].concat().join(", ")
            )));
        }
        make_text(&mut args);
        typed(json!({function: args}))
    }

    /// Whatever its templates give.
    pub fn needs_profile(&self) -> bool {
        matches!(self, Self::Snapshot { .. } | Self::Restore { .. } | Self::Export(_) | Self::LocationDelete { .. })
    }

    /// Whether it may start again after an interruption at any point.
    pub fn is_repeatable(&self) -> bool {
        match self {
            Self::Exec(Exec { repeatable, .. }) => repeatable == "true",
            Self::Kube(call) => call.is_repeatable(),
            // It would also undo what was changed after its first attempt.
            Self::Restore { .. } => false,
            Self::Snapshot { .. }
            | Self::Export(_)
            | Self::Archive(_)
            | Self::Verify { .. }
            | Self::Prune(_)
            | Self::LocationDelete { .. }
            | Self::Wait(_) => true,
        }
    }
}

pub(super) fn make_text(value: &mut Value) {
    match value {
        Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
        Value::Array(values) => values.iter_mut().for_each(make_text),
        Value::Object(fields) => fields.values_mut().for_each(make_text),
        Value::Null | Value::String(_) => {}
    }
}
