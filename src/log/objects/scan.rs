//! Reads a range of objects in steps, each of which costs by what it returns.
//!
//! The objects of one kind and namespace are a group. A scan finds the groups with one probe of the primary key
//! each, so it never reads the rows of a group that it leaves out.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use sqlx::PgConnection;

use super::{Object, ObjectId, READ_IN_INDEX_ORDER, Row};
use crate::error::{Error, Result};
use crate::event::batch::Cursor;
use crate::event::limits::{MIB, PAGE_OBJECTS};
use crate::log::Log;
use crate::log::read::{meta, timed};

/// A step ends with the row that crosses this.
const STEP_BYTES: usize = 2 * MIB;
/// How many groups are looked up at first. A scan that needs more asks for twice as many each time.
const FIRST_GROUPS: usize = 8;

/// Up to `$5` groups after (`$1`, `$2`), as far as the kind `$3`. With `$4` it gives only the first of each kind, since
/// every namespace sorts before the tilde.
const GROUPS: &str = r#"
    WITH RECURSIVE found (kind, namespace) AS (
        SELECT $1::text COLLATE "C", $2::text COLLATE "C"
        UNION ALL
        SELECT next.* FROM found, LATERAL (
            SELECT kind, namespace FROM annals.objects
            WHERE (kind, namespace) > (found.kind, CASE WHEN $4 THEN '~' ELSE found.namespace END) AND kind <= $3
            ORDER BY kind, namespace LIMIT 1
        ) next
    )
    SELECT * FROM found OFFSET 1 LIMIT $5"#;

/// The next `$5` rows of these groups, or as many as begin within `$6` bytes. Postgres knows the length of a value
/// without reading it. The lateral join keeps each group in the order of its names. Asking for that order before the
/// limit would make Postgres read one more group.
const ROWS: &str = "
    SELECT * FROM (
        SELECT o.*, number,
               sum(octet_length(value)) OVER (ORDER BY number ROWS UNBOUNDED PRECEDING) - octet_length(value) AS start
        FROM unnest($1::text[], $2::text[], $3::text[]) WITH ORDINALITY wanted (kind, namespace, after, number),
        LATERAL (
            SELECT * FROM annals.objects
            WHERE kind = wanted.kind AND namespace = wanted.namespace AND name > wanted.after
              AND ($4::text IS NULL OR name = $4)
            ORDER BY name LIMIT $5
        ) o
        ORDER BY number LIMIT $5
    ) step WHERE start < $6 ORDER BY number, name";

/// A range of objects, in the order of their ids.
pub struct ObjectRange<'a> {
    /// The range starts after this id.
    pub after: ObjectId,
    /// It ends with the objects of this kind.
    pub last_kind: String,
    /// `None` matches all.
    pub namespace: Option<&'a str>,
    /// `None` matches all.
    pub name: Option<&'a str>,
}

/// A group, as the id after which its unread rows begin.
type Group = ObjectId;

impl ObjectRange<'_> {
    /// The group that the range starts in, unless it wants none of that.
    fn first_group(&self) -> Option<Group> {
        let group = match self.namespace {
            Some(namespace) if namespace != self.after.namespace => self.group(self.after.kind.clone(), namespace),
            _ => self.after.clone(),
        };
        (group >= self.after && group.kind <= self.last_kind).then_some(group)
    }

    fn group(&self, kind: String, namespace: &str) -> Group {
        Group { kind, namespace: self.namespace.unwrap_or(namespace).to_owned(), name: String::new() }
    }

    async fn groups_after(&self, last: &Group, count: usize, connection: &mut PgConnection) -> Result<Vec<Group>> {
        let query = sqlx::query_as(GROUPS).bind(&last.kind).bind(&last.namespace).bind(&self.last_kind);
        let found: Vec<(String, String)> =
            query.bind(self.namespace.is_some()).bind(count as i64).fetch_all(connection).await?;
        Ok(found.into_iter().map(|(kind, namespace)| self.group(kind, &namespace)).collect())
    }

    /// Returns the next rows of these groups, and leaves in `groups` what is still unread.
    async fn step(&self, groups: &mut VecDeque<Group>, connection: &mut PgConnection) -> Result<Vec<Row>> {
        let column = |part: fn(&Group) -> &String| Vec::from_iter(groups.iter().map(part).cloned());
        let query = sqlx::query_as(ROWS).bind(column(|it| &it.kind)).bind(column(|it| &it.namespace));
        let query = query.bind(column(|it| &it.name)).bind(self.name).bind(PAGE_OBJECTS as i64).bind(STEP_BYTES as i64);
        let rows: Vec<Row> = query.fetch_all(connection).await?;

        let bytes: usize = rows.iter().map(|row| row.object.value.len()).sum();
        match rows.last().filter(|_| rows.len() == PAGE_OBJECTS || bytes >= STEP_BYTES) {
            Some(last) => {
                groups.retain(|group| *group > last.id);
                groups.push_front(last.id.clone());
            }
            None => groups.clear(),
        }
        Ok(rows)
    }
}

impl Log {
    /// Calls `visit` with each object in the range whose namespace `is_wanted`, as of one moment, until it breaks.
    /// Returns the head of the log at that moment.
    pub(crate) async fn scan_objects(
        &self,
        range: ObjectRange<'_>,
        is_wanted: impl Fn(&str) -> bool,
        mut visit: impl FnMut(ObjectId, Object) -> Result<ControlFlow<()>>,
    ) -> Result<Cursor> {
        timed(async {
            let mut transaction = self.database.pool.begin_with(READ_IN_INDEX_ORDER).await?;
            let head = meta::bounds(&mut *transaction).await?.head;
            let mut groups = VecDeque::from_iter(range.first_group());
            let mut last_group = Some(range.after.clone());
            let mut count = FIRST_GROUPS;
            'scan: loop {
                groups.retain(|group| is_wanted(&group.namespace));
                while !groups.is_empty() {
                    for Row { id, object } in range.step(&mut groups, &mut transaction).await? {
                        if visit(id, object)?.is_break() {
                            break 'scan;
                        }
                    }
                }
                let Some(last) = &last_group else { break };
                groups = range.groups_after(last, count, &mut transaction).await?.into();
                last_group = groups.get(count - 1).cloned();
                count = PAGE_OBJECTS.min(2 * count);
            }
            transaction.commit().await?;
            Ok::<_, Error>(head)
        })
        .await
    }
}
