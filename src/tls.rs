//! The TLS of every connection, in and out.

pub mod identity;

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use crate::error::{Error, Result};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but sqlx and the hash chain use it already")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// What is checked of a server's certificate.
#[derive(Debug, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Issuer,
    /// The issuer, and that it is for this name, or else for the host that was dialled.
    Name(Option<ServerName<'static>>),
}

/// A file of PEM, with the name of the setting that gave it.
#[derive(Clone, Copy)]
pub struct Pem<'a>(pub &'static str, pub &'a Path);

impl Pem<'_> {
    /// Adds its certificates to the roots.
    pub fn trust(self, roots: &mut RootCertStore) -> Result<()> {
        self.certificates()?.into_iter().try_for_each(|it| roots.add(it).map_err(|error| self.unusable(error)))
    }

    pub fn certificates(self) -> Result<Vec<CertificateDer<'static>>> {
        match CertificateDer::pem_file_iter(self.1).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Ok(certificates) if certificates.is_empty() => Err(self.unusable("it holds no PEM certificate")),
            result => result.map_err(|error| self.unusable(error)),
        }
    }

    fn secret(self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_file(self.1).map_err(|error| self.unusable(error))
    }

    pub fn unusable(self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("cannot use {} {}: {cause}", self.0, self.1.display()))
    }
}

pub fn trust_system(roots: &mut RootCertStore) {
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
}

/// `identity` is a client certificate and its key.
pub fn client_config(check: Check, roots: RootCertStore, identity: Option<(Pem<'_>, Pem<'_>)>) -> Result<ClientConfig> {
    let provider = Arc::new(identity::provider());
    let verifier = Verifier { check, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = certificate.certificates()?;
    let secret = key.secret()?;
    identity::check(&chain, &secret).map_err(|error| key.unusable(error))?;
    builder.with_client_auth_cert(chain, secret).map_err(|error| key.unusable(error))
}

pub fn server_config(certificate: Pem<'_>, key: Pem<'_>) -> Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions();
    let builder = builder.expect("ring supports the default versions").with_no_client_auth();
    builder.with_single_cert(certificate.certificates()?, key.secret()?).map_err(|error| key.unusable(error))
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check != Check::Nothing {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if let Check::Name(expected) = &self.check {
                verify_server_name(&certificate, expected.as_ref().unwrap_or(name))?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
