//! Hands the log to others, and remembers how far each has come. A [consumer](consumers) fetches from
//! any server, and the leader sends to each [Sink](sink), and evaluates [`alerts`].
//!
//! What they read and where they start changes with an event. How far they have come is a
//! [cursor](crate::log::cursors), which has none, so no delivery can cause another.

pub mod alerts;
mod backlog;
mod body;
pub mod consumers;
mod endpoint;
mod formats;
mod memory;
mod metrics;
mod outgoing;
mod render;
mod sample;
mod sink;
pub mod spec;
mod supervisor;
mod target;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};

use self::consumers::Definition;
use self::endpoint::Endpoint;
use self::memory::Memory;
use self::metrics::Metrics;
use self::supervisor::SinkSupervisor;
use self::target::Target;
use crate::acl::rights::Rights;
use crate::api::delivery::SinkStatus;
use crate::api::resource::Resource;
use crate::archive::retention::Holders;
use crate::error::Result;
use crate::event::limits;
use crate::history::family::Families;
use crate::leader::chore::Chore;
use crate::log::Log;
use crate::log::cursors::CursorId;
use crate::log::lease::Term;
use crate::log::mirror::Mirror;
use crate::resources::Resources;

/// However often the metrics are asked for, the lags are measured at most this often.
const MEASURE_INTERVAL: Duration = Duration::from_millis(500);
/// The other metrics matter most when the database is in trouble, so they wait no longer for the lags.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Delivery {
    log: Log,
    resources: Arc<Resources>,
    families: Families,
    memory: Memory,
    /// For the routes and for retention. The leader's chore has a mirror of its own.
    sinks: Mutex<Mirror<Arc<Target>>>,
    /// Those whose lag this server shows. It has some only while it leads.
    led: watch::Sender<Readers>,
    measured_at: Mutex<Option<Instant>>,
    pub metrics: Metrics,
}

#[derive(Clone, Default, PartialEq)]
struct Readers {
    consumers: Vec<Definition>,
    sinks: Vec<Arc<Target>>,
}

impl Delivery {
    pub fn new(log: Log, resources: Arc<Resources>, families: Families) -> Self {
        Self {
            log,
            resources,
            families,
            memory: Memory::default(),
            sinks: Mutex::new(Target::mirror()),
            led: watch::Sender::default(),
            measured_at: Mutex::default(),
            metrics: Metrics::default(),
        }
    }

    /// Brings the metrics of lag up to date. A cursor moves without an event, so they are measured when they are
    /// asked for, and nothing polls. If the database does not answer, they keep their values.
    pub async fn measure_lags(&self) {
        let measure = async {
            let mut measured_at = self.measured_at.lock().await;
            let readers = self.led.borrow().clone();
            if readers == Readers::default() {
                self.metrics.show(&[], &[]);
            } else if measured_at.is_none_or(|at| at.elapsed() >= MEASURE_INTERVAL) {
                *measured_at = Some(Instant::now());
                let consumers = consumers::statuses(&self.log, readers.consumers).await?;
                self.metrics.show(&consumers, &self.statuses(&readers.sinks).await?);
            }
            Result::<()>::Ok(())
        };
        _ = timeout(MEASURE_TIMEOUT, measure).await;
    }

    fn lead(&self, readers: Readers) {
        self.led.send_replace(readers);
    }

    /// Makes the leader's chore that keeps a worker running for each Sink.
    pub fn sink_supervisor(self: Arc<Self>, term: Term) -> Box<dyn Chore> {
        Box::new(SinkSupervisor::new(self, term))
    }

    /// Returns the Sinks, oldest first.
    async fn targets(&self) -> Result<Vec<Arc<Target>>> {
        let mut sinks = self.sinks.lock().await;
        sinks.read(&self.log).await?;
        Ok(sinks.iter().cloned().collect())
    }

    /// Without its values.
    async fn secret_of(&self, target: &Target) -> Result<Option<Resource>> {
        let Some(id) = target.secret()? else { return Ok(None) };
        self.resources.get(&Rights::Management, &id).await
    }

    async fn endpoint_of(&self, target: &Target) -> Result<Endpoint> {
        let Some(id) = target.secret()? else { return Endpoint::new(&target.spec, None) };
        Endpoint::new(&target.spec, Some(&self.resources.require(&id).await?))
    }

    pub async fn sinks(&self) -> Result<Vec<SinkStatus>> {
        self.statuses(&self.targets().await?).await
    }

    /// While there are none, this costs one small query.
    pub async fn failing_sinks(&self) -> Result<Vec<SinkStatus>> {
        let mut sinks = if self.log.has_failing_cursor().await? { self.sinks().await? } else { Vec::new() };
        sinks.retain(|sink| sink.error.is_some() && !sink.suspended);
        Ok(sinks)
    }

    async fn statuses(&self, targets: &[Arc<Target>]) -> Result<Vec<SinkStatus>> {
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

fn cursors(targets: &[Arc<Target>]) -> Vec<CursorId> {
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
