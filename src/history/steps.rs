//! An object's versions, each compared with the one before.

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::family::{Families, Family};
use super::versions::{self, COLUMNS, Row};
use crate::api::state::{History, Selector, Step, decode_next, encode_next};
use crate::error::{Error, Result};
use crate::event::limits;
use crate::filter::ReadRights;
use crate::json::diff::diff;
use crate::json::payload::Payload;
use crate::log::prune::Past;
use crate::log::read::{event_of, timed};
use crate::views::Views;

#[derive(Default)]
pub struct Scope {
    /// Also the objects that belong to it, as its family defines them.
    pub related: bool,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub next: Option<String>,
}

/// A version, and the one before it if there is one.
#[derive(sqlx::FromRow)]
struct Pair {
    #[sqlx(flatten)]
    row: Row,
    ord: i32,
    was_deleted: Option<bool>,
    before_topic: Option<String>,
    before_type: Option<String>,
    before_payload: Option<String>,
}

pub async fn read(
    views: &Views,
    families: &Families,
    rights: &dyn ReadRights,
    selector: &Selector,
    scope: &Scope,
) -> Result<History> {
    let (position, ord): (i64, i32) = scope.next.as_deref().map(decode_next).transpose()?.unwrap_or_default();
    let pool = views.pool();
    versions::check(families, rights, selector)?;
    let head = versions::reach(views, families, selector, None).await?;
    let name = versions::resolve(pool, families, rights, selector, |_| true).await?;
    let name = name.ok_or_else(|| versions::not_found(selector))?;
    if let Some(until) = scope.until {
        views.log().require_kept(Some(&name.source), Past::Time(until)).await?;
    }
    let family = families.named(&name.family);
    let related = family.related_sql().filter(|_| scope.related);
    if related.is_some() {
        views.reach(family.projection().as_slice(), Some(head)).await?;
    }
    let sql = format!(
        include_str!("steps.sql"),
        union_related = related.map(|sql| format!("UNION {sql}")).unwrap_or_default(),
        columns = COLUMNS,
        event_e = event_of("v", "e"),
        event_b = event_of("last", "b"),
    );
    let query = sqlx::query_as::<_, Pair>(AssertSqlSafe(sql));
    let query = query.bind(name.source).bind(name.topic).bind(name.namespace).bind(name.key).bind(name.family);
    let query = query.bind(position).bind(ord).bind(scope.since).bind(scope.until).bind(limits::PAGE_OBJECTS as i64);
    timed(async {
        let mut pairs = query.fetch(pool);
        let mut steps = Vec::new();
        let mut count = 0;
        let mut bytes = 0;
        while let Some(pair) = pairs.try_next().await? {
            let reached = (pair.row.position, pair.ord);
            bytes += pair.row.payload.len() + pair.before_payload.as_ref().map_or(0, String::len);
            count += 1;
            steps.extend(pair.into_step(family)?.filter(|step| versions::is_visible(&step.version.name, rights)));
            if count == limits::PAGE_OBJECTS || bytes >= limits::PAGE_BYTES {
                return Ok(History { steps, next: Some(encode_next(&reached)) });
            }
        }
        Ok::<_, Error>(History { steps, next: None })
    })
    .await
}

impl Pair {
    /// Returns `None` if nothing changed.
    fn into_step(self, family: &dyn Family) -> Result<Option<Step>> {
        let (version, event) = self.row.into_parts()?;
        let object = family.object(&event);
        let before = self.before_topic.zip(self.before_type).zip(self.before_payload);
        let step = match before.filter(|_| self.was_deleted == Some(false)) {
            _ if version.deleted => (self.was_deleted != Some(true)).then(|| (Payload::default(), Vec::new())),
            None if let Some(before) = family.object_before(&event) => {
                Some((Payload::default(), diff(before.json(), object)))
            }
            None => Some((object.into(), Vec::new())),
            Some(((topic, kind), payload)) => {
                let before = versions::stored_event(topic, kind, payload)?;
                let changes = diff(family.object(&before), object);
                // An event can say something by its type alone.
                let repeats = changes.is_empty() && (before.kind == event.kind || family.counts_changes(object));
                (!repeats).then(|| (Payload::default(), changes))
            }
        };
        Ok(step.map(|(object, changes)| Step { version, object, changes }))
    }
}
