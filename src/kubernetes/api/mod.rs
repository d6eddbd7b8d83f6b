//! Requests to the API server. The `kube` crate logs in and carries them; answers are kept as text,
//! so that objects are stored as they were sent, and are read within limits.

pub mod discovery;
mod kubeconfig;
pub mod login;
pub mod namespaces;

use std::pin::Pin;
use std::time::Duration;

use axum::http::{Method, Request, Response, StatusCode};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, TryStreamExt};
use kube::core::Status;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use self::login::{Login, lost};
use crate::client::transport::retry_after;
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::{MIB, REQUEST_BYTES};
use crate::event::text::shorten;
use crate::event::time;
use crate::json::payload::Payload;

/// The API server's own limit on a request is a minute.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);
/// A watch that the server has not ended this long after it should have is dead.
const WATCH_SLACK: Duration = Duration::from_secs(15);
/// etcd takes objects of 1.5 MiB, which are larger as JSON.
const LINE_BYTES: usize = 32 * MIB;
const MESSAGE_CHARACTERS: usize = 300;
const REFUSAL_BYTES: u64 = 64 * 1024;
/// A list cannot be continued after a longer pause.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(5);

/// The kind of the error for a version or a `continue` token that the cluster no longer has.
pub const EXPIRED: ErrorKind = ErrorKind::Pruned { oldest: 0 };

pub type Body = Pin<Box<dyn AsyncBufRead + Send>>;

pub struct Api {
    login: Login,
    /// Made again after a failure that a new login may mend.
    client: Mutex<Option<kube::Client>>,
}

/// An error, and how long the server wants the next attempt to wait.
pub struct Failure {
    pub error: Error,
    pub retry_after: Option<Duration>,
    /// The answer, if there was one.
    pub status: Option<Box<Status>>,
}

#[derive(Default)]
pub struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    /// With its content type.
    pub body: Option<(&'static str, Bytes)>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, retry_after: None, status: None }
    }
}

pub struct Watch {
    body: Body,
    deadline: Instant,
    /// When the server is to end it.
    ends_at: DateTime<Utc>,
}

impl Api {
    pub fn new(login: Login) -> Self {
        Self { login, client: Mutex::default() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T, Failure> {
        self.answer(&Call { path, query, ..Call::default() }).await
    }

    pub async fn answer<T: DeserializeOwned>(&self, call: &Call<'_>) -> Result<T, Failure> {
        let read = async {
            let (body, mut bytes) = (self.open(call).await?, Vec::new());
            body.take(REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes).await.map_err(|error| lost(&error))?;
            Ok::<_, Failure>(bytes)
        };
        let bytes = timeout(ANSWER_TIMEOUT, read).await.map_err(|_| silent())??;
        if bytes.len() > REQUEST_BYTES {
            return Err(Error::too_large(format!("the answer is past the limit of {} MiB", REQUEST_BYTES / MIB)).into());
        }
        serde_json::from_slice(&bytes).map_err(|_| foreign().into())
    }

    /// Returns once the answer has begun.
    pub async fn stream(&self, path: &str, query: &[(&str, &str)]) -> Result<Body, Failure> {
        timeout(ANSWER_TIMEOUT, self.open(&Call { path, query, ..Call::default() })).await.map_err(|_| silent())?
    }

    /// The changes after this version, for at most this long.
    pub async fn watch(&self, path: &str, version: &str, longest: Duration) -> Result<Watch, Failure> {
        // At random, so that the kinds do not all connect again at once.
        let seconds = longest.mul_f32(0.75 + fastrand::f32() / 4.0).as_secs().max(1);
        let (lasts, seconds) = (Duration::from_secs(seconds), seconds.to_string());
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        let body = self.stream(path, &query).await?;
        Ok(Watch { body, deadline: Instant::now() + lasts + WATCH_SLACK, ends_at: time::now() + lasts })
    }

    async fn open(&self, call: &Call<'_>) -> Result<Body, Failure> {
        let mut response = self.send(call).await?;
        // The token may have been renewed since the files were read.
        if response.status() == StatusCode::UNAUTHORIZED {
            response = self.send(call).await?;
        }
        let (head, body) = response.into_parts();
        let chunks = axum::body::Body::new(body).into_data_stream().map_err(|it| std::io::Error::other(lost(&it)));
        let body: Body = Box::pin(chunks.into_async_read());
        if head.status.is_success() {
            return Ok(body);
        }
        let mut bytes = Vec::new();
        _ = body.take(REFUSAL_BYTES).read_to_end(&mut bytes).await;
        // A proxy answers in plain text, and so does the API server's flow control.
        let mut status: Status = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.message.is_empty() {
            String::from_utf8_lossy(&bytes).trim().clone_into(&mut status.message);
        }
        status.code = head.status.as_u16();
        let mut failure = refusal(&status);
        failure.retry_after = retry_after(&head.headers).or(failure.retry_after).map(|it| it.min(LONGEST_RETRY_AFTER));
        Err(failure)
    }

    async fn send(&self, Call { method, path, query, body }: &Call<'_>) -> Result<Response<kube::client::Body>> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(*query).finish();
        let request =
            Request::builder().method(method).uri(format!("{path}?{query}")).header("accept", "application/json");
        let request = match body {
            Some((content_type, bytes)) => request.header("content-type", *content_type).body(bytes.clone().into()),
            None => request.body(kube::client::Body::empty()),
        };
        let request = request.map_err(|_| foreign())?;
        let sent = self.client().await?.send(request).await.map_err(login::explain);
        let is_logged_in = sent.as_ref().is_ok_and(|response| response.status() != StatusCode::UNAUTHORIZED);
        if !is_logged_in {
            self.client.lock().await.take();
        }
        sent
    }

    pub async fn client(&self) -> Result<kube::Client> {
        let mut client = self.client.lock().await;
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let config = self.login.config()?;
        let made = tokio::task::spawn_blocking(|| login::client(config)).await;
        Ok(client.insert(made.map_err(|error| Error::internal(format!("logging in: {error}")))??).clone())
    }
}

impl Watch {
    /// The latest time at which what has been read can have been sent. That is not now, if this
    /// process was frozen or its buffer was full.
    pub fn heard_at(&self) -> DateTime<Utc> {
        self.ends_at.min(time::now())
    }

    /// The next line, or nothing if the server has ended the watch in good order.
    pub async fn next(&mut self) -> Result<Option<Payload>> {
        let (mut line, mut body) = (Vec::new(), (&mut self.body).take(LINE_BYTES as u64));
        // What has arrived is read even past the deadline, so a full buffer does not look like silence.
        timeout_at(self.deadline, body.read_until(b'\n', &mut line))
            .await
            .map_err(|_| silent())?
            .map_err(|it| lost(&it))?;
        match line.len() {
            0 => Ok(None),
            // To watch again from the same version would meet it again. A list gets past it.
            LINE_BYTES => Err(Error::new(EXPIRED, format!("an object is past the limit of {} MiB", LINE_BYTES / MIB))),
            _ => serde_json::from_slice(&line).map(Some).map_err(|_| foreign()),
        }
    }
}

/// What a `Status` means for the recorder, be it an answer or the last line of a watch.
pub fn refusal(status: &Status) -> Failure {
    let Status { code, message, details, .. } = status;
    let kind = match code {
        401 | 403 => ErrorKind::Forbidden,
        404 => ErrorKind::NotFound,
        410 => EXPIRED,
        429 => ErrorKind::Busy,
        _ => ErrorKind::Unavailable,
    };
    let seconds = details.as_ref().map(|details| details.retry_after_seconds).filter(|seconds| *seconds > 0);
    Failure {
        error: Error::new(kind, format!("{} ({code})", shorten(message, MESSAGE_CHARACTERS))),
        retry_after: seconds.map(|seconds| Duration::from_secs(seconds.into()).min(LONGEST_RETRY_AFTER)),
        status: Some(Box::new(status.clone())),
    }
}

fn silent() -> Error {
    Error::unavailable("the API server does not answer")
}

pub fn foreign() -> Error {
    Error::unavailable("the answer is not that of an API server")
}
