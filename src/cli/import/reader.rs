//! Reads frames from a file or pipe, holding no more of it than its largest frame.

use std::io::{self, Read};

use crate::error::{Error, Result, excerpt};
use crate::event::decode::decode;
use crate::event::frame::Item;
use crate::event::limits::{FRAME_TEXT_BYTES, MIB, REQUEST_BYTES};
use crate::event::parse::{self, Parsed, Parser};
use crate::kubernetes::import as kubernetes;
use crate::nomad::import as nomad;

const READ_BYTES: usize = MIB;

/// Gives `take` what each read brings, until the input ends or `take` says no. The frames before a
/// bad line are given too.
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
        any_json |= buffer.contains(&b'{');
        let mut rest = buffer.as_slice();
        let parsed = parse_all(&mut parser, &mut rest, Context { at_end, any_json }, &mut items);
        buffer.drain(..buffer.len() - rest.len());
        if !take(items) || at_end || parsed.is_err() {
            return parsed;
        }
    }
}

struct Context {
    at_end: bool,
    /// Without any, text is not the end of a capture but the wrong file.
    any_json: bool,
}

/// Takes as much of `rest` as is whole.
fn parse_all(parser: &mut Parser, rest: &mut &[u8], context: Context, items: &mut Vec<Item>) -> Result<()> {
    loop {
        let parsed = parser.next(rest)?;
        let line = parser.line();
        match parsed {
            Parsed::Frame(frame) => items.push(Item::Frame(frame)),
            Parsed::Kubernetes { json, line } => kubernetes::read(json.json(), line, items)?,
            Parsed::Incomplete if rest.len() > FRAME_TEXT_BYTES => {
                return Err(Error::too_large(format!("the frame is past the limit of {} MiB", REQUEST_BYTES / MIB))
                    .at_line(line));
            }
            Parsed::Incomplete if context.at_end => {
                items.push(Item::Warning(format!(
                    "line {line}: the input is cut short here; only whole frames are stored"
                )));
                return Ok(());
            }
            Parsed::Incomplete | Parsed::Empty => return Ok(()),
            // The rest of the line may yet come.
            Parsed::Text if !context.at_end && rest.len() < READ_BYTES && !rest.contains(&b'\n') => return Ok(()),
            Parsed::Text => {
                let text = nomad::closing_error(rest).filter(|_| context.any_json);
                let text = text.ok_or_else(|| parse::not_a_frame(rest).at_line(line))?;
                let (quoted, length) = (excerpt(text.trim_end()), text.len());
                items.push(Item::Warning(format!(
                    "line {line}: Nomad ended the stream with {quoted}; later events may be missing"
                )));
                parser.skip(rest, length);
            }
        }
    }
}

/// Reads once, and says whether the input has ended. An unfinished frame is parsed again from its
/// start, so behind a large one this reads on until it seems to have ended, or there is twice as much.
fn fill(input: &mut impl Read, buffer: &mut Vec<u8>, scratch: &mut [u8]) -> io::Result<bool> {
    let wanted = if buffer.len() > READ_BYTES { (2 * buffer.len()).min(FRAME_TEXT_BYTES + 1) } else { 0 };
    loop {
        let chunk = match input.read(scratch) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            length => &scratch[..length?],
        };
        buffer.extend_from_slice(chunk);
        let seems_ended = chunk.ends_with(b"\n") || memchr::memmem::find(chunk, b"\n{").is_some();
        if chunk.is_empty() || buffer.len() >= wanted || seems_ended {
            return Ok(chunk.is_empty());
        }
    }
}

fn unreadable(error: io::Error) -> Error {
    Error::invalid(format!("cannot read: {error}"))
}
