//! Writes objects as a client has asked for them: whole, or as the rows of a Table. A list is written in parts.

use std::borrow::Cow;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::resources::{CORE, Resource};
use super::table;
use crate::api::problem::Problem;
use crate::json::{Json, encoded};
use crate::kubernetes::EVENT;

const META_VERSION: &str = "meta.k8s.io/v1";

/// The fields of an Event of the group `events.k8s.io`, and their names in the core group.
const EVENT_FIELDS: [[&str; 2]; 7] = [
    ["regarding", "involvedObject"],
    ["note", "message"],
    ["reportingController", "reportingComponent"],
    ["deprecatedSource", "source"],
    ["deprecatedCount", "count"],
    ["deprecatedFirstTimestamp", "firstTimestamp"],
    ["deprecatedLastTimestamp", "lastTimestamp"],
];

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Objects,
    /// Each row has the object's metadata.
    Table,
    /// Each row has the whole object, as kubectl needs it for sorting.
    TableWithObjects,
}

#[derive(Clone)]
pub struct Output {
    pub resource: Resource,
    pub form: Form,
}

/// The `metadata` of a list.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListMetadata {
    pub resource_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#continue: Option<String>,
}

/// An error, as Kubernetes writes it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    api_version: &'static str,
    kind: &'static str,
    status: &'static str,
    reason: &'static str,
    code: u16,
    message: String,
}

impl Output {
    /// What stands before a list's items, which have commas between them.
    pub fn list_start(&self) -> String {
        let Resource { api_version, kind, .. } = &self.resource;
        match self.form {
            Form::Objects => {
                format!(
                    r#"{{"apiVersion":{},"kind":{},"items":["#,
                    to_json(api_version),
                    to_json(&format!("{kind}List"))
                )
            }
            _ => format!(
                r#"{{"apiVersion":"{META_VERSION}","kind":"Table","columnDefinitions":{},"rows":["#,
                to_json(&table::headings(&self.resource))
            ),
        }
    }

    /// The metadata comes last, since only then is it known whether the list goes on.
    pub fn list_end(&self, metadata: &ListMetadata) -> String {
        format!(r#"],"metadata":{}}}"#, to_json(metadata))
    }

    /// One item of a list. Ages are counted up to `now`.
    pub fn item(&self, object: Json<'_>, now: DateTime<Utc>) -> String {
        let whole = self.in_version(object, &self.resource.api_version);
        if self.form == Form::Objects {
            return whole.into_owned();
        }
        let core = self.in_version(object, CORE);
        let object = serde_json::from_str(&core).map_or(object, Json::new);
        let cells = to_json(&table::cells(&self.resource, object, now));
        if self.form == Form::TableWithObjects {
            return format!(r#"{{"cells":{cells},"object":{whole}}}"#);
        }
        let metadata = object.get("metadata").map_or("{}", Json::text);
        let partial = format!(r#""apiVersion":"{META_VERSION}","kind":"PartialObjectMetadata","metadata":{metadata}"#);
        format!(r#"{{"cells":{cells},"object":{{{partial}}}}}"#)
    }

    /// An object by itself, or a Table of one row.
    pub fn one(&self, object: Json<'_>, now: DateTime<Utc>) -> String {
        let item = self.item(object, now);
        if self.form == Form::Objects {
            return item;
        }
        let resource_version = object.at("metadata.resourceVersion").and_then(Json::as_str).unwrap_or_default().into();
        [self.list_start(), item, self.list_end(&ListMetadata { resource_version, r#continue: None })].concat()
    }

    /// Events are in two groups. This gives one in either, whichever it was recorded in, and any other object as it is.
    fn in_version<'a>(&self, object: Json<'a>, api_version: &str) -> Cow<'a, str> {
        let [from, to] = if api_version == CORE { [0, 1] } else { [1, 0] };
        if !self.resource.is(EVENT) || object.get(EVENT_FIELDS[0][from]).is_none() {
            return object.text().into();
        }
        let api_version = to_json(&api_version);
        let members = object.members().map(|(name, value)| match EVENT_FIELDS.iter().find(|it| it[from] == name) {
            Some(names) => (names[to].into(), value.text()),
            None if name == "apiVersion" => (name, api_version.as_str()),
            None => (name, value.text()),
        });
        encoded::object_text(members).into()
    }
}

pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("only string keys")
}

impl From<Problem> for Status {
    fn from(Problem { status: code, detail: message, .. }: Problem) -> Self {
        let reason = match code {
            400 => "BadRequest",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "InternalError",
        };
        Self { api_version: "v1", kind: "Status", status: "Failure", reason, code, message }
    }
}
