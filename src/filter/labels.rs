//! Kubernetes's label selectors: `app=web,tier!=db,canary,!old,env in (a,b),zone notin (c)`.

use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Result, excerpt};
use crate::event::limits::EXPRESSION_BYTES;

/// The first requirement, with the comma after it.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^ \s* (?: ! \s* (?<absent>[^\s,=!()<>]+)
                                 | (?<name>[^\s,=!()<>]+) (?: \s* (?<sign>==?|!=) \s* (?<value>[^\s,=!()]*)
                                                            | \s+ (?<word>in|notin) \s* \( (?<values>[^()]*) \) )? )
                         \s* (?: , | $ )";
    Regex::new(pattern).expect("a valid pattern")
});

/// All of its requirements must hold. Without any, it matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
struct Requirement {
    name: String,
    /// Absent if any will do.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl LabelSelector {
    pub fn matches<T: AsRef<str>>(&self, label: impl Fn(&str) -> Option<T>) -> bool {
        self.0.iter().all(|Requirement { name, values, is_negated }| {
            let is_listed = |own: T| values.as_ref().is_none_or(|values| values.iter().any(|it| it == own.as_ref()));
            label(name).is_some_and(is_listed) != *is_negated
        })
    }
}

impl FromStr for LabelSelector {
    type Err = Error;

    fn from_str(mut text: &str) -> Result<Self> {
        if text.len() > EXPRESSION_BYTES {
            return Err(Error::invalid(format!("is past the limit of {EXPRESSION_BYTES} bytes")));
        }
        let mut requirements = Vec::new();
        while !text.trim().is_empty() {
            let found = REQUIREMENT.captures(text).ok_or_else(|| {
                Error::invalid(format!("must be as app=web,tier!=db,!old,env in (a,b), not {}", excerpt(text)))
            })?;
            let part = |names: [&str; 2]| names.into_iter().find_map(|name| found.name(name)).map(|it| it.as_str());
            requirements.push(Requirement {
                name: part(["absent", "name"]).unwrap_or_default().to_owned(),
                values: part(["value", "values"]).map(|list| list.split(',').map(|it| it.trim().to_owned()).collect()),
                is_negated: found.name("absent").is_some() || matches!(part(["sign", "word"]), Some("!=" | "notin")),
            });
            text = &text[found[0].len()..];
        }
        Ok(Self(requirements))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_as_kubernetes_does() {
        let label = |name: &str| [("app", "web"), ("a.io/b", "")].into_iter().find(|it| it.0 == name).map(|it| it.1);
        let matches = |text: &str| text.parse::<LabelSelector>().map(|selector| selector.matches(label)).ok();
        for text in ["", "app", "app = web,a.io/b=", "app==web", "x!=y", "!x", "app in (db, web),x notin (y)"] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["x", "!app", "app=db", "app!=web", "app=web,x", "x in (y)", "app notin (web)", "x="] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in [",", "=web", "app=a=b", "app in web", "!app=web", "app web", "n>1"] {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
