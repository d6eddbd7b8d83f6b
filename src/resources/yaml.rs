//! Reads YAML as kubectl does, and writes it for kubectl. No error here quotes a value, which may be a password.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_json::Value;
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, Span};

use crate::api::warning::{self, Warning, WarningCode};
use crate::error::{Error, Result, excerpt};
use crate::event::limits::{MIB, PAYLOAD_DEPTH};

/// How much all the aliases of one text may stand for.
const ALIASED_BYTES: usize = 16 * MIB;
/// What a value counts for beside its text.
const NODE_BYTES: usize = 16;
/// YAML 1.1, which kubectl reads, has these booleans beside `true` and `false`.
const OLD_BOOLEANS: [&str; 16] =
    ["y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "n", "N", "no", "No", "NO", "off", "Off", "OFF"];

pub struct Parsed {
    /// Those that are not empty, up to the first that cannot be read.
    pub documents: Vec<Result<Value>>,
    pub warnings: Vec<Warning>,
}

/// Reads a text that starts on this line of its file.
pub fn parse(text: &str, first_line: u64) -> Parsed {
    let Findings { warnings, vast_numbers } = match inspect(text, first_line) {
        Ok(findings) => findings,
        Err(error) => return Parsed { documents: vec![Err(error)], warnings: Vec::new() },
    };
    let text = quoted(text, &vast_numbers);
    let mut documents = read(&text);
    if first_line > 1 && documents.last().is_some_and(Result::is_err) {
        // The library's messages count lines from the start of what it is given.
        documents = read(&("\n".repeat(first_line as usize - 1) + &text));
    }
    Parsed { documents, warnings }
}

/// One document. A text that YAML 1.1 would take for something else, such as `on`, is in quotes.
pub fn to_text(value: &Value) -> Result<String> {
    let options = serde_saphyr::ser_options! { compact_list_indent: true, folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).map_err(|_| Error::invalid("it cannot be written as YAML"))
}

/// The documents that are not empty, up to the first error.
pub fn until_error(documents: impl Iterator<Item = Result<Value>>) -> Vec<Result<Value>> {
    let mut has_failed = false;
    let documents = documents.take_while(|document| !std::mem::replace(&mut has_failed, document.is_err()));
    documents.filter(|document| !matches!(document, Ok(Value::Null))).collect()
}

/// Puts these parts of the text in quotes.
fn quoted(text: &str, parts: &[Range<usize>]) -> String {
    let mut out = String::with_capacity(text.len() + 2 * parts.len());
    let mut done = 0;
    for part in parts {
        out.extend([&text[done..part.start], "'", &text[part.clone()], "'"]);
        done = part.end;
    }
    out + &text[done..]
}

fn read(text: &str) -> Vec<Result<Value>> {
    let options = serde_saphyr::options! {
        // `on` and `no` stay text, and a mode of 0644 is octal.
        strict_booleans: true,
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // A value that starts with `!` would be dropped.
        reject_unsupported_tags: true,
        with_snippet: false,
        emit_comments: false,
        // The length of the text and the limit on aliases bound the rest.
        budget: serde_saphyr::budget! {
            max_depth: PAYLOAD_DEPTH,
            enforce_alias_anchor_ratio: false,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
        },
    };
    until_error(serde_saphyr::read_with_options(&mut text.as_bytes(), options).map(|it| it.map_err(explain)))
}

fn explain(error: serde_saphyr::Error) -> Error {
    // Their own texts would quote the value.
    let (cause, location) = match error {
        serde_saphyr::Error::UnsupportedTag { location, .. } => ("starts with `!`", location),
        serde_saphyr::Error::NonFiniteFloat { location, .. } => ("reads as a number that JSON lacks", location),
        other => return Error::invalid(other.render_with_formatter(&serde_saphyr::UserMessageFormatter)),
    };
    Error::invalid(format!("a value at line {} {cause}: put it in quotes", location.line()))
}

#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<Warning>,
    /// Where a value, such as the commit `12e4567`, is too large for a number. To kubectl it is text, which it writes
    /// without quotes.
    vast_numbers: Vec<Range<usize>>,
}

/// Finds what its author may not have meant, and refuses aliases that stand for too much. It expands none, and stops
/// at the first error of syntax.
pub fn inspect(text: &str, first_line: u64) -> Result<Findings> {
    let mut inspection = Inspection::default();
    let parser = Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false });
    let mut failure = None;
    let mut vast_numbers = Vec::new();
    let events = parser.map_while(Result::ok).map_while(|(event, span)| {
        vast_numbers.extend(vast_number(&event, &span));
        let line = first_line + (span.start.line() as u64).saturating_sub(1);
        inspection.take(event, line).map_err(|error| failure = Some(error.at_line(line))).ok()
    });
    let warnings = warning::limited(no_break_space(text, first_line).into_iter().chain(events.flatten()));
    failure.map_or(Ok(Findings { warnings, vast_numbers }), Err)
}

fn vast_number(event: &Event<'_>, span: &Span) -> Option<Range<usize>> {
    let Event::Scalar(text, ScalarStyle::Plain, _, None) = event else { return None };
    span.byte_range().filter(|range| range.len() == text.len() && text.parse().is_ok_and(f64::is_infinite))
}

/// Text that was copied from a web page has these where YAML needs spaces.
fn no_break_space(text: &str, first_line: u64) -> Option<Warning> {
    let has_one = |line: &str| {
        let line = line.trim_start_matches([' ', '-']);
        line.starts_with('\u{a0}') || line.split_once(':').is_some_and(|(_, value)| value.starts_with('\u{a0}'))
    };
    let line = first_line + text.lines().position(has_one)? as u64;
    let message = format!("line {line}: a no-break space is text to YAML: if it is meant as a space, replace each");
    Some(Warning::new(WarningCode::Ambiguous, message))
}

#[derive(Default)]
struct Inspection<'a> {
    /// The collections around the next node, outermost first.
    open: Vec<Collection<'a>>,
    /// What each anchor stands for, in bytes.
    anchors: HashMap<usize, usize>,
    /// Of all nodes so far, with their aliases expanded.
    bytes: usize,
    aliased_bytes: usize,
}

#[derive(Default)]
struct Collection<'a> {
    anchor: usize,
    bytes_before: usize,
    is_mapping: bool,
    nodes: usize,
    keys: HashSet<Cow<'a, str>>,
}

impl<'a> Inspection<'a> {
    fn take(&mut self, event: Event<'a>, line: u64) -> Result<Option<Warning>> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.anchors.insert(anchor, NODE_BYTES + text.len());
                self.bytes += NODE_BYTES + text.len();
                return Ok(self.scalar(text, style == ScalarStyle::Plain && tag.is_none(), line));
            }
            Event::Alias(anchor) => {
                let bytes = self.anchors.get(&anchor).copied().unwrap_or(0);
                self.bytes += bytes;
                self.aliased_bytes += bytes;
                if self.aliased_bytes > ALIASED_BYTES {
                    let limit = ALIASED_BYTES / MIB;
                    return Err(Error::too_large(format!("the aliases stand for more than the limit of {limit} MiB")));
                }
                self.next_is_key();
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.next_is_key();
                let is_mapping = matches!(event, Event::MappingStart(..));
                self.open.push(Collection { anchor, bytes_before: self.bytes, is_mapping, ..Collection::default() });
                self.bytes += NODE_BYTES;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                self.anchors.extend(self.open.pop().map(|it| (it.anchor, self.bytes - it.bytes_before)));
            }
            _ => {}
        }
        Ok(None)
    }

    fn scalar(&mut self, text: Cow<'a, str>, is_bare: bool, line: u64) -> Option<Warning> {
        if self.next_is_key() {
            // Each `<<` merges another mapping in.
            let repeated = self.open.last_mut()?.keys.replace(text).filter(|key| key != "<<")?;
            let message = format!("line {line}: the key {} is given twice, and the last counts", excerpt(&repeated));
            return Some(Warning::new(WarningCode::Ignored, message));
        }
        (is_bare && OLD_BOOLEANS.contains(&&*text)).then(|| {
            let cause = "a bare yes, no, on or off is text to annals, but a boolean to kubectl";
            Warning::new(WarningCode::Ambiguous, format!("line {line}: {cause}: write true or false, or use quotes"))
        })
    }

    /// Counts a node into its collection, and says whether it is a key.
    fn next_is_key(&mut self) -> bool {
        self.open.last_mut().is_some_and(|collection| {
            collection.nodes += 1;
            collection.is_mapping && collection.nodes % 2 == 1
        })
    }
}
