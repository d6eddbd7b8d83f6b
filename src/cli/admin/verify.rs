//! `annals verify` and `annals checkpoint`.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures_util::TryStreamExt;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Deserialize;
use tokio::task::block_in_place;

use super::bucket::Bucket;
use crate::archive::location::Location;
use crate::archive::profile::{Place, Store};
use crate::archive::snapshot;
use crate::archive::verify::{self, Reached};
use crate::cli::{Connection, count};
use crate::event::chain::{self, Chain, Explained};
use crate::event::checkpoint::Checkpoint;
use crate::event::limits::MIB;
use crate::event::text::harmless;
use crate::event::{decode, notices, time};
use crate::{Batch, Client, ErrorKind, Query};

/// Room for a year of one an hour, many times over.
const CHECKPOINTS_BYTES: usize = 64 * MIB;

#[derive(Args)]
pub struct Verify {
    /// Exports, snapshots or an archive's folder, as paths or URLs, oldest first [default: the server's log]
    files: Vec<PathBuf>,
    /// What `annals checkpoint` has printed, once or many times (repeatable)
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Accept only checkpoints with this PublicKey (repeatable)
    #[arg(long, value_name = "HEX", requires = "checkpoint")]
    public_key: Vec<String>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    bucket: Bucket,
}

#[derive(Args)]
pub struct Sign {
    #[command(flatten)]
    connection: Connection,
}

pub async fn checkpoint(Sign { connection }: Sign) -> Result<()> {
    let checkpoint = connection.open().await?.0.sign_checkpoint().await?;
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&checkpoint)?)?)
}

pub async fn verify(Verify { files, checkpoint, public_key, connection, bucket }: Verify) -> Result<()> {
    let mut given = Vec::new();
    for path in &checkpoint {
        given.extend(read_checkpoints(path, &public_key).with_context(|| path.display().to_string())?);
    }
    let style = ProgressStyle::with_template("{spinner} good up to position {human_pos}")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let (mut chain, reached) = (Chain::through(given.clone()), |position| bar.set_position(position));
    for path in &files {
        read_file(path, &bucket, &mut chain, &reached).await.with_context(|| path.display().to_string())?;
    }
    if files.is_empty() {
        chain = read_server(&connection.open().await?.0, &given, &reached).await?;
    }
    chain.finish()?;
    bar.finish_and_clear();
    report(&chain, &given)
}

fn read_checkpoints(path: &Path, keys: &[String]) -> Result<Vec<Checkpoint>> {
    let text = decode::read_text_within(CHECKPOINTS_BYTES, File::open(path)?)?;
    let checkpoints = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Checkpoint>, _>>();
    // serde's message could quote a key, if this is the wrong file.
    let checkpoints =
        checkpoints.map_err(|error| anyhow::anyhow!("line {}: is not what annals checkpoint prints", error.line()))?;
    ensure!(!checkpoints.is_empty(), "holds no checkpoint");
    for it @ Checkpoint { position, public_key, .. } in &checkpoints {
        ensure!(it.is_signed(), "the checkpoint of position {position} is not as it was signed");
        let is_trusted = keys.is_empty() || keys.iter().any(|key| key.eq_ignore_ascii_case(public_key));
        ensure!(is_trusted, "the checkpoint of position {position} was signed with another key, {public_key}");
    }
    Ok(checkpoints)
}

async fn read_file(path: &Path, bucket: &Bucket, chain: &mut Chain, reached: Reached<'_>) -> Result<()> {
    let (is_folder, ending) = (path.is_dir(), path.extension().and_then(|it| it.to_str()));
    let mut file = match bucket.open(path)? {
        Some((location, inner)) if !matches!(ending, Some("snap" | "ndjson" | "jsonl" | "json" | "gz" | "zst")) => {
            return Ok(verify::archive(&location, inner, chain, reached).await?);
        }
        Some(_) => bucket.download(path, &|_, _| {}).await?.context("is no URL")?,
        None if path == Path::new("-") => return Ok(block_in_place(|| verify::frames(io::stdin(), chain, reached))?),
        None if is_folder || ending == Some("parquet") && path.with_extension("json").exists() => {
            let path = path.canonicalize()?;
            let (root, name) =
                path.parent().zip(path.file_name().and_then(|it| it.to_str())).context("is no archive")?;
            let (bucket, endpoint, prefix, region) = Default::default();
            let location = Location::in_folder(root, &Place { r#type: Store::File, bucket, endpoint, prefix, region })?;
            return Ok(verify::archive(&location, name, chain, reached).await?);
        }
        None => File::open(path)?,
    };
    let mut start = Vec::new();
    (&file).take(64).read_to_end(&mut start)?;
    block_in_place(|| match snapshot::is_marked(&start) {
        true => {
            file.rewind().context("a snapshot must be a plain file")?;
            Ok(snapshot::verify(&file, chain, &|done, _| reached(done))?)
        }
        false => Ok(verify::frames(start.chain(&file), chain, reached)?),
    })
}

async fn read_server(client: &Client, given: &[Checkpoint], reached: Reached<'_>) -> Result<Chain> {
    let stored: Vec<Checkpoint> = match client.get("checkpoints", &[]).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => {
            bail!("only an auditor or a management token sees all of the log")
        }
        stored => stored?,
    };
    let (mut chain, mut batches) = (Chain::through(given.iter().cloned().chain(stored)), client.replay(Query::new()));
    let (mut oldest, mut has_read_on) = (1, false);
    loop {
        match batches.try_next().await {
            Ok(Some(batch)) => {
                chain.add(&batch)?;
                oldest = oldest.max(oldest_after(&batch).unwrap_or(0));
                reached(batch.position);
            }
            // An erasure that began during the replay has its event past the end of that.
            Ok(None) if chain.awaits_erasure() && !std::mem::replace(&mut has_read_on, true) => {
                batches = client.replay(Query::new().after_checked(chain.last().position, chain.last().hash));
            }
            Ok(None) if chain.start().position < oldest => return Ok(chain),
            Ok(None) => Err(chain::broken(oldest, "it is missing, and no prune in the log accounts for that"))?,
            Err(error) if error.kind() == ErrorKind::Replaced => {
                Err(chain::broken(oldest.max(chain.last().position + 1), "it is missing, or was replaced just now"))?;
            }
            Err(error) => Err(error)?,
        }
    }
}

/// If the batch tells of a prune, the oldest position which that left.
fn oldest_after(batch: &Batch) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Pruned {
        oldest: u64,
    }
    let event = batch.events.first().filter(|it| it.topic == notices::RETENTION && it.kind == notices::PRUNED);
    event.filter(|_| batch.system)?.payload.parse().ok().map(|it: Pruned| it.oldest)
}

fn report(chain: &Chain, given: &[Checkpoint]) -> Result<()> {
    let (start, last, mut out) = (chain.start().position, chain.last(), io::stdout());
    let newest = given.iter().max_by_key(|it| it.position);
    if let Some(old) = newest.filter(|it| it.position < start) {
        bail!(
            "the chain holds, but starts at position {}, after the checkpoint's {}: give a newer one, or the older files too",
            start + 1,
            old.position
        );
    }
    if last.position == 0 {
        return Ok(writeln!(out, "The log is empty.")?);
    }
    let (first, events) = (HumanCount(start + 1), count(chain.events(), "event"));
    writeln!(out, "Positions {first} to {} are intact: {events}, ending in {}.", HumanCount(last.position), last.hash)?;
    for Explained { position, time, actor, reason, payloads } in chain.erasures() {
        let by = if actor.is_empty() { String::new() } else { format!(" by the token {}", harmless(actor)) };
        let (payloads, time, reason) = (count(*payloads, "payload"), time::seconds(*time), harmless(reason));
        writeln!(out, "Erased at {time}{by} (position {position}): {payloads}. The reason: {reason}")?;
    }
    Ok(match newest {
        Some(Checkpoint { position, time, public_key, .. }) => writeln!(
            out,
            "Up to position {} they are what was signed at {}, with the key {public_key}.",
            HumanCount(*position),
            time::seconds(*time)
        ),
        None => writeln!(out, "Without --checkpoint, a log that was cut or rewritten with all its hashes can pass."),
    }?)
}
