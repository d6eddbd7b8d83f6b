//! Which files an import reads.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::archive::segment::is_archived;

/// Checks every name first: a misspelt one should not show only after the files before it.
///
/// A folder of an archive stands for its files, in the order of the log. Their manifests hold no events.
pub fn list(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path != Path::new("-") && path.metadata().with_context(|| path.display().to_string())?.is_dir() {
            let archived = archived_in(path).with_context(|| path.display().to_string())?;
            ensure!(!archived.is_empty(), "{}: is a directory: name the files in it", path.display());
            files.extend(archived);
        } else if !is_in_archive(path, "json") {
            files.push(path.clone());
        }
    }
    ensure!(!files.is_empty(), "an archive's .json files are only manifests: name its .parquet files, or their folder");
    Ok(files)
}

fn archived_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|path| is_in_archive(path, "parquet"));
    files.sort();
    Ok(files)
}

fn is_in_archive(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension) && path.to_str().is_some_and(is_archived)
}
