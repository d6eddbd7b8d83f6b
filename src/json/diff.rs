//! The fields in which two JSON values differ.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::payload::Payload;
use super::{Json, Kind};

/// Fields that tell the elements of Nomad's and Kubernetes's lists apart. By them, an element that
/// has merely moved is no change.
const LABELS: [&str; 7] = ["Name", "Label", "Node", "Time", "DestPath", "name", "type"];

/// One field that differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct FieldChange {
    /// Such as `TaskGroups[main].Count`. Brackets hold an element's name, or else its number.
    pub path: String,
    /// Null if the field was absent.
    #[schema(value_type = Value)]
    pub before: Payload,
    /// Null if the field is gone.
    #[schema(value_type = Value)]
    pub after: Payload,
}

pub fn diff(before: Json<'_>, after: Json<'_>) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare("", before, after, &mut changes);
    changes
}

fn compare(path: &str, before: Json<'_>, after: Json<'_>, changes: &mut Vec<FieldChange>) {
    if before.text() == after.text() {
        return;
    }
    // Go writes an empty map or list as null, and the first entry should still show by its name.
    let (old, new) = match (before.kind(), after.kind()) {
        (Kind::Object, Kind::Object) => (fields(before), fields(after)),
        (Kind::Null, Kind::Object) | (Kind::Object, Kind::Null) if !path.ends_with(']') => {
            (fields(before), fields(after))
        }
        (Kind::Array, Kind::Array | Kind::Null) | (Kind::Null, Kind::Array) => {
            let labelled = LABELS.iter().find_map(|label| labelled(before, label).zip(labelled(after, label)));
            labelled.unwrap_or_else(|| (numbered(before), numbered(after)))
        }
        _ if before.to_canonical() == after.to_canonical() => return,
        _ => {
            let path = path.strip_prefix('.').unwrap_or(path).to_owned();
            return changes.push(FieldChange { path, before: before.into(), after: after.into() });
        }
    };
    let mut unmatched: HashMap<_, _> = old.iter().map(|(step, value)| (step, *value)).collect();
    for (step, value) in &new {
        compare(&format!("{path}{step}"), unmatched.remove(step).unwrap_or(Json::NULL), *value, changes);
    }
    for (step, value) in old.iter().filter(|(step, _)| unmatched.contains_key(step)) {
        compare(&format!("{path}{step}"), *value, Json::NULL, changes);
    }
}

/// The values inside another, each with the step that leads to it.
type Children<'a> = Vec<(String, Json<'a>)>;

fn fields(object: Json<'_>) -> Children<'_> {
    object.members().map(|(name, value)| (format!(".{name}"), value)).collect()
}

fn numbered(array: Json<'_>) -> Children<'_> {
    array.elements().enumerate().map(|(number, value)| (format!("[{number}]"), value)).collect()
}

/// Nothing unless each element has a value of its own in this field.
fn labelled<'a>(array: Json<'a>, label: &str) -> Option<Children<'a>> {
    let mut seen = HashSet::new();
    let child = |element: Json<'a>| {
        let label = element.get(label)?;
        let step = format!("[{}]", label.as_str().unwrap_or(label.text().into()));
        seen.insert(step.clone()).then_some((step, element))
    };
    array.elements().map(child).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_each_field_that_differs() {
        let cases: [(&str, &str, &[&str]); _] = [
            (r#"{"a":1,"b":1.0,"c":null}"#, r#"{"b":1,"a":2,"c":[]}"#, &["a: 1 2"]),
            (r#"{"n":9007199254740992}"#, r#"{"n":9007199254740993}"#, &["n: 9007199254740992 9007199254740993"]),
            (r#"{"Env":null,"x":1}"#, r#"{"Env":{"A":"b"}}"#, &[r#"Env.A: null "b""#, "x: 1 null"]),
            (r#"{"l":["a","b"]}"#, r#"{"l":["a","c","d"]}"#, &[r#"l[1]: "b" "c""#, r#"l[2]: null "d""#]),
            (
                r#"[{"Name":"web","Count":1}]"#,
                r#"[{"Name":"new"},{"Name":"web","Count":2}]"#,
                &[r#"[new]: null {"Name":"new"}"#, "[web].Count: 1 2"],
            ),
            ("1", r#""1""#, &[r#": 1 "1""#]),
        ];
        for (before, after, expected) in cases {
            let [before, after] = [before, after].map(|text| text.parse::<Payload>().unwrap());
            let changes = diff(before.json(), after.json());
            let lines: Vec<_> =
                changes.iter().map(|it| format!("{}: {:?} {:?}", it.path, it.before, it.after)).collect();
            assert_eq!(lines, expected);
        }
    }
}
