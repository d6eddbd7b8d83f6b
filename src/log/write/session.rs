//! The writer's connection, and how it takes its turn.

use futures_util::future::{join, try_join};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Statement};

use super::plan::Head;
use super::transaction::AppendTxn;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::hash::Hash;
use crate::log::lease::Term;
use crate::log::read::meta;
use crate::postgres::{Connection, Database};

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const LOCK: &str = "LOCK annals.turn IN EXCLUSIVE MODE";
const HEAD: &str =
    "SELECT position, hash, recorded_at FROM annals.log WHERE position >= $1 ORDER BY position DESC LIMIT 1";
const INSERT: &str = include_str!("insert.sql");

/// A server that froze in the middle of a statement is beyond the idle timeout's reach.
const END_FROZEN_HOLDER: &str = "
    ROLLBACK;
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = 'annals.turn'::regclass AND granted AND mode = 'ExclusiveLock'
      AND datname = current_database() AND usename = current_user
      AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '5s'";

pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub struct Session {
    pub client: Connection,
    /// With them, the settings are the session's too. Without, each turn brings all that it needs.
    prepared: Option<Prepared>,
    begin: String,
}

struct Prepared {
    head: Statement,
    insert: Statement,
}

/// What a turn runs under, set for the transaction or for the session.
fn settings(is_local: bool) -> String {
    format!(
        "SELECT set_config('plan_cache_mode', 'force_generic_plan', {is_local}),
                set_config('lock_timeout', '2s', {is_local}),
                set_config('idle_in_transaction_session_timeout', '5s', {is_local}),
                set_config('synchronous_commit',
                    CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END,
                    {is_local})"
    )
}

impl Session {
    /// For a connection that does other work beside its turn.
    pub async fn open(database: &Database) -> Result<Self> {
        let begin = format!("{BEGIN}; {}; {LOCK}", settings(true));
        Ok(Self { client: database.connect(drop).await?, prepared: None, begin })
    }

    /// For a transaction that the caller begins, and that takes its turn only at its end.
    pub async fn open_for_late_turn(database: &Database) -> Result<Self> {
        Ok(Self { begin: format!("{}; {LOCK}", settings(true)), ..Self::open(database).await? })
    }

    /// For one turn after another.
    pub async fn open_prepared(database: &Database) -> Result<Self> {
        let session = Self::open(database).await?;
        if session.client.is_pooled() {
            return Ok(session);
        }
        session.client.batch_execute(&settings(false)).await?;
        let (head, insert) = try_join(session.client.prepare(HEAD), session.client.prepare(INSERT)).await?;
        Ok(Self { prepared: Some(Prepared { head, insert }), begin: format!("{BEGIN}; {LOCK}"), ..session })
    }

    /// `seen` is a head that the log has had, which saves looking in older partitions.
    pub async fn lock_head(&self, seen: Head) -> Result<AppendTxn<'_>> {
        let (begun, row) = join(self.begin(), self.head_from(seen.cursor.position)).await;
        if begun.as_ref().is_err_and(is_lock_timeout) {
            self.client.batch_execute(END_FROZEN_HOLDER).await?;
            return Err(Error::new(ErrorKind::Busy, "another connection holds the append lock"));
        }
        let row = match begun.and(row)? {
            None => self.head_from(0).await?,
            row => row,
        };
        let head = match row {
            Some(row) => Head {
                cursor: Cursor { position: number(&row, 0)?, hash: hash(&row, 1)? },
                recorded_at: row.try_get(2)?,
            },
            None => Head::default(),
        };
        Ok(AppendTxn { session: self, head, assumed: false })
    }

    /// Only for [plain](super::Request::is_plain) requests: if the guess is wrong, only the insert of
    /// batches notices.
    pub fn assume_head(&self, head: Head) -> AppendTxn<'_> {
        AppendTxn { session: self, head, assumed: true }
    }

    pub async fn check_writable(&self) -> Result<()> {
        let row = self.client.query_typed_one("SELECT current_setting('transaction_read_only')::bool", &[]).await?;
        if row.try_get(0)? { Err(Error::unavailable("the database is read-only")) } else { Ok(()) }
    }

    /// Ends the term if the log has lost `batch`, which was written in it. The leader's work then starts
    /// again from what the log has, rather than go on after the hole.
    pub async fn depose_if_lost(&self, (term, batch): (Term, Cursor)) -> Result<()> {
        let sql = concat!(
            "UPDATE annals.lease SET term = term + 1, expires_at = '-infinity' WHERE term = $1 AND NOT ",
            meta::holds!("$2", "$3")
        );
        let parameters: [Parameter; _] =
            [(&term.0, Type::INT8), (&batch.position.cast_signed(), Type::INT8), (&batch.hash.as_bytes(), Type::BYTEA)];
        if self.client.execute_typed(sql, &parameters).await? > 0 {
            tracing::warn!(position = batch.position, "the log has lost what the leader wrote, so its term ends");
        }
        Ok(())
    }

    pub async fn begin(&self) -> Result<(), tokio_postgres::Error> {
        self.client.batch_execute(&self.begin).await
    }

    pub async fn insert(&self, parameters: &[Parameter<'_>]) -> Result<u64, tokio_postgres::Error> {
        match &self.prepared {
            Some(prepared) => {
                self.client.execute_raw(&prepared.insert, Vec::from_iter(parameters.iter().map(value))).await
            }
            None => self.client.execute_typed(INSERT, parameters).await,
        }
    }

    async fn head_from(&self, position: u64) -> Result<Option<Row>, tokio_postgres::Error> {
        match &self.prepared {
            Some(prepared) => self.client.query_opt(&prepared.head, &[&position.cast_signed()]).await,
            None => self.client.query_typed_opt(HEAD, &[(&position.cast_signed(), Type::INT8)]).await,
        }
    }
}

/// Returns once every transaction that had the append lock, or was in line for it, has ended.
pub async fn outwait_writers(database: &Database) -> Result<()> {
    Session::open(database).await?.lock_head(Head::default()).await?.give_up().await
}

fn value<'a>((value, _): &Parameter<'a>) -> &'a (dyn ToSql + Sync) {
    *value
}

pub fn is_lock_timeout(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE)
}

pub fn number(row: &Row, column: impl tokio_postgres::row::RowIndex + std::fmt::Display) -> Result<u64> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned())
}

pub fn hash(row: &Row, column: usize) -> Result<Hash> {
    Hash::from_stored(row.try_get(column)?)
}
