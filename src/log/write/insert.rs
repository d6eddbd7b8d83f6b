//! Sends batches to the log's table, one array a column.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_postgres::types::Type;

use super::plan::PlacedBatch;
use super::request::ReadyEvent;
use super::session::Parameter;
use super::transaction::AppendTxn;
use crate::event::limits::MIB;

/// The rows of one statement, unless it is a single one. Both ends hold several copies of a statement,
/// and the driver keeps the room for them.
pub const SLICE_BYTES: usize = MIB;

/// An event, after its batch and its place in that.
pub type Row<'a> = (&'a PlacedBatch<'a>, i32, &'a ReadyEvent);

pub fn slices<'a>(batches: &'a [PlacedBatch<'a>]) -> Vec<Vec<Row<'a>>> {
    let (mut slices, mut bytes) = (Vec::<Vec<Row>>::new(), 0);
    for batch in batches {
        for (ord, event) in (0..).zip(&batch.frame.events) {
            bytes += event.size();
            match slices.last_mut() {
                Some(slice) if bytes <= SLICE_BYTES => slice.push((batch, ord, event)),
                _ => {
                    slices.push(vec![(batch, ord, event)]);
                    bytes = event.size();
                }
            }
        }
    }
    slices
}

impl AppendTxn<'_> {
    /// Each slice is encoded while Postgres works on the one before.
    pub(super) async fn insert_slices(&self, slices: &[Vec<Row<'_>>]) -> Result<(), tokio_postgres::Error> {
        let inserts = Vec::from_iter(slices.iter().map(|rows| self.insert_rows(rows)));
        stream::iter(inserts).buffered(2).try_for_each(|_| std::future::ready(Ok(()))).await
    }

    /// Gives how many were inserted, which is none if the head was wrongly assumed.
    pub(super) async fn insert_rows(&self, rows: &[Row<'_>]) -> Result<u64, tokio_postgres::Error> {
        let parameters: [Parameter; _] = [
            (&column(rows, |(batch, ..)| batch.header.position.cast_signed()), Type::INT8_ARRAY),
            (&column(rows, |(batch, ..)| batch.header.index.cast_signed()), Type::INT8_ARRAY),
            (&column(rows, |(batch, ..)| batch.header.time), Type::TIMESTAMPTZ_ARRAY),
            (&column(rows, |(batch, ..)| batch.header.recorded_at), Type::TIMESTAMPTZ_ARRAY),
            (&column(rows, |(_, ord, _)| ord), Type::INT4_ARRAY),
            (&column(rows, |(batch, ..)| batch.header.epoch.cast_signed()), Type::INT4_ARRAY),
            (&column(rows, |(batch, ..)| batch.header.system), Type::BOOL_ARRAY),
            (&column(rows, |(batch, ..)| batch.header.source), Type::TEXT_ARRAY),
            (&column(rows, |(batch, ..)| batch.header.actor), Type::TEXT_ARRAY),
            (&column(rows, |(batch, ..)| batch.header.prev_hash.as_bytes()), Type::BYTEA_ARRAY),
            (&column(rows, |(batch, ..)| batch.hash.as_bytes()), Type::BYTEA_ARRAY),
            (&column(rows, |(batch, ord, _)| (*ord == 0).then(|| batch.frame.digest.as_bytes())), Type::BYTEA_ARRAY),
            (&column(rows, |(.., ready)| &ready.event.topic), Type::TEXT_ARRAY),
            (&column(rows, |(.., ready)| &ready.event.kind), Type::TEXT_ARRAY),
            (&column(rows, |(.., ready)| &ready.event.key), Type::TEXT_ARRAY),
            (&column(rows, |(.., ready)| &ready.event.namespace), Type::TEXT_ARRAY),
            (&column(rows, |(.., ready)| &ready.filter_keys), Type::TEXT_ARRAY),
            (&column(rows, |(.., ready)| ready.event.stored_payload()), Type::TEXT_ARRAY),
            (&column(rows, |(.., ready)| &ready.clean), Type::TEXT_ARRAY),
            (&self.assumed, Type::BOOL),
            (&self.head.cursor.position.cast_signed(), Type::INT8),
            (&(self.head.cursor.position > 0).then(|| self.head.cursor.hash.as_bytes()), Type::BYTEA),
        ];
        self.session.insert(&parameters).await
    }
}

pub fn column<'a, R, T>(rows: &'a [R], value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}
