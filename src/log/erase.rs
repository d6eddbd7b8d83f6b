//! The log's own part in an erasure: its rows, and those that retention has kept.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::Log;
use super::read::timed;
use crate::error::{Error, Result};
use crate::event::batch::Batch;
use crate::event::erasure::{Place, STAND_IN};
use crate::event::hash::Hash;
use crate::event::{Event, notices, source};
use crate::json::payload::Payload;
use crate::postgres::Pool;

/// How many rows one statement erases, or one query reads of what is left below the floor.
const STEP_ROWS: usize = 500;

/// SQL for the places in `$1` and `$2`, which [`columns`] gives.
pub const ERASED: &str = "unnest($1::bigint[], $2::int[]) erased (position, ord)";

/// Is given an event that no replay reaches, as the only one of its batch, and its place in that.
pub type Visitor<'a> = &'a mut (dyn FnMut(&Batch, u32) -> Result<()> + Send);

#[derive(sqlx::FromRow)]
struct Remnant {
    position: i64,
    ord: i32,
    index: i64,
    epoch: i32,
    time: DateTime<Utc>,
    system: bool,
    source: String,
    topic: String,
    r#type: String,
    key: String,
    namespace: String,
    filter_keys: Option<Vec<String>>,
    payload: String,
}

pub fn columns(places: &[Place]) -> (Vec<i64>, Vec<i32>) {
    places.iter().map(|(position, ord)| (position.cast_signed(), ord.cast_signed())).unzip()
}

/// SQL for what takes the place of a payload, whose text the expression gives. One that is erased stays as it is.
pub fn stand_in(payload: &str) -> String {
    let [start, end] = STAND_IN;
    format!(
        "CASE WHEN starts_with({payload}, '{start}') THEN {payload}
              ELSE '{start}' || encode(sha256(convert_to({payload}, 'UTF8')), 'hex') || '{end}' END"
    )
}

/// Runs a query for events above the position `$1`, up to `$2`, which has the columns of the log's table. Returns the
/// highest position that it has found.
pub async fn visit(pool: &Pool, sql: String, (after, last): (u64, u64), visitor: Visitor<'_>) -> Result<Option<u64>> {
    let query = sqlx::query_as::<_, Remnant>(AssertSqlSafe(sql)).bind(after.cast_signed()).bind(last.cast_signed());
    timed(async {
        let (mut rows, mut reached) = (query.fetch(pool), None);
        while let Some(row) = rows.try_next().await? {
            let ord = row.ord.cast_unsigned();
            let batch = row.into_batch()?;
            reached = reached.max(Some(batch.position));
            visitor(&batch, ord)?;
        }
        Ok::<_, Error>(reached)
    })
    .await
}

impl Remnant {
    fn into_batch(self) -> Result<Batch> {
        let Self { time, system, source, filter_keys, namespace, .. } = self;
        let index = self.index.cast_unsigned();
        let event = Event { filter_keys, namespace, index, ..Event::new(self.topic, self.r#type, self.key) };
        Ok(Batch {
            index,
            events: vec![event.with_stored_payload(self.payload, Payload::from_stored_or_jsonb)?],
            position: self.position.cast_unsigned(),
            source,
            epoch: self.epoch.cast_unsigned(),
            time,
            recorded_at: time,
            system,
            actor: String::new(),
            prev_hash: Hash::default(),
            hash: Hash::default(),
            partial: true,
        })
    }
}

impl Log {
    /// Visits the first rows that are left in a range of pruned positions. Returns how far it has come.
    pub(crate) async fn visit_kept(&self, range: (u64, u64), visitor: Visitor<'_>) -> Result<u64> {
        let sql = format!(
            "SELECT * FROM annals.at_hand() WHERE position > $1 AND position <= $2
             ORDER BY position FETCH FIRST {STEP_ROWS} ROWS WITH TIES"
        );
        Ok(visit(&self.database.pool, sql, range, visitor).await?.unwrap_or(range.1))
    }

    /// The position and the name of each object that one of these batches wrote, and that has not changed since.
    pub(crate) async fn current_objects(&self, positions: &[u64]) -> Result<BTreeSet<(u64, String)>> {
        let positions = Vec::from_iter(positions.iter().map(|position| position.cast_signed()));
        let query =
            sqlx::query_as("SELECT position, name FROM annals.objects WHERE position = ANY ($1)").bind(positions);
        let rows: Vec<(i64, String)> = timed(query.fetch_all(&self.database.pool)).await?;
        Ok(rows.into_iter().map(|(position, name)| (position.cast_unsigned(), name)).collect())
    }

    /// It is safe to repeat.
    pub(crate) async fn erase_rows(&self, places: &[Place]) -> Result<()> {
        for (positions, ords) in places.chunks(STEP_ROWS).map(columns) {
            let mut transaction = timed(self.database.pool.begin_with("BEGIN; SET LOCAL annals.erasing = on")).await?;
            for table in ["log", "kept"] {
                let sql = format!(
                    "UPDATE annals.{table} it SET payload = {}, clean = NULL FROM {ERASED}
                     WHERE it.position = ANY ($1) AND (it.position, it.ord) = (erased.position, erased.ord)",
                    stand_in("payload")
                );
                timed(sqlx::query(AssertSqlSafe(sql)).bind(&positions).bind(&ords).execute(&mut *transaction)).await?;
            }
            timed(transaction.commit()).await?;
        }
        Ok(())
    }

    /// Clears the texts beside the log that may quote a payload: the details of alerts, and receivers' answers.
    pub(crate) async fn erase_quotations(&self) -> Result<()> {
        let sql = "UPDATE annals.firing SET details = NULL WHERE details IS NOT NULL;
                   UPDATE annals.cursors SET reason = NULL, rejection = split_part(rejection, ': ', 1)
                   WHERE coalesce(reason, rejection) IS NOT NULL";
        timed(sqlx::raw_sql(sql).execute(&self.database.pool)).await.map(drop)
    }

    /// Whether an erasure was asked for after this position.
    pub(crate) async fn has_erasure_after(&self, position: u64) -> Result<bool> {
        let sql =
            "SELECT EXISTS (SELECT FROM annals.log WHERE topic = $1 AND position > $2 AND source = $3 AND type = $4)";
        let query = sqlx::query_scalar(sql).bind(notices::ERASURE).bind(position.cast_signed());
        timed(query.bind(source::ANNALS).bind(notices::ERASED).fetch_one(&self.database.pool)).await
    }
}
