//! Acts on a cluster, for the runs that name it. It has a login of its own, since a recorder's may only read.

mod address;
pub mod exec;
pub mod merge;
pub mod pod;
mod session;
pub mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

pub use self::address::{Address, Scope};
pub use self::session::Session;
use super::api::login::{self, Login};
use super::api::{Api, namespaces};
use crate::error::{Error, Result};
use crate::event::source;

/// By name.
pub type Clusters = BTreeMap<String, Arc<Cluster>>;

/// An `[[act_on]]` table of the configuration file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespaces: Vec<String>,
}

impl Settings {
    /// What may be relative to the configuration file.
    pub fn path(&mut self) -> Option<&mut PathBuf> {
        self.kubeconfig.as_mut().filter(|path| login::is_file(path))
    }
}

pub struct Cluster {
    pub name: String,
    /// Absent if it may act everywhere, and on objects without a namespace.
    namespaces: Option<Vec<String>>,
    login: Login,
    api: Api,
}

impl Cluster {
    pub fn new(Settings { name, kubeconfig, context, namespaces }: Settings) -> Result<Self> {
        let name = source::parse_name(&name).map_err(|error| error.about("the name of a cluster to act on"))?;
        let about = |error: Error| error.about(format_args!("acting on {name}"));
        if namespaces.is_empty() {
            return Err(about(Error::invalid("give the namespaces in --act-in, or '*' for all")));
        }
        let namespaces = namespaces::check(&namespaces).map_err(about)?;
        let login = Login::new(kubeconfig, context).map_err(about)?;
        Ok(Self { name, namespaces, api: Api::new(login.clone()), login })
    }

    /// The namespace of whatever names none.
    pub fn home(&self) -> &str {
        self.namespaces.iter().flatten().next().unwrap_or(&self.login.namespace)
    }
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let namespaces = self.namespaces.as_ref().map_or("all namespaces".to_owned(), |names| names.join(", "));
        write!(f, "{} at {}, in {namespaces}", self.name, self.login.address)
    }
}
