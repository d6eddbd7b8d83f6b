//! From a Profile and its Secret to a [`Location`].

use std::path::PathBuf;
use std::sync::Arc;

use super::{Keys, Location};
use crate::api::resource::Resource;
use crate::api::resource::id::{ResourceId, SECRET};
use crate::archive::profile::{Credential, CredentialType, Profile, Store};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::resources::Kind;
use crate::resources::Resources;

const AZURE_ENVIRONMENT: &str = "azure_storage_environment";

pub struct Profiles {
    /// Holds the notes of unfinished uploads.
    pub log: Log,
    pub resources: Arc<Resources>,
    /// Without one, the type `file` is off.
    pub file_root: Option<PathBuf>,
}

impl Profiles {
    /// The Profile, and its Secret with the values.
    pub async fn read(&self, id: &ResourceId) -> Result<(Profile, Option<Resource>)> {
        let profile: Profile = Kind::Profile.read(&self.resources.require(id).await?).map_err(|it| it.about(id))?;
        let secret = match profile.secret() {
            Some(secret) => async { self.resources.require(&secret.id(SECRET, id.namespace())?).await.map(Some) }.await,
            None => Ok(None),
        };
        Ok((profile, secret.map_err(|error| error.about(id))?))
    }

    pub async fn open(&self, id: &ResourceId) -> Result<Location> {
        let (profile, secret) = self.read(id).await?;
        let location = self.connect(&profile, secret.as_ref()).map_err(|error| error.about(id))?;
        Ok(Location { owner: Some((self.log.clone(), id.clone())), ..location })
    }

    fn connect(&self, profile: &Profile, secret: Option<&Resource>) -> Result<Location> {
        profile.check()?;
        let keys = match (&profile.credential, secret, &self.file_root) {
            (Some(Credential { r#type: CredentialType::Instance, .. }), ..) => Keys::Instance,
            (Some(credential), Some(secret), _) => keys(profile.location.r#type, credential, secret)?,
            (.., Some(root)) => return Location::in_folder(root, &profile.location),
            (.., None) => return Err(Error::conflict("the type file is off: give every server --file-root DIR")),
        };
        let mut place = profile.location.clone();
        if let Keys::Pair { id: account, .. } = &keys
            && let Some(environment) = secret.and_then(|secret| value(secret, AZURE_ENVIRONMENT))
            && place.r#type == Store::Azure
            && place.endpoint.is_empty()
        {
            place.endpoint = azure_endpoint(account, &environment)?;
        }
        Location::in_cloud(&place, keys, profile.skip_ssl_verify)
    }
}

/// The address of an account in one of Azure's clouds. It is empty for the public one, which is the default.
fn azure_endpoint(account: &str, environment: &str) -> Result<String> {
    let domain = match environment.to_ascii_lowercase().as_str() {
        "" | "azurecloud" | "azurepubliccloud" => return Ok(String::new()),
        "azurechinacloud" => "core.chinacloudapi.cn",
        "azureusgovernment" | "azureusgovernmentcloud" => "core.usgovcloudapi.net",
        "azuregermancloud" => "core.cloudapi.de",
        _ => {
            return Err(Error::invalid(format!(
                "{AZURE_ENVIRONMENT}: must be AzurePublicCloud, AzureChinaCloud, AzureUSGovernmentCloud or \
                 AzureGermanCloud; for another cloud, give location.endpoint"
            )));
        }
    };
    Ok(format!("https://{account}.blob.{domain}"))
}

/// A value made with `echo` ends in a newline.
fn value(secret: &Resource, key: &str) -> Option<String> {
    secret.data(key).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
}

fn keys(store: Store, credential: &Credential, secret: &Resource) -> Result<Keys> {
    let value = |key: &str| value(secret, key);
    let required = |key| value(key).ok_or_else(|| Error::conflict(format!("{} has no key {key}", secret.id())));
    let (id, key) = match (&credential.key_pair, store) {
        (Some(pair), _) if credential.r#type == CredentialType::KeyPair => (&*pair.id_field, &*pair.secret_field),
        (_, Store::Gcs) => ("gcp_project_id", "gcp_service_key"),
        (_, Store::Azure) => ("azure_storage_account_id", "azure_storage_key"),
        _ if value("role").is_some_and(|role| !role.is_empty()) => {
            return Err(Error::invalid("annals assumes no role: give the role's own keys, or use the type instance"));
        }
        _ => ("aws_access_key_id", "aws_secret_access_key"),
    };
    Ok(Keys::Pair { id: required(id)?, secret: required(key)?, session_token: value("aws_session_token") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn azures_environment_chooses_the_address() {
        assert_eq!(azure_endpoint("a", "AzureChinaCloud").unwrap(), "https://a.blob.core.chinacloudapi.cn");
        assert_eq!(azure_endpoint("a", "AZUREUSGOVERNMENTCLOUD").unwrap(), "https://a.blob.core.usgovcloudapi.net");
        assert_eq!(azure_endpoint("a", "AzurePublicCloud").unwrap(), "");
        assert!(azure_endpoint("a", "AzureStack").unwrap_err().to_string().contains("give location.endpoint"));
    }
}
