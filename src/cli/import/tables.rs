//! Reads the CSV and the Parquet that annals writes, also after another program has saved them again.

use std::fs::File;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use chrono::DateTime;
use indicatif::ProgressBar;
use parquet::basic::Repetition;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::reader::{Take, unreadable};
use super::rows::{Rows, is_named};
use crate::error::{Error, Result};
use crate::event::limits::{FRAME_TEXT_BYTES, MIB};
use crate::event::text::csv_cell;
use crate::event::time;

/// Quoting can double a payload.
pub const ROW_BYTES: u64 = FRAME_TEXT_BYTES as u64;
pub const SEPARATORS: [u8; 4] = *b",;\t|";

/// Where the table starts in a file of CSV.
pub struct Header {
    offset: usize,
    separator: u8,
}

impl Header {
    /// Tells whether the line at this offset is the header.
    pub fn find(line: &[u8], offset: usize) -> Option<Self> {
        let line = String::from_utf8_lossy(line).replace('"', "");
        let splits = |separator: &u8| {
            let has = |column: &&str| line.split(char::from(*separator)).any(|heading| is_named(heading, column));
            ["position", "topic", "payload"].into_iter().filter(has).count() > 1
        };
        SEPARATORS.into_iter().find(splits).map(|separator| Self { offset, separator })
    }
}

pub fn read_csv(mut input: impl Read, Header { offset, separator }: Header, take: Take<'_>) -> Result<()> {
    let mut above = vec![0; offset];
    input.read_exact(&mut above).map_err(unreadable)?;
    let lines_above = memchr::memchr_iter(b'\n', &above).count() as u64;
    let mut reader = csv::ReaderBuilder::new().delimiter(separator).flexible(true).from_reader(input.take(ROW_BYTES));
    let header = reader.headers().map_err(|error| csv_error(error).at_line(lines_above + 1))?.clone();
    let headings = Vec::from_iter(&header);
    let mut rows = Rows::new(&headings, take).map_err(|error| error.at_line(lines_above + 1))?;
    // The library takes the second half of a CRLF only with the next row.
    let lines_above = lines_above + u64::from(reader.position().line() == 1);
    // Spreadsheets add empty columns.
    let width = headings.iter().rposition(|heading| !heading.is_empty()).map_or(0, |last| last + 1);
    let padding = if headings.iter().skip(1).all(|heading| heading.starts_with(' ')) { " " } else { "" };
    let mut record = csv::StringRecord::new();
    let mut next = |reader: &mut csv::Reader<io::Take<_>>, line| {
        if !read_row(reader, &mut record)? {
            return Ok(false);
        }
        if record.iter().all(|cell| cell.trim().is_empty()) {
            return Ok(true);
        }
        // Exports that were joined have a header each.
        if record.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&header) {
            rows.restart();
            return Ok(true);
        }
        if record.len() < width || record.iter().skip(width).any(|cell| !cell.is_empty()) {
            let cells = record.len();
            return Err(Error::invalid(format!("the row has {cells} cells, and the header {width}: is it whole?")));
        }
        let cell = |place| record.get(place).map(|cell| cell.strip_prefix(padding).unwrap_or(cell));
        let mut cells = rows.cells(|place| cell(place).map(without_apostrophe));
        // CSV does not tell an empty list of filter keys from none, which is the usual case.
        if let [.., filter_keys @ "[]", _] = &mut cells {
            *filter_keys = "";
        }
        rows.push(cells, Some(line))
    };
    let result = loop {
        let line = lines_above + reader.position().line();
        match next(&mut reader, line) {
            Ok(true) => {}
            end => break end.map(drop).map_err(|error| error.at_line(line)),
        }
    };
    rows.finish(result)
}

/// Reads a row of at most [`ROW_BYTES`]. Returns `false` at the end.
pub fn read_row(reader: &mut csv::Reader<io::Take<impl Read>>, row: &mut csv::StringRecord) -> Result<bool> {
    reader.get_mut().set_limit(ROW_BYTES);
    let is_read = reader.read_record(row).map_err(csv_error)?;
    if reader.get_ref().limit() == 0 {
        return Err(Error::too_large(format!("the row is past the limit of {} MiB", FRAME_TEXT_BYTES / MIB)));
    }
    Ok(is_read)
}

/// Undoes what keeps a spreadsheet from running a cell as a formula.
fn without_apostrophe(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| csv_cell(rest) == cell).unwrap_or(cell)
}

pub fn csv_error(error: csv::Error) -> Error {
    match error.kind() {
        csv::ErrorKind::Utf8 { .. } => Error::invalid("the text is not valid UTF-8: save the file as \"CSV UTF-8\""),
        _ => unreadable(error.into()),
    }
}

pub fn read_parquet(file: File, bar: &ProgressBar, take: Take<'_>) -> Result<()> {
    // A damaged file can make the library panic.
    let read = catch_unwind(AssertUnwindSafe(|| read_parquet_rows(file, bar, take)));
    read.unwrap_or_else(|_| Err(bad_parquet("it cannot be decoded")))
}

fn read_parquet_rows(file: File, bar: &ProgressBar, take: Take<'_>) -> Result<()> {
    let reader = SerializedFileReader::new(file).map_err(bad_parquet)?;
    let metadata = reader.metadata().file_metadata().clone();
    let columns = metadata.schema().get_fields();
    let mut rows = Rows::new(&Vec::from_iter(columns.iter().map(|column| column.name())), take)?;
    // Only an archive tells an empty list of filter keys from none, which is the usual case.
    let has_nulls = Vec::from_iter(columns.iter().map(|it| it.get_basic_info().repetition() != Repetition::REQUIRED));
    let bytes_a_row = bar.length().unwrap_or(0) as f64 / metadata.num_rows().max(1) as f64;
    let read = || {
        for (number, row) in (1_u64..).zip(reader) {
            let fields = row.map_err(bad_parquet)?.into_columns().into_iter().zip(&has_nulls);
            let texts = Vec::from_iter(fields.map(|((_, field), has_nulls)| text(field, *has_nulls)));
            let cells = rows.cells(|place| texts.get(place).map(String::as_str));
            if !rows.push(cells, None).map_err(|error| error.about(format_args!("row {number}")))? {
                break;
            }
            bar.set_position((number as f64 * bytes_a_row) as u64);
        }
        Ok(())
    };
    let result = read();
    rows.finish(result)
}

/// A value as CSV has it.
fn text(field: Field, keeps_empty_list: bool) -> String {
    match field {
        Field::Null => String::new(),
        Field::Str(text) => text,
        Field::TimestampMicros(micros) => DateTime::from_timestamp_micros(micros).map(time::format).unwrap_or_default(),
        Field::TimestampMillis(millis) => DateTime::from_timestamp_millis(millis).map(time::format).unwrap_or_default(),
        Field::ListInternal(list) if list.elements().is_empty() && !keeps_empty_list => String::new(),
        Field::ListInternal(list) => {
            serde_json::Value::from_iter(list.elements().iter().map(|it| text(it.clone(), true))).to_string()
        }
        other => other.to_string(),
    }
}

fn bad_parquet(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read it as Parquet, so it may be cut short or damaged: {cause}"))
}
