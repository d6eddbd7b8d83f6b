//! `annals sink`.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::{cells, filter, print_json, yes_or_no};
use crate::api::delivery::{SinkStatus, SinkTrial};
use crate::api::table;
use crate::cli::Connection;
use crate::cli::resources::{Namespace, reference};
use crate::delivery::spec::Skip;
use crate::event::text::harmless;
use crate::event::time;
use crate::resources::Kind;
use crate::{Client, Resource, ResourceId};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show each Sink's position, lag and last error
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Send the newest matching event, or one that is made up, and show what the receiver says
    Test {
        name: String,
        #[command(flatten)]
        namespace: Namespace,
    },
    /// Give up the delivery that a Sink is stuck on; the decision is in the log
    Skip {
        name: String,
        /// Give up all from the Sink's position up to this one
        #[arg(long, value_name = "POSITION")]
        through: Option<u64>,
        #[command(flatten)]
        namespace: Namespace,
    },
}

pub async fn run(Options { command, connection }: Options) -> Result<()> {
    let (client, status) = connection.open().await?;
    let sinks: Vec<SinkStatus> = client.get("sinks", &[]).await?;
    match command {
        Command::List { json: true } => print_json(&sinks),
        Command::List { json: false } => print(&sinks),
        Command::Test { name, namespace } => {
            test(&client, &reference(&name).id(Kind::Sink.as_str(), &namespace.name)?).await
        }
        Command::Skip { name, through, namespace } => {
            let id = reference(&name).id(Kind::Sink.as_str(), &namespace.name)?;
            let sink = sinks.iter().find(|it| it.namespace == id.namespace() && it.name == id.name());
            let SinkStatus { standing, failures, .. } = sink.with_context(|| format!("{id} does not exist"))?;
            let is_stuck = *failures > 0 && standing.sent > standing.position;
            let through = through.or(is_stuck.then_some(standing.sent));
            let through =
                through.with_context(|| format!("{id} is stuck on no delivery: say how far with --through"))?;
            ensure!(through > standing.position, "{id} is at position {} already", standing.position);
            ensure!(through <= status.head, "--through: is past the head, {}", status.head);
            skip(&client, &id, Skip { from: standing.position + 1, through }).await
        }
    }
}

async fn test(client: &Client, id: &ResourceId) -> Result<()> {
    let SinkTrial { position, error, reason } = client.test_sink(id).await?;
    let sample = position.map_or("an event that was made up".to_owned(), |it| format!("the event at position {it}"));
    match error {
        None => Ok(writeln!(io::stdout(), "The receiver of {id} has taken {sample}.")?),
        Some(error) => {
            bail!("{id}, with {sample}: {error}{}", reason.map(|it| format!("\nIt says: {it}")).unwrap_or_default())
        }
    }
}

async fn skip(client: &Client, id: &ResourceId, skip: Skip) -> Result<()> {
    let stored = client.resource(id).await?.with_context(|| format!("{id} does not exist"))?;
    let metadata = json!({"namespace": id.namespace(), "name": id.name(), "resourceVersion": stored.version()});
    let patch =
        json!({"apiVersion": stored.api_version(), "kind": id.kind(), "metadata": metadata, "spec": {"skip": skip}});
    client.applier().apply(Resource::new(&patch)?).run().await?;
    Ok(writeln!(io::stdout(), "{id} skips the positions {} to {}", skip.from, skip.through)?)
}

fn print(sinks: &[SinkStatus]) -> Result<()> {
    let mut list = table::plain(["SINK", "STATE", "POSITION", "LAG", "BEHIND", "HOLDS RETENTION", "FILTER"]);
    for it in sinks {
        let state = match it {
            SinkStatus { suspended: true, .. } => "suspended",
            SinkStatus { error: Some(_), .. } => "failing",
            SinkStatus { rejections: 1.., .. } => "lossy",
            _ => "ok",
        };
        let rest = [yes_or_no(it.hold_retention), filter(&it.query)];
        list.add_row([it.full_name(), state.to_owned()].into_iter().chain(cells(&it.standing)).chain(rest));
    }
    let mut out = io::stdout().lock();
    writeln!(out, "{}", list.trim_fmt())?;
    for sink in sinks.iter().filter(|it| it.error.is_some() || it.rejections > 0) {
        let due = sink.retry_at.filter(|_| sink.error.is_some() && !sink.suspended);
        let lines = [
            sink.error.clone(),
            sink.reason.as_ref().map(|reason| format!("it says: {reason}")),
            due.map(|due| format!("attempt {} is due at {}", sink.failures + 1, time::seconds(due))),
            (sink.rejections > 0).then(|| format!("deliveries that were refused for good: {}", sink.rejections)),
            sink.rejection.as_ref().map(|rejection| format!("the last was {rejection}")),
        ];
        writeln!(out, "\n{}:", sink.full_name())?;
        lines.iter().flatten().try_for_each(|line| writeln!(out, "  {}", harmless(line)))?;
    }
    Ok(())
}
