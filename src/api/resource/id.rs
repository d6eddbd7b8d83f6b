//! What names a resource.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result, excerpt};
use crate::event::text::harmless;

pub const DEFAULT_NAMESPACE: &str = "default";
pub const SECRET: &str = "Secret";
pub const CONFIG_MAP: &str = "ConfigMap";

/// As in Kubernetes.
const NAME_BYTES: usize = 253;
const KIND_BYTES: usize = 63;
/// Kubernetes asks of these kinds' names only that they fit in a path, as `pat@example.com-view` does.
const FREELY_NAMED: [&str; 7] = [
    "Role",
    "RoleBinding",
    "ClusterRole",
    "ClusterRoleBinding",
    "CertificateSigningRequest",
    "PodDisruptionBudget",
    "IPAddress",
];

/// What names a resource: its kind, its namespace and its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase", try_from = "Unchecked")]
pub struct ResourceId {
    kind: String,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Unchecked {
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl ResourceId {
    /// Checks the three names. A kind is spelt as in a manifest, such as `ConfigMap`.
    pub fn new(kind: &str, namespace: &str, name: &str) -> Result<Self> {
        Ok(Self {
            kind: parse_kind(kind).map_err(|error| error.about("kind"))?,
            namespace: parse_name(namespace).map_err(|error| error.about("namespace"))?,
            name: parse_name_of(kind, name).map_err(|error| error.about("name"))?,
        })
    }

    /// Such as `Secret`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Every resource is in one, whatever its kind.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Unique within the kind and the namespace.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.kind == SECRET
    }

    /// The filter key that only this resource's events have, within its namespace.
    pub(crate) fn filter_key(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }
}

impl TryFrom<Unchecked> for ResourceId {
    type Error = Error;

    fn try_from(Unchecked { kind, namespace, name }: Unchecked) -> Result<Self> {
        Self::new(&kind, namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE), &name)
    }
}

/// As `Secret default/key`.
impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

pub fn parse_kind(kind: &str) -> Result<String> {
    let is_plain = kind.starts_with(|c: char| c.is_ascii_alphabetic())
        && kind.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
    if !is_plain || kind.len() > KIND_BYTES {
        return Err(Error::invalid(format!(
            "must be at most {KIND_BYTES} letters, digits and '-' that start with a letter, such as Secret, not {}",
            excerpt(kind)
        )));
    }
    // Whoever writes `secret`, as kubectl lets one, must not be told that there is none.
    match [SECRET, CONFIG_MAP].into_iter().find(|meant| !is_capitalized(kind) && is_form_of(kind, meant)) {
        Some(meant) => Err(Error::invalid(format!("{kind} is too close to the built-in kind {meant}: write {meant}"))),
        None => Ok(kind.to_owned()),
    }
}

/// Whether a kind is spelt as most are, in letters and digits that start with a capital.
pub fn is_capitalized(kind: &str) -> bool {
    kind.starts_with(|c: char| c.is_ascii_uppercase()) && kind.bytes().all(|c| c.is_ascii_alphanumeric())
}

/// Whether it is that kind or its plural, in any case.
pub fn is_form_of(kind: &str, meant: &str) -> bool {
    kind.eq_ignore_ascii_case(meant) || kind.eq_ignore_ascii_case(&format!("{meant}s"))
}

/// Checks the name of a resource of this kind.
pub fn parse_name_of(kind: &str, name: &str) -> Result<String> {
    if FREELY_NAMED.contains(&kind) { parse_any_name(name) } else { parse_name(name) }
}

/// Checks a name that a resource of some kind may have.
pub fn parse_any_name(name: &str) -> Result<String> {
    let fits_a_path = !["", ".", ".."].contains(&name) && !name.contains(['/', '%']);
    if fits_a_path && name.len() <= NAME_BYTES && harmless(name) == name {
        return Ok(name.to_owned());
    }
    Err(Error::invalid(format!(
        "must be at most {NAME_BYTES} bytes without '/', '%' or control characters, not {}",
        excerpt(name)
    )))
}

/// Checks a name that can go into the path of a URL as it is.
pub fn parse_name(name: &str) -> Result<String> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._:".contains(&c));
    if is_plain && name.len() <= NAME_BYTES {
        return Ok(name.to_owned());
    }
    Err(Error::invalid(format!(
        "must be at most {NAME_BYTES} letters, digits, '-', '.', '_' and ':', starting with a letter or digit, not {}",
        excerpt(name)
    )))
}
