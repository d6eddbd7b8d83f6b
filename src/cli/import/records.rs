//! Makes events of an application's own records: each becomes the payload, and the flags say which fields name it.

use chrono::{DateTime, Utc};
use clap::Args;

use crate::Frame;
use crate::error::{Error, Result, excerpt};
use crate::event::frame::Item;
use crate::event::{Event, limits, time};
use crate::json::payload::Payload;
use crate::json::{Json, Kind};

/// How many of a record's fields an error lists.
const MAX_LISTED: usize = 20;

#[derive(Args, Clone)]
#[command(next_help_heading = "Your own records, as JSON or CSV")]
pub struct Layout {
    /// Take each JSON object or row of CSV as the payload of one event of this topic
    #[arg(long, value_name = "TOPIC", value_parser = parse_topic)]
    pub topic: Option<String>,
    /// The field that names the object, such as id or order.id
    #[arg(long, value_name = "FIELD", requires = "topic")]
    key_field: Option<String>,
    /// The field that says what happened
    #[arg(long, value_name = "FIELD", requires = "topic")]
    type_field: Option<String>,
    /// The field that says when, as a date or a Unix time [default: the time of the import]
    #[arg(long, value_name = "FIELD", requires = "topic")]
    time_field: Option<String>,
    /// How that field is written, if the year does not come first, such as '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "FORMAT", requires = "time_field")]
    time_format: Option<String>,
    /// What stands before the fraction of a number in CSV [default: as the first rows show]
    #[arg(long, value_name = "MARK", requires = "topic")]
    pub decimal: Option<super::numbers::Decimal>,
}

fn parse_topic(text: &str) -> Result<String> {
    limits::check_name(text)?;
    if text.is_empty() { Err(Error::invalid("must not be empty")) } else { Ok(text.to_owned()) }
}

impl Layout {
    /// The fields of the key, the type and the time.
    pub fn fields(&self) -> [Option<&str>; 3] {
        [&self.key_field, &self.type_field, &self.time_field].map(Option::as_deref)
    }
}

/// Reads the records of one file.
pub struct Records<'a> {
    layout: &'a Layout,
    is_first: bool,
    /// For the key and the type, whether a record that lacks it has been warned of.
    has_warned: [bool; 2],
}

impl<'a> Records<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, is_first: true, has_warned: [false; 2] }
    }

    pub fn push_json(&mut self, record: Payload, line: u64, items: &mut Vec<Item>) -> Result<()> {
        let mut texts = [None, None, None];
        for (text, field) in texts.iter_mut().zip(self.layout.fields()) {
            let Some(field) = field else { continue };
            *text = match find(record.json(), field) {
                // It is more likely misspelt than absent.
                None if self.is_first => return Err(no_such_field(field, record.json()).at_line(line)),
                None => None,
                Some(value) => text_of(value).map_err(|error| error.about(field).at_line(line))?,
            };
        }
        self.push(texts, record, line, items)
    }

    /// Takes a record with the texts of its [fields](Layout::fields).
    pub fn push(
        &mut self,
        texts: [Option<String>; 3],
        record: Payload,
        line: u64,
        items: &mut Vec<Item>,
    ) -> Result<()> {
        self.is_first = false;
        let [key, kind, time] = texts.map(Option::unwrap_or_default);
        let [key_field, type_field, time_field] = self.layout.fields();
        let named = [(key_field, &key, "key"), (type_field, &kind, "type")];
        for ((field, text, part), has_warned) in named.into_iter().zip(&mut self.has_warned) {
            let Some(field) = field else { continue };
            limits::check_name(text).map_err(|error| error.about(field).at_line(line))?;
            if text.is_empty() && !std::mem::replace(has_warned, true) {
                items.push(Item::Warning(format!(
                    "line {line}: {field} is missing or empty; such events have no {part}"
                )));
            }
        }
        let time =
            time_field.map(|field| self.time(&time).map_err(|error| error.about(field).at_line(line))).transpose()?;
        let event = Event::new(self.layout.topic.clone().unwrap_or_default(), kind, key).with_payload(record);
        items.push(Item::Frame(Frame { time, line: Some(line), ..Frame::from(event) }));
        Ok(())
    }

    fn time(&self, text: &str) -> Result<DateTime<Utc>> {
        let text = text.trim();
        if text.is_empty() {
            return Err(Error::invalid("is missing or empty, and every record needs a time"));
        }
        if let Some(format) = &self.layout.time_format {
            return time::parse_as(text, format);
        }
        time::from_unix(text).map(Ok).or_else(|| time::read_dated(text).transpose()).unwrap_or_else(|| {
            Err(Error::invalid(format!(
                "{} is no time such as 2026-12-25T05:00:00Z, 2026-12-25 05:00 or a Unix time from 1990 on: \
                 say how it is written, as in --time-format '%d/%m/%Y %H:%M'",
                excerpt(text)
            )))
        })
    }
}

/// The member of that name, or else the one that its parts between dots lead to.
fn find<'a>(record: Json<'a>, field: &str) -> Option<Json<'a>> {
    record.get(field).or_else(|| field.split('.').try_fold(record, Json::get))
}

fn text_of(value: Json<'_>) -> Result<Option<String>> {
    match value.kind() {
        Kind::Null => Ok(None),
        Kind::Array | Kind::Object => {
            Err(Error::invalid("must be a string or a number: name a field inside it, with a dot"))
        }
        // Data frames turn a column of numbers into floats when one is missing.
        Kind::Number => Ok(Some(value.text().strip_suffix(".0").unwrap_or(value.text()).to_owned())),
        _ => Ok(Some(value.as_str().map_or_else(|| value.text().to_owned(), String::from))),
    }
}

fn no_such_field(field: &str, record: Json<'_>) -> Error {
    let names = Vec::from_iter(record.members().take(MAX_LISTED).map(|(name, _)| excerpt(&name)));
    Error::invalid(format!("the first record has no field {}, but {}", excerpt(field), names.join(", ")))
}
