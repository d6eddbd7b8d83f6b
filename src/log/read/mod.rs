//! Reading the log: a query becomes a [`Selection`], which a [`Tail`] or a page then reads.
//! No connection is held between two steps, so a slow client costs the database nothing.

pub(crate) mod archived;
pub(crate) mod meta;
pub(crate) mod page;
pub(crate) mod scan;
pub(crate) mod select;
pub(super) mod standby;
pub(crate) mod tail;
pub(crate) mod window;

use std::time::Duration;

use crate::error::{Error, Result};

/// A little more than the pool's `statement_timeout`, for when the database cannot even say that.
const QUERY_TIMEOUT: Duration = Duration::from_secs(35);

pub(crate) async fn timed<T, E: Into<Error>>(query: impl Future<Output = Result<T, E>>) -> Result<T> {
    crate::postgres::within(QUERY_TIMEOUT, query).await
}
