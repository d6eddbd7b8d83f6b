//! The size of the database, and how fast it grows. The leader measures it, so that showing it costs one small query.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use super::Log;
use super::read::timed;
use crate::api::status::{Disk, Growth};
use crate::error::Result;

/// Growth is judged by this long, so that it takes in a weekend, and the steps of retention.
const LONGEST_SPAN: Duration = Duration::from_hours(7 * 24);
/// Less than this says nothing about a day.
const SHORTEST_SPAN: TimeDelta = TimeDelta::hours(1);

/// The size of each table would need its lock, and so would queue with the appends.
const MEASURE: &str = "
    WITH old AS (DELETE FROM annals.sizes WHERE hour < now() - make_interval(secs => $1))
    INSERT INTO annals.sizes
    SELECT date_trunc('hour', now(), 'UTC'), log_id, now(), pg_database_size(current_database()) FROM annals.meta
    ON CONFLICT (hour) DO UPDATE
    SET log_id = excluded.log_id, measured_at = excluded.measured_at, bytes = excluded.bytes";

const FIRST_AND_LAST: &str = "
    WITH own AS (SELECT measured_at, bytes FROM annals.sizes WHERE log_id = (SELECT log_id FROM annals.meta))
    SELECT * FROM (TABLE own ORDER BY measured_at LIMIT 1) first, (TABLE own ORDER BY measured_at DESC LIMIT 1) last";

impl Log {
    /// Measures the database, and stores the result.
    pub(crate) async fn measure_disk(&self) -> Result<()> {
        timed(sqlx::query(MEASURE).bind(LONGEST_SPAN.as_secs_f64()).execute(&self.database.pool)).await.map(drop)
    }

    /// The last measurement, if there has been one.
    pub(super) async fn disk(&self) -> Result<Option<Disk>> {
        let row: Option<(DateTime<Utc>, i64, DateTime<Utc>, i64)> =
            timed(sqlx::query_as(FIRST_AND_LAST).fetch_optional(&self.database.pool)).await?;
        Ok(row.map(|(since, earlier_bytes, measured_at, bytes)| {
            let span = measured_at - since;
            let days = span.as_seconds_f64() / TimeDelta::days(1).as_seconds_f64();
            let bytes_per_day = ((bytes - earlier_bytes) as f64 / days).round() as i64;
            let growth = (span >= SHORTEST_SPAN).then_some(Growth { bytes_per_day, since });
            Disk { bytes: bytes.cast_unsigned(), measured_at, growth }
        }))
    }
}
