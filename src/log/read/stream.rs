//! A replay as a `Stream` of batches, for the server's own readers.

use futures_util::stream::{self, BoxStream, StreamExt};

use super::subscription::Subscription;
use crate::error::{Error, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::chain;
use crate::filter::Filter;

/// The batches of one bounded read. With a filter, there may be none.
pub struct Chunk {
    pub batches: Vec<Batch>,
    /// Every match up to here has now been returned.
    pub cursor: Cursor,
}

impl Subscription {
    /// Turns a [replay](crate::log::Log::replay) into a stream, which ends with the replay or at its first error.
    ///
    /// Without a filter, it checks that each batch is the next link of the chain. It returns the batches
    /// before a break, and then fails. It does not recompute their hashes.
    pub fn into_stream(self) -> BoxStream<'static, Result<Chunk>> {
        stream::try_unfold((self, None), |(tail, broken)| next_chunk(tail, broken)).boxed()
    }
}

/// `broken` is the break in the chain at which the previous chunk ended.
async fn next_chunk(
    mut tail: Subscription,
    broken: Option<Error>,
) -> Result<Option<(Chunk, (Subscription, Option<Error>))>> {
    if let Some(error) = broken {
        return Err(error);
    }
    if tail.ended().is_some() {
        return Ok(None);
    }
    let start = tail.cursor();
    let batches = tail.next_batches().await?;
    let mut chunk = Chunk { batches, cursor: tail.cursor() };
    let broken = if passes_all(tail.filter()) { chunk.cut_at_break(start) } else { None };
    Ok(Some((chunk, (tail, broken))))
}

impl Chunk {
    /// Keeps the batches that follow `start` without a break. Returns the error for the break, if there is one.
    fn cut_at_break(&mut self, start: Cursor) -> Option<Error> {
        let mut last = start;
        let mut linked = 0;
        while let Some(batch) = self.batches.get(linked)
            && (batch.position, batch.prev_hash) == (last.position + 1, last.hash)
        {
            last = batch.cursor();
            linked += 1;
        }
        let cause = match self.batches.get(linked).map(|batch| batch.position) {
            None if last == self.cursor => return None,
            None => "it is missing".to_owned(),
            Some(next) if next > last.position + 1 => format!("it is missing, and the next is {next}"),
            Some(_) => "it does not follow the batch before, so one was replaced".to_owned(),
        };
        self.batches.truncate(linked);
        self.cursor = last;
        Some(chain::broken(last.position + 1, cause))
    }
}

fn passes_all(filter: &Filter) -> bool {
    let Filter {
        source,
        hidden_sources,
        first,
        last,
        since,
        until,
        topics,
        types,
        namespace,
        expression,
        search,
        rights,
    } = filter;
    matches!(
        (source, first, last, since, until, namespace, expression, search, rights),
        (None, None, None, None, None, None, None, None, None)
    ) && topics.is_empty()
        && types.is_empty()
        && hidden_sources.is_empty()
}
