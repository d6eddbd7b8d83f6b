//! The projections' part in an erasure.

use std::sync::Arc;

use tokio_postgres::types::Type;

use super::rebuild::BEGIN;
use super::target::Target;
use super::{ERASED_WORDS, Projection, Views, declared};
use crate::error::Result;
use crate::event::erasure::Place;
use crate::log::erase::{self, ERASED};

impl Views {
    /// Takes what they have from these events out of every projection and every rebuild. Nothing that a projection can
    /// read may still have the payloads.
    pub async fn forget(&self, places: &[Place]) -> Result<()> {
        // One that is behind may have read a payload, and have yet to store its rows.
        let bounds = self.log.bounds().await?;
        self.wait_for_all(bounds.head.position).await?;

        let (positions, ords) = erase::columns(places);
        let places = [(&positions as _, Type::INT8_ARRAY), (&ords as _, Type::INT4_ARRAY)];
        let declared = declared::stored(self.pool()).await?.into_iter().map(|it| it.view as Arc<dyn Projection>);
        let connection = self.database.connect(drop).await?;
        let canceller = self.database.cancel_on_drop(&connection);
        for projection in Vec::from_iter(self.projections.iter().cloned().chain(declared)) {
            let name = [(&projection.name() as _, Type::TEXT)];
            let lock = "SELECT rebuilding FROM annals.projections WHERE name = $1 ORDER BY rebuilding FOR UPDATE";
            connection.batch_execute(BEGIN).await?;
            // The first waits for a rebuild that is being prepared, which only the second then sees.
            connection.query_typed(lock, &name).await?;
            for row in connection.query_typed(lock, &name).await? {
                let target = Target { projection: projection.clone(), rebuilding: row.try_get(0)? };
                for statement in projection.forget(bounds.views_floor) {
                    connection.execute_typed(&target.sql(&statement), &places).await?;
                }
            }
            // The reason for which an event was set aside can quote it.
            let sql = format!(
                "UPDATE annals.set_aside it SET error = '{ERASED_WORDS}' FROM {ERASED}
                 WHERE name = $3 AND (it.position, it.ord) = (erased.position, erased.ord)"
            );
            connection.execute_typed(&sql, &[&places[..], &name].concat()).await?;
            connection.batch_execute("COMMIT").await?;
        }
        canceller.disarm();
        Ok(())
    }
}
