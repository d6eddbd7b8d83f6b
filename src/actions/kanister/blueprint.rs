//! What an action does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::call::Call;
use crate::error::{Error, Result, excerpt};
use crate::event::time;
use crate::resources::Reference;
use crate::template;

const MAX_PHASES: usize = 100;
const DEFAULT_TIMEOUT: Duration = Duration::from_hours(12);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Blueprint {
    pub actions: BTreeMap<String, Action>,
}

/// The first four fields have no effect, as in Kanister.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Action {
    name: String,
    kind: String,
    config_map_names: Vec<String>,
    secret_names: Vec<String>,
    pub input_artifact_names: Vec<String>,
    pub output_artifacts: BTreeMap<String, Artifact>,
    pub phases: Vec<Phase>,
    pub defer_phase: Option<Phase>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Phase {
    pub func: String,
    #[serde(default)]
    pub name: String,
    /// Secrets and ConfigMaps, for the templates.
    #[serde(default)]
    pub objects: BTreeMap<String, Reference>,
    #[serde(default)]
    pub args: Map<String, Value>,
    timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Artifact {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub key_value: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kopia_snapshot: String,
}

impl Blueprint {
    /// An action that is not [local](Action::is_local) is stored as it is. Its faults are only warned of, until it is run.
    pub fn check(&self) -> Result<()> {
        let runnable = self.actions.iter().filter(|(_, action)| action.is_local());
        { runnable }
            .try_for_each(|(name, action)| action.check().map_err(|error| error.about(format!("actions.{name}"))))
    }
}

impl Action {
    /// With the deferred one last.
    pub fn all_phases(&self) -> impl Iterator<Item = &Phase> {
        self.phases.iter().chain(&self.defer_phase)
    }

    /// Whether annals runs all its functions, and without a cluster.
    pub fn is_local(&self) -> bool {
        self.all_phases().all(|phase| Call::is_local(&phase.func))
    }

    /// All that can be known without the parameters.
    pub fn check(&self) -> Result<()> {
        if self.phases.len() > MAX_PHASES {
            return Err(Error::too_large(format!("has over {MAX_PHASES} phases")));
        }
        // A function that is missing says more than any other fault.
        let mut phases: Vec<_> = self.all_phases().collect();
        phases.sort_by_key(|phase| Call::exists(&phase.func));
        phases.iter().try_for_each(|phase| phase.check().map_err(|error| error.about(phase)))?;

        let mut names = BTreeSet::new();
        if let Some(repeated) = self.phases.iter().find(|phase| !names.insert(&phase.name)) {
            return Err(Error::invalid("needs a name of its own").about(repeated));
        }
        let artifacts = serde_json::to_value(&self.output_artifacts).expect("only string keys");
        template::check(&artifacts).map_err(|error| error.about("outputArtifacts"))
    }
}

impl Phase {
    fn check(&self) -> Result<()> {
        self.call()?;
        self.timeout()?;
        template::check(&Value::Object(self.args.clone()))
    }

    /// With its templates as they are written.
    pub fn call(&self) -> Result<Call> {
        Call::new(&self.func, Value::Object(self.args.clone()))
    }

    pub fn timeout(&self) -> Result<Duration> {
        self.timeout.as_deref().map_or(Ok(DEFAULT_TIMEOUT), time::parse_duration).map_err(|it| it.about("timeout"))
    }
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "phase {}", excerpt(&self.name))
    }
}
