//! The fields of a diff as lines for people.

use std::io::{self, Write};

use crate::event::text::{harmless, shorten};
use crate::json::diff::FieldChange;
use crate::json::{Json, Kind};

/// Values are cut after this many characters.
pub fn write(out: &mut impl Write, change: &FieldChange, characters: usize, colour: bool) -> io::Result<()> {
    let [red, green, reset] = ["\x1b[31m", "\x1b[32m", "\x1b[0m"].map(|code| if colour { code } else { "" });
    let (path, before, after) = (harmless(&change.path), change.before.json(), change.after.json());
    let (old, new) = (value(before, characters), value(after, characters));
    match (before.kind(), after.kind()) {
        (Kind::Null, _) => writeln!(out, "    {path}: {green}+ {new}{reset}"),
        (_, Kind::Null) => writeln!(out, "    {path}: {red}- {old}{reset}"),
        _ => writeln!(out, "    {path}: {red}{old}{reset} -> {green}{new}{reset}"),
    }
}

/// An event of a task or a node by its words, and any other value by its JSON.
fn value(value: Json<'_>, characters: usize) -> String {
    let words = ["DisplayMessage", "Message"].into_iter().find_map(|field| value.get(field));
    harmless(&shorten(words.unwrap_or(value).text(), characters)).into_owned()
}
