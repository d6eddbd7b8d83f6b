//! `GET /v1/event/stream`: Nomad's route.
//!
//! Nomad's clients parse every line as a frame or `{}`, and take a clean end for completeness. So
//! no other line is sent unless the client asks, and a stream that fails is cut.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::error::Failure;
use super::openapi::Selecting;
use super::parameters::{Params, parameters};
use super::warned::Warned;
use super::{App, Finite};
use crate::acl::Caller;
use crate::api::answers::{End, Progress};
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Batch;
use crate::filter::query::{After, Query, switch};
use crate::history::coverage::range;
use crate::log::read::budget::SHARED_LINE_BYTES;
use crate::log::read::subscription::{Line, Subscription};

/// Open streams and waiting pages together.
pub const MAX_READERS: usize = 20_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Cutting a connection discards what has not left yet, such as the line that says why.
const FLUSH_PAUSE: Duration = Duration::from_millis(50);
const EVENT_STREAM: &str = "text/event-stream";

parameters! {
    pub struct StreamParameters {
        #![ignores_unknown = true]
        ..query: Query as Selecting {}
        /// false ends the stream at the head
        follow: bool = switch,
        /// true adds the position to heartbeats, and a last line that says why the stream ends
        progress: bool = switch,
    }
}

/// Replay, then tail
///
/// Nomad's event stream, with its defaults: the namespace `default` and the default source. Each
/// line is a frame or the heartbeat `{}`. Parameters that are not known are ignored, as in Nomad.
#[utoipa::path(get, path = "/v1/event/stream", tag = "Events",
    params(
        StreamParameters,
        ("Last-Event-ID" = Option<u64>, Header, description = "A position to start after. It wins over after and index"),
    ),
    responses(
        (status = 200, description = "One frame a line, or server-sent events", content((Batch = "application/json"), (String = "text/event-stream"))),
        (status = "default", description = "The cause, as plain text", body = String),
    ),
)]
pub async fn stream(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(parameters): Params<StreamParameters>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    Ok(open(&app, &caller, parameters, &headers).await?)
}

async fn open(app: &App, caller: &Caller, parameters: StreamParameters, headers: &HeaderMap) -> Result<Response> {
    let StreamParameters { mut query, follow, progress } = parameters;
    query.namespace.get_or_insert_with(|| "default".to_owned());
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        let position = id.to_str().ok().and_then(|id| id.parse().ok());
        query = query.after(position.ok_or_else(|| Error::invalid("Last-Event-ID: must be a position"))?);
    }

    let permit = reader_permit(app)?;
    let follow = follow.unwrap_or(true);
    let (sse, from_now) = (super::accepts(headers, EVENT_STREAM), query.after == Some(After::Now));
    // A client that resumes has had its warnings, and thousands may do so at once.
    let is_resumed = query.after_hash.is_some() || headers.contains_key("last-event-id");
    let selection = app.log.select(query, caller.gate()).await?;
    let warnings = match is_resumed {
        true => Vec::from_iter(range::of_rights(&selection.filter)),
        false => Box::pin(range::of_replay(&app.views, &app.families, &selection)).await,
    };
    // An EventSource that lost its connection before any frame would otherwise start at a later now.
    let first_id = (sse && from_now).then(|| Ok(format!("id: {}\n\n", selection.start.position).into()));
    let sender = Sender {
        tail: if follow { app.log.follow(selection) } else { app.log.replay(selection) },
        sse,
        follow,
        progress: progress.unwrap_or(false),
        next_heartbeat: Instant::now(),
        phase: Phase::Open,
        queued: VecDeque::new(),
        stopping: app.stopping.clone(),
        _permit: permit,
    };
    let headers = [
        (CONTENT_TYPE, if sender.sse { EVENT_STREAM } else { "application/json" }),
        (CACHE_CONTROL, "no-cache"),
        // Asks nginx to pass each line on at once.
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    let chunks = futures_util::stream::unfold(sender, async |mut sender| Some((sender.next().await?, sender)));
    let mut response =
        (headers, Warned(warnings), Body::from_stream(futures_util::stream::iter(first_id).chain(chunks).fuse()))
            .into_response();
    if !follow {
        response.extensions_mut().insert(Finite);
    }
    Ok(response)
}

/// Counts one more open stream or waiting request, until the permit is dropped.
pub fn reader_permit(app: &App) -> Result<OwnedSemaphorePermit> {
    app.readers.try_take()
}

/// Makes the body, a chunk at a time and only when the client has taken the one before.
struct Sender {
    tail: Subscription,
    sse: bool,
    follow: bool,
    progress: bool,
    next_heartbeat: Instant,
    phase: Phase,
    /// Chunks that go out before anything else.
    queued: VecDeque<Bytes>,
    stopping: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

enum Phase {
    Open,
    Complete,
    Failed(Error),
}

impl Sender {
    async fn next(&mut self) -> Option<Result<Bytes>> {
        if let Some(chunk) = self.queued.pop_front() {
            return Some(Ok(chunk));
        }
        loop {
            let (end, phase) = match &self.phase {
                Phase::Complete => return None,
                Phase::Failed(error) => {
                    tokio::time::sleep(FLUSH_PAUSE).await;
                    return Some(Err(error.clone()));
                }
                Phase::Open if Instant::now() >= self.next_heartbeat => {
                    self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
                    return Some(Ok(self.heartbeat(None)));
                }
                Phase::Open if let Some(end) = self.tail.ended() => (end, Phase::Complete),
                Phase::Open => {
                    match self.stopping.run_until_cancelled(self.tail.step(usize::MAX, self.next_heartbeat)).await {
                        Some(Ok(lines)) if lines.is_empty() => continue,
                        Some(Ok(lines)) => return Some(Ok(self.frames(lines))),
                        // A tail outlasts the database's absence, with heartbeats. Any stream waits for its turn.
                        Some(Err(error)) if error.kind() == ErrorKind::Busy || error.is_retryable() && self.follow => {
                            tokio::time::sleep(RETRY_PAUSE).await;
                            continue;
                        }
                        Some(Err(error)) => {
                            tracing::warn!(%error, "cutting a stream");
                            (End::Error, Phase::Failed(error))
                        }
                        None => (End::Shutdown, Phase::Failed(Error::unavailable("the server is stopping"))),
                    }
                }
            };
            self.phase = phase;
            if self.progress {
                return Some(Ok(self.heartbeat(Some(end))));
            }
        }
    }

    fn frames(&mut self, mut lines: Vec<Line>) -> Bytes {
        // A line that other tails share is not copied.
        match (&mut lines[..], self.sse) {
            ([line], false) => return std::mem::take(&mut line.text),
            ([Line { position, text }], true) if text.len() > SHARED_LINE_BYTES && !text.is_unique() => {
                self.queued.extend([std::mem::take(text), Bytes::from_static(b"\n")]);
                return format!("id: {position}\ndata: ").into();
            }
            _ => {}
        }
        let mut chunk = Vec::with_capacity(lines.iter().map(|line| line.text.len() + 32).sum());
        for Line { position, text } in lines {
            if self.sse {
                chunk.extend_from_slice(format!("id: {position}\ndata: ").as_bytes());
            }
            chunk.extend_from_slice(&text);
            chunk.extend(self.sse.then_some(b'\n'));
        }
        chunk.into()
    }

    fn heartbeat(&self, end: Option<End>) -> Bytes {
        if !self.progress {
            // A comment, which an EventSource does not hand to its page.
            return Bytes::from_static(if self.sse { b": {}\n\n" } else { b"{}\n" });
        }
        let error = if let Phase::Failed(error) = &self.phase { Some(error.into()) } else { None };
        let json =
            serde_json::to_string(&Progress { cursor: self.tail.cursor(), end, error }).expect("only string keys");
        match end {
            _ if !self.sse => format!("{json}\n").into(),
            Some(_) => format!("event: end\ndata: {json}\n\n").into(),
            None => format!("event: progress\ndata: {json}\n\n").into(),
        }
    }
}
