//! `annals serve`: gathers its settings, and says where it is.

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, ValueEnum};
use serde::Deserialize;

use crate::client::DEFAULT_ADDRESS;
use crate::model::{decode, source, time};
use crate::postgres::Settings;
use crate::server::{Config, Server, Storage};

const DEFAULT_LISTEN: &str = "127.0.0.1:4650";
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A flag wins over its variable, and that over the file.
#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The address to listen on [default: 127.0.0.1:4650]
    #[arg(long, env = "ANNALS_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where the private Postgres keeps the log [default: ~/.local/share/annals]
    #[arg(long, env = "ANNALS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Use this database instead of a private one; DATABASE_URL works too
    #[arg(long, env = "ANNALS_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    /// The directory of the private Postgres's programs [default: searched for]
    #[arg(long, env = "ANNALS_POSTGRES_BIN", value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
    /// The source that Nomad's clients read when they name none; it is stored [default: local]
    #[arg(long, env = "ANNALS_DEFAULT_SOURCE", value_name = "NAME")]
    default_source: Option<String>,
    /// Listen beyond loopback, although whoever can connect can read and append
    #[arg(long, env = "ANNALS_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// Refused: this version has no access control
    #[arg(long, env = "ANNALS_ACL", value_parser = BoolishValueParser::new(), hide = true)]
    acl: bool,
    /// A host name under which clients reach this server (repeatable)
    #[arg(long, env = "ANNALS_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// How often to look for new events when no notification comes [default: 1s]
    #[arg(long, env = "ANNALS_POLL_INTERVAL", value_name = "DURATION")]
    poll_interval: Option<String>,
    /// How much to log [default: info]
    #[arg(long, env = "ANNALS_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    log_level: Option<Level>,
    /// How to write the log on standard error [default: text]
    #[arg(long, env = "ANNALS_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<Format>,
    /// A TOML file of these settings, with underscores in their names
    #[arg(long, env = "ANNALS_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Text,
    Json,
}

pub async fn run(options: Options, matches: &ArgMatches) -> Result<()> {
    let options = options.over_file(matches)?;
    // Only our own messages: the drivers' debugging output quotes what they send.
    let logs = super::logs(&format!("error,annals={:?}", options.log_level.unwrap_or(Level::Info)))?;
    match options.log_format.unwrap_or(Format::Text) {
        Format::Text => logs.with_target(false).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    let config = options.into_config()?;

    let stop = super::stop_on_signal()?;
    let Some(server) = stop.run_until_cancelled(Server::start(&config)).await.transpose()? else {
        return Ok(());
    };
    tracing::info!(address = %server.address, version = env!("CARGO_PKG_VERSION"), "ready");
    // A server must go on even if nobody reads its output.
    _ = io::stdout().write_all(banner(&server, &config.storage).as_bytes());
    server.run(stop).await;
    Ok(())
}

impl Options {
    /// Fills in from the file what flags and variables leave open.
    fn over_file(mut self, matches: &ArgMatches) -> Result<Self> {
        let file = self.config.as_deref().map(|path| Self::read(path).with_context(|| path.display().to_string()));
        let file = file.transpose()?.unwrap_or_default();
        // The two kinds of storage are one setting: the stronger place decides.
        self.database_url.take_if(|url| url.is_empty());
        let is_flag = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        self.data_dir.take_if(|_| is_flag("database_url") && !is_flag("data_dir"));
        self.database_url.take_if(|_| is_flag("data_dir") && !is_flag("database_url"));
        if self.data_dir.is_none() && self.database_url.is_none() {
            (self.data_dir, self.database_url) = (file.data_dir, file.database_url);
        }
        let switch = |name, given, in_file| {
            if matches.value_source(name) == Some(ValueSource::DefaultValue) { in_file } else { given }
        };
        Ok(Self {
            listen: self.listen.or(file.listen),
            postgres_bin: self.postgres_bin.or(file.postgres_bin),
            default_source: self.default_source.or(file.default_source),
            insecure: switch("insecure", self.insecure, file.insecure),
            acl: switch("acl", self.acl, file.acl),
            allow_host: if self.allow_host.is_empty() { file.allow_host } else { self.allow_host },
            poll_interval: self.poll_interval.or(file.poll_interval),
            log_level: self.log_level.or(file.log_level),
            log_format: self.log_format.or(file.log_format),
            ..self
        })
    }

    fn read(path: &Path) -> Result<Self> {
        let text = io::read_to_string(decode::decode(std::fs::File::open(path)?)?)?;
        // The error's own text would quote the line, which may hold a password.
        let mut file: Self = toml::from_str(&text).map_err(|error| {
            let line = 1 + text[..error.span().map_or(0, |span| span.start)].matches('\n').count();
            anyhow::anyhow!("line {line}: {}", error.message())
        })?;
        for relative in [&mut file.data_dir, &mut file.postgres_bin].into_iter().flatten() {
            *relative = path.with_file_name(&relative);
        }
        Ok(file)
    }

    fn into_config(self) -> Result<Config> {
        ensure!(
            !self.acl,
            "--acl: this version has no access control. Keep to loopback, or use --insecure behind a proxy that has"
        );
        let listen = address(self.listen.as_deref().unwrap_or(DEFAULT_LISTEN))?;
        ensure!(
            listen.ip().is_loopback() || self.insecure,
            "refusing to listen on {listen} without access control (--acl): whoever can connect could read and append. \
             Give --insecure if the network is trusted"
        );
        let common_url = || std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty());
        let managed = |data_dir| {
            Ok::<_, io::Error>(Storage::Managed {
                data_dir: std::path::absolute(data_dir)?,
                postgres_bin: self.postgres_bin,
            })
        };
        let storage = match (self.data_dir, self.database_url) {
            (Some(_), Some(_)) => bail!("give --data-dir or --database-url, not both"),
            (Some(data_dir), None) => managed(data_dir)?,
            (None, url) => match url.or_else(common_url) {
                Some(url) => Storage::External(Box::new(Settings::from_url(&url)?)),
                None => managed(default_data_dir()?)?,
            },
        };
        let poll_interval =
            self.poll_interval.as_deref().map(time::parse_duration).transpose().context("--poll-interval")?;
        ensure!(poll_interval != Some(Duration::ZERO), "--poll-interval: must be longer than zero");
        Ok(Config {
            listen,
            allowed_hosts: self.allow_host,
            storage,
            default_source: self
                .default_source
                .as_deref()
                .map(source::parse_name)
                .transpose()
                .context("--default-source")?,
            poll_interval: poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL),
        })
    }
}

fn address(text: &str) -> Result<SocketAddr> {
    let addresses = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    addresses
        .with_context(|| format!("--listen: must be an address and a port, such as {DEFAULT_LISTEN}, not {text:?}"))
}

fn default_data_dir() -> Result<PathBuf> {
    let xdg = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = xdg.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(data.context("there is no home directory: give --data-dir")?.join("annals"))
}

fn banner(server: &Server, storage: &Storage) -> String {
    let url = format!("http://{}", server.address);
    let mut lines = vec![format!("annals {} is listening on {url}", env!("CARGO_PKG_VERSION"))];
    match storage {
        Storage::External(settings) => lines.push(format!("  database        {settings}")),
        Storage::Managed { data_dir, .. } => lines.push(format!("  data directory  {}", data_dir.display())),
    }
    if let Some(postgres) = &server.postgres {
        let socket = postgres.socket_directory().to_string_lossy().replace('\'', r"'\''");
        lines.push(format!("  Postgres {:<6} psql -U annals -h '{socket}'", postgres.version()));
    }
    let url = url.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]");
    lines.push("\nTry, in another terminal:".to_owned());
    lines.extend((url != DEFAULT_ADDRESS).then(|| format!("  export ANNALS_ADDR={url}")));
    lines.push(format!(r#"  curl {url}/v1/events -d '{{"Topic":"Hello","Key":"world"}}'"#));
    lines.push("  annals replay\n  annals tail\n".to_owned());
    lines.join("\n")
}
