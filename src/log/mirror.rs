//! A copy in memory of the objects of one kind.

use std::collections::HashMap;

use super::Log;
use super::objects::{Object, ObjectId};
use super::read::timed;
use crate::error::Result;
use crate::event::batch::Cursor;

/// Lists the objects of the kind `$1`. A value is left out only if it has not changed since the batch at
/// position `$2` with the hash `$3`, and the log still has that batch.
const READ: &str = "
    SELECT kind, namespace, name, create_index, modify_index, position,
           CASE WHEN position > $2 OR NOT EXISTS (SELECT FROM annals.log WHERE position = $2 AND hash = $3)
                THEN value END AS value
    FROM annals.objects WHERE kind = $1 ORDER BY create_index, namespace, name";

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(flatten)]
    id: ObjectId,
    #[sqlx(try_from = "i64")]
    create_index: u64,
    #[sqlx(try_from = "i64")]
    modify_index: u64,
    #[sqlx(try_from = "i64")]
    position: u64,
    value: Option<String>,
}

type Parser<T> = Box<dyn Fn(&Object, u64) -> Option<T> + Send + Sync>;

/// The current objects of one kind, each parsed into a `T`.
///
/// It fetches and parses only the objects that have changed. If the log was replaced or has lost its end,
/// it reads them all again.
pub struct Mirror<T> {
    kind: String,
    parse: Parser<T>,
    /// The head of the log before the last read.
    seen: Option<Cursor>,
    items: Vec<(ObjectId, T)>,
}

impl<T> Mirror<T> {
    /// Makes a mirror that is empty until its first refresh.
    ///
    /// `parse` returns `None` for an object that is to be left out. It gets the object without its private
    /// part, and a position. For objects whose events are in `local`, that is the position of the batch that
    /// created the object or, if retention has taken that one, of the batch that last changed it.
    pub fn new(kind: impl Into<String>, parse: impl Fn(&Object, u64) -> Option<T> + Send + Sync + 'static) -> Self {
        Self { kind: kind.into(), parse: Box::new(parse), seen: None, items: Vec::new() }
    }

    /// Returns the objects, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(_, item)| item)
    }

    /// Brings the copy up to [`Log::head`] at least. It costs no query if the head has not moved.
    pub async fn refresh(&mut self, log: &Log) -> Result<()> {
        let head = log.head();
        if self.seen == Some(head) {
            return Ok(());
        }
        let seen = self.seen.unwrap_or_default();
        let query = sqlx::query_as(READ).bind(&self.kind).bind(seen.position.cast_signed()).bind(seen.hash.as_bytes());
        let rows: Vec<Row> = timed(query.fetch_all(&log.database.pool)).await?;
        let indexes: Vec<_> = rows.iter().filter(|row| row.value.is_some()).map(|row| row.create_index).collect();
        let positions = local_positions(log, &indexes).await?;

        // If `parse` panics, the next refresh must read everything.
        self.seen = None;
        let mut earlier: HashMap<_, _> = self.items.drain(..).collect();
        for Row { id, create_index, modify_index, position, value } in rows {
            let item = match value {
                Some(value) => {
                    let created = positions.get(&create_index).copied().unwrap_or(position);
                    (self.parse)(&Object { value, private: None, create_index, modify_index }, created)
                }
                None => earlier.remove(&id),
            };
            self.items.extend(item.map(|item| (id, item)));
        }
        self.seen = Some(head);
        Ok(())
    }
}

/// Returns the position of each of these indexes of `local` that Postgres still has.
async fn local_positions(log: &Log, indexes: &[u64]) -> Result<HashMap<u64, u64>> {
    if indexes.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = "SELECT index, min(position) FROM annals.log
               WHERE source = 'local' AND epoch = 1 AND index = ANY ($1) AND ord = 0 AND system GROUP BY index";
    let indexes: Vec<_> = indexes.iter().map(|index| index.cast_signed()).collect();
    let rows: Vec<(i64, i64)> = timed(sqlx::query_as(sql).bind(indexes).fetch_all(&log.database.pool)).await?;
    Ok(rows.into_iter().map(|(index, position)| (index.cast_unsigned(), position.cast_unsigned())).collect())
}
