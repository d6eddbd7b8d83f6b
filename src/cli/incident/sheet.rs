//! Rows that have a time, as columns for a terminal or as a table in Markdown.

use std::io::{self, Write};

use chrono::{DateTime, Utc};

use crate::api::table;
use crate::cli::edits::Palette;
use crate::event::text::{harmless, shorten};
use crate::event::time;

/// Of each column in a terminal but the last.
const MAX_CHARACTERS: usize = 70;

pub struct Row {
    pub time: DateTime<Utc>,
    pub source: String,
    pub cells: Vec<String>,
    pub is_dim: bool,
}

/// Takes rows a page at a time.
pub struct Sheet {
    /// With them it writes Markdown.
    headings: Option<&'static [&'static str]>,
    has_begun: bool,
    /// The date of the last row. A row of another day is preceded by its date.
    date: String,
    shows_source: bool,
    /// Of the columns so far, so that later rows stand under them.
    widths: Vec<u16>,
}

impl Sheet {
    /// `headings` are for the cells, if it is to write Markdown.
    pub fn new(headings: Option<&'static [&'static str]>, shows_source: bool) -> Self {
        Self { headings, has_begun: false, date: time::date(time::now()), shows_source, widths: Vec::new() }
    }

    pub fn write(&mut self, out: &mut impl Write, rows: Vec<Row>) -> io::Result<()> {
        let Some(first) = rows.first() else { return Ok(()) };
        match self.headings {
            Some(headings) => self.write_markdown(out, headings, rows),
            None => {
                self.shows_source |= rows.iter().any(|row| row.source != first.source);
                self.write_columns(out, &rows)
            }
        }
    }

    fn write_columns(&mut self, out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
        let Palette { bold, dim, reset, .. } = Palette::of_stdout();
        let cells = |row: &Row| {
            let source = self.shows_source.then_some(&row.source);
            // One long name must not push the last column of all rows out of sight.
            let (last, others) = row.cells.split_last().unzip();
            let others =
                source.into_iter().chain(others.into_iter().flatten()).map(|cell| shorten(cell, MAX_CHARACTERS));
            let rest = others.chain(last.map(Into::into)).map(|cell| harmless(&cell).into_owned());
            Vec::from_iter([time::clock(row.time)].into_iter().chain(rest))
        };
        self.widths.resize(cells(&rows[0]).len(), 0);
        let blanks = Vec::from_iter(self.widths.iter().map(|width| " ".repeat(usize::from(*width))));
        let mut table = table::plain(blanks.iter().map(String::as_str));
        table.add_rows(rows.iter().map(cells));
        self.widths = table.column_max_content_widths();
        for (row, line) in rows.iter().zip(table.lines().skip(1)) {
            let date = time::date(row.time);
            if date != self.date {
                writeln!(out, "{bold}{date}{reset}")?;
                self.date = date;
            }
            let [start, end] = if row.is_dim { [dim, reset] } else { ["", ""] };
            writeln!(out, "{start}{}{end}", line.trim_end())?;
        }
        Ok(())
    }

    fn write_markdown(&mut self, out: &mut impl Write, headings: &[&str], rows: Vec<Row>) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            writeln!(out, "| Time | Source | {} |\n|---|---|{}", headings.join(" | "), "---|".repeat(headings.len()))?;
        }
        for Row { time, source, cells, .. } in rows {
            let cells = Vec::from_iter([&source].into_iter().chain(&cells).map(|cell| markdown(cell)));
            writeln!(out, "| {} | {} |", time::seconds(time), cells.join(" | "))?;
        }
        Ok(())
    }
}

/// The text of a cell must make no link, tag, emphasis or new cell.
fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for letter in harmless(text).chars() {
        escaped.extend("\\`*_[]<|&~$".contains(letter).then_some('\\').into_iter().chain([letter]));
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cell_stays_text_in_markdown() {
        assert_eq!(super::markdown("a|b <img> [x](y) 1 -> 2\n"), r"a\|b \<img> \[x\](y) 1 -> 2\\n");
    }
}
