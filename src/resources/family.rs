//! What the events of annals's own resources mean.

use chrono::{DateTime, Utc};

use crate::api::description::ComputedStatus;
use crate::api::resource::kind_of;
use crate::api::state::{Version, family_names};
use crate::api::timeline::Words;
use crate::event::Event;
use crate::event::notices::RESOURCE;
use crate::history::family::{Describer, Family};
use crate::json::Json;

/// The family of resources. Their events all have the topic `Resource`, and the payload is the resource.
pub struct ResourceFamily<S> {
    /// The family whose objects resources look like. It gives them their words and their status.
    pub style: S,
}

impl<S: Family + Describer> Family for ResourceFamily<S> {
    fn name(&self) -> &'static str {
        family_names::RESOURCE
    }

    fn owns(&self, event: &Event) -> bool {
        event.topic == RESOURCE
    }

    /// A resource's topic is its kind.
    fn topic<'e>(&self, event: &'e Event) -> &'e str {
        kind_of(event.payload.json()).unwrap_or(RESOURCE)
    }

    fn ends_are_seen(&self) -> &'static str {
        "family = 'resource'"
    }

    fn bookkeeping_fields(&self) -> &'static [&'static str] {
        self.style.bookkeeping_fields()
    }

    fn words(&self, event: &Event) -> Option<Words> {
        self.style.words(event)
    }

    fn summarize_object(&self, object: Json<'_>, key: &str) -> Option<String> {
        self.style.summarize_object(object, key)
    }

    fn describer(&self) -> Option<&dyn Describer> {
        Some(self)
    }
}

impl<S: Describer> Describer for ResourceFamily<S> {
    fn status(&self, object: Json<'_>, time: DateTime<Utc>) -> ComputedStatus {
        self.style.status(object, time)
    }

    fn details(&self, version: &Version, object: Json<'_>) -> Vec<(&'static str, String)> {
        self.style.details(version, object)
    }
}
