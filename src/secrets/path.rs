//! The paths that say where a payload holds secrets.

use std::str::FromStr;

use crate::error::{Error, Result, excerpt};
use crate::event::limits;

/// A path into payloads, such as `Job.Meta.*`. Every string and number at or under it is a secret.
#[derive(Clone, Debug)]
pub struct SecretPath {
    pub(super) steps: Vec<Step>,
    pub(super) extent: Extent,
    /// If set, the path applies only to events of this topic.
    pub(super) topic: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Key(String),
    /// `*`: any one key or element.
    One,
    /// `**`: any number of them.
    Any,
}

/// How much of a value is secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    Nothing,
    UrlCredentials,
    Whole,
}

impl SecretPath {
    /// A path that is written in the code. Use `parse` for a user's.
    ///
    /// # Panics
    ///
    /// If `path` is not keys, `*` and `**` between dots.
    pub fn new(path: &'static str) -> Self {
        path.parse().expect("a valid path")
    }

    /// Adds one key to the path. The key may contain dots.
    pub fn then_key(mut self, key: &str) -> Self {
        self.steps.push(Step::Key(key.to_owned()));
        self
    }

    /// Redacts only the credentials of the URLs in the values, and keeps the rest of the text.
    pub fn only_in_urls(self) -> Self {
        Self { extent: Extent::UrlCredentials, ..self }
    }

    /// Applies the path only to events of this topic.
    pub fn only_in_topic(self, topic: &'static str) -> Self {
        Self { topic: Some(topic), ..self }
    }
}

impl FromStr for SecretPath {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        let step = |step: &str| match step {
            "*" => Some(Step::One),
            "**" => Some(Step::Any),
            _ if step.is_empty() || step.contains(['*', '[', ']']) || step.trim() != step => None,
            _ => Some(Step::Key(step.to_owned())),
        };
        // As in a filter expression, the path may start at the event.
        let steps = path.strip_prefix("Payload.").unwrap_or(path).split('.').map(step).collect::<Option<Vec<_>>>();
        let steps = steps.filter(|steps| steps.len() <= limits::PAYLOAD_DEPTH).ok_or_else(|| {
            Error::invalid(format!("must be keys, * and ** between dots, such as Job.Meta.*, not {}", excerpt(path)))
        })?;
        Ok(Self { steps, extent: Extent::Whole, topic: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_a_path_that_would_match_nothing() {
        for path in ["", "Job..Meta", "Job.Meta[0]", "Job.Me*", "Job. Meta"] {
            assert!(path.parse::<SecretPath>().is_err(), "{path}");
        }
    }
}
