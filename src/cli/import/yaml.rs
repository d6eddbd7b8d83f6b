//! Reads Kubernetes's objects from YAML, holding one document at a time.

use std::io::{BufRead, BufReader, Read};

use serde_json::Value;

use super::json::{cut_short, logs_are_left_out, unknown_format};
use super::reader::{Take, unreadable};
use crate::error::{Error, Result};
use crate::event::frame::Item;
use crate::event::limits::MIB;
use crate::json::payload::Payload;
use crate::kubernetes::import as kubernetes;
use crate::resources::yaml;

/// As a tree in memory, a document takes about ten times as much.
const DOCUMENT_BYTES: usize = 64 * MIB;

pub fn read(input: impl Read, take: Take<'_>) -> Result<()> {
    let mut input = BufReader::new(input);
    let mut document = Document { text: Vec::new(), line: 1 };
    let mut end_of_log: Option<Vec<u8>> = None;
    let mut any_log = false;
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let at_end = (&mut input).take(DOCUMENT_BYTES as u64).read_until(b'\n', &mut line).map_err(unreadable)? == 0;
        if let Some(end) = &end_of_log {
            if at_end {
                take(vec![cut_short(number)]);
                break;
            }
            if line.trim_ascii_end().ends_with(end) {
                end_of_log = None;
            }
            continue;
        }
        end_of_log = kubernetes::end_of_container_log(&line);
        let is_yaml = end_of_log.is_none() && !kubernetes::is_end_of_dump(&line);
        let starts_document =
            line.strip_prefix(b"---").is_some_and(|rest| rest.first().is_none_or(u8::is_ascii_whitespace));
        if at_end || !is_yaml || starts_document && !document.is_only_directives() {
            let mut items = Vec::new();
            let read = document.read(&mut items);
            if end_of_log.is_some() && !std::mem::replace(&mut any_log, true) {
                items.push(logs_are_left_out(number));
            }
            if !take(items) || at_end || read.is_err() {
                return read;
            }
            document.text.clear();
        }
        if is_yaml {
            document.push(&line, number)?;
        }
    }
    Ok(())
}

struct Document {
    text: Vec<u8>,
    /// Where it starts in the input.
    line: u64,
}

impl Document {
    fn push(&mut self, line: &[u8], number: u64) -> Result<()> {
        if self.text.is_empty() {
            self.line = number;
        }
        self.text.extend_from_slice(line);
        if self.text.len() < DOCUMENT_BYTES {
            return Ok(());
        }
        let cause = format!("the YAML document is past the limit of {} MiB: use -o json", DOCUMENT_BYTES / MIB);
        Err(Error::too_large(cause).at_line(self.line))
    }

    /// `%YAML 1.1` belongs to the document that follows it.
    fn is_only_directives(&self) -> bool {
        self.text.starts_with(b"%") && self.text.split(|byte| *byte == b'\n').all(|it| matches!(it, [] | [b'%', ..]))
    }

    fn read(&self, items: &mut Vec<Item>) -> Result<()> {
        let text = str::from_utf8(&self.text).map_err(|error| {
            let newlines = memchr::memchr_iter(b'\n', &self.text[..error.valid_up_to()]).count();
            Error::invalid("the text is not valid UTF-8").at_line(self.line + newlines as u64)
        })?;
        let yaml::Parsed { documents, warnings } = yaml::parse(text, self.line);
        items.extend(warnings.iter().map(|warning| Item::Warning(warning.to_string())));
        for document in documents {
            let objects = match document? {
                Value::Array(objects) => objects,
                object => vec![object],
            };
            for object in objects {
                if !["apiVersion", "metadata", "items", "object", "event"].iter().any(|it| object.get(it).is_some()) {
                    return Err(
                        unknown_format(text.trim_start_matches(['-', '\r', '\n']).as_bytes()).at_line(self.line)
                    );
                }
                let json = Payload::new(&object).map_err(|error| error.at_line(self.line))?;
                kubernetes::read(json.json(), self.line, items)?;
            }
        }
        Ok(())
    }
}
