//! Recomputes the chain from files, with no server and no database. Snapshots have their own reader.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};

use serde::de::IgnoredAny;
use tokio::task::block_in_place;

use super::location::Location;
use super::meter::Meter;
use super::parquet::damaged;
use super::segment::{Reader, is_archived, manifest_of, wrong_size};
use crate::error::{Error, Result};
use crate::event::batch::Batch;
use crate::event::chain::{self, Chain};
use crate::event::decode::decode;
use crate::event::limits::{FRAME_TEXT_BYTES, MIB};
use crate::log::segment::{Group, Segment};

const MANIFEST_BYTES: u64 = 64 * MIB as u64;

/// Is told the last position that is good.
pub type Reached<'a> = &'a (dyn Fn(u64) + Sync);

/// Frames a line, as an export or a stream has them. It blocks.
pub fn frames(input: impl Read + Send, chain: &mut Chain, reached: Reached<'_>) -> Result<()> {
    let unreadable = |error| Error::invalid(format!("cannot read: {error}"));
    let (mut input, mut line) = (BufReader::with_capacity(MIB, decode(input).map_err(unreadable)?), Vec::new());
    let before = chain.events();
    for number in 1.. {
        line.clear();
        if input.by_ref().take(FRAME_TEXT_BYTES as u64).read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
            break;
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        match serde_json::from_slice::<Batch>(text) {
            Ok(batch) => chain.add_exported(&batch).map_err(|error| error.at_line(number))?,
            Err(_) if text.is_empty() || is_heartbeat(text) => {}
            Err(_) if chain.events() == before => {
                let formats = "an export as NDJSON, a snapshot or an archive: CSV and Parquet exports lack parts";
                return Err(Error::invalid(format!("is no frame with its hashes. Give {formats}")).at_line(number));
            }
            Err(error) => {
                let cause = if error.is_eof() { "its frame is cut short" } else { "its line is no frame" };
                return Err(chain::broken(chain.last().position + 1, cause).at_line(number));
            }
        }
        reached(chain.last().position);
    }
    if chain.events() == before { Err(Error::invalid("holds no frame")) } else { Ok(()) }
}

/// With any other key, a reader of the file could take it for a frame.
fn is_heartbeat(text: &[u8]) -> bool {
    let is_own = |key: &String| ["Position", "Hash", "End", "Error"].contains(&key.as_str());
    serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(text).is_ok_and(|fields| fields.keys().all(is_own))
}

/// One archived file, or all those in a folder at any depth.
pub async fn archive(location: &Location, path: &str, chain: &mut Chain, reached: Reached<'_>) -> Result<()> {
    // A file that has gone must show by its manifest, even if it was the last.
    let found = location.find(path).await?.into_iter().filter(|path| is_archived(path));
    let manifests: BTreeSet<_> = found.map(|it| manifest_of(it.trim_end_matches(".json"))).collect();
    let folders: BTreeSet<_> = manifests.iter().filter_map(|it| Some(it.rsplit_once('/')?.0)).collect();
    if manifests.is_empty() {
        return Err(Error::invalid("holds no file of an archive, whose names are FIRST-LAST-HASH.parquet"));
    } else if folders.len() > 1 {
        return Err(Error::invalid(format!("holds several archives: name one of {folders:?}")));
    }
    for manifest in &manifests {
        let path = format!("{}.parquet", manifest.trim_end_matches(".json"));
        let segment = read_manifest(location, manifest).await.map_err(|error| error.about(manifest))?;
        file(location, &path, &segment, chain, reached).await.map_err(|error| error.about(&path))?;
    }
    Ok(())
}

async fn read_manifest(location: &Location, path: &str) -> Result<Segment> {
    Segment::parse(&location.read(path, 0..location.entry(path).await?.bytes.min(MANIFEST_BYTES)).await?)
}

async fn file(
    location: &Location,
    path: &str,
    segment: &Segment,
    chain: &mut Chain,
    reached: Reached<'_>,
) -> Result<()> {
    let meter = Meter::default();
    let mut last = segment.after;
    let mut groups = Vec::new();
    let events_before = chain.events();
    let unreadable = |last: u64, error: Error| {
        if error.is_retryable() { error } else { error.about(format_args!("after position {last}")) }
    };
    let opened = async {
        match location.entry(path).await?.bytes {
            bytes if bytes == segment.bytes => Reader::open(location, path, bytes, &meter).await,
            bytes => Err(wrong_size(bytes, segment)),
        }
    };
    let mut reader = opened.await.map_err(|error| unreadable(last.position, error))?;
    while let Some((batches, extent)) = reader.next(last).await.map_err(|error| unreadable(last.position, error))? {
        block_in_place(|| batches.iter().try_for_each(|batch| chain.add(batch)))?;
        last = chain.last();
        groups.extend(Group::of(&batches, extent));
        reached(last.position);
    }
    if last.position < segment.last().position {
        return Err(chain::broken(last.position + 1, "it is missing"));
    }
    let is_described =
        groups == segment.groups && reader.tail == segment.tail && chain.events() - events_before == segment.events;
    if is_described { Ok(()) } else { Err(damaged("it is not what its manifest describes")) }
}
