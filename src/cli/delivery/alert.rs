//! `annals alert`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};

use super::print_json;
use crate::Client;
use crate::api::alert::{AlertStatus, Notice, State};
use crate::api::table;
use crate::api::warning::Warning;
use crate::cli::incident::fixed_time;
use crate::cli::resources::{Namespace, manifests};
use crate::cli::{Connection, count};
use crate::event::text::harmless;
use crate::event::time;
use crate::resources::Kind;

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
    /// Show each Alert, and the groups that fire
    List,
    /// Tell when the Alerts in manifests would have fired; nothing is stored or sent
    Test(Test),
}

#[derive(Args)]
struct Test {
    /// A file or folder of manifests, or - for standard input (repeatable)
    #[arg(long = "filename", short, required = true, value_name = "PATH")]
    files: Vec<PathBuf>,
    /// A time, a date, or an age
    #[arg(long, value_name = "TIME", default_value = "24h")]
    since: String,
    /// The end [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Count each event at its own time and not at its arrival, as imported history needs
    #[arg(long)]
    own_times: bool,
    #[command(flatten)]
    namespace: Namespace,
}

pub async fn run(Options { command, json, connection }: Options) -> Result<()> {
    let (client, _) = connection.open().await?;
    match command {
        Command::List => {
            let alerts: Vec<AlertStatus> = client.get("alerts", &[]).await?;
            if json { print_json(&alerts) } else { print(&alerts) }
        }
        Command::Test(options) => test(&client, options, json).await,
    }
}

async fn test(client: &Client, Test { files, since, until, own_times, namespace }: Test, json: bool) -> Result<()> {
    let mut manifests = manifests::read(&files, &namespace.name)?;
    manifests.retain(|it| it.resource.id().kind() == Kind::Alert.as_str());
    ensure!(!manifests.is_empty(), "the input has no resource of the kind Alert");
    let period = [
        ("since", fixed_time("since", Some(&since))?),
        ("until", fixed_time("until", until.as_deref())?),
        ("own_times", Some(own_times.to_string())),
    ];
    let (mut notices, mut totals) = (Vec::new(), Vec::new());
    for manifest in manifests {
        let (id, trial) =
            (manifest.resource.id(), client.test_alert(&manifest.resource, &period).await.context(manifest.place)?);
        trial.warnings.iter().for_each(|it| Warning::new(it.code, format!("{}: {it}", id.name())).log());
        let fired = trial.notices.iter().filter(|it| it.state == State::Firing && !it.repeat).count();
        let matches = format!("{} match{}", trial.matches, if trial.matches == 1 { "" } else { "es" });
        totals.push(format!("{} would have fired {}, on {matches}.", id.name(), count(fired as u64, "time")));
        notices.extend(trial.notices);
    }
    notices.sort_by_key(|notice| notice.time);
    if json {
        return print_json(&notices);
    }
    if !notices.is_empty() {
        writeln!(io::stdout(), "{}\n", table_of(&notices))?;
    }
    Ok(writeln!(io::stdout(), "{}", totals.join("\n"))?)
}

fn print(alerts: &[AlertStatus]) -> Result<()> {
    let mut list = table::plain(["ALERT", "STATE", "FIRES ON"]);
    for AlertStatus { namespace, name, condition, inactive, silenced_until, firing } in alerts {
        let state = match (inactive, silenced_until) {
            (Some(_), _) => "inactive".to_owned(),
            _ if !firing.is_empty() => format!("{} firing", firing.len()),
            (_, Some(until)) => format!("silenced until {}", time::seconds(*until)),
            _ => "ok".to_owned(),
        };
        let text = inactive.as_ref().map_or_else(|| condition.clone(), |cause| format!("nothing: {cause}"));
        list.add_row([format!("{namespace}/{name}"), state, harmless(&text).into_owned()]);
    }
    writeln!(io::stdout(), "{}", list.trim_fmt())?;
    let firing = Vec::from_iter(alerts.iter().flat_map(|it| it.firing.iter().cloned()));
    if !firing.is_empty() {
        writeln!(io::stdout(), "\n{}", table_of(&firing))?;
    }
    Ok(())
}

fn table_of(notices: &[Notice]) -> String {
    let mut list = table::plain(["TIME", "ALERT", "STATE", "WHAT"]);
    for Notice { name, state, summary, time, repeat, details, .. } in notices {
        let state = match state {
            State::Firing if *repeat => "still firing",
            State::Firing => "firing",
            State::Resolved => "resolved",
        };
        let mut lines = vec![summary.clone()];
        if let Some(details) = details {
            lines.extend(Some(details.text.clone()).filter(|text| !text.is_empty()));
            lines.extend(details.suspects.iter().map(|suspect| format!("suspect: {suspect}")));
        }
        let what = Vec::from_iter(lines.iter().map(|line| harmless(line))).join("\n");
        list.add_row([time::seconds(*time), name.clone(), state.to_owned(), what]);
    }
    list.trim_fmt()
}
