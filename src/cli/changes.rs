//! The fields of a diff as lines for people.

use std::io::{self, Write};

use crate::event::text::{harmless, shorten};
use crate::json::diff::FieldChange;
use crate::json::{Json, Kind};

/// Writes one change. A value with one of the `message_fields` is shown by that field alone, and each value is
/// cut after so many `characters`.
pub fn write(
    out: &mut impl Write,
    change: &FieldChange,
    message_fields: &[&str],
    characters: usize,
    colour: bool,
) -> io::Result<()> {
    if change.is_rest() {
        return writeln!(out, "    … the comparison stops here, at its limit");
    }
    let [red, green, reset] = ["\x1b[31m", "\x1b[32m", "\x1b[0m"].map(|code| if colour { code } else { "" });
    let (path, before, after) = (harmless(&change.path), change.before.json(), change.after.json());
    let (old, new) = (value(before, message_fields, characters), value(after, message_fields, characters));
    match (before.kind(), after.kind()) {
        (Kind::Null, _) => writeln!(out, "    {path}: {green}+ {new}{reset}"),
        (_, Kind::Null) => writeln!(out, "    {path}: {red}- {old}{reset}"),
        _ => writeln!(out, "    {path}: {red}{old}{reset} -> {green}{new}{reset}"),
    }
}

fn value(value: Json<'_>, message_fields: &[&str], characters: usize) -> String {
    let message = message_fields.iter().find_map(|field| value.get(field));
    harmless(&shorten(message.unwrap_or(value).text(), characters)).into_owned()
}
