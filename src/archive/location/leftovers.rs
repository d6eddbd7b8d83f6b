//! Removes the parts of uploads whose server was killed.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use regex::Regex;

use super::{Location, Profiles, Staging, parse};
use crate::error::{Error, ErrorKind, Result};
use crate::log::lease::Term;
use crate::log::uploads::Unfinished;

/// Another log may share the folder, so a file that no note leads to must have rested this long.
const UNNOTED_AGE: Duration = Duration::from_hours(1);

/// The kinds of file that annals writes. Any other is left alone, unless a note leads to it.
static OWN_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\.(snap|parquet|json|jsonl|ndjson|csv)$|^annals-check-[0-9a-f-]{36}$").expect("a valid pattern")
});

impl Profiles {
    /// Removes the parts of the uploads that the log has notes of, and that were given up or belong to an earlier
    /// term. This one began at `since`. A store that is away holds up no other.
    pub async fn remove_dead_uploads(&self, term: Term, since: SystemTime) -> Result<()> {
        let mut result = Ok(());
        let mut away = Vec::new();
        for upload in self.log.dead_uploads(term).await? {
            if away.contains(&upload.profile) {
                continue;
            }
            match async { self.open(&upload.profile).await?.remove_parts(&upload, since).await }.await {
                Ok(()) => tracing::info!(profile = %upload.profile, "removed the parts of an unfinished upload"),
                // The upload has ended after all, or its Profile is gone.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.is_retryable() => {
                    away.push(upload.profile);
                    result = Err(error);
                    continue;
                }
                Err(error) => tracing::warn!(%error, "the parts of an unfinished upload stay in the store"),
            }
            self.log.forget_upload(upload.id).await?;
        }
        result
    }

    /// Removes the old staged files below `--file-root`. Small files have no note, nor have those of release 0.1.0.
    pub async fn remove_old_staged_files(&self) -> Result<()> {
        let Some(root) = self.file_root.clone() else { return Ok(()) };
        remove_staged(root, SystemTime::now() - UNNOTED_AGE, |path| {
            path.file_name().and_then(|name| name.to_str()).is_some_and(|name| OWN_NAME.is_match(name))
        })
        .await
    }
}

impl Location {
    /// Removes all staged files in a folder that nobody else writes to. A bucket has none.
    pub async fn remove_staged_files(&self, folder: &str) -> Result<()> {
        let Staging::Folder(root) = &self.staging else { return Ok(()) };
        remove_staged(root.join(parse(folder)?.as_ref()), SystemTime::now(), |_| true).await
    }

    /// In a folder, what was written after `since` belongs to a new attempt at the same path.
    async fn remove_parts(&self, upload: &Unfinished, since: SystemTime) -> Result<()> {
        let path = parse(&upload.path)?;
        match (&self.staging, &upload.upload_id) {
            (Staging::Parts(store), Some(id)) => {
                store.abort_multipart(&path, id).await.map_err(self.fault("abort an upload to"))
            }
            (Staging::Folder(root), None) => {
                let target = root.join(path.as_ref());
                remove_staged(target.parent().unwrap_or(root).to_owned(), since, move |path| path == target).await
            }
            _ => Err(Error::conflict(format!("{} now leads to another kind of store", upload.profile))),
        }
    }
}

/// Removes the staged files at any depth that were last written `before`, and whose final paths are wanted.
async fn remove_staged(
    folder: PathBuf,
    before: SystemTime,
    is_wanted: impl Fn(&Path) -> bool + Send + 'static,
) -> Result<()> {
    let walk = move || {
        let mut result = Ok(());
        let mut folders = vec![folder];
        while let Some(folder) = folders.pop() {
            // annals has written nothing to a folder that it cannot list, such as lost+found.
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(entry.path());
                } else if final_path(&entry).is_some_and(|path| is_wanted(&path)) {
                    result = result.and(remove_if_older(&entry, before));
                }
            }
        }
        result
    };
    let walked = tokio::task::spawn_blocking(walk).await.map_err(io::Error::other).flatten();
    walked.map_err(|error| Error::internal(format!("cannot remove a part of an unfinished upload: {error}")))
}

/// Where a staged file was to go, if this is one.
fn final_path(entry: &DirEntry) -> Option<PathBuf> {
    let name = entry.file_name().into_string().ok()?;
    let (name, number) = name.rsplit_once('#')?;
    let is_number = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| entry.path().with_file_name(name))
}

fn remove_if_older(entry: &DirEntry, before: SystemTime) -> io::Result<()> {
    let modified = entry.metadata().and_then(|metadata| metadata.modified());
    match modified.and_then(|modified| if modified < before { fs::remove_file(entry.path()) } else { Ok(()) }) {
        // Its upload has just ended.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
