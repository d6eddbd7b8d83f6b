//! The lease that makes one server the leader, which alone runs recorders and chores.
//!
//! The lease only keeps servers from doing the same work. Safety comes from its [`Term`]: the writer
//! reads it while it holds the append lock, and refuses what was sent under an older one. So no
//! clock decides anything, and a leader that cannot reach Postgres goes on buffering until it
//! learns that it has been replaced.

use std::time::Duration;

use tokio_postgres::types::Type;
use uuid::Uuid;

use super::Log;
use super::write::outwait_writers;
use crate::error::{Error, Result};
use crate::postgres::{Connection, Database, within};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(3);

/// A leader that was killed has lost its connection, and need not be waited for.
const ACQUIRE: &str = "
    UPDATE annals.lease
    SET term = term + 1, holder = $2,
        expires_at = clock_timestamp() + make_interval(secs => $1), backend_pid = pg_backend_pid()
    WHERE expires_at < clock_timestamp() OR NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = backend_pid)
    RETURNING term";
/// After a failover that lost an election, the same term can be another server's.
const RENEW: &str = "
    UPDATE annals.lease SET expires_at = clock_timestamp() + make_interval(secs => $1), backend_pid = pg_backend_pid()
    WHERE term = $2 AND holder = $3";

/// One server's time as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Term(pub(super) i64);

impl Term {
    pub fn number(self) -> i64 {
        self.0
    }
}

/// One server's handle on the lease. It has a connection of its own, which no reader can take.
pub struct Lease<'a> {
    database: &'a Database,
    holder: Uuid,
    connection: Option<Connection>,
}

impl Log {
    pub(crate) fn lease(&self, holder: Uuid) -> Lease<'_> {
        Lease { database: &self.database, holder, connection: None }
    }

    /// Waits until every write that may have read an earlier term has committed or failed.
    pub(crate) async fn outwait_earlier_terms(&self) -> Result<()> {
        within(2 * STATEMENT_TIMEOUT, outwait_writers(&self.database)).await
    }
}

impl Lease<'_> {
    /// Takes the lease for `lifetime`, under a new term. Returns `None` if another server holds it.
    pub async fn try_acquire(&mut self, lifetime: Duration) -> Result<Option<Term>> {
        let holder = self.holder;
        let attempt = async {
            let parameters = [(&lifetime.as_secs_f64() as _, Type::FLOAT8), (&holder as _, Type::UUID)];
            Ok::<_, Error>(self.connect().await?.query_typed_opt(ACQUIRE, &parameters).await?)
        };
        Ok(within(STATEMENT_TIMEOUT, attempt).await?.map(|row| Term(row.get(0))))
    }

    /// Makes the lease end after `by` from now. Returns whether the term is still the current one.
    pub async fn extend(&mut self, Term(term): Term, by: Duration) -> Result<bool> {
        let holder = self.holder;
        let attempt = async {
            let parameters =
                [(&by.as_secs_f64() as _, Type::FLOAT8), (&term as _, Type::INT8), (&holder as _, Type::UUID)];
            Ok::<_, Error>(self.connect().await?.execute_typed(RENEW, &parameters).await? == 1)
        };
        within(STATEMENT_TIMEOUT, attempt).await.inspect_err(|_| self.connection = None)
    }

    pub async fn reconnect(&mut self) -> Result<()> {
        self.connection = None;
        self.connect().await.map(drop)
    }

    async fn connect(&mut self) -> Result<&Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.database.connect(drop).await?,
        };
        Ok(self.connection.insert(connection))
    }
}
