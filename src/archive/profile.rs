//! Kanister's Profile: where files go, and with which credentials.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::api::resource::Resource;
use crate::api::resource::id::{ResourceId, SECRET};
use crate::error::{Error, Result};
use crate::resources::{Kind, KindRules, Reference};

pub const PROFILE: KindRules = KindRules {
    secret: Some(secret_of),
    ..KindRules::new(Kind::Profile, |it| Kind::Profile.read::<Profile>(it)?.check())
};

/// Returns the Secret that a Profile names.
pub fn secret_of(profile: &Resource) -> Option<ResourceId> {
    Kind::Profile.read::<Profile>(profile).ok()?.secret()?.id(SECRET, profile.id().namespace()).ok()
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub location: Place,
    pub credential: Option<Credential>,
    #[serde(default, rename = "skipSSLVerify")]
    pub skip_ssl_verify: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub r#type: Store,
    /// Azure's container, or a folder in the server's `--file-root`.
    #[serde(default)]
    pub bucket: String,
    #[serde(default)]
    pub endpoint: String,
    #[serde(default)]
    pub prefix: String,
    #[serde(default)]
    pub region: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Store {
    S3Compliant,
    Gcs,
    Azure,
    File,
    Kopia,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Credential {
    pub r#type: CredentialType,
    pub key_pair: Option<KeyPair>,
    pub secret: Option<Reference>,
    #[expect(dead_code, reason = "it is read so that the error can be about Kopia")]
    kopia_server_secret: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CredentialType {
    KeyPair,
    Secret,
    /// Those of the machine or the Pod that the server runs on.
    Instance,
    Kopia,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KeyPair {
    pub id_field: String,
    pub secret_field: String,
    pub secret: Reference,
}

impl Profile {
    pub fn check(&self) -> Result<()> {
        let (Place { r#type: store, bucket, endpoint, .. }, credential) = (&self.location, self.credential.as_ref());
        let fault = match (store, credential.map(|it| it.r#type)) {
            (Store::Kopia, _) | (_, Some(CredentialType::Kopia)) => {
                "kopia is not supported, as in Kanister's own Profiles: use s3Compliant, gcs, azure or file"
            }
            (Store::File, None) if endpoint.is_empty() => return Ok(()),
            (Store::File, _) => "a location of the type file takes no endpoint and no credential",
            _ if bucket.is_empty() => "location.bucket: is required",
            _ if endpoint.contains('@') => "location.endpoint: must hold no login: put that in a Secret",
            (_, None) => "credential: is required, of the type keyPair, secret, or instance for the server's own",
            (_, Some(CredentialType::KeyPair)) if self.secret().is_none() => {
                "credential.keyPair.secret.name: is required"
            }
            (_, Some(CredentialType::Secret)) if self.secret().is_none() => "credential.secret.name: is required",
            _ => return Ok(()),
        };
        Err(Error::invalid(fault))
    }

    /// The Secret with its credentials.
    pub fn secret(&self) -> Option<&Reference> {
        let credential = self.credential.as_ref()?;
        let secret = match credential.r#type {
            CredentialType::KeyPair => credential.key_pair.as_ref().map(|pair| &pair.secret),
            CredentialType::Secret => credential.secret.as_ref(),
            CredentialType::Instance | CredentialType::Kopia => None,
        };
        secret.filter(|secret| !secret.name.is_empty())
    }
}
