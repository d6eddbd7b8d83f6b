//! Which cluster to record, and how to log in to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::HeaderValue;
use rustls::RootCertStore;
use rustls::pki_types::ServerName;
use serde::Deserialize;
use url::Url;

use crate::client::transport;
use crate::error::{Error, Result, excerpt};
use crate::event::{Event, decode, notices, source, time};
use crate::filter::query::{ANY, TopicFilter};
use crate::json::payload::Payload;
use crate::nomad::intake;
use crate::tls::{self, Check, Pem};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(5);
const DEFAULT_RECONCILE_INTERVAL: Duration = Duration::from_secs(300);
/// Nomad sends a heartbeat every 30 s.
const DEFAULT_SILENCE: Duration = Duration::from_secs(45);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A `[[nomad]]` table of the configuration file. It has no `Debug`, since it may hold a token.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    pub addresses: Vec<String>,
    pub topics: Vec<String>,
    namespace: Option<String>,
    region: Option<String>,
    token: Option<String>,
    token_file: Option<PathBuf>,
    ca_cert: Option<PathBuf>,
    ca_path: Option<PathBuf>,
    client_cert: Option<PathBuf>,
    client_key: Option<PathBuf>,
    tls_server_name: Option<String>,
    skip_verify: Option<bool>,
    poll_interval: Option<String>,
    reconcile_interval: Option<String>,
    silence_timeout: Option<String>,
}

/// Settings that have been checked.
pub struct Cluster {
    /// Of its source.
    pub name: String,
    pub(super) addresses: Vec<Url>,
    /// Empty for all.
    pub(super) topics: Vec<TopicFilter>,
    pub(super) namespace: String,
    pub(super) region: Option<String>,
    pub(super) poll_interval: Duration,
    pub(super) reconcile_interval: Duration,
    pub(super) silence: Duration,
    settings: Settings,
}

impl Settings {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { token_file, ca_cert, ca_path, client_cert, client_key, .. } = self;
        [token_file, ca_cert, ca_path, client_cert, client_key].into_iter().flatten()
    }

    /// Fills what is left open from the variables of Nomad's own command line. Settings that belong
    /// together come from one place.
    fn or_variables(mut self) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        if self.token.is_none() && self.token_file.is_none() {
            self.token = variable("NOMAD_TOKEN");
        }
        if self.ca_cert.is_none() && self.ca_path.is_none() {
            (self.ca_cert, self.ca_path) = (path("NOMAD_CACERT"), path("NOMAD_CAPATH"));
        }
        if self.client_cert.is_none() && self.client_key.is_none() {
            (self.client_cert, self.client_key) = (path("NOMAD_CLIENT_CERT"), path("NOMAD_CLIENT_KEY"));
        }
        let is_on = |value: String| matches!(value.to_lowercase().as_str(), "1" | "t" | "true");
        self.tls_server_name = self.tls_server_name.or_else(|| variable("NOMAD_TLS_SERVER_NAME"));
        self.skip_verify = self.skip_verify.or_else(|| variable("NOMAD_SKIP_VERIFY").map(is_on));
        self
    }
}

impl Cluster {
    pub fn new(settings: Settings) -> Result<Self> {
        let name = source::parse_name(&settings.name).map_err(|error| error.about("a Nomad cluster's name"))?;
        Self::check(settings.or_variables()).map_err(|error| error.about(format_args!("Nomad cluster {name}")))
    }

    fn check(settings: Settings) -> Result<Self> {
        if settings.addresses.is_empty() {
            return Err(Error::invalid("has no address"));
        }
        if settings.token.is_some() && settings.token_file.is_some() {
            return Err(Error::invalid("give token or token_file, not both"));
        }
        let topics = settings.topics.iter().map(|topic| topic.parse()).collect::<Result<Vec<_>>>();
        let cluster = Self {
            name: settings.name.clone(),
            addresses: settings.addresses.iter().map(|address| parse_address(address)).collect::<Result<_>>()?,
            topics: topics.and_then(distinct).map_err(|error| error.about("topics"))?,
            namespace: settings.namespace.clone().unwrap_or_else(|| ANY.to_owned()),
            region: settings.region.clone(),
            poll_interval: time::setting("poll_interval", &settings.poll_interval, DEFAULT_POLL_INTERVAL)?,
            reconcile_interval: time::setting(
                "reconcile_interval",
                &settings.reconcile_interval,
                DEFAULT_RECONCILE_INTERVAL,
            )?,
            silence: time::setting("silence_timeout", &settings.silence_timeout, DEFAULT_SILENCE)?,
            settings,
        };
        cluster.addresses.iter().try_for_each(|address| cluster.client(address).map(drop))?;
        Ok(cluster)
    }

    /// Whether every event of this topic is recorded.
    pub(super) fn covers(&self, topic: &str) -> bool {
        let is_whole = |it: &TopicFilter| it.key.is_none() && it.topic.as_ref().is_none_or(|own| own == topic);
        self.topics.is_empty() || self.topics.iter().any(is_whole)
    }

    /// What is asked of the stream.
    pub(super) fn subscription(&self) -> String {
        self.topics.iter().fold(self.namespace.clone(), |text, topic| format!("{text} {topic}"))
    }

    /// The notices of the topics that an earlier [`subscription`](Self::subscription) covered and this one does not,
    /// and the other way round.
    pub(super) fn changes_since(&self, earlier: &str) -> Vec<Event> {
        let earlier = Vec::from_iter(earlier.split(' ').skip(1));
        let change = |topic: &str| {
            let was_covered = earlier.is_empty() || earlier.contains(&format!("{topic}:{ANY}").as_str());
            let kind = if was_covered { notices::RECORDING_ENDED } else { notices::RECORDING_STARTED };
            // The time keeps a notice that recurs at one index from counting as a duplicate.
            let payload = Payload::new(&BTreeMap::from([("ObservedAt", time::now())])).ok()?;
            (was_covered != self.covers(topic))
                .then(|| Event::new(notices::RECORDING, kind, topic).with_payload(payload))
        };
        intake::STREAMED.into_iter().filter_map(change).collect()
    }

    /// Reads the files again, so that a renewed token or certificate needs no restart.
    pub(super) fn client(&self, address: &Url) -> Result<reqwest::Client> {
        let Settings { token, token_file, .. } = &self.settings;
        let token = token_file.as_deref().map(read_token).transpose()?.or_else(|| token.clone());
        let mut headers = reqwest::header::HeaderMap::new();
        if let Some(token) = token.filter(|token| !token.is_empty()) {
            let header = HeaderValue::from_str(token.trim());
            let mut header = header.map_err(|_| Error::invalid("the token holds characters that a header cannot"))?;
            header.set_sensitive(true);
            headers.insert("x-nomad-token", header);
        }
        let tls = if address.scheme() == "https" {
            self.tls()
        } else {
            tls::client_config(Check::Issuer, RootCertStore::empty(), None)
        }?;
        transport::build(|it| {
            it.default_headers(headers).connect_timeout(CONNECT_TIMEOUT).tls_backend_preconfigured(tls)
        })
    }

    fn tls(&self) -> Result<rustls::ClientConfig> {
        let Settings { ca_cert, ca_path, client_cert, client_key, tls_server_name, skip_verify, .. } = &self.settings;
        let mut roots = RootCertStore::empty();
        match (ca_cert, ca_path) {
            (Some(file), _) => Pem("ca_cert", file).trust(&mut roots)?,
            (None, Some(folder)) => {
                let files = std::fs::read_dir(folder).map_err(|error| Pem("ca_path", folder).unusable(error))?;
                let mut files = files.flatten().map(|file| file.path()).filter(|path| path.is_file());
                files.try_for_each(|file| Pem("ca_path", &file).trust(&mut roots))?;
            }
            (None, None) => tls::trust_system(&mut roots),
        }
        let name = tls_server_name.clone().map(ServerName::try_from).transpose();
        let name = name.map_err(|_| Error::invalid("tls_server_name: must be a name such as server.global.nomad"))?;
        let identity = match (client_cert, client_key) {
            (Some(certificate), Some(key)) => Some((Pem("client_cert", certificate), Pem("client_key", key))),
            (None, None) => None,
            _ => return Err(Error::invalid("client_cert and client_key must be given together")),
        };
        tls::client_config(if *skip_verify == Some(true) { Check::Nothing } else { Check::Name(name) }, roots, identity)
    }
}

/// Without any login that an address holds.
impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let addresses: Vec<_> = self.addresses.iter().map(|address| address.origin().ascii_serialization()).collect();
        write!(f, "{} at {}", self.name, addresses.join(", "))
    }
}

/// The error does not quote it, since it may hold a password.
fn parse_address(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().is_none();
    let address = Url::parse(text.trim()).ok().filter(is_plain);
    address.ok_or_else(|| Error::invalid("an address must be a URL such as http://127.0.0.1:4646"))
}

/// Where two topics overlap, Nomad sends some events twice and drops others in silence.
fn distinct(mut topics: Vec<TopicFilter>) -> Result<Vec<TopicFilter>> {
    if topics.iter().any(|it| it.topic.is_none() && it.key.is_none()) {
        topics.clear();
    }
    for (number, one) in topics.iter().enumerate() {
        if one.key.as_ref().is_some_and(|key| key.contains(':')) {
            return Err(Error::invalid(format!("Nomad takes no key with a colon: {}", excerpt(&one.to_string()))));
        }
        let overlaps = |other: &&TopicFilter| match (&one.topic, &other.topic) {
            (Some(a), Some(b)) => a == b && (one.key.is_none() || other.key.is_none() || one.key == other.key),
            (None, None) => one.key == other.key,
            _ => true,
        };
        if let Some(other) = topics[..number].iter().find(overlaps) {
            return Err(Error::invalid(format!(
                "{other} and {one} overlap, and Nomad would drop or repeat events: keep one"
            )));
        }
    }
    Ok(topics)
}

fn read_token(path: &Path) -> Result<String> {
    let text = std::fs::File::open(path).and_then(decode::read_text);
    text.map_err(|error| Error::invalid(format!("cannot read token_file {}: {error}", path.display())))
}
