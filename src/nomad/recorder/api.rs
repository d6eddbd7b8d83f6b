//! Requests to one address of a cluster.

use std::time::Duration;

use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use url::Url;

use super::Cluster;
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::event::limits::{MIB, REQUEST_BYTES};
use crate::event::text::{harmless, shorten};

/// For answers that end. It is longer than a blocking query's wait.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
const LIST_PAGE_ITEMS: &str = "2000";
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
    next_token: Option<String>,
}

impl<'a> Api<'a> {
    pub fn new(cluster: &'a Cluster, address: &'a Url) -> Result<Self> {
        Ok(Self { cluster, address, http: cluster.client(address)? })
    }

    /// `route` is what follows `/v1/`.
    pub async fn get<T: DeserializeOwned>(&self, route: &str, query: &[(&str, &str)]) -> Result<Answer<T>> {
        let response = send(self.request(route).query(query).timeout(ANSWER_TIMEOUT)).await?;
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let index = header("x-nomad-index").and_then(|index| index.parse().ok()).unwrap_or(0);
        let next_token = header("x-nomad-nexttoken").filter(|token| !token.is_empty());
        let body = body(response).await?;
        // serde's message could quote a secret.
        let value = serde_json::from_slice(&body).map_err(|_| Error::invalid("the answer is not in Nomad's shape"))?;
        Ok(Answer { value, index, next_token })
    }

    /// Every page of a list.
    pub async fn list<T: DeserializeOwned>(&self, route: &str, query: &[(&str, &str)]) -> Result<Answer<Vec<T>>> {
        let mut all = Answer { value: Vec::new(), index: 0, next_token: None };
        loop {
            let paging = [("per_page", LIST_PAGE_ITEMS), ("next_token", all.next_token.as_deref().unwrap_or_default())];
            let page: Answer<Vec<T>> = self.get(route, &[query, &paging].concat()).await?;
            all.value.extend(page.value);
            all.index = all.index.max(page.index);
            match page.next_token {
                None => return Ok(all),
                same if same == all.next_token => return Err(Error::invalid("the list's pages go round in a circle")),
                next => all.next_token = next,
            }
        }
    }

    /// The event stream, from the first frame with at least this index.
    pub async fn subscribe(&self, index: u64) -> Result<Response> {
        let topics: Vec<_> = self.cluster.topics.iter().map(|topic| ("topic", topic.to_string())).collect();
        let request = self.request("event/stream").query(&[("namespace", &self.cluster.namespace)]);
        let answer =
            tokio::time::timeout(self.cluster.silence, send(request.query(&[("index", index)]).query(&topics)));
        answer.await.map_err(|_| Error::unavailable("Nomad does not answer"))?.map_err(|error| match error.kind() {
            ErrorKind::Forbidden if topics.is_empty() => Error::new(
                ErrorKind::Forbidden,
                format!("{error}. All topics need a management token in NOMAD_TOKEN; with another, list the topics"),
            ),
            _ => error,
        })
    }

    fn request(&self, route: &str) -> RequestBuilder {
        let mut url = self.address.clone();
        url.set_path(&format!("{}/v1/{route}", self.address.path().trim_end_matches('/')));
        self.http.get(url).query(&[("region", &self.cluster.region)])
    }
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
        500 if text.contains("Permission denied") || text.contains("ACL token") => ErrorKind::Forbidden,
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
    let what = if error.is_connect() { "cannot connect" } else { "the connection broke" };
    Error::unavailable(format!("{what}: {}", root_cause(error)))
}

/// Nomad's own words, fit for a message.
pub fn quote(text: &[u8]) -> String {
    harmless(&shorten(String::from_utf8_lossy(text).trim(), ERROR_CHARACTERS)).into_owned()
}
