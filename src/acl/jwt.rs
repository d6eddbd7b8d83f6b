//! Verifies a JWT against an auth method's keys: its own, a JWKS's, or those that OIDC discovery names.
//! Only asymmetric algorithms are known, so no token can choose `none` or pass a public key off as a secret.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use crate::api::acl::JwtConfig;
use crate::error::{Error, ErrorKind, Result, excerpt, root_cause};
use crate::event::limits::MIB;
use crate::event::time;
use crate::json::payload::Payload;
use crate::tls::{self, Check};

const ALGORITHMS: [&str; 9] = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"];
const DEFAULT_CLOCK_SKEW: Duration = Duration::from_secs(60);
/// How long fetched keys are trusted.
const KEY_SET_LIFETIME: Duration = Duration::from_secs(300);
/// A token that no key fits has them fetched again, but no more often than this: anyone can send one.
const REFETCH_PAUSE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const FETCH_BYTES: usize = MIB;

enum Key {
    /// As in a SubjectPublicKeyInfo, of any kind: under another kind's algorithm, it verifies nothing.
    Encoded(Vec<u8>),
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
}

#[derive(Default)]
struct KeySet {
    keys: Vec<Key>,
    /// The one that discovery named.
    issuer: Option<String>,
}

/// By where each comes from, and whom that trusts.
#[derive(Default)]
pub struct KeySets(Mutex<HashMap<String, Arc<Slot>>>);

#[derive(Default)]
struct Slot {
    /// The last good keys. Nobody holds this while fetching, so they serve while the provider is down.
    good: Mutex<Option<(Instant, Arc<KeySet>)>>,
    /// The last fetch. Whoever holds this is fetching.
    attempt: Mutex<Option<(Instant, Result<Arc<KeySet>>)>>,
}

/// Checks what can be checked without a request.
pub fn check(config: &JwtConfig) -> Result<()> {
    let urls = [&config.jwks_url, &config.discovery_url].into_iter().filter(|url| !url.is_empty());
    if urls.clone().count() + usize::from(!own_keys(config)?.is_empty()) != 1 {
        return Err(Error::invalid("give one of JWTValidationPubKeys, JWKSURL and OIDCDiscoveryURL"));
    }
    for url in urls {
        parse_url(url)?;
        roots(config)?;
    }
    match config.signing_algs.iter().flatten().find(|name| !ALGORITHMS.contains(&name.as_str())) {
        Some(name) => Err(Error::invalid(format!("{} is not one of {}", excerpt(name), ALGORITHMS.join(", ")))),
        None => Ok(()),
    }
}

fn refused(cause: &str) -> Error {
    Error::new(ErrorKind::Forbidden, format!("unable to validate provided token: {cause}"))
}

impl KeySets {
    /// Gives the claims. No error quotes the token.
    pub async fn verify(&self, config: &JwtConfig, token: &str) -> Result<Payload> {
        #[derive(Deserialize)]
        struct Header {
            alg: String,
            crit: Option<Vec<String>>,
        }
        let malformed = || refused("it is not a signed JWT");
        let (message, signature) = token.trim().rsplit_once('.').ok_or_else(malformed)?;
        let (header, claims) = message.split_once('.').ok_or_else(malformed)?;
        let decode = |part: &str| URL_SAFE_NO_PAD.decode(part).map_err(|_| malformed());
        let header: Header = serde_json::from_slice(&decode(header)?).map_err(|_| malformed())?;
        let claims: Payload = serde_json::from_slice(&decode(claims)?).map_err(|_| malformed())?;
        let allowed = config.signing_algs.as_deref().unwrap_or_default();
        if header.crit.is_some() || !allowed.is_empty() && !allowed.contains(&header.alg) {
            return Err(refused("its algorithm or extensions are not allowed"));
        }

        let signature = decode(signature)?;
        let is_signed =
            |set: &KeySet| set.keys.iter().any(|key| key.verifies(&header.alg, message.as_bytes(), &signature));
        for max_age in [KEY_SET_LIFETIME, REFETCH_PAUSE] {
            let set = self.get(config, max_age).await?;
            if is_signed(&set) {
                return check_claims(config, set.issuer.as_deref(), &claims).map(|()| claims);
            }
        }
        Err(refused("no key of the auth method made its signature"))
    }

    async fn get(&self, config: &JwtConfig, max_age: Duration) -> Result<Arc<KeySet>> {
        if config.jwks_url.is_empty() && config.discovery_url.is_empty() {
            return Ok(Arc::new(KeySet { keys: own_keys(config)?, issuer: None }));
        }
        let JwtConfig { jwks_url, jwks_ca_cert, discovery_url, discovery_ca_pem, .. } = config;
        let name = format!("{jwks_url:?}{jwks_ca_cert:?}{discovery_url:?}{discovery_ca_pem:?}");
        let slot = self.0.lock().await.entry(name).or_default().clone();
        if let Some((_, set)) = slot.good.lock().await.as_ref().filter(|(at, _)| at.elapsed() < max_age) {
            return Ok(set.clone());
        }
        let mut attempt = slot.attempt.lock().await;
        if let Some((_, result)) = attempt.as_ref().filter(|(at, _)| at.elapsed() < REFETCH_PAUSE) {
            return result.clone();
        }
        let result = fetch_set(config).await.map(Arc::new);
        let result =
            result.map_err(|error| Error::unavailable(format!("cannot fetch the auth method's keys: {error}")));
        if let Ok(set) = &result {
            *slot.good.lock().await = Some((Instant::now(), set.clone()));
        }
        attempt.insert((Instant::now(), result)).1.clone()
    }
}

fn check_claims(config: &JwtConfig, discovered_issuer: Option<&str>, claims: &Payload) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Audience {
        One(String),
        Several(Vec<String>),
    }
    #[derive(Deserialize)]
    struct Registered {
        exp: f64,
        nbf: Option<f64>,
        iss: Option<String>,
        aud: Option<Audience>,
    }
    let Registered { exp, nbf, iss, aud } =
        claims.parse().map_err(|_| refused("it has no exp, or a malformed claim"))?;
    let now = time::now().timestamp() as f64;
    let skew = Some(config.clock_skew_leeway.0).filter(|skew| !skew.is_zero()).unwrap_or(DEFAULT_CLOCK_SKEW);
    let audiences = match aud {
        None => Vec::new(),
        Some(Audience::One(audience)) => vec![audience],
        Some(Audience::Several(audiences)) => audiences,
    };
    let admits = |bound: &Option<Vec<String>>, given: &[String]| {
        bound.as_ref().is_none_or(|bound| bound.is_empty() || given.iter().any(|it| bound.contains(it)))
    };
    if now > exp + (skew + config.expiration_leeway.0).as_secs_f64() {
        Err(refused("token is expired (exp)"))
    } else if nbf.is_some_and(|nbf| now < nbf - (skew + config.not_before_leeway.0).as_secs_f64()) {
        Err(refused("token is not valid yet (nbf)"))
    } else if !admits(&config.bound_issuer, iss.as_slice())
        || discovered_issuer.is_some_and(|it| Some(it) != iss.as_deref())
    {
        Err(refused("invalid issuer (iss)"))
    } else if !admits(&config.bound_audiences, &audiences) {
        Err(refused("invalid audience (aud)"))
    } else {
        Ok(())
    }
}

impl Key {
    fn verifies(&self, algorithm: &str, message: &[u8], signature: &[u8]) -> bool {
        let rsa = match algorithm {
            "RS256" => Some(&signature::RSA_PKCS1_2048_8192_SHA256),
            "RS384" => Some(&signature::RSA_PKCS1_2048_8192_SHA384),
            "RS512" => Some(&signature::RSA_PKCS1_2048_8192_SHA512),
            "PS256" => Some(&signature::RSA_PSS_2048_8192_SHA256),
            "PS384" => Some(&signature::RSA_PSS_2048_8192_SHA384),
            "PS512" => Some(&signature::RSA_PSS_2048_8192_SHA512),
            _ => None,
        };
        let (key, algorithm): (_, &dyn signature::VerificationAlgorithm) = match (self, rsa, algorithm) {
            (Self::Rsa(key), Some(rsa), _) => return key.verify(rsa, message, signature).is_ok(),
            (Self::Encoded(key), Some(rsa), _) => (key, rsa),
            (Self::Encoded(key), _, "ES256") => (key, &signature::ECDSA_P256_SHA256_FIXED),
            (Self::Encoded(key), _, "ES384") => (key, &signature::ECDSA_P384_SHA384_FIXED),
            (Self::Encoded(key), _, "EdDSA") => (key, &signature::ED25519),
            _ => return false,
        };
        UnparsedPublicKey::new(algorithm, key).verify(message, signature).is_ok()
    }
}

fn own_keys(config: &JwtConfig) -> Result<Vec<Key>> {
    let key = |pem: &String| {
        let der = SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes()).ok()?;
        Some(Key::Encoded(spki::SubjectPublicKeyInfoRef::try_from(&*der).ok()?.subject_public_key.as_bytes()?.to_vec()))
    };
    let keys = config.public_keys.iter().flatten().map(key).collect::<Option<_>>();
    keys.ok_or_else(|| Error::invalid("each of JWTValidationPubKeys must be PEM that begins with BEGIN PUBLIC KEY"))
}

async fn fetch_set(config: &JwtConfig) -> Result<KeySet> {
    #[derive(Deserialize)]
    struct Discovery {
        issuer: String,
        jwks_uri: String,
    }
    #[derive(Deserialize)]
    struct Jwks {
        keys: Vec<Jwk>,
    }
    let client = reqwest::Client::builder().timeout(FETCH_TIMEOUT).redirect(reqwest::redirect::Policy::none());
    let client = client.tls_backend_preconfigured(tls::client_config(Check::Name(None), roots(config)?, None)?);
    let client = client.build().map_err(|error| Error::internal(root_cause(&error)))?;
    let (url, issuer) = match config.discovery_url.trim_end_matches('/') {
        "" => (config.jwks_url.clone(), None),
        base => {
            let found: Discovery = fetch(&client, &format!("{base}/.well-known/openid-configuration")).await?;
            if found.issuer.trim_end_matches('/') != base {
                return Err(Error::invalid("the provider's issuer is not OIDCDiscoveryURL"));
            }
            (found.jwks_uri, Some(found.issuer))
        }
    };
    Ok(KeySet {
        keys: fetch::<Jwks>(&client, &url).await?.keys.into_iter().filter_map(Jwk::into_key).collect(),
        issuer,
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Jwk {
    kty: String,
    r#use: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl Jwk {
    /// Gives nothing for a key that cannot be used to verify.
    fn into_key(self) -> Option<Key> {
        let bytes = |text: &str| URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok();
        let number = |text: &str| Some(bytes(text)?.into_iter().skip_while(|byte| *byte == 0).collect());
        match self.kty.as_str() {
            _ if self.r#use == "enc" => None,
            "RSA" => Some(Key::Rsa(RsaPublicKeyComponents { n: number(&self.n)?, e: number(&self.e)? })),
            // An uncompressed point.
            "EC" => Some(Key::Encoded([vec![4], bytes(&self.x)?, bytes(&self.y)?].concat())),
            "OKP" => Some(Key::Encoded(bytes(&self.x)?)),
            _ => None,
        }
    }
}

async fn fetch<T: DeserializeOwned>(client: &reqwest::Client, url: &str) -> Result<T> {
    let failed = |error: reqwest::Error| Error::unavailable(root_cause(&error.without_url()));
    let mut response =
        client.get(parse_url(url)?).send().await.and_then(reqwest::Response::error_for_status).map_err(failed)?;
    let mut body = Vec::new();
    while body.len() < FETCH_BYTES
        && let Some(chunk) = response.chunk().await.map_err(failed)?
    {
        body.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&body).map_err(|_| Error::invalid("the answer is not the JSON that was expected"))
}

fn parse_url(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
    Url::parse(text)
        .ok()
        .filter(is_plain)
        .ok_or_else(|| Error::invalid("a URL must be http or https, without a password"))
}

/// The method's own authorities, or else the system's.
fn roots(config: &JwtConfig) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for pem in config.discovery_ca_pem.iter().flatten().chain([&config.jwks_ca_cert]).filter(|pem| !pem.is_empty()) {
        if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()).0 == 0 {
            return Err(Error::invalid("JWKSCACert and DiscoveryCaPem must be certificates in PEM"));
        }
    }
    if roots.is_empty() {
        tls::trust_system(&mut roots);
    }
    Ok(roots)
}
