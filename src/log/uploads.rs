//! The list of uploads that have begun and not ended, by which a later leader finds their parts.

use uuid::Uuid;

use super::Log;
use super::lease::Term;
use super::objects;
use super::read::timed;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, Result};

/// How many one round of the cleanup takes.
const ROUND_UPLOADS: i64 = 1000;

#[derive(Clone)]
pub struct Unfinished {
    pub id: Uuid,
    pub profile: ResourceId,
    pub path: String,
    /// The store's name for the upload. A folder has none.
    pub upload_id: Option<String>,
}

impl Log {
    /// Notes the upload under the present term, since only the leader uploads.
    pub(crate) async fn note_upload(&self, Unfinished { id, profile, path, upload_id }: &Unfinished) -> Result<()> {
        let sql = "INSERT INTO annals.uploads SELECT $1, term, $2, $3, $4 FROM annals.lease";
        let query = sqlx::query(sql).bind(id).bind(objects::to_value(profile)).bind(path).bind(upload_id);
        timed(query.execute(&self.database.pool)).await.map(drop)
    }

    /// Leaves the upload's parts to the cleanup, even within this term.
    pub(crate) async fn abandon_upload(&self, id: Uuid) -> Result<()> {
        let query = sqlx::query("UPDATE annals.uploads SET term = 0 WHERE id = $1").bind(id);
        timed(query.execute(&self.database.pool)).await.map(drop)
    }

    pub(crate) async fn forget_upload(&self, id: Uuid) -> Result<()> {
        let query = sqlx::query("DELETE FROM annals.uploads WHERE id = $1").bind(id);
        timed(query.execute(&self.database.pool)).await.map(drop)
    }

    /// The uploads that nobody goes on with: those of earlier terms, and those that were abandoned.
    pub(crate) async fn dead_uploads(&self, term: Term) -> Result<Vec<Unfinished>> {
        let sql = "SELECT id, profile, path, upload_id FROM annals.uploads WHERE term < $1 LIMIT $2";
        let query = sqlx::query_as(sql).bind(term.0).bind(ROUND_UPLOADS);
        let rows: Vec<(Uuid, String, String, Option<String>)> = timed(query.fetch_all(&self.database.pool)).await?;
        let parse = |(id, profile, path, upload_id): (_, String, _, _)| {
            let profile = serde_json::from_str(&profile)
                .map_err(|error| Error::internal(format!("the note of the upload {id} is damaged: {error}")))?;
            Ok(Unfinished { id, profile, path, upload_id })
        };
        rows.into_iter().map(parse).collect()
    }
}
