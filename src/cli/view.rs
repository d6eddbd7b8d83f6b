//! `annals view`.

mod suggest;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use indicatif::HumanCount;

use super::{Connection, count, progress_bar};
use crate::Client;
use crate::api::table;
use crate::api::views::{ProjectionStatus, Rebuild, WrongTypes};
use crate::backoff::Backoff;
use crate::event::text::harmless;
use crate::event::time;

/// How often a rebuild's progress is asked for.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// How long a rebuild may fail before the command gives up. An error shows until the leader's next attempt, so a
/// shorter one may be from before its cause was removed.
const FAILURE_PATIENCE: Duration = Duration::from_secs(5);
/// How many events that were set aside the table names for each projection.
const MAX_NAMED: usize = 5;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show each projection's position, lag, and events set aside
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Fill a projection again from the oldest readable position; readers keep the old rows meanwhile
    Rebuild {
        /// A name from `annals view list`
        name: String,
        /// Go ahead although discarded history will be missing from the new rows
        #[arg(long)]
        force: bool,
        /// Give up a rebuild that is under way, and keep the old rows
        #[arg(long, conflicts_with = "force")]
        cancel: bool,
    },
    /// Print the manifest of a View, with a column for each field in a sample of the newest events
    Suggest(suggest::Options),
}

pub async fn run(Options { command, connection }: Options) -> Result<()> {
    let (client, _) = connection.open().await?;
    let mut out = io::stdout();
    match command {
        Command::List { json: true } => writeln!(out, "{}", serde_json::to_string_pretty(&client.views().await?)?)?,
        Command::List { json: false } => print(&mut out, &client.views().await?)?,
        Command::Suggest(options) => write!(out, "{}", suggest::manifest(&client, &options).await?)?,
        Command::Rebuild { name, cancel: true, .. } => {
            client.cancel_rebuild(&name).await?;
            writeln!(out, "cancelled the rebuild of {name}")?;
        }
        Command::Rebuild { name, force, .. } => {
            let rebuild = client.rebuild(&name, force).await?;
            let ProjectionStatus { started_at, position, set_aside, .. } = wait(&client, &name).await?;
            if started_at < Some(rebuild.started_at) {
                bail!("the rebuild of {name} was cancelled");
            }
            let set_aside = count(set_aside, "event");
            writeln!(out, "rebuilt {name} up to position {position}, with {set_aside} set aside")?;
        }
    }
    Ok(())
}

/// Shows a rebuild's progress until it ends. The leader does the work, so it goes on if this command does not.
async fn wait(client: &Client, name: &str) -> Result<ProjectionStatus> {
    let bar = progress_bar("rebuilding")?;
    let mut backoff = Backoff::bounded();
    let mut last_healthy = Instant::now();
    loop {
        let views = match client.views().await {
            Ok(views) => views,
            Err(error) => {
                backoff.after(error).await?;
                continue;
            }
        };
        backoff.succeeded();
        let status =
            views.into_iter().find(|it| it.name == name).context("the server no longer has that projection")?;
        match &status.rebuild {
            None => return Ok(status),
            Some(Rebuild { error: Some(error), .. }) if last_healthy.elapsed() > FAILURE_PATIENCE => bail!(
                "the rebuild keeps failing: {}. The server keeps trying; to stop that, give --cancel",
                harmless(error)
            ),
            Some(Rebuild { error: Some(_), .. }) => {}
            Some(Rebuild { start, position, .. }) => {
                last_healthy = Instant::now();
                bar.set_length((status.position + status.lag).saturating_sub(*start));
                bar.set_position(position.saturating_sub(*start));
            }
        }
        tokio::time::sleep(PROGRESS_INTERVAL).await;
    }
}

fn print(out: &mut impl Write, projections: &[ProjectionStatus]) -> io::Result<()> {
    let mut list = table::plain(["PROJECTION", "STATE", "POSITION", "LAG", "BEHIND", "SET ASIDE", "VIEWS"]);
    for it in projections {
        list.add_row([
            harmless(&it.name).into_owned(),
            state(it),
            it.position.to_string(),
            HumanCount(it.lag).to_string(),
            time::duration(Duration::from_secs(it.lag_seconds)),
            HumanCount(it.set_aside).to_string(),
            it.views.join(", "),
        ]);
    }
    writeln!(out, "{}", list.trim_fmt())?;
    for it in projections {
        let notes = notes(it);
        if !notes.is_empty() {
            writeln!(out, "\n{}:", it.name)?;
            notes.iter().try_for_each(|note| writeln!(out, "  {}", harmless(note)))?;
        }
    }
    Ok(())
}

fn state(it: &ProjectionStatus) -> String {
    let percent = |start: u64, position: u64| {
        (position.saturating_sub(start) * 100 / (it.position + it.lag).saturating_sub(start).max(1)).min(100)
    };
    match (&it.error, &it.rebuild) {
        _ if it.inactive => "inactive".to_owned(),
        (Some(_), _) => "failing".to_owned(),
        (None, Some(Rebuild { start, position, .. })) => format!("rebuilding, {}%", percent(*start, *position)),
        (None, None) if it.filling => format!("filling, {}%", percent(it.start, it.position)),
        (None, None) if it.set_aside > 0 => "incomplete".to_owned(),
        (None, None) => "ok".to_owned(),
    }
}

fn notes(it: &ProjectionStatus) -> Vec<String> {
    let mut notes = Vec::from_iter(it.error.clone());
    notes.extend(
        it.rebuild.iter().filter_map(|rebuild| Some(format!("its rebuild fails: {}", rebuild.error.as_ref()?))),
    );
    notes.extend(it.inactive.then(|| "it was stored before annals knew the kind View: apply it again".to_owned()));
    for WrongTypes { column, count: values, last_position } in &it.wrong_types {
        let values = count(*values, "value");
        notes.push(format!("{column} is NULL for {values} of the wrong type, the last at position {last_position}"));
    }
    for event in it.last_set_aside.iter().take(MAX_NAMED) {
        let colon = if event.error.is_empty() { "" } else { ": " };
        notes.push(format!("set aside position {}, event {}{colon}{}", event.position, event.ord, event.error));
    }
    if it.set_aside > 0 {
        notes.push(format!(
            "if the cause can be removed, `annals view rebuild {}` then takes in those that retention has not discarded",
            it.name
        ));
    }
    notes
}
