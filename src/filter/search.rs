//! Word search: every word must occur, whatever its case, in an event's key, a filter key or its payload.
//!
//! The texts are copied into one buffer, with their case folded and JSON's escapes decoded, and each word is looked
//! for in that. So a payload is never parsed, and a word may span a name and its value, as `"replicas":3` does.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use memchr::memmem::Finder;

use crate::error::{Error, Result};
use crate::event::Event;
use crate::work::{OutOfSteps, Steps};

const MAX_BYTES: usize = 1024;
const MAX_WORDS: usize = 16;
/// Ends each text in the buffer. UTF-8 never holds it, so no word is found across two texts.
const SEPARATOR: u8 = 0xff;
/// What a byte that is not ASCII costs beyond being read, since its case takes searches in tables.
const STEPS_PER_FOLDED_BYTE: usize = 32;
const STEPS_PER_ESCAPE: usize = 16;

/// The words and quoted phrases of a search.
#[derive(Clone, Debug)]
pub struct Search {
    text: String,
    /// With their case folded.
    words: Arc<[Finder<'static>]>,
}

impl Search {
    /// Whether each word occurs in one of these texts, which are plain text and not JSON.
    pub fn matches_texts(&self, texts: &[&str]) -> bool {
        self.is_in(&Folded::of_texts(texts.iter().copied()))
    }

    pub(super) fn matches_within(&self, event: &Event, steps: &mut Steps) -> Result<bool, OutOfSteps> {
        let payload = event.payload.as_str();
        let bytes = payload.len() + event.keys().map(|key| key.len() + 1).sum::<usize>();
        steps.take(bytes * (1 + self.words.len()))?;
        Ok(self.is_in(&Folded::of_event(event.keys(), payload, bytes, steps)?))
    }

    pub(super) fn words(&self) -> &[Finder<'static>] {
        &self.words
    }

    fn is_in(&self, folded: &[u8]) -> bool {
        self.words.iter().all(|word| word.find(folded).is_some())
    }
}

impl FromStr for Search {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(Error::invalid(format!("is {} bytes long, and the limit is {MAX_BYTES}", text.len())));
        }
        let mut words = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let (word, length) = first_word(rest)?;
            if !word.is_empty() {
                words.push(Finder::new(&Folded::of_texts([word.as_str()])).into_owned());
            }
            rest = rest[length..].trim_start();
        }
        match words.len() {
            0 => Err(Error::invalid("has no word to search for")),
            1..=MAX_WORDS => Ok(Self { text: text.trim().to_owned(), words: words.into() }),
            count => Err(Error::invalid(format!(
                "has {count} words, and the limit is {MAX_WORDS}: a phrase in double quotes counts as one"
            ))),
        }
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Search {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

/// The word or phrase at the start of the text, and how many bytes it takes there.
fn first_word(text: &str) -> Result<(String, usize)> {
    let word_end = |from: usize| text[from..].find(char::is_whitespace).map_or(text.len(), |at| from + at);
    let as_written = |end: usize| Ok((text[..end].to_owned(), end));
    if !text.starts_with('"') {
        return as_written(word_end(0));
    }
    let mut phrase = String::new();
    let mut characters = text.char_indices().skip(1).peekable();
    while let Some((at, character)) = characters.next() {
        match character {
            '"' if word_end(at) == at + 1 => return Ok((phrase, at + 1)),
            // The quotes are part of what is sought, as in a piece of JSON.
            '"' => return as_written(word_end(at)),
            '\\' => phrase.push(characters.next_if(|(_, next)| matches!(next, '"' | '\\')).map_or('\\', |it| it.1)),
            _ => phrase.push(character),
        }
    }
    Err(Error::invalid(r#"has a quote that is not closed: to search for a quote, write "\"""#))
}

/// Text on its way to one case. That of ASCII is left for [`finish`](Self::finish), which does it all at once.
pub(super) struct Folded(Vec<u8>);

impl Folded {
    /// `bytes` is about how long the texts are together.
    pub fn of_event<'a>(
        keys: impl Iterator<Item = &'a str>,
        payload: &str,
        bytes: usize,
        steps: &mut Steps,
    ) -> Result<Vec<u8>, OutOfSteps> {
        let mut folded = Self(Vec::with_capacity(bytes));
        for key in keys {
            folded.push_within(key, steps)?;
            folded.0.push(SEPARATOR);
        }
        folded.push_json(payload, steps)?;
        Ok(folded.finish())
    }

    pub fn of_texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
        let mut folded = Self(Vec::new());
        for (number, text) in texts.into_iter().enumerate() {
            folded.0.extend((number > 0).then_some(SEPARATOR));
            text.chars().for_each(|character| folded.push(character));
        }
        folded.finish()
    }

    fn push(&mut self, character: char) {
        match character {
            '\0'..='\x7f' => self.0.push(character as u8),
            // Its lower case is an i and a combining dot, which nobody types.
            'İ' => self.0.push(b'i'),
            // The way through upper case joins the letters that share one: ß with ss, and ς with σ.
            _ => {
                for lower in character.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase) {
                    self.0.extend_from_slice(lower.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
        }
    }

    fn push_within(&mut self, text: &str, steps: &mut Steps) -> Result<(), OutOfSteps> {
        if text.is_ascii() {
            self.0.extend_from_slice(text.as_bytes());
        } else {
            steps.take(text.len() + text.bytes().filter(|byte| !byte.is_ascii()).count() * STEPS_PER_FOLDED_BYTE)?;
            text.chars().for_each(|character| self.push(character));
        }
        Ok(())
    }

    /// In valid JSON every backslash starts an escape, so there is no need to know where the strings are.
    fn push_json(&mut self, mut json: &str, steps: &mut Steps) -> Result<(), OutOfSteps> {
        while let Some(at) = memchr::memchr(b'\\', json.as_bytes()) {
            self.push_within(&json[..at], steps)?;
            steps.take(STEPS_PER_ESCAPE)?;
            let (character, length) = escaped(&json[at..]);
            self.push_within(character.encode_utf8(&mut [0; 4]), steps)?;
            json = json.get(at + length..).unwrap_or_default();
        }
        self.push_within(json, steps)
    }

    fn finish(mut self) -> Vec<u8> {
        self.0.make_ascii_lowercase();
        self.0
    }
}

/// The character that the escape at the start of the text stands for, and its length. A lone surrogate is U+FFFD.
fn escaped(text: &str) -> (char, usize) {
    const UNIT_BYTES: usize = r"\u0000".len();
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + UNIT_BYTES)?.strip_prefix(r"\u")?, 16).ok();
    match text.as_bytes().get(1).copied().unwrap_or(b'\\') {
        b'u' => match char::decode_utf16([0, UNIT_BYTES].into_iter().map_while(unit)).next() {
            Some(Ok(character)) => (character, character.len_utf16() * UNIT_BYTES),
            _ => (char::REPLACEMENT_CHARACTER, UNIT_BYTES),
        },
        b'n' => ('\n', 2),
        b'r' => ('\r', 2),
        b't' => ('\t', 2),
        b'b' => ('\u{8}', 2),
        b'f' => ('\u{c}', 2),
        itself => (char::from(itself), 2),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(text: &str) -> Search {
        text.parse().unwrap()
    }

    #[test]
    fn each_word_must_be_in_one_of_the_texts() {
        let texts = ["store/cart-config", r"Straße: C:\new"];
        let words = ["CART strasse", r"c:\new", r#""e: c""#, "cart web", "configstr", r#""config stra""#];
        assert_eq!(words.map(|words| search(words).matches_texts(&texts)), [true, true, true, false, false, false]);
    }

    #[test]
    fn a_search_pays_for_each_word_and_for_folding() {
        let run = |words: &str, letter: &str| {
            let payload = format!("\"{}\"", letter.repeat(1000)).parse().unwrap();
            search(words).matches_within(&Event::new("T", "", "").with_payload(payload), &mut Steps::new(2500))
        };
        assert_eq!([run("b", "a"), run("b c", "a"), run("b", "é")], [Ok(false), Err(OutOfSteps), Err(OutOfSteps)]);
    }
}
