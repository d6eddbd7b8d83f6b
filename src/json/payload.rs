//! An event's payload, kept as the text that was sent.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::outline::Outline;
use super::{Json, Kind, Tokens};
use crate::error::{Error, Result};
use crate::event::limits;
use crate::json;

/// Any JSON value, as its producer wrote it: key order, big numbers and escapes are kept, and only
/// the white space between tokens is not. The default is `null`.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Payload {
    raw: Box<RawValue>,
    /// Known to need no cleaning for `jsonb`, which saves most appends a pass over the text.
    #[serde(skip)]
    ordinary: bool,
}

impl Payload {
    /// Serializes `value` as a payload.
    pub fn new(value: &impl Serialize) -> Result<Self> {
        Self::from_raw(&serde_json::value::to_raw_value(value).map_err(invalid)?)
    }

    /// The payload's JSON text, on one line.
    pub fn as_str(&self) -> &str {
        self.raw.get()
    }

    /// Deserializes the payload.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(self.as_str()).map_err(invalid)
    }

    pub(crate) fn from_raw(raw: &RawValue) -> Result<Self> {
        let outline = Outline::of(raw.get());
        if outline.depth > limits::PAYLOAD_DEPTH {
            return Err(Error::invalid(format!(
                "nesting is deeper than the limit of {} levels",
                limits::PAYLOAD_DEPTH
            )));
        }
        let ordinary = is_ordinary(raw.get(), &outline);
        if !outline.has_white_space {
            return Ok(Self { raw: raw.to_owned(), ordinary });
        }
        Ok(Self { ordinary, ..Self::from_stored(Tokens::new(raw.get()).collect())? })
    }

    /// Takes text that was a payload before, and so is within the limits.
    pub(crate) fn from_stored(text: String) -> Result<Self> {
        Ok(Self { raw: RawValue::from_string(text).map_err(invalid)?, ordinary: false })
    }

    /// Takes text without a look at it.
    ///
    /// # Safety
    ///
    /// It must be the text of a payload, byte for byte.
    #[expect(unsafe_code, reason = "to parse each payload is a third of a replay's work")]
    pub(crate) unsafe fn from_verified(text: String) -> Self {
        // SAFETY: a payload's text is one JSON value, with no white space around it.
        Self { raw: unsafe { RawValue::from_string_unchecked(text) }, ordinary: false }
    }

    /// Like [`from_stored`](Self::from_stored), for text that `jsonb` may have printed, with spaces between its tokens.
    pub(crate) fn from_stored_or_jsonb(text: String) -> Result<Self> {
        let payload = Self::from_stored(text)?;
        if Outline::of(payload.as_str()).has_white_space { Self::of_any_depth(payload.as_str()) } else { Ok(payload) }
    }

    /// Takes JSON of any depth. Only code that does not recurse may walk it.
    pub(crate) fn of_any_depth(text: &str) -> Result<Self> {
        let raw: &RawValue = serde_json::from_str(text).map_err(invalid)?;
        Self::from_stored(Tokens::new(raw.get()).collect())
    }

    pub(crate) fn text(text: &str) -> Self {
        Self::new(&text).expect("any text is a JSON string")
    }

    pub(crate) fn json(&self) -> Json<'_> {
        Json::new(&self.raw)
    }

    /// A stand-in that Postgres can cast to `jsonb`, if it could not cast the payload itself.
    pub(crate) fn cleaned_for_jsonb(&self) -> Option<String> {
        // With more tokens than this, the binary form may pass jsonb's 256 MB.
        const JSONB_TOKENS: usize = 8_000_000;

        let text = self.as_str();
        let is_too_long = text.len() > JSONB_TOKENS && Tokens::new(text).count() > JSONB_TOKENS;
        let ordinary = self.ordinary || is_ordinary(text, &Outline::of(text));
        if is_too_long || !ordinary && has_too_many_zeros(text) {
            return Some(r#""too large for jsonb: read payload_text""#.to_owned());
        }
        if ordinary { None } else { with_stand_ins(text) }
    }

    /// The payload as a column of the type `jsonb` can hold and print it.
    pub(crate) fn into_jsonb(self) -> Self {
        self.cleaned_for_jsonb().map_or(self, |text| Self::from_stored(text).expect("a stand-in is valid"))
    }
}

/// Postgres prints the six bytes `1e1000` as 1,001 digits, and fails on a value whose text would pass 1 GB.
fn has_too_many_zeros(text: &str) -> bool {
    const ZEROS: usize = limits::MIB;

    let numbers = Tokens::new(text).filter(|token| Kind::of(token) == Kind::Number && fits_jsonb(token));
    let exponents = numbers.filter_map(|number| json::split_exponent(number).1.parse::<isize>().ok());
    // An exponent as in `1e-9` costs little more than its own text.
    exponents.map(isize::unsigned_abs).sum::<usize>() > ZEROS + 4 * text.len()
}

/// Valid JSON with stand-ins for the values that `jsonb` refuses, if it has any.
pub(crate) fn clean_for_jsonb(text: &str) -> Option<String> {
    if is_ordinary(text, &Outline::of(text)) { None } else { with_stand_ins(text) }
}

/// Whether a quick look shows that `jsonb` takes the text.
fn is_ordinary(text: &str, outline: &Outline) -> bool {
    !outline.may_have_vast_number && !may_have_odd_escape(text)
}

/// As [`clean_for_jsonb`], by a look at every token.
pub(crate) fn with_stand_ins(text: &str) -> Option<String> {
    let tokens = Tokens::new(text);
    let refused = tokens.clone().any(|token| jsonb_stand_in(token).is_some());
    refused.then(|| tokens.map(|token| jsonb_stand_in(token).map_or(Cow::Borrowed(token), Cow::Owned)).collect())
}

/// `jsonb` has no NUL and no lone surrogate, which become U+FFFD, and its numbers have a range,
/// outside of which they become strings.
fn jsonb_stand_in(token: &str) -> Option<String> {
    match Kind::of(token) {
        Kind::String => {
            let Cow::Owned(bytes) = json::unescape(token) else { return None };
            (bytes.contains(&0) || str::from_utf8(&bytes).is_err())
                .then(|| serde_json::Value::from(json::unquote(token).replace('\0', "\u{fffd}")).to_string())
        }
        Kind::Number if !fits_jsonb(token) => Some(format!("\"{token}\"")),
        _ => None,
    }
}

/// NUL or a surrogate. Go writes other such escapes all the time, as for `<`.
fn may_have_odd_escape(text: &str) -> bool {
    let bytes = text.as_bytes();
    memchr::memchr_iter(b'\\', bytes)
        .any(|at| matches!(bytes[at + 1..], [b'u', b'd' | b'D', ..] | [b'u', b'0', b'0', b'0', b'0', ..]))
}

pub(crate) fn fits_jsonb(number: &str) -> bool {
    // Well inside the range of `numeric`, in digits and in exponent together.
    const DIGITS: usize = 1000;

    let exponent = json::split_exponent(number).1.parse::<isize>();
    number.len() <= DIGITS && exponent.is_ok_and(|exponent| exponent.unsigned_abs() <= DIGITS)
}

fn invalid(error: serde_json::Error) -> Error {
    Error::invalid(error.to_string())
}

/// A part of a payload is within the limits.
impl From<Json<'_>> for Payload {
    fn from(value: Json<'_>) -> Self {
        Self::from_stored(value.text().to_owned()).expect("a Json is valid")
    }
}

impl FromStr for Payload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_raw(serde_json::from_str(text).map_err(invalid)?)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(&Box::<RawValue>::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Payloads are equal if their text is.
impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Payload {}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loses_only_white_space_between_tokens() {
        let payload: Payload =
            "{ \"z\" : [ 1.0 ,\r\n\t18446744073709551616 ], \"a\": \" \\\" \\u0000\" }".parse().unwrap();
        assert_eq!(payload.as_str(), r#"{"z":[1.0,18446744073709551616],"a":" \" \u0000"}"#);
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth)).parse::<Payload>();
        assert!(nested(128).is_ok());
        assert_eq!(nested(129).unwrap_err().to_string(), "nesting is deeper than the limit of 128 levels");
    }

    #[test]
    fn cleans_only_what_jsonb_refuses() {
        let cleaned = |text: &str| text.parse::<Payload>().unwrap().cleaned_for_jsonb();
        assert_eq!(cleaned(r#"["\\u0000","\ud83d\ude00",1e308,-2.5E-7]"#), None);
        assert_eq!(cleaned(&format!("[{}1]", "1e1000,".repeat(1000))), None);
        assert!(cleaned(&format!("[{}1]", "1e1000,".repeat(2000))).unwrap().contains("too large for jsonb"));
        assert_eq!(
            cleaned(r#"{"a\u0000":["\udc00\n",1e131072,1]}"#).unwrap(),
            "{\"a\u{fffd}\":[\"\u{fffd}\\n\",\"1e131072\",1]}"
        );
    }
}
