//! Hands the log to others, and remembers how far each has come. A [consumer](consumers) fetches from
//! any server, and the leader sends to each [Sink](sink).
//!
//! What they read and where they start changes with an event. How far they have come is a
//! [cursor](crate::log::cursors), which has none, so no delivery can cause another.

mod body;
pub mod consumers;
mod endpoint;
mod metrics;
mod sink;
pub mod spec;
mod supervisor;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::metrics::Metrics;
use self::sink::Target;
use self::supervisor::SinkSupervisor;
use crate::api::delivery::SinkStatus;
use crate::archive::retention::Holders;
use crate::error::Result;
use crate::event::limits;
use crate::history::family::Families;
use crate::leader::chore::Chore;
use crate::log::Log;
use crate::log::cursors::CursorId;
use crate::log::lease::Term;
use crate::resources::Resources;

pub struct Delivery {
    log: Log,
    resources: Arc<Resources>,
    families: Families,
    pub metrics: Metrics,
}

impl Delivery {
    pub fn new(log: Log, resources: Arc<Resources>, families: Families) -> Self {
        Self { log, resources, families, metrics: Metrics::default() }
    }

    /// Makes the leader's chore that keeps a worker running for each Sink.
    pub fn sink_supervisor(self: Arc<Self>, term: Term) -> Box<dyn Chore> {
        Box::new(SinkSupervisor::new(self, term))
    }

    /// Returns the Sinks, oldest first.
    async fn targets(&self) -> Result<Vec<Target>> {
        let mut sinks = Target::mirror();
        sinks.refresh(&self.log).await?;
        Ok(sinks.iter().cloned().collect())
    }

    pub async fn sinks(&self) -> Result<Vec<SinkStatus>> {
        self.statuses(&self.targets().await?).await
    }

    async fn statuses(&self, targets: &[Target]) -> Result<Vec<SinkStatus>> {
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.log.cursors(&cursors(targets)).await?;
        let mut statuses: Vec<_> = targets.iter().zip(rows).map(|(target, row)| target.status(row)).collect();
        for status in statuses.iter_mut().filter(|it| !it.suspended).skip(limits::SINKS) {
            status.error = Some(format!("only the oldest {} Sinks are delivered to", limits::SINKS));
        }
        Ok(statuses)
    }
}

fn cursors(targets: &[Target]) -> Vec<CursorId> {
    targets.iter().map(|it| it.cursor.clone()).collect()
}

impl Holders for Delivery {
    fn lowest(&self) -> BoxFuture<'_, Result<Option<u64>>> {
        async {
            let consumers = consumers::list(&self.log).await?.into_iter().map(|it| (it.hold_retention, it.standing));
            // A prune is about to follow, and may take the batch that says where a Sink starts.
            let targets = self.targets().await?;
            self.log.pin_cursors(&cursors(&targets)).await?;
            let sinks = self.statuses(&targets).await?.into_iter().map(|it| (it.hold_retention, it.standing));
            Ok(consumers.chain(sinks).filter(|(holds, _)| *holds).map(|(_, standing)| standing.position).min())
        }
        .boxed()
    }
}
