//! Names the values of an object that are markers. A cluster would take the object, and deploy the markers.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::api::marker::PLAIN;
use crate::api::state::{Found, family_names};
use crate::api::warning::{Warning, WarningCode};
use crate::event::text::shorten;
use crate::json::diff::diff;
use crate::json::payload::Payload;

/// Of the paths in one warning, so that it is not cut.
const MAX_PATH_CHARACTERS: usize = 280;
/// How many warnings name the paths of one object.
const MAX_WARNINGS: usize = 10;

/// A marker with its digest, or a plain one that is a whole value, a URL's login or a URL's parameter.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!(r#"{PLAIN}\+[0-9a-f]{{8}}\+[0-9a-f]{{22}}|"{PLAIN}"[,}}\]]|{PLAIN}@|[?&=]{PLAIN}[&"]"#);
    Regex::new(&pattern).expect("a valid pattern")
});

/// It names the values of a single object, and counts the objects of a list.
pub fn warnings(objects: &[Found]) -> Vec<Warning> {
    match objects {
        [only] => of_object(only),
        _ => {
            let marked = objects.iter().find(|found| MARKER.is_match(found.object.as_str()));
            let message = |found: &Found| {
                let topic = &found.version.name.topic;
                format!("some objects have redacted values: `annals get {topic} NAME` names those of one")
            };
            Vec::from_iter(marked.map(|found| Warning::new(WarningCode::Redacted, message(found))))
        }
    }
}

pub fn of_object(Found { version, object }: &Found) -> Vec<Warning> {
    let mut lists: Vec<String> = Vec::new();
    let mut paths = paths(object).into_iter();
    while lists.len() <= MAX_WARNINGS
        && let Some(path) = paths.next()
    {
        match lists.last_mut().filter(|list| list.len() + path.len() <= MAX_PATH_CHARACTERS) {
            Some(list) => *list += &format!(", {path}"),
            None => lists.push(shorten(&path, MAX_PATH_CHARACTERS).into_owned()),
        }
    }
    if let Some(last) = lists.get_mut(MAX_WARNINGS) {
        *last = format!("{} more", paths.len() + 1);
    }
    let name = &version.name;
    let advice = match name.family.as_str() {
        family_names::RESOURCE => "--reveal shows a Secret's",
        _ => "fill them in before you deploy it",
    };
    let object = format!("{} {}", shorten(&name.topic, 40), shorten(&name.key, 80));
    let sentence = |(number, list): (usize, &String)| match number {
        0 => format!("{object} has markers in place of redacted values ({advice}): {list}"),
        _ => format!("also redacted: {list}"),
    };
    lists.iter().enumerate().map(|list| Warning::new(WarningCode::Redacted, sentence(list))).collect()
}

/// The paths as a diff writes them, which is how they are found: by comparing the object with a copy whose markers differ.
pub fn paths(object: &Payload) -> Vec<String> {
    let changed = MARKER.replace_all(object.as_str(), |marker: &Captures<'_>| marker[0].replacen(PLAIN, "", 1));
    let Cow::Owned(changed) = changed else { return Vec::new() };
    let changes = Payload::from_stored(changed).map(|changed| diff(object.json(), changed.json()));
    changes.unwrap_or_default().into_iter().map(|change| change.path).collect()
}

/// Takes out the values that are markers, and the entries of lists in which one of the `essential` fields is one.
pub fn without_markers(value: Value, essential: &[&str]) -> Value {
    // The pattern knows a plain marker by what follows it in JSON.
    let is_marked = |value: &Value| value.is_string() && MARKER.is_match(&format!("{value},"));
    match value {
        Value::Array(entries) => {
            let is_whole = |entry: &Value| !is_marked(entry) && !essential.iter().any(|field| is_marked(&entry[field]));
            entries.into_iter().filter(is_whole).map(|entry| without_markers(entry, essential)).collect()
        }
        Value::Object(members) => {
            let kept = members.into_iter().filter(|(_, value)| !is_marked(value));
            kept.map(|(name, value)| (name, without_markers(value, essential))).collect()
        }
        scalar => scalar,
    }
}
