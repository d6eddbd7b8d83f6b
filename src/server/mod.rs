//! Wires a server together, and takes it apart in the order that loses nothing. The lists of its
//! [`families`], its [`projections`], its [`chores`] and
//! the leader's [`kinds`] of resource are here.

mod chores;
pub mod families;
mod https;
mod key;
mod kinds;
mod leader;
pub mod projections;
mod reload;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::https::Identity;
pub use self::key::KeyConfig;
use self::leader::Leader;
pub use self::reload::Controls;
use crate::acl::Acl;
use crate::acl::access_log::AccessLog;
use crate::actions::{Abilities, Engine};
use crate::archive::location::Profiles;
use crate::archive::reader::ArchiveReader;
use crate::archive::retention::{Policy, Retention};
use crate::delivery::Delivery;
use crate::delivery::alerts::Alerts;
use crate::error::{Error, Result};
use crate::history::family::Families;
use crate::http::{self, Hosts, Services};
use crate::leader::recorder::Recorders;
use crate::log::Log;
use crate::log::checkpoints::CheckpointSigner;
use crate::operator::members::Member;
use crate::postgres::Settings;
use crate::postgres::managed::{ANALYST, Installation, Listen, ManagedPostgres};
use crate::resources::Resources;
use crate::secrets::{Redactor, SecretPath};
use crate::views::sql::Console;
use crate::views::{self, Projections, Views};

/// How long requests in progress get to finish. Queued appends are committed however long it takes.
const GRACE: Duration = Duration::from_secs(5);
/// A server that is ready knows who leads, unless that takes longer than this.
const ELECTION_WAIT: Duration = Duration::from_secs(3);
/// Room for every tail to reconnect at once.
const BACKLOG_CONNECTIONS: u32 = 4096;

pub struct Config {
    pub listen: SocketAddr,
    pub https: Option<Identity>,
    pub client_timeout: Duration,
    pub acl: bool,
    /// The secret of the first management token, if that is chosen beforehand.
    pub bootstrap_token: Option<String>,
    pub protects_metrics: bool,
    pub audits_reads: bool,
    pub is_listed: bool,
    pub allowed_hosts: Vec<String>,
    pub storage: Storage,
    pub standby: Option<Settings>,
    pub default_source: Option<String>,
    pub poll_interval: Duration,
    pub recorders: Recorders,
    /// Whether what the recorders read is redacted.
    pub redact: bool,
    /// Whether what is redacted is kept too, encrypted.
    pub seal: bool,
    pub redaction_rules: Vec<SecretPath>,
    pub families: Families,
    pub projections: Projections,
    pub key: KeyConfig,
    pub sql_login: Option<Settings>,
    pub sql_timeout: Duration,
    pub sql_listen: Option<Listen>,
    pub view_schema: String,
    pub retention: Policy,
    pub file_root: Option<PathBuf>,
    pub abilities: Arc<Abilities>,
    pub does_upkeep: bool,
}

impl Config {
    /// Checks the files that a server would read, and the programs that it would run, only as it starts.
    pub fn check_files(&self) -> Result<()> {
        if let Some(identity) = &self.https {
            identity.read()?;
        }
        self.sql_listen.iter().try_for_each(Listen::check_files)?;
        if let Storage::Managed { data_dir, postgres_bin, .. } = &self.storage {
            if data_dir.exists() && !data_dir.is_dir() {
                return Err(Error::invalid(format!("the data directory {} is a file", data_dir.display())));
            }
            Installation::find(postgres_bin.as_deref(), None)?;
        }
        Ok(())
    }
}

pub enum Storage {
    Managed { data_dir: PathBuf, postgres_bin: Option<PathBuf> },
    External(Box<Settings>),
}

/// A server that is ready, and has yet to answer its first request.
pub struct Server {
    pub address: SocketAddr,
    pub postgres: Option<ManagedPostgres>,
    pub controls: Controls,
    listener: TcpListener,
    services: Services,
    https: Option<watch::Receiver<TlsAcceptor>>,
    leading: JoinHandle<()>,
    stop: CancellationToken,
}

impl Server {
    pub async fn start(config: &Config, stop: CancellationToken) -> Result<Self> {
        // Each tail holds a socket, and the usual soft limit is 1,024.
        let files = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum.map(|most| most.min(1 << 20)), ..files });

        // A port that is taken should show before a database is made, but connections must be refused
        // until they can be served.
        let cannot_listen = |error| {
            Error::invalid(format!("cannot listen on {}: {error}; give another address with --listen", config.listen))
        };
        let socket = bind(config.listen).map_err(cannot_listen)?;
        let (address, https) =
            (socket.local_addr().map_err(cannot_listen)?, config.https.as_ref().map(Identity::watch).transpose()?);
        let (postgres, settings) = match &config.storage {
            Storage::External(settings) => (None, Settings::clone(settings)),
            Storage::Managed { data_dir, postgres_bin } => {
                let listen = config.sql_listen.as_ref();
                let postgres = ManagedPostgres::start_listening(data_dir, postgres_bin.as_deref(), listen).await?;
                if let Some((listen, renewed)) = listen.cloned().zip(https.clone()) {
                    tokio::spawn(stop.clone().run_until_cancelled_owned(postgres.follow_identity(listen, renewed)?));
                }
                let settings = postgres.settings()?;
                (Some(postgres), settings)
            }
        };
        let log = Log::open(&settings, config.poll_interval).await?;
        let log = config.standby.iter().try_fold(log, Log::with_standby)?;
        if let Some(name) = &config.default_source {
            reload::set_default_source(&log, name).await?;
        }
        let (services, leader) = assemble(log, postgres.as_ref(), config, address).await?;
        leader.register().await?;
        if let Some(member) = &leader.member {
            member.join(&leader.log).await?;
        }
        let controls = Controls { log: leader.log.clone(), recorders: leader.recorders.clone() };
        let settled = leader.settled.clone();
        let leading = tokio::spawn(leader.start(stop.clone())?);
        _ = tokio::time::timeout(ELECTION_WAIT, settled.notified()).await;
        let listener = socket.listen(BACKLOG_CONNECTIONS).map_err(cannot_listen)?;
        Ok(Self { address, postgres, controls, listener, services, https, leading, stop })
    }

    /// Serves until it is told to stop, or a [vital](crate::log::vital) task has died, which is an error. Then
    /// streams end, recorders and appends finish, and Postgres stops, in that order.
    pub async fn run(self) -> Result<()> {
        let log = self.services.log.clone();
        let views = self.services.views.clone();
        let access_log = self.services.access_log.clone();
        let stop = self.stop;
        let mut serving = tokio::spawn(http::serve(self.listener, self.https, self.services, stop.clone()));
        stop.run_until_cancelled(log.vitals().death()).await;
        stop.cancel();
        tracing::info!("stopping");

        // A client that has stalled must not hold the server for ever.
        let finished = tokio::time::timeout(GRACE, &mut serving).await.is_ok();
        _ = self.leading.await;
        if let Some(access_log) = access_log
            && let Err(error) = access_log.flush(true).await
        {
            tracing::error!(%error, "the last reads are not logged");
        }
        views.close().await;
        log.close().await;
        if !finished {
            _ = tokio::time::timeout(Duration::from_millis(500), serving).await;
        }
        _ = tokio::task::spawn_blocking(|| drop(self.postgres)).await;
        log.vitals().check()
    }
}

/// Sets up what the routes and the leader need beside the log.
async fn assemble(
    log: Log,
    postgres: Option<&ManagedPostgres>,
    config: &Config,
    address: SocketAddr,
) -> Result<(Services, Leader)> {
    let data_dir = match &config.storage {
        Storage::Managed { data_dir, .. } => Some(data_dir.as_path()),
        Storage::External(_) => None,
    };
    let key = key::load(&log, &config.key, data_dir).await?;
    if config.seal && key.is_none() {
        return Err(Error::invalid("--seal needs the log's master key: give it with --master-key-file"));
    }
    let scratch_dir = data_dir.map_or_else(std::env::temp_dir, PathBuf::from);
    let resources = Arc::new(Resources::new(log.clone(), key.as_ref(), kinds::KINDS));
    let profiles =
        Arc::new(Profiles { log: log.clone(), resources: resources.clone(), file_root: config.file_root.clone() });
    let archive = ArchiveReader::new(profiles.clone(), log.metrics().archive_bytes.clone());
    let log = log.with_archive(Arc::new(archive));
    let (limits, age) = (config.retention.object_limits(), config.retention.views_age);
    let settings = views::Settings { limits, age, schema: config.view_schema.clone() };
    let views = Views::new(log.clone(), config.projections.clone(), settings);
    if config.sql_listen.is_some() {
        views.grant_to(ANALYST).await?;
    }
    let delivery = Arc::new(Delivery::new(log.clone(), resources.clone(), config.families.clone()));
    let policy = config.retention.clone();
    let retention = Retention::new(views.clone(), delivery.clone(), profiles.clone(), scratch_dir.clone(), policy);
    let retention = Arc::new(retention);
    let redactor = Redactor::new(key.as_ref(), config.families.clone(), &config.redaction_rules);
    let redactor = Arc::new(redactor.sealing(config.seal));
    let engine = Arc::new(Engine {
        redactor: redactor.clone(),
        log: log.clone(),
        projections: config.projections.clone(),
        resources: resources.clone(),
        profiles: profiles.clone(),
        retention: retention.clone(),
        scratch_dir: scratch_dir.clone(),
        abilities: config.abilities.clone(),
    });
    if key.is_none() && config.redact && !config.recorders.is_empty() {
        tracing::warn!("there is no master key (--master-key-file), so a diff will not show that a secret has changed");
    }
    let acl = Acl::new(log.clone());
    if let Some(secret) = &config.bootstrap_token {
        acl.bootstrap_once(secret).await?;
    }
    match (config.acl, acl.current().await?.bootstrap_index()) {
        (true, None) => tracing::warn!("whoever asks first gets the management token: run `annals acl bootstrap` now"),
        (false, Some(_)) => tracing::warn!("this log has access control, which this server ignores: give it --acl"),
        _ => {}
    }
    let acl = config.acl.then(|| Arc::new(acl));

    let login = config.sql_login.clone().map(Ok).or(postgres.map(ManagedPostgres::reader_settings)).transpose()?;
    let console = match login {
        Some(login) => Some(Console::open(views.clone(), &login, config.standby.as_ref(), config.sql_timeout).await),
        None => None,
    };
    let console = console.transpose().map_err(|error| error.about("the login for SQL"))?.map(Arc::new);
    let alerts = Arc::new(Alerts::new(views.clone(), config.families.clone(), console.clone()));
    let access_log = config.audits_reads.then(|| Arc::new(AccessLog::new(log.clone())));
    let checkpoints = Arc::new(CheckpointSigner::new(log.clone(), key.as_ref()));
    let leader = Leader {
        log: log.clone(),
        views: views.clone(),
        checkpoints: checkpoints.clone(),
        delivery: delivery.clone(),
        alerts: alerts.clone(),
        access_log: access_log.clone(),
        profiles: profiles.clone(),
        recorders: watch::Sender::new(config.recorders.clone()),
        supervisor: Arc::default(),
        redactor: config.redact.then(|| redactor.clone()),
        metrics: Arc::default(),
        member: config.is_listed.then(|| Member::new(address)),
        acl: acl.clone(),
        engine: config.does_upkeep.then_some(engine),
        settled: Arc::default(),
    };
    let hosts = Hosts::new(config.listen.ip(), &config.allowed_hosts);
    let source_metrics = leader.metrics.clone();
    let supervisor = leader.supervisor.clone();
    Ok((
        Services {
            log,
            views,
            resources,
            profiles,
            checkpoints,
            delivery,
            alerts,
            abilities: config.abilities.clone(),
            retention,
            access_log,
            hosts,
            client_timeout: config.client_timeout,
            protects_metrics: config.protects_metrics,
            console,
            redactor,
            families: config.families.clone(),
            acl,
            scratch_dir,
            source_metrics,
            supervisor,
        },
        leader,
    ))
}

fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}
