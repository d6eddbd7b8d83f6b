//! The settings of `annals serve`, from flags, variables and a file.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, ValueEnum};
use serde::Deserialize;

use super::clusters;
use super::file::ConfigFile;
use crate::actions::Abilities;
use crate::api::resource::id::DEFAULT_NAMESPACE;
use crate::archive::retention::{Policy, parse_size};
use crate::cli::default_data_dir;
use crate::cli::resources::reference;
use crate::event::{decode, source, time};
use crate::history::family::Families;
use crate::kubernetes::{control, recorder as kubernetes};
use crate::nomad::recorder as nomad;
use crate::postgres::Settings;
use crate::postgres::managed::Listen;
use crate::resources::Kind;
use crate::secrets::{MasterKey, SecretPath};
use crate::server::{Config, Identity, KeyConfig, Storage};
use crate::views::{Projections, declared};

const DEFAULT_LISTEN: &str = "127.0.0.1:4650";
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_SQL_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_RETAINED_OBJECTS: u64 = 10_000;
const DEFAULT_VIEW_SCHEMA: &str = "views";
const MIN_AGE: Duration = Duration::from_secs(1);
/// A key is no flag, since those show in the list of processes.
const KEY_VARIABLE: &str = "ANNALS_MASTER_KEY";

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
    /// A standby of that database, which serves replays and SQL
    #[arg(long, env = "ANNALS_READ_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    read_database_url: Option<String>,
    /// The directory of the private Postgres's programs [default: searched for]
    #[arg(long, env = "ANNALS_POSTGRES_BIN", value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
    /// Record a Nomad cluster as the source NAME (repeatable); NOMAD_TOKEN and the TLS variables apply
    #[arg(long, env = "ANNALS_NOMAD", value_name = "[NAME=]URL[,URL]", value_delimiter = ' ', hide_env_values = true)]
    #[serde(skip)]
    nomad: Vec<String>,
    #[arg(skip)]
    #[serde(rename = "nomad")]
    nomad_tables: Vec<nomad::Settings>,
    /// Record only these topics, which needs no management token (repeatable) [default: all]
    #[arg(long, env = "ANNALS_NOMAD_TOPIC", value_name = "TOPIC[:KEY]", value_delimiter = ',')]
    nomad_topic: Vec<String>,
    /// Record a Kubernetes cluster as the source NAME (repeatable); in-cluster uses the Pod's own account
    #[arg(long, env = "ANNALS_KUBERNETES", value_name = "[NAME=]KUBECONFIG", value_delimiter = ',')]
    #[serde(skip)]
    kubernetes: Vec<String>,
    #[arg(skip)]
    #[serde(rename = "kubernetes")]
    kubernetes_tables: Vec<kubernetes::Settings>,
    /// Record this kind too, such as Secret, '*.cert-manager.io' or '*'; -ConfigMap leaves one out (repeatable)
    #[arg(
        long,
        env = "ANNALS_KUBERNETES_KIND",
        value_name = "KIND[.GROUP]",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    kubernetes_kind: Vec<String>,
    /// Record only this namespace, which needs no rights outside it (repeatable) [default: all]
    #[arg(long, env = "ANNALS_KUBERNETES_NAMESPACE", value_name = "NAME", value_delimiter = ',')]
    kubernetes_namespace: Vec<String>,
    /// Store the secrets in followed clusters' events as they come
    #[arg(long, env = "ANNALS_NO_REDACT", value_parser = BoolishValueParser::new())]
    no_redact: bool,
    /// Keep each redacted value too, encrypted under the master key, for get --reveal and recover --reveal
    #[arg(long, env = "ANNALS_SEAL", value_parser = BoolishValueParser::new())]
    seal: bool,
    /// Also redact what is at this path in a payload, such as Job.Meta.* (repeatable)
    #[arg(long, env = "ANNALS_REDACT_PATH", value_name = "PATH", value_delimiter = ',')]
    redact_path: Vec<String>,
    /// Do not redact what is at this path, such as **.Env.DB_HOST or **.env[JAVA_*] (repeatable)
    #[arg(long, env = "ANNALS_KEEP_PATH", value_name = "PATH", value_delimiter = ',')]
    keep_path: Vec<String>,
    /// A file of 64 hex digits; ANNALS_MASTER_KEY works too [default: DATA_DIR/master.key]
    #[arg(long, env = "ANNALS_MASTER_KEY_FILE", value_name = "FILE")]
    master_key_file: Option<PathBuf>,
    /// Make this server's master key the log's, in place of one that is lost
    #[arg(long, env = "ANNALS_REPLACE_MASTER_KEY", value_parser = BoolishValueParser::new())]
    #[serde(skip)]
    replace_master_key: bool,
    /// On your own database, a login without rights as which POST /v1/sql runs
    #[arg(long, env = "ANNALS_SQL_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    sql_database_url: Option<String>,
    /// The time limit of a query in SQL [default: 30s]
    #[arg(long, env = "ANNALS_SQL_TIMEOUT", value_name = "DURATION")]
    sql_timeout: Option<String>,
    /// Open the private Postgres here to the read-only login analyst; beyond loopback it needs --tls-cert
    #[arg(long, env = "ANNALS_SQL_LISTEN", value_name = "HOST:PORT")]
    sql_listen: Option<String>,
    /// A file with that login's password [default: DATA_DIR/sql.password, which is made]
    #[arg(long, env = "ANNALS_SQL_PASSWORD_FILE", value_name = "FILE")]
    sql_password_file: Option<PathBuf>,
    /// The SQL schema of the declared Views [default: views]
    #[arg(long, env = "ANNALS_VIEW_SCHEMA", value_name = "NAME")]
    view_schema: Option<String>,
    /// Prune what was recorded longer ago than this, such as 30d [default: keep all]
    #[arg(long, env = "ANNALS_RETAIN", value_name = "DURATION")]
    retain: Option<String>,
    /// Prune the oldest events to keep the log within about this, such as 50GB
    #[arg(long, env = "ANNALS_RETAIN_SIZE", value_name = "SIZE")]
    retain_size: Option<String>,
    /// Keep SQL, time travel and changes answering for this long, such as 1y, after the events are pruned
    #[arg(long, env = "ANNALS_RETAIN_VIEWS", value_name = "DURATION")]
    retain_views: Option<String>,
    /// Delete the archive's files once all of each is older than this, such as 7y [default: keep all]
    #[arg(long, env = "ANNALS_RETAIN_ARCHIVE", value_name = "DURATION")]
    retain_archive: Option<String>,
    /// How many objects of a topic time travel keeps past a prune, if annals would not see them end [default: 10000]
    #[arg(long, env = "ANNALS_RETAIN_OBJECTS", value_name = "COUNT")]
    retain_objects: Option<u64>,
    /// Prune only what has been archived in this Profile
    #[arg(long, env = "ANNALS_ARCHIVE_PROFILE", value_name = "[NAMESPACE/]NAME")]
    archive_profile: Option<String>,
    /// The folder that Profiles of the type file are confined to [default: that type is off]
    #[arg(long, env = "ANNALS_FILE_ROOT", value_name = "DIR")]
    file_root: Option<PathBuf>,
    /// Let Blueprints run programs on this machine, as the server's user
    #[arg(long, env = "ANNALS_ALLOW_EXEC", value_parser = BoolishValueParser::new())]
    allow_exec: bool,
    /// Let runs that name the cluster NAME act on it, with this login (repeatable)
    #[arg(long, env = "ANNALS_ACT_ON", value_name = "NAME=KUBECONFIG", value_delimiter = ',')]
    #[serde(skip)]
    act_on: Vec<String>,
    #[arg(skip)]
    #[serde(rename = "act_on")]
    act_on_tables: Vec<control::Settings>,
    /// A namespace in which they may act, or '*' for all (repeatable)
    #[arg(long, env = "ANNALS_ACT_IN", value_name = "NAMESPACE", value_delimiter = ',')]
    act_in: Vec<String>,
    /// As the leader, run no ActionSet, Schedule, Sink or retention; for a restored copy of a log
    #[arg(long, env = "ANNALS_NO_UPKEEP", value_parser = BoolishValueParser::new())]
    no_upkeep: bool,
    /// The source that Nomad's clients read when they name none [default: the first followed, or local]
    #[arg(long, env = "ANNALS_DEFAULT_SOURCE", value_name = "NAME")]
    default_source: Option<String>,
    /// Listen beyond loopback, although whoever can connect can read and append
    #[arg(long, env = "ANNALS_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// Require a token, with Nomad's access control
    #[arg(long, env = "ANNALS_ACL", value_parser = BoolishValueParser::new())]
    acl: bool,
    /// With --acl, a file with a UUID that becomes the first management token, in place of `acl bootstrap`
    #[arg(long, env = "ANNALS_BOOTSTRAP_TOKEN_FILE", value_name = "FILE")]
    bootstrap_token_file: Option<PathBuf>,
    /// With --acl, serve /metrics only to a token that has operator:read
    #[arg(long, env = "ANNALS_PROTECT_METRICS", value_parser = BoolishValueParser::new())]
    protect_metrics: bool,
    /// Log reads, tails, SQL, reveals and refusals, as events of the topic Access
    #[arg(long, env = "ANNALS_AUDIT_READS", value_parser = BoolishValueParser::new())]
    audit_reads: bool,
    /// How long a client has to send its headers, or to take more of an answer [default: 30s]
    #[arg(long, env = "ANNALS_CLIENT_TIMEOUT", value_name = "DURATION")]
    client_timeout: Option<String>,
    /// Serve HTTPS with this certificate chain in PEM, which SIGHUP has read again
    #[arg(long, env = "ANNALS_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "ANNALS_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Stay off the list of servers, and log no join, leave or lead
    #[arg(long, env = "ANNALS_UNLISTED", value_parser = BoolishValueParser::new())]
    unlisted: bool,
    /// A host name under which clients reach this server (repeatable)
    #[arg(long, env = "ANNALS_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// How often to look for new events when no notification comes [default: 1s]
    #[arg(long, env = "ANNALS_POLL_INTERVAL", value_name = "DURATION")]
    poll_interval: Option<String>,
    /// How much to log [default: info]
    #[arg(long, env = "ANNALS_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    pub(super) log_level: Option<Level>,
    /// How to write the log on standard error [default: text]
    #[arg(long, env = "ANNALS_LOG_FORMAT", value_name = "FORMAT")]
    pub(super) log_format: Option<Format>,
    /// A TOML file of these settings, with underscores in their names, which SIGHUP has read again
    #[arg(long, env = "ANNALS_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    pub(super) config: Option<PathBuf>,
    /// Check the settings and the files that they name, and exit; it starts and changes nothing
    #[arg(long)]
    #[serde(skip)]
    pub(super) check: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

impl Options {
    /// Fills in from the file what flags and variables leave open. Returns the file too.
    pub fn over_file(mut self, matches: &ArgMatches) -> Result<(Self, ConfigFile)> {
        let file = self.config.as_deref().map(|path| Self::read(path).with_context(|| path.display().to_string()));
        let (file, as_read) = file.transpose()?.unwrap_or_default();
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
        let list = |given: Vec<String>, in_file| if given.is_empty() { in_file } else { given };
        let options = Self {
            nomad_tables: file.nomad_tables,
            nomad_topic: list(self.nomad_topic, file.nomad_topic),
            kubernetes_tables: file.kubernetes_tables,
            kubernetes_kind: list(self.kubernetes_kind, file.kubernetes_kind),
            kubernetes_namespace: list(self.kubernetes_namespace, file.kubernetes_namespace),
            no_redact: switch("no_redact", self.no_redact, file.no_redact),
            seal: switch("seal", self.seal, file.seal),
            // A path that the file names must not be stored because a flag names another.
            redact_path: [file.redact_path, self.redact_path].concat(),
            keep_path: [file.keep_path, self.keep_path].concat(),
            master_key_file: self.master_key_file.or(file.master_key_file.filter(|_| key_variable().is_none())),
            sql_database_url: self.sql_database_url.filter(|url| !url.is_empty()).or(file.sql_database_url),
            read_database_url: self.read_database_url.filter(|url| !url.is_empty()).or(file.read_database_url),
            sql_timeout: self.sql_timeout.or(file.sql_timeout),
            sql_listen: self.sql_listen.or(file.sql_listen),
            sql_password_file: self.sql_password_file.or(file.sql_password_file),
            view_schema: self.view_schema.or(file.view_schema),
            retain: self.retain.or(file.retain),
            retain_views: self.retain_views.or(file.retain_views),
            retain_archive: self.retain_archive.or(file.retain_archive),
            retain_size: self.retain_size.or(file.retain_size),
            retain_objects: self.retain_objects.or(file.retain_objects),
            archive_profile: self.archive_profile.or(file.archive_profile),
            file_root: self.file_root.or(file.file_root),
            allow_exec: switch("allow_exec", self.allow_exec, file.allow_exec),
            act_on_tables: file.act_on_tables,
            act_in: list(self.act_in, file.act_in),
            bootstrap_token_file: self.bootstrap_token_file.or(file.bootstrap_token_file),
            no_upkeep: switch("no_upkeep", self.no_upkeep, file.no_upkeep),
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
            listen: self.listen.or(file.listen),
            postgres_bin: self.postgres_bin.or(file.postgres_bin),
            default_source: self.default_source.or(file.default_source),
            insecure: switch("insecure", self.insecure, file.insecure),
            unlisted: switch("unlisted", self.unlisted, file.unlisted),
            acl: switch("acl", self.acl, file.acl),
            protect_metrics: switch("protect_metrics", self.protect_metrics, file.protect_metrics),
            audit_reads: switch("audit_reads", self.audit_reads, file.audit_reads),
            client_timeout: self.client_timeout.or(file.client_timeout),
            allow_host: list(self.allow_host, file.allow_host),
            poll_interval: self.poll_interval.or(file.poll_interval),
            log_level: self.log_level.or(file.log_level),
            log_format: self.log_format.or(file.log_format),
            ..self
        };
        Ok((options, as_read))
    }

    fn read(path: &Path) -> Result<(Self, ConfigFile)> {
        let (mut file, as_read) = ConfigFile::read::<Self>(path)?;
        let own = [
            &mut file.data_dir,
            &mut file.postgres_bin,
            &mut file.master_key_file,
            &mut file.sql_password_file,
            &mut file.file_root,
            &mut file.bootstrap_token_file,
            &mut file.tls_cert,
            &mut file.tls_key,
        ]
        .into_iter()
        .flatten();
        let kubeconfigs = file.kubernetes_tables.iter_mut().filter_map(kubernetes::Settings::path);
        let kubeconfigs = kubeconfigs.chain(file.act_on_tables.iter_mut().filter_map(control::Settings::path));
        for relative in own.chain(file.nomad_tables.iter_mut().flat_map(nomad::Settings::paths)).chain(kubeconfigs) {
            *relative = path.with_file_name(&relative);
        }
        Ok((file, as_read))
    }

    fn retention(&self) -> Result<Policy> {
        let age = read_age("--retain", &self.retain)?;
        let views_age = read_age("--retain-views", &self.retain_views)?;
        let archive_age = read_age("--retain-archive", &self.retain_archive)?;
        for (flag, own) in [("--retain-views", views_age), ("--retain-archive", archive_age)] {
            ensure!(own.is_none() || own >= age, "{flag}: must be at least as long as --retain");
        }
        ensure!(
            archive_age.is_none() || self.archive_profile.is_some(),
            "--retain-archive needs --archive-profile: else archiving would end once the last file is deleted"
        );
        let profile = |text: &str| reference(text).id(Kind::Profile.as_str(), DEFAULT_NAMESPACE);
        Ok(Policy {
            age,
            views_age,
            archive_age,
            bytes: self.retain_size.as_deref().map(parse_size).transpose().context("--retain-size")?,
            objects: self.retain_objects.unwrap_or(DEFAULT_RETAINED_OBJECTS),
            archive: self.archive_profile.as_deref().map(profile).transpose().context("--archive-profile")?,
        })
    }

    pub fn into_config(self, families: Families, projections: Projections) -> Result<Config> {
        let retention = self.retention()?;
        let file_root = self.file_root.as_deref().map(std::path::absolute).transpose().context("--file-root")?;
        if let Some(root) = file_root.as_ref().filter(|root| !root.is_dir()) {
            bail!("--file-root: {} is no folder", root.display());
        }
        let listen = address("--listen", self.listen.as_deref().unwrap_or(DEFAULT_LISTEN), DEFAULT_LISTEN)?;
        ensure!(
            listen.ip().is_loopback() || self.acl || self.insecure,
            "refusing to listen on {listen} without access control (--acl): whoever can connect could read and append. \
             Give --insecure if the network is trusted"
        );
        ensure!(
            !self.allow_exec || self.acl || listen.ip().is_loopback(),
            "--allow-exec needs --acl beyond loopback: whoever can connect could run any program here"
        );
        let acted_on = clusters::to_act_on(&self.act_on, &self.act_in, self.act_on_tables)?;
        ensure!(
            acted_on.is_empty() || self.acl || listen.ip().is_loopback(),
            "--act-on needs --acl beyond loopback: whoever can connect could run any program in the cluster"
        );
        ensure!(self.bootstrap_token_file.is_none() || self.acl, "--bootstrap-token-file needs --acl");
        let bootstrap_token = self.bootstrap_token_file.as_deref().map(read_token).transpose();
        ensure!(!self.seal || !self.no_redact, "give --seal or --no-redact, not both: only what is redacted is sealed");
        ensure!(!self.protect_metrics || self.acl, "--protect-metrics needs --acl: without it there are no tokens");
        let https = match (self.tls_cert, self.tls_key) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => bail!("--tls-cert and --tls-key must be given together"),
        };
        if self.acl && https.is_none() && !listen.ip().is_loopback() {
            tracing::warn!(
                "tokens will cross the network in clear: give --tls-cert and --tls-key, or use a proxy that has"
            );
        }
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
        let standby = self.read_database_url.as_deref().map(Settings::from_url).transpose();
        let standby = standby.context("--read-database-url")?.map(Settings::or_standby);
        ensure!(
            standby.is_none() || matches!(storage, Storage::External(_)),
            "--read-database-url needs --database-url: the private Postgres has no standby"
        );
        ensure!(
            self.sql_listen.is_some() || self.sql_password_file.is_none(),
            "--sql-password-file needs --sql-listen"
        );
        let sql_listen =
            self.sql_listen.map(|text| sql_listen(&text, self.sql_password_file, https.as_ref(), &storage));
        let view_schema = self.view_schema.unwrap_or_else(|| DEFAULT_VIEW_SCHEMA.to_owned());
        declared::check_identifier(&view_schema).context("--view-schema")?;
        let key = match (&self.master_key_file, key_variable()) {
            (Some(path), _) => Some(MasterKey::read(path)?),
            (None, text) => text.map(|text| text.parse()).transpose().context(KEY_VARIABLE)?,
        };
        let mut redaction_rules = paths(&self.redact_path).context("--redact-path")?;
        redaction_rules.extend(paths(&self.keep_path).context("--keep-path")?.into_iter().map(SecretPath::kept));
        let nomad = clusters::of_nomad(&self.nomad, &self.nomad_topic, self.nomad_tables)?;
        let kubernetes = clusters::of_kubernetes(
            &self.kubernetes,
            &self.kubernetes_kind,
            &self.kubernetes_namespace,
            self.kubernetes_tables,
        )?;
        Ok(Config {
            recorders: clusters::join(nomad.into_iter().chain(kubernetes))?,
            redact: !self.no_redact,
            seal: self.seal,
            redaction_rules,
            families,
            projections,
            key: KeyConfig { given: key, replace: self.replace_master_key },
            sql_login: self
                .sql_database_url
                .as_deref()
                .map(Settings::from_url)
                .transpose()
                .context("--sql-database-url")?,
            sql_timeout: time::setting("--sql-timeout", &self.sql_timeout, DEFAULT_SQL_TIMEOUT)?,
            sql_listen: sql_listen.transpose()?,
            view_schema,
            retention,
            file_root,
            abilities: Arc::new(Abilities { allows_exec: self.allow_exec, clusters: acted_on }),
            does_upkeep: !self.no_upkeep,
            listen,
            https,
            client_timeout: time::setting("--client-timeout", &self.client_timeout, DEFAULT_CLIENT_TIMEOUT)?,
            acl: self.acl,
            bootstrap_token: bootstrap_token.context("--bootstrap-token-file")?,
            protects_metrics: self.protect_metrics,
            audits_reads: self.audit_reads,
            is_listed: !self.unlisted,
            allowed_hosts: self.allow_host,
            storage,
            standby,
            default_source: self
                .default_source
                .as_deref()
                .map(source::parse_name)
                .transpose()
                .context("--default-source")?,
            poll_interval: time::setting("--poll-interval", &self.poll_interval, DEFAULT_POLL_INTERVAL)?,
        })
    }
}

fn paths(texts: &[String]) -> crate::Result<Vec<SecretPath>> {
    let read = |text: &String| {
        let path: SecretPath = text.parse()?;
        if path.looks_miswritten() {
            tracing::warn!(
                "the path {text:?} may match nothing: start at the payload, without $, and put a key with dots in \
                 brackets, as in **.annotations[example.com/token]"
            );
        }
        Ok(path)
    };
    texts.iter().filter(|text| !text.is_empty()).map(read).collect()
}

fn read_token(path: &Path) -> Result<String> {
    let text = File::open(path).and_then(decode::read_text).with_context(|| path.display().to_string())?;
    ensure!(
        text.trim().parse::<uuid::fmt::Hyphenated>().is_ok(),
        "{} must hold a UUID, as from uuidgen",
        path.display()
    );
    Ok(text.trim().to_owned())
}

fn key_variable() -> Option<String> {
    std::env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty())
}

fn read_age(flag: &'static str, text: &Option<String>) -> Result<Option<Duration>> {
    let age = text.as_deref().map(time::parse_duration).transpose().context(flag)?;
    ensure!(age.is_none_or(|age| age >= MIN_AGE), "{flag}: must be at least 1s, or be left out");
    Ok(age)
}

fn sql_listen(
    text: &str,
    password_file: Option<PathBuf>,
    https: Option<&Identity>,
    storage: &Storage,
) -> Result<Listen> {
    ensure!(
        matches!(storage, Storage::Managed { .. }),
        "--sql-listen opens the private Postgres: on your own database, create a login and grant it the views"
    );
    let address = address("--sql-listen", text, "127.0.0.1:5432")?;
    ensure!(address.port() != 0, "--sql-listen: needs a port other than 0");
    ensure!(
        address.ip().is_loopback() || https.is_some(),
        "refusing to open SQL on {address} without TLS, since every payload would cross the network in clear: \
         give --tls-cert and --tls-key"
    );
    Ok(Listen { address, password_file, tls: https.map(|it| [it.certificate.clone(), it.key.clone()]) })
}

fn address(flag: &str, text: &str, example: &str) -> Result<SocketAddr> {
    let addresses = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    addresses.with_context(|| format!("{flag}: must be an address and a port, such as {example}, not {text:?}"))
}
