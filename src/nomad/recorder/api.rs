//! Requests to one address of a cluster.

use std::time::Duration;

use bytes::Bytes;
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use url::Url;

use super::Cluster;
use super::list::List;
use super::stream::last_word;
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::event::limits::{MIB, REQUEST_BYTES};
use crate::event::text::{harmless, shorten};
use crate::filter::query::ANY;

/// For answers that end. It is longer than a blocking query's wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
const LIST_TIMEOUT: Duration = Duration::from_secs(300);
const ERROR_CHARACTERS: usize = 200;

pub struct Api<'a> {
    cluster: &'a Cluster,
    address: &'a Url,
    http: reqwest::Client,
}

pub struct Answer<T> {
    pub value: T,
    /// The index of the last change to what was read, or 0.
    pub index: u64,
}

impl<'a> Api<'a> {
    pub fn new(cluster: &'a Cluster, address: &'a Url) -> Result<Self> {
        Ok(Self { cluster, address, http: cluster.client(address)? })
    }

    /// `route` is what follows `/v1/`.
    pub async fn get<T: DeserializeOwned>(&self, route: &str, query: &[(&str, &str)]) -> Result<Answer<T>> {
        let response = send(self.request(route).query(query).timeout(ANSWER_TIMEOUT)).await?;
        let index = index_of(&response);
        let value = serde_json::from_slice(&body(response).await?).map_err(|_| misshapen())?;
        Ok(Answer { value, index })
    }

    /// A whole list, as of one moment.
    pub async fn list<T: DeserializeOwned>(&self, route: &str, query: &[(&str, &str)]) -> Result<Answer<Vec<T>>> {
        let mut response = send(self.request(route).query(query).timeout(LIST_TIMEOUT)).await?;
        let mut list = List::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| broken(&error))? {
            list.feed(&chunk)?;
        }
        Ok(Answer { value: list.finish()?, index: index_of(&response) })
    }

    /// The event stream, from the first frame with at least this index, and its first bytes.
    pub async fn subscribe(&self, index: u64) -> Result<(Response, Bytes)> {
        let topics: Vec<_> = self.cluster.topics.iter().map(|topic| ("topic", topic.to_string())).collect();
        let request = self.request("event/stream").query(&[("namespace", &self.cluster.namespace)]);
        let answer =
            tokio::time::timeout(self.cluster.silence, open(request.query(&[("index", index)]).query(&topics)));
        answer.await.map_err(|_| Error::unavailable("Nomad does not answer"))?.map_err(|error| self.with_advice(error))
    }

    /// Adds to a refusal of the stream which rights that takes.
    fn with_advice(&self, error: Error) -> Error {
        let advice = match error.kind() {
            ErrorKind::Forbidden if self.cluster.topics.is_empty() => {
                "All topics need a management token in NOMAD_TOKEN; with another, list the topics"
            }
            ErrorKind::Forbidden if self.cluster.namespace == ANY => {
                "From Nomad 1.9.6 the token must read the topics in every namespace: grant that on namespace \"*\", \
                 or set the cluster's namespace"
            }
            _ => return error,
        };
        Error::new(ErrorKind::Forbidden, format!("{error}. {advice}"))
    }

    fn request(&self, route: &str) -> RequestBuilder {
        let mut url = self.address.clone();
        url.set_path(&format!("{}/v1/{route}", self.address.path().trim_end_matches('/')));
        self.http.get(url).query(&[("region", &self.cluster.region)])
    }
}

/// A stream is open only once its first line has begun, which Nomad sends at once.
async fn open(request: RequestBuilder) -> Result<(Response, Bytes)> {
    let mut response = send(request).await?;
    while let Some(chunk) = response.chunk().await.map_err(|error| broken(&error))? {
        match chunk.trim_ascii_start().first() {
            None => {}
            Some(b'{') => return Ok((response, chunk)),
            Some(_) => {
                let error = last_word(&chunk);
                let text = error.to_string();
                return Err(if is_refusal(&text) { Error::new(ErrorKind::Forbidden, text) } else { error });
            }
        }
    }
    let cause = "Nomad ended the stream before its first line, which from 1.11.2 is how it refuses a token";
    Err(Error::new(ErrorKind::Forbidden, cause))
}

fn is_refusal(text: &str) -> bool {
    text.contains("Permission denied") || text.contains("ACL token")
}

fn index_of(response: &Response) -> u64 {
    response.headers().get("x-nomad-index").and_then(|index| index.to_str().ok()?.parse().ok()).unwrap_or(0)
}

/// Gives only a response that is a success.
async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(|error| broken(&error))?;
    let status = response.status().as_u16();
    if response.status().is_success() {
        return Ok(response);
    }
    let text = quote(&body(response).await?);
    // Before 1.9, too few rights for the stream are a 500.
    let kind = match status {
        401 | 403 => ErrorKind::Forbidden,
        500 if is_refusal(&text) => ErrorKind::Forbidden,
        404 => ErrorKind::NotFound,
        429 | 500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    };
    Err(Error::new(kind, format!("Nomad answers {status}: {text}")))
}

async fn body(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| broken(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > REQUEST_BYTES {
            return Err(Error::too_large(format!("the answer is past the limit of {} MiB", REQUEST_BYTES / MIB)));
        }
    }
    Ok(body)
}

pub fn broken(error: &reqwest::Error) -> Error {
    let cause = root_cause(error);
    // The cause has no type of its own.
    if cause.contains("invalid HTTP version") {
        return Error::unavailable(
            "the answer is not valid HTTP. Nomad 1.11.2 and 1.10.8+ent answer the event stream with HTTP/0.0: \
             upgrade Nomad, or if it is another version, check the address",
        );
    }
    let what = if error.is_connect() { "cannot connect" } else { "the connection broke" };
    Error::unavailable(format!("{what}: {cause}"))
}

/// serde's message could quote a secret.
pub fn misshapen() -> Error {
    Error::invalid("the answer is not in Nomad's shape")
}

/// Nomad's own words, fit for a message.
pub fn quote(text: &[u8]) -> String {
    harmless(&shorten(String::from_utf8_lossy(text).trim(), ERROR_CHARACTERS)).into_owned()
}
