//! The file, which `docs/reference/format.md` specifies: a mark with the version, records as lines of JSON
//! under zstd, and a digest of all that. The two ends are frames that zstd skips.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Take, Write};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::acl;
use crate::api::snapshot::Manifest;
use crate::archive::Progress;
use crate::error::{Error, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::chain::{self, Chain};
use crate::event::limits::{FRAME_TEXT_BYTES, MIB};
use crate::json::payload::Payload;
use crate::log::dump::{CursorRow, EpochRow, KeptRow, ObjectRow, ReceiptRow, SourceRow};
use crate::log::objects::Objects;
use crate::log::read::archived::SEGMENT_KIND;

const MARK: &[u8; 23] = b"\x50\x2a\x4d\x18\x10\0\0\0annals snapshot";
/// The first has nothing of retention or delivery, and is otherwise the same.
const VERSION: u8 = 2;
const TRAILER: &[u8; 8] = b"\x51\x2a\x4d\x18\x20\0\0\0";
const START_BYTES: u64 = MARK.len() as u64 + 1;
const END_BYTES: u64 = TRAILER.len() as u64 + 32;
const COMPRESSION_LEVEL: i32 = 3;

/// They come in this order. The fields of `Source` to `Kept` are the columns of their tables.
#[derive(Serialize, Deserialize)]
pub enum Record {
    Manifest(Manifest),
    Source(SourceRow),
    Epoch(EpochRow),
    Object(ObjectRow),
    Receipt(ReceiptRow),
    Cursor(CursorRow),
    Kept(Box<KeptRow>),
    Projected(ProjectedRow),
    Batch(Batch),
}

/// Only a pruned log has these, since its views cannot be made again from its batches.
#[derive(Serialize, Deserialize)]
pub struct ProjectedRow {
    /// The name of a projection's table.
    pub table: String,
    /// Its keys are the columns.
    #[serde(deserialize_with = "of_any_depth")]
    pub row: Payload,
}

/// A pack is deeper than the deepest payload in it.
fn of_any_depth<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Payload, D::Error> {
    Payload::of_any_depth(<&RawValue>::deserialize(deserializer)?.get()).map_err(serde::de::Error::custom)
}

/// Passes bytes on, and digests them.
struct Digesting<W>(W, Context);

impl<W: Write> Write for Digesting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|length| self.1.update(&bytes[..*length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub struct Writer<'a>(io::BufWriter<zstd::Encoder<'static, Digesting<&'a File>>>);

impl<'a> Writer<'a> {
    pub fn new(file: &'a File) -> Result<Self> {
        let mut out = Digesting(file, Context::new(&SHA256));
        out.write_all(&[&MARK[..], &[VERSION]].concat()).map_err(unwritable)?;
        Ok(Self(io::BufWriter::with_capacity(MIB / 4, zstd::Encoder::new(out, COMPRESSION_LEVEL).map_err(unwritable)?)))
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        serde_json::to_writer(&mut self.0, record)
            .map_err(io::Error::from)
            .and_then(|()| self.0.write_all(b"\n"))
            .map_err(unwritable)
    }

    /// Gives the SHA-256 of the whole file.
    pub fn finish(self) -> Result<Vec<u8>> {
        let mut out = self
            .0
            .into_inner()
            .map_err(|error| error.into_error())
            .and_then(zstd::Encoder::finish)
            .map_err(unwritable)?;
        let digest = out.1.clone().finish();
        out.write_all(&[TRAILER, digest.as_ref()].concat()).map_err(unwritable)?;
        Ok(out.1.finish().as_ref().to_vec())
    }
}

pub fn unwritable(error: io::Error) -> Error {
    Error::internal(format!("cannot write the snapshot: {error}"))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the snapshot is damaged: {cause}"))
}

pub struct Reader<'a> {
    lines: BufReader<zstd::Decoder<'static, BufReader<Take<&'a File>>>>,
    line: Vec<u8>,
}

impl<'a> Reader<'a> {
    /// Reads from the start. Only [`inspect`] tells whether the file is whole.
    pub fn new(mut file: &'a File) -> Result<Self> {
        let length = file.metadata().map_err(damaged)?.len();
        file.seek(io::SeekFrom::Start(START_BYTES)).map_err(damaged)?;
        let records = zstd::Decoder::new(file.take(length.saturating_sub(START_BYTES + END_BYTES))).map_err(damaged)?;
        Ok(Self { lines: BufReader::with_capacity(MIB / 4, records), line: Vec::new() })
    }

    /// The next record, and the length of its line.
    pub fn next(&mut self) -> Result<Option<(Record, usize)>> {
        self.line.clear();
        match self.lines.by_ref().take(FRAME_TEXT_BYTES as u64).read_until(b'\n', &mut self.line).map_err(damaged)? {
            0 => Ok(None),
            // serde's message could quote a secret.
            length => serde_json::from_slice(&self.line)
                .map(|record| Some((record, length)))
                .map_err(|_| damaged("a record is malformed")),
        }
    }
}

/// What a snapshot that is whole holds.
pub struct Contents {
    pub manifest: Manifest,
    pub sources: Vec<String>,
    pub events: u64,
    /// The projections' tables that it has rows of.
    pub tables: BTreeSet<String>,
    /// Without the archived files, which are many and never change.
    pub objects: Objects,
}

/// Checks all of it: the file's digest, every batch's hash, and that they form the chain which the
/// manifest names. It blocks.
pub fn inspect(file: &File, progress: Progress<'_>) -> Result<Contents> {
    check_digest(file)?;
    read_through(file, &mut Chain::default(), progress)
}

/// Like [`inspect`], but it continues a chain, and leaves the digest, which names no position, for last.
pub fn verify(file: &File, chain: &mut Chain, progress: Progress<'_>) -> Result<()> {
    check_version(file)?;
    read_through(file, chain, progress)?;
    check_digest(file)
}

fn read_through(file: &File, chain: &mut Chain, progress: Progress<'_>) -> Result<Contents> {
    let mut reader = Reader::new(file)?;
    let Some((Record::Manifest(manifest), _)) = reader.next()? else { return Err(damaged("it has no manifest")) };
    let mut contents =
        Contents { manifest, sources: Vec::new(), events: 0, tables: BTreeSet::new(), objects: Objects::new() };
    let (floor, end) =
        (contents.manifest.floor, Cursor { position: contents.manifest.position, hash: contents.manifest.hash });
    let (mut last, before) = (Cursor { position: floor, ..Cursor::default() }, chain.last().position);
    if before > 0 && before != floor {
        return Err(Error::invalid(format!("starts after position {floor}, and the files before it end at {before}")));
    }
    while let Some((record, _)) = reader.next()? {
        match record {
            Record::Manifest(_) => return Err(damaged("it has two manifests")),
            Record::Source(source) => contents.sources.push(source.name),
            Record::Epoch(_) | Record::Receipt(_) | Record::Cursor(_) | Record::Kept(_) => {}
            Record::Projected(row) => _ = contents.tables.insert(row.table),
            Record::Object(row) if row.kind == SEGMENT_KIND => {}
            Record::Object(row) => contents.objects.extend([row.into_object().map_err(damaged)?]),
            Record::Batch(batch) => {
                if batch.position.checked_sub(1) != Some(last.position) {
                    return Err(damaged(chain::broken(last.position.saturating_add(1), "it is missing")));
                }
                chain.add(&batch).map_err(damaged)?;
                (last, contents.events) = (batch.cursor(), contents.events + batch.events.len() as u64);
                progress(last.position - floor, end.position.saturating_sub(floor));
            }
        }
    }
    if last != end {
        return Err(damaged(format_args!("it ends at position {}, and should at {}", last.position, end.position)));
    }
    acl::check(&contents.objects).map_err(damaged)?;
    Ok(contents)
}

/// Whether a file that starts so is meant to be a snapshot.
pub fn is_marked(start: &[u8]) -> bool {
    start.starts_with(MARK)
}

fn check_version(mut file: &File) -> Result<()> {
    let mut start = Vec::new();
    file.rewind().and_then(|()| file.take(START_BYTES).read_to_end(&mut start)).map_err(damaged)?;
    match start.strip_prefix(MARK) {
        Some([1..=VERSION]) => Ok(()),
        Some([newer]) => Err(Error::invalid(format!(
            "the snapshot is of format {newer}, and this annals reads up to format {VERSION}"
        ))),
        _ if start.starts_with(&[0x1f, 0x8b]) => {
            Err(Error::invalid("this is gzip, perhaps a snapshot of Nomad's, and no snapshot of annals's"))
        }
        _ => Err(Error::invalid("this is not a snapshot of annals's")),
    }
}

/// It blocks.
pub fn check_digest(mut file: &File) -> Result<()> {
    check_version(file)?;
    let length = file.metadata().map_err(damaged)?.len();
    let (mut digesting, mut end) = (Digesting(io::sink(), Context::new(&SHA256)), Vec::new());
    file.rewind()
        .and_then(|()| io::copy(&mut file.take(length.saturating_sub(END_BYTES)), &mut digesting))
        .map_err(damaged)?;
    file.read_to_end(&mut end).map_err(damaged)?;
    match end.strip_prefix(TRAILER) {
        None => Err(damaged("it is cut short, or has something after its end")),
        Some(digest) if digest != digesting.1.finish().as_ref() => Err(damaged("its digest is wrong")),
        Some(_) => Ok(()),
    }
}
