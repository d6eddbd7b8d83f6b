//! Finds single events of the server's own making, even if only retention has kept them.

use super::timed;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result};
use crate::event::erasure::STAND_IN;
use crate::event::{Event, notices, source};
use crate::json::payload::Payload;
use crate::log::Log;
use crate::log::prune::Past;

impl Log {
    /// Returns the payload of the last System event in `local` with this type and key, at or before `index`.
    /// Fails if retention has taken the state at that index.
    pub(crate) async fn local_payload_at(&self, kind: &str, key: &str, index: u64) -> Result<Option<Payload>> {
        let sql = "WITH versions AS MATERIALIZED (
                       SELECT position, payload FROM annals.at_hand()
                       WHERE array_prepend(key, filter_keys) && ARRAY[$1] AND type = $2 AND source = $3 AND system
                         AND index <= $4)
                   SELECT payload FROM versions ORDER BY position DESC LIMIT 1";
        let query = sqlx::query_scalar(sql).bind(key).bind(kind).bind(source::LOCAL).bind(index.cast_signed());
        let found: Option<String> = timed(query.fetch_optional(&self.database.pool)).await?;
        self.require_kept(Some(source::LOCAL), Past::Index(index)).await?;
        found.map(|text| Payload::from_stored(unless_erased(text)?)).transpose()
    }

    /// Returns the JSON of a resource, as the event in the batch of `local` with this index shows it.
    pub(crate) async fn resource_at(&self, id: &ResourceId, index: u64) -> Result<Option<String>> {
        let sql = "SELECT payload FROM annals.log WHERE position = (
                       SELECT position FROM annals.log WHERE source = $1 AND epoch = 1 AND index = $2 AND ord = 0 AND system
                   ) AND topic = $3 AND namespace = $4 AND filter_keys[2] = $5
                   UNION ALL
                   SELECT payload FROM annals.kept
                   WHERE source = $1 AND index = $2 AND system AND topic = $3 AND namespace = $4 AND filter_keys[2] = $5
                   LIMIT 1";
        let query = sqlx::query_scalar(sql).bind(source::LOCAL).bind(index.cast_signed());
        let query = query.bind(notices::RESOURCE).bind(id.namespace()).bind(id.filter_key());
        timed(query.fetch_optional(&self.database.pool)).await?.map(unless_erased).transpose()
    }

    /// Whether a source's recorder has ever been limited to some namespaces.
    pub(crate) async fn was_limited(&self, source: &str) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct ResumeState {
            was_limited: bool,
        }
        let sql = "SELECT bearings FROM annals.epochs WHERE source = $1 AND bearings IS NOT NULL";
        let states: Vec<String> = timed(sqlx::query_scalar(sql).bind(source).fetch_all(&self.database.pool)).await?;
        Ok(states.iter().any(|json| serde_json::from_str(json).is_ok_and(|state: ResumeState| state.was_limited)))
    }

    /// Whether a source's recorder has said since its last gap that it has all objects of this topic.
    pub(crate) async fn is_complete(&self, source: &str, topic: &str) -> Result<bool> {
        let sql = "WITH notices AS MATERIALIZED (
                       SELECT position, source, topic, type, key FROM annals.at_hand() WHERE topic IN ($3, $4) AND system)
                   SELECT type FROM notices WHERE source = $1 AND (topic = $3 OR key = $2) ORDER BY position DESC LIMIT 1";
        let query = sqlx::query_scalar(sql).bind(source).bind(topic).bind(notices::SOURCE).bind(notices::RECORDING);
        let last: Option<String> = timed(query.fetch_optional(&self.database.pool)).await?;
        Ok(last.as_deref() == Some(notices::RECORDING_COMPLETE))
    }

    /// Returns the last System event with this key in a source's epoch that either has this topic, or tells
    /// that an object of this topic was observed.
    pub(crate) async fn last_notice(&self, source: &str, epoch: u32, topic: &str, key: &str) -> Result<Option<Event>> {
        let sql = "WITH mentions AS MATERIALIZED (
                       SELECT position, topic, type, payload FROM annals.at_hand()
                       WHERE array_prepend(key, filter_keys) && ARRAY[$3] AND source = $1 AND epoch = $2 AND system
                         AND (topic = $4 OR type = $4 || $5))
                   SELECT topic, type, payload FROM mentions ORDER BY position DESC LIMIT 1";
        let query = sqlx::query_as(sql).bind(source).bind(epoch.cast_signed()).bind(key);
        let query = query.bind(topic).bind(notices::OBSERVED);
        let row: Option<(String, String, String)> = timed(query.fetch_optional(&self.database.pool)).await?;
        let Some((topic, kind, payload)) = row else { return Ok(None) };
        Event::new(topic, kind, key).with_stored_payload(payload, Payload::from_stored).map(Some)
    }
}

fn unless_erased(payload: String) -> Result<String> {
    if payload.starts_with(STAND_IN[0]) {
        Err(Error::new(ErrorKind::NotFound, "that version was erased"))
    } else {
        Ok(payload)
    }
}
