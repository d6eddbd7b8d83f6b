//! Rules an event out by its text alone, before anything is parsed or copied.
//!
//! A sieve looks for words in the same folded text as a [search](super::search) does. It may let through an event that
//! the filter then refuses, but never the reverse.

use memchr::memmem::Finder;

use super::Filter;
use super::search::Folded;
use crate::event::erasure::STAND_IN;
use crate::work::{OutOfSteps, Steps};

/// An event that takes more is let through, so that a sieve's time is in proportion to the text.
const STEPS_PER_BYTE: usize = 24;

/// What an event's key, filter keys and payload must hold between them.
#[derive(Clone, Debug)]
pub enum Sieve {
    Word(Box<Finder<'static>>),
    All(Vec<Sieve>),
    Any(Vec<Sieve>),
}

impl Filter {
    /// Returns `None` if the filter asks for no particular text.
    pub fn sieve(&self) -> Option<Sieve> {
        let words = self.search.iter().flat_map(|search| search.words()).map(|it| Sieve::Word(it.clone().into()));
        Sieve::all(words.chain(self.expression.as_ref().and_then(|expression| expression.sieve())))
    }
}

impl Sieve {
    pub(super) fn word(text: &str) -> Self {
        Self::Word(Finder::new(&Folded::of_texts([text])).into_owned().into())
    }

    pub(super) fn all(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        Some(Vec::from_iter(parts)).filter(|parts| !parts.is_empty()).map(Self::All)
    }

    /// Takes an event's key and filter keys, and its payload as tables and files hold it.
    pub fn may_pass<'a>(&self, keys: impl Iterator<Item = &'a str> + Clone, stored_payload: &str) -> bool {
        let bytes = stored_payload.len() + keys.clone().map(|key| key.len() + 1).sum::<usize>();
        let steps = &mut Steps::new((bytes * STEPS_PER_BYTE) as u64);
        stored_payload.starts_with(STAND_IN[0])
            || Folded::of_event(keys, stored_payload, bytes, steps).and_then(|text| self.is_in(&text, steps))
                != Ok(false)
    }

    fn is_in(&self, text: &[u8], steps: &mut Steps) -> Result<bool, OutOfSteps> {
        let (parts, deciding) = match self {
            Self::Word(word) => return steps.take(text.len()).map(|()| word.find(text).is_some()),
            Self::All(parts) => (parts, false),
            Self::Any(parts) => (parts, true),
        };
        let mut outcomes = parts.iter().map(|part| part.is_in(text, steps));
        outcomes.find(|outcome| *outcome != Ok(!deciding)).unwrap_or(Ok(!deciding))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAYLOAD: &str =
        r#"{"St\u0061tus":"r\u00fcn","Failed":false,"Code":1.37e2,"Tags":["a","Straße"],"Meta":{"k":null}}"#;

    fn may_pass(expression: &str, stored_payload: &str) -> Option<bool> {
        let sieve = Filter { expression: Some(expression.parse().unwrap()), ..Filter::default() }.sieve()?;
        Some(sieve.may_pass(["id-1", "web"].into_iter(), stored_payload))
    }

    #[test]
    fn what_matches_passes_however_it_is_spelt() {
        for expression in [
            r#"Payload.Status == "rün""#,
            "Payload.Status != x",
            "Payload.Code == 137",
            "Payload.Failed == FALSE",
            r#"Payload.Tags.1 == "Straße""#,
            "k in Payload.Meta",
            "web in FilterKeys and Key contains id",
            "Payload.Status == x or Payload.Meta.k is nil",
            r#"any Payload.Tags as i, tag { i == "+1" and tag contains Stra }"#,
            "all Payload.Meta.k as x { x == absent }",
        ] {
            assert_eq!(may_pass(expression, PAYLOAD), Some(true), "{expression}");
        }
    }

    #[test]
    fn what_lacks_a_name_or_a_value_is_ruled_out() {
        for expression in [
            "Payload.Status == failed",
            "Payload.Count > 3",
            "Key == other",
            "Topic == Job and b in Payload.Labels",
            "Payload.Status == a or Payload.Status == b",
            "any Payload.Tags as tag { tag == absent }",
        ] {
            assert_eq!(may_pass(expression, PAYLOAD), Some(false), "{expression}");
            assert_eq!(may_pass(expression, &STAND_IN.join("00")), Some(true), "{expression}");
        }
    }

    #[test]
    fn some_filters_ask_for_no_text() {
        for expression in ["Topic == Job", "not Payload.Status == a", "Payload.Status == a or Index == 3"] {
            assert_eq!(may_pass(expression, PAYLOAD), None, "{expression}");
        }
    }
}
