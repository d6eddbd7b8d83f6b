//! The connections on which sqlx runs its queries.
//!
//! sqlx's own pool will not do. It waits for ever on a connection that has gone silent, so that a
//! few such would leave none. It follows no failover, and it keeps settings and prepared statements
//! in the session, which a pooler in transaction mode hands to somebody else.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sqlx::postgres::{PgQueryResult, PgRow, PgStatement, PgTypeInfo};
use sqlx::{AssertSqlSafe, Connection, Either, Execute, Executor, PgConnection, Postgres, SqlStr};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::route::Route;

const CONNECTIONS: usize = 8;
/// How long a query waits for a connection, be the pool busy or the database down.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A connection that has rested for longer must answer before it gets a query.
const TRUSTED: Duration = Duration::from_millis(100);
/// How long it has for that, or to get rid of a query that was abandoned.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// A backend's caches only grow, and a standby that is down may have come back.
const LIFETIME: Duration = Duration::from_mins(30);
/// A plan that is reused for every key is hundreds of times slower for some.
const SETTINGS: [&str; 3] = ["plan_cache_mode = force_custom_plan", "jit = off", "statement_timeout = '30s'"];
/// Behind a pooler, an open transaction holds one of its few sessions. A connection that has gone silent would keep that
/// for minutes, and a few such would shut every new connection out.
const POOLED_SETTING: &str = "idle_in_transaction_session_timeout = '5s'";
/// Ends a query whose connection was given up. Not every system lets Postgres notice that.
const END_ABANDONED: &str =
    "SELECT set_config('client_connection_check_interval', '1s', false) WHERE version() ~ 'linux'";

/// A reference to it runs a query on any free connection.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    route: Arc<Route>,
    seats: Arc<Semaphore>,
    /// The one that was used last is on top.
    idle: Mutex<Vec<Held>>,
}

struct Held {
    connection: PgConnection,
    host: usize,
    is_pooled: bool,
    opened_at: Instant,
    used_at: Instant,
}

/// A connection out of the pool. Unless it is [finished](Self::commit), its work is rolled back.
pub struct Borrowed {
    /// Absent only while it is being dropped.
    parts: Option<(Held, OwnedSemaphorePermit)>,
    pool: Pool,
    in_transaction: bool,
}

impl Pool {
    pub(super) fn new(route: Arc<Route>) -> Self {
        Self(Arc::new(Shared { route, seats: Arc::new(Semaphore::new(CONNECTIONS)), idle: Mutex::default() }))
    }

    /// Starts a transaction with a BEGIN, which other statements may follow.
    pub async fn begin_with(&self, statements: &str) -> sqlx::Result<Borrowed> {
        self.acquire().await?.begin(statements).await
    }

    /// Takes leave of the database, and lends no more.
    pub async fn close(&self) {
        self.0.seats.close();
        let idle = std::mem::take(&mut *self.idle());
        for held in idle {
            _ = held.connection.close().await;
        }
    }

    pub(super) async fn acquire(&self) -> sqlx::Result<Borrowed> {
        let parts = timeout(ACQUIRE_TIMEOUT, async {
            let seat = self.0.seats.clone().acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed)?;
            loop {
                match self.reuse_or_open().await {
                    // The database may be restarting.
                    Err(sqlx::Error::Io(_)) => tokio::time::sleep(RETRY_PAUSE).await,
                    Err(sqlx::Error::Database(it)) if it.is_transient_in_connect_phase() => {
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                    held => return held.map(|held| (held, seat)),
                }
            }
        });
        let parts = parts.await.map_err(|_| sqlx::Error::PoolTimedOut)??;
        Ok(Borrowed { parts: Some(parts), pool: self.clone(), in_transaction: false })
    }

    /// Behind a pooler, even one query needs a transaction: sqlx sends its text and its values apart.
    async fn for_one_query(&self) -> sqlx::Result<Borrowed> {
        let borrowed = self.acquire().await?;
        if borrowed.is_pooled() { borrowed.begin("BEGIN").await } else { Ok(borrowed) }
    }

    async fn reuse_or_open(&self) -> sqlx::Result<Held> {
        let rested = {
            let mut idle = self.idle();
            idle.retain(|held| held.host == self.0.route.current() && held.opened_at.elapsed() < LIFETIME);
            idle.pop()
        };
        if let Some(mut held) = rested {
            if held.used_at.elapsed() < TRUSTED || succeeds(held.connection.ping()).await {
                return Ok(held);
            }
            // The others have rested for longer still.
            self.idle().clear();
        }
        let (number, host) = self.0.route.find().await.map_err(io::Error::other)?;
        let is_pooled = host.is_pooled();
        let mut connection = match is_pooled {
            true => host.for_sqlx.clone().statement_cache_capacity(0).connect().await?,
            false => host.for_sqlx.connect().await?,
        };
        if !is_pooled {
            connection.execute(AssertSqlSafe(SETTINGS.map(|it| format!("SET {it};")).concat() + END_ABANDONED)).await?;
        }
        Ok(Held { connection, host: number, is_pooled, opened_at: Instant::now(), used_at: Instant::now() })
    }

    fn take_back(&self, mut held: Held) {
        held.connection.shrink_buffers();
        self.idle().push(Held { used_at: Instant::now(), ..held });
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Held>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn succeeds<T>(exchange: impl Future<Output = sqlx::Result<T>>) -> bool {
    matches!(timeout(ANSWER_TIMEOUT, exchange).await, Ok(Ok(_)))
}

impl Borrowed {
    pub async fn commit(mut self) -> sqlx::Result<()> {
        if self.in_transaction {
            self.execute("COMMIT").await?;
        }
        if let Some((held, _seat)) = self.parts.take() {
            self.pool.take_back(held);
        }
        Ok(())
    }

    async fn begin(mut self, statements: &str) -> sqlx::Result<Self> {
        let (begin, rest) = statements.split_once(';').unwrap_or((statements, ""));
        let settings = SETTINGS.iter().chain([&POOLED_SETTING]).filter(|_| self.is_pooled());
        let settings = String::from_iter(settings.map(|it| format!("SET LOCAL {it};")));
        self.in_transaction = true;
        self.execute(AssertSqlSafe(format!("{begin};{settings}{rest}"))).await?;
        Ok(self)
    }

    fn is_pooled(&self) -> bool {
        self.parts.as_ref().is_some_and(|(held, _)| held.is_pooled)
    }
}

/// A query may be under way, or have failed. The connection is kept if it soon gets past that.
impl Drop for Borrowed {
    fn drop(&mut self) {
        let Some(((mut held, seat), runtime)) = self.parts.take().zip(tokio::runtime::Handle::try_current().ok())
        else {
            return;
        };
        let (pool, in_transaction) = (self.pool.clone(), self.in_transaction);
        runtime.spawn(async move {
            let is_sound = match in_transaction {
                true => succeeds(held.connection.execute("ROLLBACK")).await,
                false => succeeds(held.connection.ping()).await,
            };
            if is_sound {
                pool.take_back(held);
            }
            drop(seat);
        });
    }
}

impl Deref for Borrowed {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.parts.as_ref().expect("not yet dropped").0.connection
    }
}

impl DerefMut for Borrowed {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.parts.as_mut().expect("not yet dropped").0.connection
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

impl<'p> Executor<'p> for &'p Pool {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        Box::pin(async_stream::try_stream! {
            let mut borrowed = self.for_one_query().await?;
            let mut steps = borrowed.fetch_many(query);
            while let Some(step) = steps.try_next().await? {
                yield step;
            }
            drop(steps);
            borrowed.commit().await?;
        })
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        Box::pin(async move {
            let mut borrowed = self.for_one_query().await?;
            let row = borrowed.fetch_optional(query).await?;
            borrowed.commit().await.map(|()| row)
        })
    }

    fn prepare_with<'e>(self, sql: SqlStr, parameters: &'e [PgTypeInfo]) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'p: 'e,
    {
        Box::pin(async move { self.for_one_query().await?.prepare_with(sql, parameters).await })
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<sqlx::Describe<Postgres>>>
    where
        'p: 'e,
    {
        Box::pin(async move { self.for_one_query().await?.describe(sql).await })
    }
}
