//! The columns that a CustomResourceDefinition gives its kind.
//!
//! Their paths are in Kubernetes's own dialect of JSONPath, in which a bare key may have dashes and escaped dots. Of it,
//! this reads what definitions use: keys, numbers, `[*]`, and filters such as `[?(@.type=="Ready")]`.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::{Cell, Heading, Row, text};
use crate::event::text::shorten;
use crate::event::time;
use crate::json::payload::Payload;
use crate::json::{Json, Kind};

/// Each is looked up in each object.
const MAX_COLUMNS: usize = 32;
const MAX_STEPS: usize = 32;
const MAX_CELL_CHARACTERS: usize = 4096;

static STEP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x) ^ (?: \. (?<key> (?: [^.\[\\] | \\. )+ )
        | \.? \[ \s* (?: ['"] (?<quoted> [^'"]* ) ['"] | (?<number> -? \d+ ) | \* | :
                       | \? \( \s* @ \. (?<field> [^\s=!)]+ ) \s* (?<sign> == | != ) \s* ['"]? (?<value> [^'")]* ) ['"]? \s* \)
                 ) \s* \] )"#;
    Regex::new(pattern).expect("a valid pattern")
});

/// One of `additionalPrinterColumns`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PrinterColumn {
    name: String,
    r#type: String,
    priority: i32,
    json_path: Path,
}

/// It has no steps if it cannot be read.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "String")]
struct Path(Vec<Step>);

#[derive(Clone)]
enum Step {
    Key(String),
    /// A negative one counts from the end.
    Number(isize),
    All,
    Where {
        field: String,
        value: String,
        is_equal: bool,
    },
}

impl From<String> for Path {
    fn from(path: String) -> Self {
        let (mut steps, mut rest) = (Vec::new(), path.trim());
        while let Some(found) = STEP.captures(rest).filter(|_| steps.len() < MAX_STEPS) {
            let part = |name| found.name(name).map(|part| part.as_str());
            steps.push(match (part("key").or(part("quoted")), part("number"), part("field").zip(part("value"))) {
                (Some("*"), ..) | (None, None, None) => Step::All,
                (Some(key), ..) => Step::Key(key.replace('\\', "")),
                (_, Some(number), _) => Step::Number(number.parse().unwrap_or(isize::MAX)),
                (.., Some((field, value))) => Step::Where {
                    field: field.to_owned(),
                    value: value.to_owned(),
                    is_equal: part("sign") == Some("=="),
                },
            });
            rest = &rest[found[0].len()..];
        }
        Self(if rest.is_empty() { steps } else { Vec::new() })
    }
}

/// The first value that the steps lead to.
fn first<'a>(value: Json<'a>, steps: &[Step]) -> Option<Json<'a>> {
    let Some((step, rest)) = steps.split_first() else { return Some(value) };
    match step {
        Step::Key(key) => first(value.members().find(|(own, _)| own == key)?.1, rest),
        Step::Number(number) => {
            let from_end = || value.elements().count().checked_add_signed(*number);
            first(value.elements().nth(usize::try_from(*number).ok().or_else(from_end)?)?, rest)
        }
        Step::All => value.elements().chain(value.members().map(|(_, it)| it)).find_map(|it| first(it, rest)),
        Step::Where { field, value: wanted, is_equal } => {
            value.elements().filter(|it| (text(*it, field) == *wanted) == *is_equal).find_map(|it| first(it, rest))
        }
    }
}

pub(super) fn add_columns(row: &mut Row<'_>, columns: &[PrinterColumn]) {
    for PrinterColumn { name, r#type, priority, json_path: Path(steps) } in columns.iter().take(MAX_COLUMNS) {
        let value = first(row.json, steps).filter(|value| value.kind() != Kind::Null && !steps.is_empty());
        let cell = value.and_then(|value| match (r#type.as_str(), value.kind()) {
            ("string", _) => Some(Cell::Text(shorten(&text(value, ""), MAX_CELL_CHARACTERS).into_owned())),
            ("date", Kind::String) => Some(Cell::Text(row.age_of(time::parse_go(&text(value, ""))))),
            ("integer" | "number", Kind::Number) | ("boolean", Kind::Bool) => Some(Cell::Json(value.into())),
            _ => None,
        });
        let heading =
            Heading { name: name.clone(), r#type: r#type.clone(), format: "", description: "", priority: *priority };
        row.columns.push((heading, cell.unwrap_or(Cell::Json(Payload::default()))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leads_to_its_first_value() {
        let object: Payload =
            r#"{"a-b":{"x.io/y":1},"list":[{"type":"A","n":2},{"type":"B","n":3,"m":4}]}"#.parse().unwrap();
        for (path, expected) in [
            (r".a-b.x\.io/y", Some("1")),
            (r".a-b['x\.io/y']", Some("1")),
            (".list[0].n", Some("2")),
            (".list[-1].n", Some("3")),
            (".list[*].m", Some("4")),
            (r#".list[?(@.type=="B")].n"#, Some("3")),
            (".list[?(@.type != 'A')].n", Some("3")),
            (".list[?(@.n==2)].type", Some("\"A\"")),
            (".list[5].n", None),
            (".list[?(@.type=='C')].n", None),
        ] {
            assert_eq!(first(object.json(), &Path::from(path.to_owned()).0).map(Json::text), expected, "{path}");
        }
        assert!(Path::from(".list[?(@.n>2)]".to_owned()).0.is_empty());
    }
}
