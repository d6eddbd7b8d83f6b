//! `annals export`.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};

use super::read::Filters;
use super::{Connection, count, stop_on_signal};
use crate::Batches;
use crate::archive::export::{Export, Format};

const BUFFER_BYTES: usize = 256 * 1024;

#[derive(Args)]
pub struct Options {
    /// [default: by the ending of --output, or else ndjson]
    #[arg(long)]
    format: Option<Format>,
    /// A file, which appears only once it is whole [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Options { format, output, filters, connection }: Options) -> Result<()> {
    let (query, output) = (filters.query()?, output.filter(|path| path != Path::new("-")));
    let ending = output.as_deref().and_then(|path| path.extension()?.to_str());
    if matches!(ending, Some("gz" | "zst")) {
        bail!("--output: is not compressed: pipe the export into gzip or zstd, or choose Parquet");
    }
    let format = format.or_else(|| Format::from_str(ending?, true).ok()).unwrap_or(Format::Ndjson);
    if format == Format::Parquet && output.is_none() && io::stdout().is_terminal() {
        bail!("Parquet is not text: give --output, or redirect standard output");
    }
    let (client, _) = connection.open().await?;
    let batches = client.replay(query);
    match output {
        None => write(batches, format, io::stdout(), !io::stdout().is_terminal()).await.map(drop),
        Some(path) => {
            let events = write_file(batches, format, &path).await.with_context(|| path.display().to_string())?;
            Ok(writeln!(io::stderr(), "{}: wrote {}", path.display(), count(events, "event"))?)
        }
    }
}

async fn write_file(batches: Batches, format: Format, path: &Path) -> Result<u64> {
    // A device or a pipe is written to, not replaced.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return write(batches, format, File::create(path)?, true).await;
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let unfinished = path.with_added_extension(format!("{}.part", std::process::id()));
    let (file, stop) = (File::create_new(&unfinished)?, stop_on_signal()?);
    let finish = async {
        if let Ok(replaced) = path.metadata() {
            file.set_permissions(replaced.permissions())?;
        }
        let events = stop.run_until_cancelled(write(batches, format, &file, true)).await.context("interrupted")??;
        file.sync_all()?;
        fs::rename(&unfinished, &path)?;
        Ok(events)
    };
    finish.await.inspect_err(|_| _ = fs::remove_file(&unfinished))
}

/// Gives the number of events.
async fn write(mut batches: Batches, format: Format, out: impl Write + Send, with_progress: bool) -> Result<u64> {
    let bar = if with_progress { ProgressBar::no_length() } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{spinner} {human_pos} events")?);
    let mut export = Export::new(format, BufWriter::with_capacity(BUFFER_BYTES, out))?;
    while let Some(batch) = batches.try_next().await? {
        bar.inc(batch.events.len() as u64);
        export.write(batch)?;
    }
    export.finish()?;
    bar.finish_and_clear();
    Ok(bar.position())
}
