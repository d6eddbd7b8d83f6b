//! What the operator lets this server's runs do, beyond their work on the log.

use std::sync::Arc;

use tokio::task::block_in_place;

use super::kanister::action_set::{ActionSet, cluster_of};
use super::kanister::blueprint::{Action, Blueprint, Phase};
use super::kanister::call::Call;
use crate::api::resource::Resource;
use crate::api::resource::apply::Effect;
use crate::api::warning::{Warning, WarningCode};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::kubernetes::control::{Cluster, Clusters};
use crate::resources::{Kind, Reference};

pub struct Abilities {
    pub allows_exec: bool,
    pub clusters: Clusters,
}

impl Abilities {
    pub(super) fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        self.clusters.get(name).cloned().ok_or_else(|| {
            let others = Vec::from_iter(self.clusters.keys().map(String::as_str)).join(", ");
            let others = if others.is_empty() { others } else { format!(", only on {others}") };
            let cause =
                format!("runs may not act on the cluster {}{others}: give every server --act-on", excerpt(name));
            Error::new(ErrorKind::Forbidden, cause)
        })
    }

    /// The cluster, namespace and name of each object that a run works on. A second run on a workload would take the
    /// first's scale-down for its usual size. Kinds do not count, since each has many spellings.
    pub(super) fn claims(&self, run: &Resource, set: &ActionSet) -> Vec<[String; 3]> {
        let Some(cluster) = cluster_of(run).and_then(|name| self.clusters.get(name)) else { return Vec::new() };
        let objects = set.spec.actions.iter().filter(|spec| !spec.is_about_log()).map(|spec| &spec.object);
        let claim = |object: &Reference| {
            let namespace = if object.namespace.is_empty() { cluster.home() } else { &object.namespace };
            [&*cluster.name, namespace, &object.name].map(str::to_owned)
        };
        objects.map(claim).collect()
    }

    pub(super) fn require_exec(&self) -> Result<()> {
        let off = || Error::new(ErrorKind::Forbidden, "Exec is off: give every server --allow-exec");
        self.allows_exec.then_some(()).ok_or_else(off)
    }

    /// Refuses a function that this server runs for nobody.
    pub(super) fn check(&self, phase: &Phase) -> Result<()> {
        match &*phase.func {
            "Exec" => self.require_exec(),
            function if Call::needs_cluster(function) && self.clusters.is_empty() => {
                let cause = format!("{function} needs a cluster, and runs may act on none: give every server --act-on");
                Err(Error::new(ErrorKind::Forbidden, cause))
            }
            _ => Ok(()),
        }
        .map_err(|error| error.about(phase))
    }

    /// Warns of what an apply has stored, and this server cannot run.
    pub fn caveats(&self, effects: &[Effect]) -> Vec<Warning> {
        let resources = effects.iter().filter_map(|effect| effect.resource.as_ref());
        let warnings = resources.flat_map(|resource| {
            let warning = |cause| Warning::new(WarningCode::Ignored, format!("{}: {cause}", resource.id()));
            self.obstacles(resource).into_iter().map(warning)
        });
        warnings.collect()
    }

    fn obstacles(&self, resource: &Resource) -> Vec<Error> {
        match Kind::of(resource) {
            Some(Kind::Blueprint) => {
                let Blueprint { actions } = Kind::Blueprint.read(resource).unwrap_or_default();
                let check = |action: &Action| {
                    // Admission has checked the others.
                    if !action.is_local() {
                        block_in_place(|| action.check())?;
                    }
                    action.all_phases().try_for_each(|phase| self.check(phase))
                };
                let about = |name: &str, error: Error| error.about(format!("the action {} cannot run", excerpt(name)));
                actions.iter().filter_map(|(name, action)| Some(about(name, check(action).err()?))).collect()
            }
            Some(Kind::ActionSet | Kind::Schedule) => {
                Vec::from_iter(cluster_of(resource).and_then(|name| self.cluster(name).err()))
            }
            _ => Vec::new(),
        }
    }
}
