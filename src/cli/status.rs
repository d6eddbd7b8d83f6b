//! `annals status`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::Args;

use super::Connection;
use crate::Status;

#[derive(Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: Options) -> Result<()> {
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
    let Status { version, log_id, head, oldest, default_source, sources, .. } = status;
    writeln!(
        out,
        "Server     {address}, annals {version}, {}",
        if status.healthy { "healthy" } else { "cannot append" }
    )?;
    writeln!(out, "Log        {log_id}")?;
    writeln!(out, "Positions  {}", if *head == 0 { "none yet".to_owned() } else { format!("{oldest} to {head}") })?;
    writeln!(out, "Default    {default_source}\n")?;

    let width = sources.iter().map(|source| source.name.len()).max().unwrap_or(0);
    writeln!(out, "{:width$}  {:10}  {:>5}  {:>10}  LAST EVENT", "SOURCE", "KIND", "EPOCH", "LAST INDEX")?;
    for source in sources {
        let time = source.time.map_or("-".to_owned(), |time| time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true));
        writeln!(
            out,
            "{:width$}  {:10}  {:>5}  {:>10}  {time}",
            source.name,
            source.kind.as_str(),
            source.epoch,
            source.index
        )?;
    }
    Ok(())
}
