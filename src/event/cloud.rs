//! CloudEvents 1.0 as frames. The payload is the whole CloudEvent in its JSON format, so no attribute is lost.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::frame::{CLOUD_EVENT_KEY_PREFIX, Frame};
use super::hash::{Hash, Hasher};
use super::{Event, limits, time};
use crate::error::{Error, Result, excerpt};
use crate::json::payload::Payload;
use crate::json::{Json, Kind};

const VERSION: &str = "1.0";
/// The extension that a Sink writes an event's namespace to.
const NAMESPACE: &str = "annalsnamespace";

/// Reads a CloudEvent in the JSON format.
pub fn frame(envelope: Payload) -> Result<Frame> {
    let json = envelope.json();
    let required =
        |name| attribute(json, name)?.ok_or_else(|| Error::invalid("is required in a CloudEvent").about(name));
    let version = required("specversion")?;
    if version != VERSION {
        return Err(Error::invalid(format!("specversion: must be {VERSION}, not {}", excerpt(&version))));
    }
    let (id, source, kind) = (required("id")?, required("source")?, required("type")?);
    // As in `com.example.payment.declined`, and as a Sink writes it.
    let (topic, kind) =
        kind.rsplit_once('.').filter(|(topic, kind)| !topic.is_empty() && !kind.is_empty()).unwrap_or((&kind, ""));
    let time =
        attribute(json, "time")?.map(|text| time::parse(&text).map_err(|error| error.about("time"))).transpose()?;
    let event = Event::new(topic, kind, attribute(json, "subject")?.unwrap_or_default());
    let event = event.with_namespace(attribute(json, NAMESPACE)?.unwrap_or_default());

    let mut identity = Hasher::after(Hash::default());
    identity.field(&source).field(&id);
    let dedupe_key = Some(format!("{CLOUD_EVENT_KEY_PREFIX}{}", hex::encode(&identity.finish().as_bytes()[..16])));
    Ok(Frame { time, dedupe_key, ..Frame::from(event.with_filter_keys([source]).with_payload(envelope)) })
}

/// Returns `None` if it is absent, null or empty.
fn attribute(envelope: Json<'_>, name: &str) -> Result<Option<String>> {
    let Some(value) = envelope.get(name).filter(|value| value.kind() != Kind::Null) else { return Ok(None) };
    let text: String =
        serde_json::from_str(value.text()).map_err(|_| Error::invalid("must be a string").about(name))?;
    limits::check_name(&text).map_err(|error| error.about(name))?;
    Ok(Some(text).filter(|text| !text.is_empty()))
}

/// Reads a CloudEvent in the binary mode, whose attributes came apart from its data.
pub fn from_binary(attributes: BTreeMap<String, String>, content_type: Option<&str>, data: &[u8]) -> Result<Frame> {
    if let Some(name) = attributes.keys().find(|name| ["data", "data_base64"].contains(&name.as_str())) {
        return Err(Error::invalid(format!("ce-{name}: is no attribute, since the body is the data")));
    }
    let mut members = BTreeMap::from_iter(attributes.iter().map(|(name, value)| (&**name, Payload::text(value))));
    members.extend(content_type.map(|text| ("datacontenttype", Payload::text(text))));
    let media_type = content_type.map(media_type);
    let text = str::from_utf8(data);
    let as_json =
        || text.map_err(|_| Error::invalid("it is not UTF-8"))?.trim_start_matches('\u{feff}').parse::<Payload>();
    let data = match media_type.as_deref() {
        _ if data.is_empty() => None,
        Some(kind) if kind.ends_with("/json") || kind.ends_with("+json") => {
            Some(("data", as_json().map_err(|error| error.about(format_args!("the body is not {kind}")))?))
        }
        // SDKs send JSON without a type, and curl calls everything a form.
        None | Some("application/x-www-form-urlencoded") if let Ok(json) = as_json() => Some(("data", json)),
        kind if let Ok(text) = text
            && kind.is_none_or(|kind| kind.starts_with("text/") || kind.ends_with("xml")) =>
        {
            Some(("data", Payload::text(text)))
        }
        _ => Some(("data_base64", Payload::text(&STANDARD.encode(data)))),
    };
    members.extend(data);
    frame(Payload::new(&members)?)
}

/// A `Content-Type` without its parameters.
pub fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
