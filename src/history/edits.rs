//! Differences that people can read: a text by its lines, and a long line with the differing part in sight.

use std::borrow::Cow;

use super::family::Family;
use crate::api::changes::Edit;
use crate::api::marker::Marker;
use crate::event::text::shorten;
use crate::json::alignment::hunks;
use crate::json::diff::{FieldChange, aligned_diff};
use crate::json::payload::Payload;
use crate::json::{Json, Kind, encoded};
use crate::work::Abandoned;

/// The edits of one version end with the one that crosses either.
const MAX_EDITS: usize = 100;
const MAX_BYTES: usize = 16 << 10;
const MAX_VALUE_BYTES: usize = 2 << 10;
const MAX_PATH_CHARACTERS: usize = 300;
/// Of one edit.
const MAX_LINES: usize = 40;
/// A text of more lines is compared as if it were one.
const MAX_COMPARED_LINES: usize = 100_000;
/// Of a line, and of a value.
const CHARACTERS: usize = 120;
/// Two values up to this length are shown whole. Of longer ones, the common start and end are cut.
const WHOLE_CHARACTERS: usize = 60;
/// How much of those stays.
const CONTEXT_CHARACTERS: usize = 24;
/// No bookkeeping field has a longer path, and the path is copied for each member.
const MAX_THINNED_PATH_BYTES: usize = 512;
/// The edits of these fields come first, since a summary has room for only two.
const WHAT_RUNS: [&str; 3] = [".image", ".command", ".args"];
const ELLIPSIS: &str = "…";

/// The changes as edits, as many as the limits allow. A value with one of the `message_fields` is shown by that alone.
pub fn readable(changes: impl IntoIterator<Item = FieldChange>, message_fields: &[&str]) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut bytes = 0;
    for change in changes {
        if change.is_rest() || edits.len() == MAX_EDITS || bytes > MAX_BYTES {
            edits.push(note(ELLIPSIS, "the comparison stops here, at its limit"));
            break;
        }
        let edit = edit(change, message_fields);
        bytes += size(&edit);
        edits.push(edit);
    }
    edits
}

/// The edits from one intent to the next. One is absent if it was too large to be kept, or was erased.
pub fn between(before: Option<&Payload>, after: Option<&Payload>, abandoned: &Abandoned) -> Vec<Edit> {
    let Some((before, after)) = before.zip(after) else { return vec![note("", "erased, or too large to compare")] };
    let mut changes = aligned_diff(before.json(), after.json(), abandoned);
    if changes.is_empty() {
        // Elements that have names are compared by those, whatever their order.
        let [old, new] = [before, after].map(|it| it.json().to_canonical());
        return Vec::from_iter((old != new && old.len() == new.len()).then(|| note("", "the order of a list changed")));
    }
    // After a change of the master key, all redacted values differ.
    changes.retain(|change| !is_rekeyed(change));
    changes.sort_by_key(|change| !WHAT_RUNS.iter().any(|field| change.path.contains(field)));
    readable(changes, &[])
}

/// An edit that has only words.
fn note(path: &str, text: &str) -> Edit {
    Edit { path: path.to_owned(), text: text.to_owned(), ..Edit::default() }
}

/// About how many bytes it takes as JSON.
pub fn size(Edit { path, before, after, text, lines }: &Edit) -> usize {
    let texts = [path, before.as_str(), after.as_str(), text].into_iter().chain(lines.iter().map(String::as_str));
    texts.map(|text| text.len() + 12).sum()
}

/// Whether both values were redacted, under different master keys, so that it is not known whether they differ.
fn is_rekeyed(change: &FieldChange) -> bool {
    let key = |value: &Payload| Some(Marker::parse(&value.json().as_str()?)?.key_id.to_owned());
    key(&change.before).zip(key(&change.after)).is_some_and(|(before, after)| before != after)
}

/// The change without the family's bookkeeping fields. Returns `None` if it is itself one.
pub fn without_bookkeeping(family: &dyn Family, change: FieldChange) -> Option<FieldChange> {
    let is_bookkeeping = |path: &str| {
        family.bookkeeping_fields().iter().any(|field| match field.split_once('*') {
            Some((start, end)) => path.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => path == *field,
        })
    };
    let FieldChange { path, before, after } = change;
    // An element that is added to a list, or removed from it, comes whole.
    let thinned = |value: Payload| {
        if value.json().kind() != Kind::Object || path.len() > MAX_THINNED_PATH_BYTES {
            return value;
        }
        let members = value.json().members().filter(|(name, _)| !is_bookkeeping(&format!("{path}.{name}")));
        Payload::from_stored(encoded::object_text(members.map(|(name, value)| (name, value.text())))).unwrap_or(value)
    };
    let [before, after] = [before, after].map(thinned);
    (!is_bookkeeping(&path)).then_some(FieldChange { path, before, after })
}

fn edit(change: FieldChange, message_fields: &[&str]) -> Edit {
    let [old, new] = [&change.before, &change.after].map(|value| {
        let value = value.json();
        message_fields.iter().find_map(|field| value.get(field)).unwrap_or(value)
    });
    let (text, lines) = match (old.as_str(), new.as_str()) {
        _ if is_rekeyed(&change) => ("redacted under another key, and perhaps the same".to_owned(), Vec::new()),
        (Some(old), Some(new)) if is_redacted(&old) && is_redacted(&new) => {
            ("changed (redacted)".to_owned(), Vec::new())
        }
        (Some(old), Some(new)) if old.contains('\n') || new.contains('\n') => by_lines(&old, &new),
        (Some(old), Some(new)) => (replacement(&old, &new), Vec::new()),
        (_, Some(new)) if old.kind() == Kind::Null && new.contains('\n') => by_lines("", &new),
        (Some(old), _) if new.kind() == Kind::Null && old.contains('\n') => by_lines(&old, ""),
        _ if old.kind() == Kind::Null => (format!("+ {}", whole(new)), Vec::new()),
        _ if new.kind() == Kind::Null => (format!("- {}", whole(old)), Vec::new()),
        _ => (replacement(old.text(), new.text()), Vec::new()),
    };
    let [before, after] = [change.before, change.after].map(|value| match value.as_str().len() {
        ..=MAX_VALUE_BYTES => value.into_jsonb(),
        bytes => Payload::text(&format!("({bytes} bytes, not shown)")),
    });
    Edit { path: shorten(&change.path, MAX_PATH_CHARACTERS).into_owned(), before, after, text, lines }
}

fn is_redacted(text: &str) -> bool {
    Marker::parse(text).is_some()
}

fn whole(value: Json<'_>) -> String {
    match value.as_str() {
        Some(text) if is_redacted(&text) => "(redacted)".to_owned(),
        Some(text) => visible(&shorten(&text, CHARACTERS)).into_owned(),
        None => shorten(value.text(), CHARACTERS).into_owned(),
    }
}

/// In quotes if it would be empty to the eye, or if white space at its ends would go unseen.
fn visible(text: &str) -> Cow<'_, str> {
    if text.is_empty() || text.trim() != text { format!("{text:?}").into() } else { text.into() }
}

fn replacement(old: &str, new: &str) -> String {
    let [old, new] = around_difference(old, new, WHOLE_CHARACTERS);
    format!("{} -> {}", visible(&old), visible(&new))
}

/// Both texts, cut down to where they differ if one of them is longer than so many `characters`.
fn around_difference(old: &str, new: &str, characters: usize) -> [String; 2] {
    if [old, new].iter().all(|text| text.chars().nth(characters).is_none()) {
        return [old, new].map(str::to_owned);
    }
    let start = common_bytes(old.chars(), new.chars());
    let end = common_bytes(old[start..].chars().rev(), new[start..].chars().rev());
    [old, new].map(|text| {
        let context = text[..start].char_indices().rev().nth(CONTEXT_CHARACTERS - 1).map_or(0, |(at, _)| at);
        let differing = &text[start..text.len() - end];
        let rest = match shorten(differing, WHOLE_CHARACTERS) {
            Cow::Borrowed(all) => format!("{all}{}", shorten(&text[text.len() - end..], CONTEXT_CHARACTERS)),
            Cow::Owned(cut) => cut,
        };
        format!("{}{}{rest}", if context > 0 { ELLIPSIS } else { "" }, &text[context..start])
    })
}

fn common_bytes(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
    one.zip(other).take_while(|(one, other)| one == other).map(|(letter, _)| letter.len_utf8()).sum()
}

/// A line on the first difference, and the lines that differ with one neighbour on each side.
fn by_lines(before: &str, after: &str) -> (String, Vec<String>) {
    let [old, new] = [before, after].map(|text| Vec::from_iter(text.lines().take(MAX_COMPARED_LINES + 1)));
    if old.len().max(new.len()) > MAX_COMPARED_LINES {
        return (replacement(before, after), Vec::new());
    }
    let hunks = hunks(old.iter().copied(), new.iter().copied());
    let Some((gone, come)) = hunks.first() else { return ("only its line ends differ".to_owned(), Vec::new()) };
    let first = match (&old[gone.clone()], &new[come.clone()]) {
        ([old, ..], [new, ..]) => line_replacement(old, new),
        ([old, ..], []) => format!("- {}", visible(&shorten(old.trim(), CHARACTERS))),
        ([], lines) => format!("+ {}", visible(&shorten(lines.first().unwrap_or(&"").trim(), CHARACTERS))),
    };
    let text = match hunks.iter().map(|(gone, come)| gone.len().max(come.len())).sum() {
        1_usize => first,
        2 => format!("{first} (and 1 more line)"),
        all => format!("{first} (and {} more lines)", all - 1),
    };

    let marked = |mark: char, line: &str| format!("{mark}{}", shorten(line, CHARACTERS));
    let mut lines = Vec::new();
    // The old lines before this one have been dealt with.
    let mut shown = 0;
    for (number, (gone, come)) in hunks.iter().enumerate().take(MAX_LINES) {
        let context = gone.start.saturating_sub(1).max(shown);
        lines.extend((number > 0 && context > shown).then(|| ELLIPSIS.to_owned()));
        lines.extend(old[context..gone.start].iter().map(|line| marked(' ', line)));
        let (removed, added) = (&old[gone.clone()], &new[come.clone()]);
        for (mark, side, own, others) in [('-', 0, removed, added), ('+', 1, added, removed)] {
            lines.extend(own.iter().enumerate().take(MAX_LINES).map(|(at, line)| match others.get(at) {
                Some(_) => format!("{mark}{}", around_difference(removed[at], added[at], CHARACTERS)[side]),
                None => marked(mark, line),
            }));
        }
        shown = (gone.end + 1).min(hunks.get(number + 1).map_or(old.len(), |(next, _)| next.start));
        lines.extend(old[gone.end..shown].iter().map(|line| marked(' ', line)));
    }
    if lines.len() > MAX_LINES {
        lines.truncate(MAX_LINES);
        lines.push(format!("{ELLIPSIS} more lines differ"));
    }
    (text, lines)
}

/// The words that both lines start with are given once: `timeout = 30 -> 3`.
fn line_replacement(old: &str, new: &str) -> String {
    if old.trim() == new.trim() {
        return replacement(old, new);
    }
    let [old, new] = around_difference(old.trim(), new.trim(), WHOLE_CHARACTERS);
    let shared = old[..common_bytes(old.chars(), new.chars())].rfind([' ', '=']).map_or(0, |at| at + 1);
    format!("{}{} -> {}", &old[..shared], visible(&old[shared..]), visible(&new[shared..]))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn edits(before: &Value, after: &Value) -> Vec<Edit> {
        let [before, after] = [before, after].map(|value| Payload::new(value).unwrap());
        readable(aligned_diff(before.json(), after.json(), &Abandoned::default()), &[])
    }

    #[test]
    fn the_differing_part_is_in_sight() {
        let long = |middle| format!("{}{middle}{}", "é".repeat(500), "z".repeat(500));
        let cut = |middle| format!("…{}{middle}{}…", "é".repeat(24), "z".repeat(24));
        for (before, after, expected) in [
            (json!("cart:2.7"), json!("cart:2.8"), "cart:2.7 -> cart:2.8".to_owned()),
            (json!("1"), json!(1), r#""1" -> 1"#.to_owned()),
            (json!("a"), json!("a "), r#"a -> "a ""#.to_owned()),
            (json!(long("1")), json!(long("2")), format!("{} -> {}", cut("1"), cut("2"))),
            (json!("a\ntimeout = 30\nb\n"), json!("a\ntimeout = 3\nb\n"), "timeout = 30 -> 3".to_owned()),
            (json!("a\nb"), json!("a\n  b"), r#"b -> "  b""#.to_owned()),
            (json!("a\nb\n"), json!("a\r\nb\r\n"), "only its line ends differ".to_owned()),
            (json!("a\n"), json!("a\nb\nc\nd\n"), "+ b (and 2 more lines)".to_owned()),
            (Value::Null, json!("a\nb"), "+ a (and 1 more line)".to_owned()),
        ] {
            assert_eq!(Vec::from_iter(edits(&before, &after).into_iter().map(|it| it.text)), [expected]);
        }
    }

    #[test]
    fn lines_come_with_their_neighbours() {
        let edits = edits(&json!("1\n2\n3\n4\n5\n6\n7\n8"), &json!("1\n2\nthree\n4\n5\n6\n7\n8\n9"));
        assert_eq!(edits[0].lines, [" 2", "-3", "+three", " 4", "…", " 8", "+9"]);
    }

    #[test]
    fn an_inserted_element_is_one_edit() {
        let rule = |resource, verb| json!({"resources": [resource], "verbs": ["get", verb]});
        let before = json!([rule("a", "list"), rule("b", "list"), rule("c", "list")]);
        let after = json!([rule("new", "list"), rule("a", "list"), rule("b", "list"), rule("c", "watch")]);
        let lines = Vec::from_iter(edits(&before, &after).into_iter().map(|it| format!("{} {}", it.path, it.text)));
        assert_eq!(lines, [r#"[0] + {"resources":["new"],"verbs":["get","list"]}"#, "[3].verbs[1] list -> watch"]);
    }

    #[test]
    fn edits_and_lines_end_at_their_limits_and_say_so() {
        let numbers = |first: usize| Vec::from_iter((first..first + 5000).map(|it| it.to_string()));
        let many = edits(&json!(numbers(0)), &json!(numbers(5000)));
        assert_eq!((many.len(), &*many[MAX_EDITS].path), (MAX_EDITS + 1, "…"));
        let long = &edits(&json!(numbers(0).join("\n")), &json!(numbers(5000).join("\n")))[0];
        assert_eq!((long.lines.len(), &*long.lines[MAX_LINES]), (MAX_LINES + 1, "… more lines differ"));
        assert!(size(long) < 2000);
    }
}
