//! Client certificates of any version.
//!
//! `openssl x509 -req` makes X.509 v1 certificates, which servers accept. rustls parses a client's own certificate
//! only to compare it with the key, and refuses v1 there. It skips that comparison for a key that does not show
//! its public half, so the keys of this [`provider`] do not, and [`check`] compares them instead.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::crypto::{CryptoProvider, KeyProvider};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer, SigningKey};

pub fn provider() -> CryptoProvider {
    CryptoProvider { key_provider: &OpaqueKeys, ..super::provider() }
}

/// Refuses a key that cannot sign, or that is known not to be the certificate's.
pub fn check(chain: &[CertificateDer<'static>], key: &PrivateKeyDer<'_>) -> Result<(), rustls::Error> {
    let key = super::provider().key_provider.load_private_key(key.clone_key())?;
    match CertifiedKey::new(chain.to_vec(), key).keys_match() {
        Err(rustls::Error::InvalidCertificate(_)) => Ok(()),
        result => result,
    }
}

#[derive(Debug)]
struct OpaqueKeys;

#[derive(Debug)]
struct OpaqueKey(Arc<dyn SigningKey>);

impl KeyProvider for OpaqueKeys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(OpaqueKey(super::provider().key_provider.load_private_key(key)?)))
    }
}

impl SigningKey for OpaqueKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> rustls::SignatureAlgorithm {
        self.0.algorithm()
    }
}
