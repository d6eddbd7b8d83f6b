//! Reads frames from a file or pipe, holding no more of it than its largest frame.

use std::io::{self, Read};

use crate::error::{Error, Result, excerpt};
use crate::model::decode::decode;
use crate::model::frame::Frame;
use crate::model::limits::{MIB, REQUEST_BYTES};
use crate::model::parse::{self, Parsed, Parser};

const READ_BYTES: usize = MIB;
/// What Nomad writes, bare and with no newline, before it ends a stream.
const NOMAD_ERRORS: [&str; 4] = [
    "subscription closed by server, client should resubscribe",
    "event dropped from buffer",
    "ACL token expired",
    "Permission denied",
];

pub enum Item {
    Frame(Frame),
    Warning(String),
}

/// Gives `take` what each read brings, until the input ends or `take` says no.
pub fn read(input: impl Read + Send, mut take: impl FnMut(Vec<Item>) -> bool) -> Result<()> {
    let mut input = decode(input).map_err(unreadable)?;
    let (mut parser, mut buffer, mut any_json) = (Parser::default(), Vec::new(), false);
    let mut scratch = vec![0; READ_BYTES];
    loop {
        let mut items = Vec::new();
        let at_end = match fill(&mut input, &mut buffer, &mut scratch) {
            Ok(at_end) => at_end,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                items.push(Item::Warning("the compressed data is cut short".to_owned()));
                true
            }
            Err(error) => return Err(unreadable(error)),
        };
        let mut rest = buffer.as_slice();
        any_json |= rest.contains(&b'{');
        loop {
            let parsed = parser.next(&mut rest)?;
            let line = parser.line();
            let warning = match parsed {
                Parsed::Frame(frame) => {
                    items.push(Item::Frame(frame));
                    continue;
                }
                Parsed::Empty => break,
                Parsed::Incomplete if rest.len() > REQUEST_BYTES => {
                    return Err(Error::too_large(format!(
                        "the frame is past the limit of {} MiB",
                        REQUEST_BYTES / MIB
                    ))
                    .at_line(line));
                }
                Parsed::Incomplete if at_end => {
                    items.push(Item::Warning(format!(
                        "line {line}: the input is cut short here; only whole frames are stored"
                    )));
                    break;
                }
                Parsed::Incomplete => break,
                Parsed::Text => match nomad_error(rest, at_end).filter(|_| any_json) {
                    Some(text) => text,
                    None if !at_end && rest.len() < READ_BYTES && !rest.contains(&b'\n') => break,
                    None => return Err(parse::not_a_frame(rest).at_line(line)),
                },
            };
            items.push(Item::Warning(format!(
                "line {line}: Nomad ended the stream with {}; later events may be missing",
                excerpt(warning)
            )));
            parser.skip(&mut rest, warning.len());
        }
        buffer.drain(..buffer.len() - rest.len());
        if !take(items) || at_end {
            return Ok(());
        }
    }
}

/// Reads once, and says whether the input has ended. An unfinished frame is parsed again from its
/// start, so behind a large one this reads on until there is twice as much.
fn fill(input: &mut impl Read, buffer: &mut Vec<u8>, scratch: &mut [u8]) -> io::Result<bool> {
    let wanted = if buffer.len() > READ_BYTES { (2 * buffer.len()).min(REQUEST_BYTES + 1) } else { 0 };
    loop {
        let length = match input.read(scratch) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            length => length?,
        };
        buffer.extend_from_slice(&scratch[..length]);
        if length == 0 || buffer.len() >= wanted {
            return Ok(length == 0);
        }
    }
}

/// A known message, which another capture may follow, or any words that end the input as those do.
fn nomad_error(rest: &[u8], at_end: bool) -> Option<&str> {
    let known = NOMAD_ERRORS.into_iter().find(|text| rest.starts_with(text.as_bytes()));
    known.or(str::from_utf8(rest)
        .ok()
        .filter(|text| at_end && text.starts_with(char::is_alphabetic) && !text.contains(['\n', '{'])))
}

fn unreadable(error: io::Error) -> Error {
    Error::invalid(format!("cannot read: {error}"))
}
