//! Finds the format of a file or pipe by its content, since names are often wrong, and reads it.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use indicatif::ProgressBar;
use regex::bytes::Regex;

use super::records::Layout;
use super::{json, sheet, tables, yaml};
use crate::archive::{scratch, scratch_error};
use crate::error::{Error, Result};
use crate::event::decode::decode;
use crate::event::frame::Item;

/// How far into the input its format must show.
const HEAD_BYTES: usize = 64 * 1024;
const PARQUET_MARK: &[u8; 4] = b"PAR1";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

static JSON_START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)^(\xEF\xBB\xBF)?\s*(\{|\[\s*[{\]])").expect("a valid pattern"));
static YAML_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)^(---|%YAML|\s*(-\s+)?["']?[a-z][A-Za-z]*["']?:(\s|\xC2\xA0|$))"#).expect("a valid pattern")
});

/// Is given what each read brings, and says whether to go on.
pub type Take<'a> = &'a mut dyn FnMut(Vec<Item>) -> bool;

enum Format {
    Json,
    Yaml,
    Csv(tables::Header),
    Parquet,
}

/// Reads until the input ends or `take` says no. The frames before a bad line are given too.
pub fn read(file: File, layout: &Layout, bar: &ProgressBar, take: Take<'_>) -> Result<()> {
    if layout.topic.is_some() {
        return read_records(decode(bar.wrap_read(file)).map_err(unreadable)?, layout, take);
    }
    let mut mark = [0; PARQUET_MARK.len()];
    if file.read_exact_at(&mut mark, 0).is_ok() && mark == *PARQUET_MARK {
        return tables::read_parquet(file, bar, take);
    }
    let mut input = decode(bar.wrap_read(file)).map_err(unreadable)?;
    let mut head = Vec::new();
    let (format, failure) = loop {
        let mut chunk = [0; 4096];
        let read = input.read(&mut chunk);
        head.extend_from_slice(&chunk[..*read.as_ref().unwrap_or(&0)]);
        let is_all = !matches!(read, Ok(1..)) || head.len() >= HEAD_BYTES;
        if let Some(format) = Format::of(&head, is_all) {
            break (format, read.err());
        }
    };
    let mut input = Cursor::new(head).chain(Failure(failure)).chain(input);
    match format {
        Format::Json => json::read(input, take),
        Format::Yaml => yaml::read(input, take),
        Format::Csv(header) => tables::read_csv(input, header, take),
        // Parquet is read from its end.
        Format::Parquet => {
            let mut copy = scratch(&std::env::temp_dir())?;
            io::copy(&mut input, &mut copy).map_err(scratch_error)?;
            tables::read_parquet(copy, &ProgressBar::hidden(), take)
        }
    }
}

/// Records are JSON if they start like it, and else CSV.
fn read_records(mut input: impl Read, layout: &Layout, take: Take<'_>) -> Result<()> {
    let is_json = |head: &[u8]| JSON_START.is_match(head);
    let mut head = Vec::new();
    let mut chunk = [0; 4096];
    // A pipe of JSON must not wait for more than its first line.
    while head.len() < HEAD_BYTES && !is_json(&head) {
        match input.read(&mut chunk).map_err(unreadable)? {
            0 => break,
            length => head.extend_from_slice(&chunk[..length]),
        }
    }
    let input = head.as_slice().chain(input);
    match () {
        () if head.starts_with(PARQUET_MARK) => {
            Err(Error::invalid("with --topic, a file must be JSON or CSV, not Parquet"))
        }
        () if is_json(&head) => json::read_records(input, layout, take),
        () => sheet::read(&head, head.len() < HEAD_BYTES, input, layout, take),
    }
}

impl Format {
    /// Returns `None` if it takes more of the input to tell. What is of no format counts as JSON, whose reader says so.
    fn of(head: &[u8], is_all: bool) -> Option<Self> {
        if head.starts_with(PARQUET_MARK) {
            return Some(Self::Parquet);
        }
        let mut offset = if head.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let mut is_first = true;
        for line in head[offset..].split_inclusive(|byte| b"\r\n".contains(byte)) {
            let text = line.trim_ascii();
            if is_first && matches!(text, [b'{' | b'[', ..]) {
                return Some(Self::Json);
            }
            if !is_all && !matches!(line, [.., b'\r' | b'\n']) {
                return None;
            }
            if !matches!(text, [] | [b'#', ..]) {
                if std::mem::take(&mut is_first) && YAML_START.is_match(line) {
                    return Some(Self::Yaml);
                }
                // A spreadsheet may have a title above the header.
                if let Some(header) = tables::Header::find(text, offset) {
                    return Some(Self::Csv(header));
                }
                if text.contains(&b'{') {
                    return Some(Self::Json);
                }
            }
            offset += line.len();
        }
        is_all.then_some(Self::Json)
    }
}

/// Gives the error that ended the search for a format to that format's reader, in its place in the input.
struct Failure(Option<io::Error>);

impl Read for Failure {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

pub fn unreadable(error: io::Error) -> Error {
    Error::invalid(format!("cannot read: {error}"))
}
