//! `annals import`: sends files of any size, a piece at a time, in a way that is safe to repeat.
//!
//! The server knows a frame with an index again by that index. A frame without one is given a key
//! made of the file's name and of all frames up to it. So a second run, even on a file that has
//! grown, stores only what is new, while equal lines within a file stay separate events.

mod reader;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;

use self::reader::Item;
use super::{Connection, count};
use crate::client::Backoff;
use crate::model::hash::{Hash, Hasher};
use crate::model::limits::{self, MIB};
use crate::model::source;
use crate::{Append, Client, Frame};

/// One request. A frame that is larger goes alone.
const PIECE_BYTES: usize = 4 * MIB;
/// When a pipe pauses this long, what has come is sent.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Options {
    /// Frames or events as JSON, plain, gzip or zstd; "-" or none for standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Put every frame in this source [default: the frame's own, or local]
    #[arg(long, short, value_name = "NAME", value_parser = source::parse_name)]
    source: Option<String>,
    /// Put every frame in this epoch; a higher one starts the source's numbering anew
    #[arg(long, value_name = "E", value_parser = |text: &str| limits::whole_number(text, 1..=limits::EPOCH))]
    epoch: Option<u32>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(mut options: Options) -> Result<()> {
    if options.files.is_empty() {
        if io::stdin().is_terminal() {
            bail!("name a file, or pipe frames into standard input");
        }
        options.files.push("-".into());
    }
    // A misspelt name should not show only after the files before it.
    for path in options.files.iter().filter(|path| *path != Path::new("-")) {
        if path.metadata().with_context(|| path.display().to_string())?.is_dir() {
            bail!("{}: is a directory: name the files in it", path.display());
        }
    }
    let (client, _) = options.connection.open().await?;
    for path in &options.files {
        let name = if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() };
        let mut import = Import::new(&client, &options, path);
        let result = import.run(path, &name).await;
        import.bar.finish_and_clear();
        if result.is_ok() || import.totals.frames > 0 {
            // Nobody reading the report is no reason to leave the other files out.
            _ = writeln!(io::stdout(), "{name}: {}", import.totals);
        }
        result.context(name)?;
    }
    Ok(())
}

/// The import of one file.
struct Import<'a> {
    client: &'a Client,
    options: &'a Options,
    bar: ProgressBar,
    /// The file's name, without its folder and any ending that compression added.
    stem: Vec<u8>,
    /// Of all frames so far, and of those before the piece.
    fingerprint: Hash,
    sent_fingerprint: Hash,
    piece: Vec<Frame>,
    piece_bytes: usize,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    frames: u64,
    events: u64,
    appended: u64,
    skipped: u64,
}

impl<'a> Import<'a> {
    fn new(client: &'a Client, options: &'a Options, path: &Path) -> Self {
        let compressed = path.extension().is_some_and(|ending| ending == "gz" || ending == "zst");
        let stem = if compressed { path.file_stem() } else { path.file_name() };
        Self {
            client,
            options,
            bar: ProgressBar::no_length(),
            stem: stem.unwrap_or_default().as_encoded_bytes().to_vec(),
            fingerprint: Hash::default(),
            sent_fingerprint: Hash::default(),
            piece: Vec::new(),
            piece_bytes: 0,
            totals: Totals::default(),
        }
    }

    async fn run(&mut self, path: &Path, name: &str) -> Result<()> {
        let (input, length): (Box<dyn Read + Send>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            let length = Some(file.metadata()?).filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
            (Box::new(file), length)
        };
        let template = if length.is_some() {
            "{wide_bar} {bytes}/{total_bytes} {msg}, {eta} left"
        } else {
            "{spinner} {bytes} {msg}"
        };
        self.bar.set_style(ProgressStyle::with_template(template)?);
        self.bar.set_length(length.unwrap_or(0));

        // Reading and parsing go on while the piece before is on its way.
        let (sender, mut items) = mpsc::channel(4);
        let input = self.bar.wrap_read(input);
        let reading =
            tokio::task::spawn_blocking(move || reader::read(input, |items| sender.blocking_send(items).is_ok()));
        loop {
            let pause = if length.is_some() { Duration::MAX } else { PAUSE };
            let items = match tokio::time::timeout(pause, items.recv()).await {
                Ok(Some(items)) => items,
                Ok(None) => break,
                Err(_) => {
                    self.send().await?;
                    continue;
                }
            };
            for item in items {
                match item {
                    Item::Frame(frame) => self.add(frame).await?,
                    Item::Warning(warning) => {
                        self.bar.suspend(|| _ = writeln!(io::stderr(), "warning: {name}: {warning}"))
                    }
                }
            }
        }
        // After bad input the last piece is left unsent, so that a small file goes in whole or not at all.
        reading.await??;
        self.send().await
    }

    async fn add(&mut self, mut frame: Frame) -> Result<()> {
        if frame.source.as_deref() == Some(source::ANNALS) {
            self.totals.skipped += 1;
            return Ok(());
        }
        let size = frame.events.iter().map(crate::Event::size).sum::<usize>();
        if self.piece_bytes + size > PIECE_BYTES {
            self.send().await?;
        }
        if frame.index.is_none() && frame.dedupe_key.is_none() {
            self.fingerprint = frame.fingerprint(self.fingerprint, frame.digest());
            frame.dedupe_key = Some(self.key(&self.stem));
        }
        self.piece.push(frame);
        self.piece_bytes += size;
        Ok(())
    }

    fn key(&self, scope: &[u8]) -> String {
        let mut hasher = Hasher::after(self.fingerprint);
        hasher.field(scope).number(self.options.epoch.unwrap_or(0).into());
        hex::encode(&hasher.finish().as_bytes()[..16])
    }

    async fn send(&mut self) -> Result<()> {
        if self.piece.is_empty() {
            return Ok(());
        }
        // This key leaves the name out, so that a renamed copy of a file is known too.
        let all_keyed =
            self.piece.iter().all(|frame| frame.index.is_none()) && self.fingerprint != self.sent_fingerprint;
        let append = Append {
            idempotency_key: all_keyed.then(|| format!("import-{}", self.key(self.sent_fingerprint.as_bytes()))),
            frames: std::mem::take(&mut self.piece),
            source: self.options.source.clone(),
            epoch: self.options.epoch,
            cas: None,
        };
        (self.piece_bytes, self.sent_fingerprint) = (0, self.fingerprint);

        let mut backoff = Backoff::bounded();
        let receipt = loop {
            match self.client.append(&append).await {
                Ok(receipt) => break receipt,
                // The request has one frame a line, and the user knows only the file's lines.
                Err(error) => {
                    let line = error.line().and_then(|line| append.frames.get(line.checked_sub(1)? as usize)?.line);
                    backoff.after(error.at_line(line)).await?;
                }
            }
        };
        self.totals.frames += append.frames.len() as u64;
        self.totals.events += append.frames.iter().map(|frame| frame.events.len() as u64).sum::<u64>();
        self.totals.appended += if receipt.replayed { 0 } else { receipt.appended };
        self.bar.set_message(count(self.totals.events, "event"));
        Ok(())
    }
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (frames, events) = (count(self.frames, "frame"), count(self.events, "event"));
        match self.frames - self.appended {
            0 => write!(f, "stored {frames} with {events}")?,
            old => write!(
                f,
                "stored {} of {frames}; {} already there",
                indicatif::HumanCount(self.appended),
                count(old, "duplicate")
            )?,
        }
        if self.skipped > 0 {
            write!(f, "; skipped {} of the source annals, which only servers write", count(self.skipped, "frame"))?;
        }
        Ok(())
    }
}
