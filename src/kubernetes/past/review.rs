//! What a caller may do, and Kubernetes's way to ask that. k9s shows nothing that it has not been allowed.

use serde::{Deserialize, Serialize};

use super::resources::{NAMESPACE, Resource};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::history::as_of::AsOf;
use crate::kubernetes::family;

pub const GROUP: &str = "authorization.k8s.io";
/// All that can be done with a recording.
pub const VERBS: [&str; 3] = ["get", "list", "watch"];
const PROTOBUF_MARK: &[u8] = b"k8s\0";

/// What Kubernetes wraps an object in protobuf in.
#[derive(prost::Message)]
struct Envelope {
    #[prost(message, tag = "2")]
    object: Option<Review>,
}

#[derive(Deserialize, prost::Message)]
#[serde(default)]
struct Review {
    #[prost(message, tag = "2")]
    spec: Option<Spec>,
}

#[derive(Deserialize, prost::Message)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, tag = "1")]
    resource_attributes: Option<Attributes>,
}

#[derive(Deserialize, prost::Message)]
#[serde(default)]
struct Attributes {
    #[prost(string, tag = "1")]
    namespace: String,
    #[prost(string, tag = "2")]
    verb: String,
    #[prost(string, tag = "3")]
    group: String,
    #[prost(string, tag = "5")]
    resource: String,
    #[prost(string, tag = "6")]
    subresource: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reviewed {
    api_version: String,
    kind: &'static str,
    status: Verdict,
}

#[derive(Serialize)]
struct Verdict {
    allowed: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
}

/// Answers a SelfSubjectAccessReview in JSON or in protobuf.
pub async fn answer(as_of: &AsOf, body: &[u8]) -> Result<Reviewed> {
    let review = match body.strip_prefix(PROTOBUF_MARK) {
        Some(envelope) => <Envelope as prost::Message>::decode(envelope).ok().and_then(|it| it.object),
        None => serde_json::from_slice(body).ok(),
    };
    let Review { spec } = review.ok_or_else(|| Error::invalid("the body is no SelfSubjectAccessReview"))?;
    let Attributes { namespace, verb, group, resource, subresource } =
        spec.and_then(|spec| spec.resource_attributes).unwrap_or_default();
    let kind = Resource::in_group(as_of, &group, &resource).await?.map_or(resource, |found| found.kind);
    let verdict = match VERBS.contains(&&*verb) && subresource.is_empty() {
        true if kind == NAMESPACE => Ok(()),
        true => require_reader(as_of, &kind, Some(&*namespace).filter(|name| !name.is_empty())),
        false => Err(Error::invalid("this is a recording, of which only the objects can be read")),
    };
    let status =
        Verdict { allowed: verdict.is_ok(), reason: verdict.err().map(|it| it.to_string()).unwrap_or_default() };
    Ok(Reviewed { api_version: format!("{GROUP}/v1"), kind: "SelfSubjectAccessReview", status })
}

/// Refuses a caller who may not read such objects in this namespace, or without one, in any.
pub fn require_reader(as_of: &AsOf, kind: &str, namespace: Option<&str>) -> Result<()> {
    let rights = &as_of.asker.rights;
    let place = match namespace {
        None => return rights.require_kind(kind, None),
        Some(name) if rights.may_read_object(family::NAME, &as_of.source.name, kind, name) => return Ok(()),
        Some("") => "which has no namespace".to_owned(),
        Some(name) => format!("in the namespace {}", excerpt(name)),
    };
    Err(Error::new(ErrorKind::Forbidden, format!("the token may not read the kind {} {place}", excerpt(kind))))
}
