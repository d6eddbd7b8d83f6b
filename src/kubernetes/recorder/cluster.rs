//! Which cluster to record, and how to log in to it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::choice::Choice;
use super::kubeconfig;
use crate::error::{Error, Result, excerpt};
use crate::event::{source, time};
use crate::filter::query::ANY;

/// In place of a file: the service account of the Pod that annals runs in.
const IN_CLUSTER: &str = "in-cluster";
/// Each kind has a connection for each.
const MAX_NAMESPACES: usize = 32;
/// As in Kubernetes.
const NAMESPACE_BYTES: usize = 63;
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
    pub namespaces: Option<Vec<String>>,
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
    pub(super) kinds: Choice,
    /// Sorted. Absent if all are recorded.
    pub(super) namespaces: Option<Vec<String>>,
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
        let namespaces = check_namespaces(settings.namespaces.take())?;
        let kinds = Choice::new(settings.kinds.take(), more, namespaces.is_some())?;
        if settings.kubeconfig.is_none() {
            return Err(Error::invalid(format!("kubeconfig: is required: a file, or {IN_CLUSTER}")));
        }
        let cluster = Self {
            kinds,
            namespaces,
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

/// Returns `None` for all namespaces.
fn check_namespaces(names: Option<Vec<String>>) -> Result<Option<Vec<String>>> {
    let Some(names) = names else { return Ok(None) };
    let names = BTreeSet::from_iter(names.iter().map(|name| name.trim().to_owned()));
    // A name becomes part of a URL's path.
    let is_label = |name: &str| {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        is_plain && (1..=NAMESPACE_BYTES).contains(&name.len()) && !name.starts_with('-') && !name.ends_with('-')
    };
    if let Some(odd) = names.iter().find(|name| *name != ANY && !is_label(name)) {
        return Err(Error::invalid(format!(
            "a namespace must be '*', or at most {NAMESPACE_BYTES} small letters, digits and inner '-', not {}",
            excerpt(odd)
        )));
    }
    if !(1..=MAX_NAMESPACES).contains(&names.len()) {
        return Err(Error::invalid(format!("namespaces: must be from 1 to {MAX_NAMESPACES}, or '*' for all")));
    }
    Ok((!names.contains(ANY)).then(|| Vec::from_iter(names)))
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.name, self.address)?;
        self.namespaces.iter().try_for_each(|names| write!(f, ", in the namespaces {}", names.join(", ")))
    }
}
