//! How a [`Synchronizer`](super::Synchronizer) learns of changes.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};

use crate::api::resource::Resource;
use crate::api::resource::change::ChangeKind;
use crate::api::resource::id::ResourceId;
use crate::api::resource::revision::Revision;
use crate::client::Client;
use crate::client::batches::Reader;
use crate::error::{Error, ErrorKind, Result};

/// A source of readings of one resource.
pub trait Poller: Send + Sync + 'static {
    /// Gives the resource as it is now, and then as it changes. A reading may repeat the last.
    ///
    /// After an error the synchronizer pauses, and takes the next item. If the stream ends, it calls
    /// this again.
    fn poll(&self, client: Client, id: ResourceId) -> BoxStream<'static, Result<Reading>>;
}

/// A resource as of one position of the log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// Tells which of two readings is the newer.
    pub position: u64,
    /// Absent if it did not exist. A Secret has its values.
    pub resource: Option<Resource>,
}

impl Reading {
    /// Asks the server for the resource as it is now.
    pub async fn fetch(client: &Client, id: &ResourceId) -> Result<Self> {
        let mut listing = client.listing_of(id, true).await?;
        Ok(Self { position: listing.position, resource: listing.items.pop() })
    }
}

/// Reads at once and then at an interval, and so sees only the last of the changes in between.
#[derive(Clone, Copy, Debug)]
pub struct IntervalPoller(pub Duration);

impl Poller for IntervalPoller {
    fn poll(&self, client: Client, id: ResourceId) -> BoxStream<'static, Result<Reading>> {
        let interval = self.0;
        let next = move |(client, id, pause): (Client, ResourceId, Duration)| async move {
            tokio::time::sleep(pause).await;
            let reading = Reading::fetch(&client, &id).await;
            let pause = if reading.is_ok() { interval } else { Duration::ZERO };
            Some((reading, (client, id, pause)))
        };
        stream::unfold((client, id, Duration::ZERO), next).boxed()
    }
}

/// The default: reads once, and follows the log from the position of that read. It sees every change,
/// once and in order, through restarts of the server.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LogPoller;

impl Poller for LogPoller {
    fn poll(&self, client: Client, id: ResourceId) -> BoxStream<'static, Result<Reading>> {
        let follower = Follower { client, id, reader: None, pending: None };
        stream::unfold(follower, async |mut follower| Some((follower.next().await, follower))).boxed()
    }
}

struct Follower {
    client: Client,
    id: ResourceId,
    /// Absent until the first read.
    reader: Option<Reader>,
    /// Taken from the log, and yet to be given its values.
    pending: Option<Revision>,
}

impl Follower {
    async fn next(&mut self) -> Result<Reading> {
        let revision = loop {
            match (&self.pending, &mut self.reader) {
                (Some(revision), _) => break revision.clone(),
                (None, None) => return self.start().await,
                (None, Some(reader)) => match reader.attempt().await {
                    Ok(Some(batch)) => self.pending = Revision::in_batch(&batch, &self.id)?,
                    Ok(None) => return Err(Error::unavailable("the server has ended the stream")),
                    Err(error) => {
                        self.reader.take_if(|_| matches!(error.kind(), ErrorKind::Replaced | ErrorKind::Pruned { .. }));
                        return Err(error);
                    }
                },
            }
        };
        let resource = match revision.change {
            ChangeKind::Deleted => None,
            _ => match self.client.reveal(revision.resource).await {
                Ok(resource) => Some(resource),
                // This version is under a master key that is lost, or went with its log. The current
                // one may do, and if it does not, this one is tried again.
                Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound) => {
                    if Reading::fetch(&self.client, &self.id).await.is_ok() {
                        (self.reader, self.pending) = (None, None);
                    }
                    return Err(error);
                }
                Err(error) => return Err(error),
            },
        };
        self.pending = None;
        Ok(Reading { position: revision.position, resource })
    }

    async fn start(&mut self) -> Result<Reading> {
        let mut listing = self.client.listing_of(&self.id, true).await?;
        let query = Revision::query(&self.id).after_checked(listing.position, listing.hash);
        self.reader = Some(Reader::new(self.client.clone(), query, true));
        Ok(Reading { position: listing.position, resource: listing.items.pop() })
    }
}
