//! An object's versions, each compared with the one before.

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, PgPool, QueryBuilder};

use super::project;
use super::state::{self, COLUMNS, Row};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::log::read::timed;
use crate::model::diff::diff;
use crate::model::notices::ConfigChange;
use crate::model::payload::Payload;
use crate::model::rights::Rights;
use crate::model::state::{Found, History, Name, Selector, Step};
use crate::model::{limits, subject};

/// How many objects of one name an error lists.
const NAMESAKES: usize = 20;

#[derive(Default)]
pub struct Scope {
    /// Also the evaluations, allocations and deployments that belong to the object.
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

pub async fn read(pool: &PgPool, rights: &Rights, selector: &Selector, scope: &Scope) -> Result<History> {
    let (position, ord): (i64, i32) = scope.next.as_deref().map(state::decode).transpose()?.unwrap_or_default();
    rights.require_topic(selector.topic()?, selector.namespace.as_deref())?;
    project::reach(pool, None).await?;
    let Name { source, topic, namespace, key } = resolve(pool, rights, selector).await?;
    let sql = AssertSqlSafe(include_str!("history.sql").replace("$COLUMNS", COLUMNS));
    let query = sqlx::query_as::<_, Pair>(sql).bind(source).bind(topic).bind(namespace).bind(key).bind(scope.related);
    let query = query.bind(position).bind(ord).bind(scope.since).bind(scope.until).bind(limits::PAGE_OBJECTS as i64);
    timed(async {
        let (mut pairs, mut steps, mut count, mut bytes) = (query.fetch(pool), Vec::new(), 0, 0);
        while let Some(pair) = pairs.try_next().await? {
            let reached = (pair.row.position, pair.ord);
            bytes += pair.row.payload.len() + pair.before_payload.as_ref().map_or(0, String::len);
            count += 1;
            steps.extend(pair.into_step()?.filter(|step| step.version.name.is_seen_by(rights)));
            if count == limits::PAGE_OBJECTS || bytes >= limits::PAGE_BYTES {
                return Ok(History { steps, next: Some(state::encode(&reached)) });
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

/// The one object that the selector means.
async fn resolve(pool: &PgPool, rights: &Rights, selector: &Selector) -> Result<Name> {
    let key = selector.key.as_deref().ok_or_else(|| Error::invalid("parameter \"key\": is required"))?;
    let mut query =
        QueryBuilder::new("SELECT DISTINCT source, topic, namespace, key FROM annals.projected_versions WHERE true");
    state::select(&mut query, selector)?;
    query.push(" ORDER BY source, namespace, key LIMIT ").push_bind(limits::PAGE_OBJECTS as i64);
    let mut names: Vec<Name> = timed(query.build_query_as().fetch_all(pool)).await?;
    names.retain(|name| name.is_seen_by(rights));
    names.truncate(NAMESAKES);
    let what = format!("{} {}", selector.topic.as_deref().unwrap_or_default(), excerpt(key));
    match names.len() {
        0 => Err(Error::new(
            ErrorKind::NotFound,
            format!("no {what} was recorded; topics are spelt as in events, such as Job"),
        )),
        1 => Ok(names.remove(0)),
        _ => {
            let place =
                |name: &Name| format!("{:?} in source {}, namespace {:?}", name.key, name.source, name.namespace);
            let places = names.iter().map(place).collect::<Vec<_>>().join("; ");
            Err(Error::conflict(format!("{what} names several objects: {places}. Give a source or namespace")))
        }
    }
}
