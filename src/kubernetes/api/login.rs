//! Makes a client with a kubeconfig's login, and says in plain words why a login or a connection has failed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::client::AuthError;
use kube::config::AuthInfo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::kubeconfig;
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::event::decode;
use crate::tls::identity;

/// In place of a file: the service account of the Pod that annals runs in.
const IN_CLUSTER: &str = "in-cluster";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// What rustls says of a server's certificate, and the way out.
const ADVICE: [(&str, &str); 5] = [
    ("UnknownIssuer", "give the cluster's certificate-authority in the kubeconfig"),
    ("BadSignature", "give the cluster's certificate-authority in the kubeconfig, in place of another cluster's"),
    ("not valid for name", "set tls-server-name in the kubeconfig to a name that the certificate has"),
    ("CaUsedAsEndEntity", "the server presents a CA's certificate as its own: give it one that this CA has signed"),
    ("UnsupportedCertVersion", "the server's certificate is X.509 v1: make it again, with a subjectAltName"),
];

/// How to log in to a cluster.
#[derive(Clone)]
pub struct Login {
    /// Absent inside the cluster.
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    /// Of the API server, as of start-up.
    pub address: String,
    /// That of the context or of the Pod, as of start-up.
    pub namespace: String,
}

impl Login {
    pub fn new(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<Self> {
        let missing = || Error::invalid(format!("kubeconfig: is required: a file, or {IN_CLUSTER}"));
        let kubeconfig = Some(kubeconfig.ok_or_else(missing)?).filter(|path| is_file(path));
        let login = Self { kubeconfig, context, address: String::new(), namespace: String::new() };
        let kube::Config { cluster_url: url, default_namespace: namespace, .. } = login.config()?;
        // Without any login that it holds.
        let host = url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
        Ok(Self { address: format!("{}://{host}", url.scheme_str().unwrap_or("https")), namespace, ..login })
    }

    /// Reads the files again, so that a renewed login needs no restart.
    pub(super) fn config(&self) -> Result<kube::Config> {
        let mut config = match &self.kubeconfig {
            None => kube::Config::incluster().map_err(|error| Error::invalid(format!("{IN_CLUSTER}: {error}")))?,
            Some(path) => kubeconfig::read(path, self.context.as_deref())?,
        };
        // Callers have their own pauses, and say why they are waiting.
        (config.connect_timeout, config.default_retry) = (Some(CONNECT_TIMEOUT), false);
        Ok(config)
    }
}

/// Whether a setting for a kubeconfig names a file.
pub fn is_file(kubeconfig: &Path) -> bool {
    kubeconfig != Path::new(IN_CLUSTER)
}

/// It blocks, since a login may run a program.
pub(super) fn client(mut config: kube::Config) -> Result<kube::Client> {
    // In a cluster, the crate follows the token's file by itself.
    if config.root_cert_file.is_none() {
        read_token(&mut config.auth_info)?;
    }
    check_identity(&config.auth_info).map_err(|error| error.about("the kubeconfig's client certificate"))?;
    let exec = config.auth_info.exec.clone().unwrap_or_default();
    let provider = config.auth_info.auth_provider.as_ref().map(|provider| provider.name.clone());
    kube::Client::try_from(config).map_err(|error| match (error, provider) {
        (kube::Error::Auth(AuthError::AuthExecStart(cause)), _) => refused(format!(
            "cannot run the login's program {}: {cause}. {}",
            exec.command.unwrap_or_default(),
            exec.install_hint.as_deref().unwrap_or("Install it where annals runs, or log in with a token").trim()
        )),
        (kube::Error::Auth(AuthError::AuthExec(_)), Some(name)) if name != "oidc" => refused(format!(
            "the auth-provider {name} gives no token, and kubectl has dropped it too: log in with exec or a token"
        )),
        (error, _) => explain(error),
    })
}

/// As for kubectl, white space around the token does not count, and the file wins over an inline token.
fn read_token(login: &mut AuthInfo) -> Result<()> {
    let Some(path) = login.token_file.take() else { return Ok(()) };
    match File::open(&path).and_then(decode::read_text) {
        Ok(token) if !token.trim().is_empty() => login.token = Some(token.trim().into()),
        _ if login.token.is_some() => {}
        Ok(_) => return Err(refused(format!("the tokenFile {path} is empty"))),
        Err(error) => return Err(refused(format!("cannot read the tokenFile {path}: {error}"))),
    }
    Ok(())
}

fn check_identity(login: &AuthInfo) -> Result<()> {
    // The crate shows its secrets only by serializing them.
    let fields = serde_json::to_value(login).unwrap_or_default();
    let load = |field: &str| match (fields[format!("{field}-data")].as_str(), fields[field].as_str()) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data).map(Some).map_err(|_| refused(format!("{field}-data is not base64")))
        }
        (None, Some(path)) => {
            std::fs::read(path).map(Some).map_err(|error| refused(format!("cannot read {path}: {error}")))
        }
        (None, None) => Ok(None),
    };
    let (certificate, key) = match (load("client-certificate")?, load("client-key")?) {
        (None, None) => return Ok(()),
        (Some(certificate), Some(key)) => (certificate, key),
        _ => return Err(refused("give both client-certificate and client-key".to_owned())),
    };
    let certificate = CertificateDer::from_pem_slice(&certificate)
        .map_err(|_| refused("client-certificate holds no PEM certificate".to_owned()))?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| refused("client-key holds no PEM key without a passphrase".to_owned()))?;
    identity::check(&[certificate], &key).map_err(|error| {
        refused(match error {
            rustls::Error::InconsistentKeys(_) => "client-key is the key of another certificate".to_owned(),
            _ => "client-key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519".to_owned(),
        })
    })
}

pub fn explain(error: kube::Error) -> Error {
    let login = match error {
        kube::Error::Auth(error) => error,
        kube::Error::Service(error) => match error.downcast() {
            Ok(error) => *error,
            Err(other) => return lost(&*other),
        },
        other => return lost(&other),
    };
    // The errors' own texts would quote what the program printed.
    refused(match login {
        AuthError::AuthExecRun { out, .. } => format!("the login's program has failed: {}", out.status),
        AuthError::AuthExecParse(_) => "the login's program has printed no credential".to_owned(),
        other => other.to_string(),
    })
}

pub fn lost(error: &dyn std::error::Error) -> Error {
    let cause = root_cause(error);
    match ADVICE.iter().find(|(symptom, _)| cause.contains(symptom)) {
        Some((_, advice)) => Error::unavailable(format!("{cause}: {advice}")),
        None => Error::unavailable(cause),
    }
}

fn refused(cause: String) -> Error {
    Error::new(ErrorKind::Forbidden, cause)
}
