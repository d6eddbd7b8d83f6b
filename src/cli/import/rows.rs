//! Makes frames of the rows of an export or an archive, which have one event each.

use super::reader::Take;
use crate::error::{Error, Result, excerpt};
use crate::event::frame::{Frame, Item};
use crate::event::limits::{self, MIB, REQUEST_BYTES};
use crate::event::{Event, source, time};

/// The one column that is read and may be absent.
const ORD: &str = "ord";
/// The columns that are read, in the order of [`Cells`].
const COLUMNS: [&str; 12] = [
    ORD,
    "position",
    "source",
    "epoch",
    "index",
    "time",
    "topic",
    "type",
    "key",
    "namespace",
    "filter_keys",
    "payload",
];
/// The columns that the log which takes the frames fills in anew.
const UNREAD: [&str; 6] = ["recorded_at", "system", "actor", "prev_hash", "hash", ""];
/// So much is passed on at a time.
const ITEM_BYTES: usize = MIB;

/// One row's values as text. An empty one is missing.
pub type Cells<'a> = [&'a str; COLUMNS.len()];

/// Whether a heading names this column, in any case and with any separator.
pub fn is_named(heading: &str, column: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace([' ', '_', '-'], "");
    letters(heading) == letters(column)
}

pub struct Rows<'a> {
    /// Where each of [`COLUMNS`] stands in a row.
    places: [usize; COLUMNS.len()],
    take: Take<'a>,
    items: Vec<Item>,
    item_bytes: usize,
    /// The frame of the last row, which the next may add to.
    open: Option<Frame>,
    open_bytes: usize,
    position: u64,
    /// That of the last row, if the table has the column.
    ord: Option<u64>,
}

impl<'a> Rows<'a> {
    pub fn new(headings: &[&str], take: Take<'a>) -> Result<Self> {
        let place = |column: &str| headings.iter().position(|heading| is_named(heading, column));
        let missing = Vec::from_iter(COLUMNS.into_iter().filter(|column| *column != ORD && place(column).is_none()));
        if !missing.is_empty() {
            let missing = missing.join(", ");
            return Err(Error::invalid(format!("a table needs the columns of `annals export`, and lacks {missing}")));
        }
        let places = COLUMNS.map(|column| place(column).unwrap_or(usize::MAX));
        let is_unknown = |(place, heading): &(usize, &&str)| {
            !places.contains(place) && !UNREAD.iter().any(|column| is_named(heading, column))
        };
        let unknown = Vec::from_iter(headings.iter().enumerate().filter(is_unknown).map(|(_, it)| excerpt(it)));
        let warning = (!unknown.is_empty()).then(|| format!("unknown columns are left out: {}", unknown.join(", ")));
        let items = Vec::from_iter(warning.map(Item::Warning));
        Ok(Self { places, take, items, item_bytes: 0, open: None, open_bytes: 0, position: 0, ord: None })
    }

    /// Picks the cells that are read out of a row.
    pub fn cells<'r>(&self, cell: impl Fn(usize) -> Option<&'r str>) -> Cells<'r> {
        self.places.map(|place| cell(place).unwrap_or_default())
    }

    /// Takes the row that starts on this line. Returns `false` if no more are wanted.
    pub fn push(&mut self, cells: Cells<'_>, line: Option<u64>) -> Result<bool> {
        let [ord, position, source, epoch, index, time, event @ ..] = cells;
        let position = number("position", position, limits::INDEX)?;
        if position < self.position {
            return Err(Error::invalid("position: is below the one before: sort the rows by position and ord"));
        }
        if position > self.position {
            self.end_frame();
            self.position = position;
        }
        let event = read_event(event)?;
        self.open_bytes += event.size();
        if self.open_bytes > 2 * REQUEST_BYTES {
            return Err(Error::too_large(format!("the frame is past the limit of {} MiB", REQUEST_BYTES / MIB)));
        }
        let row = Frame {
            source: Some(source::parse_name(source.trim()).map_err(|error| error.about("source"))?),
            epoch: u32::try_from(number("epoch", epoch, limits::EPOCH.into())?).ok(),
            index: Some(number("index", index, limits::INDEX)?),
            time: Some(time::parse_in_utc(time.trim()).map_err(|error| error.about("time"))?),
            line,
            ..Frame::from(event)
        };
        let ord = ord.trim().trim_end_matches(".0").parse().ok();
        let earlier_ord = std::mem::replace(&mut self.ord, ord);
        match &mut self.open {
            None => self.open = Some(row),
            Some(frame)
                if (&frame.source, frame.epoch, frame.index, frame.time)
                    != (&row.source, row.epoch, row.index, row.time) =>
            {
                return Err(Error::invalid(
                    "the rows of one position must have the same source, epoch, index and time",
                ));
            }
            Some(_) if ord.is_some() && ord <= earlier_ord => {
                return Err(Error::invalid(
                    "ord: is not above the one before: sort the rows, and remove those that repeat",
                ));
            }
            Some(frame) => frame.events.extend(row.events),
        }
        Ok(self.item_bytes < ITEM_BYTES || self.pass_on())
    }

    /// Another table follows, whose positions are its own.
    pub fn restart(&mut self) {
        self.end_frame();
        self.position = 0;
    }

    /// Passes on the rest. After an error, the last frame may lack rows, and is left out.
    pub fn finish(mut self, result: Result<()>) -> Result<()> {
        if result.is_ok() {
            self.end_frame();
        }
        self.pass_on();
        result
    }

    fn end_frame(&mut self) {
        self.items.extend(self.open.take().map(Item::Frame));
        self.item_bytes += std::mem::take(&mut self.open_bytes);
    }

    fn pass_on(&mut self) -> bool {
        self.item_bytes = 0;
        (self.take)(std::mem::take(&mut self.items))
    }
}

fn read_event([topic, kind, key, namespace, filter_keys, payload]: [&str; 6]) -> Result<Event> {
    let topic = topic.trim();
    if topic.is_empty() {
        return Err(Error::invalid("topic: is required"));
    }
    let mut event = Event::new(topic, kind, key).with_namespace(namespace);
    if !filter_keys.trim().is_empty() {
        let not_a_list = |_| Error::invalid("filter_keys: must be a JSON array of strings");
        event.filter_keys = serde_json::from_str(filter_keys).map_err(not_a_list)?;
    }
    if !payload.trim().is_empty() {
        event.payload = payload.parse().map_err(|error: Error| error.about("payload: must be JSON, and whole"))?;
    }
    Ok(event)
}

fn number(column: &str, text: &str, most: u64) -> Result<u64> {
    // Data frames turn a column of numbers into floats when one is missing.
    let text = text.trim();
    limits::whole_number(text.strip_suffix(".0").unwrap_or(text), 1..=most).map_err(|error| error.about(column))
}
