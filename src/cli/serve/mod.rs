//! `annals serve`: starts a server, and says where it is.

mod clusters;
mod options;

use std::io::{self, Write};
use std::net::SocketAddr;

use anyhow::Result;
use bytesize::ByteSize;
use clap::{ArgMatches, Args, FromArgMatches};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::options::Options;
use self::options::{Format, Level};
use crate::archive::retention::Policy;
use crate::client::DEFAULT_ADDRESS;
use crate::history::family::Families;
use crate::server::{Config, Server, Storage, families, projections};
use crate::views::Projections;

pub async fn run(options: Options, matches: &ArgMatches) -> Result<()> {
    let options = options.over_file(matches)?;
    // Only our own messages: the drivers' debugging output quotes what they send.
    let logs = super::logs(&format!("error,kube_client=off,annals={:?}", options.log_level.unwrap_or(Level::Info)))?;
    match options.log_format.unwrap_or(Format::Text) {
        Format::Text => logs.with_target(false).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    let families = families::built_in();
    let projections = projections::built_in(&families);
    let config = options.into_config(families, projections).await?;

    let stop = super::stop_on_signal()?;
    let Some(server) = stop.run_until_cancelled(Server::start(&config, stop.clone())).await.transpose()? else {
        return Ok(());
    };
    tracing::info!(address = %server.address, version = env!("CARGO_PKG_VERSION"), "ready");
    // A server must go on even if nobody reads its output.
    _ = io::stdout().write_all(banner(&server, &config).as_bytes());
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
    let server = Server::start(&options.into_config(families, projections).await?, CancellationToken::new()).await?;
    Ok((server.address, AbortOnDropHandle::new(tokio::spawn(async { server.run().await.expect("the server runs") }))))
}

fn banner(server: &Server, config: &Config) -> String {
    let url = format!("{}://{}", if config.https.is_some() { "https" } else { "http" }, server.address);
    let mut lines = vec![format!("annals {} is listening on {url}", env!("CARGO_PKG_VERSION"))];
    match &config.storage {
        Storage::External(settings) => lines.push(format!("  database        {settings}")),
        Storage::Managed { data_dir, .. } => lines.push(format!("  data directory  {}", data_dir.display())),
    }
    if let Some(postgres) = &server.postgres {
        let socket = postgres.socket_directory().to_string_lossy().replace('\'', r"'\''");
        lines.push(format!("  Postgres {:<6} psql -U annals -h '{socket}'", postgres.version()));
    }
    lines.extend(config.recorders.iter().map(|recorder| format!("  following       {recorder}")));
    let Policy { age, bytes, archive, .. } = &config.retention;
    let age = age.map(|age| humantime::format_duration(age).to_string());
    let limits = Vec::from_iter(age.into_iter().chain(bytes.map(|bytes| ByteSize(bytes).display().si().to_string())));
    if !limits.is_empty() {
        let rest = archive.as_ref().map(|profile| format!(", and the rest in {profile}")).unwrap_or_default();
        lines.push(format!("  retaining       {}{rest}", limits.join(" or ")));
    }
    let url = url.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]");
    lines.push(format!("\nOpen {url}/ in a browser, or try in another terminal:"));
    lines.extend((url != DEFAULT_ADDRESS).then(|| format!("  export ANNALS_ADDR={url}")));
    lines.push(match config.acl {
        true => "  annals acl bootstrap     # once; then export ANNALS_TOKEN=<its SecretID>".to_owned(),
        false => format!(r#"  curl {url}/v1/events -d '{{"Topic":"Hello","Key":"world"}}'"#),
    });
    lines.push("  annals status\n  annals replay\n  annals tail\n".to_owned());
    lines.join("\n")
}
