//! HTTPS from a certificate and key, which SIGHUP has read again.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::error::{Error, Result};
use crate::tls::{self, Pem};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this, new connections wait in the system's backlog.
const MAX_HANDSHAKES: usize = 1024;

#[derive(Clone)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct Https {
    identity: Identity,
    acceptor: TlsAcceptor,
    hangups: Signal,
}

pub struct HttpsListener {
    https: Https,
    tcp: TcpListener,
    /// Each is a task, so that a slow client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Identity {
    fn read(&self) -> Result<TlsAcceptor> {
        let mut config = tls::server_config(Pem("--tls-cert", &self.certificate), Pem("--tls-key", &self.key))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

impl Https {
    pub fn new(identity: &Identity) -> Result<Self> {
        let hangups =
            signal(SignalKind::hangup()).map_err(|error| Error::internal(format!("cannot hear SIGHUP: {error}")))?;
        Ok(Self { acceptor: identity.read()?, identity: identity.clone(), hangups })
    }

    pub fn on(self, tcp: TcpListener) -> HttpsListener {
        HttpsListener { https: self, tcp, handshakes: JoinSet::new() }
    }
}

impl Listener for HttpsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                _ = self.https.hangups.recv() => match self.https.identity.read() {
                    Ok(acceptor) => {
                        self.https.acceptor = acceptor;
                        tracing::info!("read the certificate again");
                    }
                    Err(error) => tracing::error!(%error, "the last certificate stays in use"),
                },
                Some(handshake) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = handshake {
                        return connection;
                    }
                }
                (stream, address) = Listener::accept(&mut self.tcp), if self.handshakes.len() < MAX_HANDSHAKES => {
                    _ = stream.set_nodelay(true);
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.https.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, address)) });
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
