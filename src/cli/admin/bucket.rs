//! Files that are named by a URL, for when the server and its Profiles are gone.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::archive::location::{Keys, Location};
use crate::archive::meter::Meter;
use crate::archive::profile::{Place, Store};
use crate::archive::{Progress, scratch, snapshot};
use crate::event::decode;
use crate::event::text::harmless;

#[derive(Args)]
#[command(next_help_heading = "From a bucket")]
pub struct Bucket {
    /// The store's address, unless it is the cloud's own
    #[arg(long, value_name = "URL", env = "AWS_ENDPOINT_URL", hide_env_values = true)]
    endpoint: Option<String>,
    /// The bucket's region in S3 [default: us-east-1]
    #[arg(long, env = "AWS_REGION")]
    region: Option<String>,
    /// Use this machine's own cloud credentials, rather than keys from variables
    #[arg(long)]
    instance_credentials: bool,
    /// Accept any certificate from the store
    #[arg(long)]
    skip_ssl_verify: bool,
}

impl Bucket {
    /// The bucket and the path in it, or nothing if the name is no URL.
    pub fn open<'a>(&self, name: &'a Path) -> Result<Option<(Location, &'a str)>> {
        let Some((scheme, rest)) = name.to_str().and_then(|name| name.split_once("://")) else { return Ok(None) };
        let store = match scheme {
            "s3" => Store::S3Compliant,
            "gs" => Store::Gcs,
            "az" => Store::Azure,
            _ => bail!("a URL must start with s3://, gs:// or az://; the store's own address goes in --endpoint"),
        };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let [endpoint, region] = [&self.endpoint, &self.region].map(|it| it.clone().unwrap_or_default());
        let place = Place { r#type: store, bucket: bucket.to_owned(), endpoint, prefix: String::new(), region };
        let keys = if self.instance_credentials { Keys::Instance } else { keys(store)? };
        Ok(Some((Location::in_cloud(&place, keys, self.skip_ssl_verify)?, path.trim_matches('/'))))
    }

    /// Gives nothing if the name is no URL. One of a Profile's folder means its newest snapshot.
    pub async fn download(&self, name: &Path, progress: Progress<'_>) -> Result<Option<File>> {
        let Some((location, path)) = self.open(name)? else { return Ok(None) };
        let folder = format!("{}/{}", path.trim_end_matches(snapshot::FOLDER).trim_end_matches('/'), snapshot::FOLDER);
        let newest = match path.ends_with(".snap") {
            true => None,
            false => location
                .list(&folder, |path| path.ends_with(".snap"))
                .await?
                .into_iter()
                .max_by_key(|it| it.modified)
                .map(|it| it.path),
        };
        if let Some(newest) = &newest {
            tracing::info!("the newest snapshot is {location}/{}", harmless(newest));
        } else if path.is_empty() {
            bail!("{location} has no snapshot in {}/: add the Profile's prefix, or name the file", snapshot::FOLDER);
        }
        let file = scratch(&std::env::temp_dir())?;
        location.download(newest.as_deref().unwrap_or(path), &file, &Meter::default(), progress).await?;
        Ok(Some(file))
    }
}

/// From the variables that each cloud's own tools read.
fn keys(store: Store) -> Result<Keys> {
    let optional = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let required = |name| optional(name).with_context(|| format!("set {name}, or give --instance-credentials"));
    let (id, secret) = match store {
        Store::Gcs => {
            let name = "GOOGLE_APPLICATION_CREDENTIALS";
            (String::new(), File::open(required(name)?).and_then(decode::read_text).context(name)?)
        }
        Store::Azure => (required("AZURE_STORAGE_ACCOUNT")?, required("AZURE_STORAGE_KEY")?),
        _ => (required("AWS_ACCESS_KEY_ID")?, required("AWS_SECRET_ACCESS_KEY")?),
    };
    Ok(Keys::Pair { id, secret, session_token: optional("AWS_SESSION_TOKEN") })
}
