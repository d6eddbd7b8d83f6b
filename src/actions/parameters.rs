//! The shapes that Kanister gives the parameters of templates. They hold Secrets' values, so none has a `Debug`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::Value;

use super::kanister::action_set::Output;
use crate::api::resource::Resource;
use crate::api::resource::id::SECRET;
use crate::archive::profile::{CredentialType, Store};
use crate::template;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ArtifactIn {
    pub key_value: BTreeMap<String, String>,
    pub kopia_snapshot: String,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct References {
    pub secrets: BTreeMap<String, Data>,
    pub config_maps: BTreeMap<String, Data>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PhaseIn {
    #[serde(flatten)]
    pub references: References,
    pub output: Output,
}

/// A Secret or a ConfigMap.
#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Data {
    pub name: String,
    pub namespace: String,
    pub r#type: String,
    pub data: BTreeMap<String, String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ProfileIn {
    pub location: LocationIn,
    pub credential: CredentialIn,
    #[serde(rename = "SkipSSLVerify")]
    pub skip_ssl_verify: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct LocationIn {
    pub r#type: Store,
    pub bucket: String,
    pub endpoint: String,
    pub prefix: String,
    pub region: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CredentialIn {
    pub r#type: Option<CredentialType>,
    pub key_pair: Option<KeyPairIn>,
    pub secret: Option<Data>,
}

#[derive(Serialize)]
pub struct KeyPairIn {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "Secret")]
    pub secret: String,
}

impl References {
    pub fn insert(&mut self, kind: &str, name: &str, data: Data) {
        if kind == SECRET { &mut self.secrets } else { &mut self.config_maps }.insert(name.to_owned(), data);
    }
}

impl Data {
    fn new(
        ObjectMeta { name, namespace, .. }: ObjectMeta,
        r#type: Option<String>,
        data: BTreeMap<String, String>,
    ) -> Self {
        let [name, namespace, r#type] = [name, namespace, r#type].map(Option::unwrap_or_default);
        Self { name, namespace, r#type, data }
    }
}

impl From<&Resource> for Data {
    fn from(resource: &Resource) -> Self {
        let keys = resource.fields.get("data").and_then(Value::as_object).into_iter().flat_map(|data| data.keys());
        let data = keys.filter_map(|key| Some((key.clone(), text(&resource.data(key)?)))).collect();
        let (id, r#type) = (resource.id(), resource.fields.get("type").and_then(Value::as_str).unwrap_or_default());
        Self { name: id.name().to_owned(), namespace: id.namespace().to_owned(), r#type: r#type.to_owned(), data }
    }
}

impl From<Secret> for Data {
    fn from(Secret { metadata, type_, data, .. }: Secret) -> Self {
        Self::new(metadata, type_, data.into_iter().flatten().map(|(key, bytes)| (key, text(&bytes.0))).collect())
    }
}

impl From<ConfigMap> for Data {
    fn from(ConfigMap { metadata, data, .. }: ConfigMap) -> Self {
        Self::new(metadata, None, data.unwrap_or_default())
    }
}

fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).unwrap_or(template::NOT_TEXT).to_owned()
}
