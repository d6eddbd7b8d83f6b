//! Replaces the secrets in a payload with [markers](Marker), and leaves every other byte as it is.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use ring::hmac;

use super::MasterKey;
use crate::api::marker::{Marker, PLAIN};
use crate::api::resource::id::SECRET;
use crate::error::{Error, Result, excerpt};
use crate::event::{Event, limits};
use crate::history::subject::Family;
use crate::json::payload::Payload;
use crate::json::{self, Kind, Tokens};
use crate::kubernetes::COPYING_ANNOTATIONS;

/// Where Nomad's events hold secrets. `docs/guides/nomad.md` lists them for users.
const WHOLE: [&str; 14] = [
    "**.Tasks.*.Env",
    "**.SidecarTask.Env",
    "**.EmbeddedTmpl",
    "**.Job.Payload",
    "**.GetterOptions",
    "**.GetterHeaders",
    "**.Config.auth",
    "**.OIDCClientSecret",
    "**.PemKey",
    "**.SecretID",
    "**.ConsulToken",
    "**.VaultToken",
    "**.SignedIdentities",
    "Volume.Secrets",
];
/// A task's events quote the URL of an artifact that could not be fetched.
const IN_URLS: [&str; 2] = ["**.GetterSource", "**.TaskStates"];
/// The parameters of an artifact's URL that say what is fetched. Any other may be a credential.
const HARMLESS_PARAMETERS: [&str; 7] = ["ref", "depth", "checksum", "archive", "filename", "version", "region"];

/// Where any of Kubernetes's objects may hold secrets, beside its annotations, and where a Secret does.
const IN_KUBERNETES: &str = "**.env.*.value";
const IN_SECRETS: [&str; 2] = ["data", "stringData"];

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

/// A path into payloads. Every string and number at or under it is a secret.
#[derive(Clone, Debug)]
pub struct Rule {
    steps: Vec<Step>,
    extent: Extent,
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Key(String),
    /// `*`: any one key or element.
    One,
    /// `**`: any number of them.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    Nothing,
    UrlCredentials,
    Whole,
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        let step = |step: &str| match step {
            "*" => Some(Step::One),
            "**" => Some(Step::Any),
            _ if step.is_empty() || step.contains(['*', '[', ']']) || step.trim() != step => None,
            _ => Some(Step::Key(step.to_owned())),
        };
        // As in a filter expression, the path may start at the event.
        let steps = path.strip_prefix("Payload.").unwrap_or(path).split('.').map(step).collect::<Option<Vec<_>>>();
        let steps = steps.filter(|steps| steps.len() <= limits::PAYLOAD_DEPTH).ok_or_else(|| {
            Error::invalid(format!("must be keys, * and ** between dots, such as Job.Meta.*, not {}", excerpt(path)))
        })?;
        Ok(Self { steps, extent: Extent::Whole })
    }
}

pub struct Redactor {
    /// For any payload, and then the further ones for Kubernetes's objects and for its Secrets.
    rules: [Vec<Rule>; 3],
    /// The key of the digests, and the master key's id.
    key: Option<(hmac::Key, String)>,
}

/// How far the rules have come at one value.
struct Place<'r> {
    /// The steps that remain of each rule that may yet match further down.
    open: Vec<(&'r [Step], Extent)>,
    extent: Extent,
}

/// An object or array that the walk is inside.
struct Level<'r> {
    place: Place<'r>,
    /// For an array, the number of the next element.
    element: Option<usize>,
}

impl Redactor {
    /// Takes rules beside the built-in ones.
    pub fn new(key: Option<&MasterKey>, more: &[Rule]) -> Self {
        let rule = |path: &str, extent| Rule { extent, ..path.parse().expect("a valid path") };
        let built_in = WHOLE.map(|path| rule(path, Extent::Whole)).into_iter();
        let built_in = built_in.chain(IN_URLS.map(|path| rule(path, Extent::UrlCredentials)));
        let key = key.map(|key| (key.derive("redaction"), key.fingerprint().id()));
        // An annotation's name has dots.
        let annotation = |name: &str| {
            let steps = vec![Step::Any, Step::Key("annotations".to_owned()), Step::Key(name.to_owned())];
            Rule { steps, extent: Extent::Whole }
        };
        let in_kubernetes = COPYING_ANNOTATIONS.map(annotation).into_iter().chain([rule(IN_KUBERNETES, Extent::Whole)]);
        let in_secrets = IN_SECRETS.map(|path| rule(path, Extent::Whole));
        Self {
            rules: [built_in.chain(more.iter().cloned()).collect(), in_kubernetes.collect(), in_secrets.into()],
            key,
        }
    }

    pub fn redact(&self, events: &mut [Event]) {
        for event in events {
            let rules = match Family::of(event) {
                Family::Kubernetes if event.topic == SECRET => &self.rules[..],
                Family::Kubernetes => &self.rules[..2],
                _ => &self.rules[..1],
            };
            if let Some(text) = self.rewrite(rules, event.payload.as_str()) {
                event.payload = Payload::from_stored(text).expect("only whole values were replaced");
            }
        }
    }

    /// Gives nothing if there is no secret. A payload has no white space, so its tokens are all of it.
    fn rewrite(&self, rules: &[Vec<Rule>], text: &str) -> Option<String> {
        let mut root = Place { open: Vec::new(), extent: Extent::Nothing };
        rules.iter().flatten().for_each(|rule| root.reach(&rule.steps, rule.extent));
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
                    place.child(&(*number - 1).to_string())
                }
                (key, None, level) => {
                    next = level.map(|level| level.place.child(&json::unquote(key)));
                    continue;
                }
            };
            if matches!(token, "{" | "[") {
                levels.push(Level { place, element: (token == "[").then_some(0) });
            } else if let Some(stand_in) = self.stand_in(token, place.extent) {
                out += &text[copied..at - token.len()];
                out += &serde_json::Value::from(stand_in).to_string();
                copied = at;
            }
        }
        (copied > 0).then(|| out + &text[copied..])
    }

    fn stand_in(&self, token: &str, extent: Extent) -> Option<String> {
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
    fn marker<'a>(&self, secret: &'a str) -> Cow<'a, str> {
        match &self.key {
            _ if secret.is_empty() || secret == PLAIN || Marker::parse(secret).is_some() => Cow::Borrowed(secret),
            None => Cow::Borrowed(PLAIN),
            Some((key, id)) => Cow::Owned(Marker::new(id, hmac::sign(key, secret.as_bytes()).as_ref()).to_string()),
        }
    }
}

impl<'r> Place<'r> {
    fn reach(&mut self, steps: &'r [Step], extent: Extent) {
        match steps {
            [] => self.extent = self.extent.max(extent),
            _ if self.open.iter().any(|(known, _)| std::ptr::eq(*known, steps)) => {}
            [first, rest @ ..] => {
                self.open.push((steps, extent));
                if *first == Step::Any {
                    self.reach(rest, extent);
                }
            }
        }
    }

    fn child(&self, key: &str) -> Self {
        let mut child = Self { open: Vec::with_capacity(self.open.len()), extent: self.extent };
        for (steps, extent) in &self.open {
            match &steps[0] {
                Step::Any => child.reach(steps, *extent),
                Step::Key(wanted) if wanted != key => {}
                Step::Key(_) | Step::One => child.reach(&steps[1..], *extent),
            }
        }
        child
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(redactor: &Redactor, text: &str) -> String {
        redactor.rewrite(&redactor.rules[..1], text).unwrap_or_else(|| text.to_owned())
    }

    #[test]
    fn replaces_the_secrets_and_nothing_else() {
        let rules = ["Payload.Job.Meta.pin", "**.args.1"].map(|path| path.parse().unwrap());
        let redactor = Redactor::new(None, &rules);
        // What stands between the bars is the secret.
        for case in [
            r#"{"Job":{"TaskGroups":[{"Tasks":[{"Env":{"A":"|x\"y|","B":""},"n":1.0},{"Env":null}]}],"Payload":"|eA==|"}}"#,
            r#"{"Env":{"Stage":"prod"},"Payload":"kept","a":[[],{},"\u0000",{"Secret\u0049D":"|s|"}]}"#,
            r#"{"Config":{"image":"i","auth":[{"password":"|p|","soft":true}],"args":["-p","|p|","-v"]}}"#,
            r#"{"GetterSource":"git::https://|me:p@ss/w|@host/a.git?ref=v1&sshkey=|abc=|"}"#,
            r#"{"GetterSource":["https://|me:/pw|@h/x?|bare|&a%5B%5D=|v|","|me:p w|@h/x","git@h:org/x.git"]}"#,
            r#"{"GetterSource":"http://host:8081/pkg@1.2.tgz","Note":"http://a:b@c"}"#,
            r#"{"TaskStates":{"t":{"Events":[{"Time":5,"M":"failed \"http://|u:p|@h/x\": s3.example/b?secret=|k| 404"}]}}}"#,
        ] {
            let parts = || case.split('|').enumerate();
            let expected: String = parts().map(|(at, part)| if at % 2 == 1 { PLAIN } else { part }).collect();
            assert_eq!(redacted(&redactor, &case.replace('|', "")), expected);
        }
        assert_eq!(redacted(&redactor, r#"{"Job":{"Meta":{"pin":1234}}}"#), r#"{"Job":{"Meta":{"pin":"redacted"}}}"#);
    }

    #[test]
    fn a_marker_depends_on_the_value_and_the_key_and_never_changes() {
        let with_key = |digit: &str| Redactor::new(Some(&digit.repeat(64).parse().unwrap()), &[]);
        let once = redacted(&with_key("1"), r#"{"SecretID":"a"}"#);
        assert_eq!(once, r#"{"SecretID":"redacted+2826f280+eb17100e8035f0acc8db14"}"#);
        assert_eq!(redacted(&with_key("2"), &once), once);
        assert_ne!(redacted(&with_key("1"), r#"{"SecretID":"b"}"#), once);
        assert_ne!(redacted(&with_key("2"), r#"{"SecretID":"a"}"#), once);
    }

    #[test]
    fn refuses_a_path_that_would_match_nothing() {
        for path in ["", "Job..Meta", "Job.Meta[0]", "Job.Me*", "Job. Meta"] {
            assert!(path.parse::<Rule>().is_err(), "{path}");
        }
    }
}
