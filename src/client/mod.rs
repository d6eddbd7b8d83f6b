//! The HTTP client. It knows no SQL.

mod admin;
pub(crate) mod append;
mod applier;
mod batches;
mod consumers;
mod questions;
mod resources;
mod sources;
pub mod sync;
pub(crate) mod transport;
mod views;

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Certificate, Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use url::Url;

pub use self::applier::Applier;
pub use self::batches::Batches;
use crate::api::answers::Receipt;
use crate::api::problem::{self, Problem};
use crate::api::status::Status;
use crate::api::warning::{self, Warning};
use crate::error::{Error, Result, excerpt, root_cause};
use crate::event::frame::Append;
use crate::event::limits::REQUEST_BYTES;
use crate::filter::query::Query;
use crate::mutex::lock;
use crate::tls::Pem;

pub(crate) const DEFAULT_ADDRESS: &str = "http://127.0.0.1:4650";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For answers that end. The largest append can take this long on a slow disk.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// Of an answer that is not a stream. A page of history can end with two of the largest payloads.
const ANSWER_BYTES: usize = 3 * REQUEST_BYTES;
/// How many warnings a client remembers having logged, before it forgets them all.
const MAX_LOGGED_WARNINGS: usize = 1000;
/// What the cause of a failed request says, and what to do about that. The first that fits counts.
const TLS_MISTAKES: [(&str, &str); 6] = [
    ("CaUsedAsEndEntity", "it shows an authority's certificate, and needs one with CA:FALSE"),
    ("certificate expired", "renew its certificate"),
    ("not valid for name", "use a name that its certificate has"),
    ("invalid peer certificate", "name its authority's file in ANNALS_CACERT"),
    ("invalid HTTP version", "if it serves TLS, its address starts with https://"),
    ("InvalidContentType", "if it serves no TLS, its address starts with http://"),
];

/// A client of one annals server, or of a proxy before several. It is cheap to clone.
///
/// It logs each [`Warning`] that a response's header carries once, through `tracing`.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    address: Url,
    token: Option<HeaderValue>,
    /// Absent if it logs none.
    logged: Option<Arc<Mutex<HashSet<Warning>>>>,
}

impl Client {
    /// A client of the server at `address`, such as `http://127.0.0.1:4650`. It does not connect yet.
    pub fn new(address: &str) -> Result<Self> {
        let with_scheme = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
        let address = (Url::parse(&with_scheme).ok().filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or_else(|| Error::invalid(format!("the server's address must be a URL such as {DEFAULT_ADDRESS}")))?;
        // Loading the system's roots takes time, and fails where it has none.
        let http = connector((address.scheme() == "http").then(Vec::new))?;
        Ok(Self { http, address, token: None, logged: Some(Arc::default()) })
    }

    /// Trusts only the authorities in this file of PEM, and not the system's.
    pub fn with_ca_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let file = Pem("the authorities in", path.as_ref());
        let roots = file
            .certificates()?
            .into_iter()
            .map(|der| Certificate::from_der(&der).map_err(|error| file.unusable(error)));
        Ok(Self { http: connector(Some(roots.collect::<Result<_>>()?))?, ..self })
    }

    /// A client of the server in `ANNALS_ADDR`, or else on this machine, with the token in `ANNALS_TOKEN`
    /// and the authorities in the file `ANNALS_CACERT`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let client = Self::new(variable("ANNALS_ADDR").as_deref().unwrap_or(DEFAULT_ADDRESS))?;
        let client = variable("ANNALS_CACERT").map_or(Ok(client.clone()), |path| client.with_ca_file(path))?;
        variable("ANNALS_TOKEN").map_or(Ok(client.clone()), |token| client.with_token(&token))
    }

    /// Sends a bearer token with each request.
    pub fn with_token(self, token: &str) -> Result<Self> {
        let header = HeaderValue::from_str(&format!("Bearer {}", token.trim()));
        let mut header = header.map_err(|_| Error::invalid("the token holds characters that a header cannot"))?;
        header.set_sensitive(true);
        Ok(Self { token: Some(header), ..self })
    }

    /// Stores frames, and answers once they are durable.
    ///
    /// It tries once. After a [retryable](Error::is_retryable) error the frames may be stored
    /// nonetheless, so repeat only a request that has an idempotency key, or an index on each frame.
    pub async fn append(&self, append: &Append) -> Result<Receipt> {
        self.send_append(self.append_request(append).body(append::lines(append)?)).await
    }

    /// The batches that match, up to the head of the log. A broken connection is resumed at its
    /// position; if the server stays away, the stream ends with the error.
    pub fn replay(&self, query: Query) -> Batches {
        Batches::replay(self.clone(), query)
    }

    /// The batches that match, and then each new one: all of them, once, in order.
    ///
    /// It reconnects at its position for as long as it takes. It ends only after
    /// [`until_index`](Query::until_index), or with an error that no retry can mend: the cursor is
    /// below retention, say, or the log was replaced.
    pub fn tail(&self, query: Query) -> Batches {
        Batches::tail(self.clone(), query)
    }

    /// The state of the server and its log.
    pub async fn status(&self) -> Result<Status> {
        self.ask(self.request(Method::GET, "status")).await
    }

    /// The server's address, without any login that it holds.
    pub(crate) fn origin(&self) -> String {
        self.address.origin().ascii_serialization()
    }

    /// For requests that the user has not asked for.
    pub(crate) fn without_warnings(&self) -> Self {
        Self { logged: None, ..self.clone() }
    }

    /// Logs those of the warnings that this client has not logged yet, since each page and each retry repeats them.
    pub(crate) fn warn(&self, warnings: &[Warning]) {
        let Some(mut logged) = self.logged.as_deref().map(lock) else { return };
        if logged.len() > MAX_LOGGED_WARNINGS {
            logged.clear();
        }
        warnings.iter().filter(|&warning| logged.insert(warning.clone())).for_each(Warning::log);
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let mut url = self.address.clone();
        url.set_path(&format!("{}/v1/{route}", self.address.path().trim_end_matches('/')));
        let request =
            self.http.request(method, url).header(ACCEPT, format!("application/json, {}", problem::CONTENT_TYPE));
        self.token.iter().fold(request, |request, token| request.header(reqwest::header::AUTHORIZATION, token))
    }

    /// For a request that is answered promptly, in JSON.
    async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.json(self.send(request.timeout(ANSWER_TIMEOUT)).await?).await
    }

    /// Turns a response that is not a success into an error.
    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.accept(request.send().await.map_err(|error| self.unreachable(&error))?).await
    }

    async fn accept(&self, response: Response) -> Result<Response> {
        if let Some(header) = response.headers().get(warning::HEADER) {
            // The request has had its effect, so a header that a proxy has mangled must not fail it.
            self.warn(&serde_json::from_slice::<Vec<_>>(header.as_bytes()).unwrap_or_default());
        }
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = self.body(response).await?;
        let foreign =
            |_| format!("{} answered {status}: {}", self.origin(), excerpt(String::from_utf8_lossy(&body).trim()));
        let problem = serde_json::from_slice(&body).map_err(foreign);
        Err(problem.unwrap_or_else(|detail| Problem::from_status(status.as_u16(), detail)).into())
    }

    async fn json<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        self.parse(&self.body(response).await?)
    }

    async fn body(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while body.len() < ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        if error.is_builder() {
            return Error::invalid(format!("cannot make the request: {}", root_cause(error)));
        }
        let (origin, cause) = (self.origin(), root_cause(error));
        if let Some((_, advice)) = TLS_MISTAKES.iter().find(|(sign, _)| cause.contains(sign)) {
            return Error::invalid(format!("cannot talk to {origin} ({cause}): {advice}"));
        }
        Error::unavailable(if error.is_connect() {
            format!("cannot reach {origin} ({cause}): is `annals serve` running there?")
        } else {
            format!("lost the connection to {origin}: {cause}")
        })
    }

    fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        let foreign = |error| Error::internal(format!("{} does not answer as annals does: {error}", self.origin()));
        serde_json::from_slice(json).map_err(foreign)
    }
}

/// Without `roots`, it trusts the system's.
fn connector(roots: Option<Vec<Certificate>>) -> Result<reqwest::Client> {
    transport::build(|builder| {
        roots.into_iter().fold(builder.connect_timeout(CONNECT_TIMEOUT), reqwest::ClientBuilder::tls_certs_only)
    })
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(&self.origin()).finish()
    }
}
