//! Restores a snapshot, in one transaction, and only after all of it has been checked.
//!
//! | The log is | What happens |
//! |---|---|
//! | The one that it was taken from | The state is rolled back by a new change. History stays |
//! | Fresh | It becomes the snapshot's, with the same positions and hashes |
//! | Any other | Nothing, unless its history is to be erased |

use std::fs::File;

use serde::Serialize;
use tokio::task::block_in_place;

use super::format::{self, Contents, ProjectedRow, Reader, Record};
use crate::api::snapshot::{Manifest, Outcome, Restored};
use crate::archive::Progress;
use crate::error::{Error, Result, excerpt};
use crate::event::batch::{Batch, Cursor};
use crate::event::limits::MIB;
use crate::event::{Event, notices};
use crate::json::payload::Payload;
use crate::log::Log;
use crate::log::dump::StateRow;
use crate::log::objects::Change;
use crate::log::update::Origin;
use crate::operator::config;
use crate::views::Projections;
use crate::{acl, resources};

/// One statement's rows.
const PIECE_BYTES: usize = 4 * MIB;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overwrite {
    OnlyIfFresh,
    EraseHistory,
}

pub async fn restore(
    log: &Log,
    projections: &Projections,
    file: &File,
    actor: &str,
    overwrite: Overwrite,
    progress: Progress<'_>,
) -> Result<Restored> {
    // Checking is the first half of the work, and loading the second.
    let contents = block_in_place(|| format::inspect(file, &|done, all| progress(done, 2 * all)))?;
    let outcome = if overwrite == Overwrite::OnlyIfFresh && is_own(log, &contents.manifest).await? {
        roll_back(log, &contents, actor).await.map(|()| Outcome::RolledBack)?
    } else {
        replace(log, projections, file, &contents, overwrite, &|done, all| progress(all + done, 2 * all))
            .await
            .map(|()| Outcome::Replaced)?
    };
    tracing::warn!(?outcome, position = contents.manifest.position, "restored a snapshot");
    Ok(Restored { outcome, snapshot: contents.manifest })
}

/// Whether the snapshot was taken from this very log.
pub async fn is_own(log: &Log, manifest: &Manifest) -> Result<bool> {
    let bounds = log.bounds().await?;
    if bounds.log_id != manifest.log_id || manifest.position > bounds.head.position {
        return Ok(false);
    }
    // Below the floor, the id must do.
    Ok(manifest.position < bounds.floor || log.cursor_at(manifest.position).await?.hash == manifest.hash)
}

async fn roll_back(log: &Log, Contents { manifest, objects, .. }: &Contents, actor: &str) -> Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Notice<'a> {
        snapshot: &'a Manifest,
    }
    let notice = Event::new(notices::SNAPSHOT, "SnapshotRestored", manifest.position.to_string());
    let notice = notice.with_payload(Payload::new(&Notice { snapshot: manifest })?);
    let plan = || async {
        let mut change = Change { events: vec![notice.clone()], ..Change::by(actor) };
        config::roll_back(log, &mut change, objects).await?;
        acl::roll_back(log, &mut change, objects).await?;
        resources::roll_back(log, &mut change, objects).await?;
        Ok((change, ()))
    };
    log.update(Origin::Local, plan).await.map(drop)
}

async fn replace(
    log: &Log,
    projections: &Projections,
    file: &File,
    contents: &Contents,
    overwrite: Overwrite,
    progress: Progress<'_>,
) -> Result<()> {
    let Contents { manifest, objects, tables, .. } = contents;
    if let Some(table) = tables.iter().find(|table| !projections.has_snapshot_table(table)) {
        return Err(Error::invalid(format!("the snapshot has rows of an unknown table, {}", excerpt(table))));
    }
    let refuse_history = |has_history: bool| match has_history && overwrite == Overwrite::OnlyIfFresh {
        false => Ok(()),
        true => Err(Error::conflict(
            "this log has a history of its own, which the snapshot is no part of: restore into a new database, \
             or erase that history with `annals snapshot restore --replace` directly on the database",
        )),
    };
    // Once before anything is touched, and once more when nobody can append.
    let rewriter = log.rewriter().await?;
    refuse_history(rewriter.has_history().await?)?;
    let rewrite = rewriter.begin(manifest.floor, manifest.position).await?;
    refuse_history(rewriter.has_history().await?)?;

    // A snapshot without access control must not open the bootstrap to whoever comes first.
    let has_acl = objects.keys().any(|id| acl::KINDS.contains(&id.kind.as_str()));
    let kept: Vec<_> = acl::KINDS.into_iter().filter(|_| !has_acl).chain([notices::MEMBER]).collect();
    rewrite.erase(&kept).await?;
    projections.clear(rewrite.transaction()).await?;

    let mut reader = Reader::new(file)?;
    let mut floor = Cursor { position: manifest.floor, hash: manifest.hash };
    while let Some(piece) = block_in_place(|| Piece::read(&mut reader))? {
        for rows in piece.rows.chunk_by(|a, b| a.0 == b.0) {
            rewrite.insert_state(rows[0].0, &Vec::from_iter(rows.iter().map(|(_, row)| row))).await?;
        }
        for rows in piece.projected.chunk_by(|a, b| a.table == b.table) {
            let values = Vec::from_iter(rows.iter().map(|it| &it.row));
            projections.restore_rows(rewrite.transaction(), &rows[0].table, &values).await?;
        }
        if let Some((first, last)) = piece.batches.first().zip(piece.batches.last()) {
            if first.position == floor.position + 1 {
                floor.hash = first.prev_hash;
            }
            rewrite.insert(&piece.batches).await?;
            progress(last.position - floor.position, manifest.position - floor.position);
        }
    }
    projections.resume_at(rewrite.transaction(), floor, manifest.views_floor.unwrap_or(manifest.floor)).await?;
    rewrite.commit(manifest).await
}

/// As many records as one statement should take.
#[derive(Default)]
struct Piece {
    /// Rows of the log's own tables, each with its table.
    rows: Vec<(&'static str, Payload)>,
    projected: Vec<ProjectedRow>,
    batches: Vec<Batch>,
}

impl Piece {
    /// Returns `None` at the end of the file.
    fn read(reader: &mut Reader<'_>) -> Result<Option<Self>> {
        let mut piece = Self::default();
        let mut bytes = 0;
        while bytes < PIECE_BYTES
            && let Some((record, length)) = reader.next()?
        {
            bytes += length;
            match record {
                Record::Manifest(_) => {}
                Record::Source(row) => piece.add(&row)?,
                Record::Epoch(row) => piece.add(&row)?,
                Record::Object(row) => piece.add(&row)?,
                Record::Receipt(row) => piece.add(&row)?,
                Record::Cursor(row) => piece.add(&row)?,
                Record::Kept(row) => piece.add(&*row)?,
                Record::Projected(row) => piece.projected.push(row),
                Record::Batch(batch) => piece.batches.push(batch),
            }
        }
        Ok((bytes > 0).then_some(piece))
    }

    fn add<R: StateRow>(&mut self, row: &R) -> Result<()> {
        self.rows.push((R::TABLE, Payload::new(row)?));
        Ok(())
    }
}
