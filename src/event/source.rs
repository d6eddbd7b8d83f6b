//! The names and kinds of sources.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::limits;
use crate::error::{Error, Result, excerpt};

/// Direct appends, and every change made through the API.
pub const LOCAL: &str = "local";
/// The servers' own membership changes.
pub const ANNALS: &str = "annals";
/// Nomad's default region, which stands for the default source.
pub const GLOBAL: &str = "global";
/// Ends the name of a companion, which holds another source's audit log. No other source has ever had a colon in its
/// name. The writer lets only the intake of audit events write a companion.
const AUDIT_SUFFIX: &str = ":audit";
/// The topic of the audit events in a companion. Their type is the request's verb.
pub const AUDIT_TOPIC: &str = "KubernetesAudit";

/// What writes a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SourceKind {
    /// Clients, by appending.
    Direct,
    /// A follower of a Nomad cluster.
    Nomad,
    /// A recorder of a Kubernetes cluster.
    Kubernetes,
    /// The servers themselves.
    System,
    /// The intake of another source's audit log.
    Audit,
    /// A kind that is newer than this library.
    #[serde(other)]
    Other,
}

impl SourceKind {
    const KNOWN: [Self; 4] = [Self::Direct, Self::Nomad, Self::Kubernetes, Self::System];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Nomad => "nomad",
            Self::Kubernetes => "kubernetes",
            Self::System => "system",
            Self::Audit => "audit",
            Self::Other => "other",
        }
    }

    /// A companion is stored as a direct source, since no recorder writes it. Its name tells it from the others.
    pub(crate) fn from_stored(name: &str, text: &str) -> Self {
        if audited_by(name).is_some() {
            return Self::Audit;
        }
        Self::KNOWN.into_iter().find(|kind| kind.as_str() == text).unwrap_or(Self::Other)
    }
}

/// Names go into URLs, flags, metrics and file names, so they are kept plain. A companion's ending does not count
/// against the limit, so every source can have one.
pub fn parse_name(name: &str) -> Result<String> {
    let own = audited_by(name).unwrap_or(name);
    let plain = own.starts_with(|c: char| c.is_ascii_alphanumeric())
        && own.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
    if plain && own.len() <= limits::SOURCE_NAME_BYTES {
        return Ok(name.to_owned());
    }
    Err(Error::invalid(format!(
        "must be at most {} letters, digits, '.', '_' and '-', starting with a letter or digit, not {}",
        limits::SOURCE_NAME_BYTES,
        excerpt(name)
    )))
}

/// The source that holds the audit log of `source`.
pub fn companion_of(source: &str) -> String {
    format!("{source}{AUDIT_SUFFIX}")
}

/// The source whose audit log `source` holds. Returns `None` unless `source` is a companion.
pub fn audited_by(source: &str) -> Option<&str> {
    source.strip_suffix(AUDIT_SUFFIX)
}
