//! Takes a snapshot while appends go on. Only the state is read in one transaction: batches never
//! change, so they are read like any replay, and no long snapshot holds Postgres's clean-up back.

use std::fs::File;
use std::io::Seek;

use futures_util::TryStreamExt;
use tokio::task::block_in_place;

use super::format::{ProjectedRow, Record, Writer, unwritable};
use crate::api::snapshot::Manifest;
use crate::archive::Progress;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::filter::Filter;
use crate::log::Log;
use crate::log::read::meta;
use crate::log::read::stream::Chunk;
use crate::views::Projections;

/// How often it starts again because retention or an erasure took what it had yet to read.
const RESTARTS: usize = 4;

/// Returns what the snapshot holds, and the SHA-256 of the file.
pub async fn save(
    log: &Log,
    projections: &Projections,
    mut file: &File,
    progress: Progress<'_>,
) -> Result<(Manifest, Vec<u8>)> {
    for _ in 0..RESTARTS {
        let meta::Bounds { floor, head, .. } = log.bounds().await?;
        match attempt(log, projections, file, progress).await {
            Err(_) if log.bounds().await?.floor > floor || log.has_erasure_after(head.position).await? => {
                file.set_len(0).and_then(|()| file.rewind()).map_err(unwritable)?;
            }
            result => return result,
        }
    }
    attempt(log, projections, file, progress).await
}

async fn attempt(
    log: &Log,
    projections: &Projections,
    file: &File,
    progress: Progress<'_>,
) -> Result<(Manifest, Vec<u8>)> {
    let mut writer = Writer::new(file)?;
    let (mut dump, manifest) = log.begin_dump().await?;
    let Manifest { floor, views_floor, position, hash, .. } = manifest;
    writer.write(&Record::Manifest(manifest.clone()))?;
    dump.each(|row| writer.write(&Record::Source(row))).await?;
    dump.each(|row| writer.write(&Record::Epoch(row))).await?;
    dump.each(|row| writer.write(&Record::Object(row))).await?;
    dump.each(|row| writer.write(&Record::Receipt(row))).await?;
    dump.each(|row| writer.write(&Record::Cursor(row))).await?;
    dump.each(|row| writer.write(&Record::Kept(Box::new(row)))).await?;
    let write = |table: &str, row| writer.write(&Record::Projected(ProjectedRow { table: table.to_owned(), row }));
    projections.save(dump.transaction(), floor, views_floor.unwrap_or(floor), write).await?;
    dump.finish().await?;

    let mut replay = log.replay_after(log.cursor_at(floor).await?, Filter::default()).await?;
    replay.end_at(position);
    let mut reached = replay.cursor();
    let mut chunks = replay.into_stream();
    while let Some(Chunk { batches, cursor }) = chunks.try_next().await? {
        block_in_place(|| batches.into_iter().try_for_each(|batch| writer.write(&Record::Batch(batch))))?;
        progress(cursor.position - floor, position - floor);
        reached = cursor;
    }
    if reached != (Cursor { position, hash }) {
        return Err(meta::replaced(reached.position));
    }
    // It could hold erased payloads without the event that accounts for them.
    if log.has_erasure_after(position).await? {
        return Err(Error::new(ErrorKind::Busy, "payloads were erased while the snapshot was taken: try again"));
    }
    Ok((manifest, writer.finish()?))
}
