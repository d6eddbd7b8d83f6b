//! A stream of batches that outlives its connections.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use reqwest::{Method, Response};

use super::Client;
use crate::api::answers::{End, Progress};
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::limits::{FRAME_TEXT_BYTES, MIB};
use crate::filter::query::Query;

/// Several heartbeats. A connection that is silent for this long is dead.
const SILENCE: Duration = Duration::from_secs(45);

/// The batches of a [`replay`](Client::replay) or a [`tail`](Client::tail), in position order. An
/// error is its last item. Nothing is requested until it is polled.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Batches(BoxStream<'static, Result<Batch>>);

impl Batches {
    pub(super) fn replay(client: Client, query: Query) -> Self {
        Self::new(client, query, false)
    }

    pub(super) fn tail(client: Client, query: Query) -> Self {
        Self::new(client, query, true)
    }

    fn new(client: Client, query: Query, follow: bool) -> Self {
        let reader = Reader::new(client, query, follow);
        let next = async |mut reader: Reader| Ok(reader.next().await?.map(|batch| (batch, reader)));
        Self(futures_util::stream::try_unfold(reader, next).fuse().boxed())
    }
}

impl Stream for Batches {
    type Item = Result<Batch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl std::fmt::Debug for Batches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}

pub(super) struct Reader {
    client: Client,
    /// Always asks for exactly what has not been given yet.
    query: Query,
    follow: bool,
    /// Whether the server has ever answered.
    started: bool,
    /// The last cursor that the server has told of.
    reached: Option<Cursor>,
    lines: Option<Lines>,
    backoff: Backoff,
}

impl Reader {
    pub fn new(client: Client, query: Query, follow: bool) -> Self {
        let backoff = if follow { Backoff::endless() } else { Backoff::bounded() };
        Self { client, query: query.or_everything(), follow, started: false, reached: None, lines: None, backoff }
    }

    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            match self.attempt().await {
                Ok(batch) => return Ok(batch),
                // A replay from an address where nothing answers should say so at once.
                Err(error) if !self.started && !self.follow => return Err(error),
                Err(error) => self.backoff.after(error).await?,
            }
        }
    }

    /// After an error, the next attempt connects again, at the same position.
    pub async fn attempt(&mut self) -> Result<Option<Batch>> {
        self.read().await.inspect_err(|_| self.lines = None)
    }

    async fn read(&mut self) -> Result<Option<Batch>> {
        loop {
            let lines = match &mut self.lines {
                Some(lines) => lines,
                None => self.lines.insert(Lines::open(&self.client, &self.query, self.follow).await?),
            };
            let line = lines.next(&self.client).await?;
            self.started = true;
            // Inside a string, the quotes would be escaped.
            if memchr::memmem::find(&line, b"\"Events\":").is_some() {
                let batch: Batch = self.client.parse(&line)?;
                self.resume_after(batch.cursor());
                return Ok(Some(batch));
            }
            match self.client.parse(&line)? {
                Progress { error: Some(problem), .. } => return Err(problem.into()),
                Progress { end: Some(End::Head | End::UntilIndex), .. } => return Ok(None),
                // A position would win over an index that the source has yet to reach.
                Progress { cursor, .. } if self.query.after.is_none() && self.query.counts_indexes() => {
                    self.note_progress(cursor);
                }
                Progress { cursor, .. } => self.resume_after(cursor),
            }
        }
    }

    fn resume_after(&mut self, cursor: Cursor) {
        self.query = std::mem::take(&mut self.query).after_checked(cursor.position, cursor.hash);
        self.note_progress(cursor);
    }

    /// Each connection begins with a heartbeat, even if it then fails at the same place. So only a cursor that
    /// has moved shows that a replay is well again. Otherwise its patience would never run out.
    fn note_progress(&mut self, cursor: Cursor) {
        if self.reached.replace(cursor) != Some(cursor) || self.follow {
            self.backoff.succeeded();
        }
    }
}

/// The lines of one connection.
struct Lines {
    response: Response,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no newline.
    searched: usize,
}

impl Lines {
    async fn open(client: &Client, query: &Query, follow: bool) -> Result<Self> {
        let request = client.request(Method::GET, "event/stream").query(&query.to_parameters());
        let response = heard(client, client.send(request.query(&[("follow", follow), ("progress", true)]))).await??;
        Ok(Self { response, buffer: BytesMut::new(), searched: 0 })
    }

    /// A stream that is complete says so in its last line. Any other end is a failure.
    async fn next(&mut self, client: &Client) -> Result<BytesMut> {
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                return Ok(self.buffer.split_to(std::mem::take(&mut self.searched) + offset + 1));
            }
            self.searched = self.buffer.len();
            if self.searched > FRAME_TEXT_BYTES {
                return Err(Error::too_large(format!(
                    "{} sent a line of over {} MiB",
                    client.origin(),
                    FRAME_TEXT_BYTES / MIB
                )));
            }
            match heard(client, self.response.chunk()).await?.map_err(|error| client.unreachable(&error))? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Err(Error::unavailable(format!("{} ended the stream early", client.origin()))),
            }
        }
    }
}

async fn heard<T>(client: &Client, answer: impl Future<Output = T>) -> Result<T> {
    let silent = |_| Error::unavailable(format!("{} has been silent for {} s", client.origin(), SILENCE.as_secs()));
    tokio::time::timeout(SILENCE, answer).await.map_err(silent)
}
