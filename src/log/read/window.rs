//! How many positions one query covers.
//!
//! Asked for the first rows of the whole log, the planner must guess whether a key is rare or common,
//! and a wrong guess takes seconds. Within a narrow window, either plan is quick. But a long log has
//! many such, so while reads are quick and find little, windows grow wide, and are read in a way that
//! leaves no guess.

use std::time::Duration;

use sqlx::PgExecutor;
use tokio::time::{Instant, timeout};

use super::scan::{self, Order, Pace, Read};
use super::sift::{Sifted, Sifter};
use crate::error::Result;
use crate::filter::Filter;

const FIRST_POSITIONS: u64 = 256;
const NARROW_POSITIONS: u64 = 100_000;
const WIDEST_POSITIONS: u64 = 4_000_000;
/// After a read that took less, the next may be wide.
const QUICK: Duration = Duration::from_millis(25);
/// A wide read is given up after this.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Window {
    pub positions: u64,
    pace: Pace,
    /// Absent for the read of a large batch.
    sifter: Option<Sifter>,
}

impl Default for Window {
    fn default() -> Self {
        Self { positions: FIRST_POSITIONS, pace: Pace::default(), sifter: Some(Sifter::default()) }
    }
}

impl Window {
    /// The near end of the positions above `after`, up to and with `last`.
    pub fn of(&self, (after, last): (u64, u64), order: Order) -> (u64, u64) {
        match order {
            Order::Ascending => (after, last.min(after + self.positions)),
            Order::Descending => (after.max(last.saturating_sub(self.positions)), last),
        }
    }

    /// Makes the next read end with the batch that crosses this size.
    pub fn read_at_most(&mut self, bytes: usize) {
        self.pace.bytes = bytes;
    }

    /// The same positions, of which only the first batch is read, however large.
    pub fn for_large_batch(self) -> Self {
        Self { pace: Pace::LARGE, sifter: None, ..self }
    }

    /// After a window that was read whole. It stays narrow.
    pub fn widen(&mut self) {
        self.positions = NARROW_POSITIONS.min(self.positions * 4);
    }

    /// Sifts the near end of a range that [`of`](Self::of) gave, if that is of use.
    pub(super) async fn sift(
        &mut self,
        source: impl PgExecutor<'_>,
        filter: &Filter,
        range: (u64, u64),
        order: Order,
    ) -> Result<Option<Sifted>> {
        match &mut self.sifter {
            Some(sifter) if self.positions <= NARROW_POSITIONS => {
                sifter.sift(source, filter, range, order, self.pace.bytes).await
            }
            _ => Ok(None),
        }
    }

    /// Reads a range that [`of`](Self::of) gave, or what was sifted of it, and gives the range that the read is about.
    /// Returns `None` if it held too many rows. The next call then uses a smaller window.
    pub(super) async fn read(
        &mut self,
        source: impl PgExecutor<'_>,
        filter: &Filter,
        (after, last): (u64, u64),
        sifted: Option<Sifted>,
        order: Order,
    ) -> Result<Option<(Read, (u64, u64))>> {
        if let Some(sifted) = sifted {
            return self.read_sifted(source, filter, (after, last), sifted, order).await.map(Some);
        }
        let (started, pace) = (Instant::now(), &mut self.pace);
        let read = if self.positions <= NARROW_POSITIONS {
            scan::read(source, filter, after, last, order, pace).await?
        } else {
            let read = timeout(PATIENCE, scan::read_sparse(source, filter, after, last, order, *pace)).await;
            match read.ok().transpose()? {
                Some(read) if read.complete => read,
                crowded => {
                    let nearest = crowded.and_then(|read| Some(read.batches.first()?.position));
                    // Rows are found in about the order of their positions, so going back, the first is far off.
                    let before = nearest.map_or(0, |nearest| match order {
                        Order::Ascending => nearest - after - 1,
                        Order::Descending => (last - nearest) / 2,
                    });
                    self.positions = before.max(NARROW_POSITIONS);
                    return Ok(None);
                }
            }
        };
        self.adapt(read.complete, started.elapsed());
        Ok(Some((read, (after, last))))
    }

    async fn read_sifted(
        &mut self,
        source: impl PgExecutor<'_>,
        filter: &Filter,
        whole: (u64, u64),
        sifted: Sifted,
        order: Order,
    ) -> Result<(Read, (u64, u64))> {
        let read = scan::read_sifted(source, filter, &sifted, order, self.pace).await?;
        self.adapt(read.complete && sifted.range == whole, sifted.took);
        // A large batch is read from the very end of a range, so what lies before it must first be passed over.
        let nearest = sifted.positions.first().filter(|_| read.is_before_large());
        let (after, last) = sifted.range;
        let before = nearest.map(|nearest| match order {
            Order::Ascending => (after, nearest.cast_unsigned() - 1),
            Order::Descending => (nearest.cast_unsigned(), last),
        });
        Ok(match before.filter(|(after, last)| after < last) {
            Some(before) => (Read { complete: true, ..read }, before),
            None => (read, sifted.range),
        })
    }

    fn adapt(&mut self, was_read_whole: bool, took: Duration) {
        match was_read_whole {
            true if took < QUICK => self.positions = WIDEST_POSITIONS.min(self.positions * 4),
            true if self.positions < NARROW_POSITIONS => self.widen(),
            _ => {}
        }
    }
}
