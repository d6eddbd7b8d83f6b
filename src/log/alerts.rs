//! Stores what the leader knows of Alerts. It is text here, which the room `delivery` writes and reads.

use super::Log;
use super::lease::Term;
use super::read::meta::holds;
use super::read::timed;
use crate::error::{Error, Result};
use crate::event::batch::Cursor;

/// A row without a text is deleted. A group that fires keeps its first notice.
const SAVE: &str = concat!(
    "WITH allowed AS (SELECT FROM annals.lease WHERE term = $1 AND ",
    holds!("$2", "$3"),
    "), states AS (SELECT it.* FROM allowed, unnest($5::text[], $6::text[]) it (id, state)),
     groups AS (SELECT it.* FROM allowed, unnest($7::text[], $8::text[], $9::text[]) it (id, notice, details)),
     forgotten AS (DELETE FROM annals.alerts WHERE chore = $4 AND id IN (SELECT id FROM states WHERE state IS NULL)),
     stored AS (INSERT INTO annals.alerts SELECT $4, id, state FROM states WHERE state IS NOT NULL
                ON CONFLICT (chore, id) DO UPDATE SET state = excluded.state),
     resolved AS (DELETE FROM annals.firing WHERE id IN (SELECT id FROM groups WHERE notice IS NULL)),
     fired AS (INSERT INTO annals.firing SELECT * FROM groups WHERE notice IS NOT NULL ON CONFLICT DO NOTHING)
     SELECT EXISTS (SELECT FROM allowed)"
);

/// What one chore stores at once. No id occurs twice in a list.
#[derive(Default)]
pub struct AlertRows {
    /// Each with its id. `None` deletes it.
    pub states: Vec<(String, Option<String>)>,
    pub firing: Vec<(String, Option<FiringRow>)>,
}

#[derive(sqlx::FromRow)]
pub struct FiringRow {
    pub notice: String,
    pub details: Option<String>,
}

impl Log {
    /// Each with its id.
    pub(crate) async fn alert_states(&self, chore: &str) -> Result<Vec<(String, String)>> {
        let query = sqlx::query_as("SELECT id, state FROM annals.alerts WHERE chore = $1").bind(chore);
        timed(query.fetch_all(&self.database.pool)).await
    }

    pub(crate) async fn firing_alerts(&self, limit: u32) -> Result<Vec<FiringRow>> {
        let query = sqlx::query_as("SELECT notice, details FROM annals.firing ORDER BY id LIMIT $1");
        timed(query.bind(i64::from(limit)).fetch_all(&self.database.pool)).await
    }

    /// The rows speak of the log as it was up to `read`.
    pub(crate) async fn save_alerts(&self, chore: &str, rows: &AlertRows, term: Term, read: Cursor) -> Result<()> {
        let (ids, states): (Vec<_>, Vec<_>) = rows.states.iter().map(|(id, state)| (&**id, state.as_deref())).unzip();
        let groups = Vec::from_iter(rows.firing.iter().map(|(id, _)| &**id));
        let firing = || rows.firing.iter().map(|(_, row)| row.as_ref());
        let notices = Vec::from_iter(firing().map(|row| Some(&*row?.notice)));
        let details = Vec::from_iter(firing().map(|row| row?.details.as_deref()));
        let query = sqlx::query_scalar(SAVE).bind(term.0).bind(read.position.cast_signed()).bind(read.hash.as_bytes());
        let query = query.bind(chore).bind(ids).bind(states).bind(groups).bind(notices).bind(details);
        match timed(query.fetch_one(&self.database.pool)).await? {
            true => Ok(()),
            false => Err(Error::unavailable("another server leads, or the log has lost its end")),
        }
    }
}
