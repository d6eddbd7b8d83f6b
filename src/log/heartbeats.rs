//! The servers' heartbeats. Which servers are members is in [`objects`](super::objects); how they are doing is here.

use std::time::Duration;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::Log;
use super::read::timed;
use crate::error::Result;
use crate::event::notices::MEMBER;

/// One heartbeat, with the limits by which its sender's stability is judged.
pub struct Heartbeat {
    pub member: Uuid,
    /// The next heartbeat is promised within this time.
    pub next_within: Duration,
    /// A member that is later than this is no longer stable.
    pub max_lateness: Duration,
    /// Nor is one whose feed lags by more positions than this.
    pub max_lag: u64,
    /// How long a member that is off the list must be stable before it joins again.
    pub rejoin_after: Duration,
}

/// How one member is doing, by the database's clock.
#[derive(sqlx::FromRow)]
pub struct MemberRow {
    /// The JSON of its object.
    pub value: String,
    pub leader: bool,
    pub term: i64,
    pub late_seconds: f64,
    pub stable_seconds: f64,
    pub stable_since: DateTime<Utc>,
    pub position: i64,
    pub lag: i64,
}

impl Log {
    /// Stores a heartbeat. Returns whether its sender is off the list of members, and should join.
    pub(crate) async fn beat(&self, heartbeat: &Heartbeat) -> Result<bool> {
        let query = sqlx::query_scalar(include_str!("heartbeat.sql"))
            .bind(heartbeat.member)
            .bind(self.head().position.cast_signed())
            .bind(heartbeat.next_within.as_secs_f64())
            .bind(heartbeat.max_lateness.as_secs_f64())
            .bind(i64::try_from(heartbeat.max_lag).unwrap_or(i64::MAX))
            .bind(heartbeat.rejoin_after.as_secs_f64())
            .bind(MEMBER);
        timed(query.fetch_one(&self.database.pool)).await
    }

    /// Returns the members, in the order in which they joined.
    pub(crate) async fn members(&self) -> Result<Vec<MemberRow>> {
        timed(sqlx::query_as(include_str!("members.sql")).bind(MEMBER).fetch_all(&self.database.pool)).await
    }

    /// Makes a member's time of being stable start anew.
    pub(crate) async fn reset_stability(&self, member: Uuid) -> Result<()> {
        let query = sqlx::query("UPDATE annals.heartbeats SET stable_since = now() WHERE member = $1").bind(member);
        timed(query.execute(&self.database.pool)).await.map(drop)
    }

    /// Deletes the heartbeats of the servers that are off the list, and have been silent for a minute.
    pub(crate) async fn sweep_heartbeats(&self) -> Result<()> {
        let sql = "DELETE FROM annals.heartbeats WHERE due_at < now() - interval '1 minute' AND NOT EXISTS (
                       SELECT FROM annals.objects WHERE kind = $1 AND namespace = '' AND name = member::text)";
        timed(sqlx::query(sql).bind(MEMBER).execute(&self.database.pool)).await.map(drop)
    }
}
