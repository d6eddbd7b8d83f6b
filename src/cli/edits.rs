//! The edits of a diff as lines for people.

use crate::api::changes::Edit;
use crate::event::text::harmless;
use crate::json::Kind;
use crate::json::diff::FieldChange;
use crate::json::payload::Payload;

/// The escape sequences of the colours, or nothing where there is no colour.
#[derive(Clone, Copy)]
pub struct Palette {
    pub bold: &'static str,
    pub dim: &'static str,
    pub red: &'static str,
    pub green: &'static str,
    pub yellow: &'static str,
    pub reset: &'static str,
}

impl Palette {
    pub fn of_stdout() -> Self {
        let has_colour = super::has_colour(&std::io::stdout());
        let [bold, dim, red, green, yellow, reset] =
            ["\x1b[1m", "\x1b[2m", "\x1b[31m", "\x1b[32m", "\x1b[33m", "\x1b[0m"]
                .map(|it| if has_colour { it } else { "" });
        Self { bold, dim, red, green, yellow, reset }
    }
}

/// One line for a value, or for a text its path and then its lines.
pub fn lines(Edit { path, before, after, text, lines }: &Edit, palette: Palette) -> Vec<String> {
    // Strings that are shown whole get their quotes, which a summary has no room for.
    let plain = |value: &Payload| value.json().as_str().unwrap_or_default().into_owned();
    let is_whole = *text == change(before, after, plain);
    let text = if is_whole { change(before, after, |value| value.as_str().to_owned()) } else { text.clone() };
    let (path, text) = (harmless(path), harmless(&text));
    match (&*path, lines.is_empty()) {
        ("", _) => vec![text.into_owned()],
        ("…", _) => vec![format!("… {text}")],
        (_, true) => vec![format!("{path}: {}", coloured(&text, palette))],
        (_, false) => {
            [format!("{path}:")].into_iter().chain(lines.iter().map(|it| format!("  {}", line(it, palette)))).collect()
        }
    }
}

/// One line with both values whole, for a change that is yet to be made.
pub fn exact(field: &FieldChange, palette: Palette) -> String {
    if field.is_rest() {
        return "… the comparison stops here, at its limit".to_owned();
    }
    let text = change(&field.before, &field.after, |value| value.as_str().to_owned());
    format!("{}: {}", harmless(&field.path), coloured(&harmless(&text), palette))
}

fn change(before: &Payload, after: &Payload, show: impl Fn(&Payload) -> String) -> String {
    match (before.json().kind(), after.json().kind()) {
        (Kind::Null, _) => format!("+ {}", show(after)),
        (_, Kind::Null) => format!("- {}", show(before)),
        _ => format!("{} -> {}", show(before), show(after)),
    }
}

/// One of the lines of a text, in the colour of its sign.
pub fn line(line: &str, palette: Palette) -> String {
    let line = line.replace('\t', "    ");
    let line = harmless(&line);
    match line.chars().next() {
        Some('-') => format!("{}{line}{}", palette.red, palette.reset),
        Some('+') => format!("{}{line}{}", palette.green, palette.reset),
        _ => line.into_owned(),
    }
}

fn coloured(text: &str, palette @ Palette { red, green, reset, .. }: Palette) -> String {
    match text.split_once(" -> ") {
        Some((old, new)) if !text.starts_with("+ ") && !text.starts_with("- ") => {
            format!("{red}{old}{reset} -> {green}{new}{reset}")
        }
        _ => line(text, palette),
    }
}
