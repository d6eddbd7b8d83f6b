//! Keeps a redacted value in its event, encrypted, behind its marker: `redacted+KEYID+DIGEST+sealed+HEX`.
//!
//! So the value goes wherever its event goes, into packs, archives and snapshots, and ends with it. Answers about
//! objects [take the seals off](without_seals), which leaves the markers that a server without `--seal` writes.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use ring::aead::{Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::hmac;

use super::MasterKey;
use crate::api::marker::{Marker, PLAIN};
use crate::error::{Error, Result};
use crate::json::payload::Payload;

/// Stands between a marker and its seal. With it, the whole is still valid base64.
const JOINT: &str = "+sealed+";
/// A value is filled up to a multiple of this, so that its exact length is hidden too.
const BLOCK_BYTES: usize = 16;
/// UTF-8 never holds this byte.
const FILLER: u8 = 0xff;

static SEALED: LazyLock<Regex> = LazyLock::new(|| {
    let marker = format!(r"{PLAIN}\+(?<key>[0-9a-f]{{8}})\+[0-9a-f]{{22}}");
    let pattern = format!(r#"(?<open>"?)(?<marker>{marker}){}(?<seal>[0-9a-f]+)(?<close>"?)"#, regex::escape(JOINT));
    Regex::new(&pattern).expect("a valid pattern")
});

/// What a value was in JSON, where its marker is always a string. It is the first byte under the seal.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Form {
    Text = b't',
    Number = b'n',
}

/// Seals values and opens them. Each method takes the [`place`] of the value's object: a seal that somebody copies
/// into a namespace of their own does not open there.
pub struct Seals {
    cipher: LessSafeKey,
    nonces: hmac::Key,
    key_id: String,
}

pub fn place(family: &str, namespace: &str) -> String {
    format!("{family}/{namespace}")
}

impl Seals {
    pub fn new(key: &MasterKey) -> Self {
        Self { cipher: key.cipher("sealed values"), nonces: key.derive("seal nonces"), key_id: key.fingerprint().id() }
    }

    /// The marker with its seal. The nonce is a keyed digest of all that is sealed, so a frame that is read twice is
    /// the same both times.
    pub(super) fn seal(&self, place: &str, marker: &str, form: Form, value: &str) -> String {
        let context = context(place, marker);
        let mut text = [&[form as u8], value.as_bytes()].concat();
        text.resize(text.len().next_multiple_of(BLOCK_BYTES), FILLER);
        let digest = hmac::sign(&self.nonces, &[context.as_bytes(), &text].concat());
        let nonce = *digest.as_ref().first_chunk::<NONCE_LEN>().expect("a digest is longer than a nonce");
        (self.cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut text))
            .expect("a value is far below the cipher's limit");
        format!("{marker}{JOINT}{}{}", hex::encode(nonce), hex::encode(text))
    }

    /// Puts the values back in the place of their markers, and counts them. A seal that was made for another place
    /// leaves its marker.
    pub fn open(&self, place: &str, object: &Payload) -> Result<(Payload, u64)> {
        if let Some(foreign) = SEALED.captures_iter(object.as_str()).find(|found| found["key"] != self.key_id) {
            return Err(Error::conflict(format!(
                "a value is sealed under the master key {}, and this server has {}: ask a server with that key",
                &foreign["key"], self.key_id
            )));
        }
        let mut count = 0;
        let text = SEALED.replace_all(object.as_str(), |found: &Captures<'_>| {
            let (open, close) = (&found["open"], &found["close"]);
            let opened = self.open_one(place, &found["marker"], &found["seal"]);
            count += u64::from(opened.is_some());
            match opened {
                None => format!("{open}{}{close}", &found["marker"]),
                Some((form, number)) if form == Form::Number as u8 && [open, close] == ["\""; 2] => number,
                Some((_, text)) => {
                    let quoted = Payload::text(&text);
                    format!("{open}{}{close}", &quoted.as_str()[1..quoted.as_str().len() - 1])
                }
            }
        });
        Ok((Payload::from_stored(text.into_owned())?, count))
    }

    fn open_one(&self, place: &str, marker: &str, seal: &str) -> Option<(u8, String)> {
        let mut bytes = hex::decode(seal).ok()?;
        let (nonce, text) = bytes.split_first_chunk_mut()?;
        let (nonce, context) = (Nonce::assume_unique_for_key(*nonce), Aad::from(context(place, marker)));
        let (form, filled) = self.cipher.open_in_place(nonce, context, text).ok()?.split_first()?;
        let value = filled.split(|byte| *byte == FILLER).next()?;
        Some((*form, str::from_utf8(value).ok()?.to_owned()))
    }
}

fn context(place: &str, marker: &str) -> String {
    format!("{place}\0{marker}\0")
}

pub fn has_seals(text: &str) -> bool {
    text.contains(JOINT) && SEALED.is_match(text)
}

/// The text with only the markers.
pub fn without_seals(text: &str) -> Cow<'_, str> {
    if text.contains(JOINT) { SEALED.replace_all(text, "$open$marker$close") } else { Cow::Borrowed(text) }
}

/// Whether all of the text is one marker, with or without a seal.
pub(super) fn is_marker(text: &str) -> bool {
    text == PLAIN || Marker::parse(&without_seals(text)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARKER: &str = "redacted+2826f280+eb17100e8035f0acc8db14";

    fn seals(digit: &str) -> Seals {
        Seals::new(&digit.repeat(64).parse().unwrap())
    }

    fn opened(place: &str, json: &str) -> (String, u64) {
        let (object, count) = seals("1").open(place, &json.parse().unwrap()).unwrap();
        (object.as_str().to_owned(), count)
    }

    #[test]
    fn a_value_comes_back_as_it_was_and_only_at_its_place() {
        let [text, number] =
            [(Form::Text, "a\"\n$1é"), (Form::Number, "1.50")].map(|it| seals("1").seal("p", MARKER, it.0, it.1));
        let json = format!(r#"["{text}","{number}","https://{text}@host"]"#);
        assert_eq!(opened("p", &json), (r#"["a\"\n$1é",1.50,"https://a\"\n$1é@host"]"#.to_owned(), 3));
        let markers = format!(r#"["{MARKER}","{MARKER}","https://{MARKER}@host"]"#);
        assert_eq!(opened("q", &json), (markers.clone(), 0));
        assert_eq!(without_seals(&json), markers);
        assert!(is_marker(&text) && text.len().is_multiple_of(4));
        let refusal = seals("2").open("p", &json.parse().unwrap()).unwrap_err().to_string();
        assert!(refusal.contains("under the master key 2826f280"), "{refusal}");
    }

    #[test]
    fn what_was_stored_always_opens() {
        let stored = format!(
            "{MARKER}+sealed+fb399801786dcf325e82a7a39f813dc7c50e1952e99c92b5a8ac2d32ec63d51716615426ce37206f23269222"
        );
        assert_eq!(seals("1").seal("plain/default", MARKER, Form::Text, "a"), stored);
        assert_eq!(opened("plain/default", &format!("\"{stored}\"")), ("\"a\"".to_owned(), 1));
    }
}
