//! Takes the servers' certificates that libpq takes and rustls does not. The usual recipes with OpenSSL make them:
//!
//! - X.509 version 1, if one of `sslrootcert` has signed it.
//! - A certificate that is itself one of `sslrootcert`, even if it is marked as an authority's.
//! - One that has the host's name only as its common name.
//!
//! All others are left to rustls.

use std::net::IpAddr;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

use super::TlsMode;

#[derive(Debug)]
pub struct Verifier {
    pub mode: TlsMode,
    pub roots: RootCertStore,
    /// Those of `sslrootcert`. The system's get no leniency.
    pub own_roots: Vec<Certificate>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn verify_issuer(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        match Certificate::from_der(der) {
            Ok(certificate) if self.own_roots.contains(&certificate) => verify_dates(&certificate, now),
            Ok(certificate) if certificate.tbs_certificate.version == Version::V1 => {
                // It has no extensions, so a root's limits on names could not be applied to it.
                let mut roots = self.own_roots.iter().filter(|root| !limits_names(root));
                if !roots.any(|root| self.has_signed(root, &certificate)) {
                    return Err(Error::General(
                        "the server's certificate is X.509 v1, and none of sslrootcert has signed it: put its \
                         issuer's certificate in that file, or issue it again with a subjectAltName"
                            .to_owned(),
                    ));
                }
                verify_dates(&certificate, now)
            }
            _ => {
                let certificate = ParsedCertificate::try_from(der)?;
                verify_server_cert_signed_by_trust_anchor(&certificate, &self.roots, chain, now, self.algorithms.all)
            }
        }
    }

    fn has_signed(&self, root: &Certificate, certificate: &Certificate) -> bool {
        let Certificate { tbs_certificate: signed, signature_algorithm, signature } = certificate;
        let (Ok(message), Some(signature)) = (signed.to_der(), signature.as_bytes()) else { return false };
        let mut algorithms = self.algorithms.all.iter().filter(|it| is(signature_algorithm, &it.signature_alg_id()));
        root.tbs_certificate.subject == signed.issuer && algorithms.any(|it| verifies(*it, root, &message, signature))
    }

    fn verify_name(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
    ) -> Result<(), Error> {
        let strictly = ParsedCertificate::try_from(der).and_then(|it| verify_server_name(&it, host));
        // rustls applies an authority's limits only to alternative names.
        let is_unlimited = |der: &CertificateDer<'_>| Certificate::from_der(der).is_ok_and(|it| !limits_names(&it));
        let may_be_lenient =
            || !self.own_roots.is_empty() && !self.own_roots.iter().any(limits_names) && chain.iter().all(is_unlimited);
        match Certificate::from_der(der) {
            Ok(certificate) if strictly.is_err() && may_be_lenient() => {
                let presented = textual_names(&certificate, host);
                if presented.iter().any(|name| is_name_of(name, &host.to_str())) {
                    return Ok(());
                }
                Err(CertificateError::NotValidForNameContext { expected: host.to_owned(), presented }.into())
            }
            _ => strictly,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.mode.checks_issuer() {
            self.verify_issuer(certificate, chain, now)?;
        }
        if self.mode == TlsMode::VerifyFull {
            self.verify_name(certificate, chain, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = of_version_1(der) else {
            return verify_tls12_signature(message, der, signed, &self.algorithms);
        };
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|it| verifies(*it, &certificate, message, signed.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match of_version_1(der).and_then(|it| it.tbs_certificate.subject_public_key_info.to_der().ok()) {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms),
            None => verify_tls13_signature(message, der, signed, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn of_version_1(der: &[u8]) -> Option<Certificate> {
    Certificate::from_der(der).ok().filter(|it| it.tbs_certificate.version == Version::V1)
}

fn limits_names(authority: &Certificate) -> bool {
    !matches!(authority.tbs_certificate.get::<NameConstraints>(), Ok(None))
}

fn verify_dates(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let validity = certificate.tbs_certificate.validity;
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet.into()),
        now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired.into()),
        _ => Ok(()),
    }
}

/// Whether the key in `signer` made the signature.
fn verifies(
    algorithm: &dyn SignatureVerificationAlgorithm,
    signer: &Certificate,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    is(&key.algorithm, &algorithm.public_key_alg_id())
        && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
}

/// rustls knows an algorithm by what its identifier holds.
fn is(identifier: &AlgorithmIdentifierOwned, content: &[u8]) -> bool {
    identifier.to_der().is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|it| it.value() == content))
}

/// The names that libpq compares with the host as text. The common name counts unless there is an alternative name
/// of the host's type.
fn textual_names(certificate: &Certificate, host: &ServerName<'_>) -> Vec<String> {
    let Ok(alternatives) = certificate.tbs_certificate.get::<SubjectAltName>() else { return Vec::new() };
    let is_address = host.to_str().parse::<IpAddr>().is_ok();
    let mut names = Vec::new();
    let mut has_own_type = false;
    for alternative in alternatives.into_iter().flat_map(|(_, names)| names.0) {
        match alternative {
            GeneralName::DnsName(name) => {
                has_own_type |= !is_address;
                names.push(name.to_string());
            }
            GeneralName::IpAddress(_) => has_own_type |= is_address,
            _ => {}
        }
    }
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|it| it.0.iter());
    let common = attributes.find(|it| it.oid == COMMON_NAME).filter(|_| !has_own_type);
    names.extend(common.map(|it| String::from_utf8_lossy(it.value.value()).into_owned()));
    names
}

/// A leading `*` stands for one label.
fn is_name_of(name: &str, host: &str) -> bool {
    match name.strip_prefix("*.").zip(host.split_once('.')) {
        Some((domain, (_, rest))) => domain.eq_ignore_ascii_case(rest),
        None => name.eq_ignore_ascii_case(host),
    }
}
