//! Go's layouts of times, which spell out one example: `Mon Jan 2 15:04:05 MST 2006`.

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, Timelike, Utc};

/// Each element with its `strftime` form. One that starts another comes after it.
const ELEMENTS: [(&str, &str); 26] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "%Z"),
    ("2006", "%Y"),
    ("_2006", "_%Y"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2", "%e"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
    ("-07:00", "%:z"),
    ("-0700", "%z"),
    ("%", "%%"),
];

/// With `time`, the pattern prints that. Without, it reads.
fn pattern(mut layout: &str, time: Option<DateTime<Utc>>) -> String {
    let mut pattern = String::new();
    while let Some(next) = layout.chars().next() {
        let (length, form) = if let Some(digits) = fraction(layout) {
            (1 + digits.len(), time.map_or("%.f".to_owned(), |time| printed_fraction(time, digits)))
        } else if let Some(zone) = ["Z07:00", "Z0700"].into_iter().find(|it| layout.starts_with(it)) {
            (zone.len(), if time.is_some() { "Z" } else { "%#z" }.to_owned())
        } else if let Some((element, form)) = ELEMENTS.iter().find(|(it, _)| layout.starts_with(it)) {
            (element.len(), (*form).to_owned())
        } else {
            (next.len_utf8(), next.to_string())
        };
        pattern += &form;
        layout = &layout[length..];
    }
    // Go reads a fraction after the seconds whether or not the layout has one.
    if time.is_none() && !pattern.contains("%.f") { pattern.replace("%S", "%S%.f") } else { pattern }
}

/// The zeros or nines of a fraction at the start of `layout`.
fn fraction(layout: &str) -> Option<&str> {
    let rest = layout.strip_prefix('.')?;
    let digits = &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())];
    ['0', '9']
        .into_iter()
        .any(|digit| digits.starts_with(digit) && digits.chars().all(|c| c == digit))
        .then_some(digits)
}

fn printed_fraction(time: DateTime<Utc>, digits: &str) -> String {
    let text = format!(".{:09}", time.nanosecond())[..=digits.len().min(9)].to_owned();
    if digits.starts_with('9') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

pub fn format(layout: &str, time: DateTime<Utc>) -> String {
    time.format(&pattern(layout, Some(time))).to_string()
}

/// What the layout leaves out of the time of day is zero, and the zone is then UTC.
pub fn read(layout: &str, text: &str) -> Option<DateTime<Utc>> {
    let mut parts = Parsed::new();
    parse(&mut parts, text, StrftimeItems::new(&pattern(layout, None))).ok()?;
    // Each fails if the text has set another value.
    if parts.hour_mod_12().is_none() {
        parts.set_hour(0).ok()?;
    }
    _ = (parts.set_minute(0), parts.set_offset(0));
    parts.to_datetime().ok().map(|time| time.to_utc())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::time;

    const NANO: &str = "2006-01-02T15:04:05.999999999Z07:00";

    #[test]
    fn prints_and_reads_as_go_does() {
        let time = read(NANO, "2026-03-07T18:09:05.12+02:00").unwrap();
        for (layout, printed) in [
            (NANO, "2026-03-07T16:09:05.12Z"),
            ("2006-01-02t15-04-05", "2026-03-07t16-09-05"),
            ("2006-01-02 15:04:05 GMT", "2026-03-07 16:09:05 GMT"),
            ("Mon Jan _2 3:04PM MST 06 -0700", "Sat Mar  7 4:09PM UTC 26 +0000"),
            ("a_20060102.150405.000%", "a_20260307.160905.120%"),
            ("2006.01.02", "2026.03.07"),
        ] {
            assert_eq!(format(layout, time), printed);
        }
        for (layout, text, expected) in [
            (NANO, "2026-03-07T16:09:05Z", Some("2026-03-07T16:09:05Z")),
            ("2006-01-02T15:04:05Z", "2026-03-07T16:09:05.5Z", Some("2026-03-07T16:09:05Z")),
            ("2006-01-02", "2026-03-07", Some("2026-03-07T00:00:00Z")),
            ("2006-01-02", "07/03/2026", None),
        ] {
            assert_eq!(read(layout, text).map(time::seconds).as_deref(), expected, "{text}");
        }
    }
}
