//! Kanister's functions that work on a cluster, with their arguments.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::call::make_text;
use crate::error::Result;
use crate::resources::{Reference, typed};

const POD_FUNCTIONS: [&str; 3] = ["KubeTask", "MultiContainerRun", "PrepareData"];
pub const NAMES: [&str; 7] =
    ["KubeTask", "MultiContainerRun", "PrepareData", "KubeExec", "KubeExecAll", "ScaleWorkload", "KubeOps"];

#[derive(Deserialize)]
pub enum KubeCall {
    /// One of those that run a Pod of their own.
    #[serde(skip)]
    Pod(PodCall, PodArgs),
    KubeExec(KubeExec),
    KubeExecAll(KubeExecAll),
    ScaleWorkload(ScaleWorkload),
    KubeOps(KubeOps),
}

#[derive(Deserialize)]
pub enum PodCall {
    KubeTask(KubeTask),
    MultiContainerRun(Box<MultiContainerRun>),
    PrepareData(PrepareData),
}

/// What a Blueprint or an ActionSet changes in a Pod.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodArgs {
    pub pod_override: Map<String, Value>,
    pub pod_labels: BTreeMap<String, String>,
    pub pod_annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubeTask {
    #[serde(default)]
    pub namespace: String,
    pub image: String,
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MultiContainerRun {
    #[serde(default)]
    pub namespace: String,
    pub background_image: String,
    #[serde(deserialize_with = "words")]
    pub background_command: Vec<String>,
    pub output_image: String,
    #[serde(deserialize_with = "words")]
    pub output_command: Vec<String>,
    #[serde(default)]
    pub init_image: String,
    #[serde(default, deserialize_with = "words")]
    pub init_command: Vec<String>,
    #[serde(default)]
    pub shared_volume_dir: String,
    #[serde(default)]
    pub shared_volume_medium: String,
    #[serde(default)]
    pub shared_volume_size_limit: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PrepareData {
    pub namespace: String,
    pub image: String,
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
    /// Where to mount each claim.
    #[serde(default)]
    pub volumes: BTreeMap<String, String>,
    #[serde(default)]
    pub serviceaccount: String,
    #[serde(default)]
    pub fail_on_error: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubeExec {
    pub namespace: String,
    pub pod: String,
    #[serde(default)]
    pub container: String,
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
    #[serde(default)]
    repeatable: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubeExecAll {
    pub namespace: String,
    /// Both are names between white space.
    pub pods: String,
    pub containers: String,
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
    #[serde(default)]
    repeatable: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ScaleWorkload {
    pub replicas: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub kind: String,
    #[serde(default)]
    pub wait_for_ready: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KubeOps {
    pub operation: String,
    #[serde(default)]
    pub namespace: String,
    /// YAML.
    #[serde(default)]
    pub spec: String,
    pub object_reference: Option<Reference>,
}

impl KubeCall {
    pub fn new(function: &str, mut args: Value) -> Result<Self> {
        if !POD_FUNCTIONS.contains(&function) {
            make_text(&mut args);
            return typed(json!({function: args}));
        }
        let mut take = |name| args.as_object_mut().and_then(|args| args.remove(name)).unwrap_or_default();
        let pod_override = take("podOverride");
        let mut metadata = json!({"podLabels": take("podLabels"), "podAnnotations": take("podAnnotations")});
        make_text(&mut metadata);
        make_text(&mut args);
        let pod_args = match pod_override {
            // It keeps its numbers, and the nulls by which it deletes.
            Value::Object(pod_override) => PodArgs { pod_override, ..typed(metadata)? },
            other => {
                metadata["podOverride"] = other;
                typed(metadata)?
            }
        };
        Ok(Self::Pod(typed(json!({function: args}))?, pod_args))
    }

    pub fn makes_pod(function: &str) -> bool {
        POD_FUNCTIONS.contains(&function)
    }

    /// Whether it may start again after an interruption at any point.
    pub fn is_repeatable(&self) -> bool {
        match self {
            // A second attempt attaches to the Pod of the first.
            Self::Pod(..) | Self::ScaleWorkload(_) => true,
            Self::KubeExec(KubeExec { repeatable, .. }) | Self::KubeExecAll(KubeExecAll { repeatable, .. }) => {
                repeatable == "true"
            }
            Self::KubeOps(KubeOps { operation, .. }) => matches!(&**operation, "patch" | "delete"),
        }
    }
}

/// A lone string is a list of one.
fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "must be a list of strings")]
    enum Words {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Words::deserialize(deserializer)? {
        Words::One(word) => vec![word],
        Words::Many(words) => words,
    })
}
