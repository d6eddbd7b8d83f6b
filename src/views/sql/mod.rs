//! Runs a user's query. What it may see is decided by Postgres alone: it runs as a login of its own,
//! which can read the views and nothing else. `SET ROLE` would not do, since a query can undo it.
//!
//! Each query gets a new connection, which is dropped without a commit, so that no setting or lock
//! outlives it.

mod login;
mod statement;

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::Semaphore;
use tokio_postgres::Client;
use tokio_postgres::error::{ErrorPosition, Severity, SqlState};
use tokio_postgres::types::{ToSql, Type};

use self::statement::Checked;
use super::{Projection, Views, declared};
use crate::api::table::{Question, Table};
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::{self, SQL_ANSWER_BYTES};
use crate::event::text::{harmless, shorten};
use crate::event::time;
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

/// A query holds a lock on each view that it names once it is prepared, and on those inside functions once it has run.
const VIEWS_READ: &str = "
    SELECT DISTINCT nspname::text, relname::text
    FROM pg_locks JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pid = pg_backend_pid() AND relkind = 'v' AND nspname NOT IN ('pg_catalog', 'information_schema')";

/// The views that a query has read.
pub struct Read {
    /// Their names in the schema `annals`.
    pub built_in: Vec<String>,
    /// How many batches the slowest of the built-in typed views lacked when the query began.
    pub typed_behind: u64,
    pub declared: Vec<DeclaredRead>,
}

pub struct DeclaredRead {
    /// That of its projection.
    pub name: String,
    /// How many batches it lacked when the query began.
    pub behind: u64,
    pub is_being_refilled: bool,
    pub has_wrong_types: bool,
}

/// A connection for one query.
struct Session<'a> {
    login: &'a Database,
    client: Connection,
    /// For asking how far the projections have come at the same host.
    pool: &'a Pool,
    /// The head of the log when the query arrived.
    head: u64,
    /// How many batches the typed views lacked of that.
    behind: u64,
}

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
        login::admit(&views, &login).await?;
        Ok(Self {
            views,
            login,
            standby,
            timeout,
            running: Semaphore::new(MAX_RUNNING),
            waiting: Semaphore::new(MAX_WAITING),
        })
    }

    pub async fn ask(&self, question: &Question) -> Result<(Table, Read)> {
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
        let session = self.connect().await?;
        // A query whose asker has gone must not run on.
        let cancel = session.login.cancel_on_drop(&session.client);
        let answer = within(timeout + FRESHNESS_WAIT + SLACK, self.run(&session, question, rows, timeout)).await?;
        cancel.disarm();
        Ok(answer)
    }

    /// Connects to the standby, or else to the primary.
    async fn connect(&self) -> Result<Session<'_>> {
        let log = self.views.log();
        let head = log.bounds().await?.head.position;
        if let Some(Standby { login, pool }) = &self.standby
            && let Some(ready) = log.on_standby(self.enter(login, pool, head)).await
        {
            return Ok(ready);
        }
        self.enter(&self.login, self.views.pool(), head).await
    }

    async fn enter<'a>(&self, login: &'a Database, pool: &'a Pool, head: u64) -> Result<Session<'a>> {
        let typed = Vec::from_iter(self.views.names().into_iter().filter(|name| self.views.is_typed(name)));
        let behind = self.views.catch_up(pool, &typed, head, FRESHNESS_WAIT).await?;
        Ok(Session { login, client: login.connect(drop).await?, pool, head, behind })
    }

    async fn run(
        &self,
        session: &Session<'_>,
        question: &Question,
        max_rows: usize,
        timeout: Duration,
    ) -> Result<(Table, Read)> {
        let client = &session.client;
        let [running, idle] =
            [timeout, timeout + FRESHNESS_WAIT + SLACK].map(|it| it.as_millis().clamp(1, i32::MAX as u128));
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL search_path = annals, public; SET LOCAL TimeZone = 'UTC';
             SET LOCAL jit = off; SET LOCAL statement_timeout = {running}; SET LOCAL idle_in_transaction_session_timeout = {idle};
             SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL cursor_tuple_fraction = 1;
             SET LOCAL client_min_messages = error"
        );
        client.batch_execute(&begin).await?;
        let refused = |error| explain_error(error, &question.query, timeout);
        let query = Checked::prepare(client, question, max_rows, timeout).await?;
        let declared = self.await_declared(session, &views_read(client).await.map_err(refused)?).await?;

        let mut table = Table { behind: session.behind, ..Table::default() };
        let max_bytes = SQL_ANSWER_BYTES as i64;
        let parameters = [(&query.sql as &(dyn ToSql + Sync), Type::TEXT), (&max_bytes as _, Type::INT8)];
        let mut rows = pin!(client.query_typed_raw(ANSWER, parameters).await.map_err(refused)?);
        while let Some(row) = rows.try_next().await.map_err(refused)? {
            match row.try_get::<_, Option<&str>>(0)?.filter(|_| table.rows.len() < max_rows) {
                Some(text) => table.rows.push(query.row(text).map_err(|error| error.about("a row of the answer"))?),
                None => table.truncated = true,
            }
        }
        table.behind = declared.iter().map(|view| view.behind).fold(table.behind, u64::max);
        let read = views_read(client).await.map_err(refused)?.into_iter();
        let built_in = read.filter(|(schema, _)| schema == "annals").map(|(_, name)| name).collect();
        Ok((Table { columns: query.columns, ..table }, Read { built_in, typed_behind: session.behind, declared }))
    }

    /// Waits briefly for the declared Views among these to catch up. One that is filling delays only its own readers.
    async fn await_declared(&self, session: &Session<'_>, read: &[(String, String)]) -> Result<Vec<DeclaredRead>> {
        if read.iter().all(|(schema, _)| schema == "annals") {
            return Ok(Vec::new());
        }
        let mut stored = declared::stored(session.pool).await?;
        stored.retain(|it| read.contains(&(it.view.definition.schema.clone(), it.view.definition.name.clone())));
        let names = Vec::from_iter(stored.iter().map(|it| it.view.name()));
        self.views.catch_up(session.pool, &names, session.head, FRESHNESS_WAIT).await?;
        let mut views = Vec::new();
        for view in stored.iter().filter(|it| !it.rebuilding).map(|it| &it.view) {
            views.push(DeclaredRead {
                name: view.name().to_owned(),
                behind: self.views.catch_up(session.pool, &[view.name()], session.head, Duration::ZERO).await?,
                is_being_refilled: stored.iter().any(|it| it.rebuilding && it.view.name() == view.name()),
                has_wrong_types: view.has_wrong_types(session.pool).await?,
            });
        }
        Ok(views)
    }
}

/// Each with its schema.
async fn views_read(client: &Client) -> Result<Vec<(String, String)>, tokio_postgres::Error> {
    client.query_typed(VIEWS_READ, &[]).await?.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

/// The user wrote the query, and is told what Postgres says of it.
fn explain_error(error: tokio_postgres::Error, query: &str, timeout: Duration) -> Error {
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
