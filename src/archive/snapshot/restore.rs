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
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::format::{self, Contents, Reader, Record};
use crate::api::snapshot::{Manifest, Outcome, Restored};
use crate::archive::Progress;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Batch;
use crate::event::limits::MIB;
use crate::event::{Event, notices};
use crate::json::payload::Payload;
use crate::log::Log;
use crate::log::objects::Change;
use crate::log::read::meta;
use crate::log::write::rewrite::Rewrite;
use crate::operator::config;
use crate::{acl, resources, views};

/// One statement's rows.
const PIECE_BYTES: usize = 4 * MIB;

/// Whether anything was logged but the servers' membership and the bootstrap token.
const HAS_HISTORY: &str = "SELECT EXISTS (SELECT FROM annals.log WHERE source <> 'annals'
                                            AND NOT (system AND type = 'ACLTokenUpserted' AND actor = ''))
                               OR EXISTS (SELECT FROM annals.kept WHERE source <> 'annals')";
const ERASE: &str = "SET LOCAL annals.restoring = on; DELETE FROM annals.log; DELETE FROM annals.kept;
                     DELETE FROM annals.receipts; DELETE FROM annals.checkpoints; DELETE FROM annals.cursors;
                     DELETE FROM annals.followers; DELETE FROM annals.epochs; DELETE FROM annals.sources";
/// What the leader knows of the old log must not reach the new one.
const DEPOSE: &str = "UPDATE annals.lease SET term = term + 1, expires_at = '-infinity'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overwrite {
    OnlyIfFresh,
    EraseHistory,
}

pub async fn restore(
    log: &Log,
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
        replace(log, file, &contents, overwrite, &|done, all| progress(all + done, 2 * all))
            .await
            .map(|()| Outcome::Replaced)?
    };
    tracing::warn!(?outcome, position = contents.manifest.position, "restored a snapshot");
    Ok(Restored { outcome, snapshot: contents.manifest })
}

/// Whether the snapshot was taken from this very log.
pub async fn is_own(log: &Log, manifest: &Manifest) -> Result<bool> {
    let bounds = meta::bounds(&log.database().pool).await?;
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
    loop {
        let mut change = Change { events: vec![notice.clone()], ..Change::by(actor) };
        config::roll_back(log, &mut change, objects).await?;
        acl::roll_back(log, &mut change, objects).await?;
        resources::roll_back(log, &mut change, objects).await?;
        match log.commit(change).await {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            result => return result.map(drop),
        }
    }
}

async fn replace(
    log: &Log,
    file: &File,
    contents: &Contents,
    overwrite: Overwrite,
    progress: Progress<'_>,
) -> Result<()> {
    let Contents { manifest, objects, .. } = contents;
    let refuse_history = async |has_history: bool| match has_history && overwrite == Overwrite::OnlyIfFresh {
        false => Ok(()),
        true => Err(Error::conflict(
            "this log has a history of its own, which the snapshot is no part of: restore into a new database, \
             or erase that history with `annals snapshot restore --replace` directly on the database",
        )),
    };
    // Once before anything is touched, and once more when nobody can append.
    refuse_history(sqlx::query_scalar(HAS_HISTORY).fetch_one(&log.database().pool).await?).await?;
    let rewriter = log.rewriter().await?;
    let rewrite = rewriter.begin(manifest.floor, manifest.position).await?;
    let client = rewrite.client();
    refuse_history(client.query_typed_one(HAS_HISTORY, &[]).await?.get(0)).await?;

    client
        .batch_execute(&format!(
            "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '30s'; {}; {ERASE}",
            views::clear()
        ))
        .await?;
    // A snapshot without access control must not open the bootstrap to whoever comes first.
    let has_acl = objects.keys().any(|id| acl::KINDS.contains(&id.kind.as_str()));
    let kept: Vec<_> = acl::KINDS.into_iter().filter(|_| !has_acl).chain([notices::MEMBER]).collect();
    client.execute_typed("DELETE FROM annals.objects WHERE kind <> ALL ($1)", &[(&kept, Type::TEXT_ARRAY)]).await?;
    load(&rewrite, file, &|position| progress(position - manifest.floor, manifest.position - manifest.floor)).await?;

    let sql = "UPDATE annals.meta
               SET log_id = $1, floor = $2, horizon = $3, default_source = $4, key_fingerprint = decode($5, 'hex')";
    let Manifest { log_id, floor, horizon, default_source, key_fingerprint, .. } = manifest;
    let (floor, horizon) = (floor.cast_signed(), horizon.map(u64::cast_signed));
    client.execute(sql, &[log_id, &floor, &horizon, default_source, key_fingerprint]).await?;
    client.batch_execute(DEPOSE).await?;
    rewrite.commit().await
}

async fn load(rewrite: &Rewrite<'_>, file: &File, reached: &(dyn Fn(u64) + Sync)) -> Result<()> {
    let mut reader = Reader::new(file)?;
    loop {
        let piece = block_in_place(|| Piece::read(&mut reader))?;
        if piece.bytes == 0 {
            return Ok(());
        }
        for rows in piece.rows.chunk_by(|a, b| a.0 == b.0) {
            insert(rewrite.client(), &rows[0].0, &Vec::from_iter(rows.iter().map(|(_, row)| row))).await?;
        }
        if let Some(last) = piece.batches.last() {
            rewrite.insert(&piece.batches).await?;
            reached(last.position);
        }
    }
}

async fn insert(client: &Client, table: &str, rows: &[&Payload]) -> Result<()> {
    let sql =
        format!("INSERT INTO annals.{table} SELECT * FROM json_populate_recordset(NULL::annals.{table}, $1::json)");
    Ok(client.execute_typed(&sql, &[(&Payload::new(&rows)?.as_str(), Type::TEXT)]).await.map(drop)?)
}

#[derive(Default)]
struct Piece {
    /// Each with its table.
    rows: Vec<(String, Payload)>,
    batches: Vec<Batch>,
    bytes: usize,
}

impl Piece {
    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let mut piece = Self::default();
        while piece.bytes < PIECE_BYTES
            && let Some((record, bytes)) = reader.next()?
        {
            piece.bytes += bytes;
            let mut add = |table: &str, row: Result<Payload>| row.map(|row| piece.rows.push((table.to_owned(), row)));
            match record {
                Record::Manifest(_) => {}
                Record::Source(row) => add("sources", Payload::new(&row))?,
                Record::Epoch(row) => add("epochs", Payload::new(&row))?,
                Record::Object(row) => add("objects", Payload::new(&row))?,
                Record::Receipt(row) => add("receipts", Payload::new(&row))?,
                Record::Cursor(row) => add("cursors", Payload::new(&row))?,
                Record::Kept(row) => add("kept", Payload::new(&row))?,
                // The inspection has checked the name.
                Record::Projected(it) => add(&format!("projected_{}", it.table), Ok(it.row))?,
                Record::Batch(batch) => piece.batches.push(batch),
            }
        }
        Ok(piece)
    }
}
