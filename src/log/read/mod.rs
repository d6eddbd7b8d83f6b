//! Reading the log: a query becomes a [`Selection`], which a [`Subscription`] or a page then reads.
//! No connection is held between two steps, so a slow client costs the database nothing.

pub(crate) mod archived;
pub(crate) mod budget;
pub(crate) mod count;
pub(crate) mod extent;
mod filtering;
mod lookup;
pub(crate) mod meta;
pub(crate) mod page;
pub(crate) mod scan;
pub(crate) mod select;
mod sift;
pub(super) mod standby;
pub(crate) mod stream;
pub mod subscription;
pub(crate) mod window;

use std::time::Duration;

use crate::error::{Error, Result};

/// A little more than the pool's `statement_timeout`, for when the database cannot even say that.
const QUERY_TIMEOUT: Duration = Duration::from_secs(35);

pub(crate) async fn timed<T, E: Into<Error>>(query: impl Future<Output = Result<T, E>>) -> Result<T> {
    crate::postgres::within(QUERY_TIMEOUT, query).await
}

/// SQL that joins one event to a row of another table, which names it by its columns `position` and `ord`.
/// The event has the columns of the log's table, and is found even if only retention or a pack has kept it. One from a
/// pack has no hashes, and its payload is spelt as `jsonb` prints it.
///
/// It follows `JOIN` or `LEFT JOIN`: `FROM versions v JOIN {event_of("v", "e")}`.
pub(crate) fn event_of(row: &str, alias: &str) -> String {
    let event = format!(
        "SELECT * FROM annals.at_hand() WHERE position = {row}.position AND ord = {row}.ord
         UNION ALL SELECT * FROM annals.packed_event({row}.position, {row}.ord) LIMIT 1"
    );
    format!("LATERAL ({event}) {alias} ON true")
}
