//! A copy in memory of the objects of one kind.

use std::collections::{BTreeMap, HashMap};

use super::Log;
use super::objects::{Object, ObjectId};
use super::read::timed;
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::event::hash::Hash;

/// For how many positions the trigger `note_deletions` remembers a deletion.
const DELETIONS_KEPT: u64 = 100_000;

/// Gives the head of the log, whether the log still has the batch at position `$2` with the hash `$3`, and each
/// object of the kind `$1` that has changed since that position. One that was deleted has no value. If none has
/// changed, there is one row without a name.
const READ: &str = "
    SELECT coalesce(head.position, 0) AS head, head.hash AS head_hash,
           EXISTS (SELECT FROM annals.log WHERE position = $2 AND hash = $3) AS is_same_log, changed.*
    FROM (SELECT) one
    LEFT JOIN (SELECT position, hash FROM annals.log ORDER BY position DESC LIMIT 1) head ON true
    LEFT JOIN (SELECT namespace, name, create_index, modify_index, position, value
               FROM annals.objects WHERE kind = $1 AND position > $2
               UNION ALL
               SELECT namespace, name, 0, 0, position, NULL
               FROM annals.deleted_objects gone WHERE kind = $1 AND position > $2 AND $2 >= 0
                 AND NOT EXISTS (SELECT FROM annals.objects
                                 WHERE kind = $1 AND namespace = gone.namespace AND name = gone.name)) changed ON true";

#[derive(sqlx::FromRow)]
struct Row {
    head: i64,
    head_hash: Option<Vec<u8>>,
    is_same_log: bool,
    namespace: Option<String>,
    name: Option<String>,
    create_index: Option<i64>,
    modify_index: Option<i64>,
    position: Option<i64>,
    value: Option<String>,
}

/// What has happened to the objects of one kind, up to the batch `head`.
struct Changes {
    head: Cursor,
    /// False if the log was replaced, or is so much longer that deletions may be missing.
    is_complete: bool,
    /// Each with the position that wrote it, or `None` if it was deleted.
    objects: Vec<(ObjectId, Option<(Object, u64)>)>,
}

type Parser<T> = Box<dyn Fn(&Object, u64) -> Option<T> + Send + Sync>;

/// The current objects of one kind, each parsed into a `T`.
///
/// It reads only the objects that have changed. If the log was replaced or has lost its end, it reads them all again.
pub struct Mirror<T> {
    kind: String,
    parse: Parser<T>,
    /// The head of the log in the very snapshot that was last read. A failover that takes a change which the
    /// copy has, takes this batch too.
    seen: Option<Cursor>,
    /// By the index that created each.
    items: BTreeMap<(u64, ObjectId), T>,
    create_indexes: HashMap<ObjectId, u64>,
}

impl<T> Mirror<T> {
    /// Makes a mirror that is empty until its first refresh.
    ///
    /// `parse` returns `None` for an object that is to be left out. It gets the object without its private
    /// part, and a position. For objects whose events are in `local`, that is the position of the batch that
    /// created the object or, if retention has taken that one, of the batch that last changed it.
    pub fn new(kind: impl Into<String>, parse: impl Fn(&Object, u64) -> Option<T> + Send + Sync + 'static) -> Self {
        let parse = Box::new(parse);
        Self { kind: kind.into(), parse, seen: None, items: BTreeMap::new(), create_indexes: HashMap::new() }
    }

    /// Returns the objects, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.values()
    }

    /// The position up to which the copy has every change.
    pub fn position(&self) -> u64 {
        self.seen.map_or(0, |seen| seen.position)
    }

    /// Brings the copy up to [`Log::head`] at least. It costs no query if the copy is there already.
    pub async fn refresh(&mut self, log: &Log) -> Result<()> {
        if self.seen == Some(log.head()) { Ok(()) } else { self.read(log).await }
    }

    /// Brings the copy up to all that is committed, even if this server has yet to hear of it.
    pub async fn read(&mut self, log: &Log) -> Result<()> {
        let mut since = self.seen;
        let mut changes = self.changes(log, since).await?;
        if !changes.is_complete {
            since = None;
            changes = self.changes(log, since).await?;
        }
        let written = changes.objects.iter().filter_map(|(_, written)| written.as_ref());
        let positions = local_positions(log, &Vec::from_iter(written.map(|(it, _)| it.create_index))).await?;

        // If `parse` panics, the next refresh must read everything.
        self.seen = None;
        if since.is_none() {
            self.items.clear();
            self.create_indexes.clear();
        }
        for (id, written) in changes.objects {
            if let Some(index) = self.create_indexes.remove(&id) {
                self.items.remove(&(index, id.clone()));
            }
            let Some((object, position)) = written else { continue };
            if let Some(item) = (self.parse)(&object, positions.get(&object.create_index).copied().unwrap_or(position))
            {
                self.create_indexes.insert(id.clone(), object.create_index);
                self.items.insert((object.create_index, id), item);
            }
        }
        self.seen = Some(changes.head);
        Ok(())
    }

    /// Without `since`, it gives every object.
    async fn changes(&self, log: &Log, since: Option<Cursor>) -> Result<Changes> {
        let after = since.map_or(-1, |since| since.position.cast_signed());
        let hash = since.unwrap_or_default().hash;
        let query = sqlx::query_as(READ).bind(&self.kind).bind(after).bind(hash.as_bytes());
        let rows: Vec<Row> = timed(query.fetch_all(&log.database.pool)).await?;

        let first = &rows[0];
        let hash = first.head_hash.as_deref().map(Hash::from_stored).transpose()?.unwrap_or_default();
        let head = Cursor { position: first.head.cast_unsigned(), hash };
        let is_complete = since.is_none_or(|it| first.is_same_log && head.position <= it.position + DELETIONS_KEPT);
        let objects = rows.into_iter().filter_map(|row| {
            let id = ObjectId { kind: self.kind.clone(), namespace: row.namespace?, name: row.name? };
            let create_index = row.create_index?.cast_unsigned();
            let modify_index = row.modify_index?.cast_unsigned();
            let object = row.value.map(|value| Object { value, private: None, create_index, modify_index });
            Some((id, object.zip(row.position.map(i64::cast_unsigned))))
        });
        Ok(Changes { head, is_complete, objects: objects.collect() })
    }
}

/// Returns the position of each of these indexes of `local` that Postgres still has.
pub(crate) async fn local_positions(log: &Log, indexes: &[u64]) -> Result<HashMap<u64, u64>> {
    if indexes.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = "SELECT index, min(position) FROM annals.log
               WHERE source = 'local' AND epoch = 1 AND index = ANY ($1) AND ord = 0 AND system GROUP BY index";
    let indexes: Vec<_> = indexes.iter().map(|index| index.cast_signed()).collect();
    let rows: Vec<(i64, i64)> = timed(sqlx::query_as(sql).bind(indexes).fetch_all(&log.database.pool)).await?;
    Ok(rows.into_iter().map(|(index, position)| (index.cast_unsigned(), position.cast_unsigned())).collect())
}
