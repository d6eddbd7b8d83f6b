//! Connecting to Postgres, migrating it, and running a private one.

pub mod errors;
pub mod managed;
mod migrate;
mod settings;
mod tls;

use std::future::poll_fn;
use std::ops::Deref;
use std::time::Duration;

use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool};
use tokio_postgres::{AsyncMessage, CancelToken, Notification};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

pub use self::settings::Settings;
use crate::error::{Error, Result};

/// The oldest major version that annals runs on.
pub const OLDEST_VERSION: u32 = 14;
const READ_CONNECTIONS: u32 = 8;
/// How long a read waits for a connection, be the pool busy or the database down.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);

/// One database, reached by two drivers: sqlx's pool for reads, and tokio-postgres for the
/// connections that pipeline and listen.
#[derive(Clone)]
pub struct Database {
    /// For reads.
    pub pool: PgPool,
    config: tokio_postgres::Config,
    tls: MakeRustlsConnect,
    address: String,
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
        let pool = PgPoolOptions::new()
            .max_connections(READ_CONNECTIONS)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .after_connect(|connection, _| {
                // A plan that is reused for every key is hundreds of times slower for some.
                let setup = "SET plan_cache_mode = force_custom_plan; SET jit = off; SET statement_timeout = '30s'";
                Box::pin(async move { connection.execute(setup).await.map(drop) })
            })
            .connect_lazy_with(settings.for_sqlx());
        let tls = MakeRustlsConnect::new(tls::client_config(&settings.tls)?);
        Ok(Self { pool, config: settings.for_tokio_postgres(), tls, address: settings.to_string() })
    }

    /// Opens a connection outside the pool.
    pub async fn connect(&self, notified: impl Fn(Notification) + Send + 'static) -> Result<Connection> {
        // The driver's own timeout covers only TCP's handshake.
        let limit = self.config.get_connect_timeout().copied().unwrap_or(ACQUIRE_TIMEOUT);
        let connected = within(limit, self.config.connect(self.tls.clone())).await;
        // Whatever keeps the server out, a wrong password too, is no fault of a client's request.
        let (client, mut connection) =
            connected.map_err(|error| Error::unavailable(format!("cannot connect to {}: {error}", self.address)))?;
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    notified(notification);
                }
            }
        });
        Ok(Connection { client, driver: AbortOnDropHandle::new(driver) })
    }

    /// Postgres does not notice that a connection has closed until its statement ends.
    pub(crate) fn cancel_on_drop(&self, connection: &Connection) -> Canceller {
        Canceller(Some((connection.cancel_token(), self.tls.clone())))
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
            tokio::spawn(async move { within(ACQUIRE_TIMEOUT, token.cancel_query(tls)).await });
        }
    }
}

/// A tokio-postgres connection. Dropping it closes the socket at once, which ends its transaction.
pub struct Connection {
    client: tokio_postgres::Client,
    driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Waits until the other side is gone. The connection must be dropped afterwards.
    pub async fn closed(&mut self) {
        _ = (&mut self.driver).await;
    }
}

impl Deref for Connection {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        &self.client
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
