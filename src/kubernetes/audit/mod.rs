//! Kubernetes's audit log: who asked the API server for what.
//!
//! The audit log of `prod` is stored in the companion source `prod:audit`, one request's stage a batch. An event's
//! payload is the audit Event, redacted, and its key is empty, so it is no version of an object.

pub mod entry;
pub mod family;
pub mod intake;
mod redact;
pub mod request;
pub mod view;

use crate::event::batch::Batch;
pub use crate::event::source::AUDIT_TOPIC as TOPIC;
use crate::event::{Event, source};

/// The members of an audit Event that hold what was sent, and what was answered.
const BODIES: [&str; 2] = ["requestObject", "responseObject"];

/// The source whose audit log holds this event. Returns `None` for any other event, whatever it looks like: only
/// the intake of audit events can write a companion.
pub fn audited_source<'a>(batch: &'a Batch, event: &'a Event) -> Option<&'a str> {
    source::audited_by(&batch.source).filter(|_| event.topic == TOPIC)
}
