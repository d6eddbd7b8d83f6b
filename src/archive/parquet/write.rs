//! Writes batches, holding one row group of them.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{BloomFilterPosition, EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnPath;

use super::{FILTER_KEY, KEY, SCHEMA, TOPIC, TYPE};
use crate::event::Event;
use crate::event::batch::Batch;
use crate::event::limits::MIB;

/// A row group ends with the batch that crosses this. In an archive, it is what a reader fetches at once.
const EXPORT_GROUP_BYTES: usize = 32 * MIB;
const ARCHIVE_GROUP_BYTES: usize = 4 * MIB;
const ZSTD_LEVEL: i32 = 9;
/// How often a search for a key fetches a group for nothing.
const FALSE_POSITIVES: f64 = 0.002;
const GROUP_KEYS: u64 = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Export,
    /// Smaller, searchable, and exact: filter keys that are null stay so.
    Archive,
}

pub struct Parquet<W: Write + Send> {
    file: SerializedFileWriter<W>,
    layout: Layout,
    batches: Vec<Batch>,
    bytes: usize,
}

impl<W: Write + Send> Parquet<W> {
    pub fn new(out: W, layout: Layout) -> io::Result<Self> {
        let properties = WriterProperties::builder()
            .set_created_by(concat!("annals version ", env!("CARGO_PKG_VERSION")).to_owned())
            // Those of each page would stay in memory until the end.
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_column_statistics_enabled("payload".into(), EnabledStatistics::None)
            .set_column_dictionary_enabled("payload".into(), false);
        let (properties, filter_keys) = match layout {
            Layout::Export => (properties.set_compression(Compression::SNAPPY), "required"),
            Layout::Archive => (for_archive(properties).map_err(cause)?, "optional"),
        };
        let schema = parse_message_type(&SCHEMA.replace("FILTER_KEYS", filter_keys)).map_err(cause)?;
        let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build())).map_err(cause)?;
        Ok(Self { file, layout, batches: Vec::new(), bytes: 0 })
    }

    pub fn write(&mut self, batch: Batch) -> io::Result<()> {
        self.bytes += batch.size();
        self.batches.push(batch);
        let most = if self.layout == Layout::Export { EXPORT_GROUP_BYTES } else { ARCHIVE_GROUP_BYTES };
        if self.bytes >= most { self.write_group().map_err(cause) } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if !self.batches.is_empty() {
            self.write_group().map_err(cause)?;
        }
        self.file.into_inner().map_err(cause)?.flush()
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let batches = std::mem::take(&mut self.batches);
        self.bytes = 0;
        let rows = batches
            .iter()
            .flat_map(|batch| (0..).zip(&batch.events).map(move |(ord, event)| Row { batch, ord, event }));
        let mut group = Group { writer: self.file.next_row_group()?, rows: rows.collect() };
        group.column::<Int64Type>(|row| row.batch.position.cast_signed())?;
        group.column::<Int32Type>(|row| row.ord)?;
        group.text(|row| &row.batch.source)?;
        group.column::<Int32Type>(|row| row.batch.epoch.cast_signed())?;
        group.column::<Int64Type>(|row| row.batch.index.cast_signed())?;
        group.column::<Int64Type>(|row| row.batch.time.timestamp_micros())?;
        group.column::<Int64Type>(|row| row.batch.recorded_at.timestamp_micros())?;
        group.column::<BoolType>(|row| row.batch.system)?;
        group.text(|row| &row.batch.actor)?;
        group.text(|row| &row.event.topic)?;
        group.text(|row| &row.event.kind)?;
        group.text(|row| &row.event.key)?;
        group.text(|row| &row.event.namespace)?;
        group.filter_keys(self.layout)?;
        group.column::<ByteArrayType>(|row| (&*row.event.stored_payload()).into())?;
        group.column::<ByteArrayType>(|row| row.batch.hash.to_string().as_str().into())?;
        group.writer.close().map(drop)
    }
}

fn for_archive(properties: WriterPropertiesBuilder) -> Result<WriterPropertiesBuilder, ParquetError> {
    let mut properties = properties
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        // Each page is compressed by itself, and a payload is much like those before it.
        .set_data_page_size_limit(2 * ARCHIVE_GROUP_BYTES)
        .set_offset_index_disabled(true)
        .set_bloom_filter_position(BloomFilterPosition::End);
    for name in ["position", "index", "hash"] {
        properties = properties.set_column_dictionary_enabled(name.into(), false);
    }
    for name in [TOPIC, TYPE, KEY, FILTER_KEY] {
        let path = || ColumnPath::new(name.split('.').map(str::to_owned).collect());
        properties = properties
            .set_column_bloom_filter_fpp(path(), FALSE_POSITIVES)
            .set_column_bloom_filter_max_ndv(path(), GROUP_KEYS);
    }
    Ok(properties)
}

struct Row<'a> {
    batch: &'a Batch,
    ord: i32,
    event: &'a Event,
}

/// Takes the columns in the order of the schema.
struct Group<'a, W: Write + Send> {
    writer: SerializedRowGroupWriter<'a, W>,
    rows: Vec<Row<'a>>,
}

impl<'a, W: Write + Send> Group<'a, W> {
    fn column<T: DataType>(&mut self, value: impl Fn(&Row<'a>) -> T::T) -> Result<(), ParquetError> {
        self.write::<T>(&self.rows.iter().map(value).collect::<Vec<_>>(), None, None)
    }

    fn text(&mut self, value: impl Fn(&Row<'a>) -> &'a str) -> Result<(), ParquetError> {
        self.column::<ByteArrayType>(|row| value(row).into())
    }

    /// An empty list is one entry that is less defined, and null one that is not at all. An entry that
    /// repeats goes on with its row's list.
    fn filter_keys(&mut self, layout: Layout) -> Result<(), ParquetError> {
        let (mut keys, mut defined, mut repeats) = (Vec::new(), Vec::new(), Vec::new());
        for list in self.rows.iter().map(|row| row.event.filter_keys.as_deref()) {
            let own = list.unwrap_or_default();
            let level = i16::from(layout == Layout::Archive && list.is_some()) + i16::from(!own.is_empty());
            keys.extend(own.iter().map(|key| ByteArray::from(key.as_str())));
            defined.extend(std::iter::repeat_n(level, own.len().max(1)));
            repeats.extend((0..own.len().max(1)).map(|number| i16::from(number > 0)));
        }
        self.write::<ByteArrayType>(&keys, Some(&defined), Some(&repeats))
    }

    fn write<T: DataType>(
        &mut self,
        values: &[T::T],
        defined: Option<&[i16]>,
        repeats: Option<&[i16]>,
    ) -> Result<(), ParquetError> {
        let mut column = self.writer.next_column()?.expect("the schema has this column");
        column.typed::<T>().write_batch(values, defined, repeats)?;
        column.close()
    }
}

/// A closed pipe must still be known as one.
fn cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}
