//! One run of actions: what is asked for, and how it went.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use chrono::{DateTime, Utc};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::blueprint::Artifact;
use super::kube_call::PodArgs;
use crate::api::resource::Resource;
use crate::error::{Error, Result};
use crate::resources::{API_VERSION, Kind, Reference};

const MAX_ACTIONS: usize = 32;
/// The kind of an action's object that stands for the whole log.
pub const LOG: &str = "Log";
pub const SOURCE: &str = "Source";
/// On an ActionSet or a Schedule, it names the cluster that the actions work on.
const CLUSTER_ANNOTATION: &str = "annals/cluster";

static VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(v?\d+(\.\d+){0,2}([-+][\w.+-]+)?)?$").expect("a valid pattern"));

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ActionSet {
    pub spec: Spec,
    pub status: RunStatus,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub actions: Vec<ActionSpec>,
    #[serde(skip_serializing)]
    pub cancel: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ActionSpec {
    pub name: String,
    pub blueprint: String,
    pub object: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Reference>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub artifacts: BTreeMap<String, Artifact>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub config_maps: BTreeMap<String, Reference>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, Reference>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
    /// Each function has only its default version, to which Kanister falls back too.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub preferred_version: String,
    /// It has no effect.
    #[serde(skip_serializing)]
    pub repository_server: Option<Reference>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub pod_override: Map<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Pending,
    Running,
    Complete,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunStatus {
    pub state: State,
    /// Why it is still pending.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub actions: Vec<ActionStatus>,
    /// The first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    pub progress: Progress,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ActionStatus {
    pub name: String,
    pub object: Reference,
    pub blueprint: String,
    /// The `resourceVersion` that the run started with. A built-in Blueprint has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blueprint_version: Option<String>,
    pub phases: Vec<PhaseStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defer_phase: Option<PhaseStatus>,
    /// Only once all phases have succeeded.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub artifacts: BTreeMap<String, Artifact>,
}

pub type Output = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PhaseStatus {
    pub name: String,
    pub state: State,
    /// How often it was started.
    pub attempts: u32,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub output: Output,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    pub progress: PhaseProgress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub running_phase: String,
    pub percent_completed: Percent,
    #[serde(flatten)]
    pub measures: Measures,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PhaseProgress {
    pub progress_percent: Percent,
    #[serde(flatten)]
    pub measures: Measures,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Measures {
    #[serde(skip_serializing_if = "is_zero")]
    pub size_downloaded_b: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub size_uploaded_b: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated_download_size_b: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated_upload_size_b: u64,
    /// What is left of a running phase. Kanister's Go has the other spelling.
    #[serde(skip_serializing_if = "is_zero", alias = "estinatedTimeSeconds")]
    pub estimated_time_seconds: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<DateTime<Utc>>,
}

/// Kanister writes it as text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Percent(pub u8);

impl TryFrom<String> for Percent {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<Percent> for String {
    fn from(Percent(percent): Percent) -> Self {
        percent.to_string()
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Complete | Self::Failed)
    }
}

impl ActionSpec {
    /// Kanister's tools write an empty one for none.
    pub fn profile(&self) -> Option<&Reference> {
        self.profile.as_ref().filter(|profile| !profile.name.is_empty())
    }

    /// Whether its object is the log or a source, which are annals's own even in a run on a cluster.
    pub fn is_about_log(&self) -> bool {
        let Reference { api_version, group, .. } = &self.object;
        let is_own = api_version.is_empty() && group.is_empty();
        self.object == Reference::default() || is_own && [LOG, SOURCE].iter().any(|kind| self.object.is_of(kind))
    }

    pub fn pod_args(&self) -> PodArgs {
        let Self { pod_override, pod_labels, pod_annotations, .. } = self.clone();
        PodArgs { pod_override, pod_labels, pod_annotations }
    }
}

/// The cluster that an ActionSet or a Schedule names.
pub fn cluster_of(resource: &Resource) -> Option<&str> {
    resource.metadata.get("annotations")?.get(CLUSTER_ANNOTATION)?.as_str()
}

impl Spec {
    pub fn check(&self) -> Result<()> {
        if self.actions.len() > MAX_ACTIONS {
            return Err(Error::too_large(format!("spec.actions: has over {MAX_ACTIONS}")));
        }
        for (number, action) in self.actions.iter().enumerate() {
            let fault = match action {
                _ if action.name.is_empty() => "name: is required",
                _ if action.blueprint.is_empty() => "blueprint: is required",
                _ if !VERSION.is_match(&action.preferred_version) => "preferredVersion: must be such as v1.0.0",
                _ => continue,
            };
            return Err(Error::invalid(format!("spec.actions[{number}].{fault}")));
        }
        Ok(())
    }

    pub fn into_resource(self, mut metadata: Value, cluster: Option<&str>) -> Result<Resource> {
        if let Some(cluster) = cluster {
            metadata["annotations"][CLUSTER_ANNOTATION] = cluster.into();
        }
        json!({"apiVersion": API_VERSION, "kind": Kind::ActionSet.as_str(), "metadata": metadata, "spec": self})
            .try_into()
    }
}

impl ActionSet {
    /// The same actions under another name, with what these have made as their input.
    pub fn sequel(&self, action: &str) -> Result<Spec> {
        if self.status.state != State::Complete {
            return Err(Error::conflict("is not complete, so it has no artifacts to start from"));
        }
        let actions = self.spec.actions.iter().zip(&self.status.actions).map(|(spec, status)| ActionSpec {
            name: action.to_owned(),
            artifacts: status.artifacts.clone(),
            ..spec.clone()
        });
        Ok(Spec { actions: actions.collect(), cancel: false })
    }
}

impl ActionStatus {
    /// With the deferred one last.
    pub fn all_phases(&self) -> impl Iterator<Item = &PhaseStatus> {
        self.phases.iter().chain(&self.defer_phase)
    }
}

impl RunStatus {
    /// Keeps the first.
    pub fn fail(&mut self, message: String) {
        self.error.get_or_insert(Failure { message });
    }

    /// Works the whole run's progress out from its phases'. The deferred ones count for no percent.
    pub fn sum_up(&mut self) {
        let phases = || self.actions.iter().flat_map(ActionStatus::all_phases);
        let measures = || phases().map(|phase| phase.progress.measures);
        let percents =
            self.actions.iter().flat_map(|it| &it.phases).map(|it| usize::from(it.progress.progress_percent.0));
        let mean = percents.clone().sum::<usize>().checked_div(percents.count());
        self.progress = Progress {
            running_phase: phases().find(|it| it.state == State::Running).map(|it| it.name.clone()).unwrap_or_default(),
            percent_completed: Percent(mean.unwrap_or(if self.state == State::Complete { 100 } else { 0 }) as u8),
            measures: Measures {
                size_downloaded_b: measures().map(|it| it.size_downloaded_b).sum(),
                size_uploaded_b: measures().map(|it| it.size_uploaded_b).sum(),
                estimated_download_size_b: measures().map(|it| it.estimated_download_size_b).sum(),
                estimated_upload_size_b: measures().map(|it| it.estimated_upload_size_b).sum(),
                estimated_time_seconds: measures().map(|it| it.estimated_time_seconds).max().unwrap_or(0),
                last_transition_time: measures().filter_map(|it| it.last_transition_time).max(),
            },
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_spellings_of_the_estimate_and_writes_the_right_one() {
        for name in ["estimatedTimeSeconds", "estinatedTimeSeconds"] {
            let progress: PhaseProgress = serde_json::from_value(json!({"progressPercent": "40", name: 7})).unwrap();
            assert_eq!(json!(progress), json!({"progressPercent": "40", "estimatedTimeSeconds": 7}));
        }
    }
}
