//! Reads the log's state for a snapshot, as of one moment. The fields of each row are the columns of its table.

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgConnection};

use super::Log;
use super::objects::{Object, ObjectId};
use super::read::meta;
use crate::api::snapshot::Manifest;
use crate::error::Result;
use crate::event::time;
use crate::postgres::Borrowed;

/// It lasts as long as its reader takes.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0;
                     SET LOCAL idle_in_transaction_session_timeout = 0";

/// A row of one of the log's tables that a snapshot carries.
pub trait StateRow: for<'r> FromRow<'r, PgRow> + Serialize + DeserializeOwned + Send + Unpin {
    const TABLE: &str;
    const SELECT: &str;
}

#[derive(Serialize, Deserialize, sqlx::FromRow)]
pub struct SourceRow {
    pub name: String,
    kind: String,
}

#[derive(Serialize, Deserialize, sqlx::FromRow)]
pub struct EpochRow {
    source: String,
    epoch: i32,
    pruned_index: i64,
    pruned_until: Option<DateTime<Utc>>,
    bearings: Option<String>,
    pruned_gaps: Option<i64>,
    views_pruned_until: Option<DateTime<Utc>>,
}

#[derive(Serialize, Deserialize, sqlx::FromRow)]
pub struct ObjectRow {
    pub kind: String,
    namespace: String,
    name: String,
    create_index: i64,
    modify_index: i64,
    position: i64,
    value: String,
    /// `\x` and hex.
    private: Option<String>,
}

#[derive(Serialize, Deserialize, sqlx::FromRow)]
pub struct ReceiptRow {
    source: String,
    key: String,
    /// `\x` and hex.
    fingerprint: String,
    last_source: String,
    index: i64,
    position: i64,
    appended: i64,
    duplicates: i64,
    recorded_at: DateTime<Utc>,
}

#[derive(Serialize, Deserialize, sqlx::FromRow)]
pub struct CursorRow {
    id: String,
    position: i64,
    sent: i64,
    failures: i32,
}

/// Its hashes and its digest are `\x` and hex.
#[derive(Serialize, Deserialize, sqlx::FromRow)]
pub struct KeptRow {
    position: i64,
    ord: i32,
    index: i64,
    time: DateTime<Utc>,
    recorded_at: DateTime<Utc>,
    epoch: i32,
    system: bool,
    source: String,
    topic: String,
    r#type: String,
    key: String,
    namespace: String,
    actor: String,
    prev_hash: String,
    hash: String,
    digest: Option<String>,
    filter_keys: Option<Vec<String>>,
    payload: String,
}

impl StateRow for SourceRow {
    const TABLE: &str = "sources";
    const SELECT: &str = "SELECT name, kind FROM annals.sources ORDER BY name";
}

impl StateRow for EpochRow {
    const TABLE: &str = "epochs";
    const SELECT: &str = "SELECT source, epoch, pruned_index, pruned_until, bearings, pruned_gaps, views_pruned_until
                          FROM annals.epochs ORDER BY source, epoch";
}

impl StateRow for ObjectRow {
    const TABLE: &str = "objects";
    /// The list of servers belongs to the place, not to the log.
    const SELECT: &str = r"
        SELECT kind, namespace, name, create_index, modify_index, position, value, '\x' || encode(private, 'hex') AS private
        FROM annals.objects WHERE kind <> 'Member' ORDER BY kind, namespace, name";
}

impl StateRow for ReceiptRow {
    const TABLE: &str = "receipts";
    const SELECT: &str = r"
        SELECT source, key, '\x' || encode(fingerprint, 'hex') AS fingerprint, last_source, index, position, appended,
               duplicates, recorded_at
        FROM annals.receipts";
}

impl StateRow for CursorRow {
    const TABLE: &str = "cursors";
    const SELECT: &str = "SELECT id, position, sent, 0 AS failures FROM annals.cursors ORDER BY id";
}

impl StateRow for KeptRow {
    const TABLE: &str = "kept";
    const SELECT: &str = r"
        SELECT position, ord, index, time, recorded_at, epoch, system, source, topic, type, key, namespace, actor,
               '\x' || encode(prev_hash, 'hex') AS prev_hash, '\x' || encode(hash, 'hex') AS hash,
               '\x' || encode(digest, 'hex') AS digest, filter_keys, payload
        FROM annals.kept ORDER BY position, ord";
}

impl ObjectRow {
    pub fn into_object(self) -> Result<(ObjectId, Object), hex::FromHexError> {
        let Self { kind, namespace, name, create_index, modify_index, value, private, .. } = self;
        let private = private.map(|text| hex::decode(text.trim_start_matches("\\x"))).transpose()?;
        let (create_index, modify_index) = (create_index.cast_unsigned(), modify_index.cast_unsigned());
        Ok((ObjectId { kind, namespace, name }, Object { value, private, create_index, modify_index }))
    }
}

/// A read-only transaction, in which all that is read is of one moment.
pub struct Dump(Borrowed);

impl Log {
    /// Starts a dump, and describes the log as it sees it.
    pub(crate) async fn begin_dump(&self) -> Result<(Dump, Manifest)> {
        let mut transaction = self.database.pool.begin_with(BEGIN).await?;
        let meta::Bounds { floor, horizon, views_floor, head, log_id, .. } = meta::bounds(&mut *transaction).await?;
        let settings = sqlx::query_as("SELECT default_source, encode(key_fingerprint, 'hex') FROM annals.meta");
        let (default_source, key_fingerprint) = settings.fetch_one(&mut *transaction).await?;
        let manifest = Manifest {
            log_id,
            position: head.position,
            hash: head.hash,
            floor,
            horizon: (horizon < floor).then_some(horizon),
            views_floor: (views_floor < floor).then_some(views_floor),
            created_at: time::now(),
            created_by: env!("CARGO_PKG_VERSION").to_owned(),
            default_source,
            key_fingerprint,
        };
        Ok((Dump(transaction), manifest))
    }
}

impl Dump {
    /// Passes each row of a table to `write`.
    pub async fn each<R: StateRow>(&mut self, mut write: impl FnMut(R) -> Result<()>) -> Result<()> {
        let mut rows = sqlx::query_as(R::SELECT).fetch(&mut *self.0);
        while let Some(row) = rows.try_next().await? {
            write(row)?;
        }
        Ok(())
    }

    /// For reading the projections' tables as of the same moment.
    pub fn transaction(&mut self) -> &mut PgConnection {
        &mut self.0
    }

    pub async fn finish(self) -> Result<()> {
        Ok(self.0.commit().await?)
    }
}
