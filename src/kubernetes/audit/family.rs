//! Audit events in words, and where they hold secrets.

use super::request::{ObjectReference, Request};
use super::{TOPIC, audited_source, redact};
use crate::api::state::family_names;
use crate::api::timeline::{Tone, Words};
use crate::event::Event;
use crate::history::family::Family;
use crate::history::observation::Observation;
use crate::history::words::joined;
use crate::kubernetes::changes::requests;
use crate::secrets::SecretPath;
use crate::views::Logged;

/// The family of audit events. It has no objects. Like every family it goes by shape, so it is
/// [`audited_source`](super::audited_source) that says whether an event is genuine.
pub struct Audit;

impl Family for Audit {
    fn name(&self) -> &'static str {
        family_names::AUDIT
    }

    fn owns(&self, event: &Event) -> bool {
        event.topic == TOPIC && event.key.is_empty()
    }

    fn may_observe(&self, event: &Event) -> bool {
        ["create", "update", "patch", "delete", "deletecollection"].contains(&event.kind.as_str())
    }

    fn observe(&self, Logged { batch, event, .. }: Logged<'_>) -> Observation {
        let request = audited_source(batch, event).and_then(|source| requests::of(source, event.payload.json()));
        Observation { request, ..Observation::default() }
    }

    fn secret_paths(&self) -> Vec<SecretPath> {
        redact::envelope_paths()
    }

    /// Such as "cart: pat as oncall asked to patch deployments/scale, dry run".
    fn words(&self, event: &Event) -> Option<Words> {
        let request = Request::read(event.payload.json()).ok()?;
        let Request { verb, user, impersonated_user, object_ref, request_uri, .. } = &request;
        let ObjectReference { resource, subresource, name, .. } = object_ref;
        let who = match impersonated_user {
            Some(other) => format!("{} as {}", user.username, other.username),
            None => user.username.clone(),
        };
        let what = match (&**resource, &**subresource) {
            ("", _) => request_uri.clone(),
            (_, "") => resource.clone(),
            _ => format!("{resource}/{subresource}"),
        };
        let (outcome, tone) = match request.response_status.code {
            None => ("not yet answered".to_owned(), Tone::Plain),
            Some(..400) => (String::new(), Tone::Plain),
            Some(code @ ..500) => (format!("refused with {code}"), Tone::Warning),
            Some(code) => (format!("failed with {code}"), Tone::Bad),
        };
        let dry_run = if request.is_dry_run { "dry run" } else { "" };
        Some(Words::new(name, joined([&format!("{who} asked to {verb} {what}"), dry_run, &outcome]), tone))
    }
}
