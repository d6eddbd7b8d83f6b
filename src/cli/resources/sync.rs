//! `annals sync`: keeps a file equal to a resource, or to one of its values.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Namespace;
use crate::cli::{Connection, stop_on_signal};
use crate::{Client, ErrorKind, Reading, Resource, ResourceId, SynchronizerManager};

const RETRY_PAUSE: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Options {
    /// Such as Secret/key
    #[arg(value_name = "KIND/NAME")]
    resource: String,
    /// The file, which is replaced whole at each change, and removed when the resource is deleted
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
    /// Write only the value under this key of its data, as it is [default: the resource as JSON]
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// Write the file once, and end; fails if the resource does not exist
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(mut options: Options) -> Result<()> {
    let id = options.namespace.id(&options.resource)?;
    // A link must stay one.
    options.to = options.to.canonicalize().or_else(|_| std::path::absolute(&options.to))?;
    let (is_other, folder) = (options.to.exists() && !options.to.is_file(), folder(&options.to));
    ensure!(
        !is_other && folder.is_dir(),
        "--to: {} must be a plain file, in a folder that exists",
        options.to.display()
    );
    if options.once {
        let Reading { resource, .. } = Reading::fetch(&options.connection.open().await?.0, &id).await?;
        return options.write(&resource.with_context(|| format!("{id} does not exist"))?);
    }

    let client = options.connection.client()?;
    let synchronizer = SynchronizerManager::new(client.clone()).resource(id.clone());
    let (changed, mut changes) = watch::channel(());
    let handler = move |_: &Resource| _ = changed.send(());
    synchronizer.on_added(handler.clone());
    synchronizer.on_modified(handler.clone());
    synchronizer.on_deleted(handler);
    let (mut errors, stop) = (synchronizer.errors(), stop_on_signal()?);
    match stop.run_until_cancelled(synchronizer.start()).await {
        // A server that is away may come back, but a token will not get better.
        Some(Err(error)) if !error.is_retryable() => return Err(error.into()),
        _ => {}
    }

    // The first attempt is due at once, since no handler hears of what is absent.
    let (mut keeper, mut last_warning) = (Keeper { options, client, id, is_ours: false }, String::new());
    let mut retry_at = Some(Instant::now());
    loop {
        let outcome = tokio::select! {
            () = stop.cancelled() => return Ok(()),
            Some(error) = errors.next() => Some(error.into()),
            Ok(()) = changes.changed() => None,
            () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => None,
        };
        let failure = match outcome {
            Some(error) => Some(error),
            None => {
                let failure = stop.run_until_cancelled(keeper.update(synchronizer.get())).await.and_then(Result::err);
                retry_at = failure.as_ref().map(|_| Instant::now() + RETRY_PAUSE);
                failure
            }
        };
        let warning = failure.map(|error| format!("{error:#}; trying again")).unwrap_or_default();
        if !warning.is_empty() && warning != last_warning {
            tracing::warn!("{warning}");
        }
        last_warning = warning;
    }
}

struct Keeper {
    options: Options,
    client: Client,
    id: ResourceId,
    /// Whether the file is known to be the resource's. A misspelt name must not remove somebody's file.
    is_ours: bool,
}

impl Keeper {
    async fn update(&mut self, resource: Option<Resource>) -> Result<()> {
        let Self { options, client, id, is_ours } = self;
        let lacks_key = |resource: &Resource| options.key.as_ref().is_some_and(|key| resource.data(key).is_none());
        match resource {
            Some(resource) if *is_ours && lacks_key(&resource) => options.remove("has lost the key"),
            Some(resource) => options.write(&resource).inspect(|()| *is_ours = true),
            None if *is_ours => options.remove("was deleted"),
            // It may have been deleted while this was not running.
            None => match client.describe(id).await {
                Ok(described) if described.version.deleted => options.remove("was deleted"),
                Ok(_) => Ok(()),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    tracing::warn!("{id} does not exist; waiting for it");
                    Ok(())
                }
                Err(error) => Err(error.into()),
            },
        }
    }
}

impl Options {
    fn write(&self, resource: &Resource) -> Result<()> {
        let (id, path) = (resource.id(), self.to.display());
        let content = match &self.key {
            Some(key) => resource.data(key).with_context(|| format!("{id} has no text under data.{key}"))?,
            None => format!("{}\n", serde_json::to_string_pretty(resource)?).into_bytes(),
        };
        if fs::read(&self.to).is_ok_and(|current| current == content) {
            return Ok(());
        }
        replace(&self.to, &content, if id.is_secret() { 0o600 } else { 0o666 })
            .with_context(|| format!("cannot write {path}"))?;
        tracing::info!("wrote version {} of {id} to {path}", resource.version().unwrap_or_default());
        Ok(())
    }

    fn remove(&self, reason: &str) -> Result<()> {
        if self.to.exists() {
            fs::remove_file(&self.to).with_context(|| format!("cannot remove {}", self.to.display()))?;
            tracing::info!("removed {}, since {} {reason}", self.to.display(), self.resource);
        }
        Ok(())
    }
}

/// A reader sees all of the old file or all of the new. `mode` is for a file that is new.
fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut new = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder(path))?;
    if let Ok(old) = fs::metadata(path) {
        use std::os::unix::fs::MetadataExt;
        // Whoever could read it must still be able to. Only root can keep another's ownership.
        _ = std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(content)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    File::open(folder(path))?.sync_all()
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
