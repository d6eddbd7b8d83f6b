//! Kubernetes's own API, read-only, for a source and a moment: what kubectl and k9s need to show a cluster as it was.
//!
//! The [`resources`] that a source has are served under Kubernetes's paths. A [`list`] walks along the versions as of
//! the moment, and a [`watch`] reads the log from there on. An [`output`] writes either as objects or as a [`table`].

pub mod list;
pub mod output;
pub mod resources;
pub mod review;
pub mod table;
pub mod watch;

use std::str::FromStr;

use serde::Deserialize;

use crate::api::state::Moment;
use crate::error::{Error, Result, excerpt};
use crate::event::limits;

/// The moment in a URL that means the present.
pub const NOW: &str = "now";
const SPEEDS: std::ops::RangeInclusive<f64> = 0.01..=100_000.0;

/// The moment in a URL: `now`, a time, an age or a position, and after a comma how fast to play, as in `2h,10x`.
#[derive(Clone, Copy)]
pub struct When {
    /// `None` is the present.
    pub at: Option<Moment>,
    pub play: Option<Speed>,
}

/// How many seconds of history a watch plays in one second.
#[derive(Clone, Copy)]
pub struct Speed(pub f64);

impl FromStr for When {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (moment, speed) = text.rsplit_once(',').filter(|(_, speed)| speed.ends_with('x')).unzip();
        let at = Some(moment.unwrap_or(text)).filter(|moment| *moment != NOW).map(str::parse).transpose();
        let at = at.map_err(|error: Error| error.about("the moment"))?;
        let play = speed.map(str::parse).transpose().map_err(|error: Error| error.about("the speed"))?;
        Ok(Self { at, play: play.filter(|_| at.is_some()) })
    }
}

impl FromStr for Speed {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let speed = text.trim().trim_end_matches(['x', 'X']).parse().ok().filter(|speed| SPEEDS.contains(speed));
        let (slowest, fastest) = SPEEDS.into_inner();
        speed.map(Self).ok_or_else(|| {
            Error::invalid(format!("must be from {slowest}x to {fastest}x, such as 10x, not {}", excerpt(text)))
        })
    }
}

/// What a path below the source and the moment asks for.
#[derive(Debug, PartialEq)]
pub enum Route<'a> {
    Version,
    CoreVersions,
    Groups,
    /// Those of an API version, such as `apps/v1`.
    Resources(String),
    AccessReview,
    Objects(Objects<'a>),
    Unknown,
}

#[derive(Debug, PartialEq)]
pub struct Objects<'a> {
    pub api_version: String,
    pub namespace: Option<&'a str>,
    pub plural: &'a str,
    pub name: Option<&'a str>,
    /// Such as `log` or `exec`.
    pub subresource: Option<&'a str>,
}

impl<'a> Route<'a> {
    pub fn of(path: &'a str) -> Self {
        let steps = Vec::from_iter(path.split('/').filter(|step| !step.is_empty()));
        let (api_version, rest) = match steps[..] {
            _ if steps.iter().any(|step| limits::check_name(step).is_err()) => return Self::Unknown,
            ["version"] => return Self::Version,
            ["api"] => return Self::CoreVersions,
            ["apis"] => return Self::Groups,
            ["apis", review::GROUP, _, "selfsubjectaccessreviews"] => return Self::AccessReview,
            ["api", version, ref rest @ ..] => (version.to_owned(), rest),
            ["apis", group, version, ref rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Self::Unknown,
        };
        let (namespace, rest) = match rest {
            [] => return Self::Resources(api_version),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let [name, subresource] = [1, 2].map(|place| rest.get(place).copied());
        Self::Objects(Objects { api_version, namespace, plural: rest[0], name, subresource })
    }
}

/// The query parameters of a list, a watch or a get. Others are ignored, as in Kubernetes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    pub label_selector: String,
    pub field_selector: String,
    /// With 0 there is none.
    pub limit: usize,
    pub r#continue: String,
    pub include_object: String,
    #[serde(deserialize_with = "switch")]
    pub watch: bool,
    pub resource_version: String,
    #[serde(deserialize_with = "switch")]
    pub send_initial_events: bool,
    #[serde(deserialize_with = "switch")]
    pub allow_watch_bookmarks: bool,
    pub timeout_seconds: Option<u32>,
}

fn switch<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    crate::filter::query::switch(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_an_object_unless_more_follows_it() {
        let parts = |path| match Route::of(path) {
            Route::Objects(it) => (it.namespace, it.plural, it.name, it.subresource),
            other => panic!("{other:?}"),
        };
        assert_eq!(parts("api/v1/namespaces"), (None, "namespaces", None, None));
        assert_eq!(parts("api/v1/namespaces/a"), (None, "namespaces", Some("a"), None));
        assert_eq!(parts("apis/apps/v1/namespaces/a/deployments/"), (Some("a"), "deployments", None, None));
        assert_eq!(parts("api/v1/namespaces/a/pods/b/log"), (Some("a"), "pods", Some("b"), Some("log")));
        assert_eq!(Route::of("apis/apps/v1"), Route::Resources("apps/v1".to_owned()));
    }
}
