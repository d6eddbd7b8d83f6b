//! Makes a frame of one audit Event. The webhook and `import` give the same for the same.

use std::borrow::Cow;

use super::request::Request;
use super::{BODIES, TOPIC, redact};
use crate::error::{Error, Result};
use crate::event::frame::{Frame, VERSION_KEY_PREFIX};
use crate::event::hash::{Hash, Hasher};
use crate::event::limits::MIB;
use crate::event::{Event, time};
use crate::json::payload::Payload;
use crate::json::{Json, encoded};
use crate::secrets::Redactor;
use crate::views::key_part;

/// Room for two copies of the largest object that etcd takes by default.
const EVENT_BYTES: usize = 4 * MIB;
/// The items of a webhook's list have no type.
const TYPE: [(&str, &str); 2] = [("kind", r#""Event""#), ("apiVersion", r#""audit.k8s.io/v1""#)];
/// The mark that the API server puts on the events which it truncates.
const TRUNCATED: &str = r#"{"audit.k8s.io/truncated":"true"}"#;

/// An audit Event that can be stored. It is not yet redacted.
pub struct Entry {
    pub payload: Payload,
    request: Request,
}

impl Entry {
    /// An Event that is too large or too deep is truncated. `event` may have any depth.
    pub fn read(event: Json<'_>) -> Result<Self> {
        let whole = (event.text().len() <= EVENT_BYTES).then(|| typed(event).parse().ok()).flatten();
        let payload: Payload = whole.map_or_else(|| truncated(event), Ok)?;
        // Of what is no object, only the type would be left.
        let request = Request::read(if event.members().next().is_some() { payload.json() } else { event })?;
        Ok(Self { payload, request })
    }

    pub fn into_frame(self, redactor: &Redactor) -> Result<Frame> {
        let Request { audit_id, stage, verb, user, impersonated_user, object_ref, received_at, .. } = &self.request;
        let users = [Some(user), impersonated_user.as_ref()].into_iter().flatten().map(|it| &it.username);
        let keys = [&object_ref.name].into_iter().chain(users).filter(|key| !key.is_empty());
        let event = Event::new(TOPIC, key_part(verb), "").with_namespace(key_part(&object_ref.namespace));
        let event = event.with_filter_keys(keys.map(|key| key_part(key))).with_payload(self.payload);
        let mut event = redact::event(redactor, event, &self.request)?;
        // A marker can be far longer than its secret.
        if event.payload.as_str().len() > EVENT_BYTES {
            event.payload = truncated(event.payload.json())?;
        }
        // A client can choose the ID of its request, but not the time.
        let mut identity = Hasher::after(Hash::default());
        identity.field(audit_id).field(stage).field(time::format(*received_at));
        let dedupe_key = Some(dedupe_key(identity.finish()));
        Ok(Frame { dedupe_key, ..Frame::from(event).with_time(self.request.time) })
    }
}

/// Whatever comes under such a key again is a repeat, also if it is at another level or was redacted by other paths.
pub(super) fn dedupe_key(identity: Hash) -> String {
    format!("{VERSION_KEY_PREFIX}{}", hex::encode(&identity.as_bytes()[..16]))
}

fn typed(event: Json<'_>) -> String {
    let lacking = TYPE.into_iter().filter(|(name, _)| event.get(name).is_none()).map(|(name, it)| (name.into(), it));
    encoded::object_text(lacking.chain(event.members().map(|(name, value)| (name, value.text()))))
}

/// The Event without its annotations. Of its bodies there stays only what says which version was written.
fn truncated(event: Json<'_>) -> Result<Payload> {
    let only = |object: Json<'_>, names: &[&str]| {
        encoded::object_text(names.iter().filter_map(|name| Some((name, object.get(name)?.text()))))
    };
    let mut members = Vec::from_iter(TYPE.map(|(name, value)| (Cow::from(name), Cow::from(value))));
    let is_replaced = |name: &str| name == "annotations" || TYPE.iter().any(|(own, _)| *own == name);
    let kept = event.members().filter(|(name, _)| !is_replaced(name) && !BODIES.contains(&&**name));
    members.extend(kept.map(|(name, value)| (name, value.text().into())));
    if let Some(options) = event.get("requestObject").filter(|it| it.get("dryRun").is_some()) {
        members.push(("requestObject".into(), only(options, &["dryRun"]).into()));
    }
    if let Some(metadata) = event.get("responseObject").and_then(|it| it.get("metadata")) {
        let metadata = only(metadata, &["name", "namespace", "uid", "resourceVersion"]);
        members.push(("responseObject".into(), encoded::object_text([("metadata", &*metadata)]).into()));
    }
    members.push(("annotations".into(), TRUNCATED.into()));
    let text = encoded::object_text(members.iter().map(|(name, value)| (name, &**value)));
    if text.len() > EVENT_BYTES {
        let limit = EVENT_BYTES / MIB;
        return Err(Error::too_large(format!("the audit event is past the limit of {limit} MiB without its bodies")));
    }
    text.parse()
}
