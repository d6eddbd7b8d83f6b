//! The list of the leader's chores that keep failing, which every server's status shows.

use chrono::{DateTime, Utc};

use super::Log;
use super::lease::Term;
use super::read::timed;
use crate::api::status::FailingChore;
use crate::error::Result;

const REPLACE: &str = "
    WITH held AS (SELECT term FROM annals.lease WHERE term = $1),
         recovered AS (DELETE FROM annals.chores WHERE name <> ALL ($2) AND EXISTS (SELECT FROM held))
    INSERT INTO annals.chores (name, term, error, since, failures)
    SELECT name, term, error, since, failures
    FROM held, unnest($2::text[], $3::text[], $4::timestamptz[], $5::bigint[]) failing (name, error, since, failures)
    ON CONFLICT (name) DO UPDATE
    SET term = excluded.term, error = excluded.error, since = excluded.since, failures = excluded.failures";

const READ: &str = "
    SELECT name, error, since, failures FROM annals.chores JOIN annals.lease USING (term)
    WHERE expires_at > now() ORDER BY name";

impl Log {
    /// Replaces the list. Does nothing if the term is over.
    pub(crate) async fn set_failing_chores(&self, term: Term, failing: &[FailingChore]) -> Result<()> {
        let columns = failing.iter().map(|chore| {
            // Postgres refuses text with a NUL in it.
            let error = chore.error.as_deref().unwrap_or_default().replace('\0', "\u{fffd}");
            (chore.name.clone(), error, chore.since, chore.failures.cast_signed())
        });
        let (names, errors, times, counts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = columns.collect();
        let query = sqlx::query(REPLACE).bind(term.0).bind(names).bind(errors).bind(times).bind(counts);
        timed(query.execute(&self.database.pool)).await.map(drop)
    }

    /// Returns the current leader's list, by name.
    pub(crate) async fn failing_chores(&self) -> Result<Vec<FailingChore>> {
        let rows: Vec<(String, Option<String>, DateTime<Utc>, i64)> =
            timed(sqlx::query_as(READ).fetch_all(&self.database.pool)).await?;
        let chores = rows.into_iter().map(|(name, error, since, failures)| FailingChore {
            name,
            error,
            since,
            failures: failures.cast_unsigned(),
        });
        Ok(chores.collect())
    }
}
