//! Connects to each kind of store. Left without credentials, each client would ask the cloud's
//! metadata service, so that happens only for [`Keys::Instance`].

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::{Location, Staging, parse};
use crate::archive::profile::{Place, Store};
use crate::error::{Error, Result, excerpt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For each piece of an answer. A whole download may take any time.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const RETRIES: usize = 5;
const GCS: &str = "https://storage.googleapis.com";

/// It has no `Debug`.
pub enum Keys {
    /// For S3 the access key and its secret, for GCS the project and a service account's JSON, and
    /// for Azure the account and its key.
    Pair { id: String, secret: String, session_token: Option<String> },
    /// The server's own, from its environment or the cloud's metadata service.
    Instance,
}

impl Location {
    pub fn in_cloud(place: &Place, keys: Keys, skip_verify: bool) -> Result<Self> {
        let Place { r#type, bucket, region, .. } = place;
        if let Some(odd) = [bucket, region].into_iter().find(|it| it.contains(|c: char| !is_plain(c))) {
            return Err(Error::invalid(format!("{} is no name of a bucket or a region", excerpt(odd))));
        }
        let endpoint = endpoint(&place.endpoint)?;
        _ = crate::tls::provider().install_default();
        let options = ClientOptions::new()
            .with_allow_http(endpoint.as_ref().is_some_and(|it| it.starts_with("http:")))
            .with_allow_invalid_certificates(skip_verify)
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_read_timeout(READ_TIMEOUT)
            .with_timeout_disabled();
        let retry =
            RetryConfig { backoff: BackoffConfig::default(), max_retries: RETRIES, retry_timeout: READ_TIMEOUT };
        // Its text could quote a key.
        let unusable = |_| Error::invalid("the credentials are incomplete, or not in this store's format");
        match r#type {
            Store::S3Compliant => {
                let mut s3 = match keys {
                    Keys::Instance => AmazonS3Builder::from_env(),
                    Keys::Pair { id, secret, session_token } => {
                        let s3 = AmazonS3Builder::new().with_access_key_id(header(id)?).with_secret_access_key(secret);
                        session_token.map(header).transpose()?.into_iter().fold(s3, AmazonS3Builder::with_token)
                    }
                };
                s3 = endpoint.into_iter().fold(s3, AmazonS3Builder::with_endpoint);
                s3 = if region.is_empty() { s3 } else { s3.with_region(region) };
                let s3 = s3.with_bucket_name(bucket).with_client_options(options).with_retry(retry);
                Self::in_bucket(s3.build().map_err(unusable)?, &format!("s3://{bucket}"), &place.prefix)
            }
            Store::Gcs => {
                let gcs = match keys {
                    Keys::Instance => GoogleCloudStorageBuilder::from_env(),
                    Keys::Pair { secret, .. } => GoogleCloudStorageBuilder::new().with_service_account_key(secret),
                };
                // Else the service account's JSON could name any address.
                let gcs = gcs.with_base_url(endpoint.as_deref().unwrap_or(GCS));
                let gcs = gcs.with_bucket_name(bucket).with_client_options(options).with_retry(retry);
                Self::in_bucket(gcs.build().map_err(unusable)?, &format!("gs://{bucket}"), &place.prefix)
            }
            Store::Azure => {
                let azure = match keys {
                    Keys::Instance => MicrosoftAzureBuilder::from_env(),
                    // The account becomes part of the address.
                    Keys::Pair { id, .. } if id.contains(|c: char| !c.is_ascii_alphanumeric()) => {
                        return Err(Error::invalid("the name of Azure's account must be letters and digits"));
                    }
                    Keys::Pair { id, secret, .. } => {
                        MicrosoftAzureBuilder::new().with_account(header(id)?).with_access_key(secret)
                    }
                };
                let azure = endpoint.into_iter().fold(azure, MicrosoftAzureBuilder::with_endpoint);
                let azure = azure.with_container_name(bucket).with_client_options(options).with_retry(retry);
                Self::in_bucket(azure.build().map_err(unusable)?, &format!("az://{bucket}"), &place.prefix)
            }
            Store::File | Store::Kopia => Err(Error::invalid("location.type: must be s3Compliant, gcs or azure here")),
        }
    }

    pub fn in_folder(root: &std::path::Path, Place { bucket, prefix, .. }: &Place) -> Result<Self> {
        let files = LocalFileSystem::new_with_prefix(root)
            .map_err(|_| Error::internal(format!("--file-root: {} is no folder", root.display())))?;
        let prefix = parse_prefix(&format!("{}/{}", bucket.trim_matches('/'), prefix.trim_matches('/')))?;
        Ok(Self {
            staging: Staging::Folder(root.join(prefix.as_ref())),
            address: address(&root.display().to_string(), &prefix),
            store: Arc::new(PrefixStore::new(files.with_fsync(true), prefix)),
            owner: None,
        })
    }

    fn in_bucket(store: impl ObjectStore + MultipartStore, bucket: &str, prefix: &str) -> Result<Self> {
        let prefix = parse_prefix(prefix)?;
        let address = address(bucket, &prefix);
        let store = Arc::new(PrefixStore::new(store, prefix));
        Ok(Self { staging: Staging::Parts(store.clone()), store, address, owner: None })
    }
}

fn parse_prefix(prefix: &str) -> Result<Path> {
    parse(prefix.trim_matches('/')).map_err(|error| error.about("location"))
}

fn address(base: &str, prefix: &Path) -> String {
    format!("{base}/{prefix}").trim_end_matches('/').to_owned()
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-._$".contains(c)
}

/// The clients panic on what a header cannot hold.
fn header(text: String) -> Result<String> {
    match text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.is_empty() {
        true => Ok(text),
        false => Err(Error::invalid("the credentials' id is empty, or has a space or an odd character")),
    }
}

/// Without a scheme, it is HTTPS.
fn endpoint(text: &str) -> Result<Option<String>> {
    if text.is_empty() {
        return Ok(None);
    }
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") }).ok();
    let url = url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.username().is_empty());
    let url = url.filter(|url| url.password().or(url.query()).or(url.fragment()).is_none());
    let url = url.ok_or_else(|| Error::invalid("the endpoint must be such as https://s3.example.com:9000"))?;
    Ok(Some(url.as_str().trim_end_matches('/').to_owned()))
}
