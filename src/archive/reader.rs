//! Fetches the archive's pieces for readers. Each is checked against the digest that the log holds,
//! so a file that was changed gives an error, and never other frames.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use hashlink::LruCache;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;

use super::location::{Location, Profiles};
use super::parquet::{Footer, Piece, damaged, decode};
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Batch;
use crate::event::hash::Hash;
use crate::filter::Filter;
use crate::log::read::archived::Archive;
use crate::log::segment::{Extent, Segment};

/// Readers take a group in several steps or pages. Each is about 4 MiB.
const CACHED_GROUPS: usize = 6;
const CACHED_FOOTERS: usize = 6;
const CACHED_LOCATIONS: usize = 4;
/// After this, a Profile and its Secret are read again.
const LOCATION_LIFETIME: Duration = Duration::from_secs(10);
const MAX_DOWNLOADS: usize = 4;

struct Cache<K, V>(Mutex<LruCache<K, V>>);

impl<K: Eq + std::hash::Hash, V: Clone> Cache<K, V> {
    fn new(capacity: usize) -> Self {
        Self(Mutex::new(LruCache::new(capacity)))
    }

    fn get(&self, key: &K) -> Option<V> {
        self.0.lock().ok()?.get(key).cloned()
    }

    fn put(&self, key: K, value: V) -> V {
        _ = self.0.lock().map(|mut cache| cache.insert(key, value.clone()));
        value
    }
}

pub struct ArchiveReader {
    profiles: Arc<Profiles>,
    locations: Cache<ResourceId, (Instant, Arc<Location>)>,
    footers: Cache<Hash, Arc<Footer>>,
    groups: Cache<Hash, Arc<[Batch]>>,
    downloads: Semaphore,
    downloaded_bytes: Counter,
}

impl ArchiveReader {
    pub fn new(profiles: Arc<Profiles>, downloaded_bytes: Counter) -> Self {
        Self {
            profiles,
            locations: Cache::new(CACHED_LOCATIONS),
            footers: Cache::new(CACHED_FOOTERS),
            groups: Cache::new(CACHED_GROUPS),
            downloads: Semaphore::new(MAX_DOWNLOADS),
            downloaded_bytes,
        }
    }

    async fn fetch(&self, Segment { profile, path, .. }: &Segment, extent: Extent) -> Result<Piece> {
        let location = match self.locations.get(profile).filter(|(opened, _)| opened.elapsed() < LOCATION_LIFETIME) {
            Some((_, location)) => location,
            None => {
                self.locations.put(profile.clone(), (Instant::now(), Arc::new(self.profiles.open(profile).await?))).1
            }
        };
        let bytes = location.read(path, extent.range()).await?;
        self.downloaded_bytes.inc_by(bytes.len() as u64);
        if Extent::of(extent.offset, &bytes) != extent {
            return Err(damaged("it is not as it was written"));
        }
        Ok(Piece { offset: extent.offset, bytes })
    }

    async fn footer(&self, segment: &Segment) -> Result<Arc<Footer>> {
        if let Some(footer) = self.footers.get(&segment.tail.sha256) {
            return Ok(footer);
        }
        let _turn = self.downloads.acquire().await;
        let tail = self.fetch(segment, segment.tail).await?;
        Ok(self.footers.put(segment.tail.sha256, Arc::new(decode(|| Footer::read(tail)).await?)))
    }

    async fn batches(&self, segment: &Segment, number: usize) -> Result<Arc<[Batch]>> {
        let (extent, before) = (segment.groups[number].extent, segment.before(number));
        if let Some(batches) = self.groups.get(&extent.sha256) {
            return Ok(batches);
        }
        let footer = self.footer(segment).await?;
        let _turn = self.downloads.acquire().await;
        let piece = self.fetch(segment, extent).await?;
        Ok(self.groups.put(extent.sha256, decode(move || footer.batches(number, piece, before)).await?.into()))
    }
}

impl Archive for ArchiveReader {
    fn may_match<'a>(&'a self, segment: &'a Segment, filter: &'a Filter) -> BoxFuture<'a, Result<Vec<bool>>> {
        let search = async {
            if filter.topics.is_empty() && filter.types.is_empty() {
                return Ok(vec![true; segment.groups.len()]);
            }
            self.footer(segment).await?.may_match(filter)
        };
        search.map(|result| result.map_err(|error| blame(segment, &error))).boxed()
    }

    fn group<'a>(&'a self, segment: &'a Segment, number: usize) -> BoxFuture<'a, Result<Arc<[Batch]>>> {
        self.batches(segment, number).map(|result| result.map_err(|error| blame(segment, &error))).boxed()
    }
}

/// Whatever it is, it is no fault of the reader's request.
fn blame(segment: &Segment, error: &Error) -> Error {
    let kind = if error.is_retryable() { ErrorKind::Unavailable } else { ErrorKind::Internal };
    let (first, last) = (segment.after.position + 1, segment.last().position);
    Error::new(kind, format!("the archive of positions {first} to {last}, {}: {error}", segment.path))
}
