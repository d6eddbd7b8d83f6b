//! Kubernetes's Events. Controllers raise `count` and `lastTimestamp`; the scheduler sets `eventTime`,
//! and `series` on a repeat. The group `events.k8s.io` has other names for the same fields.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::object::{Metadata, Reference, Time, lenient, moment, parse};
use crate::json::Json;

/// How controllers name what they make: the owner's name, then a template's hash, five random
/// characters, or a StatefulSet's ordinal.
static MADE_NAME: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    ["-[4-9bcdf]{5,10}$", "-([b-df-hj-np-tv-xz24-9]{5}|[0-9]+)$", "-[4-9bcdf]{1,10}[b-df-hj-np-tv-xz24-9]{5}$"]
        .map(|text| Regex::new(text).expect("a valid pattern"))
});
/// A Pod's name is cut to this before its random characters, which can take the dash and part of the hash.
const LONGEST_MADE_NAME: usize = 63;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Occurrence {
    metadata: Metadata,
    #[serde(alias = "regarding")]
    pub involved_object: Reference,
    #[serde(deserialize_with = "lenient")]
    pub related: Reference,
    pub r#type: String,
    pub reason: String,
    #[serde(alias = "note")]
    pub message: String,
    #[serde(alias = "reportingController")]
    reporting_component: String,
    #[serde(alias = "deprecatedSource", deserialize_with = "lenient")]
    source: Source,
    #[serde(alias = "deprecatedCount", deserialize_with = "lenient")]
    count: i32,
    #[serde(alias = "deprecatedFirstTimestamp", deserialize_with = "moment")]
    first_timestamp: Time,
    #[serde(alias = "deprecatedLastTimestamp", deserialize_with = "moment")]
    last_timestamp: Time,
    #[serde(deserialize_with = "moment")]
    event_time: Time,
    #[serde(deserialize_with = "lenient")]
    series: Series,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Source {
    component: String,
    host: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: i32,
    #[serde(deserialize_with = "moment")]
    last_observed_time: Time,
}

impl Occurrence {
    pub fn read(event: Json<'_>) -> Self {
        parse(event.text()).unwrap_or_default()
    }

    /// How often it has happened so far.
    pub fn count(&self) -> i32 {
        self.count.max(self.series.count).max(1)
    }

    pub fn first(&self) -> Time {
        self.first_timestamp.or(self.event_time).or(self.last())
    }

    pub fn last(&self) -> Time {
        let told = self.last_timestamp.max(self.series.last_observed_time).max(self.event_time);
        told.or(self.first_timestamp).or(self.metadata.creation_timestamp)
    }

    pub fn reporter(&self) -> &str {
        if self.reporting_component.is_empty() { &self.source.component } else { &self.reporting_component }
    }

    pub fn node(&self) -> &str {
        &self.source.host
    }

    /// The owners of the involved object, as its name suggests: an Event does not say.
    pub fn likely_owners(&self) -> impl Iterator<Item = &str> {
        let [of_deployment, of_controller, when_cut] = &*MADE_NAME;
        let Reference { kind, name, .. } = &self.involved_object;
        let strip = |name, ending: &Regex| ending.find(name).map(|found| &name[..found.start()]);
        let owner = Some(name.as_str()).filter(|_| kind == super::POD).and_then(|pod| strip(pod, of_controller));
        let replica_set = owner.or(Some(name.as_str()).filter(|_| kind == "ReplicaSet"));
        let is_cut = kind == super::POD && name.len() == LONGEST_MADE_NAME;
        let deployment = replica_set.and_then(|name| strip(name, of_deployment));
        owner.into_iter().chain(deployment.or_else(|| strip(name, when_cut).filter(|_| is_cut)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_name_gives_its_deployments_even_when_cut() {
        for length in 1..=57 {
            let deployment = "a".repeat(length);
            let name = format!("{:.58}l6dh7", format!("{deployment}-5dc6565657-"));
            let involved_object = Reference { kind: "Pod".to_owned(), name, ..Reference::default() };
            let event = Occurrence { involved_object, ..Occurrence::default() };
            assert_eq!(event.likely_owners().last(), Some(&*deployment));
        }
    }
}
