//! A folder in an object store, or on the server's disk.
//!
//! A file appears only once it is whole. No error names a path, which may be a rendered argument.

mod open;
mod profiles;
mod upload;

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};
use regex::Regex;
use tokio::task::block_in_place;

pub use self::open::Keys;
pub use self::profiles::Profiles;
use self::upload::AbortOnDrop;
use super::meter::Meter;
use super::{Progress, scratch_error};
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::event::limits::MIB;

const PART_BYTES: u64 = 8 * MIB as u64;
/// S3 takes 10,000.
const MAX_PARTS: u64 = 9000;
const MAX_LISTED: usize = 100_000;

/// Finds the status and the code in a store's refusal, which object_store offers only as text. The
/// rest of that text can quote the request, with its key id.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)status code: (\d{3})([\w ]*)(?:.*?<Code>(\w+)</Code>)?").expect("a valid pattern")
});

pub struct Location {
    store: Arc<dyn ObjectStore>,
    /// Such as `s3://bucket/prefix`.
    address: String,
}

pub struct Entry {
    pub path: String,
    pub bytes: u64,
    pub modified: DateTime<Utc>,
}

impl Location {
    /// Sends the whole file, in parts if it is large, and returns its size.
    pub async fn upload(&self, path: &str, mut file: &File, meter: &Meter, progress: Progress<'_>) -> Result<u64> {
        let size = file.rewind().and_then(|()| file.metadata()).map_err(scratch_error)?.len();
        meter.update(|reading| reading.up.expected += size);
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let next_part = || {
            let mut part = Vec::with_capacity(part_bytes.min(size) as usize);
            block_in_place(|| file.take(part_bytes).read_to_end(&mut part)).map(|_| part).map_err(scratch_error)
        };
        if size <= part_bytes {
            self.write(path, next_part()?).await?;
            meter.update(|reading| reading.up.done += size);
            return Ok(size);
        }
        let fault = self.fault("write to");
        let upload = AbortOnDrop::new(self.store.put_multipart(&parse(path)?).await.map_err(&fault)?);
        let mut writer = WriteMultipart::new_with_chunk_size(Box::new(upload), part_bytes as usize);
        let mut sent = 0;
        while size - sent > part_bytes {
            writer.put(next_part()?.into());
            // One part at a time, which bounds the memory.
            writer.wait_for_capacity(0).await.map_err(&fault)?;
            sent += part_bytes;
            meter.update(|reading| reading.up.done += part_bytes);
            progress(sent, size);
        }
        writer.put(next_part()?.into());
        writer.finish().await.map_err(&fault)?;
        meter.update(|reading| reading.up.done += size - sent);
        progress(size, size);
        Ok(size)
    }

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

    pub async fn read(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        self.store.get_range(&parse(path)?, range).await.map_err(self.fault("read from"))
    }

    pub async fn size(&self, path: &str) -> Result<u64> {
        self.store.head(&parse(path)?).await.map(|it| it.size).map_err(self.fault("read from"))
    }

    /// The files in a folder, at any depth, whose paths pass. They are sorted.
    pub async fn list(&self, folder: &str, passes: impl Fn(&str) -> bool) -> Result<Vec<Entry>> {
        let (mut found, mut entries) = (self.store.list(Some(&parse(folder)?)), Vec::new());
        while let Some(it) = found.try_next().await.map_err(self.fault("list"))? {
            if entries.len() == MAX_LISTED {
                return Err(Error::too_large(format!("a folder in {self} has over {MAX_LISTED} files")));
            }
            entries.extend(passes(it.location.as_ref()).then(|| Entry {
                path: it.location.into(),
                bytes: it.size,
                modified: it.last_modified,
            }));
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
        let path = format!("annals-check-{}", uuid::Uuid::new_v4());
        self.list(&path, |_| false).await?;
        self.write(&path, path.clone().into()).await?;
        let read = self.read(&path, 1..path.len() as u64).await;
        self.delete(std::slice::from_ref(&path)).await?;
        if read? != path.as_bytes()[1..] {
            return Err(Error::conflict(format!("{self} gives back other bytes than it was sent")));
        }
        Ok(())
    }

    fn fault(&self, doing: &'static str) -> impl Fn(object_store::Error) -> Error {
        move |error| {
            use object_store::Error::{AlreadyExists, NotFound, PermissionDenied, Precondition, Unauthenticated};
            let cause = root_cause(&error);
            let refusal = REFUSAL.captures(&cause);
            let kind = match (&error, refusal.as_ref().map(|found| &found[1])) {
                (NotFound { .. }, _) => ErrorKind::NotFound,
                (PermissionDenied { .. } | Unauthenticated { .. } | AlreadyExists { .. } | Precondition { .. }, _) => {
                    ErrorKind::Conflict
                }
                // Other statuses have no variant, nor has any refusal of a listing.
                (_, Some("404")) => ErrorKind::NotFound,
                (_, Some(status)) if !status.starts_with('5') && !["408", "429"].contains(&status) => {
                    ErrorKind::Conflict
                }
                _ => ErrorKind::Unavailable,
            };
            let cause = match refusal {
                Some(found) => {
                    let code = found.get(3).map(|code| format!(" ({})", code.as_str())).unwrap_or_default();
                    format!("it answers {}{}{code}", &found[1], &found[2])
                }
                None if kind == ErrorKind::NotFound => "there is no such file".to_owned(),
                None => cause.clone(),
            };
            Error::new(kind, format!("cannot {doing} {self}: {cause}"))
        }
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
