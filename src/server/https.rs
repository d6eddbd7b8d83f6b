//! HTTPS from a certificate and key, which SIGHUP has read again.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::error::{Error, Result};
use crate::tls::{self, Pem};

#[derive(Clone)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    pub(super) fn read(&self) -> Result<TlsAcceptor> {
        let mut config = tls::server_config(Pem("--tls-cert", &self.certificate), Pem("--tls-key", &self.key))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// Reads the files now, and again at each SIGHUP for as long as the receiver is kept.
    pub fn watch(&self) -> Result<watch::Receiver<TlsAcceptor>> {
        let mut hangups =
            signal(SignalKind::hangup()).map_err(|error| Error::internal(format!("cannot hear SIGHUP: {error}")))?;
        let (sender, receiver) = watch::channel(self.read()?);
        let identity = self.clone();
        tokio::spawn(async move {
            while hangups.recv().await.is_some() && !sender.is_closed() {
                match identity.read() {
                    Ok(acceptor) => {
                        sender.send_replace(acceptor);
                        tracing::info!("read the certificate again");
                    }
                    Err(error) => tracing::error!(%error, "the last certificate stays in use"),
                }
            }
        });
        Ok(receiver)
    }
}
