//! Writes one file of the archive. Its manifest is made from what is read back, so none can describe
//! a file that the store does not have whole.

use std::fs::File;
use std::io::{self, BufWriter};
use std::iter::Enumerate;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::vec::IntoIter;

use futures_util::TryStreamExt;
use regex::Regex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::location::{Entry, Location};
use super::meter::Meter;
use super::parquet::{Footer, Layout, Parquet, Piece, damaged, decode};
use super::{scratch, scratch_error};
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::erasure::Place;
use crate::event::limits::MIB;
use crate::filter::query::{ANY, Query};
use crate::log::Log;
use crate::log::read::stream::Chunk;
use crate::log::segment::{self, Extent, Group, Segment};

/// Holds every log's archive, in a location.
const FOLDER: &str = "archive";
/// A file ends with the read that crosses this, before compression.
const FILE_BYTES: usize = 256 * MIB;

static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\d{20}-\d{20}-[0-9a-f]{16}\.(parquet|json)/*$").expect("a valid pattern"));

/// Whether this is a file of some log's archive, or its manifest.
pub fn is_archived(path: &str) -> bool {
    NAME.is_match(path)
}

pub fn manifest_of(path: &str) -> String {
    format!("{}.json", path.trim_end_matches(".parquet"))
}

/// Finds a listed file in its store, and fails unless it has its full size.
pub async fn require_present(location: &Location, segment: &Segment) -> Result<Entry> {
    match location.entry(&segment.path).await? {
        entry if entry.bytes == segment.bytes => Ok(entry),
        entry => Err(wrong_size(entry.bytes, segment)),
    }
}

pub fn wrong_size(bytes: u64, segment: &Segment) -> Error {
    let fault = if bytes < segment.bytes { "it is cut short" } else { "it is too long" };
    damaged(format_args!("{fault}, with {bytes} bytes where its manifest says {}", segment.bytes))
}

/// The last position in a file's name.
fn last_in_name(path: &str) -> Option<u64> {
    path.rsplit('/').next()?.split('-').nth(1)?.parse().ok()
}

pub struct Writer<'a> {
    pub log: &'a Log,
    pub log_id: uuid::Uuid,
    pub profile: &'a ResourceId,
    pub location: Location,
    pub scratch_dir: &'a Path,
    pub meter: &'a Meter,
}

impl Writer<'_> {
    /// Archives from after this batch, towards `through`. `reached` is told each position that is read.
    pub async fn write(&self, after: Cursor, through: u64, reached: &(dyn Fn(u64) + Sync)) -> Result<Segment> {
        let segment = match self.adopt(after).await? {
            Some(segment) => segment,
            None => {
                let (bytes, last) = self.upload(after, through, reached).await?;
                let path = self.path(after, last);
                self.read_back(&path, bytes, after, last).await.map_err(|error| error.about(path))?
            }
        };
        self.with_manifest(segment).await
    }

    /// Writes a listed file again, without these payloads. It goes by the file and not by the list, so it also takes
    /// one that an earlier attempt has replaced.
    pub async fn rewrite(&self, listed: &Segment, erased: &[Place]) -> Result<Segment> {
        let Segment { path, after, .. } = listed;
        let mut reader = Reader::open(&self.location, path, self.location.entry(path).await?.bytes, self.meter).await?;
        let (encoder, mut last) = (Encoder::start(self.scratch_dir)?, *after);
        while let Some((mut batches, _)) = reader.next(last).await? {
            for batch in &mut batches {
                let is_erased = |ord: &u32| erased.binary_search(&(batch.position, *ord)).is_ok();
                (0..).zip(&mut batch.events).filter(|(ord, _)| is_erased(ord)).for_each(|(_, event)| event.erase());
                last = batch.cursor();
            }
            if !encoder.write(batches).await {
                break;
            }
        }
        // The file may be the only copy, so its successor proves itself under another name first.
        let (file, trial) = (encoder.finish().await?, format!("{path}.new"));
        let bytes = self.location.upload(&trial, &file, self.meter, &|_, _| {}).await?;
        let segment = self.read_back(&trial, bytes, *after, listed.last()).await?;
        self.location.upload(path, &file, self.meter, &|_, _| {}).await?;
        self.location.delete(&[trial]).await?;
        self.with_manifest(Segment { path: path.clone(), ..segment }).await
    }

    pub async fn is_as_listed(&self, listed: &Segment) -> Result<bool> {
        let bytes = self.location.entry(&listed.path).await?.bytes;
        Ok(Reader::open(&self.location, &listed.path, bytes, self.meter).await?.tail == listed.tail)
    }

    async fn with_manifest(&self, segment: Segment) -> Result<Segment> {
        let manifest = serde_json::to_vec(&segment).expect("only string keys");
        self.location.write(&manifest_of(&segment.path), manifest).await?;
        Ok(segment)
    }

    /// Removes what earlier attempts have left beside these files, which the log lists.
    ///
    /// A leader that was deposed in an upload may still finish it, after its successor has written the same
    /// batches to a file of another length. Readers of the folder would get those batches twice.
    pub async fn remove_leftovers(&self, listed: &[Segment]) -> Result<()> {
        self.location.remove_staged_files(&self.folder()).await?;
        let listed = Vec::from_iter(listed.iter().filter(|it| it.profile == *self.profile));
        let Some(archived) = listed.iter().map(|it| it.last().position).max() else { return Ok(()) };
        let starts = Vec::from_iter(listed.iter().map(|it| self.start_of_path(it.after)));
        let twin_of = |path: &str| {
            let twin = listed[starts.iter().position(|start| path.starts_with(start))?];
            (path != twin.path && path != manifest_of(&twin.path)).then_some(twin)
        };
        for file in self.location.list(&self.folder(), |path| twin_of(path).is_some()).await? {
            let Some((twin, last)) = twin_of(&file.path).zip(last_in_name(&file.path)) else { continue };
            if !(twin.after.position + 1..=archived).contains(&last) {
                continue;
            }
            // With another hash it holds another history, of which it may be the only copy.
            let own = self.path(twin.after, self.log.cursor_at(last).await?);
            if file.path == own || file.path == manifest_of(&own) {
                self.require_copies(&listed, twin.after.position, last).await?;
                self.location.delete(&[file.path]).await?;
            }
        }
        Ok(())
    }

    /// Fails unless the listed files that hold the positions above `after` up to `last` are in the store.
    async fn require_copies(&self, listed: &[&Segment], after: u64, last: u64) -> Result<()> {
        for segment in listed.iter().filter(|it| it.last().position > after && it.after.position < last) {
            require_present(&self.location, segment).await?;
        }
        Ok(())
    }

    fn folder(&self) -> String {
        format!("{FOLDER}/{}", self.log_id)
    }

    /// With the hash in the name, a log that was restored and went another way overwrites nothing.
    fn path(&self, after: Cursor, Cursor { position, hash }: Cursor) -> String {
        format!("{}{position:020}-{}.parquet", self.start_of_path(after), &hash.to_string()[..16])
    }

    fn start_of_path(&self, after: Cursor) -> String {
        format!("{}/{:020}-", self.folder(), after.position + 1)
    }

    /// The files that interrupted attempts have written of what follows the listed ones, each with its last batch.
    pub async fn unlisted(&self, after: Cursor) -> Result<Vec<(Entry, Cursor)>> {
        let start = self.start_of_path(after);
        let head = self.log.bounds().await?.head.position;
        let mut found = Vec::new();
        for file in self.location.list(&self.folder(), |path| path.starts_with(&start)).await? {
            let last = last_in_name(&file.path);
            let Some(last) = last.filter(|last| (after.position + 1..=head).contains(last)) else { continue };
            let last = self.log.cursor_at(last).await?;
            if file.path == self.path(after, last) {
                found.push((file, last));
            }
        }
        Ok(found)
    }

    /// Finds the file of an attempt that was interrupted. A second one would double its rows.
    async fn adopt(&self, after: Cursor) -> Result<Option<Segment>> {
        for (file, last) in self.unlisted(after).await? {
            match self.read_back(&file.path, file.bytes, after, last).await {
                Err(error) if error.kind() == ErrorKind::Internal => self.location.delete(&[file.path]).await?,
                result => return result.map(Some),
            };
        }
        Ok(None)
    }

    /// Gives the size of the file, and its last batch.
    async fn upload(&self, after: Cursor, through: u64, reached: &(dyn Fn(u64) + Sync)) -> Result<(u64, Cursor)> {
        let query = Query::new().source(ANY).after_checked(after.position, after.hash);
        let mut tail = self.log.replay(self.log.select(query, None).await?);
        tail.end_at(through);
        let mut chunks = tail.into_stream();
        let encoder = Encoder::start(self.scratch_dir)?;
        let mut bytes = 0;
        let mut last = after;
        while bytes < FILE_BYTES
            && let Some(Chunk { batches, cursor }) = chunks.try_next().await?
        {
            bytes += batches.iter().map(Batch::size).sum::<usize>();
            if !encoder.write(batches).await {
                break;
            }
            last = cursor;
            reached(last.position);
        }
        drop(chunks);
        let file = encoder.finish().await?;
        let bytes = self.location.upload(&self.path(after, last), &file, self.meter, &|_, _| {}).await?;
        Ok((bytes, last))
    }

    /// Reads the file as a replay would, and recomputes the chain from `after` to `last`.
    async fn read_back(&self, path: &str, bytes: u64, after: Cursor, last: Cursor) -> Result<Segment> {
        let mut reader = Reader::open(&self.location, path, bytes, self.meter).await?;
        let mut segment = Segment {
            format: segment::FORMAT,
            log_id: self.log_id,
            profile: self.profile.clone(),
            path: path.to_owned(),
            bytes,
            events: 0,
            after,
            recorded_at: chrono::DateTime::default(),
            groups: Vec::new(),
            tail: reader.tail,
        };
        while let Some((batches, extent)) = reader.next(segment.last()).await? {
            let batches = decode(move || match batches.iter().find(|batch| !batch.is_intact()) {
                Some(bad) => Err(damaged(format_args!("the hash is wrong at position {}", bad.position))),
                None => Ok(batches),
            });
            let batches = batches.await?;
            segment.events += batches.iter().map(|batch| batch.events.len() as u64).sum::<u64>();
            segment.recorded_at = batches.last().map_or(segment.recorded_at, |batch| batch.recorded_at);
            segment.groups.push(Group::of(&batches, extent).ok_or_else(|| damaged("a row group is empty"))?);
        }
        if segment.last() == last { Ok(segment) } else { Err(damaged("it does not end as the log does")) }
    }
}

/// Writes batches to a temporary file.
struct Encoder(mpsc::Sender<Vec<Batch>>, JoinHandle<io::Result<File>>);

impl Encoder {
    fn start(scratch_dir: &Path) -> Result<Self> {
        let file = scratch(scratch_dir)?;
        let (sender, receiver) = mpsc::channel(1);
        Ok(Self(sender, tokio::task::spawn_blocking(move || encode(receiver, &file).map(|()| file))))
    }

    /// Returns false if it has failed, and [`finish`](Self::finish) then says why.
    async fn write(&self, batches: Vec<Batch>) -> bool {
        self.0.send(batches).await.is_ok()
    }

    async fn finish(self) -> Result<File> {
        drop(self.0);
        self.1.await.map_err(io::Error::other).flatten().map_err(scratch_error)
    }
}

/// Writes the batches until their sender is gone. It blocks, and keeps to one thread: each thread has a heap of
/// its own, so a writer that moved between threads would leave its buffers in all of them.
fn encode(mut chunks: mpsc::Receiver<Vec<Batch>>, file: &File) -> io::Result<()> {
    let mut parquet = Parquet::new(BufWriter::new(file), Layout::Archive)?;
    while let Some(batches) = chunks.blocking_recv() {
        batches.into_iter().try_for_each(|batch| parquet.write(batch))?;
    }
    parquet.finish()
}

/// Reads a file by its own footer, a row group at a time.
pub struct Reader<'a> {
    location: &'a Location,
    path: &'a str,
    meter: &'a Meter,
    footer: Arc<Footer>,
    groups: Enumerate<IntoIter<Range<u64>>>,
    pub tail: Extent,
}

impl<'a> Reader<'a> {
    pub async fn open(location: &'a Location, path: &'a str, bytes: u64, meter: &'a Meter) -> Result<Self> {
        meter.update(|reading| reading.down.expected += bytes);
        let ending = async |length: u64| {
            let offset = bytes.checked_sub(length).ok_or_else(|| damaged("it is cut short"))?;
            Ok::<_, Error>(Piece { offset, bytes: location.read(path, offset..bytes).await? })
        };
        let footer = ending(Footer::length(&ending(Footer::END_BYTES).await?.bytes)).await?;
        let groups = decode(|| Footer::read(footer).map(|footer| footer.groups().collect::<Vec<_>>())).await?;
        let piece = ending(bytes.saturating_sub(groups.last().map_or(0, |last| last.end))).await?;
        let tail = measure(&piece, meter);
        let footer = Arc::new(decode(|| Footer::read(piece)).await?);
        Ok(Self { location, path, meter, footer, groups: groups.into_iter().enumerate(), tail })
    }

    /// The next group's batches, which follow `before`.
    pub async fn next(&mut self, before: Cursor) -> Result<Option<(Vec<Batch>, Extent)>> {
        let Some((number, range)) = self.groups.next() else { return Ok(None) };
        let piece = Piece { offset: range.start, bytes: self.location.read(self.path, range).await? };
        let (extent, footer) = (measure(&piece, self.meter), self.footer.clone());
        Ok(Some((decode(move || footer.batches(number, piece, before, None)).await?, extent)))
    }
}

fn measure(piece: &Piece, meter: &Meter) -> Extent {
    meter.update(|reading| reading.down.done += piece.bytes.len() as u64);
    Extent::of(piece.offset, &piece.bytes)
}
