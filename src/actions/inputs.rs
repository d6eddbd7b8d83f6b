//! Finds the resources whose values a Blueprint renders into a function's arguments. Whoever writes one chooses a
//! command, a path or what is pruned, so only management may.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use regex::{Captures, Regex};
use serde_json::json;
use tokio::sync::Mutex;

use super::kanister::action_set::{ActionSet, ActionSpec, State, cluster_of};
use super::kanister::blueprint::{Action, Blueprint, Phase};
use super::kanister::call::Call;
use super::kanister::schedule::Schedule;
use super::schedule::LABEL;
use crate::api::resource::Resource;
use crate::api::resource::id::{CONFIG_MAP, ResourceId, SECRET};
use crate::error::Result;
use crate::log::Log;
use crate::log::mirror::Mirror;
use crate::resources::{self, Inputs, Kind, Reference, UserOf};
use crate::template::{self, Path};

/// A template that is only an option, which the ActionSet or the Schedule fixes.
static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\{\{\s*(?:\.Options\.(\w+)|index\s+\.Options\s+"([^"\\]*)")\s*\}\}"#).expect("a valid pattern")
});

/// The parts of `.Object` that the reference to it fixes.
const NAMING_FIELDS: [&[&str]; 2] = [&["Object", "metadata", "name"], &["Object", "metadata", "namespace"]];

pub fn follow() -> Box<dyn Inputs> {
    Box::new(RunInputs(Mutex::new(Mirrors {
        blueprints: resources::mirror(Kind::Blueprint, |it, _| Some((it.id().clone(), readings(&it)?))),
        schedules: resources::mirror(Kind::Schedule, |it, _| Caller::of_schedule(&it).filter(|_| is_local(&it))),
        sets: resources::mirror(Kind::ActionSet, |it, _| Caller::of_set(&it).filter(|_| is_local(&it))),
    })))
}

/// A run on a cluster reads that cluster's objects, and not annals's resources.
fn is_local(caller: &Resource) -> bool {
    cluster_of(caller).is_none()
}

struct RunInputs(Mutex<Mirrors>);

struct Mirrors {
    /// With the readings of its actions, by name.
    blueprints: Mirror<(ResourceId, BTreeMap<String, Reading>)>,
    schedules: Mirror<Caller>,
    sets: Mirror<Caller>,
}

/// What one action of a Blueprint lets reach a function.
struct Reading {
    /// Paths into the parameters.
    paths: Vec<Path>,
    /// The Secrets and ConfigMaps in its phases' `objects` that are among those, with their templates.
    objects: Vec<Reference>,
}

/// A Schedule or an ActionSet whose actions may yet run.
struct Caller {
    id: ResourceId,
    actions: Vec<ActionSpec>,
    /// That of a Schedule.
    expire_action: Option<String>,
    /// For a complete run, the Schedule whose `expireAction` will get its references. Its own actions are over.
    expired_by: Option<String>,
}

/// Resources that `user` reads. Its reference may hold templates, which stand for any text.
struct Input {
    reference: Reference,
    user: ResourceId,
}

impl Inputs for RunInputs {
    fn current<'a>(&'a self, log: &'a Log) -> BoxFuture<'a, Result<UserOf>> {
        async move {
            let mut mirrors = self.0.lock().await;
            mirrors.blueprints.read(log).await?;
            mirrors.schedules.read(log).await?;
            mirrors.sets.read(log).await?;
            let inputs = mirrors.inputs();
            let user_of = move |id: &ResourceId| inputs.iter().find(|it| it.covers(id)).map(|it| it.user.clone());
            Ok(Box::new(user_of) as UserOf)
        }
        .boxed()
    }
}

impl Mirrors {
    fn inputs(&self) -> Vec<Input> {
        let blueprints: HashMap<_, _> =
            self.blueprints.iter().map(|(id, it)| ((id.namespace(), id.name()), it)).collect();
        let expire_actions: HashMap<_, _> =
            self.schedules.iter().map(|it| ((it.id.namespace(), it.id.name()), it.expire_action.as_ref())).collect();
        let mut inputs = Vec::new();
        for caller in self.schedules.iter().chain(self.sets.iter()) {
            let namespace = caller.id.namespace();
            for spec in &caller.actions {
                // The built-in Blueprints read only options and artifacts.
                let Some(readings) = blueprints.get(&(namespace, &*spec.blueprint)) else { continue };
                let names = match &caller.expired_by {
                    Some(schedule) => [expire_actions.get(&(namespace, &**schedule)).copied().flatten(), None],
                    None => [Some(&spec.name), caller.expire_action.as_ref()],
                };
                let references = names.into_iter().filter_map(|name| readings.get(name?)).flat_map(|it| it.of(spec));
                inputs.extend(references.map(|reference| Input { reference, user: caller.id.clone() }));
            }
        }
        // What a Blueprint names outright is its input whenever someone runs it.
        for (id, readings) in self.blueprints.iter() {
            let named = readings.values().flat_map(|reading| &reading.objects).filter(|it| !has_template(it));
            inputs.extend(named.map(|reference| Input { reference: reference.clone(), user: id.clone() }));
        }
        inputs
    }
}

impl Caller {
    fn of_schedule(resource: &Resource) -> Option<Self> {
        let Schedule { spec, .. } = Kind::Schedule.read(resource).ok()?;
        let actions = spec.run().actions;
        Some(Self { id: resource.id().clone(), actions, expire_action: spec.expire_action, expired_by: None })
    }

    fn of_set(resource: &Resource) -> Option<Self> {
        let ActionSet { spec, status } = Kind::ActionSet.read(resource).ok()?;
        let expired_by = match status.state {
            State::Pending | State::Running => None,
            State::Complete => Some(resource.label(LABEL)?.to_owned()),
            State::Failed => return None,
        };
        Some(Self { id: resource.id().clone(), actions: spec.actions, expire_action: None, expired_by })
    }
}

fn readings(resource: &Resource) -> Option<BTreeMap<String, Reading>> {
    let Blueprint { actions } = Kind::Blueprint.read(resource).ok()?;
    // Without a cluster, any other action fails before its first phase.
    let runnable = actions.into_iter().filter(|(_, action)| action.is_local());
    Some(runnable.map(|(name, action)| (name, Reading::new(&action))).collect())
}

impl Reading {
    fn new(action: &Action) -> Self {
        // `Wait` can only delay. Artifacts become the arguments of later runs.
        let acting = action.all_phases().filter(|phase| !matches!(phase.call(), Ok(Call::Wait(_))));
        let arguments: Vec<_> = acting.map(|phase| &phase.args).collect();
        let objects: Vec<_> = action.all_phases().map(|phase| &phase.objects).collect();
        // If that cannot be worked out, it may read everything.
        let paths = template::paths_read(&json!([arguments, objects, action.output_artifacts]));
        let mut paths = paths.unwrap_or_else(|_| vec![Path::new()]);
        paths.retain(|path| !NAMING_FIELDS.iter().any(|fixed| path == fixed));
        let mut reading = Self { paths, objects: Vec::new() };
        for phase in &action.phases {
            reading.add_objects(&["Phases", &phase.name], phase);
        }
        if let Some(phase) = &action.defer_phase {
            reading.add_objects(&["DeferPhase"], phase);
        }
        reading
    }

    /// `place` is where the parameters have the phase.
    fn add_objects(&mut self, place: &[&str], phase: &Phase) {
        for (name, reference) in &phase.objects {
            let is_open = [&reference.kind, &reference.resource].iter().any(|it| it.contains("{{"));
            for (kind, field) in [(SECRET, "Secrets"), (CONFIG_MAP, "ConfigMaps")] {
                let mut path = [place, &[field]].concat();
                path.extend(Some(name.as_str()).filter(|name| !name.contains("{{")));
                if (is_open || reference.is_of(kind)) && self.sees(&path) {
                    self.objects.push(with_kind(reference, kind));
                }
            }
        }
    }

    /// Whether it can see the value at this path, or a part of it.
    fn sees(&self, path: &[&str]) -> bool {
        self.paths.iter().any(|own| own.iter().zip(path).all(|(own, name)| own == name))
    }

    /// The resources that it reads when it is called so.
    fn of(&self, spec: &ActionSpec) -> Vec<Reference> {
        let option = |found: &Captures| {
            let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
            spec.options.get(name).cloned().unwrap_or_default()
        };
        let fill = |text: &str| OPTION.replace_all(text, option).into_owned();
        let filled = |it: &Reference| Reference { name: fill(&it.name), namespace: fill(&it.namespace), ..it.clone() };
        let mut references: Vec<_> = self.objects.iter().map(filled).collect();
        for (kind, field, given) in [(SECRET, "Secrets", &spec.secrets), (CONFIG_MAP, "ConfigMaps", &spec.config_maps)]
        {
            let seen = given.iter().filter(|(name, _)| self.sees(&[field, name]));
            references.extend(seen.map(|(_, reference)| with_kind(reference, kind)));
        }
        references.extend(self.sees(&["Object"]).then(|| spec.object.clone()));
        references
    }
}

impl Input {
    fn covers(&self, id: &ResourceId) -> bool {
        let Reference { namespace, name, .. } = &self.reference;
        let is_in_namespace =
            may_render(namespace, id.namespace()) || namespace.is_empty() && id.namespace() == self.user.namespace();
        is_in_namespace && may_render(name, id.name()) && self.reference.is_of(id.kind())
    }
}

fn with_kind(reference: &Reference, kind: &str) -> Reference {
    Reference { kind: kind.to_owned(), ..reference.clone() }
}

fn has_template(reference: &Reference) -> bool {
    reference.name.contains("{{") || reference.namespace.contains("{{")
}

/// Whether a text, which may hold templates, can render to `name`.
fn may_render(text: &str, name: &str) -> bool {
    text.split_once("{{").map_or(text == name, |(start, _)| name.starts_with(start.trim_end()))
}
