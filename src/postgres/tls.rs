//! What each `sslmode` checks, in both drivers alike.

mod binding;
mod connector;
mod verifier;

use std::path::PathBuf;
use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::ChannelBinding;
use x509_cert::Certificate;
use x509_cert::der::Decode;

pub use self::connector::Connector;
use self::verifier::Verifier;
use crate::error::Result;
use crate::tls::{self, Check, Pem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl TlsMode {
    pub fn checks_issuer(self) -> bool {
        matches!(self, Self::VerifyCa | Self::VerifyFull)
    }
}

#[derive(Clone)]
pub struct Tls {
    pub mode: TlsMode,
    /// The only roots to trust, as in libpq. Without it, the system's are trusted.
    pub root: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub channel_binding: ChannelBinding,
    /// Whether the host's name is sent in the handshake.
    pub sends_name: bool,
}

pub fn client_config(Tls { mode, root, identity, sends_name, .. }: &Tls) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    let mut own_roots = Vec::new();
    match root {
        _ if !mode.checks_issuer() => {}
        Some(path) => {
            let file = Pem("sslrootcert", path);
            file.trust(&mut roots)?;
            own_roots.extend(file.certificates()?.iter().filter_map(|der| Certificate::from_der(der).ok()));
        }
        None => tls::trust_system(&mut roots),
    }
    let identity = identity.as_ref().filter(|_| *mode != TlsMode::Disable);
    let identity = identity.map(|(certificate, key)| (Pem("sslcert", certificate), Pem("sslkey", key)));
    let algorithms = tls::provider().signature_verification_algorithms;
    let mut config = tls::client_config(Check::Issuer, RootCertStore::empty(), identity)?;
    config.dangerous().set_certificate_verifier(Arc::new(Verifier { mode: *mode, roots, own_roots, algorithms }));
    config.enable_sni = *sends_name;
    Ok(config)
}
