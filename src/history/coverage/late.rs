//! Versions that were read late, as after a restart, or found only by asking the cluster. None is missing, but each
//! has the time at which annals learnt of it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use sqlx::AssertSqlSafe;

use super::sentences;
use crate::api::state::Name;
use crate::api::warning::Warning;
use crate::error::Result;
use crate::event::notices::{RECONCILE, RECORDING, RECORDING_COMPLETE, RECORDING_RESUMED, Resumed};
use crate::log::read::{event_of, timed};
use crate::postgres::Pool;

/// A restart that is cut short leaves several notices. Of these few, the first with a `Since` reaches back furthest.
const MAX_NOTICES: i64 = 8;

/// Warns if such objects, or the one that is `named`, may have changed before `time`, in versions that are dated after it.
pub(super) async fn warning(
    pool: &Pool,
    source: &str,
    kind: &str,
    time: DateTime<Utc>,
    named: Option<&Name>,
) -> Result<Option<Warning>> {
    let sql = format!(
        "SELECT v.time, e.type, e.payload FROM annals.projected_versions v JOIN {event}
         WHERE v.topic = $1 AND v.key = $2 AND v.source = $3 AND v.time > $4 AND e.system
         ORDER BY v.position LIMIT {MAX_NOTICES}",
        event = event_of("v", "e")
    );
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(RECORDING).bind(kind).bind(source).bind(time);
    let notices: Vec<(DateTime<Utc>, String, String)> = timed(query.fetch_all(pool)).await?;
    let covering = notices.into_iter().find_map(|(until, r#type, payload)| {
        let Resumed { since } = serde_json::from_str(&payload).ok()?;
        (since <= time).then_some((r#type, since, until))
    });
    let Some((r#type, since, until)) = covering else { return Ok(None) };
    Ok(match named {
        _ if r#type != RECORDING_COMPLETE => Some(sentences::read_late(source, kind, since, until)),
        Some(name) if !is_found_next(pool, name, time, until).await? => None,
        _ => Some(sentences::found_late(source, kind, since, until)),
    })
}

/// Warns of the sources in which changes from before `time` may be dated after it.
pub(super) async fn in_any_kind(pool: &Pool, sources: &[&str], time: DateTime<Utc>) -> Result<Vec<Warning>> {
    let sql = format!(
        "SELECT v.source, v.time, e.payload FROM (
             SELECT position, ord, source, time FROM annals.projected_versions
             WHERE topic = $1 AND source = ANY ($2) AND time > $3 ORDER BY position + 0 LIMIT 200
         ) v JOIN {event} WHERE e.system AND e.type = $4 ORDER BY v.position",
        event = event_of("v", "e")
    );
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(RECORDING).bind(sources).bind(time).bind(RECORDING_RESUMED);
    let notices: Vec<(String, DateTime<Utc>, String)> = timed(query.fetch_all(pool)).await?;
    let mut warnings = BTreeMap::new();
    for (source, until, payload) in notices {
        if let Ok(Resumed { since }) = serde_json::from_str(&payload)
            && since <= time
        {
            warnings.entry(source).or_insert_with_key(|source| sentences::read_late(source, "object", since, until));
        }
    }
    Ok(warnings.into_values().collect())
}

/// Whether the object's first version after `time` is a finding from no later than `until`.
async fn is_found_next(pool: &Pool, name: &Name, time: DateTime<Utc>, until: DateTime<Utc>) -> Result<bool> {
    let sql = format!(
        "SELECT e.topic = $7 FROM (
             SELECT position, ord FROM annals.projected_versions
             WHERE topic = $1 AND key = $2 AND source = $3 AND time > $5 AND time <= $6
               AND annals.namespace_key(namespace) = annals.namespace_key($4) ORDER BY position, ord LIMIT 1
         ) v JOIN {event}",
        event = event_of("v", "e")
    );
    let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(&name.topic).bind(&name.key).bind(&name.source);
    let query = query.bind(&name.namespace).bind(time).bind(until).bind(RECONCILE);
    Ok(timed(query.fetch_optional(pool)).await?.unwrap_or(false))
}
