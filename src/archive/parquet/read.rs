//! Reads an archived file from the pieces of it that were downloaded.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use chrono::DateTime;
use parquet::bloom_filter::Sbbf;
use parquet::column::reader::{get_column_reader, get_typed_column_reader};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::{FILTER_KEY, KEY, TOPIC, TYPE, damaged};
use crate::error::Result;
use crate::event::batch::{Batch, Cursor};
use crate::event::{Event, chain};
use crate::filter::Filter;
use crate::filter::query::TopicFilter;
use crate::filter::sieve::Sieve;
use crate::json::payload::Payload;

/// What a decoded value takes beside its text.
const VALUE_OVERHEAD_BYTES: i64 = 32;

/// A sieve that lets through more than one in so many of a group's bytes is not used on it.
const SIFTED_SHARE: usize = 4;

/// Part of a file.
#[derive(Clone)]
pub struct Piece {
    pub offset: u64,
    pub bytes: Bytes,
}

impl Length for Piece {
    fn len(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl ChunkReader for Piece {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let start = start.checked_sub(self.offset).ok_or_else(|| ParquetError::EOF("before the piece".to_owned()))?;
        self.bytes.get_bytes(start, length)
    }
}

pub struct Footer {
    metadata: ParquetMetaData,
    /// An end of the file.
    tail: Piece,
}

impl Footer {
    /// Its own length, and Parquet's mark.
    pub const END_BYTES: u64 = 8;

    /// How many of a file's last bytes are the footer, given the very last.
    pub fn length(end: &[u8]) -> u64 {
        end.first_chunk().map_or(0, |length| u64::from(u32::from_le_bytes(*length))) + Self::END_BYTES
    }

    pub fn read(tail: Piece) -> Result<Self> {
        Ok(Self { metadata: ParquetMetaDataReader::new().parse_and_finish(&tail).map_err(damaged)?, tail })
    }

    /// Where each row group is.
    pub fn groups(&self) -> impl Iterator<Item = Range<u64>> {
        self.metadata.row_groups().iter().map(|group| {
            let chunks = || group.columns().iter().map(ColumnChunkMetaData::byte_range);
            let end = chunks().map(|(start, length)| start + length).max();
            chunks().map(|(start, _)| start).min().unwrap_or(0)..end.unwrap_or(0)
        })
    }

    /// About how much memory the footer takes.
    pub fn size(&self) -> usize {
        self.tail.bytes.len() + self.metadata.memory_size()
    }

    pub fn group_count(&self) -> usize {
        self.metadata.num_row_groups()
    }

    /// About how much memory a row group's batches take. A text that is stored once can be in every row.
    pub fn decoded_bytes(&self, number: usize) -> usize {
        let Some(group) = self.metadata.row_groups().get(number) else { return 0 };
        let plain = |chunk: &ColumnChunkMetaData| {
            let texts = chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size());
            texts.saturating_add(chunk.num_values().saturating_mul(VALUE_OVERHEAD_BYTES))
        };
        group.columns().iter().map(plain).fold(0, i64::saturating_add).try_into().unwrap_or(0)
    }

    /// By each group's Bloom filters, which the tail must hold.
    pub fn may_match(&self, filter: &Filter) -> Result<Vec<bool>> {
        let may_match = |group: &RowGroupMetaData| {
            let bloom = |name| Sbbf::read_from_column_chunk(chunk(group, name)?, &self.tail).map_err(damaged);
            let (topics, types, keys, filter_keys) = (bloom(TOPIC)?, bloom(TYPE)?, bloom(KEY)?, bloom(FILTER_KEY)?);
            let has = |bloom: &Option<Sbbf>, text: &String| bloom.as_ref().is_none_or(|it| it.check(text.as_str()));
            let by_topic = |TopicFilter { topic, key }: &TopicFilter| {
                topic.iter().all(|it| has(&topics, it)) && key.iter().all(|it| has(&keys, it) || has(&filter_keys, it))
            };
            Ok((filter.topics.is_empty() || filter.topics.iter().any(by_topic))
                && (filter.types.is_empty() || filter.types.iter().any(|it| has(&types, it))))
        };
        self.metadata.row_groups().iter().map(may_match).collect()
    }

    /// The batches of a row group, which follow `before`. Each link of the chain is stored once.
    ///
    /// With a sieve, those between the first and the last may be left out, if none of their events can pass it.
    pub fn batches(&self, number: usize, piece: Piece, before: Cursor, sieve: Option<&Sieve>) -> Result<Vec<Batch>> {
        let group = self.metadata.row_groups().get(number).ok_or_else(|| damaged("a row group is missing"))?;
        let group = Group { metadata: group, piece: Arc::new(piece) };
        let (numbers, texts) = (|name| group.column::<Int64Type>(name), |name| group.column::<ByteArrayType>(name));
        let (positions, indexes) = (numbers("position")?, numbers("index")?);
        let (times, recorded) = (numbers("time")?, numbers("recorded_at")?);
        let (epochs, system) = (group.column::<Int32Type>("epoch")?, group.column::<BoolType>("system")?);
        let (sources, actors, hashes, payloads) =
            (texts("source")?, texts("actor")?, texts("hash")?, texts("payload")?);
        let (topics, types, keys, namespaces) = (texts(TOPIC)?, texts(TYPE)?, texts(KEY)?, texts("namespace")?);
        let time = |micros| DateTime::from_timestamp_micros(micros).ok_or_else(|| damaged("a time is out of range"));

        let hash = |row: usize| hashes[row].as_utf8().map_err(damaged)?.parse().map_err(damaged);
        let filter_keys = group.filter_keys()?;
        let sifted = sieve.map(|sieve| sift(sieve, &positions, &keys, &filter_keys, &payloads)).transpose()?.flatten();

        let (mut batches, mut previous) = (Vec::<Batch>::new(), before.position);
        for (row, filter_keys) in filter_keys.into_iter().enumerate() {
            let (position, index) = (positions[row].cast_unsigned(), indexes[row].cast_unsigned());
            if position != previous + 1 && (position != previous || row == 0) {
                return Err(damaged(chain::broken(previous + 1, "it is missing")));
            }
            previous = position;
            if sifted.as_ref().is_some_and(|sifted| !sifted.contains(&positions[row])) {
                continue;
            }
            let event = Event {
                topic: text(&topics[row])?,
                kind: text(&types[row])?,
                key: text(&keys[row])?,
                namespace: text(&namespaces[row])?,
                filter_keys,
                index,
                payload: Payload::default(),
                erased: None,
            };
            let event = event.with_stored_payload(text(&payloads[row])?, Payload::from_stored).map_err(damaged)?;
            match batches.last_mut() {
                Some(batch) if batch.position == position => batch.events.push(event),
                _ => batches.push(Batch {
                    index,
                    events: vec![event],
                    position,
                    source: text(&sources[row])?,
                    epoch: epochs[row].cast_unsigned(),
                    time: time(times[row])?,
                    recorded_at: time(recorded[row])?,
                    system: system[row],
                    actor: text(&actors[row])?,
                    prev_hash: row.checked_sub(1).map_or(Ok(before.hash), hash)?,
                    hash: hash(row)?,
                    partial: false,
                }),
            }
        }
        Ok(batches)
    }
}

/// Takes a group's columns. Returns its first and last position and those that may pass, unless they are many.
fn sift(
    sieve: &Sieve,
    positions: &[i64],
    keys: &[ByteArray],
    filter_keys: &[Option<Vec<String>>],
    payloads: &[ByteArray],
) -> Result<Option<HashSet<i64>>> {
    let mut sifted = HashSet::from_iter(positions.first().into_iter().chain(positions.last()).copied());
    for (row, filter_keys) in filter_keys.iter().enumerate() {
        let keys = std::iter::once(keys[row].as_utf8().map_err(damaged)?);
        let keys = keys.chain(filter_keys.iter().flatten().map(String::as_str));
        if sieve.may_pass(keys, payloads[row].as_utf8().map_err(damaged)?) {
            sifted.insert(positions[row]);
        }
    }
    let rows = || positions.iter().zip(payloads.iter().map(ByteArray::len));
    let sifted_bytes: usize = rows().filter(|(position, _)| sifted.contains(position)).map(|(_, bytes)| bytes).sum();
    Ok((sifted_bytes * SIFTED_SHARE <= rows().map(|(_, bytes)| bytes).sum()).then_some(sifted))
}

struct Group<'a> {
    metadata: &'a RowGroupMetaData,
    piece: Arc<Piece>,
}

#[derive(Default)]
struct Levels {
    defined: Vec<i16>,
    repeats: Vec<i16>,
}

impl Group<'_> {
    /// One value for each row.
    fn column<T: DataType>(&self, name: &str) -> Result<Vec<T::T>> {
        self.read::<T>(name).map(|(values, _)| values)
    }

    fn read<T: DataType>(&self, name: &str) -> Result<(Vec<T::T>, Levels)> {
        let (chunk, rows) = (chunk(self.metadata, name)?, self.metadata.num_rows() as usize);
        let pages = SerializedPageReader::new(self.piece.clone(), chunk, rows, None).map_err(damaged)?;
        let mut reader = get_typed_column_reader::<T>(get_column_reader(chunk.column_descr_ptr(), Box::new(pages)));
        let (mut values, mut levels) = (Vec::new(), Levels::default());
        let read = reader.read_records(rows, Some(&mut levels.defined), Some(&mut levels.repeats), &mut values);
        if read.map_err(damaged)?.0 == rows { Ok((values, levels)) } else { Err(damaged("a column is cut short")) }
    }

    fn filter_keys(&self) -> Result<Vec<Option<Vec<String>>>> {
        let (values, Levels { defined, repeats }) = self.read::<ByteArrayType>(FILTER_KEY)?;
        let (mut values, mut lists) = (values.iter(), Vec::new());
        for (defined, repeats) in defined.into_iter().zip(repeats) {
            if repeats == 0 {
                lists.push((defined > 0).then(Vec::new));
            }
            if let (2, Some(Some(list))) = (defined, lists.last_mut()) {
                list.extend(values.next().map(text).transpose()?);
            }
        }
        Ok(lists)
    }
}

fn chunk<'a>(group: &'a RowGroupMetaData, name: &str) -> Result<&'a ColumnChunkMetaData> {
    let found = group.columns().iter().find(|chunk| chunk.column_path().string() == name);
    found.ok_or_else(|| damaged(format_args!("it has no column {name}")))
}

fn text(bytes: &ByteArray) -> Result<String> {
    bytes.as_utf8().map(str::to_owned).map_err(damaged)
}
