//! `annals status`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde::de::IgnoredAny;

use super::{Connection, count};
use crate::api::status::{FailingChore, Status};
use crate::api::table;
use crate::event::text::harmless;
use crate::event::time::seconds;

#[derive(Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only check that appends can succeed, which needs no token
    #[arg(long, conflicts_with = "json")]
    health: bool,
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
    Ok(())
}

fn print(out: &mut impl Write, address: &str, status: &Status) -> io::Result<()> {
    let Status { version, log_id, head, oldest, floor, default_source, sources, .. } = status;
    writeln!(
        out,
        "Server     {address}, annals {version}, {}",
        if status.healthy { "healthy" } else { "cannot append" }
    )?;
    writeln!(out, "Log        {log_id}")?;
    writeln!(out, "Positions  {}", if *head == 0 { "none yet".to_owned() } else { format!("{oldest} to {head}") })?;
    if oldest <= floor {
        writeln!(out, "Archived   {oldest} to {floor}")?;
    }
    writeln!(out, "Default    {default_source}\n")?;

    let mut list = table::plain(["SOURCE", "KIND", "STATE", "EPOCH", "LAST INDEX", "LAST EVENT", "LAG", "GAPS"]);
    for source in sources {
        let lag =
            source.lag_seconds.map(|seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string());
        let cells = [
            Some(source.name.clone()),
            Some(source.kind.as_str().to_owned()),
            source.state.map(|state| state.as_str().to_owned()),
            Some(source.epoch.to_string()),
            Some(source.index.to_string()),
            source.time.map(seconds),
            lag,
            source.state.map(|_| source.gaps.to_string()),
        ];
        list.add_row(cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())));
    }
    writeln!(out, "{}", list.trim_fmt())?;

    for source in sources {
        let error = source.last_error.as_ref().zip(source.last_error_at);
        let error = error.map(|(error, at)| format!("last error, at {}: {error}", seconds(at)));
        let warnings = source.warnings.iter().map(|warning| format!("cannot read {warning}"));
        let notes: Vec<_> = error.into_iter().chain(warnings).map(|note| format!("  {}", harmless(&note))).collect();
        if !notes.is_empty() {
            writeln!(out, "\n{}:\n{}", source.name, notes.join("\n"))?;
        }
    }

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
