//! The log in files.

pub mod erasure;
mod expiry;
pub mod export;
pub mod location;
pub mod meter;
mod parquet;
pub mod presence;
pub mod profile;
pub mod reader;
pub mod retention;
pub mod segment;
pub mod snapshot;
pub mod verify;

use std::fs::File;
use std::path::Path;

use crate::error::{Error, Result};

/// Is told how much of how much is done.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// A file without a name, so that nothing is left however the work ends.
pub fn scratch(directory: &Path) -> Result<File> {
    tempfile::tempfile_in(directory)
        .map_err(|error| Error::internal(format!("cannot hold a file in {}: {error}", directory.display())))
}

/// For the errors of such a file.
pub fn scratch_error(error: std::io::Error) -> Error {
    Error::internal(format!("cannot use a temporary file: {error}"))
}
