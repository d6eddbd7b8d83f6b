//! A primary and its standby on loopback, and PgBouncer.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use annals::internal::Installation;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use url::Url;

use super::database::try_connect;
use super::{TestDatabase, free_ports, open_temp_dir, run, until};

/// Neither Postgres nor PgBouncer runs as root.
const NOBODY: u32 = 65534;

const SETTINGS: &str = "
    listen_addresses = '127.0.0.1'
    unix_socket_directories = ''
    max_connections = 300
    shared_buffers = 64MB
    max_wal_size = 96MB
    wal_keep_size = 128MB
    wal_retrieve_retry_interval = 200ms";

/// A program that does not run as root, in a directory of its own.
struct Service {
    child: Option<Child>,
    directory: TempDir,
    /// Ends it at once, even if it has inherited the order to ignore that, as a background job does.
    last_signal: Signal,
}

impl Service {
    fn new(directory: TempDir, last_signal: Signal) -> Self {
        if geteuid().is_root() {
            chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { child: None, directory, last_signal }
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.directory).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts it whenever it is not running, until it takes connections.
    async fn keep_starting(&mut self, mut command: Command, url: &Url) {
        command.stdout(Stdio::null()).stderr(Stdio::null());
        until(&format!("{command:?} takes connections"), async || {
            if self.child.as_mut().is_none_or(|child| child.try_wait().unwrap().is_some()) {
                self.child = Some(command.spawn().unwrap());
            }
            try_connect(url).await.is_ok()
        })
        .await;
    }

    /// For Postgres, this is the immediate stop, which writes nothing.
    fn quit(&mut self) {
        if let Some(mut child) = self.child.take()
            && child.try_wait().unwrap().is_none()
        {
            kill_process(Pid::from_child(&child), self.last_signal).unwrap();
            child.wait().unwrap();
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.quit();
    }
}

/// One Postgres.
pub struct Node {
    pub database: TestDatabase,
    service: Service,
}

impl Node {
    fn new(parent: &Path, password: &str) -> Self {
        let url = format!("postgres://annals:{password}@127.0.0.1:{}/postgres?sslmode=disable", free_ports());
        let directory = TempDir::new_in(parent).unwrap();
        Self { database: TestDatabase::at(url.parse().unwrap()), service: Service::new(directory, Signal::QUIT) }
    }

    /// Also starts one that has ended by itself.
    pub async fn start(&mut self) {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-p", &self.database.url.port().unwrap().to_string()]);
        self.service.keep_starting(command, &self.database.url).await;
    }

    pub fn stop(&mut self) {
        self.service.quit();
    }

    fn command(&self, program: &str) -> Command {
        // Only some of the programs may have links where they were found.
        let initdb = Installation::find(None, None).unwrap().program("initdb").canonicalize().unwrap();
        self.service.command(&initdb.with_file_name(program))
    }

    async fn run(&self, program: &str, arguments: &[&str]) {
        run(tokio::process::Command::from(self.command(program)).args(arguments), b"").await.ok();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.service.directory.path().join(name)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Replication {
    Synchronous,
    Asynchronous,
}

pub struct Pair {
    pub primary: Node,
    pub standby: Node,
    replication: Replication,
}

impl Pair {
    pub async fn start(replication: Replication) -> Self {
        Self::start_in([&std::env::temp_dir(); 2].map(PathBuf::as_path), replication).await
    }

    pub async fn start_in(directories: [&Path; 2], replication: Replication) -> Self {
        let password = uuid::Uuid::new_v4().to_string();
        let [mut primary, standby] = directories.map(|directory| Node::new(directory, &password));
        std::fs::write(primary.path("password"), password).unwrap();
        let options = "--username=annals --pwfile=password --auth=password --encoding=UTF8 --no-locale --no-sync data";
        primary.run("initdb", &Vec::from_iter(options.split(' '))).await;
        let awaited = if replication == Replication::Synchronous { "*" } else { "" };
        let settings = format!("{SETTINGS}\nsynchronous_standby_names = '{awaited}'\n");
        std::fs::write(primary.path("data/postgresql.conf"), settings).unwrap();
        primary.start().await;
        let mut pair = Self { primary, standby, replication };
        pair.renew_standby().await;
        pair
    }

    /// Stops the primary at once, and promotes the standby. The two change places.
    pub async fn fail_over(&mut self) {
        self.primary.stop();
        self.standby.start().await;
        assert_eq!(self.standby.database.query("SELECT pg_promote()").await, "t");
        std::mem::swap(&mut self.primary, &mut self.standby);
    }

    /// Makes it a new copy of the primary.
    pub async fn renew_standby(&mut self) {
        self.standby.stop();
        _ = std::fs::remove_dir_all(self.standby.path("data"));
        let source = format!("--dbname={}", self.primary.database.url);
        let options = ["--pgdata=data", "--checkpoint=fast", "--no-sync", "--write-recovery-conf", &source];
        self.standby.run("pg_basebackup", &options).await;
        self.standby.start().await;
        self.until_streaming().await;
    }

    pub async fn until_streaming(&self) {
        let sql = "SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming'";
        let wanted = if self.replication == Replication::Synchronous { "sync" } else { "async" };
        until("the standby streams", async || self.primary.database.query(sql).await == wanted).await;
    }

    pub async fn until_replayed(&self) {
        let written = self.primary.database.query("SELECT pg_current_wal_flush_lsn()").await;
        let sql = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
        until("the standby has caught up", async || self.standby.database.query(&sql).await == "t").await;
    }
}

/// One URL for databases that differ only in their ports.
pub fn any_of(urls: [&Url; 2]) -> Url {
    let ([first, second], mut url) = (urls.map(|url| url.port().unwrap()), urls[0].clone());
    url.set_query(Some(&format!("host=127.0.0.1,127.0.0.1&port={first},{second}&sslmode=disable")));
    url
}

/// PgBouncer in transaction mode, with few enough sessions that they change hands all the time.
pub struct Pooler {
    pub url: Url,
    service: Service,
}

impl Pooler {
    /// Every login has the password of the URL.
    pub async fn before(database: &Url) -> Self {
        let (service, mut url, port) = (Service::new(open_temp_dir(), Signal::KILL), database.clone(), free_ports());
        url.set_port(Some(port)).unwrap();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 6\n\
             server_round_robin = 1\nserver_login_retry = 1\n",
            database.port().unwrap()
        );
        let users = ["annals", "annals_sql"].map(|user| format!("\"{user}\" \"{}\"\n", database.password().unwrap()));
        std::fs::write(service.directory.path().join("pgbouncer.ini"), settings).unwrap();
        std::fs::write(service.directory.path().join("users"), users.concat()).unwrap();
        let mut pooler = Self { url, service };
        pooler.start().await;
        pooler
    }

    pub async fn start(&mut self) {
        let installed = Path::new("/usr/sbin/pgbouncer");
        let mut command = self.service.command(if installed.exists() { installed } else { Path::new("pgbouncer") });
        command.arg("pgbouncer.ini");
        self.service.keep_starting(command, &self.url).await;
    }

    pub fn stop(&mut self) {
        self.service.quit();
    }
}
