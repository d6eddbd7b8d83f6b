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
/// Ends the name of a companion, which holds another source's audit log. [`parse_name`] has never taken a colon, so
/// no other source has such a name, and no append can give one.
const AUDIT_SUFFIX: &str = ":audit";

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
            Self::Other => "other",
        }
    }

    pub(crate) fn from_stored(text: &str) -> Self {
        Self::KNOWN.into_iter().find(|kind| kind.as_str() == text).unwrap_or(Self::Other)
    }
}

/// Names go into URLs, flags, metrics and file names, so they are kept plain.
pub fn parse_name(name: &str) -> Result<String> {
    let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
    if plain && name.len() <= limits::SOURCE_NAME_BYTES {
        return Ok(name.to_owned());
    }
    Err(Error::invalid(format!(
        "must be at most {} letters, digits, '.', '_' and '-', starting with a letter or digit, not {}",
        limits::SOURCE_NAME_BYTES,
        excerpt(name)
    )))
}

/// The source whose audit log `source` holds. Returns `None` unless `source` is a companion.
pub fn audited_by(source: &str) -> Option<&str> {
    source.strip_suffix(AUDIT_SUFFIX)
}
