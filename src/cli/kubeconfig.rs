//! `annals kubeconfig`, and the command from which kubectl then gets the token.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use serde_json::{Value, json};

use super::Connection;
use super::travel::At;
use crate::api::state::Moment;
use crate::event::{source, time};
use crate::kubernetes::past::{NOW, Speed};
use crate::resources::yaml;
use crate::tls::Pem;
use crate::{SourceKind, SourceStatus};

pub const CREDENTIAL_COMMAND: &str = "kube-credential";
const CREDENTIAL_VERSION: &str = "client.authentication.k8s.io/v1";
const TOKEN_VARIABLE: &str = "ANNALS_TOKEN";

#[derive(Args)]
pub struct Options {
    /// The cluster's source [default: the only one]
    #[arg(long, short, value_name = "NAME", value_parser = source::parse_name)]
    source: Option<String>,
    #[command(flatten)]
    at: At,
    /// Have watches play history from that moment on, at this speed, such as 10x
    #[arg(long, value_name = "SPEED", requires = "at")]
    play: Option<Speed>,
    /// The namespace that kubectl starts in [default: default]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Options { source, at, play, namespace, connection }: Options) -> Result<()> {
    let moment = at.moment()?;
    let (client, status) = connection.open().await?;
    let source = source.map_or_else(|| only_cluster(&status.sources), Ok)?;
    // An age becomes a time here, so that each command shows the same moment.
    let when = moment.map_or_else(|| NOW.to_owned(), |moment| moment.to_string());
    let speed = play.map(|Speed(speed)| format!(",{speed}x")).unwrap_or_default();
    let server = client.kubernetes_url(&source, &format!("{when}{speed}")).await?;

    let token = connection.token.as_deref().filter(|token| !token.is_empty());
    let mut cluster = json!({"server": server});
    let user = match (server.starts_with("https://"), token) {
        (true, Some(token)) => exec_credential(token)?,
        // Without any login, kubectl would ask for one. annals ignores this kind.
        (true, None) => json!({"username": "anonymous", "password": "none"}),
        (false, None) => json!({}),
        (false, Some(_)) => {
            Connection { token: None, ..connection.clone() }.client()?.status().await.ok().context(
                "this server needs a token, which kubectl and k9s send only over HTTPS: start it with --tls-cert and \
                 --tls-key, or put a proxy with TLS before it, and give that address in ANNALS_ADDR",
            )?;
            json!({})
        }
    };
    if let Some(path) = connection.ca_cert.as_ref().filter(|_| server.starts_with("https://")) {
        cluster["certificate-authority-data"] = STANDARD.encode(certificates_only(path)?).into();
    }

    let name = match moment {
        Some(Moment::Time(time)) => format!("{source}@{}", time::seconds(time)),
        _ => format!("{source}@{when}"),
    };
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": "annals", "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": "annals", "namespace": namespace.as_deref().unwrap_or("default")}}],
    });
    Ok(io::stdout().write_all(yaml::to_text(&config)?.as_bytes())?)
}

/// The one source that records Kubernetes, or else the one that anything was imported into.
fn only_cluster(sources: &[SourceStatus]) -> Result<String> {
    let named = |kind| {
        let is_it = |it: &&SourceStatus| it.kind == kind && !it.retired && it.position.is_some();
        Vec::from_iter(sources.iter().filter(is_it).map(|it| it.name.as_str()))
    };
    let mut imported = named(SourceKind::Direct);
    // annals writes its own changes there too.
    if imported.len() > 1 {
        imported.retain(|name| *name != source::LOCAL);
    }
    match Some(named(SourceKind::Kubernetes)).filter(|names| !names.is_empty()).unwrap_or(imported)[..] {
        [only] => Ok(only.to_owned()),
        [] => bail!("no Kubernetes cluster is recorded: start the server with --kubernetes, or import a recording"),
        ref several => bail!("give --source: one of {}", several.join(", ")),
    }
}

/// A user whose token kubectl gets from this program, so that the file holds no secret.
fn exec_credential(token: &str) -> Result<Value> {
    if std::env::var(TOKEN_VARIABLE).ok().as_deref() != Some(token) {
        tracing::warn!("the kubeconfig holds no token: set {TOKEN_VARIABLE} where you run kubectl");
    }
    let program = std::env::current_exe().context("cannot tell where this program is")?;
    let exec = json!({
        "apiVersion": CREDENTIAL_VERSION, "command": program, "args": [CREDENTIAL_COMMAND], "interactiveMode": "Never",
    });
    Ok(json!({"exec": exec}))
}

/// The file as PEM, without any key that it also holds, and whichever way it was saved.
fn certificates_only(path: &std::path::Path) -> Result<String> {
    let certificates = Pem("the authorities in", path).certificates()?;
    let block =
        |der: &[u8]| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der));
    Ok(certificates.iter().map(|der| block(der)).collect())
}

pub fn print_credential() -> Result<()> {
    let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
    ensure!(!token.trim().is_empty(), "set {TOKEN_VARIABLE} to your token for annals");
    let credential =
        json!({"apiVersion": CREDENTIAL_VERSION, "kind": "ExecCredential", "status": {"token": token.trim()}});
    Ok(writeln!(io::stdout(), "{credential}")?)
}
