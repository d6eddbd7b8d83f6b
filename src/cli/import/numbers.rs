//! Numbers as spreadsheets write them, whose marks depend on the country.

use std::sync::LazyLock;

use clap::ValueEnum;
use regex::Regex;

use crate::json::payload::Payload;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Decimal {
    /// As in 1,234.5
    Point,
    /// As in 1.234,5
    Comma,
}

/// A number with a zero before it is a code, and so is `12E3`. The groups are of three digits, with one mark between all.
static NUMBERS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [(r"\.", ","), (",", r"\.")].map(|(decimal, group)| {
        let grouped =
            [group, r"[ \u{a0}\u{202f}]", "['’]"].map(|mark| format!("[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+"));
        let whole = format!("0|[1-9][0-9]*|{}", grouped.join("|"));
        let pattern = format!(
            "^(?<sign>[-−])?(?<whole>{whole})(?:{decimal}(?<fraction>[0-9]+))?(?<exponent>[eE][-+][0-9]{{1,3}})?$"
        );
        Regex::new(&pattern).expect("a valid pattern")
    })
});

impl Decimal {
    /// The cell as a JSON number, if it is a number with this mark.
    pub fn read(self, cell: &str) -> Option<Payload> {
        // Most cells are plainly text.
        cell.starts_with(|c: char| c.is_ascii_digit() || "-−".contains(c)).then_some(())?;
        let parts = NUMBERS[self as usize].captures(cell)?;
        let part = |name| parts.name(name).map_or("", |part| part.as_str());
        let sign = if part("sign").is_empty() { "" } else { "-" };
        let point = if part("fraction").is_empty() { "" } else { "." };
        let whole = part("whole").replace(|c: char| !c.is_ascii_digit(), "");
        format!("{sign}{whole}{point}{}{}", part("fraction"), part("exponent")).parse().ok()
    }

    /// The mark that a cell shows, by being a number only with that. Several points alone may be a version or an address.
    pub fn shown_by(cell: &str) -> Option<Self> {
        match (Self::Point.read(cell), Self::Comma.read(cell)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) if cell.contains(',') => Some(Self::Comma),
            _ => None,
        }
    }

    /// Whether the cell is another number with each mark, as `1.234` is.
    pub fn is_ambiguous(cell: &str) -> bool {
        Self::Point.read(cell).zip(Self::Comma.read(cell)).is_some_and(|(point, comma)| point != comma)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_a_number_only_if_nothing_of_it_is_lost() {
        let cases = [
            ("12", Some("12"), Some("12")),
            ("-12.50", Some("-12.50"), None),
            ("12,5", None, Some("12.5")),
            ("1,234", Some("1234"), Some("1.234")),
            ("0,234", None, Some("0.234")),
            ("1.234,5", None, Some("1234.5")),
            ("1\u{a0}234,5", None, Some("1234.5")),
            ("1'234.5", Some("1234.5"), None),
            ("1.5E+20", Some("1.5E+20"), None),
            ("007", None, None),
            ("12E3", None, None),
            ("+491701234567", None, None),
            ("1,23,456", None, None),
        ];
        for (cell, point, comma) in cases {
            let read = [Decimal::Point, Decimal::Comma].map(|mark| mark.read(cell));
            assert_eq!(read.each_ref().map(|it| it.as_ref().map(Payload::as_str)), [point, comma], "{cell}");
        }
    }
}
