//! Runs a user's query. What it may see is decided by Postgres alone: it runs as a login of its own,
//! which can read the views and nothing else. `SET ROLE` would not do, since a query can undo it.
//!
//! Each query gets a new connection, which is dropped without a commit, so that no setting or lock
//! outlives it.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor};
use tokio::sync::Semaphore;
use tokio_postgres::error::{ErrorPosition, Severity, SqlState};
use tokio_postgres::types::{Kind, ToSql, Type};
use tokio_postgres::{Client, Statement};

use super::Views;
use crate::api::table::{Column, Question, Table};
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::{self, SQL_ANSWER_BYTES};
use crate::event::text::{harmless, shorten};
use crate::event::time;
use crate::json::payload::Payload;
use crate::log::read::timed;
use crate::postgres::{Connection, Database, Pool, Settings, within};

/// More at once would take the CPU from appends.
const MAX_RUNNING: usize = 2;
const MAX_WAITING: usize = 64;
/// How long a query waits for the typed views to take in what was appended before it.
const FRESHNESS_WAIT: Duration = Duration::from_secs(2);
/// Added to the time limit, for a database that does not answer at all.
const SLACK: Duration = Duration::from_secs(5);

/// Of Postgres's message, and of its hint. Either can quote a value.
const MESSAGE_CHARACTERS: usize = 1000;

/// The function runs a query, and keeps a large row or a large error from being sent: the driver would hold all of it.
/// It has one row for each of the query's, and ends with a null if it has stopped at so many bytes.
const ANSWER: &str = "SELECT annals.bounded_answer($1, $2)";

/// A query that has been prepared holds a lock on each view that it reads.
const VIEWS_READ: &str = "
    SELECT DISTINCT relname::text FROM pg_locks JOIN pg_class c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND relkind = 'v' AND relnamespace = 'annals'::regnamespace";

const TOO_MIGHTY: &str = "
    SELECT EXISTS (
        SELECT FROM pg_roles r WHERE pg_has_role(r.oid, 'MEMBER') AND (
            rolsuper OR rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program', 'pg_signal_backend')
            OR EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                       WHERE nspname = 'annals' AND relkind IN ('r', 'p') AND has_table_privilege(r.oid, c.oid, 'SELECT'))))";
/// The grants that the role `$1` lacks. Servers that start together take turns by the migrations table.
const MISSING_GRANTS: &str = "
    SELECT format('GRANT USAGE ON SCHEMA annals TO %I', $1) WHERE NOT has_schema_privilege($1, 'annals', 'USAGE')
    UNION ALL
    SELECT format('GRANT EXECUTE ON FUNCTION annals.bounded_answer TO %I', $1)
    WHERE NOT has_function_privilege($1, 'annals.bounded_answer(text, bigint)', 'EXECUTE')
    UNION ALL
    SELECT format('GRANT SELECT ON %s TO %I', oid::regclass, $1) FROM pg_class
    WHERE relnamespace = 'annals'::regnamespace AND relkind = 'v' AND relname <> 'projection' AND NOT has_table_privilege($1, oid, 'SELECT')
      AND relowner = (SELECT relowner FROM pg_class WHERE oid = 'annals.events'::regclass)";

pub struct Console {
    views: Views,
    login: Database,
    standby: Option<Standby>,
    timeout: Duration,
    running: Semaphore,
    waiting: Semaphore,
}

struct Standby {
    /// The same login, at the standby.
    login: Database,
    /// For asking how far the projections have come there.
    pool: Pool,
}

impl Console {
    /// Checks that the login can see no table, and grants it the views.
    pub async fn open(views: Views, login: &Settings, standby: Option<&Settings>, timeout: Duration) -> Result<Self> {
        let at_standby = |standby| {
            Ok::<_, Error>(Standby {
                login: Database::new(&login.at_hosts_of(standby))?,
                pool: Database::new(standby)?.pool,
            })
        };
        let standby = standby.map(at_standby).transpose()?;
        let login = Database::new(login)?;
        let connection = login.connect(drop).await?;
        let role: String = connection.query_typed_one("SELECT current_user::text", &[]).await?.get(0);
        if connection.query_typed_one(TOO_MIGHTY, &[]).await?.get(0) {
            return Err(Error::invalid(format!(
                "the role {role} can reach more than the views: give one that has no other rights, as from CREATE ROLE annals_sql LOGIN"
            )));
        }
        timed(async {
            let mut transaction = views.pool().begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
            transaction.execute("LOCK annals.migrations IN EXCLUSIVE MODE").await?;
            for grant in
                sqlx::query_scalar::<_, String>(MISSING_GRANTS).bind(&role).fetch_all(&mut *transaction).await?
            {
                transaction.execute(AssertSqlSafe(grant)).await?;
            }
            transaction.commit().await
        })
        .await?;
        connection.batch_execute("SELECT FROM annals.events LIMIT 0").await.map_err(|error| {
            Error::invalid(format!(
                "the role {role} cannot read annals.events; is this the log's database? {}",
                Error::from(error)
            ))
        })?;
        Ok(Self {
            views,
            login,
            standby,
            timeout,
            running: Semaphore::new(MAX_RUNNING),
            waiting: Semaphore::new(MAX_WAITING),
        })
    }

    /// Also returns the names of the views that the query has read.
    pub async fn ask(&self, question: &Question) -> Result<(Table, Vec<String>)> {
        let rows = question.limit.unwrap_or(limits::SQL_DEFAULT_ROWS);
        if !(1..=limits::SQL_ROWS).contains(&rows) {
            return Err(Error::invalid(format!("Limit: must be from 1 to {}", limits::SQL_ROWS)));
        }
        let timeout = question.timeout.as_deref().map(time::parse_duration).transpose();
        let timeout = timeout.map_err(|error| error.about("Timeout"))?.unwrap_or(self.timeout).min(self.timeout);
        if question.query.trim().is_empty() || question.query.contains('\0') {
            return Err(Error::invalid("Query: must be one SQL query, without NUL"));
        }

        let busy = || Error::new(ErrorKind::Busy, format!("{MAX_RUNNING} other queries are running"));
        let _waiting = self.waiting.try_acquire().map_err(|_| busy())?;
        let _running = tokio::time::timeout(timeout, self.running.acquire()).await.map_err(|_| busy())?;
        let (login, connection, behind) = self.connect().await?;
        // A query whose asker has gone, or has all the rows it can take, must not run on.
        let cancel = login.cancel_on_drop(&connection);
        let (table, views) = within(timeout + SLACK, run(&connection, &question.query, rows, timeout)).await?;
        if !table.truncated {
            cancel.disarm();
        }
        Ok((Table { behind, ..table }, views))
    }

    /// Connects to the standby, or else to the primary. Also gives how many batches the views there lack.
    async fn connect(&self) -> Result<(&Database, Connection, u64)> {
        let log = self.views.log();
        let head = log.bounds().await?.head.position;
        if let Some(Standby { login, pool }) = &self.standby
            && let Some(ready) = log.on_standby(self.enter(login, pool, head)).await
        {
            return Ok(ready);
        }
        self.enter(&self.login, self.views.pool(), head).await
    }

    async fn enter<'a>(&self, login: &'a Database, pool: &Pool, head: u64) -> Result<(&'a Database, Connection, u64)> {
        let behind = self.views.catch_up(pool, head, FRESHNESS_WAIT).await?;
        Ok((login, login.connect(drop).await?, behind))
    }
}

async fn run(client: &Client, query: &str, max_rows: usize, timeout: Duration) -> Result<(Table, Vec<String>)> {
    let milliseconds = timeout.as_millis().clamp(1, i32::MAX as u128);
    let begin = format!(
        "BEGIN READ ONLY; SET LOCAL search_path = annals, public; SET LOCAL TimeZone = 'UTC'; SET LOCAL jit = off;
         SET LOCAL statement_timeout = {milliseconds}; SET LOCAL idle_in_transaction_session_timeout = {milliseconds};
         SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL cursor_tuple_fraction = 1;
         SET LOCAL client_min_messages = error"
    );
    client.batch_execute(&begin).await?;
    let refused = |error| explain(error, query, timeout);
    // Alone, the text is known to be one whole statement, which cannot break out of the wrapping.
    let query = without_terminator(query);
    let statement = client.prepare(query).await.map_err(refused)?;
    if !statement.params().is_empty() {
        return Err(Error::invalid("the query has parameters such as $1: write their values out"));
    }
    let wrapped = wrap(query, &statement, max_rows);
    client.prepare(&wrapped).await.map_err(|error| match error.code() {
        Some(&SqlState::SYNTAX_ERROR | &SqlState::FEATURE_NOT_SUPPORTED) => {
            Error::invalid("only a query that reads can run here: SELECT, WITH, VALUES or TABLE")
        }
        _ => refused(error),
    })?;
    let views = client.query_typed(VIEWS_READ, &[]).await.map_err(refused)?;
    let views = views.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?;

    let columns =
        statement.columns().iter().map(|it| Column { name: it.name().to_owned(), kind: type_name(it.type_()) });
    let mut table = Table { columns: columns.collect(), ..Table::default() };
    let max_bytes = SQL_ANSWER_BYTES as i64;
    let parameters = [(&wrapped as &(dyn ToSql + Sync), Type::TEXT), (&max_bytes as _, Type::INT8)];
    let mut rows = pin!(client.query_typed_raw(ANSWER, parameters).await.map_err(refused)?);
    while let Some(row) = rows.try_next().await.map_err(refused)? {
        let Some(json) = row.try_get::<_, Option<&str>>(0)?.filter(|_| table.rows.len() < max_rows) else {
            table.truncated = true;
            break;
        };
        table.rows.push(Payload::of_any_depth(json).map_err(|error| error.about("a row of the answer"))?);
    }
    Ok((table, views))
}

/// Has Postgres write each row as a JSON array.
fn wrap(query: &str, statement: &Statement, max_rows: usize) -> String {
    let names: Vec<_> = (1..=statement.columns().len()).map(|number| format!("c{number}")).collect();
    let values: Vec<_> = names.iter().map(|name| format!("to_json({name})")).collect();
    let aliases = if names.is_empty() { String::new() } else { format!("({})", names.join(", ")) };
    format!(
        "SELECT to_json(ARRAY[{}]::json[])::text FROM ({query}\n) answer {aliases} LIMIT {}",
        values.join(", "),
        max_rows + 1
    )
}

/// Drops the final semicolon, with the comments after it.
fn without_terminator(query: &str) -> &str {
    let is_comment = |line: &str| line.trim().is_empty() || line.trim_start().starts_with("--") && !line.contains('\'');
    match query.rsplit_once(';') {
        Some((before, after)) if after.lines().all(is_comment) => {
            before.trim_end_matches(|c: char| c == ';' || c.is_whitespace())
        }
        _ => query,
    }
}

fn type_name(kind: &Type) -> String {
    match kind.kind() {
        Kind::Array(element) => format!("{}[]", element.name()),
        _ => kind.name().to_owned(),
    }
}

/// The user wrote the query, and is told what Postgres says of it.
fn explain(error: tokio_postgres::Error, query: &str, timeout: Duration) -> Error {
    let Some(refusal) = error.as_db_error().filter(|it| it.parsed_severity() == Some(Severity::Error)) else {
        return error.into();
    };
    let shown = |text: &str| harmless(&shorten(text, MESSAGE_CHARACTERS)).into_owned();
    let message = shown(refusal.message());
    let hint =
        refusal.hint().filter(|hint| !hint.is_empty()).map(|hint| format!(". {}", shown(hint))).unwrap_or_default();
    let line = match refusal.position() {
        Some(ErrorPosition::Original(at)) if query.trim().contains('\n') => {
            Some(1 + query.chars().take(*at as usize - 1).filter(|c| *c == '\n').count() as u64)
        }
        _ => None,
    };
    let error = match *refusal.code() {
        SqlState::QUERY_CANCELED => {
            Error::invalid(format!("the query ran past its time limit of {}", time::duration(timeout)))
        }
        SqlState::T_R_SERIALIZATION_FAILURE => Error::unavailable(
            "the standby cancelled the query to keep up: set hot_standby_feedback there, or ask again",
        ),
        SqlState::INSUFFICIENT_PRIVILEGE | SqlState::READ_ONLY_SQL_TRANSACTION => {
            Error::new(ErrorKind::Forbidden, format!("{message}: a query can only read the views"))
        }
        SqlState::SYNTAX_ERROR if refusal.message().contains("multiple commands") => {
            Error::invalid("give one statement at a time")
        }
        _ => Error::invalid(format!("{message}{hint}")),
    };
    error.at_line(line)
}
