//! `annals describe`

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use clap::Args;

use crate::api::table;
use crate::cli::travel::Common;
use crate::event::text::harmless;
use crate::event::time::seconds;
use crate::server::families::built_in;
use crate::{ComputedStatus, Description};

#[derive(Args)]
pub struct Options {
    /// Such as Deployment, or Deployment/web
    kind: String,
    name: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Options { kind, name, common }: Options) -> Result<()> {
    let selector = common.selector(&kind, name.as_deref())?;
    selector.key.as_ref().context("give a kind and a name, as in Deployment web")?;
    let description = common.connection.open().await?.0.description(&selector).await?;
    let mut out = BufWriter::new(io::stdout());
    if common.json {
        writeln!(out, "{}", serde_json::to_string(&description)?)?;
    } else {
        print(&mut out, &description)?;
    }
    Ok(out.flush()?)
}

fn print(out: &mut impl Write, Description { version, object, status, events }: &Description) -> io::Result<()> {
    let families = built_in();
    let describer = families.named(&version.name.family).describer();
    let mut details = describer.map(|describer| describer.details(version, object.json())).unwrap_or_default();
    let ComputedStatus { status, message, since } = status;
    details.extend([("Status", format!("{status} since {}", seconds(*since))), ("Message", message.clone())]);
    for (heading, text) in details {
        if !text.is_empty() {
            writeln!(out, "{heading:10} {}", harmless(&text))?;
        }
    }
    if events.is_empty() {
        return writeln!(out, "\nNo events are recorded.");
    }
    let mut list = table::plain(["LAST SEEN", "TYPE", "REASON", "COUNT", "FROM", "MESSAGE"]);
    for it in events {
        let cells = [&seconds(it.last_time), &it.kind, &it.reason, &it.count.to_string(), &it.reporter, &it.message];
        list.add_row(cells.map(|cell| harmless(cell).into_owned()));
    }
    writeln!(out, "\n{}", list.trim_fmt())
}
