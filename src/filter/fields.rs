//! Kubernetes's field selectors: `status.phase!=Running,spec.nodeName=a`. Here a field is any path of keys.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Result, excerpt};
use crate::json::{Json, Kind};

/// Each is looked up in each object.
const MAX_REQUIREMENTS: usize = 16;

/// The first requirement, with the comma after it. In a value, a backslash escapes a comma, a `=` or itself.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^\s*(?<field>[^\s,=!]+)\s*(?<sign>==?|!=)(?<value>(?:[^\\,=]|\\[\\,=])*)(?:,|$)";
    Regex::new(pattern).expect("a valid pattern")
});

/// All of its requirements must hold. Without any, it matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSelector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    field: String,
    /// Where the value is, if an object has none under the field's own name.
    other_paths: &'static [&'static str],
    value: String,
    is_negated: bool,
}

impl FieldSelector {
    /// Go leaves out a field that has its zero value, so one that is absent equals "", false and 0.
    pub fn matches(&self, object: Json<'_>) -> bool {
        self.0.iter().all(|Requirement { field, other_paths, value, is_negated }| {
            let mut paths = std::iter::once(field.as_str()).chain(other_paths.iter().copied());
            let is_equal = match paths.find_map(|path| object.at(path).filter(|it| it.kind() != Kind::Null)) {
                Some(own) => own.as_str().unwrap_or(Cow::Borrowed(own.text())) == **value,
                None => matches!(value.as_str(), "" | "false" | "0"),
            };
            is_equal != *is_negated
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.field.as_str())
    }

    /// The value that the field must have, unless that is empty.
    pub fn required(&self, field: &str) -> Option<&str> {
        let is_it = |it: &&Requirement| it.field == field && !it.is_negated && !it.value.is_empty();
        self.0.iter().find(is_it).map(|requirement| requirement.value.as_str())
    }

    /// Has a field looked for at these paths too.
    pub fn add_paths(&mut self, field: &str, paths: &'static [&'static str]) {
        self.0.iter_mut().filter(|it| it.field == field).for_each(|it| it.other_paths = paths);
    }
}

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(mut text: &str) -> Result<Self> {
        let mut requirements = Vec::new();
        while !text.trim().is_empty() {
            if requirements.len() == MAX_REQUIREMENTS {
                return Err(Error::invalid(format!("is past the limit of {MAX_REQUIREMENTS} requirements")));
            }
            let found = REQUIREMENT.captures(text).ok_or_else(|| {
                Error::invalid(format!("must be as status.phase!=Running,spec.nodeName=a, not {}", excerpt(text)))
            })?;
            let parts = found["value"].trim().split(r"\\").map(|part| part.replace('\\', ""));
            requirements.push(Requirement {
                field: found["field"].to_owned(),
                other_paths: &[],
                value: Vec::from_iter(parts).join("\\"),
                is_negated: &found["sign"] == "!=",
            });
            text = &text[found[0].len()..];
        }
        Ok(Self(requirements))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::payload::Payload;

    #[test]
    fn selects_as_kubernetes_does() {
        let object: Payload = r#"{"a":{"b":"x","n":2,"yes":true,"none":null,"odd":"p,q=\\"}}"#.parse().unwrap();
        let matches = |text: &str| text.parse::<FieldSelector>().map(|selector| selector.matches(object.json())).ok();
        for text in ["", "a.b=x", "a.b == x,a.n=2,", "a.b!=,a.c=", "a.yes=true,a.no=false,a.none=", r"a.odd=p\,q\=\\"] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["a.b=y", "a.b!=x", "a.b=", "a.c=x", "a.c!=", "a.b=x,a.n=3"] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["a", "=x", "a=b=c", "a in (b)", r"a=\b", &"a=b,".repeat(17)] {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
