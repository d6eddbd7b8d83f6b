//! Turns a manifest into a [`Resource`]. An error names the field, and never quotes a Secret's value.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::id::{ResourceId, parse_name, parse_name_of};
use super::{COPYING_ANNOTATIONS, Resource};
use crate::error::{Error, Result, excerpt};
use crate::event::limits::RESOURCE_DEPTH;
use crate::event::notices::RESOURCE;
use crate::event::pattern::fits;

type Fields = Map<String, Value>;

const SECRET_KEY_BYTES: usize = 253;
const GENERATED_DIGITS: usize = 10;

/// Whether it only holds other manifests. A resource of a kind such as AllowList has a name, and other items.
pub fn is_list(manifest: &Value) -> bool {
    let holds_manifests = || manifest["items"].as_array().into_iter().flatten().any(|it| it["metadata"].is_object());
    match manifest["kind"].as_str().and_then(|kind| kind.strip_suffix("List")) {
        Some(of) => of.is_empty() || manifest["metadata"]["name"].is_null() || holds_manifests(),
        None => false,
    }
}

impl Resource {
    /// `namespace` holds unless the manifest names one. Nulls stay, since it may be a patch.
    pub(crate) fn from_manifest(manifest: Value, namespace: &str) -> Result<Self> {
        if depth(&manifest) > RESOURCE_DEPTH {
            return Err(Error::invalid(format!("nesting is deeper than the limit of {RESOURCE_DEPTH} levels")));
        }
        // The Secrets among its items would be stored in clear.
        if is_list(&manifest) {
            return Err(Error::invalid("kind: a list is no resource: apply its items"));
        }
        let Value::Object(mut fields) = manifest else {
            return Err(Error::invalid("must be an object with apiVersion, kind and metadata"));
        };
        let api_version = required(&mut fields, "apiVersion")?;
        if api_version.split('/').count() > 2 || api_version.split('/').any(|part| parse_name(part).is_err()) {
            return Err(Error::invalid(format!("apiVersion: must be as v1 or apps/v1, not {}", excerpt(&api_version))));
        }
        let kind = required(&mut fields, "kind")?;
        if kind == RESOURCE {
            return Err(Error::invalid(format!("kind: {RESOURCE} stands for all kinds, and cannot be one")));
        }
        let Some(Value::Object(mut metadata)) = fields.remove("metadata") else {
            return Err(Error::invalid("metadata: must be an object with a name"));
        };
        let (namespace, name, version) =
            read_metadata(&mut metadata, &kind, namespace).map_err(|it| it.inside("metadata"))?;
        let id = ResourceId::new(&kind, &namespace, &name)?;
        if id.is_secret() {
            read_secret(&mut fields)?;
            if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
                annotations.retain(|name, _| !COPYING_ANNOTATIONS.iter().any(|pattern| fits(pattern, name)));
            }
        }
        Ok(Self { id, api_version, version, metadata, fields })
    }
}

fn read_metadata(metadata: &mut Fields, kind: &str, namespace: &str) -> Result<(String, String, Option<String>)> {
    metadata.remove("managedFields");
    texts(metadata, "labels")?;
    texts(metadata, "annotations")?;
    let name = match (text(metadata, "name")?, metadata.get("generateName").and_then(Value::as_str)) {
        (None, Some(prefix)) if !prefix.is_empty() => generate_name(prefix).map_err(|it| it.about("generateName"))?,
        (name, _) => {
            parse_name_of(kind, &name.ok_or_else(|| missing(metadata, "name"))?).map_err(|it| it.about("name"))?
        }
    };
    let namespace = parse_name(text(metadata, "namespace")?.as_deref().unwrap_or(namespace));
    Ok((namespace.map_err(|error| error.about("namespace"))?, name, text(metadata, "resourceVersion")?))
}

/// The name is chosen when the manifest is read, so that a request which is sent twice makes one resource.
fn generate_name(prefix: &str) -> Result<String> {
    let random = &uuid::Uuid::new_v4().simple().to_string()[..GENERATED_DIGITS];
    parse_name(&format!("{prefix}{random}"))
}

/// Leaves the values in `data` alone, as plain base64.
fn read_secret(fields: &mut Fields) -> Result<()> {
    // A misspelt `stringData` would be stored in clear.
    if let Some(odd) = fields.keys().find(|name| !["data", "stringData", "type", "immutable"].contains(&name.as_str()))
    {
        return Err(Error::invalid(format!(
            "{}: a Secret has only data, stringData, type and immutable",
            excerpt(odd)
        )));
    }
    if fields.get("type").is_some_and(|it| !it.is_string() && !it.is_null()) {
        return Err(Error::invalid("type: must be a string"));
    }
    if fields.get("immutable").is_some_and(|it| !it.is_boolean() && !it.is_null()) {
        return Err(Error::invalid("immutable: must be true or false"));
    }
    let mut values = Fields::new();
    for field in ["data", "stringData"] {
        for (key, value) in texts(fields, field)?.into_iter().flatten() {
            let is_plain = key.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c));
            if !is_plain || !(1..=SECRET_KEY_BYTES).contains(&key.len()) {
                let rule = format!("a key must be 1 to {SECRET_KEY_BYTES} letters, digits, '-', '.' and '_'");
                return Err(Error::invalid(rule).about(field));
            }
            // To YAML, a password that starts with `#` or `&` is null, and so is a variable that was not set.
            if value.is_null() && field == "stringData" {
                return Err(Error::invalid(format!(
                    "stringData.{key}: has no value: put it in quotes, or to remove it give null under data"
                )));
            }
            let bytes = value.as_str().map(|text| match field {
                "data" => BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")),
                _ => Ok(text.into()),
            });
            let not_base64 = |_| Error::invalid(format!("data.{key}: must be base64; text goes under stringData"));
            values.insert(
                key.clone(),
                bytes.transpose().map_err(not_base64)?.map(|it| BASE64_STANDARD.encode(it)).into(),
            );
        }
    }
    fields.remove("stringData");
    if !values.is_empty() {
        fields.insert("data".to_owned(), values.into());
    }
    Ok(())
}

/// Takes a string out. An empty one is none.
fn text(fields: &mut Fields, name: &str) -> Result<Option<String>> {
    match fields.remove(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text).filter(|text| !text.is_empty())),
        Some(_) => Err(Error::invalid(format!("{name}: must be a string: put it in quotes"))),
    }
}

fn required(fields: &mut Fields, name: &str) -> Result<String> {
    text(fields, name)?.ok_or_else(|| missing(fields, name))
}

fn missing(fields: &Fields, name: &str) -> Error {
    let other_case = fields.keys().find(|key| key.eq_ignore_ascii_case(name));
    let hint = other_case.map(|key| format!(", and {key} does not count: the case of letters matters"));
    Error::invalid(format!("{name}: is required{}", hint.unwrap_or_default()))
}

/// An object of strings, if there is one.
fn texts<'a>(fields: &'a Fields, name: &str) -> Result<Option<&'a Fields>> {
    match fields.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::Object(map)) => match map.iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
            Some((key, _)) => {
                Err(Error::invalid(format!("{name}[{}]: must be a string: put it in quotes", excerpt(key))))
            }
            None => Ok(Some(map)),
        },
        Some(_) => Err(Error::invalid(format!("{name}: must be an object of strings"))),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(values) => 1 + values.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(patch: Value) -> Result<Resource> {
        let mut manifest = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}});
        json_patch::merge(&mut manifest, &patch);
        manifest.try_into()
    }

    #[test]
    fn errors_name_the_field_and_no_value() {
        for (patch, start) in [
            (json!({"apiVersion": null}), "apiVersion: is required"),
            (json!({"apiVersion": "a/b/c"}), "apiVersion: must be as v1"),
            (json!({"kind": "secret"}), "kind: secret is too close"),
            (json!({"kind": "My Secret"}), "kind: must be at most 63"),
            (json!({"kind": "Resource"}), "kind: Resource stands for all kinds"),
            (json!({"kind": "List"}), "kind: a list is no resource"),
            (json!({"kind": "SecretList", "items": [{"metadata": {}}]}), "kind: a list is no resource"),
            (json!({"metadata": {"name": "../a"}}), "metadata.name: must be at most 253"),
            (json!({"metadata": {"namespace": "*"}}), "metadata.namespace: must be at most 253"),
            (json!({"metadata": {"resourceVersion": 7}}), "metadata.resourceVersion: must be a string"),
            (json!({"metadata": {"labels": {"v": 1.0}}}), "metadata.labels[\"v\"]: must be a string"),
            (json!({"stringdata": {"k": "hunter2"}}), "\"stringdata\": a Secret has only"),
            (json!({"stringData": "hunter2"}), "stringData: must be an object"),
            (json!({"stringData": {"k=hunter2": ""}}), "stringData: a key must be"),
            (json!({"data": {"k": "hunter2"}}), "data.k: must be base64"),
        ] {
            let error = secret(patch).unwrap_err().to_string();
            assert!(error.starts_with(start) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_secrets_values_are_only_in_data() {
        let copy = json!({COPYING_ANNOTATIONS[0]: "hunter2", "kept": "x"});
        let patch =
            json!({"metadata": {"annotations": copy}, "data": {"a": "YQ\n==", "b": "YQ=="}, "stringData": {"b": "b"}});
        assert_eq!(
            secret(patch).unwrap().to_json(),
            r#"{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a","namespace":"default","annotations":{"kept":"x"}},"data":{"a":"YQ==","b":"Yg=="}}"#
        );
    }
}
