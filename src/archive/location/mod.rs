//! A folder in an object store, or on the server's disk.
//!
//! A file appears only once it is whole. No error names a path, which may be a rendered argument.

mod faults;
mod leftovers;
mod open;
mod profiles;
mod upload;

use std::fmt;
use std::fs::File;
use std::io::{Seek, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures_util::{StreamExt, TryStreamExt};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::task::block_in_place;

pub use self::open::Keys;
pub use self::profiles::Profiles;
use super::meter::Meter;
use super::{Progress, scratch_error};
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result};
use crate::log::Log;

const MAX_LISTED: usize = 100_000;

pub struct Location {
    store: Arc<dyn ObjectStore>,
    staging: Staging,
    /// Such as `s3://bucket/prefix`.
    address: String,
    /// The log that notes its unfinished uploads, and the Profile that leads here. A command has neither.
    owner: Option<(Log, ResourceId)>,
}

/// Where a file lies until it is whole.
#[derive(Clone)]
enum Staging {
    /// In this folder, under its own path followed by `#` and a number.
    Folder(PathBuf),
    /// In the store's parts of an upload.
    Parts(Arc<dyn MultipartStore>),
}

pub struct Entry {
    pub path: String,
    pub bytes: u64,
    pub modified: DateTime<Utc>,
    /// It changes with the content.
    pub tag: Option<String>,
}

impl From<ObjectMeta> for Entry {
    fn from(meta: ObjectMeta) -> Self {
        Self { path: meta.location.into(), bytes: meta.size, modified: meta.last_modified, tag: meta.e_tag }
    }
}

impl Location {
    pub async fn write(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.store.put(&parse(path)?, bytes.into()).await.map(drop).map_err(self.fault("write to"))
    }

    pub async fn download(&self, path: &str, mut file: &File, meter: &Meter, progress: Progress<'_>) -> Result<()> {
        let fault = self.fault("read from");
        let found = self.store.get(&parse(path)?).await.map_err(&fault)?;
        let (size, mut done) = (found.meta.size, 0);
        meter.update(|reading| reading.down.expected += size);
        let mut chunks = found.into_stream();
        while let Some(chunk) = chunks.try_next().await.map_err(&fault)? {
            block_in_place(|| file.write_all(&chunk)).map_err(scratch_error)?;
            done += chunk.len() as u64;
            meter.update(|reading| reading.down.done += chunk.len() as u64);
            progress(done, size);
        }
        file.rewind().map_err(scratch_error)
    }

    /// All of the range. A file that ends before the range does is damaged.
    pub async fn read(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        // No store takes an empty range.
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = self.store.get_range(&parse(path)?, range.clone()).await.map_err(self.fault("read from"))?;
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(faults::cut_short()) }
    }

    pub async fn entry(&self, path: &str) -> Result<Entry> {
        self.store.head(&parse(path)?).await.map(Entry::from).map_err(self.fault("read from"))
    }

    /// The files in a folder, at any depth, whose paths pass. They are sorted.
    pub async fn list(&self, folder: &str, passes: impl Fn(&str) -> bool) -> Result<Vec<Entry>> {
        let (mut found, mut entries) = (self.store.list(Some(&parse(folder)?)), Vec::new());
        while let Some(it) = found.try_next().await.map_err(self.fault("list"))? {
            if entries.len() == MAX_LISTED {
                return Err(Error::too_large(format!("a folder in {self} has over {MAX_LISTED} files")));
            }
            entries.extend(passes(it.location.as_ref()).then(|| Entry::from(it)));
        }
        entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    /// The file at this path, or else those in the folder there.
    pub async fn find(&self, path: &str) -> Result<Vec<String>> {
        match self.store.head(&parse(path)?).await {
            Ok(_) => Ok(vec![path.to_owned()]),
            Err(object_store::Error::NotFound { .. }) => {
                Ok(self.list(path, |_| true).await?.into_iter().map(|entry| entry.path).collect())
            }
            Err(error) => Err(self.fault("read from")(error)),
        }
    }

    pub async fn delete(&self, paths: &[String]) -> Result<()> {
        let paths = paths.iter().map(|path| parse(path)).collect::<Result<Vec<_>>>()?;
        let deleted = self.store.delete_stream(futures_util::stream::iter(paths).map(Ok).boxed());
        deleted.try_for_each(async |_| Ok(())).await.map_err(self.fault("delete from"))
    }

    /// Tries all that annals does here, on a file of its own.
    pub async fn check(&self) -> Result<()> {
        // It is the server whom the store refuses. `Forbidden` would blame the caller's token.
        self.try_everything().await.map_err(|error| match error.kind() {
            ErrorKind::Forbidden => Error::internal(error.to_string()),
            _ => error,
        })
    }

    async fn try_everything(&self) -> Result<()> {
        let path = format!("annals-check-{}", uuid::Uuid::new_v4());
        self.list(&path, |_| false).await?;
        self.write(&path, path.clone().into()).await?;
        let read = self.read(&path, 1..path.len() as u64).await;
        self.delete(std::slice::from_ref(&path)).await?;
        if read? != path.as_bytes()[1..] {
            return Err(Error::internal(format!("{self} gives back other bytes than it was sent")));
        }
        Ok(())
    }

    fn fault(&self, doing: &'static str) -> impl Fn(object_store::Error) -> Error {
        move |error| faults::classify(&error).about(format_args!("cannot {doing} {self}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

/// No path leads out of its folder.
fn parse(path: &str) -> Result<Path> {
    Path::parse(path)
        .map_err(|_| Error::invalid("a path must have no control character, and no part that is empty, . or .."))
}
