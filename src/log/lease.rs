//! The lease that makes one server the leader, which alone follows clusters and projects.
//!
//! The lease only keeps servers from doing the same work. Safety comes from its [`Term`]: the writer
//! reads it while it holds the append lock, and refuses what was sent under an older one. So no
//! clock decides anything, and a leader that cannot reach Postgres goes on buffering until it
//! learns that it has been replaced.

use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::types::Type;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Log;
use super::metrics::Counted;
use super::write::outwait_writers;
use crate::error::{Error, Result};
use crate::postgres::{Connection, Database, within};

/// How long a leader that is frozen or cut off keeps the others waiting.
const LIFETIME: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);
const CANDIDACY: Duration = Duration::from_millis(500);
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

impl Log {
    /// Runs `work` whenever this server leads, until `stop`. The work must end when its token is
    /// cancelled, which it is at `stop` and when the lease is lost. `outvoted` is called whenever
    /// another server is found to lead.
    pub(crate) async fn lead<F>(
        &self,
        holder: Uuid,
        stop: &CancellationToken,
        outvoted: impl Fn(),
        work: impl Fn(Term, CancellationToken) -> F,
    ) where
        F: Future<Output = ()>,
    {
        let mut lease = Lease { database: &self.database, holder, connection: None };
        while let Some(term) = stop.run_until_cancelled(lease.acquire(&outvoted)).await {
            tracing::info!(term = term.0, "this server leads");
            let (_leading, ending) = (Counted::new(&self.metrics.leader), stop.child_token());
            let working = async {
                // What the last leader has in flight must be in the log before the work reads it.
                if ending.run_until_cancelled(fence(&self.database)).await.is_some() {
                    work(term, ending.clone()).await;
                }
            };
            let mut working = std::pin::pin!(working);
            tokio::select! {
                () = &mut working => drop(lease.extend(term, Duration::ZERO).await),
                () = lease.keep(term) => {
                    tracing::warn!(term = term.0, "another server has taken the lease");
                    ending.cancel();
                    working.await;
                }
            }
        }
    }
}

async fn fence(database: &Database) {
    while let Err(error) = within(2 * STATEMENT_TIMEOUT, outwait_writers(database)).await {
        tracing::debug!(%error, "waiting for the last leader's writes");
        sleep(CANDIDACY).await;
    }
}

struct Lease<'a> {
    database: &'a Database,
    holder: Uuid,
    connection: Option<Connection>,
}

impl Lease<'_> {
    async fn acquire(&mut self, outvoted: impl Fn()) -> Term {
        let holder = self.holder;
        loop {
            let attempt = async {
                let parameters = [(&LIFETIME.as_secs_f64() as _, Type::FLOAT8), (&holder as _, Type::UUID)];
                Ok::<_, Error>(self.connect().await?.query_typed_opt(ACQUIRE, &parameters).await?)
            };
            match within(STATEMENT_TIMEOUT, attempt).await {
                Ok(Some(row)) => return Term(row.get(0)),
                Ok(None) => {
                    outvoted();
                    sleep(CANDIDACY).await;
                }
                // If Postgres was away, the leader may have frames in memory: let it come back first.
                Err(_) => {
                    self.connection = None;
                    while self.connect().await.is_err() {
                        sleep(CANDIDACY).await;
                    }
                    sleep(2 * RENEWAL).await;
                }
            }
        }
    }

    /// Returns only once another server is known to hold the lease.
    async fn keep(&mut self, term: Term) {
        loop {
            sleep(RENEWAL).await;
            if self.extend(term, LIFETIME).await == Ok(false) {
                return;
            }
        }
    }

    /// Whether the term is still the current one.
    async fn extend(&mut self, Term(term): Term, by: Duration) -> Result<bool> {
        let holder = self.holder;
        let attempt = async {
            let parameters =
                [(&by.as_secs_f64() as _, Type::FLOAT8), (&term as _, Type::INT8), (&holder as _, Type::UUID)];
            Ok::<_, Error>(self.connect().await?.execute_typed(RENEW, &parameters).await? == 1)
        };
        within(STATEMENT_TIMEOUT, attempt).await.inspect_err(|_| self.connection = None)
    }

    async fn connect(&mut self) -> Result<&Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.database.connect(drop).await?,
        };
        Ok(self.connection.insert(connection))
    }
}
