//! Removes the encrypted values of Secrets that nothing refers to.

use tokio_postgres::types::Type;

use crate::api::marker;
use crate::api::resource::id::SECRET;
use crate::error::Result;
use crate::event::notices::RESOURCE;
use crate::log::Log;

impl Log {
    /// Deletes the objects of `value_kind` whose marker is in no object of `secret_kind`, and in no version of a Secret
    /// that Postgres can still give. It writes no event, since no reader can tell that they are gone.
    pub(crate) async fn delete_unused_values(&self, value_kind: &str, secret_kind: &str) -> Result<()> {
        let client = self.database.connect(drop).await?;
        let canceller = self.database.cancel_on_drop(&client);
        client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0").await?;
        let pattern = format!(r"{}\+[0-9a-f]+\+[0-9a-f]+", marker::PLAIN);
        let texts = [value_kind, secret_kind, RESOURCE, SECRET, &pattern];
        let parameters = texts.each_ref().map(|text| (text as _, Type::TEXT));
        // The commit is sent with it, so that a server which freezes here keeps no row from the writer.
        let deletion = client.execute_typed(include_str!("unused_values.sql"), &parameters);
        let (deleted, committed) = futures_util::join!(deletion, client.batch_execute("COMMIT"));
        canceller.disarm();
        deleted?;
        Ok(committed?)
    }
}
