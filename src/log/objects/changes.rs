//! Keeps a copy of some objects current, at a cost that depends only on what has changed.
//!
//! It serves the kinds whose events are System events in `local`, with the object's kind as their topic and its
//! name as their key. Those events say which rows to read again, whichever release has written them. All queries
//! run on the reserved connections, so no slow reader can hold them up.

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::PgConnection;

use super::{ObjectId, Objects, READ_IN_INDEX_ORDER, Row, named};
use crate::error::{Error, Result};
use crate::event::source::LOCAL;
use crate::log::Log;
use crate::postgres::within;

/// Requests wait behind an urgent read, whose connection may have gone silent.
const URGENT_TIMEOUT: Duration = Duration::from_secs(5);

/// A moment at which a copy was current.
#[derive(Clone, sqlx::FromRow)]
pub struct Bookmark {
    position: i64,
    hash: Vec<u8>,
    /// A restore ends the leader's term. It can replace objects and still leave this batch in the log.
    term: i64,
}

impl Bookmark {
    pub fn position(&self) -> u64 {
        self.position.cast_unsigned()
    }
}

/// What brings a copy up to date.
pub struct Update {
    /// The ids to take out of the copy, or `None` for all.
    pub outdated: Option<Vec<ObjectId>>,
    /// The objects to put into it after that.
    pub objects: Objects,
    /// `None` while the log is empty.
    pub bookmark: Option<Bookmark>,
}

impl Log {
    /// Returns an object's value, and a bookmark of that moment. There is none if the log is shorter than this
    /// server believes.
    pub(crate) async fn object_value_urgently(&self, id: &ObjectId) -> Result<(Option<String>, Option<Bookmark>)> {
        let sql = "SELECT (SELECT value FROM annals.objects WHERE kind = $1 AND namespace = $2 AND name = $3),
                          position, hash, term
                   FROM annals.lease LEFT JOIN (
                       SELECT position, hash FROM annals.log WHERE position >= $4 ORDER BY position DESC LIMIT 1
                   ) head ON true";
        let query = sqlx::query_as(sql).bind(&id.kind).bind(&id.namespace).bind(&id.name);
        let query = query.bind(self.head().position.cast_signed());
        let (value, position, hash, term): (Option<String>, Option<i64>, Option<Vec<u8>>, i64) =
            urgently(query.fetch_one(&self.database.reserve)).await?;
        Ok((value, position.zip(hash).map(|(position, hash)| Bookmark { position, hash, term })))
    }

    /// Reads the objects of these kinds that have changed since the bookmark, together with those in `unlogged`, which
    /// change without events of their own. Call it when something is known to have changed.
    ///
    /// It reads all objects of these kinds if the log cannot tell which: after a failover that has lost the
    /// bookmark's batch, a restore or another change of leader, or a prune past the bookmark.
    pub(crate) async fn objects_changed(
        &self,
        kinds: &[&str],
        unlogged: &[ObjectId],
        since: Option<&Bookmark>,
    ) -> Result<Update> {
        let head = "SELECT position, hash, term FROM annals.lease,
                    (SELECT position, hash FROM annals.log ORDER BY position DESC LIMIT 1) head";
        let mut transaction = urgently(self.database.reserve.begin_with(READ_IN_INDEX_ORDER)).await?;
        let bookmark: Option<Bookmark> = urgently(sqlx::query_as(head).fetch_optional(&mut *transaction)).await?;
        let changed = match since.filter(|since| bookmark.as_ref().is_some_and(|now| now.term == since.term)) {
            Some(since) => urgently(changed_ids(kinds, since, &mut transaction)).await?,
            None => Vec::new(),
        };
        let outdated = (!changed.is_empty()).then(|| [&changed, unlogged].concat());
        let query = match &outdated {
            Some(ids) => named(ids),
            None => sqlx::query_as::<_, Row>("SELECT * FROM annals.objects WHERE kind = ANY ($1)").bind(kinds),
        };
        // All objects together may take longer, so each row has the time anew.
        let mut rows = query.fetch(&mut *transaction);
        let mut objects = Objects::new();
        while let Some(row) = urgently(rows.try_next()).await? {
            objects.insert(row.id, row.object);
        }
        drop(rows);
        urgently(transaction.commit()).await?;
        Ok(Update { outdated, objects, bookmark })
    }
}

async fn urgently<T, E: Into<Error>>(read: impl Future<Output = Result<T, E>>) -> Result<T> {
    within(URGENT_TIMEOUT, read).await
}

/// Returns none unless the log has the bookmark's batch, and all after it.
async fn changed_ids(kinds: &[&str], since: &Bookmark, connection: &mut PgConnection) -> Result<Vec<ObjectId>> {
    // The order makes it use the index of topics, and so pass over all other events.
    let sql = "SELECT DISTINCT topic AS kind, '' AS namespace, key AS name FROM (
                   SELECT topic, key FROM annals.log WHERE topic = ANY ($1) AND position > $2 AND source = $4 AND system
                   ORDER BY topic, position OFFSET 0
               ) events
               WHERE EXISTS (SELECT FROM annals.log WHERE position = $2 AND ord = 0 AND hash = $3)
                 AND (SELECT floor FROM annals.meta) <= $2";
    let query = sqlx::query_as(sql).bind(kinds).bind(since.position).bind(&since.hash).bind(LOCAL);
    Ok(query.fetch_all(connection).await?)
}
