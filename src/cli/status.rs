//! `annals status`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use serde::de::IgnoredAny;

use super::{Connection, count};
use crate::api::status::{Disk, FailingChore, Growth, SourceState, SourceStatus, Status};
use crate::api::table;
use crate::event::source::SourceKind;
use crate::event::text::harmless;
use crate::event::time::{self, seconds};

/// How many of the reasons for being degraded fit on the first line.
const MAX_REASONS: usize = 8;
/// A size that was measured longer ago is shown with its time.
const FRESH_SECONDS: i64 = 300;

#[derive(Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only check that appends can succeed, which needs no token
    #[arg(long, conflicts_with = "json")]
    health: bool,
    /// Also fail if anything is degraded, such as a cluster that is away or a Sink that fails
    #[arg(long, conflicts_with = "health")]
    check: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: Options) -> Result<()> {
    if options.health {
        return Ok(options.connection.client()?.get::<IgnoredAny>("health", &[]).await.map(drop)?);
    }
    let (client, status) = options.connection.open().await?;
    let mut out = io::stdout().lock();
    if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&status)?)?;
    } else {
        print(&mut out, &client.origin(), &status)?;
    }
    ensure!(status.healthy, "the server cannot append: its log and /v1/health say why");
    ensure!(!options.check || status.degraded.is_empty(), "{}", verdict(&status));
    Ok(())
}

/// "healthy", or what is wrong.
fn verdict(Status { healthy, degraded, .. }: &Status) -> String {
    let mut reasons = Vec::from_iter(degraded.iter().take(MAX_REASONS).map(|reason| harmless(reason).into_owned()));
    reasons.extend((degraded.len() > MAX_REASONS).then(|| format!("and {} more", degraded.len() - MAX_REASONS)));
    match (healthy, reasons.is_empty()) {
        (true, true) => "healthy".to_owned(),
        (true, false) => format!("degraded: {}", reasons.join(", ")),
        (false, true) => "cannot append".to_owned(),
        (false, false) => format!("cannot append, and degraded: {}", reasons.join(", ")),
    }
}

fn print(out: &mut impl Write, address: &str, status: &Status) -> io::Result<()> {
    let Status { version, log_id, head, oldest, floor, views_floor, default_source, sources, disk, .. } = status;
    writeln!(out, "Server     {address}, annals {version}, {}", verdict(status))?;
    writeln!(out, "Log        {log_id}")?;
    writeln!(out, "Positions  {}", if *head == 0 { "none yet".to_owned() } else { format!("{oldest} to {head}") })?;
    if oldest <= floor {
        writeln!(out, "Archived   {oldest} to {floor}")?;
    }
    if let Some(views_floor) = views_floor {
        writeln!(out, "Views      from {}", views_floor + 1)?;
    }
    let unknown = || "not measured yet, or the token lacks operator read".to_owned();
    writeln!(out, "Disk       {}", disk.as_ref().map_or_else(unknown, describe_disk))?;
    writeln!(out, "Default    {default_source}\n")?;
    print_sources(out, &Vec::from_iter(sources.iter().filter(|source| !source.retired)))?;

    if !status.failing.is_empty() || !status.set_aside.is_empty() {
        writeln!(out, "\nFailing:")?;
    }
    for FailingChore { name, error, since, failures } in &status.failing {
        let cause = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        writeln!(out, "  {}", harmless(&format!("{name}, {failures} times since {}{cause}", seconds(*since))))?;
    }
    for (name, events) in &status.set_aside {
        writeln!(
            out,
            "  projection {} has set {} aside: see `annals view list`",
            harmless(name),
            count(*events, "event")
        )?;
    }
    Ok(())
}

fn describe_disk(Disk { bytes, measured_at, growth }: &Disk) -> String {
    let size = |bytes| ByteSize(bytes).display().si().to_string();
    let is_fresh = (time::now() - *measured_at).num_seconds() < FRESH_SECONDS;
    let when = if is_fresh { String::new() } else { format!(" at {}", seconds(*measured_at)) };
    let Some(Growth { bytes_per_day, since }) = growth else {
        return format!("{}{when}; its growth is not known yet", size(*bytes));
    };
    let span = time::duration(Duration::from_hours((*measured_at - *since).num_hours().unsigned_abs()));
    let direction = if *bytes_per_day < 0 { "shrinking" } else { "growing" };
    format!("{}{when}, {direction} by {} a day over the last {span}", size(*bytes), size(bytes_per_day.unsigned_abs()))
}

/// A table, and then what more there is to say of each.
pub fn print_sources(out: &mut impl Write, sources: &[&SourceStatus]) -> io::Result<()> {
    let mut list = table::plain(["SOURCE", "KIND", "STATE", "EPOCH", "LAST INDEX", "LAST EVENT", "LAG", "GAPS"]);
    for source in sources {
        let state = if source.retired { Some("retired") } else { source.state.map(SourceState::as_str) };
        let lag = source.lag_seconds.filter(|_| !source.retired);
        let cells = [
            Some(source.name.clone()),
            Some(source.kind.as_str().to_owned()),
            state.map(str::to_owned),
            Some(source.epoch.to_string()),
            Some(source.index.to_string()),
            source.time.map(seconds),
            lag.map(|seconds| time::duration(Duration::from_secs(seconds))),
            (source.state.is_some() || source.kind == SourceKind::Audit).then(|| source.gaps.to_string()),
        ];
        list.add_row(cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())));
    }
    writeln!(out, "{}", list.trim_fmt())?;

    for source in sources {
        let notes = Vec::from_iter(notes(source).iter().map(|note| format!("  {}", harmless(note))));
        if !notes.is_empty() {
            writeln!(out, "\n{}:\n{}", source.name, notes.join("\n"))?;
        }
    }
    Ok(())
}

fn notes(source: &SourceStatus) -> Vec<String> {
    let is_stopped = source.state == Some(SourceState::Stopped);
    let mut notes = Vec::new();
    if !source.kinds.is_empty() {
        notes.push(format!("{} {}", if is_stopped { "recorded" } else { "records" }, source.kinds.join(", ")));
    }
    if let Some((error, at)) = source.last_error.as_ref().zip(source.last_error_at) {
        notes.push(format!("last error, at {}: {error}", seconds(at)));
    }
    notes.extend(source.warnings.iter().map(|warning| format!("cannot read {warning}")));
    if is_stopped && !source.retired {
        notes.push(format!("no server records it; if that is meant, run `annals source retire {}`", source.name));
    }
    notes
}
