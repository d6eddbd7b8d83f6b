//! The cryptography behind every TLS connection.

use rustls::crypto::CryptoProvider;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but sqlx and the hash chain use it already")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
