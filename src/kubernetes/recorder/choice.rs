//! Which kinds the settings ask for.
//!
//! A setting is a name, or a pattern such as `*` or `*.cert-manager.io`. With a `-` before it, it is an exclusion. The
//! setting that names a kind most exactly decides, and an exclusion wins a tie. The defaults count as `*` does.

use crate::api::resource::id::parse_name;
use crate::error::{Error, Result, excerpt};
use crate::kubernetes::api::discovery::{may_mean, split};
use crate::kubernetes::kinds::STANDARD;

/// The defaults that every account has been able to read since release 0.1.0.
const REQUIRED_DEFAULTS: [&str; 6] =
    ["Event", "Pod", "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch"];
/// It is required too, unless namespaces are chosen: no Role can grant it.
const NODE: &str = "Node";
/// The chart and `deploy/kubernetes-rbac.yaml` grant just these and those above.
const OPTIONAL_DEFAULTS: [&str; 18] = [
    "ConfigMap",
    "Service",
    "ServiceAccount",
    "Namespace",
    "PersistentVolumeClaim",
    "ResourceQuota",
    "LimitRange",
    "ReplicaSet.apps",
    "CronJob.batch",
    "HorizontalPodAutoscaler.autoscaling",
    "EndpointSlice.discovery.k8s.io",
    "Ingress.networking.k8s.io",
    "NetworkPolicy.networking.k8s.io",
    "Role.rbac.authorization.k8s.io",
    "RoleBinding.rbac.authorization.k8s.io",
    "ClusterRole.rbac.authorization.k8s.io",
    "ClusterRoleBinding.rbac.authorization.k8s.io",
    "CustomResourceDefinition.apiextensions.k8s.io",
];
/// The collections that no pattern matches. Secrets are too delicate, leases are renewed every few seconds, and the
/// last two repeat what EndpointSlices and the core group's Events say.
const BY_NAME_ONLY: [&str; 5] =
    ["Secret", "Lease.coordination.k8s.io", "LeaseCandidate.coordination.k8s.io", "Endpoints", "Event.events.k8s.io"];
/// Each kind has a connection of its own.
const MAX_SETTINGS: usize = 100;
const ANY: &str = "*";

/// Why a kind is recorded, from the weakest reason to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A pattern matches it. It ends when the cluster no longer has it.
    Matched,
    /// It is a default that the account may lack the right to.
    Optional,
    Required,
}

/// How exactly a setting names a kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exactness {
    All,
    Group,
    Name,
}

/// The kinds' settings, checked.
pub struct Choice {
    /// Each a kind, its plural or its short name, and then perhaps a dot and its group.
    named: Vec<String>,
    /// Those that are not excluded.
    defaults: Vec<(&'static str, Need)>,
    patterns: Vec<String>,
    /// Without their `-`.
    exclusions: Vec<String>,
}

impl Choice {
    /// `own` are the kinds of the cluster's table, which take the place of the defaults unless they only exclude.
    /// `more` come on top. `has_namespaces` says that only some are recorded.
    pub fn new(own: Option<Vec<String>>, more: &[String], has_namespaces: bool) -> Result<Self> {
        let has_defaults =
            own.as_ref().is_none_or(|own| !own.is_empty() && own.iter().all(|it| it.trim().starts_with('-')));
        let given = own.iter().flatten().chain(more.iter().filter(|setting| !setting.is_empty()));
        let mut settings = Vec::from_iter(given.map(|setting| setting.trim()));
        settings.sort_unstable();
        settings.dedup();
        if settings.len() > MAX_SETTINGS {
            return Err(Error::invalid(format!(
                "kinds: must be at most {MAX_SETTINGS}: a pattern such as '*' counts as one"
            )));
        }
        let mut choice = Self { named: Vec::new(), defaults: Vec::new(), patterns: Vec::new(), exclusions: Vec::new() };
        for setting in settings {
            let (list, text) = match setting.strip_prefix('-') {
                Some(excluded) => (&mut choice.exclusions, excluded),
                None if exactness(setting) == Exactness::Name => (&mut choice.named, setting),
                None => (&mut choice.patterns, setting),
            };
            if text != ANY && parse_name(text.strip_prefix("*.").unwrap_or(text)).is_err() {
                return Err(Error::invalid(format!(
                    "a kind must be as Service or Ingress.networking.k8s.io, a pattern as '*' or '*.cert-manager.io', \
                     and an exclusion as -ConfigMap, not {}",
                    excerpt(setting)
                )));
            }
            list.push(text.to_owned());
        }
        if has_defaults {
            let node = (NODE, if has_namespaces { Need::Optional } else { Need::Required });
            let required = REQUIRED_DEFAULTS.map(|kind| (kind, Need::Required));
            let all = required.into_iter().chain([node]).chain(OPTIONAL_DEFAULTS.map(|kind| (kind, Need::Optional)));
            choice.defaults =
                all.filter(|(kind, _)| !choice.excludes(Exactness::All, kind, &short_names(kind))).collect();
        }
        choice.check()?;
        Ok(choice)
    }

    /// A misspelt exclusion would store what was meant to be left out.
    fn check(&self) -> Result<()> {
        if self.has_patterns() {
            return Ok(());
        }
        if self.named.is_empty() && self.defaults.is_empty() {
            return Err(Error::invalid("kinds: none is left to record"));
        }
        let is_known = |text: &str| {
            let (name, _) = split(text);
            name == ANY
                || STANDARD.iter().any(|(kind, _)| may_mean(name, kind, &short_names(kind)))
                || self.named.iter().any(|named| split(named).0.eq_ignore_ascii_case(name))
        };
        match self.exclusions.iter().find(|text| !is_known(text)) {
            Some(odd) => {
                Err(Error::invalid(format!("-{odd} excludes nothing: it is neither a standard kind nor a chosen one")))
            }
            None => Ok(()),
        }
    }

    /// The kinds to look for, whatever the cluster has.
    pub fn listed(&self) -> impl Iterator<Item = (&str, Need)> {
        let defaults = self.defaults.iter().filter(|(kind, _)| !self.is_named(kind)).map(|(kind, need)| (*kind, *need));
        self.named.iter().map(|kind| (kind.as_str(), Need::Required)).chain(defaults)
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether a pattern asks for the collection of this name.
    pub fn matches(&self, collection: &str, aliases: &[String]) -> bool {
        let best = self.patterns.iter().filter(|it| covers(it, collection, aliases)).map(|it| exactness(it)).max();
        !BY_NAME_ONLY.contains(&collection) && best.is_some_and(|best| !self.excludes(best, collection, aliases))
    }

    /// Whether a kind that was named has turned out to be one that an exclusion names too.
    pub fn excludes_by_name(&self, collection: &str, aliases: &[String]) -> bool {
        self.excludes(Exactness::Name, collection, aliases)
    }

    /// The exclusions that none of these collections falls under.
    pub fn idle_exclusions(&self, collections: &[(String, &[String])]) -> Vec<&str> {
        let is_idle = |text: &&str| !collections.iter().any(|(name, aliases)| covers(text, name, aliases));
        self.exclusions.iter().map(String::as_str).filter(is_idle).collect()
    }

    fn is_named(&self, kind: &str) -> bool {
        self.named.iter().any(|named| named == kind)
    }

    fn excludes(&self, least: Exactness, collection: &str, aliases: &[String]) -> bool {
        self.exclusions.iter().any(|text| exactness(text) >= least && covers(text, collection, aliases))
    }
}

fn exactness(setting: &str) -> Exactness {
    match split(setting) {
        (ANY, None) => Exactness::All,
        (ANY, Some(_)) => Exactness::Group,
        _ => Exactness::Name,
    }
}

/// Whether a name or a pattern stands for the collection. A name without a group stands for those of every group.
fn covers(setting: &str, collection: &str, aliases: &[String]) -> bool {
    match split(setting) {
        (ANY, wanted) => {
            wanted.is_none_or(|wanted| wanted == collection.split_once('.').map_or("", |(_, group)| group))
        }
        _ => may_mean(setting, collection, aliases),
    }
}

fn short_names(collection: &str) -> Vec<String> {
    let standard = STANDARD.iter().filter(|(kind, _)| *kind == split(collection).0);
    standard.flat_map(|(_, names)| names.iter().map(|name| (*name).to_owned())).collect()
}
