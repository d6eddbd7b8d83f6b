//! Sends one delivery, as Standard Webhooks specifies. No error names the URL, or quotes the answer:
//! either can hold a secret. What the receiver says is kept apart, without the secrets that it was sent.

use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Certificate;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use ring::hmac;
use url::Url;

use super::body::Body;
use super::formats::{Answer, Verdict};
use super::spec::{Format, Spec, check_address, parse_url};
use crate::api::resource::Resource;
use crate::client::transport;
use crate::error::{Error, Result, excerpt, root_cause};
use crate::event::limits::MIB;
use crate::event::text::{harmless, shorten};
use crate::event::time;

/// The keys of a Sink's Secret.
const URL: &str = "url";
const SIGNING_KEY: &str = "signingKey";
const CA_CERT: &str = "caCert";
const HEADER_PREFIX: &str = "header.";

/// Marks a delivery whose template saw less than the whole payload.
const SHORTENED: &str = "annals-shortened";

const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(24);
/// The pause after an answer that allows no retry. A change of the Sink or of its Secret ends it.
const HOLD: Duration = Duration::from_hours(1);
/// How much of an answer is read. Elasticsearch's has a part for each event.
const ANSWER_BYTES: usize = 64 * 1024;
const BULK_ANSWER_BYTES: usize = 4 * MIB;
const REASON_CHARACTERS: usize = 500;
/// A shorter part of a secret is an ordinary word, such as `Bearer` or `api`.
const SHORTEST_SECRET_BYTES: usize = 8;

/// It has no `Debug`.
pub struct Endpoint {
    http: reqwest::Client,
    url: Url,
    headers: HeaderMap,
    keys: Vec<hmac::Key>,
    format: Format,
    /// What must not be quoted from an answer, longest first.
    secrets: Vec<String>,
}

/// Why an attempt failed, and how long the receiver wants to be left alone.
pub struct Refusal {
    pub error: Error,
    pub retry_after: Duration,
    /// What the receiver has said. It is never logged.
    pub reason: Option<String>,
    /// Whether the pause ends when the Secret changes.
    pub is_held: bool,
}

/// Says that the receiver will never take a delivery, or a part of it.
pub struct Rejection {
    pub what: String,
    pub reason: Option<String>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, retry_after: Duration::ZERO, reason: None, is_held: false }
    }
}

impl Endpoint {
    /// The Secret has its values.
    pub fn new(spec: &Spec, secret: Option<&Resource>) -> Result<Self> {
        let (mut url, mut headers, mut keys) =
            (spec.url.as_deref().map(parse_url).transpose()?, HeaderMap::new(), vec![]);
        let (mut roots, mut secrets) = (None, Vec::new());
        let data = secret.into_iter().flat_map(|secret| {
            let names = secret.fields.get("data").and_then(|data| data.as_object()).into_iter().flatten();
            names.filter_map(move |(name, _)| Some((secret.id(), name, secret.data(name)?)))
        });
        for (id, name, bytes) in data {
            // A value made with `echo` ends in a newline.
            let text = String::from_utf8_lossy(bytes.trim_ascii());
            let parts = text.split(|it: char| it.is_whitespace() || "/?&=:@".contains(it));
            secrets.extend(parts.filter(|part| part.len() >= SHORTEST_SECRET_BYTES).chain([&*text]).map(str::to_owned));
            let taken = match name.as_str() {
                URL if url.is_some() => Err(Error::invalid("is given in the Sink too")),
                URL => parse_url(&text).map(|parsed| url = Some(parsed)),
                SIGNING_KEY => signing_keys(&text).map(|parsed| keys = parsed),
                CA_CERT => authorities(&bytes).map(|parsed| roots = Some(parsed)),
                _ if let Some(name) = name.strip_prefix(HEADER_PREFIX) => {
                    header(name, &text).map(|(name, value)| _ = headers.insert(name, value))
                }
                // To pass over a misspelt key would send unsigned.
                _ => Err(Error::invalid(format!("is not {URL}, {SIGNING_KEY}, {CA_CERT} or {HEADER_PREFIX}NAME"))),
            };
            taken.map_err(|error| error.about(format_args!("{id}: the key {}", excerpt(name))))?;
        }
        let url = url.ok_or_else(|| Error::invalid("neither the Sink nor its Secret has a url"))?;

        let timeout = spec.timeout()?;
        let roots = roots.or((url.scheme() == "http").then(Vec::new));
        let http = transport::build(|builder| {
            // A proxy would resolve the name itself, past the check.
            let builder = builder.no_proxy().dns_resolver(Checked).timeout(timeout);
            roots.into_iter().fold(builder, reqwest::ClientBuilder::tls_certs_only)
        })?;
        // The client sends a login in the URL as a header.
        let login = url.password().map(|password| format!("{}:{password}", url.username()));
        secrets.extend(
            login.map(|login| BASE64_STANDARD.encode(Vec::from_iter(percent_encoding::percent_decode_str(&login)))),
        );
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(Self { http, url, headers, keys, format: spec.format(), secrets })
    }

    pub async fn send(
        &self,
        id: &str,
        Body { content_type, bytes, is_shortened }: Body,
    ) -> Result<Option<Rejection>, Refusal> {
        let timestamp = time::now().timestamp();
        let mut request = self.http.post(self.url.clone()).header(CONTENT_TYPE, &*content_type);
        request = request.headers(self.headers.clone()).header("webhook-id", id).header("webhook-timestamp", timestamp);
        if is_shortened {
            request = request.header(SHORTENED, "true");
        }
        if !self.keys.is_empty() {
            request = request.header("webhook-signature", signatures(&self.keys, id, timestamp, &bytes));
        }
        let mut response = request.body(bytes).send().await.map_err(|error| match error.is_timeout() {
            true => Error::unavailable("the receiver has not answered in time"),
            false => Error::unavailable(format!("cannot reach the receiver: {}", root_cause(&error.without_url()))),
        })?;
        let retry_after = transport::retry_after(response.headers()).unwrap_or_default().min(LONGEST_RETRY_AFTER);
        let mut answer = Answer { status: response.status(), body: Vec::new() };
        let most = if self.format == Format::Elasticsearch { BULK_ANSWER_BYTES } else { ANSWER_BYTES };
        while answer.body.len() < most
            && let Ok(Some(chunk)) = response.chunk().await
        {
            answer.body.extend_from_slice(&chunk);
        }
        self.judge(&answer, retry_after)
    }

    fn judge(&self, answer: &Answer, retry_after: Duration) -> Result<Option<Rejection>, Refusal> {
        let status = answer.status;
        let (said, is_held) = match self.format.judge(answer) {
            Verdict::Taken => return Ok(None),
            Verdict::Rejected(count, said) => {
                let refused = count.map_or("all or some".to_owned(), |count| count.to_string());
                let what = format!("the receiver answered {status}, and refused {refused} of the events for good");
                return Ok(Some(Rejection { what, reason: self.quote(said) }));
            }
            Verdict::Retry(said) => (said, false),
            Verdict::Hold(said) => (said, true),
        };
        let note = match status {
            _ if status.is_redirection() => ", and redirects are not followed",
            _ if status.is_success() => ", but has not stored all events",
            _ if is_held => ", which a retry does not help: correct the Sink or its Secret",
            _ => "",
        };
        let error = Error::unavailable(format!("the receiver answers {status}{note}"));
        Err(Refusal {
            error,
            retry_after: if is_held { retry_after.max(HOLD) } else { retry_after },
            reason: self.quote(said),
            is_held,
        })
    }

    /// The start of what the receiver has said, on one line. Some repeat the URL or a header.
    fn quote(&self, said: String) -> Option<String> {
        let said = self.secrets.iter().fold(said, |said, secret| said.replace(secret, "[secret]"));
        let line = Vec::from_iter(said.split_whitespace().take(REASON_CHARACTERS)).join(" ");
        (!line.is_empty()).then(|| harmless(&shorten(&line, REASON_CHARACTERS)).into_owned())
    }
}

/// Several are for the time in which one replaces another.
fn signing_keys(text: &str) -> Result<Vec<hmac::Key>> {
    let key = |text: &str| {
        let bytes = BASE64_STANDARD.decode(text.strip_prefix("whsec_")?).ok()?;
        (24..=64).contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
    };
    let keys = text.split_whitespace().map(key).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty());
    keys.ok_or_else(|| Error::invalid("must be whsec_ and 24 to 64 bytes in base64, as from `openssl rand -base64 32`"))
}

fn signatures(keys: &[hmac::Key], id: &str, timestamp: i64, body: &[u8]) -> String {
    let sign = |key| {
        let mut context = hmac::Context::with_key(key);
        context.update(format!("{id}.{timestamp}.").as_bytes());
        context.update(body);
        format!("v1,{}", BASE64_STANDARD.encode(context.sign()))
    };
    keys.iter().map(sign).collect::<Vec<_>>().join(" ")
}

fn authorities(pem: &[u8]) -> Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| Error::invalid("holds no PEM certificate"))
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
        return Err(Error::invalid("holds characters that a header cannot"));
    };
    if name.as_str().starts_with("webhook-") || ["content-length", "transfer-encoding"].contains(&name.as_str()) {
        return Err(Error::invalid("names a header that annals sets"));
    }
    value.set_sensitive(true);
    Ok((name, value))
}

/// Checks the very addresses that are then dialled, so that a name cannot change in between.
struct Checked;

impl Resolve for Checked {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(admit(tokio::net::lookup_host((name.as_str(), 0)).await?.collect())?) })
    }
}

fn admit(addresses: Vec<SocketAddr>) -> Result<Addrs> {
    addresses.iter().try_for_each(|it| check_address(it.ip())).map_err(|error| error.about("its name"))?;
    Ok(Box::new(addresses.into_iter()))
}

#[cfg(test)]
mod tests {
    use reqwest::header::RETRY_AFTER;

    use super::*;
    use crate::client::transport::retry_after;

    #[test]
    fn a_name_with_one_link_local_address_is_refused() {
        let is_admitted = |addresses: [&str; 2]| admit(addresses.map(|it| it.parse().unwrap()).into()).is_ok();
        assert!(is_admitted(["127.0.0.1:0", "[::1]:0"]));
        assert!(!is_admitted(["127.0.0.1:0", "169.254.169.254:0"]) && !is_admitted(["[fe80::1%2]:0", "[::1]:0"]));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |text: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]));
        assert_eq!(read("120"), Some(Duration::from_secs(120)));
        assert!(read("Fri, 31 Dec 9999 23:59:59 GMT").is_some_and(|wait| wait > LONGEST_RETRY_AFTER));
        assert_eq!([read("Sun, 06 Nov 1994 08:49:37 GMT"), read("-1"), read("soon")], [None; 3]);
    }
}
