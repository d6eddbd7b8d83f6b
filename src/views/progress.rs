//! How far the projections have come, for those who read their tables and for `annals view list`.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::{Instant, sleep};

use super::declared::Declaration;
use super::runner::chore_name;
use super::{Projection, Views, declared};
use crate::api::views::{ProjectionStatus, Rebuild, SetAside};
use crate::error::{Error, ErrorKind, Result};
use crate::log::read::timed;
use crate::postgres::Pool;

/// A projection's progress is no event, and may be made on another server, so a waiting reader has to ask.
const WAIT_POLL: Duration = Duration::from_millis(20);
/// How long a reader of the tables waits for them to reach the log.
const PATIENCE: Duration = Duration::from_secs(20);
const MOMENT: Duration = Duration::from_secs(2);

/// A projection that has not come as far as was asked.
#[derive(PartialEq, sqlx::FromRow)]
pub(super) struct Lagging {
    pub name: String,
    #[sqlx(try_from = "i64")]
    pub position: u64,
}

#[derive(sqlx::FromRow)]
struct CursorRow {
    name: String,
    rebuilding: bool,
    started_at: DateTime<Utc>,
    #[sqlx(try_from = "i64")]
    start: u64,
    #[sqlx(try_from = "i64")]
    position: u64,
    #[sqlx(try_from = "i64")]
    goal: u64,
    #[sqlx(try_from = "i64")]
    set_aside: u64,
}

impl Views {
    /// Waits until these projections hold the log up to `position`, or else up to its head, and returns that.
    pub async fn reach(&self, names: &[&str], position: Option<u64>) -> Result<u64> {
        let head = self.log.bounds().await?.head.position;
        let position = position.unwrap_or(head);
        if position > head {
            return Err(Error::invalid(format!("position {position} is past the head of the log, {head}")));
        }
        match self.slowest(names, false, position, PATIENCE).await? {
            None => Ok(position),
            Some(Lagging { name, position: reached }) => Err(Error::new(
                ErrorKind::Busy,
                format!("the projection {name} has {} batches to catch up: see `annals view list`", position - reached),
            )),
        }
    }

    /// Whether a projection holds the log up to `position` within a moment, for an answer that can do without it.
    pub async fn reaches_soon(&self, name: &str, position: u64) -> Result<bool> {
        Ok(self.slowest(&[name], false, position, MOMENT).await?.is_none())
    }

    /// Waits briefly for these projections, as `pool` reads them, to reach `position`, but not for one that keeps
    /// failing. Returns how many batches the slowest still lacks.
    pub(super) async fn catch_up(&self, pool: &Pool, all: &[&str], position: u64, patience: Duration) -> Result<u64> {
        let behind = || async {
            let slowest = slowest(pool, all, false, position, Duration::ZERO).await?;
            Ok(slowest.map_or(0, |slowest| position - slowest.position))
        };
        if behind().await? == 0 {
            return Ok(0);
        }
        let failing = self.log.failing_chores().await?;
        let mut working = all.to_vec();
        working.retain(|name| failing.iter().all(|chore| chore.name != chore_name(name, false)));
        slowest(pool, &working, false, position, patience).await?;
        behind().await
    }

    pub(super) async fn slowest(
        &self,
        names: &[&str],
        with_rebuilds: bool,
        position: u64,
        patience: Duration,
    ) -> Result<Option<Lagging>> {
        slowest(&self.database.pool, names, with_rebuilds, position, patience).await
    }

    /// The projection that is furthest behind `head`, and how long its next batch has been waiting.
    pub async fn furthest_behind(&self, head: u64) -> Result<Option<(String, Duration)>> {
        let Some(Lagging { name, position }) = self.slowest(&self.names(), false, head, Duration::ZERO).await? else {
            return Ok(None);
        };
        Ok(Some((name, Duration::from_secs(self.log.seconds_behind(position).await?))))
    }

    /// How many events each projection has set aside, for those that have any.
    pub async fn set_aside(&self) -> Result<BTreeMap<String, u64>> {
        let sql = "SELECT name, set_aside FROM annals.projections WHERE NOT rebuilding AND set_aside > 0";
        let rows: Vec<(String, i64)> = timed(sqlx::query_as(sql).fetch_all(&self.database.pool)).await?;
        Ok(rows.into_iter().map(|(name, count)| (name, count.cast_unsigned())).collect())
    }

    /// Every projection, in the order of the server's list, and then the Views. Those that are `declared` are listed even
    /// if they have no table.
    pub async fn list(&self, declared: &[&Declaration]) -> Result<Vec<ProjectionStatus>> {
        let pool = &self.database.pool;
        let sql = "SELECT name, rebuilding, started_at, start, position, goal, set_aside FROM annals.projections";
        let cursors: Vec<CursorRow> = timed(sqlx::query_as(sql).fetch_all(pool)).await?;
        let sql = "SELECT name, position, ord, error FROM annals.set_aside WHERE NOT rebuilding ORDER BY position DESC, ord DESC";
        let set_aside: Vec<(String, i64, i32, String)> = timed(sqlx::query_as(sql).fetch_all(pool)).await?;
        let head = self.log.bounds().await?.head.position;
        let failing = self.log.failing_chores().await?;

        let status =
            async |name: &str, version, views| -> Result<ProjectionStatus> {
                let cursor = |rebuilding| cursors.iter().find(|row| row.name == name && row.rebuilding == rebuilding);
                let failure = |rebuilding| failing.iter().find(|chore| chore.name == chore_name(name, rebuilding));
                let rebuild = cursor(true).map(|row| Rebuild {
                    started_at: row.started_at,
                    start: row.start,
                    position: row.position,
                    error: failure(true).and_then(|chore| chore.error.clone()),
                });
                let (position, count) = cursor(false).map_or((0, 0), |row| (row.position, row.set_aside));
                let events = set_aside.iter().filter(|(own, ..)| own == name).map(|(_, position, ord, error)| {
                    SetAside { position: position.cast_unsigned(), ord: ord.cast_unsigned(), error: error.clone() }
                });
                Ok(ProjectionStatus {
                    name: name.to_owned(),
                    version,
                    views,
                    start: cursor(false).map_or(0, |row| row.start),
                    filling: cursor(false).is_some_and(|row| row.position < row.goal.min(head)),
                    inactive: false,
                    wrong_types: Vec::new(),
                    started_at: cursor(false).map(|row| row.started_at),
                    position,
                    lag: head.saturating_sub(position),
                    lag_seconds: self.log.seconds_behind(position).await?,
                    error: failure(false).and_then(|chore| chore.error.clone()),
                    set_aside: count,
                    last_set_aside: events.collect(),
                    rebuild,
                })
            };
        let mut statuses = Vec::new();
        for projection in self.projections.iter() {
            let views = projection.tables().iter().filter_map(|table| table.view).map(str::to_owned).collect();
            statuses.push(status(projection.name(), projection.version(), views).await?);
        }
        for declared::Stored { view, .. } in declared::stored(pool).await?.iter().filter(|it| !it.rebuilding) {
            let listed = status(view.name(), view.version(), vec![view.definition.sql_name_for_people()]).await?;
            statuses.push(ProjectionStatus { wrong_types: view.wrong_types(pool).await?, ..listed });
        }
        let failure = failing.iter().find(|chore| chore.name == declared::CHORE).and_then(|chore| chore.error.clone());
        for Declaration { name, spec } in declared {
            let name = self.name_of_view(name);
            if statuses.iter().all(|it| it.name != name) {
                let error = spec.as_ref().and(failure.clone());
                let listed = status(&name, 0, Vec::new()).await?;
                statuses.push(ProjectionStatus { inactive: spec.is_none(), filling: spec.is_some(), error, ..listed });
            }
        }
        Ok(statuses)
    }
}

/// Waits at most `patience` for these projections to reach `position`. Returns the slowest if they have not.
pub(super) async fn slowest(
    pool: &Pool,
    names: &[&str],
    with_rebuilds: bool,
    position: u64,
    patience: Duration,
) -> Result<Option<Lagging>> {
    let sql = r#"SELECT wanted.name, coalesce(position, 0) AS position FROM unnest($1::text[]) wanted (name)
                 LEFT JOIN annals.projections it ON it.name = wanted.name COLLATE "C" AND ($2 OR NOT rebuilding)
                 WHERE coalesce(position, 0) < $3 ORDER BY 2, 1 LIMIT 1"#;
    let deadline = Instant::now() + patience;
    loop {
        let query = sqlx::query_as(sql).bind(names).bind(with_rebuilds).bind(position.cast_signed());
        match timed(query.fetch_optional(pool)).await? {
            Some(_) if Instant::now() < deadline => sleep(WAIT_POLL).await,
            slowest => return Ok(slowest),
        }
    }
}
