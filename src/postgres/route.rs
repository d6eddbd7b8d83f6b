//! Finds the host to talk to among those of a URL, and whether a pooler stands before it.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Config, Notification};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Settings, tls, within};
use crate::error::{Error, Result};

/// How long the host that answered last has before the others are tried too.
const HEAD_START: Duration = Duration::from_millis(200);
/// Postgres keeps this for the session. A pooler, which has no session to keep it in, refuses or drops it.
const MARK: &str = "-c annals.direct=on";
/// What the cause of a failed connection says, and what to do about that. The first that fits counts.
const MISTAKES: [(&str, &str); 6] = [
    ("no encryption", "if the database takes only TLS, give sslmode=require"),
    ("UnknownIssuer", "name the file of its authority's certificate in sslrootcert"),
    ("CaUsedAsEndEntity", "it shows an authority's certificate: name a copy of that one in sslrootcert"),
    ("not valid for name", "use a name that its certificate has, or sslmode=verify-ca"),
    ("did not use channel binding", "channel_binding=require needs TLS, and a password that is checked with SCRAM"),
    ("SCRAM channel binding check failed", "if a proxy of yours ends the TLS, give channel_binding=disable"),
];

pub trait Notified: Fn(Notification) + Clone + Send + Sync + 'static {}
impl<F: Fn(Notification) + Clone + Send + Sync + 'static> Notified for F {}

pub struct Route {
    hosts: Vec<Host>,
    /// The host that answered last.
    current: AtomicUsize,
    needs_primary: bool,
    connect_timeout: Duration,
    address: String,
    pub tls: MakeRustlsConnect,
}

pub struct Host {
    name: String,
    config: Config,
    pub for_sqlx: tls::Connector,
    is_pooled: OnceLock<bool>,
}

impl Host {
    pub fn is_pooled(&self) -> bool {
        self.is_pooled.get() == Some(&true)
    }
}

impl Route {
    pub fn new(settings: &Settings) -> Result<Self> {
        let tls = tls::client_config(&settings.tls)?;
        let hosts = settings.hosts.iter().map(|host| Host {
            name: host.to_string(),
            config: settings.for_tokio_postgres(host),
            for_sqlx: settings.for_sqlx(host, &tls),
            is_pooled: OnceLock::new(),
        });
        Ok(Self {
            hosts: hosts.collect(),
            current: AtomicUsize::new(0),
            needs_primary: settings.hosts.len() > 1 && !settings.takes_standby,
            connect_timeout: settings.connect_timeout,
            address: settings.to_string(),
            tls: MakeRustlsConnect::new(tls),
        })
    }

    pub fn current(&self) -> usize {
        self.current.load(Ordering::Relaxed)
    }

    /// The host to use, and its number. sqlx knows neither lists of hosts nor poolers, and so is told.
    pub async fn find(&self) -> Result<(usize, &Host)> {
        let number = match &self.hosts[..] {
            [only] if only.is_pooled.get().is_some() => 0,
            _ => self.race(drop).await?.0,
        };
        Ok((number, &self.hosts[number]))
    }

    pub async fn connect(&self, notified: impl Notified) -> Result<Connection> {
        Ok(self.race(notified).await?.1)
    }

    /// Tries the hosts side by side, since one that is down may take all of the timeout to show it.
    async fn race(&self, notified: impl Notified) -> Result<(usize, Connection)> {
        let (current, mut attempts, mut causes) = (self.current(), FuturesUnordered::new(), Vec::new());
        for (number, host) in self.hosts.iter().enumerate() {
            let notified = notified.clone();
            attempts.push(async move {
                if number != current {
                    tokio::time::sleep(HEAD_START).await;
                }
                // The driver's own timeout covers only TCP's handshake.
                (number, within(self.connect_timeout, self.try_host(host, notified)).await)
            });
        }
        while let Some((number, attempt)) = attempts.next().await {
            let host = &self.hosts[number].name;
            match attempt {
                Ok(connection) => {
                    if self.current.swap(number, Ordering::Relaxed) != number {
                        tracing::info!(host, "the database is reached at another of its hosts");
                    }
                    return Ok((number, connection));
                }
                Err(error) if self.hosts.len() == 1 => causes.push(error.to_string()),
                Err(error) => causes.push(format!("{host}: {error}")),
            }
        }
        // Whatever keeps the server out, a wrong password too, is no fault of a client's request.
        let causes = causes.join("; ");
        let advice = MISTAKES.iter().find(|(sign, _)| causes.contains(sign)).map(|(_, advice)| format!(": {advice}"));
        Err(Error::unavailable(format!("cannot connect to {}: {causes}{}", self.address, advice.unwrap_or_default())))
    }

    async fn try_host(&self, host: &Host, notified: impl Notified) -> Result<Connection> {
        let mut connection = match host.is_pooled.get() {
            Some(_) => self.open(&host.config, notified).await?,
            None => self.open_first(host, notified).await?,
        };
        connection.is_pooled = host.is_pooled();
        if self.needs_primary && connection.query_typed_one("SELECT pg_is_in_recovery()", &[]).await?.try_get(0)? {
            return Err(Error::unavailable("it is a standby"));
        }
        Ok(connection)
    }

    async fn open_first(&self, host: &Host, notified: impl Notified) -> Result<Connection> {
        let mut marked = host.config.clone();
        marked.options(format!("{} {MARK}", host.config.get_options().unwrap_or_default()));
        let refusals = [SqlState::PROTOCOL_VIOLATION, SqlState::FEATURE_NOT_SUPPORTED];
        let connection = match self.open(&marked, notified.clone()).await {
            Err(error) if error.code().is_some_and(|code| refusals.contains(code)) => {
                self.open(&host.config, notified).await?
            }
            opened => opened?,
        };
        let sql = "SELECT current_setting('annals.direct', true) IS DISTINCT FROM 'on'";
        let is_pooled = connection.query_typed_one(sql, &[]).await?.try_get(0)?;
        if host.is_pooled.set(is_pooled).is_ok() && is_pooled {
            tracing::info!(host = host.name, "a pooler stands before the database");
        }
        Ok(connection)
    }

    async fn open(&self, config: &Config, notified: impl Notified) -> Result<Connection, tokio_postgres::Error> {
        let (client, mut connection) = config.connect(self.tls.clone()).await?;
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    notified(notification);
                }
            }
        });
        Ok(Connection { client, driver: AbortOnDropHandle::new(driver), is_pooled: false })
    }
}

/// A tokio-postgres connection. Dropping it closes the socket at once, which ends its transaction.
pub struct Connection {
    client: tokio_postgres::Client,
    driver: AbortOnDropHandle<()>,
    is_pooled: bool,
}

impl Connection {
    /// Waits until the other side is gone. The connection must be dropped afterwards.
    pub async fn closed(&mut self) {
        _ = (&mut self.driver).await;
    }

    /// Whether each transaction may run in another session, so that no setting, prepared statement
    /// or LISTEN must outlive one.
    pub(crate) fn is_pooled(&self) -> bool {
        self.is_pooled
    }

    /// For work that cannot be in a transaction. Behind a pooler, the role's own limits stay.
    pub(crate) async fn lift_timeouts(&self) -> Result<()> {
        if !self.is_pooled {
            self.batch_execute("SET statement_timeout = 0; SET lock_timeout = 0").await?;
        }
        Ok(())
    }
}

impl Deref for Connection {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}
