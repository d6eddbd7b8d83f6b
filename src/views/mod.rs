//! Tables that are derived from the log, and users' [`sql`] on them.
//!
//! Each [`Projection`] has its own tables and its own cursor, and the leader runs each as a chore of its own. It
//! reads the log like any other reader, so an append never waits for a projection, and one that fails or lags holds
//! up no other. Only retention waits for them all, since it takes away what they have yet to read.

mod index;
mod lagging;
mod metrics;
mod progress;
mod projection;
mod prune;
mod reader;
mod rebuild;
mod round;
mod runner;
mod snapshot;
pub mod sql;
mod target;

use std::sync::Arc;
use std::time::Duration;

pub use self::index::LateIndex;
pub use self::lagging::LaggingTables;
use self::metrics::Metrics;
#[cfg(test)]
pub(crate) use self::projection::Work;
pub use self::projection::{Logged, ObjectLimits, Projection, Pruning, Statement, Table, key_part};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::log::Log;
use crate::postgres::{Database, Pool};

/// The list of a server's projections, cheap to clone.
#[derive(Clone, Default)]
pub struct Projections(Arc<[Arc<dyn Projection>]>);

impl Projections {
    /// The list with one more at its end.
    pub fn with(self, projection: impl Projection + 'static) -> Self {
        Self(self.iter().cloned().chain([Arc::new(projection) as _]).collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<dyn Projection>> {
        self.0.iter()
    }
}

/// A handle on the projections of one log, cheap to clone.
#[derive(Clone)]
pub struct Views {
    log: Log,
    /// It has a pool of its own, so that neither a projection nor its readers can take the log's connections.
    database: Database,
    projections: Projections,
    limits: ObjectLimits,
    pub metrics: Arc<Metrics>,
}

impl Views {
    pub fn new(log: Log, projections: Projections, limits: ObjectLimits) -> Self {
        let metrics = Arc::new(Metrics::new(projections.iter().map(|projection| projection.name())));
        Self { database: log.separate_database(), log, projections, limits, metrics }
    }

    /// For queries on the projections' tables.
    pub fn pool(&self) -> &Pool {
        &self.database.pool
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn projections(&self) -> &Projections {
        &self.projections
    }

    /// Disconnects, and does not wait long for a database that does not answer.
    pub async fn close(&self) {
        _ = tokio::time::timeout(Duration::from_secs(1), self.database.close()).await;
    }

    /// The name of the projection that fills a view.
    pub fn projection_of(&self, view: &str) -> Option<&'static str> {
        let fills = |it: &&Arc<dyn Projection>| it.tables().iter().any(|table| table.view == Some(view));
        self.projections.iter().find(fills).map(|it| it.name())
    }

    fn names(&self) -> Vec<&'static str> {
        self.projections.iter().map(|projection| projection.name()).collect()
    }

    fn projection(&self, name: &str) -> Result<&Arc<dyn Projection>> {
        self.projections.iter().find(|projection| projection.name() == name).ok_or_else(|| {
            let hint = match self.projection_of(name) {
                Some(owner) => format!("that view is filled by the projection {owner}"),
                None => format!("there are {}", self.names().join(", ")),
            };
            Error::new(ErrorKind::NotFound, format!("there is no projection {}: {hint}", excerpt(name)))
        })
    }
}
