//! Tables that are derived from the log, and users' [`sql`] on them.
//!
//! Each [`Projection`] has its own tables and its own cursor, and the leader runs each as a chore of its own. It
//! reads the log like any other reader, so an append never waits for a projection, and one that fails or lags holds
//! up no other. Only retention waits for them all, since it takes away what they have yet to read.
//!
//! Most are built in, among them the [`Packs`], which hold every event. The [`declared`] ones are users' own.

pub mod declared;
mod forget;
mod index;
mod lagging;
mod metrics;
mod packs;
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

use tokio::sync::Notify;

pub use self::index::LateIndex;
pub use self::lagging::LaggingTables;
use self::metrics::Metrics;
pub use self::packs::Packs;
#[cfg(test)]
pub(crate) use self::projection::Work;
pub use self::projection::{
    ERASED_WORDS, Extent, Logged, ObjectLimits, Projection, Pruning, Statement, Table, key_part,
};
pub use self::prune::Floors;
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
    settings: Arc<Settings>,
    /// Is told when a declared View has been put in the place of its predecessor.
    replaced: Arc<Notify>,
    pub metrics: Arc<Metrics>,
}

/// What a server's flags say of the views.
pub struct Settings {
    pub limits: ObjectLimits,
    /// How long they are kept. Without it, as long as the log's rows.
    pub age: Option<Duration>,
    /// The SQL schema of the declared Views.
    pub schema: String,
}

impl Views {
    pub fn new(log: Log, projections: Projections, settings: Settings) -> Self {
        let metrics = Arc::new(Metrics::new(projections.iter().map(|projection| projection.name())));
        Self {
            database: log.separate_database(),
            log,
            projections,
            settings: Arc::new(settings),
            replaced: Arc::default(),
            metrics,
        }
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
    pub fn projection_of(&self, view: &str) -> Option<&str> {
        let fills = |it: &&Arc<dyn Projection>| it.tables().iter().any(|table| table.view == Some(view));
        self.projections.iter().find(fills).map(|it| it.name())
    }

    /// Whether it is one of the built-in projections whose views lack what it has yet to apply. `all_events` does not.
    pub fn is_typed(&self, name: &str) -> bool {
        self.projections.iter().any(|it| it.name() == name && it.extent() == Extent::History)
    }

    /// The highest position of which a projection's rows may tell nothing.
    pub async fn start_of(&self, name: &str) -> Result<u64> {
        let start = target::stored(self.pool(), name, false).await?.map(|stored| stored.start);
        let views_floor = self.log.bounds().await?.views_floor;
        Ok(start.filter(|start| *start > views_floor || !self.is_typed(name)).unwrap_or(views_floor))
    }

    /// Those of the built-in projections.
    fn names(&self) -> Vec<&str> {
        self.projections.iter().map(|projection| projection.name()).collect()
    }

    fn projection(&self, name: &str) -> Result<&Arc<dyn Projection>> {
        self.projections.iter().find(|projection| projection.name() == name).ok_or_else(|| {
            let hint = match self.projection_of(name) {
                Some(owner) => format!("that view is filled by the projection {owner}"),
                None => {
                    format!("there are {}, and each View as {}.NAME", self.names().join(", "), self.settings.schema)
                }
            };
            Error::new(ErrorKind::NotFound, format!("there is no projection {}: {hint}", excerpt(name)))
        })
    }
}
