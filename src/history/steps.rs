//! An object's versions, each compared with the one before.

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, QueryBuilder};

use super::state::{self, COLUMNS, Row};
use super::subject::{self, Family};
use crate::acl::rights::Rights;
use crate::api::state::{Found, History, Name, Selector, Step, decode_next, encode_next};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::limits;
use crate::event::notices::ConfigChange;
use crate::json::diff::diff;
use crate::json::payload::Payload;
use crate::log::prune::{self, Past};
use crate::log::read::timed;
use crate::postgres::Pool;
use crate::views;

/// How many objects of one name an error lists.
const NAMESAKES: usize = 20;

#[derive(Default)]
pub struct Scope {
    /// Also what belongs to the object: evaluations, allocations and deployments, or Pods and Events.
    pub related: bool,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    pub next: Option<String>,
}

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

pub async fn read(pool: &Pool, rights: &Rights, selector: &Selector, scope: &Scope) -> Result<History> {
    let (position, ord): (i64, i32) = scope.next.as_deref().map(decode_next).transpose()?.unwrap_or_default();
    rights.require_kind(selector.topic()?, selector.namespace.as_deref())?;
    views::reach(pool, None).await?;
    let Name { source, topic, namespace, key, family } = resolve(pool, rights, selector, &Family::ALL).await?;
    if let Some(until) = scope.until {
        prune::require_kept(pool, Some(&source), Past::Time(until)).await?;
    }
    let sql = AssertSqlSafe(include_str!("steps.sql").replace("$COLUMNS", COLUMNS));
    let query = sqlx::query_as::<_, Pair>(sql).bind(source).bind(topic).bind(namespace).bind(key).bind(scope.related);
    let query = query.bind(position).bind(ord).bind(scope.since).bind(scope.until).bind(limits::PAGE_OBJECTS as i64);
    let query = query.bind(family);
    timed(async {
        let (mut pairs, mut steps, mut count, mut bytes) = (query.fetch(pool), Vec::new(), 0, 0);
        while let Some(pair) = pairs.try_next().await? {
            let reached = (pair.row.position, pair.ord);
            bytes += pair.row.payload.len() + pair.before_payload.as_ref().map_or(0, String::len);
            count += 1;
            steps.extend(pair.into_step()?.filter(|step| step.version.name.is_seen_by(rights)));
            if count == limits::PAGE_OBJECTS || bytes >= limits::PAGE_BYTES {
                return Ok(History { steps, next: Some(encode_next(&reached)) });
            }
        }
        Ok::<_, Error>(History { steps, next: None })
    })
    .await
}

impl Pair {
    /// Gives nothing if nothing changed.
    fn into_step(self) -> Result<Option<Step>> {
        // A configuration's first change says what held before.
        let told = ConfigChange::of(&self.row.event()?).map(|change| change.before);
        let Found { version, object } = self.row.into_found()?;
        let before = self.before_topic.zip(self.before_type).zip(self.before_payload);
        let step = match before.filter(|_| self.was_deleted == Some(false)) {
            _ if version.deleted => (self.was_deleted != Some(true)).then(|| (Payload::default(), Vec::new())),
            None if let Some(before) = told => Some((Payload::default(), diff(before.json(), object.json()))),
            None => Some((object, Vec::new())),
            Some(((topic, kind), payload)) => {
                let changes = diff(subject::object(&state::event(&topic, &kind, payload)?), object.json());
                // Another producer's event can say something by its type alone.
                let repeats =
                    changes.is_empty() && (kind == version.kind || object.json().get("ModifyIndex").is_some());
                (!repeats).then(|| (Payload::default(), changes))
            }
        };
        Ok(step.map(|(object, changes)| Step { version, object, changes }))
    }
}

/// The one object of these families that the selector means.
pub(super) async fn resolve(pool: &Pool, rights: &Rights, selector: &Selector, among: &[Family]) -> Result<Name> {
    selector.key.as_ref().ok_or_else(|| Error::invalid("parameter \"key\": is required"))?;
    let mut query = QueryBuilder::new(
        "SELECT DISTINCT source, topic, namespace, key, family FROM annals.projected_versions WHERE true",
    );
    state::select(&mut query, selector)?;
    query.push(" ORDER BY source, namespace, key LIMIT ").push_bind(limits::PAGE_OBJECTS as i64);
    let mut names: Vec<Name> = timed(query.build_query_as().fetch_all(pool)).await?;
    names.retain(|name| name.is_seen_by(rights) && among.contains(&name.family));
    names.truncate(NAMESAKES);
    match names.len() {
        0 if among.contains(&Family::Plain) => Err(unknown(selector)),
        0 => Err(unknown(selector).about("among resources and Kubernetes's objects")),
        1 => Ok(names.remove(0)),
        _ => {
            let place = |it: &Name| {
                format!(
                    "{:?} in source {}, namespace {:?}, family {}",
                    it.key,
                    it.source,
                    it.namespace,
                    it.family.as_str()
                )
            };
            let places = names.iter().map(place).collect::<Vec<_>>().join("; ");
            Err(Error::conflict(format!(
                "{} names several objects: {places}. Give a source, namespace or family",
                what(selector)
            )))
        }
    }
}

pub(super) fn unknown(selector: &Selector) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("no {} was recorded; topics are spelt as in events, such as Job", what(selector)),
    )
}

fn what(Selector { topic, key, .. }: &Selector) -> String {
    format!("{} {}", topic.as_deref().unwrap_or_default(), excerpt(key.as_deref().unwrap_or_default()))
}
