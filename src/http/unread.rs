//! Reads what a handler left of a request's body, before the answer goes out.
//!
//! Many clients read nothing until they have sent everything. To hang up on one that is still
//! sending would give it a broken pipe, instead of the reason why it was refused.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::EXPECT;
use axum::response::Response;
use futures_util::StreamExt;
use http_body::{Frame, SizeHint};
use tokio::sync::oneshot;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(30);
/// The longest silence, and all the time that a body gets if it declares no length: it may have no end.
const PAUSE: Duration = Duration::from_secs(2);

pub async fn discard<F: Future<Output = Response>>(request: Request, next: impl FnOnce(Request) -> F) -> Response {
    if request.body().is_end_stream() {
        return next(request).await;
    }
    let patience = if request.body().size_hint().exact().is_some() { PATIENCE } else { PAUSE };
    let is_coming = !request.headers().contains_key(EXPECT);
    // These take no body, and may wait for minutes, during which it would fill the connection's buffers.
    let is_fetch = request.uri().path().strip_prefix("/v1/consumers/").is_some_and(|rest| rest.ends_with("/fetch"));
    if request.method().is_safe() || is_fetch {
        let (head, body) = request.into_parts();
        if is_coming {
            drain(body, patience).await;
        }
        return next(Request::from_parts(head, Body::empty())).await;
    }
    let (owner, mut returned) = oneshot::channel();
    let response = next(request.map(|body| Body::new(Lent { body, is_coming, owner: Some(owner) }))).await;
    if let Ok(rest) = returned.try_recv() {
        drain(rest, patience).await;
    }
    response
}

async fn drain(body: Body, patience: Duration) {
    let mut rest = body.into_data_stream();
    _ = timeout(patience, async { while let Ok(Some(Ok(_))) = timeout(PAUSE, rest.next()).await {} }).await;
}

/// A body that goes back to its owner if it is dropped while more is coming.
struct Lent {
    body: Body,
    /// A client that says `Expect: 100-continue` sends nothing until the first read.
    is_coming: bool,
    owner: Option<oneshot::Sender<Body>>,
}

impl HttpBody for Lent {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.is_coming = matches!(frame, Some(Ok(_)));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(owner) = self.owner.take().filter(|_| self.is_coming) {
            _ = owner.send(std::mem::take(&mut self.body));
        }
    }
}
