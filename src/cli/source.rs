//! `annals source`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, Subcommand};

use super::{Connection, status};
use crate::event::source::parse_name;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show every source, the retired ones too
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Leave a source out of status, the page and the search for names; its events stay
    Retire {
        /// A name from `annals source list`
        #[arg(value_parser = parse_name)]
        name: String,
    },
    /// Bring a retired source back
    Reinstate {
        /// A name from `annals source list`
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

pub async fn run(Options { command, connection }: Options) -> Result<()> {
    let (client, before) = connection.open().await?;
    let mut out = io::stdout();
    match command {
        Command::List { json: true } => writeln!(out, "{}", serde_json::to_string_pretty(&before.sources)?)?,
        Command::List { json: false } => status::print_sources(&mut out, &Vec::from_iter(&before.sources))?,
        Command::Retire { name } => {
            client.retire(&name).await?;
            writeln!(out, "retired {name}; its events stay, and --source {name} finds its objects")?;
            if before.default_source == name {
                writeln!(out, "the default source is now {}", client.status().await?.default_source)?;
            }
        }
        Command::Reinstate { name } => {
            client.reinstate(&name).await?;
            writeln!(out, "{name} is in use")?;
        }
    }
    Ok(())
}
