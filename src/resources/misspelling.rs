//! Refuses a kind that is almost a built-in one. It would be stored as any other kind is: nothing would act on it, and
//! a Secret's values would be in clear.
//!
//! Only writes are checked, so what an earlier release stored under such a kind can be read and deleted.

use serde_json::Value;

use super::Kind;
use super::kind::is_own_group;
use crate::api::resource::Resource;
use crate::api::resource::id::{CONFIG_MAP, SECRET, is_capitalized, is_form_of};
use crate::error::{Error, Result};

pub fn check(resource: &Resource) -> Result<()> {
    let kind = resource.id().kind();
    // In another API group, even the exact name of one of these is a plain resource. A Secret is one in any group.
    let is_our_group = resource.group().is_empty() || is_own_group(resource.group());
    let others = Kind::ALL.map(Kind::as_str).into_iter().chain([CONFIG_MAP, super::set::KIND]);
    let mut built_in = others.filter(|_| is_our_group).chain([SECRET]);
    if let Some(meant) = built_in.find(|meant| kind != *meant && is_form_of(kind, meant)) {
        return Err(Error::invalid(format!("kind: {kind} is too close to the built-in kind {meant}: write {meant}")));
    }
    // Only a custom resource's kind may be spelt freely. Else `deployment` would be stored beside `Deployment`.
    if !is_capitalized(kind) && (is_our_group || is_kubernetes_group(resource.group())) {
        let version = resource.api_version();
        return Err(Error::invalid(format!(
            "kind: in {version}, must be letters and digits that start with a capital"
        )));
    }
    if is_our_group && resource.fields.contains_key("stringData") {
        return Err(Error::invalid(format!(
            "kind: only a {SECRET} has stringData, and {kind} would store it in clear"
        )));
    }
    let misplaced = ["data", "stringData"].into_iter().find(|field| resource.metadata.contains_key(*field));
    if let Some(field) = misplaced.filter(|_| kind == SECRET) {
        return Err(Error::invalid(format!("metadata.{field}: would be stored in clear: it belongs beside metadata")));
    }
    let is_secret = |item: &Value| item["kind"].as_str().is_some_and(|kind| is_form_of(kind, SECRET));
    let mut items = resource.fields.get("items").and_then(Value::as_array).into_iter().flatten();
    let holds_values = |item: &Value| is_secret(item) && (item["data"].is_object() || item["stringData"].is_object());
    let is_list = ["SecretList", "SecretsList"].iter().any(|list| is_form_of(kind, list)) && items.clone().count() > 0;
    if is_list || items.any(holds_values) {
        return Err(Error::invalid(format!(
            "kind: {kind} would store the Secrets among its items in clear: apply those"
        )));
    }
    Ok(())
}

/// Whether Kubernetes itself defines the kinds of this API group. That of a custom resource has a dot.
pub fn is_kubernetes_group(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}
