//! What each `sslmode` checks, in both drivers alike.

mod connector;

use std::path::PathBuf;

use rustls::{ClientConfig, RootCertStore};

pub use self::connector::Connector;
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

#[derive(Clone)]
pub struct Tls {
    pub mode: TlsMode,
    /// The only roots to trust, as in libpq. Without it, the system's are trusted.
    pub root: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub fn client_config(Tls { mode, root, identity }: &Tls) -> Result<ClientConfig> {
    let check = match mode {
        TlsMode::Disable | TlsMode::Prefer | TlsMode::Require => Check::Nothing,
        TlsMode::VerifyCa => Check::Issuer,
        TlsMode::VerifyFull => Check::Name(None),
    };
    let mut roots = RootCertStore::empty();
    match root {
        _ if check == Check::Nothing => {}
        Some(path) => Pem("sslrootcert", path).trust(&mut roots)?,
        None => tls::trust_system(&mut roots),
    }
    let identity = identity.as_ref().filter(|_| *mode != TlsMode::Disable);
    tls::client_config(
        check,
        roots,
        identity.map(|(certificate, key)| (Pem("sslcert", certificate), Pem("sslkey", key))),
    )
}
