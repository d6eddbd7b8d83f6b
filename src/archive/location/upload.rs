//! Sends a large file in parts, and makes sure that the store drops them if the upload fails or is cancelled.
//! If the server is killed instead, the log's note of the upload leads [the next leader](super::leftovers) to them.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;

use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{MultipartId, MultipartUpload, ObjectStoreExt};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{Location, Staging, parse};
use crate::archive::meter::Meter;
use crate::archive::{Progress, scratch_error};
use crate::error::Result;
use crate::event::limits::MIB;
use crate::log::Log;
use crate::log::uploads::Unfinished;

const PART_BYTES: u64 = 8 * MIB as u64;
/// S3 takes 10,000.
const MAX_PARTS: u64 = 9000;

/// An upload that is aborted if it is dropped before it is complete.
struct Upload {
    parts: Option<Parts>,
    /// The log's note of it.
    note: Option<(Log, Uuid)>,
}

/// object_store's common interface for uploads hides the id, without which no other process can abort one.
enum Parts {
    InFolder(Box<dyn MultipartUpload>),
    InCloud { store: Arc<dyn MultipartStore>, path: Path, id: MultipartId, sent: Vec<PartId> },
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
        let mut upload = self.begin_upload(path).await?;
        let mut sent = 0;
        // One part at a time, which bounds the memory.
        while sent < size {
            let length = part_bytes.min(size - sent);
            upload.parts().put(next_part()?).await.map_err(self.fault("write to"))?;
            sent += length;
            meter.update(|reading| reading.up.done += length);
            progress(sent, size);
        }
        upload.parts().complete().await.map_err(self.fault("write to"))?;
        upload.parts = None;
        Ok(size)
    }

    async fn begin_upload(&self, path: &str) -> Result<Upload> {
        let parsed = parse(path)?;
        let (parts, upload_id) = match self.staging.clone() {
            Staging::Folder(_) => {
                (Parts::InFolder(self.store.put_multipart(&parsed).await.map_err(self.fault("write to"))?), None)
            }
            Staging::Parts(store) => {
                let id = store.create_multipart(&parsed).await.map_err(self.fault("write to"))?;
                (Parts::InCloud { store, path: parsed, id: id.clone(), sent: Vec::new() }, Some(id))
            }
        };
        let mut upload = Upload { parts: Some(parts), note: None };
        if let Some((log, profile)) = self.owner.clone() {
            let unfinished = Unfinished { id: Uuid::new_v4(), profile, path: path.to_owned(), upload_id };
            upload.note = Some((log.clone(), unfinished.id));
            log.note_upload(&unfinished).await?;
        }
        Ok(upload)
    }
}

impl Upload {
    fn parts(&mut self) -> &mut Parts {
        self.parts.as_mut().expect("the parts go only once the upload is complete")
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let parts = self.parts.take();
        let note = self.note.take();
        tokio::spawn(async move {
            let is_clean = match parts {
                Some(parts) => parts.abort().await.is_ok(),
                None => true,
            };
            // If this fails too, the note stays for the next leader.
            if let Some((log, id)) = note {
                _ = if is_clean { log.forget_upload(id).await } else { log.abandon_upload(id).await };
            }
        });
    }
}

impl Parts {
    async fn put(&mut self, bytes: Vec<u8>) -> object_store::Result<()> {
        match self {
            Self::InFolder(upload) => upload.put_part(bytes.into()).await,
            Self::InCloud { store, path, id, sent } => {
                store.put_part(path, id, sent.len(), bytes.into()).await.map(|part| sent.push(part))
            }
        }
    }

    async fn complete(&mut self) -> object_store::Result<()> {
        match self {
            Self::InFolder(upload) => upload.complete().await.map(drop),
            Self::InCloud { store, path, id, sent } => {
                store.complete_multipart(path, id, std::mem::take(sent)).await.map(drop)
            }
        }
    }

    async fn abort(self) -> object_store::Result<()> {
        match self {
            Self::InFolder(mut upload) => upload.abort().await,
            Self::InCloud { store, path, id, .. } => store.abort_multipart(&path, &id).await,
        }
    }
}
