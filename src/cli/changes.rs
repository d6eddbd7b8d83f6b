//! The fields of a diff as lines for people.

use std::io::{self, Write};

use crate::event::text::{harmless, shorten};
use crate::history::family::Family;
use crate::json::diff::FieldChange;
use crate::json::payload::Payload;
use crate::json::{Json, Kind, encoded};

/// No bookkeeping field has a longer path, and the path is copied for each member.
const MAX_THINNED_PATH_BYTES: usize = 512;

/// The change without the family's bookkeeping fields. Returns `None` if it is itself one.
pub fn without_bookkeeping(family: &dyn Family, change: &FieldChange) -> Option<FieldChange> {
    let is_bookkeeping = |path: &str| {
        family.bookkeeping_fields().iter().any(|field| match field.split_once('*') {
            Some((start, end)) => path.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => path == *field,
        })
    };
    // An element that is added to a list, or removed from it, comes whole.
    let thinned = |value: &Payload| {
        if value.json().kind() != Kind::Object || change.path.len() > MAX_THINNED_PATH_BYTES {
            return value.clone();
        }
        let members = value.json().members().filter(|(name, _)| !is_bookkeeping(&format!("{}.{name}", change.path)));
        let text = encoded::object_text(members.map(|(name, value)| (name, value.text())));
        Payload::from_stored(text).unwrap_or_else(|_| value.clone())
    };
    let FieldChange { path, before, after } = change;
    (!is_bookkeeping(path)).then(|| FieldChange { path: path.clone(), before: thinned(before), after: thinned(after) })
}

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
