//! Walks JSON text that serde_json has already found valid, without building a tree.
//!
//! A tree would cost ten times the memory, round big numbers, and refuse the lone surrogates that
//! a payload may hold.

pub mod alignment;
pub mod allowance;
pub mod canonical;
pub mod diff;
pub mod encoded;
pub mod outline;
pub mod payload;

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer as _, Visitor};

use crate::event::limits::MIB;

/// The largest value that is read into structs. A larger one could keep Postgres busy for longer than a round may take.
const TYPED_BYTES: usize = 8 * MIB;
/// The two bytes `{}` can become a struct of 300. A real object of [`TYPED_BYTES`] has about half as many.
const TYPED_CONTAINERS: usize = 100_000;
/// The two bytes `""` become a `String` of 24. A real object of [`TYPED_BYTES`] has fewer.
const TYPED_VALUES: usize = 500_000;

/// The strings, scalars and punctuation of valid JSON, without its white space.
#[derive(Clone)]
pub struct Tokens<'a> {
    rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text }
    }

    /// Takes a whole value, or nothing at the end of an array or object.
    fn value(&mut self) -> Option<Json<'a>> {
        let text = self.rest.trim_ascii_start();
        match text.as_bytes().first()? {
            b'}' | b']' => None,
            b'{' | b'[' => {
                let (value, rest) = text.split_at(outline::container_length(text)?);
                self.rest = rest;
                Some(Json(value))
            }
            _ => self.next().map(Json),
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_ascii_start();
        let bytes = text.as_bytes();
        let length = match bytes.first()? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            b'"' => {
                let mut at = 1;
                loop {
                    at += find_quote_or_escape(&bytes[at..])?;
                    if bytes[at] == b'"' {
                        break at + 1;
                    }
                    at += 2;
                }
            }
            _ => bytes.iter().position(|byte| matches!(byte, b',' | b'}' | b']' | ..=b' ')).unwrap_or(bytes.len()),
        };
        let (token, rest) = text.split_at(length);
        self.rest = rest;
        Some(token)
    }
}

/// Most strings end sooner than a call of `memchr` pays off, so their start is searched here,
/// eight bytes at a time.
#[inline(always)]
fn find_quote_or_escape(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Sets the high bit of the first byte that equals `byte`, and of none before it.
    let marks = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    let mut at = 0;
    for word in bytes.as_chunks().0.iter().take(6).map(|chunk| u64::from_le_bytes(*chunk)) {
        match marks(word, b'"') | marks(word, b'\\') {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    Some(at + memchr::memchr2(b'"', b'\\', &bytes[at..])?)
}

/// One valid JSON value, with no white space around it.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub fn of(token: &str) -> Self {
        match token.as_bytes().first() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::Array,
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Bool,
            Some(b'-' | b'0'..=b'9') => Self::Number,
            _ => Self::Null,
        }
    }
}

impl<'a> Json<'a> {
    /// The value `null`.
    pub const NULL: Self = Self("null");

    pub(crate) fn new(raw: &'a serde_json::value::RawValue) -> Self {
        Self(raw.get())
    }

    /// The whole of a payload.
    pub fn of(payload: &'a payload::Payload) -> Self {
        payload.json()
    }

    /// The value as JSON text.
    pub fn text(self) -> &'a str {
        self.0
    }

    pub(crate) fn kind(self) -> Kind {
        Kind::of(self.0)
    }

    /// Says which limit the value is past, if reading it into structs could take too much memory.
    pub(crate) fn too_large_to_type(self) -> Option<String> {
        if self.0.len() > TYPED_BYTES {
            return Some(format!("it is larger than {} MiB", TYPED_BYTES / MIB));
        }
        if self.0.len() <= 2 * TYPED_CONTAINERS {
            return None;
        }
        match outline::Census::of(self.0) {
            it if it.containers > TYPED_CONTAINERS => {
                Some(format!("it has over {TYPED_CONTAINERS} objects and arrays"))
            }
            it if it.commas > TYPED_VALUES => Some(format!("it has over {TYPED_VALUES} values")),
            _ => None,
        }
    }

    /// The text of a string, with U+FFFD for a lone surrogate.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        (self.kind() == Kind::String).then(|| unquote(self.0))
    }

    /// The values of an array. Nothing for other kinds.
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        self.inside(Kind::Array)
    }

    /// The keys and values of an object. Nothing for other kinds.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        let mut values = self.inside(Kind::Object);
        std::iter::from_fn(move || Some((unquote(values.next()?.0), values.next()?)))
    }

    /// An object's member by key, or an array's element by number.
    pub fn get(self, step: &str) -> Option<Json<'a>> {
        match self.kind() {
            Kind::Array => self.elements().nth(step.parse().ok()?),
            _ => self.members().find_map(|(key, value)| (key == step).then_some(value)),
        }
    }

    /// Takes several steps, which have dots between them.
    pub(crate) fn at(self, path: &str) -> Option<Json<'a>> {
        path.split('.').try_fold(self, Self::get)
    }

    fn inside(self, kind: Kind) -> impl Iterator<Item = Json<'a>> {
        let mut tokens = Tokens::new(if self.kind() == kind { self.0 } else { "" });
        // Each value follows one mark: the opening bracket, a comma or a colon.
        std::iter::from_fn(move || tokens.next().and_then(|_| tokens.value()))
    }

    /// See [`canonical`].
    pub(crate) fn to_canonical(self) -> Vec<u8> {
        let mut out = Vec::new();
        canonical::write(self.0, &mut out);
        out
    }
}

/// The value on several lines, with every token as it is. A deep value grows a hundredfold, so it is not held.
pub fn indented(value: Json<'_>) -> impl fmt::Display {
    fmt::from_fn(move |out| {
        let mut depth = 0;
        let mut last = "";
        for token in Tokens::new(value.0) {
            let (opened, closes) = (matches!(last, "{" | "["), matches!(token, "}" | "]"));
            depth = depth + usize::from(opened) - usize::from(closes);
            if opened != closes || last == "," {
                write!(out, "\n{}", "  ".repeat(depth))?;
            }
            out.write_str(if token == ":" { ": " } else { token })?;
            last = token;
        }
        Ok(())
    })
}

/// Valid JSON without the members that are null, at any depth.
pub fn without_null_members(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut tokens = Tokens::new(text);
    while let Some(token) = tokens.next() {
        let mut ahead = tokens.clone();
        if Kind::of(token) == Kind::String && ahead.next() == Some(":") && ahead.next() == Some("null") {
            tokens = ahead;
            continue;
        }
        // A member that is gone leaves a comma too many.
        match token {
            "," if out.ends_with(['{', ',']) => continue,
            "}" if out.ends_with(',') => _ = out.pop(),
            _ => {}
        }
        out += token;
    }
    out
}

/// A number token's digits, and its power of ten.
#[inline]
pub fn split_exponent(token: &str) -> (&str, &str) {
    token
        .bytes()
        .position(|byte| matches!(byte, b'e' | b'E'))
        .map_or((token, "0"), |at| (&token[..at], &token[at + 1..]))
}

/// The bytes of a string token: UTF-8, but that a lone surrogate is encoded like any other code.
#[inline]
pub fn unescape(token: &str) -> Cow<'_, [u8]> {
    struct Bytes;
    impl Visitor<'_> for Bytes {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }

    let inner = &token.as_bytes()[1..token.len() - 1];
    if find_quote_or_escape(&token.as_bytes()[1..]) == Some(inner.len()) {
        return Cow::Borrowed(inner);
    }
    serde_json::Deserializer::from_str(token).deserialize_bytes(Bytes).map_or(Cow::Borrowed(inner), Cow::Owned)
}

/// The text of a string token, with U+FFFD for a lone surrogate.
pub fn unquote(token: &str) -> Cow<'_, str> {
    let Cow::Owned(mut bytes) = unescape(token) else {
        return Cow::Borrowed(&token[1..token.len() - 1]);
    };
    for at in 0..bytes.len() {
        if let [0xed, 0xa0..=0xbf, _, ..] = bytes[at..] {
            bytes[at..at + 3].copy_from_slice("\u{fffd}".as_bytes());
        }
    }
    Cow::Owned(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> Json<'_> {
        Json::new(serde_json::from_str(text).unwrap())
    }

    #[test]
    fn null_members_go_and_null_elements_stay() {
        let text = r#"{"a":null,"b":null,"c":[null,{"d":null},"e"],"f":null,"g":",","h":null}"#;
        assert_eq!(without_null_members(text), r#"{"c":[null,{},"e"],"g":","}"#);
    }

    #[test]
    fn steps_into_objects_and_arrays() {
        let value = json(r#"{"a\"}":0, "e":[], "l":[1, {"k":"\ud800x\\"}]}"#);
        assert_eq!(value.get("a\"}").unwrap().text(), "0");
        assert_eq!(value.get("e").unwrap().elements().count(), 0);
        let inner = value.get("l").and_then(|list| list.get("1")?.get("k")).unwrap();
        assert_eq!(inner.as_str().unwrap(), "\u{fffd}x\\");
        assert!(value.get("k").is_none() && inner.get("k").is_none());
    }
}
