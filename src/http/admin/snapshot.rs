//! `/v1/operator/snapshot`

use std::fs::File;
use std::io::Seek;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::io::ReaderStream;

use super::{Answer, Routes, json};
use crate::acl::Caller;
use crate::api::snapshot::Restored;
use crate::archive::snapshot::{self, Overwrite};
use crate::archive::{self, scratch_error};
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::MIB;
use crate::http::{App, body};

const PATH: &str = "/v1/operator/snapshot";
const UPLOAD_BYTES: u64 = 1 << 40;

pub fn routes(routes: Routes) -> Routes {
    routes
        .giving_a_snapshot()
        .get(PATH, "Take a snapshot of the log and all state, with a Digest header", save)
        .answering::<Restored>("200", "What was restored")
        .put_a_snapshot(PATH, "Restore the snapshot that is the body", restore)
}

fn scratch(app: &App, caller: &Caller) -> Result<(File, OwnedSemaphorePermit)> {
    caller.rights.require_management()?;
    let busy = |_| Error::new(ErrorKind::Busy, "this server is taking or restoring other snapshots");
    let permit = app.snapshots.clone().try_acquire_owned().map_err(busy)?;
    Ok((archive::scratch(&app.scratch_dir)?, permit))
}

async fn save(State(app): State<Arc<App>>, Extension(caller): Extension<Caller>) -> Answer {
    let (mut file, permit) = scratch(&app, &caller)?;
    let (_, digest) = snapshot::save(&app.log, app.views.projections(), &file, &|_, _| {}).await?;
    caller.current_rights().await?.require_management()?;
    let length = file.stream_position().and_then(|length| file.rewind().map(|()| length)).map_err(scratch_error)?;
    let headers = [
        ("digest", format!("sha-256={}", STANDARD.encode(digest))),
        ("content-type", "application/zstd".to_owned()),
        ("content-length", length.to_string()),
    ];
    let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), MIB / 4);
    // The file takes its room on the disk until the last chunk is gone.
    Ok((headers, Body::from_stream(futures_util::StreamExt::inspect(chunks, move |_| _ = &permit))).into_response())
}

async fn restore(State(app): State<Arc<App>>, Extension(caller): Extension<Caller>, body: Body) -> Answer {
    let (file, permit) = scratch(&app, &caller)?;
    let (mut upload, mut chunks, mut bytes) = (tokio::fs::File::from_std(file), body.into_data_stream(), 0);
    while let Some(chunk) = body::next_chunk(&mut chunks).await? {
        bytes += chunk.len() as u64;
        if bytes > UPLOAD_BYTES {
            return Err(Error::too_large(
                "the snapshot is past the limit of 1 TiB: restore it directly on the database",
            )
            .into());
        }
        upload.write_all(&chunk).await.map_err(scratch_error)?;
    }
    upload.flush().await.map_err(scratch_error)?;
    let (file, _permit) = (upload.into_std().await, permit);
    caller.current_rights().await?.require_management()?;
    let restored =
        snapshot::restore(&app.log, app.views.projections(), &file, &caller.actor, Overwrite::OnlyIfFresh, &|_, _| {})
            .await;
    Ok(json(restored.map_err(|error| error.about("failed to restore from snapshot"))?))
}
