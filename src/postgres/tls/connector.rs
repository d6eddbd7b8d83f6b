//! Opens sqlx's connections.
//!
//! sqlx adds `sslrootcert` to the system's roots, refuses old certificates, has no channel binding, and takes neither
//! a TLS configuration nor a socket of ours. So where its own TLS will not do, the session is made here, with the
//! configuration that tokio-postgres has, and sqlx reaches it through a Unix socket that only this process may use.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use super::binding;

/// The message that asks Postgres for TLS: its length, 8, and the code 80877103.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

#[derive(Clone)]
pub struct Connector {
    pub options: PgConnectOptions,
    pub tls: Arc<ClientConfig>,
    /// Whether sqlx's own TLS is known not to do. It is tried first otherwise, since it saves a copy of each byte.
    pub needs_relay: Arc<AtomicBool>,
    /// The password, if the login must use channel binding.
    pub bound_login: Option<String>,
    /// What to dial in the place of the host's name.
    pub address: Option<IpAddr>,
}

impl Connector {
    pub fn statement_cache_capacity(self, capacity: usize) -> Self {
        Self { options: self.options.statement_cache_capacity(capacity), ..self }
    }

    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        if !self.needs_relay.load(Ordering::Relaxed) {
            match self.options.connect().await {
                Err(sqlx::Error::Tls(_)) => {}
                Err(sqlx::Error::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {}
                connected => return connected,
            }
        }
        let connection = self.connect_through_relay().await?;
        self.needs_relay.store(true, Ordering::Relaxed);
        Ok(connection)
    }

    async fn connect_through_relay(&self) -> sqlx::Result<PgConnection> {
        let mut session = self.open_session().await?;
        let directory = socket_directory()?;
        let directory: &std::path::Path = directory.as_ref();
        let listener = UnixListener::bind(directory.join(format!(".s.PGSQL.{}", self.options.get_port())))?;
        let start_relay = async {
            let mut local = accept_own(listener).await?;
            if let Some(password) = &self.bound_login {
                binding::log_in(&mut local, &mut session, password).await?;
            }
            Ok(AbortOnDropHandle::new(tokio::spawn(relay(local, session))))
        };
        let options = self.options.clone().socket(directory).ssl_mode(PgSslMode::Disable);
        let (relay, connection) = tokio::try_join!(biased; start_relay, options.connect())?;
        relay.detach();
        Ok(connection)
    }

    async fn open_session(&self) -> sqlx::Result<TlsStream<TcpStream>> {
        let host = self.options.get_host();
        let name = ServerName::try_from(host.to_owned()).map_err(|error| sqlx::Error::Tls(error.into()))?;
        let address = self.address.map_or_else(|| host.to_owned(), |address| address.to_string());
        let mut socket = TcpStream::connect((address, self.options.get_port())).await?;
        socket.set_nodelay(true)?;
        socket.write_all(&SSL_REQUEST).await?;
        if socket.read_u8().await? != b'S' {
            return Err(sqlx::Error::Tls("the server does not support TLS".into()));
        }
        // The pool retries errors of I/O in silence, which would hide why a certificate is refused.
        TlsConnector::from(self.tls.clone()).connect(name, socket).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => sqlx::Error::Tls(error.into()),
            _ => error.into(),
        })
    }
}

/// A name in Linux's abstract namespace, since a container may have no folder to write to.
#[cfg(target_os = "linux")]
fn socket_directory() -> io::Result<std::path::PathBuf> {
    Ok(format!("\0annals-{}", uuid::Uuid::new_v4()).into())
}

#[cfg(not(target_os = "linux"))]
fn socket_directory() -> io::Result<tempfile::TempDir> {
    tempfile::tempdir()
}

/// Waits for this process's one connection.
async fn accept_own(listener: UnixListener) -> io::Result<UnixStream> {
    loop {
        let (local, _) = listener.accept().await?;
        // With a client certificate, the session is as good as a login.
        if local.peer_cred()?.pid() == Some(std::process::id().cast_signed()) {
            return Ok(local);
        }
    }
}

/// Copies between sqlx and the session, until either ends.
async fn relay(mut local: UnixStream, session: TlsStream<TcpStream>) {
    let (mut from_sqlx, mut to_sqlx) = local.split();
    let (mut from_postgres, mut to_postgres) = split(session);
    tokio::select! {
        _ = copy(&mut from_sqlx, &mut to_postgres) => {}
        _ = copy(&mut from_postgres, &mut to_sqlx) => {}
    }
}
