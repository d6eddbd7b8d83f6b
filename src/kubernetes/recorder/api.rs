//! Requests to the API server. The `kube` crate logs in and carries them; answers are kept as text,
//! so that objects are stored as they were sent, and are read within limits.

use std::pin::Pin;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use kube::client::AuthError;
use kube::core::Status;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::Cluster;
use crate::error::{Error, ErrorKind, Result, root_cause};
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

/// The kind of the error for a version or a `continue` token that the cluster no longer has.
pub const EXPIRED: ErrorKind = ErrorKind::Pruned { oldest: 0 };

type Body = Pin<Box<dyn AsyncBufRead + Send>>;

pub struct Api<'a> {
    cluster: &'a Cluster,
    /// Made again after a failure that a new login may mend.
    client: Mutex<Option<kube::Client>>,
}

pub struct Watch {
    body: Body,
    deadline: Instant,
    /// When the server is to end it.
    ends_at: DateTime<Utc>,
}

impl<'a> Api<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, client: Mutex::default() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        let read = async {
            let (body, mut bytes) = (self.open(path, query).await?, Vec::new());
            body.take(REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes).await.map_err(|error| lost(&error))?;
            Ok::<_, Error>(bytes)
        };
        let bytes = timeout(ANSWER_TIMEOUT, read).await.map_err(|_| silent())??;
        if bytes.len() > REQUEST_BYTES {
            return Err(Error::too_large(format!("the answer is past the limit of {} MiB", REQUEST_BYTES / MIB)));
        }
        serde_json::from_slice(&bytes).map_err(|_| foreign())
    }

    /// The changes after this version.
    pub async fn watch(&self, path: &str, version: &str) -> Result<Watch> {
        // At random, so that the kinds do not all connect again at once.
        let seconds = self.cluster.watch_timeout.mul_f32(0.75 + fastrand::f32() / 4.0).as_secs().max(1);
        let (lasts, seconds) = (Duration::from_secs(seconds), seconds.to_string());
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        let body = timeout(ANSWER_TIMEOUT, self.open(path, &query)).await.map_err(|_| silent())??;
        Ok(Watch { body, deadline: Instant::now() + lasts + WATCH_SLACK, ends_at: time::now() + lasts })
    }

    async fn open(&self, path: &str, query: &[(&str, &str)]) -> Result<Body> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let request = axum::http::Request::get(format!("{path}?{query}")).header("accept", "application/json");
        let request = request.body(Vec::new()).map_err(|_| foreign())?;
        match self.client().await?.request_stream(request).await {
            Ok(body) => Ok(Box::pin(body)),
            Err(error) => {
                if !matches!(&error, kube::Error::Api(status) if status.code != 401) {
                    self.client.lock().await.take();
                }
                Err(explain(error))
            }
        }
    }

    async fn client(&self) -> Result<kube::Client> {
        let mut client = self.client.lock().await;
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        // A login may run a program.
        let config = self.cluster.config().await?;
        _ = crate::tls::provider().install_default();
        let made = tokio::task::spawn_blocking(|| kube::Client::try_from(config).map_err(explain)).await;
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
pub fn refusal(Status { code, message, .. }: &Status) -> Error {
    let kind = match code {
        401 | 403 => ErrorKind::Forbidden,
        404 => ErrorKind::NotFound,
        410 => EXPIRED,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("{} ({code})", shorten(message, MESSAGE_CHARACTERS)))
}

fn explain(error: kube::Error) -> Error {
    let login = match error {
        kube::Error::Api(status) => return refusal(&status),
        kube::Error::Auth(error) => error,
        kube::Error::Service(error) => match error.downcast() {
            Ok(error) => *error,
            Err(other) => return lost(&*other),
        },
        other => return lost(&other),
    };
    // The errors' own texts would quote what the program printed.
    let cause = match login {
        AuthError::AuthExecRun { out, .. } => format!("the login's program has failed: {}", out.status),
        AuthError::AuthExecParse(_) => "the login's program has printed no credential".to_owned(),
        other => other.to_string(),
    };
    Error::new(ErrorKind::Forbidden, cause)
}

fn lost(error: &dyn std::error::Error) -> Error {
    Error::unavailable(root_cause(error))
}

fn silent() -> Error {
    Error::unavailable("the API server does not answer")
}

pub fn foreign() -> Error {
    Error::unavailable("the answer is not that of an API server")
}
