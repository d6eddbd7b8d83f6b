//! The answer to an SQL query, and its three forms of text.

use std::borrow::Cow;

use comfy_table::CellAlignment;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::event::text::{csv_cell, harmless};
use crate::json::payload::Payload;
use crate::json::{Json, Kind};

/// A question in SQL.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct Question {
    /// One query. The schema `annals` is on the search path.
    #[serde(alias = "query")]
    pub query: String,
    /// The most rows: 10,000 by default.
    #[serde(alias = "limit")]
    #[schema(minimum = 1, maximum = 1_000_000)]
    pub limit: Option<usize>,
    /// How long it may run, such as `5s`. At most, and by default, the server's `--sql-timeout`.
    #[serde(alias = "timeout")]
    pub timeout: Option<String>,
    /// `json` by default, or `csv` if `Accept` names `text/csv`.
    #[serde(alias = "format")]
    pub format: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Table,
    Csv,
    Json,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Table {
    pub columns: Vec<Column>,
    /// Each is an array of values, as Postgres's `to_json` gives them.
    #[schema(value_type = Vec<Vec<Value>>)]
    pub rows: Vec<Payload>,
    /// Whether the limit on rows or bytes cut the answer short.
    pub truncated: bool,
    /// How many batches the typed views had yet to take in when the query began. Mostly 0.
    pub behind: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Column {
    pub name: String,
    /// Postgres's name of the type, such as `int8` or `text[]`.
    #[serde(rename = "Type")]
    pub kind: String,
}

impl Table {
    /// Aligned, for a terminal.
    pub fn to_text(&self) -> String {
        let mut table = plain(self.columns.iter().map(|column| column.name.as_str()));
        for row in &self.rows {
            table.add_row(row.json().elements().map(|value| {
                let cell = comfy_table::Cell::new(harmless(&text(value)));
                if value.kind() == Kind::Number { cell.set_alignment(CellAlignment::Right) } else { cell }
            }));
        }
        table.trim_fmt() + "\n"
    }

    pub fn to_csv(&self) -> String {
        let header: Vec<_> = self.columns.iter().map(|column| csv_cell(&column.name).into_owned()).collect();
        let cell = |value: Json<'_>| match value.kind() {
            Kind::Number => value.text().to_owned(),
            _ => csv_cell(&text(value)).into_owned(),
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        for record in
            std::iter::once(header).chain(self.rows.iter().map(|row| row.json().elements().map(cell).collect()))
        {
            writer.write_record(record).expect("rows are as long as the header");
        }
        String::from_utf8(writer.into_inner().expect("memory takes all")).expect("cells are text")
    }

    /// An array with an object for each row, one a line. A name that repeats gets a number.
    pub fn to_objects(&self) -> String {
        let mut names = Vec::new();
        for Column { name, .. } in &self.columns {
            let numbered = (2..).map(|number| format!("{name}_{number}"));
            names.extend(std::iter::once(name.clone()).chain(numbered).find(|name| !names.contains(name)));
        }
        let object = |row: &Payload| {
            format!("\n{}", crate::json::encoded::object_text(names.iter().zip(row.json().elements().map(Json::text))))
        };
        format!("[{}\n]\n", self.rows.iter().map(object).collect::<Vec<_>>().join(","))
    }
}

/// A table without lines, as every command prints them.
pub fn plain<'a>(header: impl IntoIterator<Item = &'a str>) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header.into_iter().map(harmless));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
}

fn text(value: Json<'_>) -> Cow<'_, str> {
    value.as_str().unwrap_or(if value.kind() == Kind::Null { "" } else { value.text() }.into())
}
