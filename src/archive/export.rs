//! Writes batches as NDJSON, CSV or Parquet, holding no more than one row group of them.

use std::io::{self, Write};

use super::parquet::{Layout, Parquet};
use crate::event::batch::Batch;
use crate::event::text::csv_cell;
use crate::event::time;
use crate::json::Kind;

/// The columns of both tabular formats. They are named as in the view `annals.events`.
const COLUMNS: [&str; 16] = [
    "position",
    "ord",
    "source",
    "epoch",
    "index",
    "time",
    "recorded_at",
    "system",
    "actor",
    "topic",
    "type",
    "key",
    "namespace",
    "filter_keys",
    "payload",
    "hash",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A frame a line, which `import` reads back
    #[value(alias = "json", alias = "jsonl")]
    Ndjson,
    /// An event a row
    Csv,
    /// An event a row, typed and compressed
    Parquet,
}

pub enum Export<W: Write + Send> {
    Ndjson(W),
    Csv(Box<csv::Writer<W>>),
    Parquet(Box<Parquet<W>>),
}

impl<W: Write + Send> Export<W> {
    pub fn new(format: Format, out: W) -> io::Result<Self> {
        Ok(match format {
            Format::Ndjson => Self::Ndjson(out),
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(out);
                writer.write_record(COLUMNS).map_err(cause)?;
                Self::Csv(Box::new(writer))
            }
            Format::Parquet => Self::Parquet(Box::new(Parquet::new(out, Layout::Export)?)),
        })
    }

    pub fn write(&mut self, batch: Batch) -> io::Result<()> {
        match self {
            Self::Ndjson(out) => out.write_all(&batch.to_line()),
            Self::Csv(writer) => write_csv(writer, &batch),
            Self::Parquet(parquet) => parquet.write(batch),
        }
    }

    /// Without this, the file is not whole.
    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Ndjson(mut out) => out.flush(),
            Self::Csv(mut writer) => writer.flush(),
            Self::Parquet(parquet) => parquet.finish(),
        }
    }
}

fn write_csv(writer: &mut csv::Writer<impl Write>, batch: &Batch) -> io::Result<()> {
    let Batch { position, source, epoch, index, system, actor, hash, .. } = batch;
    let (happened, recorded) = (time::format(batch.time), time::format(batch.recorded_at));
    for (ord, event) in batch.events.iter().enumerate() {
        let filter_keys = serde_json::to_string(event.filter_keys.as_deref().unwrap_or_default())?;
        let payload = &*event.stored_payload();
        let payload = if event.payload.json().kind() == Kind::Number { payload.into() } else { csv_cell(payload) };
        let names = [actor, &event.topic, &event.kind, &event.key, &event.namespace].map(|name| csv_cell(name));
        let head = (position, ord, source, epoch, index, &happened, &recorded, system);
        writer.serialize((head, names, filter_keys, payload, hash.to_string())).map_err(cause)?;
    }
    Ok(())
}

/// A closed pipe must still be known as one.
fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
