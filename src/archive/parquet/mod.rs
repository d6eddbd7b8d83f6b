//! Parquet with one row an event.

mod read;
mod write;

pub use self::read::{Footer, Piece};
pub use self::write::{Layout, Parquet};
use crate::error::{Error, Result};

/// `FILTER_KEYS` stands for `required` or `optional`.
const SCHEMA: &str = "message event {
    required int64 position;
    required int32 ord;
    required binary source (STRING);
    required int32 epoch;
    required int64 index;
    required int64 time (TIMESTAMP(MICROS, true));
    required int64 recorded_at (TIMESTAMP(MICROS, true));
    required boolean system;
    required binary actor (STRING);
    required binary topic (STRING);
    required binary type (STRING);
    required binary key (STRING);
    required binary namespace (STRING);
    FILTER_KEYS group filter_keys (LIST) { repeated group list { required binary element (STRING); } }
    required binary payload (JSON);
    required binary hash (STRING);
}";

/// The columns that have Bloom filters in an archive.
const TOPIC: &str = "topic";
const TYPE: &str = "type";
const KEY: &str = "key";
const FILTER_KEY: &str = "filter_keys.list.element";

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("the file is damaged: {cause}"))
}

/// Decodes off the runtime. A damaged file can make the library panic.
pub async fn decode<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| damaged("it cannot be decoded"))?
}
