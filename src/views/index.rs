//! Builds the indexes that a migration cannot, since all of a migration is one transaction.

use futures_util::future::{BoxFuture, FutureExt};

use super::Views;
use crate::error::Result;
use crate::leader::chore::Chore;
use crate::log::read::timed;

/// An index on a table that may be large already. Until it is built, queries give the same answers, only more slowly.
#[derive(Clone, Copy)]
pub struct LateIndex {
    /// Its name in the schema `annals`.
    pub name: &'static str,
    /// What follows `ON` in its definition.
    pub on: &'static str,
    /// The index that is dropped once this one is valid.
    pub replaces: Option<&'static str>,
}

struct IndexBuilder(Views);

impl Views {
    pub(super) fn index_builder(&self) -> Box<dyn Chore> {
        Box::new(IndexBuilder(self.clone()))
    }

    /// No step blocks a reader or a writer of the table. The old index goes last.
    async fn build(&self, LateIndex { name, on, replaces }: LateIndex) -> Result<()> {
        let sql = "SELECT EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('annals.' || $1) AND indisvalid),
                          to_regclass('annals.' || $2::text) IS NOT NULL";
        let query = sqlx::query_as(sql).bind(name).bind(replaces);
        let (is_valid, has_old): (bool, bool) = timed(query.fetch_one(self.pool())).await?;
        if is_valid && !has_old {
            return Ok(());
        }
        let connection = self.database.connect(drop).await?;
        let canceller = self.database.cancel_on_drop(&connection);
        connection.lift_timeouts().await?;
        if !is_valid {
            tracing::info!(index = name, "building an index");
            // A build that was interrupted has left an index that is not valid.
            connection.batch_execute(&format!("DROP INDEX CONCURRENTLY IF EXISTS annals.{name}")).await?;
            connection.batch_execute(&format!("CREATE INDEX CONCURRENTLY {name} ON {on}")).await?;
        }
        if let Some(old) = replaces {
            connection.batch_execute(&format!("DROP INDEX CONCURRENTLY IF EXISTS annals.{old}")).await?;
        }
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
            for index in Vec::from_iter(self.0.projections.iter().flat_map(|projection| projection.late_indexes())) {
                self.0.build(*index).await?;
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
