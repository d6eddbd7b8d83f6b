//! Takes the secrets out of an audit Event. `docs/guides/audit.md` lists them for users.
//!
//! The paths of objects start at an object's top, so each object in a body is redacted by itself. The paths of
//! [`envelope_paths`], and the user's once more, then apply to the Event as a whole.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::BODIES;
use super::request::Request;
use crate::api::resource::id::SECRET;
use crate::api::resource::kind_of;
use crate::error::Result;
use crate::event::{Event, limits};
use crate::json::payload::Payload;
use crate::json::{Json, Kind, encoded};
use crate::kubernetes::secrets;
use crate::secrets::{Redactor, SecretPath};

/// Those of recorded objects, and those of TokenReviews and TokenRequests, which are never stored in a cluster.
static OBJECT_PATHS: LazyLock<Vec<SecretPath>> =
    LazyLock::new(|| secrets::paths().into_iter().chain(["spec.token", "status.token"].map(SecretPath::new)).collect());
static EVERYTHING: LazyLock<[SecretPath; 1]> = LazyLock::new(|| [SecretPath::new("**")]);

pub fn envelope_paths() -> Vec<SecretPath> {
    let messages = [
        "responseStatus.message",
        "responseStatus.details.causes.*.message",
        "responseObject.message",
        "responseObject.details.causes.*.message",
    ];
    let mut paths = Vec::from(messages.map(|path| SecretPath::new(path).only_if(quotes_an_object)));
    // What a mutating webhook has changed, with the values.
    paths.push(SecretPath::new("annotations").then_key("patch.webhook.admission.k8s.io/*"));
    // A log shipper may keep the line that it has parsed.
    paths.push(SecretPath::new("*").only_if(|text| text.contains(r#""auditID""#)));
    paths
}

/// A refusal can quote the object as JSON, as Go prints it, or as a diff.
fn quotes_an_object(message: &str) -> bool {
    message.contains(['{', '\n']) || message.contains("map[")
}

pub fn event(redactor: &Redactor, event: Event, request: &Request) -> Result<Event> {
    let path = request.request_uri.split('?').next().unwrap_or_default();
    let is_of_secrets = match &*request.object_ref.resource {
        "" => path.split('/').any(|part| part == "secrets"),
        resource => resource == "secrets",
    };
    let bodies = Bodies { redactor, is_of_secrets };
    let text = with_members(event.payload.json(), |name, value| match name {
        "requestURI" => Some(Payload::text(&uri(redactor, &request.request_uri)).as_str().to_owned()),
        _ => BODIES.contains(&name).then(|| bodies.body(value)),
    });
    let mut events = [event.with_payload(Payload::from_stored(text)?)];
    redactor.redact_without_seals(&mut events);
    let [event] = events;
    Ok(event)
}

/// Redacts the arguments of a command, and the query that a proxy passes on. Nothing is decoded, so a marker is known
/// again when an export is imported.
fn uri(redactor: &Redactor, uri: &str) -> String {
    let Some((path, query)) = uri.split_once('?') else { return uri.to_owned() };
    // After /api/v1/nodes/NAME, or /api/v1/namespaces/NAMESPACE/pods/NAME.
    let is_proxied = path.starts_with("/api/") && path.split('/').skip(5).any(|part| part == "proxy");
    let is_program = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
    let mut is_first_word = true;
    let parameters = query.split('&').map(|parameter| match parameter.split_once('=') {
        Some(("command", word)) if std::mem::take(&mut is_first_word) && is_program(&word.replace("%2F", "/")) => {
            Cow::Borrowed(parameter)
        }
        Some((name, value)) if name == "command" || is_proxied && name != "dryRun" => {
            format!("{name}={}", redactor.marker(value)).into()
        }
        _ => parameter.into(),
    });
    format!("{path}?{}", Vec::from_iter(parameters).join("&"))
}

struct Bodies<'r> {
    redactor: &'r Redactor,
    /// A patch, and an item of a list, do not name their kind.
    is_of_secrets: bool,
}

impl Bodies<'_> {
    fn body(&self, body: Json<'_>) -> String {
        match body.kind() {
            Kind::Object => self.object(body),
            Kind::Array => with_elements(body, |operation| self.operation(operation)),
            _ => self.whole(body),
        }
    }

    /// An object, a merge patch, a list or a Table.
    fn object(&self, object: Json<'_>) -> String {
        let topic = self.topic(object);
        let is_array = |value: Json<'_>| value.kind() == Kind::Array;
        let text = with_members(object, |name, value| match name {
            "metadata" => Some(without_field_lists(value)),
            "items" if is_array(value) => Some(with_elements(value, |item| self.item(item, topic))),
            "rows" if is_array(value) => Some(with_elements(value, |row| {
                with_members(row, |name, item| (name == "object").then(|| self.item(item, topic)))
            })),
            _ => None,
        });
        self.redactor.redact_part(&OBJECT_PATHS, topic, &[], &text)
    }

    fn item(&self, item: Json<'_>, list_topic: &str) -> String {
        let text = with_members(item, |name, value| (name == "metadata").then(|| without_field_lists(value)));
        let topic = if list_topic.is_empty() { self.topic(item) } else { list_topic };
        self.redactor.redact_part(&OBJECT_PATHS, topic, &[], &text)
    }

    /// One operation of a JSON patch, whose `path` says where in the object its `value` belongs.
    fn operation(&self, operation: Json<'_>) -> String {
        let mut paths = operation.members().filter(|(name, _)| name == "path");
        let pointer = paths.next().and_then(|(_, path)| path.as_str()).filter(|_| paths.next().is_none());
        let Some(keys) = pointer.and_then(|pointer| keys_of(&pointer)) else { return self.whole(operation) };
        with_members(operation, |name, value| match name {
            "op" | "path" | "from" => None,
            "value" => Some(self.redactor.redact_part(&OBJECT_PATHS, self.topic(value), &keys, value.text())),
            _ => Some(self.whole(value)),
        })
    }

    /// For what has no known shape.
    fn whole(&self, value: Json<'_>) -> String {
        self.redactor.redact_part(&*EVERYTHING, "", &[], value.text())
    }

    /// Only Secrets have paths of their own.
    fn topic(&self, object: Json<'_>) -> &'static str {
        let is_secret = kind_of(object).is_some_and(|kind| kind.trim_end_matches("List").eq_ignore_ascii_case(SECRET));
        if self.is_of_secrets || is_secret { SECRET } else { "" }
    }
}

/// The keys in a JSON pointer. Returns `None` if it is none, or leads deeper than a payload can be.
fn keys_of(pointer: &str) -> Option<Vec<String>> {
    let mut parts = pointer.split('/');
    parts.next().filter(|before| before.is_empty())?;
    let keys = parts.by_ref().take(limits::PAYLOAD_DEPTH).map(|key| key.replace("~1", "/").replace("~0", "~"));
    Some(keys.collect()).filter(|_| parts.next().is_none())
}

/// `fieldsV1` is often half of an object.
fn without_field_lists(metadata: Json<'_>) -> String {
    let entry = |entry: Json<'_>| match entry.get("fieldsV1") {
        Some(_) => encoded::object_text(entry.members().filter(|it| it.0 != "fieldsV1").map(|it| (it.0, it.1.text()))),
        None => entry.text().to_owned(),
    };
    with_members(metadata, |name, value| {
        (name == "managedFields" && value.kind() == Kind::Array).then(|| with_elements(value, entry))
    })
}

/// The object with the values that `replace` gives. Any other value comes back as it is.
fn with_members(object: Json<'_>, replace: impl Fn(&str, Json<'_>) -> Option<String>) -> String {
    if object.kind() != Kind::Object {
        return object.text().to_owned();
    }
    let members = Vec::from_iter(object.members().map(|(name, value)| {
        let text = replace(&name, value).map_or(Cow::Borrowed(value.text()), Cow::Owned);
        (name, text)
    }));
    encoded::object_text(members.iter().map(|(name, text)| (name, &**text)))
}

fn with_elements(array: Json<'_>, replace: impl Fn(Json<'_>) -> String) -> String {
    format!("[{}]", Vec::from_iter(array.elements().map(replace)).join(","))
}
