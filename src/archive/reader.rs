//! Fetches the archive's pieces for readers. Each is checked against the digest that the log holds,
//! so a file that was changed gives an error, and never other frames.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use hashlink::LruCache;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::erasure;
use super::location::{Location, Profiles};
use super::parquet::{Footer, Piece, damaged, decode};
use super::segment::require_present;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Batch;
use crate::event::limits::MIB;
use crate::filter::Filter;
use crate::filter::sieve::Sieve;
use crate::log::read::archived::Archive;
use crate::log::segment::{Extent, Segment};

/// Readers take a group in several steps or pages. Most groups are about 4 MiB.
const CACHED_GROUP_BYTES: usize = 28 * MIB;
const CACHED_FOOTER_BYTES: usize = 8 * MIB;
const CACHED_LOCATIONS: usize = 4;
const CACHED_TAGS: usize = 64;
/// After this, a Profile and its Secret are read again.
const LOCATION_LIFETIME: Duration = Duration::from_secs(10);
/// What all readers together may be fetching at once, by its size when decoded. A larger piece goes alone.
const FETCH_BYTES: usize = 20 * MIB;
/// Each fetch counts as at least this, so no more than four are under way.
const MIN_FETCH_BYTES: usize = FETCH_BYTES / 4;

/// Holds the values that were used last, up to a weight. The newest stays whatever it weighs, since its reader
/// is about to ask again.
struct Cache<K, V> {
    entries: Mutex<LruCache<K, (V, usize)>>,
    capacity: usize,
}

impl<K: Eq + std::hash::Hash, V: Clone> Cache<K, V> {
    fn new(capacity: usize) -> Self {
        Self { entries: Mutex::new(LruCache::new_unbounded()), capacity }
    }

    fn get(&self, key: &K) -> Option<V> {
        self.entries.lock().ok()?.get(key).map(|(value, _)| value.clone())
    }

    fn put(&self, key: K, value: V, weight: usize) -> V {
        if let Ok(mut entries) = self.entries.lock() {
            entries.insert(key, (value.clone(), weight));
            while entries.len() > 1 && entries.iter().map(|(_, (_, weight))| weight).sum::<usize>() > self.capacity {
                entries.remove_lru();
            }
        }
        value
    }

    fn remove(&self, key: &K) {
        _ = self.entries.lock().map(|mut entries| entries.remove(key));
    }
}

pub struct ArchiveReader {
    profiles: Arc<Profiles>,
    locations: Cache<ResourceId, (Instant, Arc<Location>)>,
    footers: Cache<Extent, Arc<Footer>>,
    groups: Cache<Extent, Arc<[Batch]>>,
    /// The store's tag of each file. Nothing that is cached of the file was fetched before it had that tag.
    tags: Cache<Extent, String>,
    /// A permit is a byte.
    room: Arc<Semaphore>,
    downloaded_bytes: Counter,
}

impl ArchiveReader {
    pub fn new(profiles: Arc<Profiles>, downloaded_bytes: Counter) -> Self {
        Self {
            profiles,
            locations: Cache::new(CACHED_LOCATIONS),
            footers: Cache::new(CACHED_FOOTER_BYTES),
            groups: Cache::new(CACHED_GROUP_BYTES),
            tags: Cache::new(CACHED_TAGS),
            room: Arc::new(Semaphore::new(FETCH_BYTES)),
            downloaded_bytes,
        }
    }

    async fn location(&self, profile: &ResourceId) -> Result<Arc<Location>> {
        if let Some((opened, location)) = self.locations.get(profile)
            && opened.elapsed() < LOCATION_LIFETIME
        {
            return Ok(location);
        }
        let location = Arc::new(self.profiles.open(profile).await?);
        Ok(self.locations.put(profile.clone(), (Instant::now(), location), 1).1)
    }

    /// An erasure replaces a file a moment before it changes the list. That is no damage, and the reader tries again.
    async fn explained<T>(&self, segment: &Segment, read: impl Future<Output = Result<T>>) -> Result<T> {
        let error = match read.await {
            Err(error) if !error.is_retryable() => error,
            result => return result.map_err(|error| blame(segment, &error)),
        };
        let log = &self.profiles.log;
        let is_rewritten = erasure::is_pending(log).await?
            || log
                .segment_from(segment.last().position)
                .await?
                .is_some_and(|listed| listed.path == segment.path && listed.tail != segment.tail);
        let error =
            if is_rewritten { Error::unavailable(format!("an erasure may be rewriting it: {error}")) } else { error };
        Err(blame(segment, &error))
    }

    async fn make_room(&self, bytes: usize) -> OwnedSemaphorePermit {
        let permits = bytes.clamp(MIN_FETCH_BYTES, FETCH_BYTES) as u32;
        self.room.clone().acquire_many_owned(permits).await.expect("the semaphore is never closed")
    }

    async fn fetch(&self, segment: &Segment, extent: Extent) -> Result<Piece> {
        let bytes = self.location(&segment.profile).await?.read(&segment.path, extent.range()).await?;
        self.downloaded_bytes.inc_by(bytes.len() as u64);
        Ok(Piece { offset: extent.offset, bytes })
    }

    async fn drop_if_changed(&self, segment: &Segment) -> Result<()> {
        let tag = require_present(&*self.location(&segment.profile).await?, segment).await?.tag;
        let key = segment.tail;
        if tag.is_none() || self.tags.get(&key) != tag {
            self.footers.remove(&key);
            segment.groups.iter().for_each(|group| self.groups.remove(&group.extent));
            self.tags.put(key, tag.unwrap_or_default(), 1);
        }
        Ok(())
    }

    async fn footer(&self, segment: &Segment) -> Result<Arc<Footer>> {
        let extent = segment.tail;
        let footer = match self.footers.get(&extent) {
            Some(footer) => footer,
            None => {
                let room = self.make_room(extent.length as usize).await;
                let tail = self.fetch(segment, extent).await?;
                let (footer, _room) = decode(move || Ok((Footer::read(checked(tail, extent)?)?, room))).await?;
                let size = footer.size();
                self.footers.put(extent, Arc::new(footer), size)
            }
        };
        if footer.group_count() == segment.groups.len() { Ok(footer) } else { Err(not_as_listed()) }
    }

    async fn batches(&self, segment: &Segment, number: usize, sieve: Option<Arc<Sieve>>) -> Result<Arc<[Batch]>> {
        let batches = match self.groups.get(&segment.groups[number].extent) {
            Some(batches) => batches,
            None => self.download(segment, number, sieve).await?,
        };
        let ends = (batches.first().map(|it| (it.position, it.prev_hash)), batches.last().map(Batch::cursor));
        let before = segment.before(number);
        let listed = (Some((before.position + 1, before.hash)), Some(segment.groups[number].last));
        if ends == listed { Ok(batches) } else { Err(not_as_listed()) }
    }

    async fn download(&self, segment: &Segment, number: usize, sieve: Option<Arc<Sieve>>) -> Result<Arc<[Batch]>> {
        let extent = segment.groups[number].extent;
        let before = segment.before(number);
        let footer = self.footer(segment).await?;
        let room = self.make_room(footer.decoded_bytes(number)).await;
        // Another reader may have fetched it during the wait.
        if let Some(batches) = self.groups.get(&extent) {
            return Ok(batches);
        }
        let piece = self.fetch(segment, extent).await?;
        // The decoding goes on if the reader leaves, so it must hold the room itself.
        let batches = move || footer.batches(number, checked(piece, extent)?, before, sieve.as_deref());
        let (batches, _room) = decode(move || Ok((batches()?, room))).await?;
        if batches.len() < segment.batches_in(number) {
            return Ok(batches.into());
        }
        let size = batches.iter().map(Batch::size).sum();
        Ok(self.groups.put(extent, batches.into(), size))
    }
}

fn checked(piece: Piece, extent: Extent) -> Result<Piece> {
    if Extent::of(piece.offset, &piece.bytes) == extent {
        Ok(piece)
    } else {
        Err(damaged("it is not as it was written"))
    }
}

fn not_as_listed() -> Error {
    damaged("it is not what the log's list of files describes")
}

impl Archive for ArchiveReader {
    fn revalidate<'a>(&'a self, segment: &'a Segment) -> BoxFuture<'a, Result<()>> {
        self.explained(segment, self.drop_if_changed(segment)).boxed()
    }

    fn may_match<'a>(&'a self, segment: &'a Segment, filter: &'a Filter) -> BoxFuture<'a, Result<Vec<bool>>> {
        let search = async {
            if filter.topics.is_empty() && filter.types.is_empty() {
                return Ok(vec![true; segment.groups.len()]);
            }
            self.footer(segment).await?.may_match(filter)
        };
        self.explained(segment, search).boxed()
    }

    fn group<'a>(
        &'a self,
        segment: &'a Segment,
        number: usize,
        sieve: Option<Arc<Sieve>>,
    ) -> BoxFuture<'a, Result<Arc<[Batch]>>> {
        self.explained(segment, self.batches(segment, number, sieve)).boxed()
    }
}

/// Whatever it is, it is no fault of the reader's request.
pub(super) fn blame(segment: &Segment, error: &Error) -> Error {
    let kind = if error.is_retryable() { ErrorKind::Unavailable } else { ErrorKind::Internal };
    let (first, last) = (segment.after.position + 1, segment.last().position);
    Error::new(kind, format!("the archive of positions {first} to {last}, {}: {error}", segment.path))
}
