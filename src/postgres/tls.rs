//! TLS for tokio-postgres, checking in each `sslmode` exactly what sqlx checks.

use std::path::PathBuf;

use rustls::{ClientConfig, RootCertStore};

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
    /// Trusted beside the system's roots, since sqlx cannot be made to drop those.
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
    if check != Check::Nothing {
        tls::trust_system(&mut roots);
        root.iter().try_for_each(|path| Pem("sslrootcert", path).trust(&mut roots))?;
    }
    let identity = identity.as_ref().filter(|_| *mode != TlsMode::Disable);
    tls::client_config(
        check,
        roots,
        identity.map(|(certificate, key)| (Pem("sslcert", certificate), Pem("sslkey", key))),
    )
}
