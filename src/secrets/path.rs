//! The paths that say where a payload holds secrets, and where it holds none.

use std::str::FromStr;

use crate::error::{Error, Result, excerpt};
use crate::event::limits;
use crate::event::pattern::fits;

/// A path into payloads, such as `Job.Meta.*`. Every string and number at or under it is a secret.
#[derive(Clone, Debug)]
pub struct SecretPath {
    pub(super) steps: Vec<Step>,
    pub(super) effect: Effect,
    /// If set, the path applies only to events of this topic.
    topic: Option<&'static str>,
    /// If set, the path applies only to payloads whose JSON has this text.
    sign: Option<&'static str>,
    /// Whether release 0.1.0 had it among its own.
    pub(super) is_in_first_release: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// A key, or an element's number.
    Key(String),
    /// The same with stars, each of which stands for any text.
    Pattern(String),
    /// `[PATTERN]`, which also finds an element by its name.
    Bracketed(String),
    /// `**`: any number of keys and elements.
    Any,
}

/// What a path says of the values that it leads to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Effect {
    Redact(Extent),
    /// Only a string that passes the test is secret.
    RedactIf(fn(&str) -> bool),
    Keep,
}

/// How much of a value is secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    #[default]
    Nothing,
    UrlCredentials,
    Whole,
}

impl SecretPath {
    /// A path that is written in the code. Use `parse` for a user's.
    ///
    /// # Panics
    ///
    /// If `path` is not valid.
    pub fn new(path: &'static str) -> Self {
        path.parse().expect("a valid path")
    }

    /// Adds one key to the path. The key may contain dots and stars.
    pub fn then_key(mut self, key: &str) -> Self {
        self.steps.push(Step::key(key));
        self
    }

    /// Redacts only the credentials of the URLs in the values, and keeps the rest of the text.
    pub fn only_in_urls(self) -> Self {
        Self { effect: Effect::Redact(Extent::UrlCredentials), ..self }
    }

    /// Redacts only the strings at the very end of the path that pass the test.
    pub fn only_if(self, is_secret: fn(&str) -> bool) -> Self {
        Self { effect: Effect::RedactIf(is_secret), ..self }
    }

    /// Applies the path only to events of this topic.
    pub fn only_in_topic(self, topic: &'static str) -> Self {
        Self { topic: Some(topic), ..self }
    }

    /// Applies the path only to payloads whose JSON has this text.
    pub(crate) fn only_beside(self, sign: &'static str) -> Self {
        Self { sign: Some(sign), ..self }
    }

    pub(super) fn applies_to(&self, topic: &str, payload: &str) -> bool {
        self.topic.is_none_or(|own| own == topic) && self.sign.is_none_or(|sign| payload.contains(sign))
    }

    /// Turns a user's path into an exemption: what is at or under it is stored as it comes.
    pub fn kept(self) -> Self {
        Self { effect: Effect::Keep, ..self }
    }

    /// Marks a family's path that release 0.1.0 had too, so that a frame which that release stored is recognised.
    pub fn in_first_release(self) -> Self {
        Self { is_in_first_release: true, ..self }
    }

    /// Whether it looks written for jq or kubectl, or has the second half of a key such as `example.com/token`.
    pub fn looks_miswritten(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Key(key) | Step::Pattern(key) => key == "$" || key.contains(['"', '\\', '/']),
            Step::Bracketed(_) | Step::Any => false,
        })
    }

    pub(super) fn is_kept(&self) -> bool {
        matches!(self.effect, Effect::Keep)
    }
}

impl Step {
    fn key(key: &str) -> Self {
        if key.contains('*') { Self::Pattern(key.to_owned()) } else { Self::Key(key.to_owned()) }
    }

    /// `names` are those of an element of a list, whose `key` is its number.
    pub(super) fn leads_to(&self, key: &str, names: &[impl AsRef<str>]) -> bool {
        match self {
            Self::Key(wanted) => wanted == key,
            Self::Pattern(pattern) => pattern == "*" || fits(pattern, key),
            Self::Bracketed(pattern) => fits(pattern, key) || names.iter().any(|name| fits(pattern, name.as_ref())),
            Self::Any => true,
        }
    }

    /// Takes the step that the text starts with, and returns the rest too.
    fn read(text: &str) -> Option<(Self, &str)> {
        let Some(inside) = text.strip_prefix('[') else {
            let (key, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
            let step = if key == "**" { Self::Any } else { Self::key(key) };
            return (is_bare(key) && !key.contains(']')).then_some((step, rest));
        };
        if !inside.starts_with('"') {
            let (name, rest) = inside.split_once(']')?;
            return (is_bare(name) && !name.starts_with('\'')).then(|| (Self::Bracketed(name.to_owned()), rest));
        }
        let mut strings = serde_json::Deserializer::from_str(inside).into_iter::<String>();
        let name = strings.next()?.ok()?;
        Some((Self::Bracketed(name), inside[strings.byte_offset()..].strip_prefix(']')?))
    }
}

fn is_bare(key: &str) -> bool {
    !key.is_empty() && key.trim() == key
}

fn steps(mut text: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while steps.len() < limits::PAYLOAD_DEPTH {
        let (step, rest) = Step::read(text)?;
        steps.push(step);
        text = match rest.as_bytes().first() {
            None => return Some(steps),
            Some(b'[') => rest,
            Some(_) => rest.strip_prefix('.')?,
        };
    }
    None
}

impl FromStr for SecretPath {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        // As in a filter expression, the path may start at the event.
        let inside = path.strip_prefix("Payload.").or(path.strip_prefix("Payload").filter(|it| it.starts_with('[')));
        let steps = steps(inside.unwrap_or(path)).ok_or_else(|| {
            Error::invalid(format!(
                "must be keys, * and ** between dots, or names in brackets, such as Job.Meta.*, **.env[JAVA_*] or \
                 **.labels[example.com/id], not {}",
                excerpt(path)
            ))
        })?;
        Ok(Self { steps, effect: Effect::Redact(Extent::Whole), topic: None, sign: None, is_in_first_release: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_another_tools_syntax_is_suspected() {
        let suspected = |path: &str| path.parse::<SecretPath>().unwrap().looks_miswritten();
        assert!(["$.Job", "a.example.com/token", r#"a."b.io""#, r"a.b\.io"].into_iter().all(suspected));
        assert!(!["Job.Meta.*", "**.annotations[example.com/token]"].into_iter().any(suspected));
    }

    #[test]
    fn refuses_a_path_that_would_match_nothing() {
        for path in ["", "Job.", "Job..Meta", "Job. Meta", "a[", "a[]", "a]", "a[b]c", r#"a["b]"#, "a['b']"] {
            assert!(path.parse::<SecretPath>().is_err(), "{path}");
        }
    }
}
