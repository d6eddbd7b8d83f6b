//! The Tables that kubectl prints: the columns that a real API server gives each kind, with ages up to the moment.

pub mod custom;
mod network;
mod others;
mod words;
mod workloads;

use std::borrow::Cow;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::resources::Resource;
use crate::event::time;
use crate::json::payload::Payload;
use crate::json::{Json, Kind};
use crate::kubernetes::columns::{self, NONE};
use crate::kubernetes::object::Object;

/// A cell's value. kubectl prints it as it is.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Cell {
    Text(String),
    Count(i64),
    Flag(bool),
    /// That of a custom kind, which may be null.
    Json(Payload),
}

/// One of a Table's `columnDefinitions`.
#[derive(Serialize)]
pub struct Heading {
    name: String,
    r#type: String,
    format: &'static str,
    description: &'static str,
    /// Above 0 for those that only `-o wide` shows.
    priority: i32,
}

/// Builds the row of one object. The headings of a kind are those that the row of an empty object has.
struct Row<'a> {
    json: Json<'a>,
    typed: Object,
    now: DateTime<Utc>,
    columns: Vec<(Heading, Cell)>,
}

pub fn headings(resource: &Resource) -> Vec<Heading> {
    Row::of(resource, Json::NULL, DateTime::UNIX_EPOCH).into_iter().map(|(heading, _)| heading).collect()
}

pub fn cells(resource: &Resource, object: Json<'_>, now: DateTime<Utc>) -> Vec<Cell> {
    Row::of(resource, object, now).into_iter().map(|(_, cell)| cell).collect()
}

/// The columns of `kubectl get -o wide` that [`columns::of`] lacks, apart from the name and those that hold an age.
pub fn further_columns(object: Json<'_>) -> Vec<(String, String)> {
    const LEFT_OUT: [&str; 6] = ["Name", "Age", "Duration", "Last Schedule", "Last Seen", "First Seen"];

    let typed = Object::read(object).unwrap_or_default();
    let Some(resource) = Resource::standard(&typed.api_version, &typed.kind) else { return Vec::new() };
    let known = Vec::from_iter(columns::of(&typed).into_iter().map(|(name, _)| name).chain(LEFT_OUT));
    let text = |cell| match cell {
        Cell::Text(text) => text,
        other => super::output::to_json(&other),
    };
    let all = Row::of(resource, object, DateTime::UNIX_EPOCH).into_iter();
    all.filter(|(heading, _)| !known.contains(&&*heading.name))
        .map(|(heading, cell)| (heading.name, text(cell)))
        .collect()
}

impl<'a> Row<'a> {
    fn of(resource: &Resource, object: Json<'a>, now: DateTime<Utc>) -> Vec<(Heading, Cell)> {
        let json = if object.too_large_to_type().is_none() { object } else { Json::NULL };
        let (api_version, kind) = (resource.api_version.clone(), resource.kind.clone());
        let typed = Object { api_version, kind, ..Object::read(json).unwrap_or_default() };
        let mut row = Self { json, typed, now, columns: Vec::new() };
        row.add("Name", text(object, "metadata.name"));
        row.columns[0].0.format = "name";
        let kinds = [workloads::columns_of, network::columns_of, others::columns_of];
        match kinds.into_iter().find_map(|columns_of| columns_of(&resource.kind)).filter(|_| resource.is_standard) {
            Some(add_columns) => add_columns(&mut row),
            None if resource.printer_columns.is_empty() => row.add_age(),
            None => custom::add_columns(&mut row, &resource.printer_columns),
        }
        row.columns
    }

    fn add(&mut self, name: &str, cell: impl Into<Cell>) {
        self.add_with_priority(name, 0, cell.into());
    }

    /// Adds a column that only `-o wide` shows.
    fn add_wide(&mut self, name: &str, cell: impl Into<Cell>) {
        self.add_with_priority(name, 1, cell.into());
    }

    fn add_with_priority(&mut self, name: &str, priority: i32, cell: Cell) {
        let r#type = if let Cell::Count(_) = cell { "integer" } else { "string" }.to_owned();
        self.columns.push((Heading { name: name.to_owned(), r#type, format: "", description: "", priority }, cell));
    }

    /// Adds the columns that annals's own lists and views have too.
    fn add_common(&mut self) {
        for (name, cell) in columns::of(&self.typed) {
            match cell {
                columns::Cell::Count(count) if name != columns::RESTARTS => self.add(name, count),
                other => self.add(name, other.to_string()),
            }
        }
    }

    /// The text of the column that was added last.
    fn last_text(&mut self) -> Option<&mut String> {
        if let (_, Cell::Text(text)) = self.columns.last_mut()? { Some(text) } else { None }
    }

    fn add_age(&mut self) {
        self.add("Age", self.age_of(self.typed.metadata.creation_timestamp));
    }

    fn age_of(&self, time: Option<DateTime<Utc>>) -> String {
        time.map_or_else(|| "<unknown>".to_owned(), |time| words::duration(self.now - time))
    }

    fn text(&self, path: &str) -> String {
        text(self.json, path)
    }

    /// The text, or `<none>` if that is empty.
    fn text_or_none(&self, path: &str) -> String {
        or(self.text(path), NONE)
    }

    fn time(&self, path: &str) -> Option<DateTime<Utc>> {
        time::parse_go(&self.text(path))
    }

    fn count(&self, path: &str) -> i64 {
        self.text(path).parse().unwrap_or(0)
    }

    fn list(&self, path: &str) -> impl Iterator<Item = Json<'a>> + use<'a> {
        list(self.json, path)
    }

    /// The text at `field` in each entry of the list at `path`.
    fn texts(&self, path: &str, field: &str) -> Vec<String> {
        self.list(path).map(|entry| text(entry, field)).collect()
    }
}

/// A string's text, or any other value's JSON. It is empty for what is absent or null. An empty path is the value itself.
fn text(value: Json<'_>, path: &str) -> String {
    let value = if path.is_empty() { Some(value) } else { value.at(path) };
    let value = value.filter(|value| value.kind() != Kind::Null);
    value.map(|value| value.as_str().unwrap_or(Cow::Borrowed(value.text())).into_owned()).unwrap_or_default()
}

fn list<'a>(value: Json<'a>, path: &str) -> impl Iterator<Item = Json<'a>> + use<'a> {
    value.at(path).into_iter().flat_map(Json::elements)
}

fn or(text: String, if_empty: &str) -> String {
    if text.is_empty() { if_empty.to_owned() } else { text }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Cell {
    fn from(count: i64) -> Self {
        Self::Count(count)
    }
}

impl From<bool> for Cell {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}
