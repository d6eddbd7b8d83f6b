//! An answer on its way out. It counts against the budget for reads until it has left, and it leaves in parts,
//! so that the connection can tell a slow client from one that takes nothing.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use futures_util::FutureExt;
use http_body::{Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;

use super::connections::{Connection, InUse, Ticket};
use crate::log::read::budget::{Charge, ReadBudget, SHARED_LINE_BYTES};

const PART_BYTES: usize = 256 * 1024;
/// A stream gets so many times the timeout. Its reader may work on each event, and the system's buffers hide
/// that it does until it has taken some megabytes.
const STREAM_TIMEOUTS: u32 = 10;

/// Rides on a response, and keeps its connection in use until all of it has left.
#[derive(Clone)]
pub struct Using {
    _guards: Arc<(InUse, Option<OwnedSemaphorePermit>)>,
}

impl Using {
    /// It also keeps `share`.
    pub fn start(connection: &Arc<Connection>, share: Option<OwnedSemaphorePermit>) -> Self {
        Self { _guards: Arc::new((connection.start_use(), share)) }
    }
}

struct Outgoing {
    body: Body,
    connection: Arc<Connection>,
    using: Option<Using>,
    budget: Arc<ReadBudget>,
    patience: Duration,
    /// What the body has given, and the connection has yet to ask for.
    rest: Bytes,
    /// For the chunk that `rest` is of.
    charge: Option<Arc<Charge>>,
    /// Held from when there is something to send until the connection asks for more.
    ticket: Option<Arc<Ticket>>,
}

/// Is dropped once it has been written.
struct Part {
    bytes: Bytes,
    _charge: Option<Arc<Charge>>,
    _ticket: Arc<Ticket>,
    _using: Option<Using>,
}

pub fn watch(response: Response, connection: &Arc<Connection>, budget: &Arc<ReadBudget>) -> Response {
    let using = response.extensions().get::<Using>().cloned();
    response.map(|body| {
        let size = body.size_hint().exact();
        let patience = connection.timeout() * if size.is_some() { 1 } else { STREAM_TIMEOUTS };
        let mut outgoing = Outgoing {
            body,
            connection: connection.clone(),
            using,
            budget: budget.clone(),
            patience,
            rest: Bytes::new(),
            charge: None,
            ticket: Some(Arc::new(connection.ticket(patience))),
        };
        // A body of known size is one chunk in memory, which counts even if the connection never asks for it.
        if size.is_some()
            && let Some(Some(Ok(frame))) =
                poll_fn(|context| Pin::new(&mut outgoing.body).poll_frame(context)).now_or_never()
        {
            outgoing.hold(frame.into_data().unwrap_or_default());
        }
        Body::new(outgoing)
    })
}

impl Outgoing {
    fn hold(&mut self, chunk: Bytes) {
        // A long chunk that others hold too is a line of the feed, which charges for it, or a part of the program.
        let is_shared = chunk.len() > SHARED_LINE_BYTES && !chunk.is_unique();
        self.charge = (!is_shared).then(|| Arc::new(self.budget.charge(chunk.len())));
        self.rest = chunk;
    }
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let this = self.get_mut();
        this.ticket = None;
        if this.rest.is_empty() {
            let chunk = match ready!(Pin::new(&mut this.body).poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(chunk)) => chunk,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            };
            this.hold(chunk);
        }
        let (bytes, charge) = match this.rest.len() {
            0..=PART_BYTES => (std::mem::take(&mut this.rest), this.charge.take()),
            _ => (this.rest.split_to(PART_BYTES), this.charge.clone()),
        };
        let ticket = this.ticket.insert(Arc::new(this.connection.ticket(this.patience))).clone();
        let part = Part { bytes, _charge: charge, _ticket: ticket, _using: this.using.clone() };
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(part)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let size = self.body.size_hint().exact();
        size.map_or_else(SizeHint::default, |size| SizeHint::with_exact(size + self.rest.len() as u64))
    }
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
