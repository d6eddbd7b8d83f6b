//! The commands of an incident: `annals changes`, `problems`, `why` and `diff`.

pub mod changes;
pub mod diff;
pub mod problems;
mod sheet;
pub mod why;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

use super::short_ids;
use crate::api::state::Name;
use crate::event::time;
use crate::{Client, Query};

/// The filters that choose among objects.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
struct Objects {
    /// Topic, Topic:key or *:key (repeatable)
    #[arg(long, short)]
    topic: Vec<String>,
    /// A namespace; objects without one always pass [default: all]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// A source [default: all that are in use]
    #[arg(long, short, value_name = "NAME")]
    source: Option<String>,
    /// Words that must all occur, in any letter case
    #[arg(long, value_name = "WORDS")]
    grep: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
struct Output {
    /// How to print the rows
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Columns for a terminal
    Table,
    /// A table for a postmortem
    Markdown,
    /// One object a line
    Json,
}

impl Objects {
    async fn query(&self, client: &Client) -> Result<Query> {
        let mut query = Query::new();
        let flags = [("topic", "topic", self.topic.as_slice()), ("namespace", "namespace", self.namespace.as_slice())];
        for (flag, name, values) in
            flags.into_iter().chain([("source", "source", self.source.as_slice()), ("grep", "q", self.grep.as_slice())])
        {
            values.iter().try_for_each(|value| query.set(name, value)).with_context(|| format!("--{flag}"))?;
        }
        short_ids::resolve(client, query).await
    }
}

impl Output {
    fn format(&self) -> Format {
        if self.json { Format::Json } else { self.format }
    }
}

/// A flag's time as a parameter. It is read here, since only the command knows the user's zone.
pub fn fixed_time(flag: &str, text: Option<&str>) -> Result<Option<String>> {
    let time = text.map(|text| time::parse_moment(text, time::now())).transpose();
    Ok(time.with_context(|| format!("--{flag}"))?.map(time::format))
}

/// As in `store/cart`.
fn object(name: &Name, label: &str) -> String {
    if name.namespace.is_empty() { label.to_owned() } else { format!("{}/{label}", name.namespace) }
}
