//! A first pass for a filter on the text of events, which few of them are expected to pass.
//!
//! Postgres cannot search payloads as a filter does, and most of its time for a row goes into sending the columns. So
//! this pass takes only the texts, and the read that follows takes only the batches that a [`Sieve`] has let through.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::{PgExecutor, QueryBuilder, Row};

use super::scan::{self, Order, READ_BYTES};
use super::timed;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::event::limits::MIB;
use crate::filter::Filter;
use crate::filter::sieve::Sieve;

const FIRST_ROWS: usize = 256;
const MAX_ROWS: usize = 16_384;
/// A pass ends with the batch that crosses this. It holds one row at a time.
const PASS_BYTES: usize = 32 * MIB;
/// Once a pass has let through more than one in so many rows, the reader does without.
const USEFUL_SHARE: usize = 4;

/// How many rows a reader's next pass asks for.
#[derive(Clone, Copy)]
pub struct Sifter {
    /// It is 0 once sifting has proved to be of no use.
    rows: usize,
}

/// What a pass has found in the near end of a range.
pub struct Sifted {
    /// That end: the positions above the first, up to and with the second.
    pub range: (u64, u64),
    /// Those of them that may match.
    pub positions: Vec<i64>,
    pub took: Duration,
}

impl Default for Sifter {
    fn default() -> Self {
        Self { rows: FIRST_ROWS }
    }
}

impl Sifter {
    /// Ends the pass once what has passed fills a read of `read_bytes`. Returns `None` if the filter or the rows do not
    /// lend themselves to sifting.
    pub async fn sift(
        &mut self,
        source: impl PgExecutor<'_>,
        filter: &Filter,
        (after, last): (u64, u64),
        order: Order,
        read_bytes: usize,
    ) -> Result<Option<Sifted>> {
        let Some(sieve) = filter.sieve().filter(|_| self.rows > 0) else { return Ok(None) };
        let mut query = QueryBuilder::new(format!(
            "SELECT position, key, filter_keys, CASE WHEN octet_length(payload) <= {READ_BYTES} THEN payload END
             FROM annals.log"
        ));
        scan::within(&mut query, (after, last));
        scan::narrow(&mut query, filter);
        scan::first_rows(&mut query, order, self.rows);

        let (mut pass, started) = (Pass::default(), Instant::now());
        let drained = timed(async {
            let mut rows = query.build().fetch(source);
            while let Some(row) = rows.try_next().await? {
                let position = row.try_get(0)?;
                if position != pass.reached && (pass.all.bytes >= PASS_BYTES || pass.passed.bytes >= read_bytes) {
                    return Ok(false);
                }
                pass.take(&sieve, position, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
            }
            Ok::<_, Error>(true)
        });
        let (drained, Pass { all, passed, .. }) = (drained.await?, &pass);
        let is_complete = drained && all.rows < self.rows;
        if passed.rows * USEFUL_SHARE > all.rows.max(FIRST_ROWS) {
            self.rows = 0;
        } else if !is_complete {
            // Aim below both limits: the rows past them are sent for nothing.
            let fitting = |limit: usize, bytes: usize| all.rows * (limit / 4 * 3) / bytes.max(1);
            let rows = fitting(PASS_BYTES, all.bytes).min(fitting(read_bytes, passed.bytes));
            self.rows = rows.clamp(1, MAX_ROWS.min(self.rows * 4));
        }
        let range = match order {
            _ if is_complete => (after, last),
            Order::Ascending => (after, pass.reached.cast_unsigned()),
            Order::Descending => (pass.reached.cast_unsigned() - 1, last),
        };
        Ok(Some(Sifted { range, positions: pass.positions, took: started.elapsed() }))
    }
}

#[derive(Default)]
struct Pass {
    positions: Vec<i64>,
    reached: i64,
    all: Amount,
    /// Of the batches that have passed, whole.
    passed: Amount,
    /// Of the last batch, while it has not.
    undecided: Amount,
}

#[derive(Default)]
struct Amount {
    rows: usize,
    bytes: usize,
}

impl Amount {
    fn add(&mut self, Self { rows, bytes }: Self) {
        self.rows += rows;
        self.bytes += bytes;
    }
}

impl Pass {
    /// A payload that was too large to send is `None`, and passes.
    fn take(
        &mut self,
        sieve: &Sieve,
        position: i64,
        key: &str,
        filter_keys: Option<Vec<String>>,
        payload: Option<&str>,
    ) {
        if std::mem::replace(&mut self.reached, position) != position {
            self.undecided = Amount::default();
        }
        let keys = std::iter::once(key).chain(filter_keys.iter().flatten().map(String::as_str));
        let bytes =
            size_of::<Event>() + keys.clone().map(str::len).sum::<usize>() + payload.map_or(READ_BYTES, str::len);
        self.all.add(Amount { rows: 1, bytes });
        self.undecided.add(Amount { rows: 1, bytes });
        if self.positions.last() != Some(&position) {
            if payload.is_some_and(|payload| !sieve.may_pass(keys, payload)) {
                return;
            }
            self.positions.push(position);
        }
        self.passed.add(std::mem::take(&mut self.undecided));
    }
}
