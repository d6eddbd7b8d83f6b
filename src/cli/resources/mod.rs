//! The commands for declarative resources. `get` and `history` serve them like any other object.

pub mod apply;
pub mod describe;
pub mod manifests;
pub mod profile;
pub mod run;
pub mod sync;

use anyhow::{Result, anyhow};
use clap::Args;

use crate::api::resource::id::{DEFAULT_NAMESPACE, ResourceId, parse_name};
use crate::resources::Reference;

#[derive(Args)]
pub struct Namespace {
    /// The namespace of the resources that name none
    #[arg(id = "namespace", long = "namespace", short = 'n', value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = parse_name)]
    pub name: String,
}

impl Namespace {
    /// Reads `KIND/NAME`.
    fn id(&self, text: &str) -> Result<ResourceId> {
        let (kind, name) =
            text.split_once('/').ok_or_else(|| anyhow!("{text:?} must be KIND/NAME, such as Secret/key"))?;
        Ok(ResourceId::new(kind, &self.name, name)?)
    }
}

/// Reads `[NAMESPACE/]NAME`.
pub fn reference(text: &str) -> Reference {
    let (namespace, name) = text.split_once('/').unwrap_or(("", text));
    Reference { namespace: namespace.to_owned(), name: name.to_owned(), ..Reference::default() }
}
