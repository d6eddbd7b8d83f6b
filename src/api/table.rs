//! The answer to an SQL query, and its three forms of text.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::warning::Warning;
use crate::event::limits::SQL_ANSWER_BYTES;
use crate::event::text::{csv_cell, harmless};
use crate::json::payload::Payload;
use crate::json::{Json, Kind};

/// The most that a table's rows may take once they are aligned. One wide cell would else widen every row.
const ALIGNED_BYTES: usize = SQL_ANSWER_BYTES;
const COLUMN_GAP: usize = 2;

/// A question in SQL.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct Question {
    /// One query, or `EXPLAIN` of one. The schema `annals` is on the search path.
    #[serde(alias = "query")]
    pub query: String,
    /// The values of `$1`, `$2` and so on. Postgres reads each as the type that its place in the query asks for.
    #[serde(default, alias = "parameters", skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Value>)]
    pub parameters: Vec<Payload>,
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
    #[serde(deserialize_with = "rows")]
    pub rows: Vec<Payload>,
    /// Whether the limit on rows or bytes cut the answer short.
    pub truncated: bool,
    /// How many batches the typed views had yet to take in when the query began. Mostly 0.
    pub behind: u64,
    /// Why the answer may be incomplete.
    #[serde(default)]
    pub warnings: Vec<Warning>,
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
    /// Aligned, for a terminal. A cell that is too wide for its column is still printed whole.
    pub fn to_text(&self) -> String {
        let widths = self.widths();
        let mut out = String::new();
        let mut write_line = |cells: &mut dyn Iterator<Item = Cell<'_>>| {
            let start = out.len();
            for (cell, width) in cells.zip(&widths) {
                let padding = width.saturating_sub(cell.width());
                let before = if cell.is_number { padding } else { 0 };
                out.extend(std::iter::repeat_n(' ', before));
                out += &cell.text;
                out.extend(std::iter::repeat_n(' ', padding - before + COLUMN_GAP));
            }
            out.truncate(start + out[start..].trim_end().len());
            out.push('\n');
        };
        write_line(&mut self.columns.iter().map(Cell::heading));
        self.rows.iter().for_each(|row| write_line(&mut row.json().elements().map(Cell::of)));
        out
    }

    /// The width of each column: that of its widest cell, apart from those that would take the table past its limit.
    fn widths(&self) -> Vec<usize> {
        // For each column, the widest of its cells whose width has so many binary digits.
        const CLASSES: usize = usize::BITS as usize + 1;
        let mut widest = vec![[0; CLASSES]; self.columns.len()];
        let mut note = |(column, cell): (usize, Cell<'_>)| {
            let width = cell.width();
            if let Some(classes) = widest.get_mut(column) {
                let class = &mut classes[(usize::BITS - width.leading_zeros()) as usize];
                *class = width.max(*class);
            }
        };
        self.columns.iter().map(Cell::heading).enumerate().for_each(&mut note);
        self.rows.iter().flat_map(|row| row.json().elements().map(Cell::of).enumerate()).for_each(&mut note);
        let below = |class: usize| Vec::from_iter(widest.iter().map(|it| it[..class].iter().fold(1, |a, b| a.max(*b))));
        let fits = |widths: &Vec<usize>| widths.iter().sum::<usize>().saturating_mul(self.rows.len()) <= ALIGNED_BYTES;
        (1..=CLASSES).rev().map(below).find(fits).unwrap_or_else(|| below(0))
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
        let mut taken = HashSet::new();
        for Column { name, .. } in &self.columns {
            let numbered = (2..).map(|number| format!("{name}_{number}"));
            names.extend(std::iter::once(name.clone()).chain(numbered).find(|name| taken.insert(name.clone())));
        }
        let object = |row: &Payload| {
            format!("\n{}", crate::json::encoded::object_text(names.iter().zip(row.json().elements().map(Json::text))))
        };
        format!("[{}\n]\n", self.rows.iter().map(object).collect::<Vec<_>>().join(","))
    }
}

/// A cell as a terminal shows it.
struct Cell<'a> {
    text: Cow<'a, str>,
    is_number: bool,
}

impl<'a> Cell<'a> {
    fn heading(column: &'a Column) -> Self {
        Self { text: harmless(&column.name), is_number: false }
    }

    fn of(value: Json<'a>) -> Self {
        let text = match text(value) {
            Cow::Borrowed(text) => harmless(text),
            Cow::Owned(text) => harmless(&text).into_owned().into(),
        };
        Self { text, is_number: value.kind() == Kind::Number }
    }

    fn width(&self) -> usize {
        if self.text.is_ascii() {
            return self.text.len();
        }
        // The crate knows which characters take two columns, or none.
        plain([&*self.text]).column_max_content_widths().first().copied().map_or(0, usize::from)
    }
}

/// A row is deeper than the deepest payload in it.
fn rows<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Payload>, D::Error> {
    let rows = Vec::<Box<RawValue>>::deserialize(deserializer)?;
    rows.into_iter().map(|row| Payload::of_any_depth(row.get()).map_err(serde::de::Error::custom)).collect()
}

/// A table without lines, as every command prints them.
pub fn plain<'a>(header: impl IntoIterator<Item = &'a str>) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header.into_iter().map(harmless));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, COLUMN_GAP as u16)));
    table
}

fn text(value: Json<'_>) -> Cow<'_, str> {
    value.as_str().unwrap_or(if value.kind() == Kind::Null { "" } else { value.text() }.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_aligned_by_what_a_terminal_shows() {
        let columns = ["name", "n", "", "last"].map(|name| Column { name: name.to_owned(), kind: String::new() });
        let rows = [r#"["日本語",7,null,"a\n"]"#, r#"["é",1000,null,null]"#].map(|row| row.parse().unwrap());
        let table = Table { columns: columns.into(), rows: rows.into(), ..Table::default() };
        assert_eq!(table.to_text(), "name    n        last\n日本語     7     a\\n\né       1000\n");
    }
}
