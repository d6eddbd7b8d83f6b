//! `annals serve`: starts a server, and says where it is.

mod clusters;
mod file;
mod options;
mod reload;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;

use anyhow::Result;
use bytesize::ByteSize;
use clap::{ArgMatches, Args, FromArgMatches};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::options::Options;
use self::options::{Format, Level};
use self::reload::Reloader;
use crate::archive::retention::Policy;
use crate::client::DEFAULT_ADDRESS;
use crate::event::time;
use crate::history::family::Families;
use crate::postgres::managed::ANALYST;
use crate::server::{Config, Server, Storage, families, projections};
use crate::views::Projections;

pub async fn run(options: Options, matches: &ArgMatches) -> Result<()> {
    // With nothing to reload, a server in a terminal ends when that is closed.
    let hears_hangups = options.config.is_some() || !io::stdin().is_terminal();
    let hangups = hears_hangups.then(|| signal(SignalKind::hangup())).transpose()?;
    let (options, file) = options.over_file(matches)?;
    // Only our own messages: the drivers' debugging output quotes what they send.
    let logs = super::logs(&format!("error,kube_client=off,annals={:?}", options.log_level.unwrap_or(Level::Info)))?;
    match options.log_format.unwrap_or(Format::Text) {
        Format::Text => logs.with_target(false).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    let families = families::built_in();
    let projections = projections::built_in(&families);
    let only_checks = options.check;
    let config = options.into_config(families, projections)?;
    if only_checks {
        config.check_files()?;
        let lines = [format!("  listen          {}", config.listen), storage(&config)].into_iter().chain(work(&config));
        return Ok(writeln!(io::stdout(), "the configuration is valid\n{}", Vec::from_iter(lines).join("\n"))?);
    }

    let stop = super::stop_on_signal()?;
    let Some(server) = stop.run_until_cancelled(Server::start(&config, stop.clone())).await.transpose()? else {
        return Ok(());
    };
    tracing::info!(address = %server.address, version = env!("CARGO_PKG_VERSION"), "ready");
    // A server must go on even if nobody reads its output.
    _ = io::stdout().write_all(banner(&server, &config).as_bytes());
    let reloader = Reloader::new(matches.clone(), server.controls.clone(), file, config);
    let _reloading = hangups.map(|hangups| AbortOnDropHandle::new(tokio::spawn(reloader.run(hangups))));
    Ok(server.run().await?)
}

/// Starts a server inside this process, from the flags of `annals serve` and with these lists in place of the
/// built-in ones. Returns its address, and its task.
pub async fn start_server(
    flags: &[&str],
    families: Families,
    projections: Projections,
) -> Result<(SocketAddr, AbortOnDropHandle<()>)> {
    let command = Options::augment_args(clap::Command::new("serve").no_binary_name(true));
    let options = Options::from_arg_matches(&command.try_get_matches_from(flags)?)?;
    let server = Server::start(&options.into_config(families, projections)?, CancellationToken::new()).await?;
    Ok((server.address, AbortOnDropHandle::new(tokio::spawn(async { server.run().await.expect("the server runs") }))))
}

fn banner(server: &Server, config: &Config) -> String {
    let url = format!("{}://{}", if config.https.is_some() { "https" } else { "http" }, server.address);
    let mut lines = vec![format!("annals {} is listening on {url}", env!("CARGO_PKG_VERSION"))];
    lines.push(storage(config));
    if let Some(postgres) = &server.postgres {
        let socket = postgres.socket_directory().to_string_lossy().replace('\'', r"'\''");
        lines.push(format!("  Postgres {:<6} psql -U annals -h '{socket}'", postgres.version()));
    }
    lines.extend(work(config));
    let url = url.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]");
    lines.push(format!("\nOpen {url}/ in a browser, or try in another terminal:"));
    lines.extend((url != DEFAULT_ADDRESS).then(|| format!("  export ANNALS_ADDR={url}")));
    lines.push(match config.acl {
        true if config.bootstrap_token.is_some() => "  export ANNALS_TOKEN=<the bootstrap token>".to_owned(),
        true => "  annals acl bootstrap     # once; then export ANNALS_TOKEN=<its SecretID>".to_owned(),
        false => format!(r#"  curl {url}/v1/events -d '{{"Topic":"Hello","Key":"world"}}'"#),
    });
    lines.push("  annals status\n  annals replay\n  annals tail\n".to_owned());
    lines.join("\n")
}

fn storage(config: &Config) -> String {
    match &config.storage {
        Storage::External(settings) => format!("  database        {settings}"),
        Storage::Managed { data_dir, .. } => format!("  data directory  {}", data_dir.display()),
    }
}

/// A line for each cluster, and those for retention and for analysts.
fn work(config: &Config) -> Vec<String> {
    let mut lines = Vec::from_iter(config.recorders.iter().map(|recorder| format!("  following       {recorder}")));
    lines.extend(config.abilities.clusters.values().map(|cluster| format!("  acting on       {cluster}")));
    let Policy { age, bytes, archive, views_age, archive_age, .. } = &config.retention;
    let size = bytes.map(|bytes| ByteSize(bytes).display().si().to_string());
    let limits = Vec::from_iter(age.map(time::duration).into_iter().chain(size));
    if !limits.is_empty() {
        let rest = archive.as_ref().map(|profile| format!(", and the rest in {profile}")).unwrap_or_default();
        lines.push(format!("  retaining       {}{rest}", limits.join(" or ")));
    }
    lines.extend(views_age.map(|age| format!("  views for       {}", time::duration(age))));
    lines.extend(archive_age.map(|age| format!("  archive for     {}", time::duration(age))));
    if let (Some(listen), Storage::Managed { data_dir, .. }) = (&config.sql_listen, &config.storage) {
        let (address, file) = (listen.address, listen.password_file(data_dir));
        lines.push(format!(
            "  SQL             postgres://{ANALYST}@{address}/annals, with the password in {}",
            file.display()
        ));
    }
    lines
}
