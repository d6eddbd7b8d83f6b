//! Goes through the objects that a selector means, by key, at a cost that does not depend on how many versions they have.

use std::cmp::Ordering;

use chrono::{DateTime, Utc};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, Row};

use super::family::Families;
use super::versions::NameRow;
use crate::api::state::{Name, Selector, stored_family};
use crate::error::Result;
use crate::event::limits::PAGE_OBJECTS;
use crate::log::read::timed;
use crate::log::retirement;
use crate::postgres::Pool;

/// The fewest digits that count as the start of a UUID.
const MIN_ID_DIGITS: usize = 4;
/// The most keys that one name stands for. A node gets a new one each time its data directory is wiped.
const MAX_NAMED_KEYS: i64 = 10_000;
/// The objects in one query for a key. They are few, so that the walk can soon jump past other namespaces.
const KEYED_STEPS: usize = 32;
/// `annals.namespace_key` leaves a namespace of up to this length as it is.
const PLAIN_NAMESPACE_BYTES: usize = 64;

const IN_CUTOFF: &str = "AND position <= $11 AND time <= coalesce($12, 'infinity')";
const VERSION_OF_WALK: &str = "SELECT walk.position, walk.ord, walk.index, walk.time, walk.epoch, walk.deleted";

/// The versions that count: those up to a position, and of those the ones up to a time.
#[derive(Clone, Copy)]
pub struct Cutoff {
    pub position: u64,
    pub time: Option<DateTime<Utc>>,
}

/// One object on the walk. A walk without a key skips most of those that were deleted, unless it is told not to.
pub struct Stop {
    pub name: Name,
    /// `None` if all of its versions come after the cutoff.
    pub last: Option<LastVersion>,
    /// Whether the query has ended here for its limit, so that more may follow.
    is_last_step: bool,
}

#[derive(Clone, Copy, FromRow)]
pub struct LastVersion {
    pub position: i64,
    pub ord: i32,
    pub index: i64,
    pub time: DateTime<Utc>,
    pub epoch: i32,
    pub deleted: bool,
}

/// A key, source, namespace and stored family. It need not be an object's.
type Place = [String; 4];

/// The objects after a place, up to and with a key.
struct Stretch {
    after: Place,
    last_key: Option<String>,
}

pub struct Walk<'a> {
    pool: &'a Pool,
    selector: &'a Selector,
    cutoff: Option<Cutoff>,
    /// The retired sources, unless the selector names a source.
    hidden_sources: Vec<String>,
    with_deleted: bool,
    /// What is yet to be walked, with the next stretch last.
    stretches: Vec<Stretch>,
}

impl<'a> Walk<'a> {
    pub async fn start(
        pool: &'a Pool,
        families: &Families,
        selector: &'a Selector,
        cutoff: Option<Cutoff>,
        after: Option<&Name>,
    ) -> Result<Self> {
        let mut stretches = match &selector.key {
            Some(given) => stretches(pool, families, selector.topic()?, given).await?,
            None => vec![Stretch { after: Place::default(), last_key: None }],
        };
        if let Some(name) = after {
            stretches.retain(|it| it.last_key.as_ref().is_none_or(|last| *last >= name.key));
            stretches.iter_mut().filter(|it| it.after[0] <= name.key).for_each(|it| it.after = place_of(name));
        }
        let hidden_sources = if selector.source.is_none() { retirement::retired(pool).await? } else { Vec::new() };
        Ok(Self { pool, selector, cutoff, hidden_sources, with_deleted: selector.key.is_some(), stretches })
    }

    pub fn include_deleted(&mut self) {
        self.with_deleted = true;
    }

    /// Runs one query. It may find no object although more follow. Returns `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Stop>>> {
        let Some(Stretch { after, last_key }) = self.stretches.pop() else { return Ok(None) };
        let Selector { key, source, namespace, family, group, .. } = self.selector;
        let family = family.as_ref().map(|family| stored_family(family, group.as_deref().unwrap_or_default()));
        let steps = if key.is_some() { KEYED_STEPS } else { PAGE_OBJECTS };
        let query = sqlx::query_as::<_, Stop>(AssertSqlSafe(self.sql())).bind(self.selector.topic()?);
        let query = after.into_iter().fold(query, |query, part| query.bind(part));
        let query = query.bind(steps as i32).bind(&last_key).bind(source).bind(namespace).bind(family);
        let query = query.bind(self.cutoff.map_or(i64::MAX, |it| it.position.cast_signed()));
        let mut stops = timed(query.bind(self.cutoff.and_then(|it| it.time)).fetch_all(self.pool)).await?;
        if let Some(last) = stops.last().filter(|stop| stop.is_last_step) {
            self.stretches.push(Stretch { after: self.place_after(&last.name), last_key });
        }
        stops.retain(|stop| self.means(&stop.name) && !self.hidden_sources.contains(&stop.name.source));
        Ok(Some(stops))
    }

    /// A list takes each object's last version in the step that finds the object. For a key, that step would pass
    /// over all versions that are too new or of another namespace, so there the version gets a descent of its own.
    fn sql(&self) -> String {
        let Selector { key, source, namespace, family, group, .. } = self.selector;
        let conditions = [
            (key.is_some(), "AND key <= $7"),
            (source.is_some(), "AND source = $8"),
            (namespace.is_some() && key.is_none(), "AND namespace IN ('', $9)"),
            (group.is_some(), "AND family = $10"),
            (family.is_some() && group.is_none(), "AND split_part(family, '/', 1) = $10"),
            (key.is_none(), IN_CUTOFF),
        ];
        let conditions = Vec::from_iter(conditions.into_iter().filter_map(|(applies, sql)| applies.then_some(sql)));
        let version = match key {
            None => VERSION_OF_WALK.to_owned(),
            Some(_) => format!(
                "SELECT * FROM annals.projected_versions
                 WHERE topic = $1 AND key = walk.key AND source = walk.source AND family = walk.family
                   AND annals.namespace_key(namespace) = annals.namespace_key(walk.namespace) {IN_CUTOFF}
                 ORDER BY position DESC, ord DESC LIMIT 1"
            ),
        };
        format!(
            include_str!("walk.sql"),
            conditions = conditions.join(" "),
            version = version,
            with_deleted = self.with_deleted
        )
    }

    /// Where to go on after an object. One key may be in thousands of namespaces, of which only one is wanted.
    fn place_after(&self, name: &Name) -> Place {
        let wanted = self.selector.namespace.as_ref().filter(|it| it.len() <= PLAIN_NAMESPACE_BYTES);
        let Some(wanted) = wanted.filter(|_| !name.namespace.is_empty()) else { return place_of(name) };
        let Name { key, source, .. } = name;
        match name.namespace.cmp(wanted) {
            Ordering::Less => [key.clone(), source.clone(), wanted.clone(), String::new()],
            Ordering::Equal => place_of(name),
            // No text lies between a source's name and this.
            Ordering::Greater => [key.clone(), format!("{source}\u{1}"), String::new(), String::new()],
        }
    }

    /// Tests what the query does not.
    fn means(&self, Name { key, namespace, .. }: &Name) -> bool {
        let is_other_key =
            |given: &String| is_short_id(given) && key.starts_with(given) && key != given && !is_uuid(key);
        let is_other_namespace = |wanted: &String| !namespace.is_empty() && namespace != wanted;
        !self.selector.key.as_ref().is_some_and(is_other_key)
            && !self.selector.namespace.as_ref().is_some_and(is_other_namespace)
    }
}

impl FromRow<'_, PgRow> for Stop {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let has_version = row.try_get::<Option<i64>, _>("position")?.is_some();
        Ok(Self {
            name: NameRow::from_row(row)?.into(),
            last: has_version.then(|| LastVersion::from_row(row)).transpose()?,
            is_last_step: row.try_get("is_last_step")?,
        })
    }
}

fn place_of(name: &Name) -> Place {
    [name.key.clone(), name.source.clone(), name.namespace.clone(), name.stored_family()]
}

/// What the user gave may be a key, the start of a UUID, or a name that stands for keys. The highest come first.
async fn stretches(pool: &Pool, families: &Families, topic: &str, given: &str) -> Result<Vec<Stretch>> {
    let stretch = |first: &str, last| Stretch {
        after: [first.to_owned(), String::new(), String::new(), String::new()],
        last_key: Some(last),
    };
    if is_short_id(given) && families.iter().any(|family| family.has_short_ids(topic)) {
        return Ok(vec![stretch(given, format!("{given}g"))]);
    }
    let mut keys = vec![given.to_owned()];
    for names in Vec::from_iter(families.iter().filter_map(|family| family.names_sql(topic))) {
        let sql = format!("SELECT DISTINCT key FROM ({names}) named WHERE name = $1 ORDER BY key LIMIT $2");
        let query = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql)).bind(given).bind(MAX_NAMED_KEYS);
        keys.extend(timed(query.fetch_all(pool)).await?);
    }
    keys.sort_unstable();
    keys.dedup();
    Ok(keys.iter().rev().map(|key| stretch(key, key.clone())).collect())
}

/// Whether the key may be the start of a UUID.
pub fn is_short_id(key: &str) -> bool {
    key.len() >= MIN_ID_DIGITS && key.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

fn is_uuid(key: &str) -> bool {
    key.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}
