//! `annals snapshot`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use futures_util::TryStreamExt;
use indicatif::{HumanBytes, HumanCount, ProgressBar};
use tempfile::NamedTempFile;
use tokio::task::block_in_place;
use tokio_util::io::ReaderStream;

use super::Direct;
use super::bucket::Bucket;
use crate::api::snapshot::{Manifest, Outcome, Restored};
use crate::archive::snapshot::{self, Contents, Overwrite};
use crate::cli::{Connection, progress_bar, stop_on_signal};
use crate::event::limits::MIB;
use crate::event::text::harmless;
use crate::event::time;
use crate::server::{families, projections};
use crate::views::Projections;
use crate::{Error, ErrorKind};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Write the log and all state to a file, which appears only once it is whole
    Save {
        file: PathBuf,
        #[command(flatten)]
        direct: Direct,
    },
    /// Check all of a snapshot, and say what it holds; needs no server
    Inspect {
        /// A file, or a URL such as s3://bucket/prefix
        file: PathBuf,
        #[command(flatten)]
        bucket: Bucket,
    },
    /// Fill a fresh log from a snapshot, or roll the state of its own log back
    Restore {
        /// A file, or a URL such as s3://bucket/prefix, which means the newest snapshot there
        file: PathBuf,
        /// Erase whatever history the log has; it needs --database-url or --data-dir
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        direct: Direct,
        #[command(flatten)]
        bucket: Bucket,
    },
}

pub async fn run(Options { command, connection }: Options) -> Result<()> {
    let (path, work) = match &command {
        Command::Save { file, direct } => {
            (file, stop_on_signal()?.run_until_cancelled(save(&connection, direct, file)).await)
        }
        Command::Inspect { file, bucket } => (file, Some(inspect(file, bucket).await)),
        Command::Restore { file, replace, direct, bucket } => {
            (file, stop_on_signal()?.run_until_cancelled(restore(&connection, direct, file, bucket, *replace)).await)
        }
    };
    let report = work.context("interrupted").flatten().with_context(|| path.display().to_string())?;
    Ok(writeln!(io::stdout(), "{report}")?)
}

fn built_in_projections() -> Projections {
    projections::built_in(&families::built_in())
}

fn show(bar: &ProgressBar) -> impl Fn(u64, u64) + Sync {
    |done, all| {
        bar.set_length(all);
        bar.set_position(done);
    }
}

async fn save(connection: &Connection, direct: &Direct, path: &Path) -> Result<String> {
    ensure!(path.metadata().ok().is_none_or(|metadata| metadata.is_file()), "is not a plain file");
    direct.require_log()?;
    // Only its owner can read it.
    let mut file = NamedTempFile::new_in(path.with_file_name("."))?;
    match direct.open().await? {
        Some(opened) => {
            let saved =
                snapshot::save(&opened.log, &built_in_projections(), file.as_file(), &show(&progress_bar("saving")?))
                    .await;
            opened.log.close().await;
            saved?;
        }
        None => {
            let bar = progress_bar("waiting for the server")?;
            bar.tick();
            let mut response = connection.client()?.take_snapshot().await.map_err(explain_refusal)?;
            bar.set_message("downloading");
            bar.set_length(response.content_length().unwrap_or(0));
            while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
                file.write_all(&chunk)?;
                bar.inc(chunk.len() as u64);
            }
        }
    }
    let Contents { manifest, .. } = check(file.as_file())?;
    file.as_file().sync_all()?;
    let size = HumanBytes(file.persist(path)?.metadata()?.len());
    Ok(format!("{}: saved the log up to position {}, in {size}", path.display(), manifest.position))
}

/// After a file's name, "Permission denied" alone would seem to be the file system's answer.
fn explain_refusal(error: Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Forbidden => anyhow::Error::from(error).context("the server refused"),
        _ => error.into(),
    }
}

fn check(file: &File) -> Result<Contents> {
    let bar = progress_bar("checking")?;
    Ok(block_in_place(|| snapshot::inspect(file, &show(&bar)))?)
}

async fn open(path: &Path, bucket: &Bucket) -> Result<File> {
    if let Some(file) = bucket.download(path, &show(&progress_bar("downloading")?)).await? {
        return Ok(file);
    }
    ensure!(path.metadata()?.is_file(), "is not a plain file");
    Ok(File::open(path)?)
}

async fn inspect(path: &Path, bucket: &Bucket) -> Result<String> {
    let Contents { manifest, sources, events, objects, .. } = check(&open(path, bucket).await?)?;
    let Manifest { log_id, position, hash, floor, horizon, created_at, created_by, key_fingerprint, .. } = manifest;
    let archived = horizon.map(|it| format!("; {} to {floor} are in its archive", it + 1)).unwrap_or_default();
    let rows = [
        ("Log", log_id.to_string()),
        ("Taken", format!("{}, by annals {created_by}", time::seconds(created_at))),
        ("Positions", format!("{} to {position}{archived}", floor + 1)),
        ("Hash", hash.to_string()),
        ("Events", HumanCount(events).to_string()),
        ("Sources", sources.join(", ")),
        ("Objects", objects.len().to_string()),
        ("Master key", key_fingerprint.map_or_else(|| "none".to_owned(), |hex| hex.chars().take(8).collect())),
    ];
    Ok(rows.map(|(name, value)| format!("{name:12}{}", harmless(&value))).join("\n"))
}

async fn restore(
    connection: &Connection,
    direct: &Direct,
    path: &Path,
    bucket: &Bucket,
    replace: bool,
) -> Result<String> {
    ensure!(!replace || direct.is_given(), "--replace needs access to the database: give --database-url or --data-dir");
    let (file, bar) = (open(path, bucket).await?, progress_bar("restoring")?);
    // The wrong file should not have a database made for it.
    if direct.is_given() {
        block_in_place(|| snapshot::check_digest(&file))?;
    }
    let Restored { outcome, snapshot: Manifest { position, key_fingerprint, .. } } = match direct.open().await? {
        Some(opened) => {
            let overwrite = if replace { Overwrite::EraseHistory } else { Overwrite::OnlyIfFresh };
            let restored =
                snapshot::restore(&opened.log, &built_in_projections(), &file, "", overwrite, &show(&bar)).await;
            opened.log.close().await;
            restored?
        }
        None => {
            bar.set_length(file.metadata()?.len());
            let (sent, chunks) = (bar.clone(), ReaderStream::with_capacity(tokio::fs::File::from_std(file), MIB / 4));
            let body = reqwest::Body::wrap_stream(chunks.inspect_ok(move |chunk| sent.inc(chunk.len() as u64)));
            connection.client()?.restore_snapshot(body).await.map_err(explain_refusal)?
        }
    };
    let key = key_fingerprint.map(|hex| {
        format!(". Give its servers its master key, {}", harmless(&hex.chars().take(8).collect::<String>()))
    });
    Ok(match outcome {
        Outcome::RolledBack => format!(
            "rolled the resources, the configuration and the ACLs, but for tokens, back to position {position}; all history is kept"
        ),
        Outcome::Replaced => format!(
            "restored the log up to position {position}{}. If it has tokens, only those are valid now",
            key.unwrap_or_default()
        ),
    })
}
