//! Reads a request's body within the limits, for one request and for all together.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use super::budget::{Budget, SMALL_BYTES, Share};
use crate::error::{Error, Result, excerpt, root_cause};
use crate::event::decode;
use crate::event::limits::{MIB, REQUEST_BYTES};

/// A sender that stalls must not keep its share of the budget.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A sender that takes longer for [`SMALL_BYTES`] gives up its share as soon as another is refused.
const SLOW: Duration = Duration::from_secs(2);
/// So much of a body takes no share while the rest is awaited. Its connection takes more.
const FREE_BYTES: usize = 4096;

/// A body that is still arriving.
pub struct Incoming {
    chunks: BodyDataStream,
    /// Or 0.
    declared_bytes: usize,
    /// When the sender counts as slow, unless the body has grown to this size by then.
    slow_at: (Instant, usize),
    pub received: Received,
}

/// A body, which holds its share of the budget.
pub struct Received {
    /// Its reader may take from the front.
    pub bytes: Vec<u8>,
    pub share: Share,
    total_bytes: usize,
    max_bytes: usize,
}

impl Incoming {
    pub fn open(max_bytes: usize, headers: &HeaderMap, body: Body, budget: &Budget) -> Result<Self> {
        let (declared, share) = (body.size_hint().lower(), budget.empty_share());
        check_head(headers, declared, max_bytes)?;
        let received = Received { bytes: Vec::new(), share, total_bytes: 0, max_bytes };
        let slow_at = (Instant::now() + SLOW, SMALL_BYTES);
        let incoming = Self { chunks: body.into_data_stream(), declared_bytes: declared as usize, slow_at, received };
        incoming.check_room()?;
        Ok(incoming)
    }

    /// Reads until it holds so many bytes. Gives false if the body ends first.
    pub async fn fill(&mut self, bytes: usize) -> Result<bool> {
        while self.received.bytes.len() < bytes {
            let Some(chunk) = self.next_chunk().await? else {
                self.received.share.is_whole = true;
                self.received.share.grow_to(self.received.total_bytes)?;
                return Ok(false);
            };
            self.check_room()?;
            self.received.share.is_whole = self.received.total_bytes + chunk.len() == self.declared_bytes;
            self.received.push(&chunk)?;
            if self.received.total_bytes >= self.slow_at.1 {
                self.slow_at = (Instant::now() + SLOW, self.received.total_bytes + SMALL_BYTES);
            }
        }
        Ok(true)
    }

    /// Of several large bodies that cannot all finish, some must give way early, or none would.
    fn check_room(&self) -> Result<()> {
        if self.declared_bytes > SMALL_BYTES { self.received.share.check_room(self.declared_bytes) } else { Ok(()) }
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let wanted_back = async {
            sleep_until(self.slow_at.0).await;
            self.received.share.wanted_back().await
        };
        tokio::select! {
            biased;
            chunk = next_chunk(&mut self.chunks) => chunk,
            error = wanted_back => Err(error),
        }
    }
}

impl Received {
    pub async fn read_at_most(max_bytes: usize, headers: &HeaderMap, body: Body, budget: &Budget) -> Result<Self> {
        let mut incoming = Incoming::open(max_bytes, headers, body, budget)?;
        incoming.fill(usize::MAX).await?;
        Ok(incoming.received)
    }

    fn push(&mut self, chunk: &[u8]) -> Result<()> {
        self.total_bytes += chunk.len();
        if self.total_bytes > self.max_bytes {
            return Err(too_large(self.max_bytes));
        }
        if self.total_bytes > FREE_BYTES {
            self.share.grow_to(self.total_bytes)?;
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// Whether nothing has been taken yet, and it is compressed or not UTF-8.
    pub fn needs_decoding(&self) -> bool {
        self.bytes.len() == self.total_bytes && !decode::is_plain(&self.bytes)
    }

    /// Decompresses the body and makes it UTF-8. It stops at the limit, however much more there is.
    pub fn decode(self) -> Result<Self> {
        if !self.needs_decoding() {
            return Ok(self);
        }
        let damaged = |error| Error::invalid(format!("cannot decompress the body: {error}"));
        let mut input = decode::decode(self.bytes.as_slice()).map_err(damaged)?;
        let mut decoded = Self { bytes: Vec::new(), total_bytes: 0, ..self };
        let mut buffer = vec![0; MIB / 16];
        loop {
            match input.read(&mut buffer).map_err(damaged)? {
                0 => return Ok(decoded),
                length => decoded.push(&buffer[..length])?,
            }
        }
    }

    /// Reads a decoded body, which may start with a byte order mark.
    pub fn json<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes))
    }
}

pub async fn next_chunk(chunks: &mut BodyDataStream) -> Result<Option<Bytes>> {
    let stalled = |_| Error::invalid(format!("the body stalled for {} s", IDLE_TIMEOUT.as_secs()));
    let chunk = timeout(IDLE_TIMEOUT, chunks.next()).await.map_err(stalled)?;
    chunk.transpose().map_err(|error| Error::invalid(format!("cannot read the body: {}", root_cause(&error))))
}

fn check_head(headers: &HeaderMap, declared_bytes: u64, max_bytes: usize) -> Result<()> {
    let encoding = headers.get(CONTENT_ENCODING).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    if let Some(encoding) =
        encoding.filter(|encoding| !["identity", "gzip", "x-gzip", "zstd"].contains(&encoding.as_str()))
    {
        return Err(Error::invalid(format!("Content-Encoding: must be gzip or zstd, not {}", excerpt(&encoding))));
    }
    if declared_bytes > max_bytes as u64 { Err(too_large(max_bytes)) } else { Ok(()) }
}

fn too_large(max_bytes: usize) -> Error {
    let advice = if max_bytes == REQUEST_BYTES { ": split it, or use annals import" } else { "" };
    Error::too_large(format!("the body is past the limit of {} MiB after decompression{advice}", max_bytes / MIB))
}
