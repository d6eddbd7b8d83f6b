//! Follows the paths down a payload, and says how much of each value is secret.

use std::borrow::Cow;

use super::path::{Effect, Extent, SecretPath, Step};
use crate::json::{self, Kind, Tokens};

/// The fields by which `[NAME]` finds an element of a list.
const NAMING_FIELDS: [&str; 4] = ["Name", "name", "DestPath", "Label"];

/// How far the paths have come at one value.
#[derive(Default)]
pub struct Place<'r> {
    /// The paths that may yet match further down.
    open: Vec<Open<'r>>,
    /// What the families' paths say of this value and all under it.
    extent: Extent,
    /// Their tests for this value alone.
    tests: Vec<fn(&str) -> bool>,
    /// What the user's paths that end closest above say. It overrides the families'.
    chosen: Option<Extent>,
}

#[derive(Clone, Copy)]
struct Open<'r> {
    /// The steps that remain.
    steps: &'r [Step],
    effect: Effect,
    is_users: bool,
}

impl<'r> Place<'r> {
    pub fn root(
        built_in: impl Iterator<Item = &'r SecretPath>,
        configured: impl Iterator<Item = &'r SecretPath>,
    ) -> Self {
        let mut root = Self::default();
        for (path, is_users) in built_in.map(|path| (path, false)).chain(configured.map(|path| (path, true))) {
            root.reach(Open { steps: &path.steps, effect: path.effect, is_users });
        }
        root
    }

    pub fn member(&self, key: &str) -> Self {
        self.child(key, &[])
    }

    /// `text` starts with the element, and may go on past it.
    pub fn element(&self, number: usize, text: &str) -> Self {
        let wants_names = self.open.iter().any(|open| matches!(open.steps[0], Step::Bracketed(_)));
        self.child(&number.to_string(), &if wants_names { names(text) } else { Vec::new() })
    }

    /// The member or element that a key of a JSON pointer leads to. The name of such an element is not known, so it may
    /// be any that is to be redacted.
    pub fn pointed_to(&self, key: &str) -> Self {
        let mut child = self.member(key);
        if key == "-" || key.parse::<usize>().is_ok() {
            let by_name = self.open.iter().filter(|open| matches!(open.steps[0], Step::Bracketed(_)));
            for open in by_name.filter(|open| !matches!(open.effect, Effect::Keep)) {
                child.reach(Open { steps: &open.steps[1..], ..*open });
            }
        }
        child
    }

    /// How much is secret of the value here, which is this token.
    pub fn extent(&self, token: &str) -> Extent {
        let passes = |test: &fn(&str) -> bool| Kind::of(token) == Kind::String && test(&json::unquote(token));
        self.chosen.unwrap_or_else(|| if self.tests.iter().any(passes) { Extent::Whole } else { self.extent })
    }

    fn child(&self, key: &str, names: &[Cow<'_, str>]) -> Self {
        let mut child = Self { open: Vec::with_capacity(self.open.len()), extent: self.extent, ..Self::default() };
        for open in &self.open {
            match &open.steps[0] {
                Step::Any => child.reach(*open),
                step if step.leads_to(key, names) => child.reach(Open { steps: &open.steps[1..], ..*open }),
                _ => {}
            }
        }
        child.chosen = child.chosen.or(self.chosen);
        child
    }

    fn reach(&mut self, open: Open<'r>) {
        match (open.steps, open.effect) {
            // Where two of the user's paths end at one value, redacting wins over keeping.
            ([], Effect::Redact(extent)) if open.is_users => self.chosen = self.chosen.max(Some(extent)),
            ([], Effect::Keep) => self.chosen = self.chosen.max(Some(Extent::Nothing)),
            ([], Effect::Redact(extent)) => self.extent = self.extent.max(extent),
            ([], Effect::RedactIf(test)) => self.tests.push(test),
            (steps, _) if self.open.iter().any(|known| std::ptr::eq(known.steps, steps)) => {}
            ([first, rest @ ..], _) => {
                self.open.push(open);
                if *first == Step::Any {
                    self.reach(Open { steps: rest, ..open });
                }
            }
        }
    }
}

/// The values of the [`NAMING_FIELDS`] of the object that the text starts with.
fn names(text: &str) -> Vec<Cow<'_, str>> {
    let mut names = Vec::new();
    let mut depth = 0;
    let mut before = ["", ""];
    for token in Tokens::new(text) {
        depth += i32::from(matches!(token, "{" | "[")) - i32::from(matches!(token, "}" | "]"));
        if depth == 0 {
            break;
        }
        let is_own_text = depth == 1 && before[1] == ":" && Kind::of(token) == Kind::String;
        if is_own_text && NAMING_FIELDS.contains(&&*json::unquote(before[0])) {
            names.push(json::unquote(token));
        }
        before = [before[1], token];
    }
    names
}
