//! Takes a snapshot while appends go on. Only the state is read in one transaction: batches never
//! change, so they are read like any replay, and no long snapshot holds Postgres's clean-up back.

use std::fs::File;
use std::io::Seek;

use futures_util::TryStreamExt;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, PgConnection};
use tokio::task::block_in_place;

use super::format::{ProjectedRow, Record, Writer, unwritable};
use crate::api::snapshot::Manifest;
use crate::archive::Progress;
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::event::time;
use crate::filter::Filter;
use crate::json::payload::Payload;
use crate::log::Log;
use crate::log::read::meta;
use crate::log::read::scan::{self, Order, Pace};
use crate::views;

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0";
const SOURCES: &str = "SELECT name, kind FROM annals.sources ORDER BY name";
const EPOCHS: &str =
    "SELECT source, epoch, pruned_index, pruned_until, bearings FROM annals.epochs ORDER BY source, epoch";
/// The list of servers belongs to the place, not to the log.
const OBJECTS: &str = r"
    SELECT kind, namespace, name, create_index, modify_index, position, value, '\x' || encode(private, 'hex') AS private
    FROM annals.objects WHERE kind <> 'Member' ORDER BY kind, namespace, name";
const RECEIPTS: &str = r"
    SELECT source, key, '\x' || encode(fingerprint, 'hex') AS fingerprint, last_source, index, position, appended,
           duplicates, recorded_at
    FROM annals.receipts";
const CURSORS: &str = "SELECT id, position, sent, 0 AS failures FROM annals.cursors ORDER BY id";
const KEPT: &str = r"
    SELECT position, ord, index, time, recorded_at, epoch, system, source, topic, type, key, namespace, actor,
           '\x' || encode(prev_hash, 'hex') AS prev_hash, '\x' || encode(hash, 'hex') AS hash,
           '\x' || encode(digest, 'hex') AS digest, filter_keys, payload
    FROM annals.kept ORDER BY position, ord";

/// How often it starts again because retention took batches that it had yet to read.
const RESTARTS: usize = 4;

/// Gives what it holds, and the SHA-256 of the file.
pub async fn save(log: &Log, mut file: &File, progress: Progress<'_>) -> Result<(Manifest, Vec<u8>)> {
    let pool = &log.database().pool;
    for _ in 0..RESTARTS {
        let floor = meta::bounds(pool).await?.floor;
        match attempt(log, file, progress).await {
            Err(_) if meta::bounds(pool).await?.floor > floor => {
                file.set_len(0).and_then(|()| file.rewind()).map_err(unwritable)?;
            }
            result => return result,
        }
    }
    attempt(log, file, progress).await
}

async fn attempt(log: &Log, file: &File, progress: Progress<'_>) -> Result<(Manifest, Vec<u8>)> {
    let pool = &log.database().pool;
    let (mut transaction, mut writer) = (pool.begin_with(BEGIN).await?, Writer::new(file)?);
    let meta::Bounds { floor, horizon, head, log_id, .. } = meta::bounds(&mut *transaction).await?;
    let settings = sqlx::query_as("SELECT default_source, encode(key_fingerprint, 'hex') FROM annals.meta");
    let (default_source, key_fingerprint) = settings.fetch_one(&mut *transaction).await?;
    let (Cursor { position, hash }, created_by) = (head, env!("CARGO_PKG_VERSION").to_owned());
    let manifest = Manifest {
        log_id,
        position,
        hash,
        floor,
        horizon: (horizon < floor).then_some(horizon),
        created_at: time::now(),
        created_by,
        default_source,
        key_fingerprint,
    };
    writer.write(&Record::Manifest(manifest.clone()))?;
    copy(&mut transaction, SOURCES, Record::Source, &mut writer).await?;
    copy(&mut transaction, EPOCHS, Record::Epoch, &mut writer).await?;
    copy(&mut transaction, OBJECTS, Record::Object, &mut writer).await?;
    copy(&mut transaction, RECEIPTS, Record::Receipt, &mut writer).await?;
    copy(&mut transaction, CURSORS, Record::Cursor, &mut writer).await?;
    copy(&mut transaction, KEPT, |row| Record::Kept(Box::new(row)), &mut writer).await?;
    for (table, wanted) in views::TABLES.into_iter().filter(|_| floor > 0) {
        let sql = format!("SELECT to_json(it)::text FROM annals.projected_{table} it WHERE {wanted}");
        let mut rows = sqlx::query_scalar(AssertSqlSafe(sql)).fetch(&mut *transaction);
        while let Some(row) = rows.try_next().await? {
            writer
                .write(&Record::Projected(ProjectedRow { table: table.to_owned(), row: Payload::from_stored(row)? }))?;
        }
    }
    transaction.commit().await?;

    let (mut last, mut pace) = (log.cursor_at(floor).await?, Pace::default());
    while last.position < head.position {
        let read =
            scan::read(pool, &Filter::default(), last.position, head.position, Order::Ascending, &mut pace).await?;
        let before = last;
        block_in_place(|| {
            read.batches.into_iter().try_for_each(|batch| {
                if batch.prev_hash != last.hash {
                    return Err(meta::replaced(last.position));
                }
                last = batch.cursor();
                writer.write(&Record::Batch(batch))
            })
        })?;
        if last == before {
            break;
        }
        progress(last.position - floor, head.position - floor);
    }
    if last != head {
        return Err(meta::replaced(last.position));
    }
    Ok((manifest, writer.finish()?))
}

async fn copy<R>(
    connection: &mut PgConnection,
    sql: &'static str,
    record: fn(R) -> Record,
    writer: &mut Writer<'_>,
) -> Result<()>
where
    R: for<'r> FromRow<'r, PgRow> + Send + Unpin,
{
    let mut rows = sqlx::query_as(sql).fetch(connection);
    while let Some(row) = rows.try_next().await? {
        writer.write(&record(row))?;
    }
    Ok(())
}
