//! `annals consumer`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};

use super::{cells, filter, print_json, yes_or_no};
use crate::api::delivery::ConsumerStatus;
use crate::api::resource::id::parse_name;
use crate::api::table;
use crate::cli::Connection;
use crate::cli::read::Filters;
use crate::{ErrorKind, Query};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show each consumer's position, lag and reader
    List,
    /// Create a consumer, by default at the oldest batch, or replace the filter of one
    Set {
        #[arg(value_parser = parse_name)]
        name: String,
        /// Whether retention waits for it; alone, this leaves the filter [default: as it is, or false]
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        hold_retention: Option<bool>,
        #[command(flatten)]
        filters: Box<Filters>,
    },
    /// Move a consumer back, or forward
    Rewind {
        #[arg(value_parser = parse_name)]
        name: String,
        #[command(flatten)]
        start: Start,
        /// Whose --index is meant [default: the consumer's source, or the server's default]
        #[arg(long, short, value_name = "NAME")]
        source: Option<String>,
    },
    /// Forget a consumer and its position
    Delete {
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Start {
    /// To after this position, or "now"
    #[arg(long, value_name = "POSITION")]
    after: Option<String>,
    /// To the first batch with at least this index
    #[arg(long, value_name = "N")]
    index: Option<String>,
    /// To the first match from this time on: '2026-12-27 13:04', 13:04, a date, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
}

pub async fn run(Options { command, json, connection }: Options) -> Result<()> {
    let client = connection.open().await?.0;
    let consumers: Vec<ConsumerStatus> = match command {
        Command::List => client.get("consumers", &[]).await?,
        Command::Set { name, hold_retention, filters } => {
            let mut query = filters.query()?;
            // Whoever only turns the hold on or off does not mean to clear the filter.
            if hold_retention.is_some() && query.to_filter().is_empty() {
                match client.get::<ConsumerStatus>(&format!("consumers/{name}"), &[]).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    existing => query = Query::from_filter(&existing?.query)?,
                }
            }
            vec![client.set_consumer(&name, &query, hold_retention).await?]
        }
        Command::Rewind { name, start: Start { after, index, since }, source } => {
            let mut query = Query::new();
            for (flag, value) in [("after", after), ("index", index), ("since", since), ("source", source)] {
                value.iter().try_for_each(|value| query.set(flag, value)).with_context(|| format!("--{flag}"))?;
            }
            vec![client.rewind_consumer(&name, &query).await?]
        }
        Command::Delete { name } => {
            client.delete(&format!("consumers/{name}"), &[]).await?;
            return Ok(writeln!(io::stderr(), "deleted the consumer {name}")?);
        }
    };
    if json {
        return print_json(&consumers);
    }
    let mut list = table::plain(["CONSUMER", "POSITION", "LAG", "BEHIND", "READER", "HOLDS RETENTION", "FILTER"]);
    for ConsumerStatus { name, query, hold_retention, standing, reader } in consumers {
        let rest = [reader.unwrap_or_else(|| "-".to_owned()), yes_or_no(hold_retention), filter(&query)];
        list.add_row([name].into_iter().chain(cells(&standing)).chain(rest));
    }
    Ok(writeln!(io::stdout(), "{}", list.trim_fmt())?)
}
