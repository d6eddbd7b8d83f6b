//! Which cluster to record, and how to log in to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::kubeconfig;
use crate::api::resource::id::parse_name;
use crate::error::{Error, Result, excerpt};
use crate::event::{source, time};

/// In place of a file: the service account of the Pod that annals runs in.
const IN_CLUSTER: &str = "in-cluster";
/// `deploy/kubernetes-rbac.yaml` grants just these.
const DEFAULT_KINDS: [&str; 7] =
    ["Event", "Pod", "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch", "Node"];
/// Each has a connection of its own.
const MAX_KINDS: usize = 100;
/// Events expire after an hour, but go sooner with their namespace, whose Pods get this long to stop.
const DEFAULT_EVENT_LIFETIME: Duration = Duration::from_secs(30);
const DEFAULT_WATCH_TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A `[[kubernetes]]` table of the configuration file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    pub kubeconfig: Option<PathBuf>,
    context: Option<String>,
    kinds: Option<Vec<String>>,
    event_lifetime: Option<String>,
    watch_timeout: Option<String>,
}

impl Settings {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// What may be relative to the configuration file.
    pub fn path(&mut self) -> Option<&mut PathBuf> {
        self.kubeconfig.as_mut().filter(|path| *path != Path::new(IN_CLUSTER))
    }
}

/// Settings that have been checked.
pub struct Cluster {
    /// Of its source.
    pub name: String,
    /// Each a kind, its plural or its short name, and then perhaps a dot and its group.
    pub(super) kinds: Vec<String>,
    /// For how long the cluster is taken to keep every Event.
    pub(super) event_lifetime: Duration,
    pub(super) watch_timeout: Duration,
    /// Of the API server, as of start-up.
    pub(super) address: String,
    /// Absent inside the cluster.
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
}

impl Cluster {
    /// `more` are kinds beside those of the settings.
    pub fn new(settings: Settings, more: &[String]) -> Result<Self> {
        let name = source::parse_name(&settings.name).map_err(|error| error.about("a Kubernetes cluster's name"))?;
        Self::check(settings, more).map_err(|error| error.about(format_args!("Kubernetes cluster {name}")))
    }

    fn check(mut settings: Settings, more: &[String]) -> Result<Self> {
        let mut kinds = settings.kinds.take().unwrap_or_else(|| DEFAULT_KINDS.map(str::to_owned).into());
        kinds.extend(more.iter().filter(|kind| !kind.is_empty()).cloned());
        kinds.sort();
        kinds.dedup();
        if let Some(odd) = kinds.iter().find(|kind| parse_name(kind).is_err()) {
            return Err(Error::invalid(format!(
                "a kind must be as Service or Ingress.networking.k8s.io, not {}",
                excerpt(odd)
            )));
        }
        if !(1..=MAX_KINDS).contains(&kinds.len()) {
            return Err(Error::invalid(format!("kinds: must be from 1 to {MAX_KINDS}")));
        }
        if settings.kubeconfig.is_none() {
            return Err(Error::invalid(format!("kubeconfig: is required: a file, or {IN_CLUSTER}")));
        }
        let cluster = Self {
            kinds,
            event_lifetime: time::setting("event_lifetime", &settings.event_lifetime, DEFAULT_EVENT_LIFETIME)?,
            watch_timeout: time::setting("watch_timeout", &settings.watch_timeout, DEFAULT_WATCH_TIMEOUT)?,
            address: String::new(),
            kubeconfig: settings.path().cloned(),
            context: settings.context,
            name: settings.name,
        };
        let url = cluster.config()?.cluster_url;
        // Without any login that it holds.
        let host = url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
        Ok(Self { address: format!("{}://{host}", url.scheme_str().unwrap_or("https")), ..cluster })
    }

    /// Reads the files again, so that a renewed login needs no restart.
    pub(super) fn config(&self) -> Result<kube::Config> {
        let mut config = match &self.kubeconfig {
            None => kube::Config::incluster().map_err(|error| Error::invalid(format!("{IN_CLUSTER}: {error}")))?,
            Some(path) => kubeconfig::read(path, self.context.as_deref())?,
        };
        // The recorder has its own pauses, and says why it is waiting.
        (config.connect_timeout, config.default_retry) = (Some(CONNECT_TIMEOUT), false);
        Ok(config)
    }
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.name, self.address)
    }
}
