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

use super::Namespace;
use crate::cli::{Connection, stop_on_signal};
use crate::{Reading, Resource, SynchronizerManager};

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

    let synchronizer = SynchronizerManager::new(options.connection.client()?).resource(id.clone());
    let (changed, mut changes) = watch::channel(());
    let handler = move |_: &Resource| _ = changed.send(());
    synchronizer.on_added(handler.clone());
    synchronizer.on_modified(handler.clone());
    synchronizer.on_deleted(handler);
    let (mut errors, stop) = (synchronizer.errors(), stop_on_signal()?);
    match stop.run_until_cancelled(synchronizer.start()).await {
        // A server that is away may come back, but a token will not get better.
        Some(Err(error)) if !error.is_retryable() => return Err(error.into()),
        Some(Ok(())) if synchronizer.get().is_none() => tracing::warn!("{id} does not exist; waiting for it"),
        _ => {}
    }

    let (mut is_stale, mut last_warning) = (false, String::new());
    loop {
        let outcome = tokio::select! {
            () = stop.cancelled() => return Ok(()),
            Some(error) = errors.next() => Err(error.into()),
            Ok(()) = changes.changed() => options.bring_up_to_date(synchronizer.get(), &mut is_stale),
            () = tokio::time::sleep(RETRY_PAUSE), if is_stale => options.bring_up_to_date(synchronizer.get(), &mut is_stale),
        };
        let warning = outcome.err().map(|error| format!("{error:#}; trying again")).unwrap_or_default();
        if !warning.is_empty() && warning != last_warning {
            tracing::warn!("{warning}");
        }
        last_warning = warning;
    }
}

impl Options {
    fn bring_up_to_date(&self, resource: Option<Resource>, is_stale: &mut bool) -> Result<()> {
        let outcome = resource.map_or_else(|| self.remove(), |resource| self.write(&resource));
        *is_stale = outcome.is_err();
        outcome
    }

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

    fn remove(&self) -> Result<()> {
        if self.to.exists() {
            fs::remove_file(&self.to).with_context(|| format!("cannot remove {}", self.to.display()))?;
            tracing::info!("removed {}, since {} was deleted", self.to.display(), self.resource);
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
