//! `annals erase`

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;

use crate::Client;
use crate::api::erasure::{ErasableEvent, ErasureStep, PendingErasures};
use crate::api::table;
use crate::cli::read::Filters;
use crate::cli::{Connection, count, short_ids};
use crate::event::text::harmless;
use crate::event::time;

const LISTED_EVENTS: usize = 100;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// After so many polls, it says what it waits for.
const PATIENT_POLLS: u32 = 40;

#[derive(Args)]
pub struct Options {
    /// Why; it stays in the log for good
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Erase them, which cannot be undone [default: only show them]
    #[arg(long, requires = "reason")]
    yes: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Options { reason, yes, filters, connection }: Options) -> Result<()> {
    let query = filters.query()?;
    let (client, _) = connection.open().await?;
    let query = short_ids::resolve(&client, query).await?;
    let (mut all, mut ids) = (ErasureStep { next: Some(0), ..ErasureStep::default() }, Vec::new());
    while let Some(next) = all.next {
        let step = client.erase(&query, reason.as_deref().filter(|_| yes), next).await?;
        all.events.extend(step.events.into_iter().take(LISTED_EVENTS - all.events.len()));
        (all.matches, all.protected, all.next) =
            (all.matches + step.matches, all.protected + step.protected, step.next);
        ids.extend(step.id);
    }
    // A pipe that closes must not end the command before the work is done.
    until_finished(&client, &ids).await?;
    if all.protected > 0 {
        tracing::warn!(
            "{} cannot be erased: annals's own notices, or current versions of resources and ACLs, which you must \
             change or delete first",
            count(all.protected, "matching payload")
        );
    }
    print(&all, yes)
}

async fn until_finished(client: &Client, ids: &[String]) -> Result<()> {
    for polls in (1..).take_while(|_| !ids.is_empty()) {
        match client.get("erasures", &[]).await {
            Ok(PendingErasures { ids: pending, .. }) if !ids.iter().any(|id| pending.contains(id)) => break,
            Ok(PendingErasures { error: Some(error), .. }) => {
                bail!("the erasure is recorded but not finished, and the leader keeps trying: {error}")
            }
            Err(error) if !error.is_retryable() => return Err(error.into()),
            _ if polls == PATIENT_POLLS => {
                tracing::info!("waiting for the leader, which goes on without this command, unless it has --no-upkeep");
            }
            _ => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn print(ErasureStep { matches, events, .. }: &ErasureStep, is_done: bool) -> Result<()> {
    let mut out = io::stdout();
    if *matches == 0 {
        return Ok(writeln!(out, "There is no such payload to erase.")?);
    }
    let mut list = table::plain(["TIME", "SOURCE", "POSITION", "TOPIC", "TYPE", "NAMESPACE", "KEY"]);
    for ErasableEvent { position, time, source, topic, r#type, namespace, key, .. } in events {
        let names = [topic, r#type, namespace, key].map(|name| harmless(name).into_owned());
        list.add_row([time::seconds(*time), source.clone(), position.to_string()].into_iter().chain(names));
    }
    writeln!(out, "{}", list.trim_fmt())?;
    if *matches > events.len() as u64 {
        writeln!(out, "… and {} more", *matches - events.len() as u64)?;
    }
    let payloads = count(*matches, "payload");
    Ok(match is_done {
        true => writeln!(out, "\nErased {payloads}. Older snapshots and what Sinks have sent still have them."),
        false => writeln!(out, "\nTo erase {payloads} for good, add --yes and a --reason. Keys and names stay."),
    }?)
}
