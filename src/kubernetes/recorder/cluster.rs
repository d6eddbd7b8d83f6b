//! Which cluster to record, and how to log in to it.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::choice::Choice;
use crate::error::Result;
use crate::event::{source, time};
use crate::kubernetes::api::login::{self, Login};
use crate::kubernetes::api::namespaces;

/// Events expire after an hour, but go sooner with their namespace, whose Pods get this long to stop.
const DEFAULT_EVENT_LIFETIME: Duration = Duration::from_secs(30);
const DEFAULT_WATCH_TIMEOUT: Duration = Duration::from_secs(120);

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
        self.kubeconfig.as_mut().filter(|path| login::is_file(path))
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
    pub(super) login: Login,
}

impl Cluster {
    /// `more` are kinds beside those of the settings.
    pub fn new(settings: Settings, more: &[String]) -> Result<Self> {
        let name = source::parse_name(&settings.name).map_err(|error| error.about("a Kubernetes cluster's name"))?;
        Self::check(settings, more).map_err(|error| error.about(format_args!("Kubernetes cluster {name}")))
    }

    fn check(settings: Settings, more: &[String]) -> Result<Self> {
        let mut namespaces = settings.namespaces.as_deref().map(namespaces::check).transpose()?.flatten();
        namespaces.iter_mut().for_each(|names| names.sort());
        Ok(Self {
            kinds: Choice::new(settings.kinds, more, namespaces.is_some())?,
            namespaces,
            event_lifetime: time::setting("event_lifetime", &settings.event_lifetime, DEFAULT_EVENT_LIFETIME)?,
            watch_timeout: time::setting("watch_timeout", &settings.watch_timeout, DEFAULT_WATCH_TIMEOUT)?,
            login: Login::new(settings.kubeconfig, settings.context)?,
            name: settings.name,
        })
    }
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.name, self.login.address)?;
        self.namespaces.iter().try_for_each(|names| write!(f, ", in the namespaces {}", names.join(", ")))
    }
}
