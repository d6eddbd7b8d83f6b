//! The fields of an audit Event, apart from its bodies.

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::BODIES;
use crate::error::{Error, Result};
use crate::event::time;
use crate::json::{self, Json, Kind, encoded};

/// One stage of one request to the API server. What the Event lacks is empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    #[serde(rename = "auditID")]
    pub audit_id: String,
    pub stage: String,
    pub level: String,
    #[serde(rename = "requestURI")]
    pub request_uri: String,
    pub verb: String,
    pub user: User,
    pub impersonated_user: Option<User>,
    #[serde(rename = "sourceIPs")]
    pub source_ips: Vec<String>,
    pub user_agent: String,
    /// If it has no name, as after `generateName`, it gets the response's.
    pub object_ref: ObjectReference,
    pub response_status: ResponseStatus,
    #[serde(skip)]
    pub is_dry_run: bool,
    #[serde(skip)]
    pub received_at: DateTime<Utc>,
    /// When the request reached this stage.
    #[serde(skip)]
    pub time: DateTime<Utc>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub groups: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectReference {
    pub api_group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResponseStatus {
    pub code: Option<i32>,
}

impl Request {
    /// Refuses an Event without the three fields that tell it from all others.
    pub fn read(event: Json<'_>) -> Result<Self> {
        if event.kind() != Kind::Object {
            return Err(Error::invalid("an audit event must be a JSON object"));
        }
        let members = event.members().filter(|(name, _)| !BODIES.contains(&&**name));
        let fields = json::without_null_members(&encoded::object_text(members.map(|(name, it)| (name, it.text()))));
        // The cause would quote the value, which has not been redacted.
        let mut request: Self = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&fields))
            .map_err(|error| Error::invalid("has the wrong type, or repeats a field").about(error.path()))?;
        for (field, text) in [("auditID", &request.audit_id), ("stage", &request.stage)] {
            if text.is_empty() {
                return Err(Error::invalid("is required").about(field));
            }
        }
        let time = |field| {
            let text = event.get(field).and_then(Json::as_str).ok_or_else(|| Error::invalid("is required"));
            text.and_then(|text| time::parse(&text)).map_err(|error| error.about(field))
        };
        request.received_at = time("requestReceivedTimestamp")?;
        request.time = time("stageTimestamp").unwrap_or(request.received_at);

        let name = || event.get("responseObject")?.get("metadata")?.get("name")?.as_str();
        if request.object_ref.name.is_empty() {
            request.object_ref.name = name().unwrap_or_default().into_owned();
        }
        // A deletion has its options in the body.
        let in_body = || event.get("requestObject")?.get("dryRun")?.elements().next();
        let query = request.request_uri.split_once('?').map_or("", |(_, query)| query);
        request.is_dry_run = url::form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == "dryRun")
            || request.verb.starts_with("delete") && in_body().is_some();
        Ok(request)
    }
}
