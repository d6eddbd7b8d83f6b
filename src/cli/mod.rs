//! The command line. A command that asks a server goes through the library's [`Client`].

mod admin;
mod delivery;
mod edits;
mod export;
pub mod import;
mod incident;
mod kubeconfig;
mod lines;
mod read;
mod recover;
mod resources;
mod serve;
mod short_ids;
mod source;
mod sql;
pub mod status;
mod travel;
mod view;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

pub use self::serve::start_server;
use crate::acl::rights;
use crate::client::{Client, DEFAULT_ADDRESS};
use crate::event::text::{harmless, shorten};
use crate::event::time::Zone;

/// The longest error that is printed: a few screens.
const ERROR_CHARACTERS: usize = 32_000;

/// The flight recorder of a cluster: a persistent event log and query server on Postgres.
#[derive(Parser)]
#[command(name = "annals", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show and read times in this zone: local, or one such as Europe/Berlin; JSON, CSV and servers stay in UTC [default: UTC]
    #[arg(long, global = true, env = "ANNALS_TIME_ZONE", value_name = "ZONE", value_parser = parse_zone)]
    #[arg(help_heading = "Times", allow_hyphen_values = true, hide_env_values = true)]
    time_zone: Option<Zone>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server, with a private Postgres or on your own
    Serve(Box<serve::Options>),
    /// Append the frames in files or standard input; safe to run again
    Import(import::Options),
    /// List what somebody did, and who: in Nomad, in Kubernetes and in annals itself
    Changes(Box<incident::changes::Options>),
    /// List what went wrong: crash loops, OOM kills, failed deployments, lost nodes and so on
    Problems(incident::problems::Options),
    /// Show what is wrong with an object, and the changes that are worth a look
    Why(incident::why::Options),
    /// Compare two moments of a namespace or a source
    Diff(incident::diff::Options),
    /// Print the stored events that match, and end
    Replay(read::Options),
    /// Print new events as they come, or from --index, --after or --since on
    Tail(read::Tail),
    /// Show an object, or list those of a topic, now or as they were
    Get(travel::get::Options),
    /// Show each version of an object, and what changed
    History(travel::History),
    /// Show the status and events of a resource, or of a recorded Kubernetes object
    Describe(resources::describe::Options),
    /// Print a kubeconfig with which kubectl and k9s show a recorded cluster as it was
    Kubeconfig(kubeconfig::Options),
    /// Print the manifests that bring a namespace or an object back; it never touches a cluster
    Recover(recover::Options),
    /// Create or change the resources in manifests, all or none
    Apply(resources::apply::Apply),
    /// Delete applied resources; it never touches a recorded cluster
    Delete(resources::apply::Delete),
    /// Keep a file current with a resource
    Sync(resources::sync::Options),
    /// Run an action of a Blueprint, such as `snapshot backup`, and wait for its result
    Run(resources::run::Run),
    /// Stop a run, and wait for its deferred phase
    Cancel(resources::run::Cancel),
    /// Try the location and the credentials of a Profile
    Profile(resources::profile::Options),
    /// Run a query on the views, such as jobs, allocations, task_events and events
    Sql(sql::Sql),
    /// Show how far the projections behind the views have come, or rebuild one
    View(view::Options),
    /// Open psql on a server's private Postgres
    Psql(sql::Psql),
    /// Write the events that match as NDJSON, CSV or Parquet
    Export(export::Options),
    /// Manage the filters and positions that `tail --consumer` resumes from
    Consumer(delivery::consumer::Options),
    /// Show how webhooks are being delivered, send a sample, or skip a delivery
    Sink(delivery::sink::Options),
    /// Show what fires, or tell from history when an Alert would have fired
    Alert(delivery::alert::Options),
    /// Manage tokens, policies, roles and logins
    Acl(admin::acl::Options),
    /// Show or change annals's own configuration and servers
    Operator(admin::operator::Options),
    /// Save, check or restore the log and all state
    Snapshot(admin::snapshot::Options),
    /// Recompute the chain of hashes, from the server or from files, and name the first bad position
    Verify(admin::verify::Verify),
    /// Print a signed statement of the log's head, to keep elsewhere
    Checkpoint(admin::verify::Sign),
    /// Show the payloads that match, and with --yes erase them from every copy; the hashes still hold
    Erase(Box<admin::erase::Options>),
    /// Show the server, its log and its sources; fails if appends cannot succeed
    Status(status::Options),
    /// List the sources, retire one, or bring one back
    Source(source::Options),
    /// Give kubectl the token in ANNALS_TOKEN, as a kubeconfig has it ask for
    #[command(name = kubeconfig::CREDENTIAL_COMMAND, hide = true)]
    KubeCredential,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Server")]
struct Connection {
    /// The server's address
    #[arg(long, global = true, env = "ANNALS_ADDR", default_value = DEFAULT_ADDRESS, value_name = "URL", hide_env_values = true)]
    addr: String,
    /// A token's secret
    #[arg(long, global = true, env = "ANNALS_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The authority of the server's certificate, in PEM [default: the system's]
    #[arg(long, global = true, env = "ANNALS_CACERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl Connection {
    fn client(&self) -> Result<Client> {
        let mut client = Client::new(if self.addr.is_empty() { DEFAULT_ADDRESS } else { &self.addr })?;
        if let Some(token) = self.token.as_deref().filter(|token| !token.is_empty()) {
            client = client.with_token(token)?;
        }
        Ok(self.ca_cert.iter().try_fold(client, Client::with_ca_file)?)
    }

    /// Asks for the status too, so that a wrong address or token fails at once rather than being retried.
    async fn open(&self) -> Result<(Client, crate::Status)> {
        let client = self.client()?;
        match client.status().await {
            Err(error) if error == rights::denied() => {
                Err(error).context("ANNALS_TOKEN is missing, unknown or expired")
            }
            status => Ok((client, status?)),
        }
    }
}

/// Runs the command that the process's arguments give.
pub fn main() -> ExitCode {
    // Libraries that set up their own TLS take the process's provider.
    _ = crate::tls::identity::provider().install_default();
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(cli, &matches));
        // A thread that still waits for standard input must not keep the process.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as with `| head`.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            // An error can quote an event or a file, whose text must not act on the terminal.
            let message = format!("{error:#}");
            let message = shorten(&message, ERROR_CHARACTERS);
            _ = writeln!(io::stderr(), "error: {}", Vec::from_iter(message.lines().map(harmless)).join("\n"));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, time_zone }: Cli, matches: &ArgMatches) -> Result<()> {
    if !matches!(command, Command::Serve(_)) {
        time_zone.unwrap_or(Zone::UTC).choose();
        // The client says when it retries.
        logs("annals=warn,annals::cli=info,annals::client=info,annals::archive=off")?
            .without_time()
            .with_target(false)
            .init();
    }
    match command {
        Command::Serve(options) => serve::run(*options, matches.subcommand_matches("serve").unwrap_or(matches)).await,
        Command::Import(options) => import::run(options).await,
        Command::Changes(options) => incident::changes::run(*options).await,
        Command::Problems(options) => incident::problems::run(options).await,
        Command::Why(options) => incident::why::run(options).await,
        Command::Diff(options) => incident::diff::run(options).await,
        Command::Replay(options) => read::replay(options).await,
        Command::Tail(options) => read::tail(options).await,
        Command::Get(options) => travel::get::run(options).await,
        Command::History(options) => travel::history(options).await,
        Command::Describe(options) => resources::describe::run(options).await,
        Command::Kubeconfig(options) => kubeconfig::run(options).await,
        Command::KubeCredential => kubeconfig::print_credential(),
        Command::Recover(options) => recover::run(options).await,
        Command::Apply(options) => resources::apply::apply(options).await,
        Command::Delete(options) => resources::apply::delete(options).await,
        Command::Sync(options) => resources::sync::run(options).await,
        Command::Run(options) => resources::run::run(options).await,
        Command::Cancel(options) => resources::run::cancel(options).await,
        Command::Profile(options) => resources::profile::run(options).await,
        Command::Sql(options) => sql::sql(options).await,
        Command::View(options) => view::run(options).await,
        Command::Psql(options) => sql::psql(options),
        Command::Export(options) => export::run(options).await,
        Command::Consumer(options) => delivery::consumer::run(options).await,
        Command::Sink(options) => delivery::sink::run(options).await,
        Command::Alert(options) => delivery::alert::run(options).await,
        Command::Acl(options) => admin::acl::run(options).await,
        Command::Operator(options) => admin::operator::run(options).await,
        Command::Snapshot(options) => admin::snapshot::run(options).await,
        Command::Verify(options) => admin::verify::verify(options).await,
        Command::Checkpoint(options) => admin::verify::checkpoint(options).await,
        Command::Erase(options) => admin::erase::run(*options).await,
        Command::Status(options) => status::run(options).await,
        Command::Source(options) => source::run(options).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "annals", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

fn parse_zone(text: &str) -> crate::Result<Zone> {
    match text.to_ascii_lowercase().as_str() {
        "" => Ok(Zone::UTC),
        "local" => Ok(Zone::Local),
        _ => text.parse(),
    }
}

type Logs = tracing_subscriber::fmt::SubscriberBuilder<
    tracing_subscriber::fmt::format::DefaultFields,
    tracing_subscriber::fmt::format::Format,
    EnvFilter,
    fn() -> io::Stderr,
>;

fn logs(filter: &str) -> Result<Logs> {
    let logs = tracing_subscriber::fmt().log_internal_errors(false).with_ansi(has_colour(&io::stderr()));
    Ok(logs.with_env_filter(EnvFilter::try_new(filter)?).with_writer(io::stderr as fn() -> io::Stderr))
}

fn stop_on_signal() -> io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

fn default_data_dir() -> Result<PathBuf> {
    let xdg = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = xdg.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(data.context("there is no home directory: give --data-dir")?.join("annals"))
}

fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A bar that shows a share done and the time left. It is hidden unless standard error is a terminal.
fn progress_bar(doing: &'static str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")?;
    Ok(ProgressBar::new(1).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear))
}

/// "1 frame", "1,334 events".
fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_serve_flag_has_its_variable() {
        let cli = Cli::command();
        cli.clone().debug_assert();
        // A stray variable must not keep a server from starting.
        for flag in cli.find_subcommand("serve").unwrap().get_arguments().filter(|flag| flag.get_id() != "check") {
            let expected = format!("ANNALS_{}", flag.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(expected.as_str()));
        }
    }
}
