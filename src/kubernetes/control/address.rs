//! Where a request goes. Only this file makes a [`Scope`], so no request leaves the cluster's namespaces.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Cluster, Session};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::kubernetes::api::discovery::{self, Collection};
use crate::kubernetes::api::namespaces;
use crate::kubernetes::{POD, group};
use crate::resources::Reference;

const NAMESPACE: &str = "Namespace";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
/// Kanister knows these by `kind` alone, whatever the `apiVersion` beside it.
const KNOWN_KINDS: [(&str, &str); 5] = [
    ("StatefulSet", "apps/v1"),
    ("Deployment", "apps/v1"),
    ("PersistentVolumeClaim", "v1"),
    ("Secret", "v1"),
    (NAMESPACE, "v1"),
];

/// The objects of one kind in a place where runs may act.
#[derive(Clone)]
pub struct Scope(Collection);

/// One object.
#[derive(Clone)]
pub struct Address {
    pub scope: Scope,
    pub name: String,
}

impl Scope {
    pub fn collection(&self) -> &Collection {
        &self.0
    }

    /// It is empty for a kind without namespaces.
    pub fn namespace(&self) -> &str {
        self.0.namespace.as_deref().unwrap_or_default()
    }

    pub fn is(&self, api_group: &str, kind: &str) -> bool {
        group(&self.0.of.api_version) == api_group && self.0.of.kind == kind
    }

    /// Another built-in kind in the same namespace.
    pub fn beside(&self, api_version: &str, kind: &str) -> Self {
        Self(Collection::built_in(api_version, kind).within(self.0.namespace.clone()))
    }

    pub fn object(self, name: &str) -> Result<Address> {
        if ["", ".", ".."].contains(&name) || name.contains(['/', '%']) {
            return Err(Error::invalid(format!("{} is no name of a {}", excerpt(name), self.0.of.kind)));
        }
        Ok(Address { scope: self, name: name.to_owned() })
    }
}

impl Address {
    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.scope.0.path(), utf8_percent_encode(&self.name, ESCAPED))
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.scope.namespace().is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.scope.0.of.kind, self.scope.namespace(), self.name)
    }
}

impl Cluster {
    /// A kind of the core group that has namespaces. An empty namespace is the [home](Self::home).
    pub fn core(&self, kind: &str, namespace: &str) -> Result<Scope> {
        self.scope(Collection::built_in("v1", kind), namespace)
    }

    /// Between them, they have every Pod that a run can have made.
    pub fn all_pods(&self) -> Vec<Scope> {
        Collection::built_in("v1", POD).parts(self.namespaces.as_deref()).into_iter().map(Scope).collect()
    }

    fn scope(&self, collection: Collection, namespace: &str) -> Result<Scope> {
        if !collection.is_namespaced {
            return match self.namespaces {
                None => Ok(Scope(collection)),
                Some(_) => Err(self.outside(&format!("a {} has no namespace", collection.of.kind))),
            };
        }
        let namespace = if namespace.is_empty() { self.home() } else { namespace };
        if !namespaces::is_name(namespace) {
            return Err(Error::invalid(format!("{} is no name of a namespace", excerpt(namespace))));
        }
        if !self.allows(namespace) {
            return Err(self.outside(&format!("the namespace {namespace} is out of bounds")));
        }
        Ok(Scope(collection.within(Some(namespace.to_owned()))))
    }

    fn allows(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.iter().any(|name| name == namespace))
    }

    fn outside(&self, cause: &str) -> Error {
        let names = self.namespaces.as_deref().unwrap_or_default().join(", ");
        Error::new(ErrorKind::Forbidden, format!("{cause}: on {}, runs act only in {names} (--act-in)", self.name))
    }
}

impl Session {
    /// Where objects like this one are written. Its name plays no part.
    pub async fn scope(&self, reference: &Reference) -> Result<Scope> {
        self.cluster.scope(self.discover(reference).await?, &reference.namespace)
    }

    /// An object that is only to be read. That may also be one of the allowed Namespaces itself.
    pub async fn locate(&self, reference: &Reference) -> Result<Address> {
        let collection = self.discover(reference).await?;
        if Scope(collection.clone()).is("", NAMESPACE) {
            let name = if reference.name.is_empty() { &reference.namespace } else { &reference.name };
            self.cluster.core(POD, name)?;
            return Scope(collection).object(name);
        }
        self.cluster.scope(collection, &reference.namespace)?.object(&reference.name)
    }

    async fn discover(&self, reference: &Reference) -> Result<Collection> {
        let Reference { api_version, group, resource, kind, .. } = reference;
        let is_bare = resource.is_empty() && group.is_empty() && !api_version.contains('/');
        let known = KNOWN_KINDS.into_iter().find(|(kind, _)| is_bare && reference.is_of(kind));
        let name = if resource.is_empty() { kind } else { resource };
        let is_path = |text: &str| text.split(['/', '.']).all(namespaces::is_name);
        let found = match (known, api_version.as_str(), group.as_str()) {
            (Some((kind, api_version)), ..) => discovery::find_in_version(self, api_version, kind).await,
            _ if name.is_empty() => return Err(Error::invalid("it needs a kind or a resource")),
            (None, "", "") => discovery::find(self, name).await,
            (None, "", group) => discovery::find(self, &format!("{name}.{group}")).await,
            (None, version, group) => {
                let has_group = version.contains('/') || group.is_empty();
                let version = if has_group { version.to_owned() } else { format!("{group}/{version}") };
                if !is_path(&version) {
                    return Err(Error::invalid(format!("{} is no apiVersion", excerpt(&version))));
                }
                discovery::find_in_version(self, &version, name).await
            }
        };
        found.map_err(|error| error.about(excerpt(name)))
    }
}
