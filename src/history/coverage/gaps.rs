//! Finds the gaps that concern a question.

use chrono::{DateTime, Utc};
use sqlx::AssertSqlSafe;

use crate::api::timeline::Span;
use crate::error::Result;
use crate::filter::Filter;
use crate::history::walk::Cutoff;
use crate::log::read::{event_of, timed};
use crate::postgres::Pool;

/// A gap has the time of the frame after it. If that has none of its own, the gap lasted until it was recorded.
macro_rules! end {
    () => {
        "CASE WHEN g.since >= g.time AND e.system THEN greatest(g.time, e.recorded_at) ELSE g.time END"
    };
}

const COLUMNS: &str = concat!(
    "g.source, g.position, least(g.since, g.time) AS since, ",
    end!(),
    " AS until, left(g.reason, 1024) AS reason"
);

/// A stretch of the log: the positions above `after` up to `last`, and of those the times from `since` to `until`.
#[derive(Clone, Copy)]
pub struct Range {
    pub after: u64,
    pub last: u64,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
}

#[derive(sqlx::FromRow)]
struct Row {
    source: String,
    #[sqlx(try_from = "i64")]
    position: u64,
    since: DateTime<Utc>,
    until: DateTime<Utc>,
    reason: String,
    #[sqlx(default)]
    count: i64,
}

impl Range {
    pub const ALL: Self = Self { after: 0, last: i64::MAX as u64, since: None, until: None };
}

impl From<Row> for Span {
    fn from(Row { source, position, since, until, reason, .. }: Row) -> Self {
        Self { source, position, since, until, reason }
    }
}

/// The gaps of the source `$1` that concern the topic `$2`, each of which may be null. A gap's first filter key names
/// the only kind that it concerns, and a second may add its group. Once its event is pruned, a gap concerns all.
fn concerning() -> String {
    format!(
        "annals.projected_gaps g LEFT JOIN {event} WHERE g.source = coalesce($1, g.source)
           AND coalesce(e.filter_keys[1] = split_part($2, '.', 1) OR e.filter_keys[1] = $2, true)
           AND coalesce(strpos($2, '.') = 0 OR e.filter_keys[2] = $2 OR strpos(e.filter_keys[2], '.') = 0, true)",
        event = event_of("g", "e")
    )
}

const IN_RANGE: &str = concat!(
    "g.position > $3 AND g.position <= $4 AND least(g.since, g.time) <= coalesce($6, g.time) AND coalesce($5, g.time) <= ",
    end!()
);

/// The newest gaps in a range, newest first.
pub async fn within(
    pool: &Pool,
    source: Option<&str>,
    topic: Option<&str>,
    range: Range,
    limit: i64,
) -> Result<Vec<Span>> {
    let sql = format!("SELECT {COLUMNS} FROM {} AND {IN_RANGE} ORDER BY g.position DESC LIMIT {limit}", concerning());
    Ok(in_range(pool, sql, source, topic, range).await?.into_iter().map(Span::from).collect())
}

/// The newest 1,000 gaps in a filter's time, of the sources that it lets its reader see.
pub async fn for_chart(pool: &Pool, filter: &Filter) -> Result<Vec<Span>> {
    let times = Range { since: filter.since, until: filter.until, ..Range::ALL };
    let mut gaps = within(pool, filter.source.as_deref(), None, times, 1000).await?;
    gaps.retain(|gap| filter.rights.as_ref().is_none_or(|rights| rights.sees_source(&gap.source)));
    gaps.retain(|gap| !filter.hidden_sources.contains(&gap.source));
    Ok(gaps)
}

/// Each source's last gap in a range, with the number of its gaps there.
pub async fn summary(pool: &Pool, source: Option<&str>, topic: Option<&str>, range: Range) -> Result<Vec<(Span, u64)>> {
    let sql = format!(
        "SELECT DISTINCT ON (g.source) {COLUMNS}, count(*) OVER (PARTITION BY g.source) AS count
         FROM {} AND {IN_RANGE} ORDER BY g.source, g.position DESC",
        concerning()
    );
    let counted = |row: Row| {
        let count = row.count.cast_unsigned();
        (row.into(), count)
    };
    Ok(in_range(pool, sql, source, topic, range).await?.into_iter().map(counted).collect())
}

async fn in_range(
    pool: &Pool,
    sql: String,
    source: Option<&str>,
    topic: Option<&str>,
    range: Range,
) -> Result<Vec<Row>> {
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(source).bind(topic);
    let query = query.bind(range.after.cast_signed()).bind(range.last.cast_signed());
    timed(query.bind(range.since).bind(range.until).fetch_all(pool)).await
}

/// The newest gap above the position `after` that had begun by the cutoff, whose time is `time`. A gap is recorded
/// only at its end, so its event may come after the cutoff.
pub(super) async fn begun(
    pool: &Pool,
    source: &str,
    topic: &str,
    after: u64,
    cutoff: Cutoff,
    time: Option<DateTime<Utc>>,
) -> Result<Option<Span>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM {} AND g.position > $3
           AND (g.position <= $4 AND g.time <= coalesce($5, g.time) OR g.since < $6)
         ORDER BY g.position DESC LIMIT 1",
        concerning()
    );
    let query = sqlx::query_as::<_, Row>(AssertSqlSafe(sql)).bind(source).bind(topic).bind(after.cast_signed());
    let query = query.bind(cutoff.position.cast_signed()).bind(cutoff.time).bind(time);
    Ok(timed(query.fetch_optional(pool)).await?.map(Span::from))
}

/// The sources that have any gap.
pub(super) async fn sources(pool: &Pool) -> Result<Vec<String>> {
    timed(sqlx::query_scalar("SELECT DISTINCT source FROM annals.projected_gaps").fetch_all(pool)).await
}
