//! Builds the indexes that a migration cannot, since all of a migration is one transaction.

use futures_util::future::{BoxFuture, FutureExt};
use tokio_postgres::types::Type;

use super::Views;
use crate::error::Result;
use crate::leader::chore::Chore;
use crate::log::read::timed;

/// An index that takes the place of another. Until it has, queries give the same answers, only more slowly.
#[derive(Clone, Copy)]
pub struct LateIndex {
    /// Its name in the schema `annals`.
    pub name: &'static str,
    /// What follows `ON` in its definition.
    pub on: &'static str,
    /// The index that is dropped once this one is valid.
    pub replaces: &'static str,
}

struct IndexBuilder(Views);

impl Views {
    pub(super) fn index_builder(&self) -> Box<dyn Chore> {
        Box::new(IndexBuilder(self.clone()))
    }

    /// No step blocks a reader or a writer of the table. The old index goes last, so it tells that work remains.
    async fn build(&self, LateIndex { name, on, replaces }: LateIndex) -> Result<()> {
        let query = sqlx::query_scalar("SELECT to_regclass('annals.' || $1) IS NOT NULL").bind(replaces);
        let is_due: bool = timed(query.fetch_one(self.pool())).await?;
        if !is_due {
            return Ok(());
        }
        let connection = self.database.connect(drop).await?;
        let canceller = self.database.cancel_on_drop(&connection);
        connection.lift_timeouts().await?;
        let sql = "SELECT FROM pg_index WHERE indexrelid = to_regclass('annals.' || $1) AND indisvalid";
        if timed(connection.query_typed(sql, &[(&name, Type::TEXT)])).await?.is_empty() {
            tracing::info!(index = name, "building an index");
            // A build that was interrupted has left an index that is not valid.
            connection.batch_execute(&format!("DROP INDEX CONCURRENTLY IF EXISTS annals.{name}")).await?;
            connection.batch_execute(&format!("CREATE INDEX CONCURRENTLY {name} ON {on}")).await?;
        }
        connection.batch_execute(&format!("DROP INDEX CONCURRENTLY IF EXISTS annals.{replaces}")).await?;
        canceller.disarm();
        tracing::info!(index = name, "built an index");
        Ok(())
    }
}

impl Chore for IndexBuilder {
    fn name(&self) -> String {
        "indexes".to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        async {
            for index in Vec::from_iter(self.0.projections.iter().filter_map(|projection| projection.late_index())) {
                self.0.build(index).await?;
            }
            Ok(())
        }
        .boxed()
    }

    /// Only an upgrade brings more to do.
    fn wait(&mut self) -> BoxFuture<'_, ()> {
        std::future::pending().boxed()
    }
}
