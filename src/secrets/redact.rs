//! Replaces the secrets in a payload with [markers](Marker), and leaves every other byte as it is.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use ring::hmac;

use super::MasterKey;
use super::path::{Extent, SecretPath};
use super::place::Place;
use crate::api::marker::{Marker, PLAIN};
use crate::event::Event;
use crate::event::frame::Frame;
use crate::event::hash::Hash;
use crate::json::payload::Payload;
use crate::json::{self, Kind, Tokens};

/// The parameters of a URL that say what is fetched. Any other may be a credential.
const HARMLESS_PARAMETERS: [&str; 7] = ["ref", "depth", "checksum", "archive", "filename", "version", "region"];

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
}

pub struct Redactor {
    built_in: Box<dyn SecretPaths>,
    /// The user's paths, to redact and to keep. They apply to every event.
    configured: Vec<SecretPath>,
    /// The key of the digests, and the master key's id.
    key: Option<(hmac::Key, String)>,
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
        let key = key.map(|key| (key.derive("redaction"), key.fingerprint().id()));
        Self { built_in: Box::new(built_in), configured: configured.to_vec(), key }
    }

    pub fn redact(&self, events: &mut [Event]) {
        self.redact_by(Rules::All, events);
    }

    /// Redacts a frame that may have been sent before. Returns the digests that it got then, if that was before the
    /// user exempted values, or under release 0.1.0.
    pub fn redact_frame(&self, frame: &mut Frame) -> Vec<Hash> {
        // Only a frame with an index is looked up by its digest.
        let original = frame.index.map(|_| frame.events.clone());
        self.redact(&mut frame.events);
        let Some(original) = original else { return Vec::new() };
        let without_kept = self.configured.iter().any(SecretPath::is_kept).then_some(Rules::WithoutKept);
        let digest = |rules| {
            let mut events = original.clone();
            self.redact_by(rules, &mut events);
            (events != frame.events).then(|| Frame::new(events).digest())
        };
        without_kept.into_iter().chain([Rules::OfFirstRelease]).filter_map(digest).collect()
    }

    /// Redacts a part of an object of this topic, by these paths and the user's. `keys` lead to the part from the
    /// object's top, and `text` is its JSON, without white space.
    pub fn redact_part(&self, paths: &[SecretPath], topic: &str, keys: &[String], text: &str) -> String {
        let paths = paths.iter().filter(|path| path.topic.is_none_or(|own| own == topic));
        let place = keys.iter().fold(Place::root(paths, self.configured.iter()), |place, key| place.pointed_to(key));
        self.rewrite(place, text).unwrap_or_else(|| text.to_owned())
    }

    fn redact_by(&self, rules: Rules, events: &mut [Event]) {
        for event in events {
            let built_in = self.built_in.secret_paths(event).into_iter().flatten();
            let built_in = built_in.filter(|path| path.topic.is_none_or(|topic| topic == event.topic));
            let built_in = built_in.filter(|path| rules != Rules::OfFirstRelease || path.is_in_first_release);
            let configured = self.configured.iter().filter(|path| rules == Rules::All || !path.is_kept());
            if let Some(text) = self.rewrite(Place::root(built_in, configured), event.payload.as_str()) {
                event.payload = Payload::from_stored(text).expect("only whole values were replaced");
            }
        }
    }

    /// Returns `None` if there is no secret. A payload has no white space, so its tokens are all of it.
    fn rewrite(&self, root: Place<'_>, text: &str) -> Option<String> {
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
            } else if let Some(replacement) = self.replacement(token, place.extent(token)) {
                out += &text[copied..at - token.len()];
                out += &serde_json::Value::from(replacement).to_string();
                copied = at;
            }
        }
        (copied > 0).then(|| out + &text[copied..])
    }

    fn replacement(&self, token: &str, extent: Extent) -> Option<String> {
        let value = match (Kind::of(token), extent) {
            (_, Extent::Nothing) => return None,
            (Kind::String, _) => json::unquote(token),
            (Kind::Number, Extent::Whole) => Cow::Borrowed(token),
            _ => return None,
        };
        let replaced = match extent {
            Extent::Whole => self.marker(&value),
            _ => CREDENTIAL.replace_all(&value, |found: &Captures<'_>| self.in_url(found)),
        };
        (replaced != value).then(|| replaced.into_owned())
    }

    fn in_url(&self, found: &Captures<'_>) -> String {
        let part = |names: [&str; 2]| names.into_iter().find_map(|name| found.name(name)).map(|it| it.as_str());
        match (part(["lead", "quote"]).zip(part(["login", "bare"])), found.name("name").map(|it| it.as_str())) {
            (Some((lead, login)), _) => format!("{lead}{}@", self.marker(login)),
            (None, Some(name)) if HARMLESS_PARAMETERS.contains(&name) => found[0].to_owned(),
            (None, Some(name)) => format!("{}{name}={}", &found["mark"], self.marker(&found["value"])),
            (None, None) => format!("{}{}", &found["mark"], self.marker(&found["value"])),
        }
    }

    /// An empty value stays, as does a marker, so that an export can be redacted again.
    pub fn marker<'a>(&self, secret: &'a str) -> Cow<'a, str> {
        match &self.key {
            _ if secret.is_empty() || secret == PLAIN || Marker::parse(secret).is_some() => Cow::Borrowed(secret),
            None => Cow::Borrowed(PLAIN),
            Some((key, id)) => Cow::Owned(Marker::new(id, hmac::sign(key, secret.as_bytes()).as_ref()).to_string()),
        }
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
    }

    fn redacted(redactor: &Redactor, text: &str) -> String {
        redactor.rewrite(Place::root([].iter(), redactor.configured.iter()), text).unwrap_or_else(|| text.to_owned())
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
}
