//! Verifies a JWT against an auth method's keys: its own, a JWKS's, or those that OIDC discovery names.
//! Only asymmetric algorithms are known, so no token can choose `none` or pass a public key off as a secret.

mod provider;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::dangerous::insecure_decode_claims;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use crate::api::acl::JwtConfig;
use crate::client::transport;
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
/// Anyone can send one, and each key hashes it. Providers keep theirs small enough for a header.
const JWT_BYTES: usize = 256 * 1024;

#[derive(Default)]
struct KeySet {
    keys: Vec<DecodingKey>,
    /// The one that discovery named.
    issuer: Option<String>,
}

/// A cache of fetched keys, by their URL and the authorities that are trusted for it.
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

pub fn refused(cause: &str) -> Error {
    Error::new(ErrorKind::Forbidden, format!("unable to validate provided token: {cause}"))
}

impl KeySets {
    /// Returns the claims of a valid token. No error quotes the token.
    pub async fn verify(&self, config: &JwtConfig, token: &str) -> Result<Payload> {
        let token = token.trim();
        if token.len() > JWT_BYTES {
            return Err(refused(&format!("it is past the limit of {} KiB", JWT_BYTES / 1024)));
        }
        insecure_decode_claims::<Payload>(token).map_err(|_| refused("it is not a signed JWT"))?;
        // A header that cannot be read, such as one with the algorithm `none`, fits no key.
        let unsigned = || refused("no key of the auth method made its signature");
        let header = jsonwebtoken::decode_header(token).map_err(|_| unsigned())?;
        let allowed = config.signing_algs.as_deref().unwrap_or_default();
        let is_allowed = allowed.is_empty() || allowed.iter().any(|name| name.parse().ok() == Some(header.alg));
        if header.crit.is_some() || !is_allowed {
            return Err(refused("its algorithm or extensions are not allowed"));
        }

        provider::install();
        let validation = signature_only(header.alg);
        for max_age in [KEY_SET_LIFETIME, REFETCH_PAUSE] {
            let set = self.get(config, max_age).await?;
            let signed = set.keys.iter().find_map(|key| jsonwebtoken::decode::<Payload>(token, key, &validation).ok());
            if let Some(claims) = signed.map(|token| token.claims) {
                return check_claims(config, set.issuer.as_deref(), &claims).map(|()| claims);
            }
        }
        Err(unsigned())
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

/// Leaves the claims to [`check_claims`]. An auth method has one leeway for `exp` and another for
/// `nbf`, and jsonwebtoken has one for both.
fn signature_only(algorithm: Algorithm) -> Validation {
    let mut validation = Validation::new(algorithm);
    validation.required_spec_claims.clear();
    validation.validate_exp = false;
    validation.validate_aud = false;
    validation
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

fn own_keys(config: &JwtConfig) -> Result<Vec<DecodingKey>> {
    let key = |pem: &String| {
        let der = SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes()).ok()?;
        let info = spki::SubjectPublicKeyInfoRef::try_from(&*der).ok()?;
        let key = info.subject_public_key.as_bytes()?;
        Some(match info.algorithm.oid.arcs().collect::<Vec<_>>()[..] {
            // PKCS #1, and then RFC 8410.
            [1, 2, 840, 113549, ..] => DecodingKey::from_rsa_der(key),
            [1, 3, 101, ..] => DecodingKey::from_ed_der(key),
            _ => DecodingKey::from_ec_der(key),
        })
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
    let tls = tls::client_config(Check::Name(None), roots(config)?, None)?;
    let client = transport::build(|builder| builder.timeout(FETCH_TIMEOUT).tls_backend_preconfigured(tls))?;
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

/// One key of a JWKS. Unlike jsonwebtoken's type, it takes the padding and leading zeros that some providers send.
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
    /// Returns `None` for a key that cannot be used to verify.
    fn into_key(self) -> Option<DecodingKey> {
        let bytes = |text: &str| URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok();
        let number = |text: &str| Some(bytes(text)?.into_iter().skip_while(|byte| *byte == 0).collect::<Vec<_>>());
        match self.kty.as_str() {
            _ if self.r#use == "enc" => None,
            "RSA" => Some(DecodingKey::from_rsa_raw_components(&number(&self.n)?, &number(&self.e)?)),
            // An uncompressed point.
            "EC" => Some(DecodingKey::from_ec_der(&[vec![4], bytes(&self.x)?, bytes(&self.y)?].concat())),
            "OKP" => Some(DecodingKey::from_ed_der(&bytes(&self.x)?)),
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
