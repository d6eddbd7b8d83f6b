//! Reads a table of records from CSV as spreadsheets save it: with any separator, a title above the header, empty rows
//! and columns, and the numbers of any country.

use std::io::Read;

use csv::{ByteRecord, ReaderBuilder, StringRecord};
use hashlink::LinkedHashMap;

use super::numbers::Decimal;
use super::reader::Take;
use super::records::{Layout, Records};
use super::rows::is_named;
use super::tables::{ROW_BYTES, SEPARATORS, csv_error, read_row};
use crate::error::{Error, Result, excerpt};
use crate::event::frame::Item;
use crate::event::limits::MIB;
use crate::json::payload::Payload;

/// How many rows may stand above the header.
const MAX_TITLE_ROWS: usize = 20;
const MAX_COLUMNS: usize = 1000;
/// So much is passed on at a time.
const ITEM_BYTES: usize = MIB;

/// What the start of a file shows of its table.
struct Shape {
    separator: u8,
    /// How many rows with any text stand above the header.
    title_rows: usize,
    headings: Vec<String>,
    /// The marks that its numbers show.
    decimals: Vec<Decimal>,
}

/// `head` is the start of `input`, of which `is_whole` says whether it is all.
pub fn read(head: &[u8], is_whole: bool, input: impl Read, layout: &Layout, take: Take<'_>) -> Result<()> {
    let Some(shape) = Shape::of(head, is_whole, layout)? else { return Ok(()) };
    let mut reader = reader(shape.separator).from_reader(input.take(ROW_BYTES));
    let mut sheet = Sheet::new(&shape, layout)?;
    let (mut row, mut items, mut bytes) = (StringRecord::new(), Vec::new(), 0);
    let (mut rows_seen, mut last_line) = (0, 0);
    let has_crlf = head.iter().find(|byte| b"\r\n".contains(byte)) == Some(&b'\r');
    let result = loop {
        let is_read = read_row(&mut reader, &mut row);
        // The reader stands after the row, but before the second half of a CRLF.
        let inner_lines = memchr::memchr_iter(b'\n', row.as_slice().as_bytes()).count() as u64;
        let line = (reader.position().line() - u64::from(!has_crlf)).saturating_sub(inner_lines).max(last_line + 1);
        last_line = line + inner_lines;
        if !matches!(is_read, Ok(true)) {
            break is_read.map(drop).map_err(|error| error.at_line(line));
        }
        let cells = cells(&row);
        rows_seen += usize::from(!cells.is_empty());
        // Files that were joined have a header each.
        if cells.is_empty() || rows_seen <= shape.title_rows + 1 || cells == shape.headings {
            continue;
        }
        if let Err(error) = sheet.push(&cells, row.len(), line, &mut items) {
            break Err(error.at_line(line));
        }
        bytes += row.as_slice().len();
        if bytes >= ITEM_BYTES || items.len() >= 1000 {
            bytes = 0;
            if !take(std::mem::take(&mut items)) {
                break Ok(());
            }
        }
    };
    take(items);
    result
}

fn reader(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder
}

/// A row's cells without their padding, and without the empty ones at its end.
fn cells(row: &StringRecord) -> Vec<&str> {
    let mut cells = Vec::from_iter(row.iter().map(|cell| cell.trim_start_matches('\u{feff}').trim()));
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

impl Shape {
    /// Returns `None` if there is no text.
    fn of(head: &[u8], is_whole: bool, layout: &Layout) -> Result<Option<Self>> {
        let fields = Vec::from_iter(layout.fields().into_iter().flatten());
        let shapes = SEPARATORS.map(|separator| Self::with(separator, head, is_whole, &fields));
        // Of equals, the last is taken.
        let Some((_, shape)) = shapes.into_iter().rev().flatten().max_by_key(|(rank, _)| *rank) else {
            return Ok(None);
        };
        if head.starts_with(b"PK\x03\x04") || head.starts_with(b"\xd0\xcf\x11\xe0") {
            return Err(Error::invalid("this is a spreadsheet's own file, or a ZIP archive: save it as \"CSV UTF-8\""));
        }
        match fields.iter().find(|field| shape.place_of(field).is_none()) {
            None => Ok(Some(shape)),
            Some(_)
                if let Some(Err(error)) = reader(shape.separator).from_reader(head).records().find(Result::is_err) =>
            {
                Err(csv_error(error))
            }
            Some(field) => {
                let headings =
                    Vec::from_iter(shape.headings.iter().take(MAX_TITLE_ROWS).map(|it| excerpt(it))).join(", ");
                Err(Error::invalid(format!("the header has no column {}, but {headings}", excerpt(field))))
            }
        }
    }

    /// The table that there is with this separator, and its rank among those with others.
    fn with(separator: u8, head: &[u8], is_whole: bool, fields: &[&str]) -> Option<((usize, usize, usize), Self)> {
        let rows = reader(separator).from_reader(head).into_byte_records().map_while(Result::<ByteRecord, _>::ok);
        let mut rows =
            Vec::from_iter(rows.map(StringRecord::from_byte_record_lossy).filter(|row| !cells(row).is_empty()));
        if !is_whole && rows.len() > 1 {
            rows.pop();
        }
        // The header is the first row that names the most fields, and that is as wide as the rows below it.
        let rank = |number: usize| {
            let headings = cells(&rows[number]);
            let named = fields.iter().filter(|field| headings.iter().any(|heading| is_named(heading, field))).count();
            let fits = |row: &&StringRecord| row.len() >= headings.len() && cells(row).len() <= headings.len();
            let below = &rows[number..];
            let share = if headings.len() > 1 { 1 + 2 * below.iter().filter(fits).count() / below.len() } else { 0 };
            (named, share.min(2), headings.iter().filter(|heading| !heading.is_empty()).count())
        };
        let title_rows = (0..rows.len().min(MAX_TITLE_ROWS + 1)).rev().max_by_key(|number| {
            let (named, share, _) = rank(*number);
            (named, share)
        })?;
        let mut decimals = Vec::from_iter(rows[title_rows + 1..].iter().flat_map(cells).filter_map(Decimal::shown_by));
        decimals.sort_by_key(|mark| *mark as u8);
        decimals.dedup();
        let headings = cells(&rows[title_rows]).into_iter().map(str::to_owned).collect();
        Some((rank(title_rows), Self { separator, title_rows, headings, decimals }))
    }

    fn place_of(&self, field: &str) -> Option<usize> {
        let exact = self.headings.iter().position(|heading| heading == field);
        exact.or_else(|| self.headings.iter().position(|heading| is_named(heading, field)))
    }
}

/// Makes a record of each row.
struct Sheet<'a> {
    headings: &'a [String],
    /// Where the key, the type and the time stand.
    places: [Option<usize>; 3],
    /// `None` if nothing tells which it is.
    decimal: Option<Decimal>,
    separator: u8,
    has_warned: bool,
    records: Records<'a>,
}

impl<'a> Sheet<'a> {
    fn new(shape: &'a Shape, layout: &'a Layout) -> Result<Self> {
        let Shape { headings, separator, decimals, .. } = shape;
        if headings.len() > MAX_COLUMNS {
            return Err(Error::too_large(format!("the header has more than {MAX_COLUMNS} columns")));
        }
        let is_repeat =
            |(place, heading): &(usize, &String)| !heading.is_empty() && headings[..*place].contains(heading);
        if let Some((_, heading)) = headings.iter().enumerate().find(is_repeat) {
            return Err(Error::invalid(format!("the header has the column {} twice: rename one", excerpt(heading))));
        }
        if headings.iter().any(|heading| Decimal::Point.read(heading).is_some()) && layout.fields() == [None; 3] {
            return Err(Error::invalid("the first row holds numbers: add a header that names the columns"));
        }
        let decimal = layout.decimal.or(if let [only] = decimals[..] { Some(only) } else { None });
        let places = layout.fields().map(|field| shape.place_of(field?));
        Ok(Self { headings, places, decimal, separator: *separator, has_warned: false, records: Records::new(layout) })
    }

    /// `width` counts the empty cells at the row's end too.
    fn push(&mut self, cells: &[&str], width: usize, line: u64, items: &mut Vec<Item>) -> Result<()> {
        let columns = self.headings.len();
        if width < columns || cells.len() > columns {
            let width = if width < columns { width } else { cells.len() };
            return Err(Error::invalid(format!("the row has {width} cells, and the header {columns}: is it whole?")));
        }
        let mut record = LinkedHashMap::new();
        for (place, heading) in self.headings.iter().enumerate() {
            let cell = cells.get(place).copied().unwrap_or_default();
            match heading.is_empty() {
                true if cell.is_empty() => {}
                true => _ = record.insert(format!("column {}", place + 1), self.value(cell, line, items)?),
                false => {
                    _ = record.insert(heading.clone(), self.value(cell, line, items).map_err(|it| it.about(heading))?)
                }
            }
        }
        let mut texts = [None, None, None];
        for (text, place) in texts.iter_mut().zip(self.places) {
            let Some((place, cell)) = place.and_then(|place| Some((place, *cells.get(place)?))) else { continue };
            let number = self.decimal.unwrap_or(Decimal::Point).read(cell);
            *text = Some(match number.as_ref().map(Payload::as_str) {
                Some(number) if number.contains(['e', 'E']) => {
                    let cause = format!(
                        "a spreadsheet has rounded this to {cell}: format the column as text, and save it again"
                    );
                    return Err(Error::invalid(cause).about(&self.headings[place]));
                }
                Some(number) => number.strip_suffix(".0").unwrap_or(number).to_owned(),
                None => cell.to_owned(),
            });
        }
        let members = record.iter().map(|(name, value)| format!("{}:{}", Payload::text(name).as_str(), value.as_str()));
        let record = format!("{{{}}}", Vec::from_iter(members).join(",")).parse()?;
        self.records.push(texts, record, line, items)
    }

    fn value(&mut self, cell: &str, line: u64, items: &mut Vec<Item>) -> Result<Payload> {
        if cell.is_empty() {
            return Ok(Payload::default());
        }
        if let Ok(truth) = cell.to_ascii_lowercase().parse::<bool>() {
            return Payload::new(&truth);
        }
        // Where commas part the cells, a point is rarely anything but the decimal mark.
        if self.decimal.is_none() && Decimal::is_ambiguous(cell) && (self.separator != b',' || cell.contains(',')) {
            return Err(Error::invalid(format!(
                "{cell} is another number with each mark: give --decimal point or --decimal comma"
            )));
        }
        let number = self.decimal.unwrap_or(Decimal::Point).read(cell);
        if number.is_none() && Decimal::shown_by(cell).is_some() && !std::mem::replace(&mut self.has_warned, true) {
            let advice = "it has another decimal mark than the rest; see --decimal";
            items.push(Item::Warning(format!("line {line}: {cell} and its like are stored as text, since {advice}")));
        }
        Ok(number.unwrap_or_else(|| Payload::text(cell)))
    }
}
