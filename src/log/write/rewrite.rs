//! The ways to write other than by appending. A restore replaces the whole log in one turn, and a prune
//! takes a turn only to end its transaction.

use std::borrow::Cow;

use tokio_postgres::Client;

use super::insert::slices;
use super::plan::{Head, Known, PlacedBatch, Plan, Writes};
use super::request::Request;
use super::session::Session;
use super::transaction::AppendTxn;
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::frame::{Append, Frame};
use crate::log::{Log, partitions};
use crate::postgres::Connection;

/// A connection of its own. Dropping it undoes whatever has not been committed.
pub struct Rewriter(Session);

/// A transaction that holds the append lock.
pub struct Rewrite<'a>(AppendTxn<'a>);

impl Log {
    pub(crate) async fn rewriter(&self) -> Result<Rewriter> {
        Session::open(&self.database).await.map(Rewriter)
    }
}

impl Rewriter {
    pub(in crate::log) fn client(&self) -> &Connection {
        &self.0.client
    }

    /// Makes room for a log of the positions above `floor` up to `head`, and takes the txn.
    pub async fn begin(&self, floor: u64, head: u64) -> Result<Rewrite<'_>> {
        partitions::cover_from(self.client(), floor + 1).await?;
        partitions::cover(self.client(), head).await?;
        Ok(Rewrite(self.0.lock_head(Head::default()).await?))
    }

    /// Appends within the open transaction, and commits that.
    pub(in crate::log) async fn commit_with(&self, request: &Request) -> Result<()> {
        let (txn, mut known) = (self.0.lock_head(Head::default()).await?, Known::default());
        txn.look_up(&[request], &mut known).await?;
        let mut plan = Plan::new(txn.head, known);
        plan.add(request)?;
        Rewrite(txn).finish(&plan.finish().2).await
    }
}

impl Rewrite<'_> {
    pub fn client(&self) -> &Client {
        &self.0.session.client
    }

    /// Stores batches exactly as they are: the caller has checked their chain.
    pub async fn insert(&self, batches: &[Batch]) -> Result<()> {
        let request = Request::from_append(Append::new(batches.iter().map(|batch| Frame::new(batch.events.clone()))))?;
        let placed = request.frames.iter().zip(batches);
        let placed =
            placed.map(|(frame, it)| PlacedBatch { frame: Cow::Borrowed(frame), header: it.header(), hash: it.hash });
        Ok(self.0.insert_slices(&slices(&placed.collect::<Vec<_>>())).await?)
    }

    pub async fn commit(self) -> Result<()> {
        self.finish(&Writes::default()).await
    }

    /// Also tells every server to look at the log.
    async fn finish(self, writes: &Writes<'_>) -> Result<()> {
        let client = &self.0.session.client;
        self.0.commit(writes).await?;
        _ = client.batch_execute("NOTIFY annals").await;
        Ok(())
    }
}
