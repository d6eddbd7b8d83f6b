//! Reads frames from JSON, holding no more of it than its largest frame.

use std::io::{self, Read};

use super::reader::{Take, unreadable};
use super::records::{Layout, Records};
use crate::error::{Error, Result, excerpt};
use crate::event::frame::Item;
use crate::event::limits::{FRAME_TEXT_BYTES, MIB, REQUEST_BYTES};
use crate::event::parse::{self, Parsed, Parser};
use crate::kubernetes::import as kubernetes;
use crate::nomad::import as nomad;

const READ_BYTES: usize = MIB;

pub fn read(input: impl Read, take: Take<'_>) -> Result<()> {
    read_with(Parser::for_import(), None, input, take)
}

/// Takes each object as a record.
pub fn read_records(input: impl Read, layout: &Layout, take: Take<'_>) -> Result<()> {
    read_with(Parser::for_records(), Some(Records::new(layout)), input, take)
}

fn read_with(parser: Parser, records: Option<Records<'_>>, mut input: impl Read, take: Take<'_>) -> Result<()> {
    let mut reader =
        Reader { parser, records, items: Vec::new(), at_end: false, any_json: false, any_log: false, end_of_log: None };
    let mut buffer = Vec::new();
    let mut scratch = vec![0; READ_BYTES];
    loop {
        reader.at_end = match fill(&mut input, &mut buffer, &mut scratch) {
            Ok(at_end) => at_end,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                reader.items.push(Item::Warning("the compressed data is cut short".to_owned()));
                true
            }
            Err(error) => return Err(unreadable(error)),
        };
        reader.any_json |= buffer.contains(&b'{');
        let mut rest = buffer.as_slice();
        let parsed = reader.parse_all(&mut rest);
        buffer.drain(..buffer.len() - rest.len());
        reader.items.extend(reader.parser.take_warnings().into_iter().map(Item::Warning));
        if !take(std::mem::take(&mut reader.items)) || reader.at_end || parsed.is_err() {
            return parsed;
        }
    }
}

/// The warning about the first line of a log among the objects.
pub fn logs_are_left_out(line: u64) -> Item {
    Item::Warning(format!("line {line}: lines of logs are left out, from here on; only objects and Events are stored"))
}

pub fn cut_short(line: u64) -> Item {
    Item::Warning(format!("line {line}: the input is cut short here; only whole frames are stored"))
}

/// The error for an input that starts with this text, and is of no known format.
pub fn unknown_format(text: &[u8]) -> Error {
    let others = "import also reads Kubernetes's objects as YAML, the CSV and Parquet that annals writes, and with \
                  --topic your own CSV";
    Error::invalid(format!("{}; {others}", parse::not_a_frame(text)))
}

/// Adds the way out to the error for an object that is no event.
fn or_own_records(error: Error) -> Error {
    let line = error.line();
    match error.clone().at_line(None).to_string() {
        cause if cause == "Topic: is required" => {
            Error::invalid(format!("{cause}: for your own records, give --topic")).at_line(line)
        }
        _ => error,
    }
}

struct Reader<'a> {
    parser: Parser,
    records: Option<Records<'a>>,
    items: Vec<Item>,
    at_end: bool,
    /// Without any, text is not the end of a capture but the wrong file.
    any_json: bool,
    any_log: bool,
    /// Inside a container's log, the text that ends it.
    end_of_log: Option<Vec<u8>>,
}

impl Reader<'_> {
    /// Takes as much of `rest` as is whole.
    fn parse_all(&mut self, rest: &mut &[u8]) -> Result<()> {
        while self.leave_log(rest) {
            let parsed = self.parser.next(rest).map_err(or_own_records)?;
            let line = self.parser.line();
            match parsed {
                Parsed::Frame(frame) => self.items.push(Item::Frame(frame)),
                Parsed::Foreign { json, line } => match &mut self.records {
                    Some(records) => records.push_json(json, line, &mut self.items)?,
                    None => kubernetes::read(json.json(), line, &mut self.items)?,
                },
                Parsed::Incomplete if rest.len() > FRAME_TEXT_BYTES => {
                    let limit = REQUEST_BYTES / MIB;
                    return Err(Error::too_large(format!("the frame is past the limit of {limit} MiB")).at_line(line));
                }
                Parsed::Incomplete if self.at_end => {
                    self.items.push(cut_short(line));
                    break;
                }
                Parsed::Incomplete | Parsed::Empty => break,
                // The rest of the line may yet come.
                Parsed::Text if !self.at_end && rest.len() < READ_BYTES && !rest.contains(&b'\n') => break,
                Parsed::Text if self.records.is_some() => {
                    let text = String::from_utf8_lossy(&rest[..rest.len().min(READ_BYTES)]);
                    let found = excerpt(text.lines().next().unwrap_or_default());
                    return Err(
                        Error::invalid(format!("expected a record as a JSON object, found {found}")).at_line(line)
                    );
                }
                Parsed::Text => {
                    let length = self.text(rest, line)?;
                    self.parser.skip(rest, length);
                }
            }
        }
        Ok(())
    }

    /// Passes over what `rest` has of a container's log. Returns `false` if the log goes on.
    fn leave_log(&mut self, rest: &mut &[u8]) -> bool {
        let Some(end) = &self.end_of_log else { return true };
        let found = memchr::memmem::find(rest, end);
        let length = found.map_or(rest.len().saturating_sub(end.len()), |start| start + end.len());
        self.parser.skip(rest, length);
        if found.is_some() {
            self.end_of_log = None;
        } else if self.at_end {
            self.items.push(cut_short(self.parser.line()));
        }
        found.is_some()
    }

    /// Takes text that is no JSON, and says how much of it to pass over.
    fn text(&mut self, rest: &[u8], line: u64) -> Result<usize> {
        let text = &rest[..memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())];
        if kubernetes::is_end_of_dump(text) {
            return Ok(text.len());
        }
        self.end_of_log = kubernetes::end_of_container_log(text);
        if let Some(length) = self.end_of_log.as_ref().map(|_| text.len()).or(kubernetes::log_text_length(text)) {
            if length == text.len() && !std::mem::replace(&mut self.any_log, true) {
                self.items.push(logs_are_left_out(line));
            }
            return Ok(length);
        }
        let Some(error) = nomad::closing_error(rest).filter(|_| self.any_json) else {
            return Err(if line == 1 { unknown_format(rest) } else { parse::not_a_frame(rest) }.at_line(line));
        };
        let quoted = excerpt(error.trim_end());
        let warning = format!("line {line}: Nomad ended the stream with {quoted}; later events may be missing");
        self.items.push(Item::Warning(warning));
        Ok(error.len())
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
