//! Kubernetes's audit log: who asked the API server for what.
//!
//! The audit log of `prod` is stored in the companion source `prod:audit`, one request's stage a batch. An event's
//! payload is the audit Event, redacted, and its key is empty, so it is no version of an object.

use crate::event::batch::Batch;
use crate::event::{Event, source};

/// The topic of audit events. Their type is the request's verb.
pub const TOPIC: &str = "KubernetesAudit";

/// The source whose audit log holds this event. Returns `None` for any other event, whatever it looks like: only
/// the intake of audit events can write a companion.
pub fn audited_source<'a>(batch: &'a Batch, event: &'a Event) -> Option<&'a str> {
    source::audited_by(&batch.source).filter(|_| event.topic == TOPIC)
}
