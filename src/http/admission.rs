//! What a request must get before its handler runs: a share of the server that fits who sent it, and what it asks for.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::http::header::ACCEPT_ENCODING;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::body::Received;
use super::budget::Budget;
use super::connections::Connection;
use super::error::Failure;
use super::outgoing::{self, Using};
use super::{App, Finite, access};
use crate::acl::access_log::Who;
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits::MIB;
use crate::log::read::budget::Seats;

const PUBLIC_BODY_BYTES: usize = MIB;
const PUBLIC_BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// What the requests in progress may hold together for their URLs and headers.
const HEAD_BYTES: usize = 64 * MIB;
/// One that holds no more for them takes none of that.
const FREE_HEAD_BYTES: usize = 8 * 1024;

pub struct Admission {
    head_bytes: Arc<Semaphore>,
    /// With HTTP/2, the limit of connections does not bound them.
    requests: Seats,
    public_requests: Seats,
    public_bodies: Budget,
    /// Those who build a page from the projections.
    history: Seats,
    histograms: Seats,
    replays: Seats,
    trials: Seats,
    resources: Seats,
    /// A compressor takes about a megabyte. Without one, an answer goes out as it is.
    compressors: Seats,
}

impl Default for Admission {
    fn default() -> Self {
        Self {
            head_bytes: Arc::new(Semaphore::new(HEAD_BYTES)),
            requests: Seats::new(40_000, "requests"),
            public_requests: Seats::new(8192, "requests without a token"),
            public_bodies: Budget::new("requests without a token", PUBLIC_BODY_BYTES, 4 * MIB),
            history: Seats::new(6, "reads of state and history"),
            histograms: Seats::new(4, "histograms"),
            replays: Seats::new(64, "watches that play history"),
            trials: Seats::new(2, "tests of Alerts"),
            resources: Seats::new(6, "reads of resources"),
            compressors: Seats::new(32, "compressed answers"),
        }
    }
}

impl App {
    /// Waits for a turn to build a page from the projections.
    pub(super) async fn history_seat(&self) -> Result<OwnedSemaphorePermit> {
        self.log.read_budget().admit(&self.admission.history).await
    }

    /// Counts one more watch that plays history, and so holds batches until their time.
    pub(super) fn replay_permit(&self) -> Result<OwnedSemaphorePermit> {
        self.admission.replays.try_take()
    }

    pub(super) fn trial_permit(&self) -> Result<OwnedSemaphorePermit> {
        self.admission.trials.try_take()
    }
}

pub async fn admit(
    State(app): State<Arc<App>>,
    Extension(connection): Extension<Arc<Connection>>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if app.is_public(route.as_str()) {
        let _request = app.admission.public_requests.try_take()?;
        return Ok(next.run(Box::pin(with_whole_body(&app, request)).await?).await);
    }
    let caller = access::identify(&app, request.method(), route.as_str(), request.headers()).await?;
    let who =
        app.access_log.as_ref().map(|_| Extension(Who { accessor: caller.actor.clone(), name: caller.name.clone() }));
    request.extensions_mut().insert(caller);
    Ok((who, admit_caller(&app, &connection, route.as_str(), request, next).await).into_response())
}

async fn admit_caller(
    app: &App,
    connection: &Arc<Connection>,
    route: &str,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let _request = app.admission.requests.try_take()?;
    let using = Using::start(connection, head_share(app, &request)?);
    let _seat = seat(app, request.method(), route).await?;
    let takes_compression = request.headers().contains_key(ACCEPT_ENCODING);
    let mut response = next.run(request).await;
    if response.extensions_mut().remove::<Finite>().is_some()
        && takes_compression
        && let Ok(compressor) = app.admission.compressors.try_take()
    {
        // What the compressor has yet to take is in memory too.
        let watched = outgoing::watch(response, connection, app.log.read_budget());
        response = (Extension(Finite), watched.map(|body| holding(body, compressor))).into_response();
    }
    response.extensions_mut().insert(using);
    Ok(response)
}

/// A stream holds its request's head for as long as it lasts: in the connection's buffer, and parsed. The tree of an
/// expression takes many times its text.
fn head_share(app: &App, request: &Request) -> Result<Option<OwnedSemaphorePermit>> {
    let query = request.uri().query().unwrap_or_default();
    let filters = url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "filter");
    let filter_bytes: usize = filters.map(|(_, value)| value.len()).sum();
    let header_bytes: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let bytes = header_bytes + 3 * query.len() + 16 * filter_bytes;
    let share =
        (bytes > FREE_HEAD_BYTES).then(|| app.admission.head_bytes.clone().try_acquire_many_owned(bytes as u32));
    share.transpose().map_err(|_| {
        let limit = HEAD_BYTES / MIB;
        Error::new(ErrorKind::Busy, format!("the requests with long URLs or headers have their limit of {limit} MiB"))
    })
}

/// Waits until there is memory for the answer. A read of the log does that itself, before each of its steps.
async fn seat(app: &App, method: &Method, route: &str) -> Result<Option<OwnedSemaphorePermit>> {
    let budget = app.log.read_budget();
    let seats = match route {
        "/v1/sql" => return budget.room().await.map(|()| None),
        _ if !method.is_safe() => return Ok(None),
        "/v1/events" | "/v1/event/stream" | "/v1/timeline" | "/v1/status" | "/metrics" => return Ok(None),
        "/v1/state" | "/v1/history" | "/v1/describe" | "/v1/recover" => &app.admission.history,
        "/v1/changes" | "/v1/problems" | "/v1/why" | "/v1/diff" | "/v1/lanes" => &app.admission.history,
        // These wait or stream, and take a seat for each read.
        _ if route.starts_with(super::kubernetes::PREFIX) || super::admin::is_recorded(route) => return Ok(None),
        "/v1/histogram" => &app.admission.histograms,
        _ if route.starts_with("/v1/resources") => &app.admission.resources,
        _ => return budget.room().await.map(|()| None),
    };
    budget.admit(seats).await.map(Some)
}

/// Reads the body of a request without a token, so that it takes nothing from those that have one while it arrives.
async fn with_whole_body(app: &App, request: Request) -> Result<Request> {
    if request.body().is_end_stream() {
        return Ok(request);
    }
    let (head, body) = request.into_parts();
    let reading = Received::read_at_most(PUBLIC_BODY_BYTES, &head.headers, body, &app.admission.public_bodies);
    let late =
        |_| Error::invalid(format!("the body took longer than the limit of {} s", PUBLIC_BODY_TIMEOUT.as_secs()));
    let body = timeout(PUBLIC_BODY_TIMEOUT, reading).await.map_err(late)??;
    Ok(Request::from_parts(head, body.bytes.into()))
}

fn holding(body: Body, permit: OwnedSemaphorePermit) -> Body {
    Body::from_stream(body.into_data_stream().inspect(move |_| _ = &permit))
}
