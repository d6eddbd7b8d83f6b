//! Replaces the secrets in a payload with [markers](Marker), and leaves every other byte as it is.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use ring::hmac;

use super::MasterKey;
use super::path::{Extent, SecretPath};
use super::place::Place;
use super::seal::{self, Form, Seals};
use crate::api::marker::{Marker, PLAIN};
use crate::event::Event;
use crate::event::frame::Frame;
use crate::event::hash::Hash;
use crate::event::limits::MIB;
use crate::json::payload::Payload;
use crate::json::{self, Kind, Tokens};

/// The parameters of a URL that say what is fetched. Any other may be a credential.
const HARMLESS_PARAMETERS: [&str; 7] = ["ref", "depth", "checksum", "archive", "filename", "version", "region"];

/// How much of one frame's values is sealed. A seal takes twice that, and the frame must stay one that readers take.
const SEALED_BYTES: usize = 8 * MIB;
/// What each value counts for beside its own length.
const SEAL_OVERHEAD_BYTES: usize = 48;

/// A login after a scheme, whose password may hold a slash unless it then looks like a port; a login
/// that starts a URL without a scheme; or a parameter.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) (?<lead>://) (?<login> [^\s"/:]* : (?:\d+[^"/\d] | [^"\d]) [^"?]* | [^\s"/]+ ) @
              | (?<quote>^|") (?<bare> [^\s"/:]+ : [^\s"/:] [^"?]* ) @
              | (?<mark>[?&]) (?: (?<name>[^\s"&=]+) = )? (?<value>[^\s"&]+)"#,
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Says where an event may hold secrets.
pub trait SecretPaths: Send + Sync + 'static {
    /// The paths for every event, and the further ones for this event.
    fn secret_paths(&self, event: &Event) -> [&[SecretPath]; 2];

    /// The [place](seal::place) for which the event's secrets are sealed.
    fn place(&self, event: &Event) -> String;
}

pub struct Redactor {
    built_in: Box<dyn SecretPaths>,
    /// The user's paths, to redact and to keep. They apply to every event.
    configured: Vec<SecretPath>,
    /// The key of the digests, and the master key's id.
    key: Option<(hmac::Key, String)>,
    seals: Option<Seals>,
    /// Whether markers get seals.
    is_sealing: bool,
}

/// How the values of one frame are sealed.
struct Sealing<'a> {
    seals: &'a Seals,
    /// That of the event at hand.
    place: String,
    bytes_left: usize,
}

/// Which of the paths are applied.
#[derive(Clone, Copy, PartialEq)]
enum Rules {
    All,
    WithoutKept,
    OfFirstRelease,
}

/// An object or array that the walk is inside.
struct Level<'r> {
    place: Place<'r>,
    /// For an array, the number of the next element.
    element: Option<usize>,
}

impl Redactor {
    pub fn new(key: Option<&MasterKey>, built_in: impl SecretPaths, configured: &[SecretPath]) -> Self {
        Self {
            built_in: Box::new(built_in),
            configured: configured.to_vec(),
            key: key.map(|key| (key.derive("redaction"), key.fingerprint().id())),
            seals: key.map(Seals::new),
            is_sealing: false,
        }
    }

    /// With `is_sealing` and a key, each marker gets a seal.
    pub fn sealing(self, is_sealing: bool) -> Self {
        Self { is_sealing, ..self }
    }

    /// What opens the seals, even if none are made any more. Returns `None` without a key.
    pub fn seals(&self) -> Option<&Seals> {
        self.seals.as_ref()
    }

    pub fn redact(&self, events: &mut [Event]) {
        self.redact_by(Rules::All, self.is_sealing, events);
    }

    /// For events that are no versions of objects, and so could never be revealed.
    pub fn redact_without_seals(&self, events: &mut [Event]) {
        self.redact_by(Rules::All, false, events);
    }

    /// Redacts a frame that may have been sent before. Returns the digests that it got then, if that was before the
    /// user exempted values or turned seals on or off, or under release 0.1.0.
    pub fn redact_frame(&self, frame: &mut Frame) -> Vec<Hash> {
        // Only a frame with an index is looked up by its digest.
        let original = frame.index.map(|_| frame.events.clone());
        self.redact(&mut frame.events);
        let Some(original) = original else { return Vec::new() };
        let has_kept = self.configured.iter().any(SecretPath::is_kept);
        let may_differ_in_seals = self.seals.is_some() && original != frame.events;
        let earlier = [
            (has_kept, Rules::WithoutKept, self.is_sealing),
            (may_differ_in_seals, Rules::All, !self.is_sealing),
            (true, Rules::OfFirstRelease, false),
        ];
        let digest = |(_, rules, is_sealing)| {
            let mut events = original.clone();
            self.redact_by(rules, is_sealing, &mut events);
            (events != frame.events).then(|| Frame::new(events).digest())
        };
        earlier.into_iter().filter(|(applies, ..)| *applies).filter_map(digest).collect()
    }

    /// Redacts a part of an object of this topic, by these paths and the user's. `keys` lead to the part from the
    /// object's top, and `text` is its JSON, without white space.
    pub fn redact_part(&self, paths: &[SecretPath], topic: &str, keys: &[String], text: &str) -> String {
        let paths = paths.iter().filter(|path| path.applies_to(topic, text));
        let place = keys.iter().fold(Place::root(paths, self.configured.iter()), |place, key| place.pointed_to(key));
        self.rewrite(place, text, &mut None).unwrap_or_else(|| text.to_owned())
    }

    fn redact_by(&self, rules: Rules, is_sealing: bool, events: &mut [Event]) {
        let seals = self.seals.as_ref().filter(|_| is_sealing);
        let mut sealing = seals.map(|seals| Sealing { seals, place: String::new(), bytes_left: SEALED_BYTES });
        for event in events {
            if let Some(sealing) = &mut sealing {
                sealing.place = self.built_in.place(event);
            }
            let built_in = self.built_in.secret_paths(event).into_iter().flatten();
            let built_in = built_in.filter(|path| path.applies_to(&event.topic, event.payload.as_str()));
            let built_in = built_in.filter(|path| rules != Rules::OfFirstRelease || path.is_in_first_release);
            let configured = self.configured.iter().filter(|path| rules == Rules::All || !path.is_kept());
            if let Some(text) = self.rewrite(Place::root(built_in, configured), event.payload.as_str(), &mut sealing) {
                event.payload = Payload::from_stored(text).expect("only whole values were replaced");
            }
        }
    }

    /// Returns `None` if there is no secret. A payload has no white space, so its tokens are all of it.
    fn rewrite(&self, root: Place<'_>, text: &str, sealing: &mut Option<Sealing<'_>>) -> Option<String> {
        let (mut levels, mut next) = (Vec::<Level>::new(), Some(root));
        let (mut out, mut copied, mut at) = (String::new(), 0, 0);
        for token in Tokens::new(text) {
            at += token.len();
            let place = match (token, next.take(), levels.last_mut()) {
                ("}" | "]", ..) => {
                    levels.pop();
                    continue;
                }
                ("," | ":", place, _) => {
                    next = place;
                    continue;
                }
                (_, Some(place), _) => place,
                (_, None, Some(Level { place, element: Some(number) })) => {
                    *number += 1;
                    place.element(*number - 1, &text[at - token.len()..])
                }
                (key, None, level) => {
                    next = level.map(|level| level.place.member(&json::unquote(key)));
                    continue;
                }
            };
            if matches!(token, "{" | "[") {
                levels.push(Level { place, element: (token == "[").then_some(0) });
            } else if let Some(replacement) = self.replacement(token, place.extent(token), sealing) {
                out += &text[copied..at - token.len()];
                out += &serde_json::Value::from(replacement).to_string();
                copied = at;
            }
        }
        (copied > 0).then(|| out + &text[copied..])
    }

    fn replacement(&self, token: &str, extent: Extent, sealing: &mut Option<Sealing<'_>>) -> Option<String> {
        let (value, form) = match (Kind::of(token), extent) {
            (_, Extent::Nothing) => return None,
            (Kind::String, _) => (json::unquote(token), Form::Text),
            (Kind::Number, Extent::Whole) => (Cow::Borrowed(token), Form::Number),
            _ => return None,
        };
        let mut conceal = |secret: &str| match (self.marker(secret), sealing.as_mut()) {
            (Cow::Owned(marker), Some(sealing)) => sealing.seal(marker, form, secret),
            (marker, _) => marker.into_owned(),
        };
        let replaced = match extent {
            Extent::Whole => conceal(&value),
            _ => CREDENTIAL.replace_all(&value, |found: &Captures<'_>| in_url(found, &mut conceal)).into_owned(),
        };
        (replaced != value).then_some(replaced)
    }

    /// An empty value stays, as does a marker, so that an export can be redacted again.
    pub fn marker<'a>(&self, secret: &'a str) -> Cow<'a, str> {
        match &self.key {
            _ if secret.is_empty() || seal::is_marker(secret) => Cow::Borrowed(secret),
            None => Cow::Borrowed(PLAIN),
            Some((key, id)) => Cow::Owned(Marker::new(id, hmac::sign(key, secret.as_bytes()).as_ref()).to_string()),
        }
    }
}

impl Sealing<'_> {
    /// Leaves the marker bare once the frame has had its share.
    fn seal(&mut self, marker: String, form: Form, secret: &str) -> String {
        let Some(left) = self.bytes_left.checked_sub(secret.len() + SEAL_OVERHEAD_BYTES) else { return marker };
        self.bytes_left = left;
        self.seals.seal(&self.place, &marker, form, secret)
    }
}

fn in_url(found: &Captures<'_>, mut conceal: impl FnMut(&str) -> String) -> String {
    let part = |names: [&str; 2]| names.into_iter().find_map(|name| found.name(name)).map(|it| it.as_str());
    match (part(["lead", "quote"]).zip(part(["login", "bare"])), found.name("name").map(|it| it.as_str())) {
        (Some((lead, login)), _) => format!("{lead}{}@", conceal(login)),
        (None, Some(name)) if HARMLESS_PARAMETERS.contains(&name) => found[0].to_owned(),
        (None, Some(name)) => format!("{}{name}={}", &found["mark"], conceal(&found["value"])),
        (None, None) => format!("{}{}", &found["mark"], conceal(&found["value"])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct NoPaths;

    impl SecretPaths for NoPaths {
        fn secret_paths(&self, _: &Event) -> [&[SecretPath]; 2] {
            [&[], &[]]
        }

        fn place(&self, _: &Event) -> String {
            String::new()
        }
    }

    fn redacted(redactor: &Redactor, text: &str) -> String {
        redactor
            .rewrite(Place::root([].iter(), redactor.configured.iter()), text, &mut None)
            .unwrap_or_else(|| text.to_owned())
    }

    #[test]
    fn a_marker_depends_on_the_value_and_the_key_and_never_changes() {
        let paths = [SecretPath::new("SecretID")];
        let with_key = |digit: &str| Redactor::new(Some(&digit.repeat(64).parse().unwrap()), NoPaths, &paths);
        let once = redacted(&with_key("1"), r#"{"SecretID":"a"}"#);
        assert_eq!(once, r#"{"SecretID":"redacted+2826f280+eb17100e8035f0acc8db14"}"#);
        assert_eq!(redacted(&with_key("2"), &once), once);
        assert_ne!(redacted(&with_key("1"), r#"{"SecretID":"b"}"#), once);
        assert_ne!(redacted(&with_key("2"), r#"{"SecretID":"a"}"#), once);
    }

    #[test]
    fn a_frames_values_are_sealed_up_to_its_limit_and_only_once() {
        let key = "1".repeat(64).parse().unwrap();
        let redactor = Redactor::new(Some(&key), NoPaths, &[SecretPath::new("*")]).sealing(true);
        let values = ["a".repeat(SEALED_BYTES / 2), "b".repeat(SEALED_BYTES / 2), "c".to_owned()];
        let mut events = [Event::new("T", "", "").with_payload(Payload::new(&values).unwrap())];
        redactor.redact(&mut events);
        let once = events.clone();
        assert_eq!(once[0].payload.parse::<[&str; 3]>().unwrap().map(seal::has_seals), [true, false, true]);
        redactor.redact(&mut events);
        assert!(events == once);
    }
}
