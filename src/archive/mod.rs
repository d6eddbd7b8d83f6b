//! The log in files.

pub mod export;
mod parquet;
pub mod snapshot;
