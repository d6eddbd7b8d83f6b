//! What a run is to do. It is taken from the Blueprints at its start, and stored until its end, so that
//! no edit, prune or upgrade keeps the next leader from cleaning up.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::acl::rights::Rights;
use crate::actions::Engine;
use crate::actions::kanister::action_set::{
    ActionSpec, ActionStatus, LOG, PhaseStatus, RunStatus, Spec, State, cluster_of,
};
use crate::actions::kanister::blueprint::{Action, Blueprint, Phase};
use crate::actions::subject::Launched;
use crate::api::resource::Resource;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::limits::MIB;
use crate::event::time;
use crate::kubernetes::control::Session;
use crate::log::objects::{ObjectId, to_value};
use crate::resources::{Kind, Reference};

static BUILT_IN: LazyLock<BTreeMap<String, Blueprint>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("../builtin.yaml")).expect("the tests run each of them"));

/// The actions of one run, as JSON. Each counts as often as the run calls it.
const MAX_PLAN_BYTES: usize = 4 * MIB;

/// How long a run waits for its cluster before it starts. It has had no effect yet, so it may as well fail.
const CLUSTER_PATIENCE: Duration = Duration::from_secs(15);

/// One for each of the set's actions.
pub type Plan = Vec<Planned>;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Planned {
    Plain(Action),
    /// One whose object is in a cluster.
    WithObject {
        action: Action,
        object: Box<Launched>,
    },
}

impl Planned {
    pub fn parts(&self) -> (&Action, Option<&Launched>) {
        match self {
            Self::Plain(action) => (action, None),
            Self::WithObject { action, object } => (action, Some(object)),
        }
    }
}

pub fn object_id(run: &ResourceId) -> ObjectId {
    ObjectId { namespace: run.namespace().to_owned(), ..ObjectId::new("RunPlan", run.name()) }
}

/// With the first status: running, and every phase pending. That has an error if a Blueprint, an
/// action, the cluster or an object in it is missing.
pub async fn make(engine: &Engine, run: &Resource, spec: &Spec) -> Result<(Plan, RunStatus)> {
    let (namespace, mut plan) = (run.id().namespace(), Plan::new());
    let mut status = RunStatus { state: State::Running, start_time: Some(time::now()), ..RunStatus::default() };
    let session = match cluster_of(run).filter(|_| !spec.cancel) {
        Some(name) => connect(engine, name).await.inspect_err(|error| status.fail(error.to_string())).ok(),
        None => None,
    };
    let mut bytes = 0;
    for spec in &spec.actions {
        let stored = async { engine.resources.get(&Rights::Management, &id(namespace, spec)?).await };
        // Any token may write a kind of that name in another API group, and must not hide a built-in one with it.
        let counts = |it: &Resource| Kind::of(it).is_some() || !BUILT_IN.contains_key(&spec.blueprint);
        let found =
            stored.await.map(|it| it.filter(counts)).and_then(|it| Ok((pick(it.as_ref(), namespace, spec)?, it)));
        let (action, stored) = match found {
            Err(error) if error.is_retryable() => return Err(error),
            found => found.inspect_err(|error| status.fail(error.to_string())).unwrap_or_default(),
        };
        let pending = |phase: &Phase| PhaseStatus { name: phase.name.clone(), ..PhaseStatus::default() };
        let log = Reference { kind: LOG.to_owned(), ..Reference::default() };
        status.actions.push(ActionStatus {
            name: spec.name.clone(),
            object: if spec.object == Reference::default() { log } else { spec.object.clone() },
            blueprint: spec.blueprint.clone(),
            blueprint_version: stored.and_then(|it| it.version().map(str::to_owned)),
            phases: action.phases.iter().map(pending).collect(),
            defer_phase: action.defer_phase.as_ref().map(pending),
            artifacts: BTreeMap::new(),
        });
        let object = match session.as_ref().filter(|_| !spec.is_about_log() && status.error.is_none()) {
            Some(session) => {
                let object = Launched::read(session, &engine.redactor, &spec.object, &action).await;
                object.inspect_err(|error| status.fail(format!("action {}: object: {error}", excerpt(&spec.name)))).ok()
            }
            None => None,
        };
        let planned = match object {
            Some(object) => Planned::WithObject { action, object: Box::new(object) },
            None => Planned::Plain(action),
        };
        bytes += to_value(&planned).len();
        if bytes > MAX_PLAN_BYTES {
            return Err(Error::too_large(format!("its actions are past the limit of {} MiB", MAX_PLAN_BYTES / MIB)));
        }
        plan.push(planned);
    }
    Ok((plan, status))
}

async fn connect(engine: &Engine, cluster: &str) -> Result<Session> {
    let session = Session::new(engine.abilities.cluster(cluster)?, "annals", CLUSTER_PATIENCE);
    session.greet().await.map_err(|error| error.about(format!("the cluster {cluster}")))?;
    Ok(session)
}

fn id(namespace: &str, spec: &ActionSpec) -> Result<ResourceId> {
    ResourceId::new(Kind::Blueprint.as_str(), namespace, &spec.blueprint).map_err(|error| error.about("blueprint"))
}

fn pick(stored: Option<&Resource>, namespace: &str, spec: &ActionSpec) -> Result<Action> {
    let (id, missing) = (id(namespace, spec)?, |message| Error::new(ErrorKind::NotFound, message));
    let names = |names: Vec<&str>| names.join(", ");
    let blueprint = match (stored, BUILT_IN.get(&spec.blueprint)) {
        (Some(stored), _) => Kind::Blueprint.read(stored).map_err(|error| error.about(&id))?,
        (None, Some(built_in)) => {
            // A misspelt option would widen an export or a prune in silence.
            let text = to_value(built_in);
            if let Some(odd) = spec.options.keys().find(|name| !text.contains(&format!(r#".Options \"{name}\""#))) {
                return Err(Error::invalid(format!("the built-in {} has no option {}", spec.blueprint, excerpt(odd))));
            }
            built_in.clone()
        }
        (None, None) => {
            let known = names(BUILT_IN.keys().map(String::as_str).collect());
            return Err(missing(format!("{id} does not exist, and the built-in ones are {known}")));
        }
    };
    blueprint.actions.get(&spec.name).cloned().ok_or_else(|| {
        let known = names(blueprint.actions.keys().map(String::as_str).collect());
        missing(format!("{id} has no action {}, only {known}", excerpt(&spec.name)))
    })
}
