//! The one way to write other than by appending: a restore, which replaces the whole log in one turn.

use std::borrow::Cow;

use tokio_postgres::Client;

use super::plan::{Head, PlacedBatch, Writes};
use super::request::Request;
use super::turn::{Session, Turn};
use crate::error::Result;
use crate::log::{Log, partitions};
use crate::model::batch::Batch;
use crate::model::frame::{Append, Frame};

/// A connection of its own. Dropping it undoes whatever has not been committed.
pub struct Rewriter(Session);

/// A transaction that holds the append lock.
pub struct Rewrite<'a>(Turn<'a>);

impl Log {
    /// Makes room for a log that ends at `head`.
    pub(crate) async fn rewriter(&self, head: u64) -> Result<Rewriter> {
        let session = Session::open(&self.database).await?;
        partitions::cover(&session.client, head).await?;
        Ok(Rewriter(session))
    }
}

impl Rewriter {
    pub async fn begin(&self) -> Result<Rewrite<'_>> {
        Ok(Rewrite(self.0.take_turn(Head::default()).await?))
    }
}

impl Rewrite<'_> {
    pub fn client(&self) -> &Client {
        self.0.client
    }

    /// Stores batches exactly as they are: the caller has checked their chain.
    pub async fn insert(&self, batches: &[Batch]) -> Result<()> {
        let request = Request::from_append(Append::new(batches.iter().map(|batch| Frame::new(batch.events.clone()))))?;
        let placed = request.frames.iter().zip(batches);
        let placed =
            placed.map(|(frame, it)| PlacedBatch { frame: Cow::Borrowed(frame), header: it.header(), hash: it.hash });
        Ok(self.0.insert_batches(&placed.collect::<Vec<_>>()).await.map(drop)?)
    }

    /// Also tells every server to look at the log.
    pub async fn commit(self) -> Result<()> {
        let client = self.0.client;
        self.0.commit(&Writes::default()).await?;
        _ = client.batch_execute("NOTIFY annals").await;
        Ok(())
    }
}
