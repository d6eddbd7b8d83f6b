//! The fields in which two JSON values differ.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::alignment::hunks;
use super::allowance::{Allowance, escaped_bytes};
use super::payload::Payload;
use super::{Json, Kind};
use crate::event::limits::MIB;
use crate::work::{Abandoned, OutOfSteps, Steps};

/// Fields that tell the elements of Nomad's and Kubernetes's lists apart. By them, an element that
/// has merely moved is no change.
const LABELS: [&str; 7] = ["Name", "Label", "Node", "Time", "DestPath", "name", "type"];
/// The path of the change that ends a diff which was cut short.
const REST: &str = "…";
/// What a change takes of the allowance, beside its path. Its values are free, since no two changes share one.
const CHANGE_BYTES: usize = 64;
/// The text that one diff may scan. Each level that differs is scanned anew, so this is enough for two objects of
/// 8 MiB that are a dozen levels deep.
const MAX_SCANNED_BYTES: usize = 256 * MIB;
/// Stepping to a value takes as long as scanning this much.
const STEP_BYTES: usize = 64;
/// The members and named elements that one diff may hold in order to pair them. Two of the largest resources have fewer.
const MAX_PAIRED: usize = 500_000;

/// One field that differs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct FieldChange {
    /// Such as `TaskGroups[main].Count`. Brackets hold an element's name, or else its number. A last change with the
    /// path `…` and two nulls says that the list was cut short at its limit.
    pub path: String,
    /// Null if the field was absent.
    #[schema(value_type = Value)]
    pub before: Payload,
    /// Null if the field is gone.
    #[schema(value_type = Value)]
    pub after: Payload,
}

impl FieldChange {
    /// The mark that stands for the changes which are left out.
    pub fn rest() -> Self {
        Self { path: REST.to_owned(), before: Payload::default(), after: Payload::default() }
    }

    /// No real change goes from null to null.
    pub fn is_rest(&self) -> bool {
        self.path == REST && self.before == self.after
    }
}

/// Takes time and memory in proportion to the two values. At a limit it stops, and ends with [`FieldChange::rest`].
pub fn diff(before: Json<'_>, after: Json<'_>) -> Vec<FieldChange> {
    diff_until(before, after, &Abandoned::default())
}

/// Like [`diff`], and also stops as soon as the work is abandoned.
pub fn diff_until(before: Json<'_>, after: Json<'_>, abandoned: &Abandoned) -> Vec<FieldChange> {
    diff_by(Pairing::ByNumber, before, after, abandoned)
}

/// Like [`diff_until`], but an element that is inserted into a list is one change, and not one for each that follows.
pub fn aligned_diff(before: Json<'_>, after: Json<'_>, abandoned: &Abandoned) -> Vec<FieldChange> {
    diff_by(Pairing::ByAlignment, before, after, abandoned)
}

/// How the elements of two lists are paired, if they have no names.
#[derive(Clone, Copy)]
enum Pairing {
    ByNumber,
    ByAlignment,
}

fn diff_by(pairing: Pairing, before: Json<'_>, after: Json<'_>, abandoned: &Abandoned) -> Vec<FieldChange> {
    let mut comparison = Comparison {
        pairing,
        path: String::new(),
        changes: Vec::new(),
        allowance: Allowance::for_input(before.text().len() + after.text().len()),
        scanned: Steps::new(MAX_SCANNED_BYTES as u64).until(abandoned),
        paired: Steps::new(MAX_PAIRED as u64),
    };
    if comparison.compare(before, after).is_err() {
        comparison.changes.push(FieldChange::rest());
    }
    comparison.changes
}

struct Comparison {
    pairing: Pairing,
    /// Of the values that are being compared.
    path: String,
    changes: Vec<FieldChange>,
    allowance: Allowance,
    scanned: Steps,
    paired: Steps,
}

/// The values inside another, each with its name.
type Children<'a> = Vec<(Cow<'a, str>, Json<'a>)>;

/// What stands before and after a name in a path.
type Marks = [&'static str; 2];
const MEMBER: Marks = [".", ""];
const ELEMENT: Marks = ["[", "]"];

impl Comparison {
    fn compare(&mut self, before: Json<'_>, after: Json<'_>) -> Result<(), OutOfSteps> {
        if before.text() == after.text() {
            return Ok(());
        }
        self.scanned.take(before.text().len() + after.text().len())?;
        // Go writes an empty map or list as null, and the first entry should still show by its name.
        match (before.kind(), after.kind()) {
            (Kind::Object, Kind::Object) => self.compare_objects(before, after),
            (Kind::Null, Kind::Object) | (Kind::Object, Kind::Null) if !self.path.ends_with(']') => {
                self.compare_objects(before, after)
            }
            (Kind::Array, Kind::Array | Kind::Null) | (Kind::Null, Kind::Array) => self.compare_arrays(before, after),
            (old, new) if old == new && before.to_canonical() == after.to_canonical() => Ok(()),
            _ => {
                let path = self.path.strip_prefix('.').unwrap_or(&self.path);
                if !self.allowance.take(CHANGE_BYTES + escaped_bytes([path])) {
                    return Err(OutOfSteps);
                }
                self.changes.push(FieldChange { path: path.to_owned(), before: before.into(), after: after.into() });
                Ok(())
            }
        }
    }

    fn compare_objects(&mut self, before: Json<'_>, after: Json<'_>) -> Result<(), OutOfSteps> {
        let old = self.members(before)?;
        let new = self.members(after)?;
        self.compare_by_name(MEMBER, &old, &new)
    }

    fn compare_arrays(&mut self, before: Json<'_>, after: Json<'_>) -> Result<(), OutOfSteps> {
        for label in LABELS {
            if let Some(old) = self.labelled(before, label)?
                && let Some(new) = self.labelled(after, label)?
            {
                return self.compare_by_name(ELEMENT, &old, &new);
            }
        }
        match self.pairing {
            Pairing::ByNumber => self.compare_by_number(before, after),
            Pairing::ByAlignment => self.compare_by_alignment(before, after),
        }
    }

    /// An element has its number in the new list, or if it is gone, that in the old one.
    fn compare_by_alignment(&mut self, before: Json<'_>, after: Json<'_>) -> Result<(), OutOfSteps> {
        let old = self.elements(before)?;
        let new = self.elements(after)?;
        for (gone, come) in hunks(old.iter().map(|it| it.to_canonical()), new.iter().map(|it| it.to_canonical())) {
            // With more on one side than on the other, it is not known which has become which.
            let are_paired = gone.len() == come.len();
            for number in gone.clone().filter(|_| !are_paired) {
                self.descend(ELEMENT, &number.to_string(), old[number], Json::NULL)?;
            }
            for (offset, number) in come.enumerate() {
                let earlier = if are_paired { old[gone.start + offset] } else { Json::NULL };
                self.descend(ELEMENT, &number.to_string(), earlier, new[number])?;
            }
        }
        Ok(())
    }

    fn compare_by_number(&mut self, before: Json<'_>, after: Json<'_>) -> Result<(), OutOfSteps> {
        let mut old = before.elements().fuse();
        let mut new = after.elements().fuse();
        for number in 0_usize.. {
            match (old.next(), new.next()) {
                (None, None) => break,
                (Some(old), Some(new)) if old.text() == new.text() => self.scanned.take(STEP_BYTES)?,
                (old, new) => {
                    self.descend(ELEMENT, &number.to_string(), old.unwrap_or(Json::NULL), new.unwrap_or(Json::NULL))?;
                }
            }
        }
        Ok(())
    }

    fn compare_by_name(&mut self, marks: Marks, old: &Children<'_>, new: &Children<'_>) -> Result<(), OutOfSteps> {
        let mut unmatched: HashMap<&str, _> = old.iter().map(|(name, value)| (&**name, *value)).collect();
        for (name, value) in new {
            self.descend(marks, name, unmatched.remove(&**name).unwrap_or(Json::NULL), *value)?;
        }
        let mut gone = old.iter().filter(|(name, _)| unmatched.contains_key(&**name));
        gone.try_for_each(|(name, value)| self.descend(marks, name, *value, Json::NULL))
    }

    fn descend(
        &mut self,
        [open, close]: Marks,
        name: &str,
        before: Json<'_>,
        after: Json<'_>,
    ) -> Result<(), OutOfSteps> {
        self.scanned.take(STEP_BYTES)?;
        let length = self.path.len();
        self.path.extend([open, name, close]);
        self.compare(before, after)?;
        self.path.truncate(length);
        Ok(())
    }

    fn members<'a>(&mut self, object: Json<'a>) -> Result<Children<'a>, OutOfSteps> {
        object.members().map(|member| self.paired.take(1).map(|()| member)).collect()
    }

    fn elements<'a>(&mut self, array: Json<'a>) -> Result<Vec<Json<'a>>, OutOfSteps> {
        array.elements().map(|element| self.paired.take(1).map(|()| element)).collect()
    }

    /// Returns `None` unless each element has a value of its own in this field.
    fn labelled<'a>(&mut self, array: Json<'a>, label: &str) -> Result<Option<Children<'a>>, OutOfSteps> {
        let mut seen = HashSet::new();
        let mut children = Vec::new();
        for element in array.elements() {
            self.scanned.take(element.text().len())?;
            let name = element.get(label).map(|name| name.as_str().unwrap_or(name.text().into()));
            let Some(name) = name.filter(|name| seen.insert(name.clone())) else { return Ok(None) };
            self.paired.take(1)?;
            children.push((name, element));
        }
        Ok(Some(children))
    }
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

    /// How many changes are listed, and whether the mark follows them.
    fn count(value: impl Fn(u8) -> String) -> (usize, bool) {
        let [before, after] = [0, 1].map(|digit| value(digit).parse::<Payload>().unwrap());
        let changes = diff(before.json(), after.json());
        (changes.iter().filter(|it| !it.is_rest()).count(), changes.last().is_some_and(FieldChange::is_rest))
    }

    #[test]
    fn stops_at_each_limit_and_not_before() {
        let list = |digit: u8, length: usize| format!("[{digit}{}]", format!(",{digit}").repeat(length - 1));
        assert_eq!(count(|digit| format!(r#"{{"key":{}}}"#, list(digit, 50_000))), (50_000, false));
        assert_eq!(count(|digit| format!(r#"{{"{}":{}}}"#, "k".repeat(100_000), list(digit, 50_000))), (83, true));

        let deep = |digit, bytes| format!(r#"{}"{}",{digit}{}"#, "[".repeat(128), "x".repeat(bytes), "]".repeat(128));
        assert_eq!(count(|digit| deep(digit, 10_000)), (1, false));
        assert_eq!(count(|digit| deep(digit, 2 * MIB)), (0, true));

        assert_eq!(count(|digit| format!(r#"{{{}"last":{digit}}}"#, r#""":null,"#.repeat(MAX_PAIRED))), (0, true));
    }
}
