//! Namespaces that a recorder leaves out. Each of its notices on a kind says in which namespaces it has that kind, and
//! holds until the next.

use sqlx::AssertSqlSafe;

use super::gaps::Range;
use super::sentences;
use crate::api::status::SourceStatus;
use crate::api::warning::Warning;
use crate::error::Result;
use crate::event::notices::RECORDING;
use crate::event::source::SourceKind;
use crate::log::read::{event_of, timed};
use crate::views::Views;

/// Whether the source has ever left out a namespace.
pub(super) async fn was_limited(views: &Views, source: &SourceStatus) -> Result<bool> {
    Ok(source.kind == SourceKind::Kubernetes && views.log().was_limited(&source.name).await?)
}

/// Warns if, anywhere in the range, the source left out that kind in that namespace. `None` stands for any kind, or
/// any namespace, and a kind without its group for those of every group.
pub(super) async fn warning(
    views: &Views,
    source: &SourceStatus,
    kind: Option<&str>,
    namespace: Option<&str>,
    range: Range,
) -> Result<Option<Warning>> {
    if namespace == Some("") || !was_limited(views, source).await? {
        return Ok(None);
    }
    let sql = format!(
        "SELECT EXISTS (
             SELECT FROM (
                 SELECT position, ord, time, lead(position) OVER kind AS next_position, lead(time) OVER kind AS next_time
                 FROM annals.projected_versions
                 WHERE topic = $1 AND source = $2 AND ($3::text IS NULL OR $3 IN (key, split_part(key, '.', 1)))
                 WINDOW kind AS (PARTITION BY key ORDER BY position)
             ) v JOIN {event}
             WHERE v.position <= $6 AND v.time <= coalesce($8, v.time)
               AND coalesce(v.next_position > $5, true) AND coalesce(v.next_time > $7, true)
               AND CASE WHEN e.system AND e.payload LIKE '%\"Namespaces\"%'
                        THEN NOT coalesce(e.payload::jsonb -> 'Namespaces' ? $4, false) ELSE false END)",
        event = event_of("v", "e")
    );
    let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(RECORDING).bind(&source.name).bind(kind).bind(namespace);
    let query =
        query.bind(range.after.cast_signed()).bind(range.last.cast_signed()).bind(range.since).bind(range.until);
    let is_left_out: bool = timed(query.fetch_one(views.pool())).await?;
    Ok(is_left_out.then(|| sentences::namespace_left_out(&source.name, kind, namespace)))
}
