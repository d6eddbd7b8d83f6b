//! `annals import`: sends files of any size, a piece at a time, in a way that is safe to repeat.

mod audit;
mod files;
mod json;
mod keys;
mod numbers;
mod reader;
mod records;
mod rows;
mod sheet;
mod tables;
mod yaml;

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use futures_util::FutureExt;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::audit::AuditImport;
use self::keys::{Keys, Place};
use super::{Connection, count, stop_on_signal};
use crate::api::warning::{Warning, WarningCode};
use crate::backoff::Backoff;
use crate::client::append::{Answer, Held};
use crate::event::frame::Item;
use crate::event::limits::{self, MIB};
use crate::event::source;
use crate::json::payload::Payload;
use crate::kubernetes::audit::TOPIC as AUDIT_TOPIC;
use crate::kubernetes::audit::entry::Entry;
use crate::nomad::clock::{self, Clock};
use crate::{Append, Client, ErrorKind, Frame};

/// One request. A frame that is larger goes alone.
const PIECE_BYTES: usize = 4 * MIB;
/// The server gives up on a body that stalls, so after this a piece is sent anew.
const MAX_HELD: Duration = Duration::from_secs(10);
/// A frame from a pipe waits no longer than this for others to join it.
const LINGER: Duration = Duration::from_millis(200);
/// After a signal, time to send what a pipe has brought, since that cannot be read again.
const GRACE: Duration = Duration::from_secs(1);
/// How many of a file's unusable audit events are named. All are counted.
const MAX_NAMED_LOSSES: u64 = 10;

#[derive(Args)]
pub struct Options {
    /// Frames, events or CloudEvents as JSON, Kubernetes's objects as JSON or YAML, its audit log, or annals's own CSV or Parquet;
    /// plain, gzip or zstd; "-" or none for standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Put every frame in this source [default: the frame's own, or local]
    #[arg(long, short, value_name = "NAME", value_parser = source::parse_name)]
    source: Option<String>,
    /// Put every frame in this epoch; a higher one starts the source's numbering anew
    #[arg(long, value_name = "E", value_parser = |text: &str| limits::whole_number(text, 1..=limits::EPOCH))]
    epoch: Option<u32>,
    /// Replace the secrets in Nomad's payloads, as the server does for the clusters it follows
    #[arg(long)]
    redact: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    layout: records::Layout,
}

pub async fn run(mut options: Options) -> Result<()> {
    if options.files.is_empty() {
        if io::stdin().is_terminal() {
            bail!("name a file, or pipe frames into standard input");
        }
        options.files.push("-".into());
    }
    options.files = files::list(&options.files)?;
    let (client, status) = options.connection.open().await?;
    if let Some(source) = status.sources.iter().find(|it| it.retired && options.source.as_ref() == Some(&it.name)) {
        let name = &source.name;
        let advice = format!("give --source {name} to find its objects, or run `annals source reinstate {name}`");
        Warning::new(WarningCode::Ignored, format!("the source {name} is retired: {advice}")).log();
    }
    let stop = stop_on_signal()?;
    let mut lost = 0;
    for path in &options.files {
        let name = if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() };
        let mut import = Import::new(&client, &options);
        let result = tokio::select! {
            result = import.run(path, &name) => result,
            () = stop.cancelled().then(|()| tokio::time::sleep(GRACE)) => Err(anyhow!("interrupted")),
        };
        import.bar.finish_and_clear();
        let audit = import.audit.report();
        let has_frames = import.totals.frames > 0 || result.is_ok() && (audit.is_none() || import.totals.skipped > 0);
        for report in has_frames.then(|| import.totals.to_string()).into_iter().chain(audit) {
            // Nobody reading the report is no reason to leave the other files out.
            _ = writeln!(io::stdout(), "{name}: {report}");
        }
        lost += import.audit.lost;
        result.context(name)?;
    }
    ensure!(lost == 0, "{} could not be stored; all others are", count(lost, "audit event"));
    Ok(())
}

/// The import of one file.
struct Import<'a> {
    client: &'a Client,
    options: &'a Options,
    bar: ProgressBar,
    keys: Keys,
    clock: Clock,
    piece: Vec<(Frame, Option<Place>)>,
    piece_bytes: usize,
    sent: Option<(Piece, Answer)>,
    totals: Totals,
    audit: AuditImport,
}

#[derive(Default)]
struct Totals {
    frames: u64,
    events: u64,
    appended: u64,
    skipped: u64,
}

impl<'a> Import<'a> {
    fn new(client: &'a Client, options: &'a Options) -> Self {
        let (bar, keys) = (ProgressBar::no_length(), Keys::new(options.epoch));
        Self {
            client,
            options,
            bar,
            keys,
            clock: Clock::default(),
            piece: Vec::new(),
            piece_bytes: 0,
            sent: None,
            totals: Totals::default(),
            audit: AuditImport::default(),
        }
    }

    async fn run(&mut self, path: &Path, name: &str) -> Result<()> {
        let input: File =
            if path == Path::new("-") { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
        let length = Some(input.metadata()?).filter(Metadata::is_file).map(|metadata| metadata.len());
        let template = if length.is_some() {
            "{wide_bar} {bytes}/{total_bytes} {msg}, {eta} left"
        } else {
            "{spinner} {bytes} {msg}"
        };
        self.bar.set_style(ProgressStyle::with_template(template)?);
        self.bar.set_length(length.unwrap_or(0));

        // Reading and parsing go on while the piece before is on its way.
        let (sender, mut items) = mpsc::channel(4);
        let (bar, layout) = (self.bar.clone(), self.options.layout.clone());
        let reading = tokio::task::spawn_blocking(move || {
            reader::read(input, &layout, &bar, &mut |items| sender.blocking_send(items).is_ok())
        });
        let (is_pipe, mut due) = (length.is_none(), None);
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    self.send().await?;
                    self.settle(None).await?;
                    self.audit.send(self.client).await?;
                    due = None;
                }
                items = items.recv() => {
                    let Some(items) = items else { break };
                    for item in items {
                        match item {
                            Item::Frame(frame) if frame.source.as_deref().and_then(source::audited_by).is_some() => {
                                self.add_exported_audit(name, frame).await?;
                            }
                            Item::Frame(frame) => self.add(frame).await?,
                            Item::Audit(event, line) => self.add_audit(name, None, &event, Some(line)).await?,
                            Item::Warning(warning) => self.warn(name, &warning),
                        }
                    }
                    due = due.or(is_pipe.then(|| Instant::now() + LINGER));
                }
            }
        }
        // A file can be mended and read again, so a small one goes in whole or not at all. What a
        // pipe brought before its bad line would be gone.
        let read = reading.await?;
        if read.is_ok() || is_pipe {
            self.send().await?;
        }
        self.settle(None).await?;
        // Audit events have no order, so those before a bad line are as good as any.
        self.audit.send(self.client).await?;
        read?;
        if self.totals.frames + self.totals.skipped + self.audit.lost == 0 && self.audit.report().is_none() {
            self.warn(name, "it holds no frame");
        }
        Ok(())
    }

    fn warn(&self, name: &str, warning: &str) {
        self.bar.suspend(|| _ = writeln!(io::stderr(), "warning: {name}: {warning}"));
    }

    /// One event that cannot be stored does not keep the others out, since nobody writes an audit log by hand.
    async fn add_audit(
        &mut self,
        name: &str,
        own_source: Option<&str>,
        event: &Payload,
        line: Option<u64>,
    ) -> Result<()> {
        let Some(source) = self.options.source.as_deref().or(own_source) else {
            bail!("this is an audit log: name the cluster that it is of, as in --source prod");
        };
        match Entry::read(event.json()) {
            Ok(entry) => {
                self.audit.add(self.client, source::audited_by(source).unwrap_or(source), entry.payload).await?
            }
            Err(error) => {
                self.audit.lost += 1;
                if self.audit.lost <= MAX_NAMED_LOSSES {
                    self.warn(name, &format!("{}; it is left out", error.at_line(line)));
                }
            }
        }
        Ok(())
    }

    /// A companion takes no frames, so the events of its export go the way that they first went.
    async fn add_exported_audit(&mut self, name: &str, frame: Frame) -> Result<()> {
        for event in &frame.events {
            if event.topic == AUDIT_TOPIC {
                self.add_audit(name, frame.source.as_deref(), &event.payload, frame.line).await?;
            } else {
                self.warn(name, "the exported audit log has a gap, whose notice is not imported");
            }
        }
        Ok(())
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
        if frame.time.is_none() && clock::is_nomads(&frame) {
            frame.time = self.clock.read(&frame, None);
        }
        let place = self.keys.place(&frame);
        self.piece.push((frame, place));
        self.piece_bytes += size;
        Ok(())
    }

    /// Sends the piece while the one before is being stored, and lets it go once that is.
    async fn send(&mut self) -> Result<()> {
        if self.piece.is_empty() {
            return Ok(());
        }
        let (mut frames, places): (Vec<Frame>, Vec<Option<Place>>) = self.piece.drain(..).unzip();
        self.piece_bytes = 0;
        clock::backdate(frames.iter_mut());
        let Options { source, epoch, redact, .. } = self.options;
        let redact = *redact || frames.iter().any(crate::kubernetes::import::is_from_a_capture);
        let fill_namespaces = frames.iter().any(crate::nomad::import::lacks_namespace);
        let append =
            Append { frames, source: source.clone(), epoch: *epoch, redact, fill_namespaces, ..Append::default() };
        let mut piece = Piece { append, places };
        let (held, since) = (self.client.hold(piece.keyed(&self.keys))?, Instant::now());
        let held = match self.settle(Some(held)).await? {
            Some(held) if since.elapsed() < MAX_HELD => held,
            _ => self.client.hold(piece.keyed(&self.keys))?,
        };
        self.sent = Some((piece, held.release()));
        Ok(())
    }

    /// Sees the piece that was sent last through. Gives `next` back, unless that took a retry: it
    /// may have the wrong keys then, or hold the server's memory that the retry needs.
    async fn settle(&mut self, mut next: Option<Held>) -> Result<Option<Held>> {
        let Some((mut piece, answer)) = self.sent.take() else { return Ok(next) };
        let (mut answer, mut backoff) = (answer.receipt().await, Backoff::bounded());
        let receipt = loop {
            let error = match answer {
                Ok(receipt) => break receipt,
                Err(error) => error,
            };
            next = None;
            // The request has one frame a line, and the user knows only the file's lines.
            let mut frames = piece.append.frames.iter().zip(&piece.places);
            let at_fault = error.line().and_then(|line| frames.nth(line.checked_sub(1)? as usize));
            match at_fault {
                Some((_, Some(place))) if error.kind() == ErrorKind::Conflict && self.keys.part_at(*place) => {}
                _ => backoff.after(error.at_line(at_fault.and_then(|(frame, _)| frame.line))).await?,
            }
            answer = self.client.append(piece.keyed(&self.keys)).await;
        };
        self.totals.frames += piece.append.frames.len() as u64;
        self.totals.events += piece.append.frames.iter().map(|frame| frame.events.len() as u64).sum::<u64>();
        self.totals.appended += receipt.appended;
        self.bar.set_message(count(self.totals.events, "event"));
        Ok(next)
    }
}

/// One request, and where each of its frames stands in the file.
struct Piece {
    append: Append,
    places: Vec<Option<Place>>,
}

impl Piece {
    fn keyed(&mut self, keys: &Keys) -> &Append {
        for (frame, place) in self.append.frames.iter_mut().zip(&self.places) {
            frame.dedupe_key = place.map(|place| keys.key(place)).or(frame.dedupe_key.take());
        }
        &self.append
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
