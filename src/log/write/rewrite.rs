//! The ways to write other than by appending. A restore holds the append lock while it replaces the whole log, and a
//! prune takes it only to end its transaction.

use std::borrow::Cow;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::insert::slices;
use super::plan::{Head, Known, PlacedBatch, Plan, Writes};
use super::request::Request;
use super::session::Session;
use super::transaction::AppendTxn;
use crate::api::snapshot::Manifest;
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::frame::{Append, Frame};
use crate::json::payload::Payload;
use crate::log::{Log, partitions};
use crate::postgres::Connection;

const HAS_HISTORY: &str = "SELECT EXISTS (SELECT FROM annals.log WHERE source <> 'annals'
                                            AND NOT (system AND type = 'ACLTokenUpserted' AND actor = ''))
                               OR EXISTS (SELECT FROM annals.kept WHERE source <> 'annals')";
const ERASE: &str = "SET LOCAL annals.restoring = on; DELETE FROM annals.log; DELETE FROM annals.kept;
                     DELETE FROM annals.receipts; DELETE FROM annals.checkpoints; DELETE FROM annals.cursors;
                     DELETE FROM annals.alerts; DELETE FROM annals.firing;
                     DELETE FROM annals.followers; DELETE FROM annals.epochs; DELETE FROM annals.sources";
/// What the leader knows of the old log must not reach the new one.
const DEPOSE: &str = "UPDATE annals.lease SET term = term + 1, expires_at = '-infinity'";

/// A connection of its own. Dropping it undoes whatever has not been committed.
pub struct Rewriter(Session);

/// A transaction that holds the append lock.
pub struct Rewrite<'a>(AppendTxn<'a>);

impl Log {
    pub(crate) async fn rewriter(&self) -> Result<Rewriter> {
        Session::open(&self.database).await.map(Rewriter)
    }

    /// For a transaction that the caller begins, and ends with [`Rewriter::commit_with`].
    pub(in crate::log) async fn late_rewriter(&self) -> Result<Rewriter> {
        Session::open_for_late_turn(&self.database).await.map(Rewriter)
    }
}

impl Rewriter {
    pub(in crate::log) fn client(&self) -> &Connection {
        &self.0.client
    }

    /// Whether anything was logged but the servers' membership and the bootstrap token.
    pub async fn has_history(&self) -> Result<bool> {
        Ok(self.client().query_typed_one(HAS_HISTORY, &[]).await?.try_get(0)?)
    }

    /// Makes room for a log of the positions above `floor` up to `head`, and takes the append lock.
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
    /// For changing the projections' tables together with the log.
    pub fn transaction(&self) -> &Client {
        &self.0.session.client
    }

    /// Deletes the log, and all state but the objects of these kinds.
    pub async fn erase(&self, kept_kinds: &[&str]) -> Result<()> {
        let client = self.transaction();
        client
            .batch_execute(&format!("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '30s'; {ERASE}"))
            .await?;
        let sql = "DELETE FROM annals.objects WHERE kind <> ALL ($1)";
        Ok(client.execute_typed(sql, &[(&kept_kinds, Type::TEXT_ARRAY)]).await.map(drop)?)
    }

    /// Stores rows of one [`StateRow`](crate::log::dump::StateRow) type, given as JSON.
    pub async fn insert_state(&self, table: &'static str, rows: &[&Payload]) -> Result<()> {
        let sql =
            format!("INSERT INTO annals.{table} SELECT * FROM json_populate_recordset(NULL::annals.{table}, $1::json)");
        Ok(self.transaction().execute_typed(&sql, &[(&Payload::new(&rows)?.as_str(), Type::TEXT)]).await.map(drop)?)
    }

    /// Stores batches exactly as they are: the caller has checked their chain.
    pub async fn insert(&self, batches: &[Batch]) -> Result<()> {
        let request = Request::from_append(Append::new(batches.iter().map(|batch| Frame::new(batch.events.clone()))))?;
        let placed = request.frames.iter().zip(batches);
        let placed =
            placed.map(|(frame, it)| PlacedBatch { frame: Cow::Borrowed(frame), header: it.header(), hash: it.hash });
        Ok(self.0.insert_slices(&slices(&placed.collect::<Vec<_>>())).await?)
    }

    /// Makes the log the one that the manifest describes, and ends the leader's term.
    pub async fn commit(self, manifest: &Manifest) -> Result<()> {
        let sql = "UPDATE annals.meta SET log_id = $1, floor = $2, horizon = $3, default_source = $4,
                          key_fingerprint = decode($5, 'hex'), views_floor = $6";
        let Manifest { log_id, floor, horizon, views_floor, default_source, key_fingerprint, .. } = manifest;
        let floor = floor.cast_signed();
        let [horizon, views_floor] = [horizon, views_floor].map(|it| it.map(u64::cast_signed));
        self.transaction()
            .execute(sql, &[log_id, &floor, &horizon, default_source, key_fingerprint, &views_floor])
            .await?;
        self.transaction().batch_execute(DEPOSE).await?;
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
