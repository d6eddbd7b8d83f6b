//! What the events of annals's own resources mean.

use chrono::{DateTime, Utc};

use crate::api::description::ComputedStatus;
use crate::api::resource::change::ChangeKind;
use crate::api::resource::kind_of;
use crate::api::state::{Version, family_names};
use crate::api::timeline::Words;
use crate::event::Event;
use crate::event::notices::RESOURCE;
use crate::history::family::{Describer, Family};
use crate::history::observation::{Action, Case, Deed, Doer, Intent, Observation, Ref, Subject, Verdict};
use crate::json::Json;
use crate::json::payload::Payload;
use crate::views::Logged;

/// Names the Schedule of a run.
pub const SCHEDULE_LABEL: &str = "annals/schedule";

/// The family of resources. Their events all have the topic `Resource`, and the payload is the resource.
pub struct ResourceFamily<S> {
    /// The family whose objects resources look like. It gives them their words and their status.
    pub style: S,
    /// That family's way to tell what is asked of an object, and to shorten the path of a field.
    pub intent_fields: fn(Json<'_>) -> Payload,
    pub short_path: fn(&str) -> &str,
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

    fn may_observe(&self, _: &Event) -> bool {
        true
    }

    fn observe(&self, Logged { batch, event, .. }: Logged<'_>) -> Observation {
        let resource = event.payload.json();
        let change = ChangeKind::of(event);
        let subject = Subject::new(Ref::new(self.name(), self.topic(event), &event.namespace, &event.key));
        let fields = (change != Some(ChangeKind::Deleted)).then(|| (self.intent_fields)(resource));
        // The token behind an appended batch is that of whoever has imported it.
        let by = Doer::token(if batch.system { &batch.actor } else { "" });
        // The server itself starts and removes the runs of a Schedule.
        let labels = resource.get("metadata").and_then(|metadata| metadata.get("labels"));
        let is_echo = matches!(by, Doer::Unknown) && labels.is_some_and(|it| it.get(SCHEDULE_LABEL).is_some());
        let short_path = self.short_path;
        let judge = Box::new(move |case: &Case<'_>| {
            let deed = match change? {
                ChangeKind::Added => Some(Deed::new(Action::Create, "created")),
                ChangeKind::Deleted => Some(Deed::new(Action::Delete, "deleted")),
                ChangeKind::Modified => {
                    (!case.edits.is_empty()).then(|| Deed::new(Action::Update, case.summary(short_path)))
                }
            };
            Some(Verdict { deed: deed.map(|deed| Deed { by, ..deed.echo_if(is_echo) }), ..Verdict::default() })
        });
        Observation {
            intent: Some(Intent { subject, fields, mark: String::new(), is_first: false, judge }),
            ..Observation::default()
        }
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
