//! What a capture of Nomad's event stream holds beside its frames, and what it may lack.

use super::identity;
use crate::event::frame::Frame;

/// Whether an event of the frame has its namespace only in its payload, as `nomad operator debug` writes it.
pub fn lacks_namespace(frame: &Frame) -> bool {
    frame.events.iter().any(|event| identity::namespace(event) != event.namespace)
}

/// How the messages start that Nomad writes, bare and with no newline, before it ends a stream.
const ERRORS: [&str; 5] = [
    "rpc error: ",
    "subscription closed by server, client should resubscribe",
    "event dropped from buffer",
    "ACL token expired",
    "Permission denied",
];

/// The error with which Nomad ended the stream, if `rest` starts with one. That is a known message, which
/// another capture may follow, or any other text that ends the input without a newline.
pub fn closing_error(rest: &[u8]) -> Option<&str> {
    let length = memchr::memchr2(b'\n', b'{', rest).unwrap_or(rest.len());
    let text = str::from_utf8(&rest[..length]).ok()?;
    let known = ERRORS.iter().any(|start| text.starts_with(start));
    (known || length == rest.len() && text.starts_with(char::is_alphabetic)).then_some(text)
}
