//! Connecting to Postgres, migrating it, and running a private one.

pub mod errors;
pub mod managed;
mod migrate;
mod parameters;
mod passfile;
mod pool;
mod route;
mod settings;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::CancelToken;
use tokio_postgres_rustls::MakeRustlsConnect;

pub use self::pool::{Borrowed, Pool};
pub use self::route::Connection;
use self::route::{Notified, Route};
pub use self::settings::Settings;
use crate::error::{Error, Result};

/// The oldest major version that annals runs on.
pub const OLDEST_VERSION: u32 = 14;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);

/// One database, reached by two drivers: sqlx for reads, and tokio-postgres for the connections
/// that pipeline and listen.
#[derive(Clone)]
pub struct Database {
    /// For reads.
    pub(crate) pool: Pool,
    /// For the small queries that appends wait for, which must not queue behind reads.
    pub(crate) reserve: Pool,
    route: Arc<Route>,
}

impl Database {
    /// Connects, checks that the database will do, and brings its schema up to date.
    pub async fn open(settings: &Settings) -> Result<Self> {
        let database = Self::new(settings)?;
        check_suitable(&*database.connect(drop).await?).await?;
        migrate::run(&database.pool).await?;
        Ok(database)
    }

    /// Connects only when asked to.
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self::on(Arc::new(Route::new(settings)?)))
    }

    /// A handle that shares no connection with this one, and follows the same failovers.
    pub(crate) fn with_new_pools(&self) -> Self {
        Self::on(self.route.clone())
    }

    fn on(route: Arc<Route>) -> Self {
        Self { pool: Pool::new(route.clone()), reserve: Pool::new(route.clone()), route }
    }

    pub(crate) async fn close(&self) {
        self.pool.close().await;
        self.reserve.close().await;
    }

    /// Opens a connection outside the pool.
    pub async fn connect(&self, notified: impl Notified) -> Result<Connection> {
        self.route.connect(notified).await
    }

    /// Postgres does not notice that a connection has closed until its statement ends.
    ///
    /// A pooler is sent no cancel request. It drops one whose connection has closed, and PgBouncer 1.18 can crash on one
    /// that comes a moment sooner.
    pub(crate) fn cancel_on_drop(&self, connection: &Connection) -> Canceller {
        Canceller((!connection.is_pooled()).then(|| (connection.cancel_token(), self.route.tls.clone())))
    }
}

/// Cancels a connection's statement when it is dropped.
pub(crate) struct Canceller(Option<(CancelToken, MakeRustlsConnect)>);

impl Canceller {
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for Canceller {
    fn drop(&mut self) {
        if let Some((token, tls)) = self.0.take() {
            tokio::spawn(async move { within(CANCEL_TIMEOUT, token.cancel_query(tls)).await });
        }
    }
}

/// Gives up on a database that neither answers nor hangs up.
pub async fn within<T, E: Into<Error>>(limit: Duration, work: impl Future<Output = Result<T, E>>) -> Result<T> {
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Error::unavailable(format!("the database did not answer within {} s", limit.as_secs()))),
    }
}

async fn check_suitable(client: &tokio_postgres::Client) -> Result<()> {
    let sql = "SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
                      current_setting('transaction_read_only')::bool, current_setting('fsync')::bool";
    let row = client.query_typed_one(sql, &[]).await?;
    let (version, encoding, read_only, fsync): (i32, &str, bool, bool) =
        (row.get(0), row.get(1), row.get(2), row.get(3));
    if version.cast_unsigned() < OLDEST_VERSION {
        return Err(Error::invalid(format!("this is Postgres {version}, and annals needs {OLDEST_VERSION} or later")));
    }
    if encoding != "UTF8" {
        return Err(Error::invalid(format!(
            "the database's encoding is {encoding}, and annals needs UTF8: \
             CREATE DATABASE annals ENCODING 'UTF8' TEMPLATE template0"
        )));
    }
    if read_only {
        return Err(Error::unavailable("the database is read-only: give the address of the primary"));
    }
    if !fsync {
        tracing::warn!("Postgres runs with fsync off, so a power cut can lose acknowledged events");
    }
    Ok(())
}
