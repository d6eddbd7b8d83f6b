//! Turns what the API server's webhook posts into frames.
//!
//! The API server drops a batch that is refused five times. So an item that cannot be stored does not fail the
//! others: it leaves a gap in the companion.

use super::TOPIC;
use super::entry::{Entry, dedupe_key};
use crate::error::{Error, Result};
use crate::event::frame::Frame;
use crate::event::hash::{Hash, Hasher};
use crate::event::notices::{self, Gap};
use crate::event::{limits, source, time};
use crate::history::words::counted;
use crate::json::Kind;
use crate::json::payload::Payload;
use crate::secrets::Redactor;

pub struct Received {
    pub frames: Vec<Frame>,
    pub loss: Option<Loss>,
}

/// Audit events that were sent, and are not stored.
pub struct Loss {
    /// 0 if that is not known.
    pub count: u64,
    pub reason: String,
    /// The same when they are sent again.
    identity: Hash,
}

/// Reads an `EventList`.
pub fn read(body: &[u8], redactor: &Redactor) -> Result<Received> {
    // A patch is logged as its client sent it, which need not be UTF-8.
    let text = String::from_utf8_lossy(body);
    let list = Payload::of_any_depth(text.trim_start_matches('\u{feff}'));
    let advice = "the body must be an EventList of audit.k8s.io: give a log file to `annals import`";
    let list = list.map_err(|error| error.about(advice))?;
    let items = list.json().get("items").filter(|items| matches!(items.kind(), Kind::Array | Kind::Null));
    let mut received = Received { frames: Vec::new(), loss: None };
    for (number, item) in items.ok_or_else(|| Error::invalid(advice))?.elements().enumerate() {
        // A gap may take the last place.
        if number + 1 >= limits::REQUEST_EVENTS {
            return Err(Error::too_large(format!("a batch must have fewer than {} items", limits::REQUEST_EVENTS)));
        }
        match Entry::read(item).and_then(|entry| entry.into_frame(redactor)) {
            Ok(frame) => received.frames.push(frame),
            Err(error) => {
                let first = || Loss { count: 0, reason: format!("items[{number}]: {error}"), identity: Hash::of(body) };
                received.loss.get_or_insert_with(first).count += 1;
            }
        }
    }
    if let Some(Loss { count, reason, .. }) = &mut received.loss {
        *reason = format!("{} of a batch could not be stored: {reason}", counted(count.cast_signed(), "item"));
    }
    Ok(received)
}

impl Loss {
    /// For a batch that is too large to be read. Nothing tells it from its retries, so one a minute is noted.
    pub fn of_batch(error: &Error) -> Self {
        let mut identity = Hasher::after(Hash::default());
        identity.number((time::now().timestamp() / 60).cast_unsigned());
        let reason = format!("a batch was refused, so give the API server --audit-webhook-truncate-enabled: {error}");
        Self { count: 0, reason, identity: identity.finish() }
    }

    /// The gap for the companion of `audited`. Its filter key says that no object is affected.
    pub fn frame(&self, audited: &str) -> Frame {
        let gap = Gap { reason: self.reason.clone(), ..Gap::default() };
        let event = gap.event(notices::POSSIBLE_GAP, &source::companion_of(audited)).with_filter_keys([TOPIC]);
        Frame { system: true, dedupe_key: Some(dedupe_key(self.identity)), ..Frame::from(event) }
    }
}
