//! When a source begins, and which topics the log has: small questions, each of which costs a few steps in an index.

use chrono::{DateTime, Utc};
use sqlx::AssertSqlSafe;

use super::{event_of, timed};
use crate::error::Result;
use crate::log::Log;

/// How many of a source's events are searched for a topic.
const SEARCHED_EVENTS: i64 = 10_000;

#[derive(sqlx::FromRow)]
pub struct FirstBatch {
    #[sqlx(try_from = "i64")]
    pub position: u64,
    pub time: DateTime<Utc>,
    pub recorded_at: DateTime<Utc>,
}

impl Log {
    /// The first that the log's table has of a source.
    pub(crate) async fn first_batch(&self, source: &str) -> Result<Option<FirstBatch>> {
        let sql = "SELECT position, time, recorded_at FROM annals.log WHERE source = $1 AND ord = 0
                   ORDER BY epoch, index, position LIMIT 1";
        timed(sqlx::query_as(sql).bind(source).fetch_optional(&self.database.pool)).await
    }

    /// The time of the batch at this position, if Postgres has it.
    pub(crate) async fn time_at(&self, position: u64) -> Result<Option<DateTime<Utc>>> {
        let sql = format!(
            "SELECT time FROM annals.at_hand() WHERE position = $1
             UNION ALL SELECT e.time FROM (VALUES ($1, 0)) first (position, ord) JOIN {} LIMIT 1",
            event_of("first", "e")
        );
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(position.cast_signed());
        timed(query.fetch_optional(&self.database.pool)).await
    }

    /// Those of these topics that no event in the log's table has.
    pub(crate) async fn absent_topics(&self, topics: &[&str]) -> Result<Vec<String>> {
        // Asked for equality, the planner would bet on an early match, and read the whole table where there is none.
        let sql = r#"SELECT name FROM unnest($1::text[]) name
                     WHERE (SELECT min(topic) FROM annals.log WHERE topic >= name COLLATE "C") IS DISTINCT FROM name"#;
        timed(sqlx::query_scalar(sql).bind(topics).fetch_all(&self.database.pool)).await
    }

    /// Returns `false` only if the source is small, and none of its events has the topic. A group after the topic's
    /// first dot does not count.
    pub(crate) async fn may_hold(&self, source: &str, topic: &str) -> Result<bool> {
        // As above, the range keeps the planner to the index of sources.
        let sql = "SELECT count(*) = $3 OR coalesce(bool_or(topic IN ($2, split_part($2, '.', 1))), false) FROM (
                       SELECT topic FROM annals.log WHERE source >= $1 AND source <= $1 ORDER BY source, position LIMIT $3
                   ) searched";
        let query = sqlx::query_scalar(sql).bind(source).bind(topic).bind(SEARCHED_EVENTS);
        timed(query.fetch_one(&self.database.pool)).await
    }
}
