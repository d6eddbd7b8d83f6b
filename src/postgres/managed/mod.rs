//! A private Postgres in the data directory, for those who have no database to give.
//!
//! ```text
//! DATA_DIR/lock                     held by the one server that uses the directory
//! DATA_DIR/master.key               the server's, not Postgres's
//! DATA_DIR/sql.password             that of the login behind `--sql-listen`
//! DATA_DIR/postgres/                mode 0700, so that only its owner reaches the socket
//! DATA_DIR/postgres/.s.PGSQL.5432   the way in: only `--sql-listen` opens a TCP port
//! DATA_DIR/postgres/data/           the cluster
//! DATA_DIR/postgres/postgres.log    this run's log, and the last run's in postgres.log.1
//! ```

mod home;
mod install;
mod listen;
mod supervise;

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use self::home::Home;
pub use self::install::Installation;
pub use self::listen::{ANALYST, Listen};
use self::supervise::Supervisor;
use super::{Connection, Database, Settings};
use crate::error::{Error, ErrorKind, Result};

/// The superuser, and the database that holds the log.
const NAME: &str = "annals";
/// The login of users' queries.
const READER: &str = "annals_sql";
/// Long enough for recovery to replay `max_wal_size` from a slow disk.
const START_TIMEOUT: Duration = Duration::from_secs(600);
/// After a kill, the old Postgres's processes can outlive it for a moment, and block the new one.
const START_ATTEMPTS: u32 = 10;

/// Locales that know the case of every letter, by preference. The first is on every current Linux, and macOS has the
/// others.
const CHARACTER_TYPES: [&str; 3] = ["C.UTF-8", "en_US.UTF-8", "UTF-8"];

/// Given on the command line, so that no edit of `postgresql.conf` can undo them.
const FIXED: [&str; 3] = ["fsync=on", "full_page_writes=on", "unix_socket_permissions=0700"];
const CLOSED: [&str; 2] = ["listen_addresses=", "port=5432"];

/// Written to a new cluster's `postgresql.conf`, where its owner may change them.
const TUNING: &str = "
# Chosen by annals.
shared_buffers = 256MB
max_wal_size = 2GB
temp_file_limit = 4GB
log_checkpoints = off
";

/// A running Postgres. Dropping it stops Postgres, and waits for that.
pub struct ManagedPostgres {
    // Dropped in this order: Postgres stops before the directory is free for another server.
    supervisor: Supervisor,
    home: Home,
    _lock: File,
    version: u32,
}

impl ManagedPostgres {
    /// Creates the cluster if there is none, starts it, and waits until it takes connections.
    /// `bin` is the directory of the Postgres programs, if they are not to be searched for.
    pub async fn start(data_dir: &Path, bin: Option<&Path>) -> Result<Self> {
        Self::start_listening(data_dir, bin, None).await
    }

    /// The same, and with `listen` it also takes analysts' connections.
    pub(crate) async fn start_listening(data_dir: &Path, bin: Option<&Path>, listen: Option<&Listen>) -> Result<Self> {
        let lock = lock(data_dir)?;
        let password = listen.map(|listen| listen.password(data_dir)).transpose()?;
        let home = Home::open(&data_dir.join("postgres"))?;
        let made_by = fs::read_to_string(home.path().join("data/PG_VERSION")).ok();
        let installation = Installation::find(bin, made_by.and_then(|version| version.trim().parse().ok()))?;
        if !home.path().join("data").exists() {
            initialize(&home, &installation)?;
        }
        let crashed = home.path().join("data/postmaster.pid").exists();
        if crashed {
            supervise::stop_leftover(&home).await?;
        }

        let mut command = home.command(&installation.program("postgres"));
        command.arg("-D").arg(home.server_path().join("data"));
        let socket =
            format!("unix_socket_directories=\"{}\"", home.server_path().to_string_lossy().replace('"', "\"\""));
        let network = listen.map_or(Ok(CLOSED.map(String::from).into()), |listen| listen.prepare(&home))?;
        let settings = FIXED.into_iter().chain(network.iter().chain([&socket]).map(String::as_str));
        command.args(settings.flat_map(|setting| ["-c", setting]));
        redirect_output(&mut command, &home).map_err(failed("open the log in", home.path()))?;

        let postgres =
            Self { supervisor: Supervisor::start(command), home, _lock: lock, version: installation.version };
        postgres.prepare(if crashed { START_ATTEMPTS } else { 1 }).await?;
        if let Some(password) = password {
            listen::create_login(&Database::new(&postgres.settings()?)?.connect(drop).await?, &password).await?;
        }
        Ok(postgres)
    }

    /// Makes what gives Postgres the certificate of `listen` again each time that `renewed` changes.
    pub(crate) fn follow_identity<T>(
        &self,
        listen: Listen,
        mut renewed: watch::Receiver<T>,
    ) -> Result<impl Future<Output = ()> + use<T>> {
        let (home, database) = (self.home.path().to_owned(), Database::new(&self.settings()?)?);
        Ok(async move {
            while renewed.changed().await.is_ok() {
                let renew = async {
                    listen.copy_identity(&home)?;
                    Ok::<_, Error>(database.connect(drop).await?.batch_execute("SELECT pg_reload_conf()").await?)
                };
                if let Err(error) = renew.await {
                    tracing::error!(%error, "--sql-listen keeps the last certificate");
                }
            }
        })
    }

    /// How this process connects.
    pub fn settings(&self) -> Result<Settings> {
        Settings::socket(&self.home.socket_directory(), NAME, NAME)
    }

    /// How users' queries connect.
    pub(crate) fn reader_settings(&self) -> Result<Settings> {
        Settings::socket(&self.home.socket_directory(), READER, NAME)
    }

    /// The directory that `psql --host` takes.
    pub fn socket_directory(&self) -> std::path::PathBuf {
        self.home.socket_directory()
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        self.version
    }

    async fn prepare(&self, attempts: u32) -> Result<()> {
        let maintenance = Database::new(&Settings::socket(&self.home.socket_directory(), NAME, "postgres")?)?;
        let deadline = Instant::now() + START_TIMEOUT;
        let connection = loop {
            match maintenance.connect(drop).await {
                Ok(connection) => break connection,
                Err(error) if Instant::now() > deadline => return Err(error),
                Err(_) => {}
            }
            if let Some(cause) = self.supervisor.failure(attempts) {
                let path = self.home.path().join("postgres.log");
                let log = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
                let lines: Vec<_> = log.lines().collect();
                let end = lines[lines.len().saturating_sub(5)..].join("\n");
                return Err(Error::unavailable(format!(
                    "Postgres did not start ({cause}). {} ends:\n{end}",
                    path.display()
                )));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        if connection.query_opt("SELECT FROM pg_database WHERE datname = $1", &[&NAME]).await?.is_none() {
            create_database(&connection).await?;
        }
        if connection.query_opt("SELECT FROM pg_roles WHERE rolname = $1", &[&READER]).await?.is_none() {
            let create = format!(
                "CREATE ROLE {READER} LOGIN; ALTER ROLE {READER} SET search_path = annals, public;
                 ALTER ROLE {READER} SET default_transaction_read_only = on;
                 REVOKE TEMPORARY ON DATABASE {NAME} FROM PUBLIC"
            );
            connection.batch_execute(&create).await?;
        }
        Ok(())
    }
}

/// Text sorts byte by byte, which no upgrade of the system can change under an index. Only the classes of characters
/// come from a locale, so that `ILIKE`, `lower` and regular expressions know more than ASCII.
async fn create_database(connection: &Connection) -> Result<()> {
    for locale in CHARACTER_TYPES {
        let create = format!("CREATE DATABASE {NAME} TEMPLATE template0 LC_COLLATE 'C' LC_CTYPE '{locale}'");
        match connection.batch_execute(&create).await {
            // The system has no such locale.
            Err(error) if error.code() == Some(&SqlState::WRONG_OBJECT_TYPE) => {}
            created => return Ok(created?),
        }
    }
    tracing::warn!("this system has no locale {}, so ILIKE and lower() know only ASCII", CHARACTER_TYPES[0]);
    Ok(connection.batch_execute(&format!("CREATE DATABASE {NAME}")).await?)
}

/// The way to the Postgres in `data_dir`, which is started unless a server is running it.
pub async fn join_or_start(data_dir: &Path) -> Result<(Settings, Option<ManagedPostgres>)> {
    match ManagedPostgres::start(data_dir, std::env::var_os("ANNALS_POSTGRES_BIN").as_deref().map(Path::new)).await {
        Ok(postgres) => Ok((postgres.settings()?, Some(postgres))),
        Err(error) if error.kind() == ErrorKind::Conflict => {
            let socket =
                home::reach_socket(&data_dir.join("postgres")).map_err(failed("reach the Postgres in", data_dir))?;
            Ok((Settings::socket(&socket, NAME, NAME)?, None))
        }
        Err(error) => Err(error),
    }
}

/// A command that opens psql on the Postgres that a server is running in `data_dir`.
pub fn psql(data_dir: &Path, as_owner: bool) -> Result<Command> {
    let home = data_dir.join("postgres");
    let socket = home::reach_socket(&home).map_err(|error| {
        Error::invalid(format!(
            "no server's Postgres can be reached in {} ({error}): start `annals serve`, or give its --data-dir",
            data_dir.display()
        ))
    })?;
    let version = fs::read_to_string(home.join("data/PG_VERSION")).ok().and_then(|version| version.trim().parse().ok());
    let beside_server = Installation::find(None, version).ok().map(|it| it.program("psql")).filter(|it| it.exists());
    let mut command = Command::new(beside_server.unwrap_or_else(|| "psql".into()));
    command.arg("--host").arg(socket).args(["--port=5432", "--dbname", NAME]);
    command.args(["--username", if as_owner { NAME } else { READER }]);
    command.env("PGOPTIONS", "-c search_path=annals,public").env_remove("PGHOSTADDR").env_remove("PGSERVICE");
    Ok(command)
}

/// The lock is the kernel's, so a killed server leaves none behind.
fn lock(data_dir: &Path) -> Result<File> {
    fs::create_dir_all(data_dir).map_err(failed("create the data directory", data_dir))?;
    let path = data_dir.join("lock");
    let file = File::options().create(true).append(true).open(&path).map_err(failed("open", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::conflict(format!(
            "{} is in use by another annals server: stop that one, or give another --data-dir",
            data_dir.display()
        ))),
        Err(TryLockError::Error(error)) => Err(failed("lock", &path)(error)),
    }
}

/// Builds the cluster under another name, so that `data` is either whole or absent.
fn initialize(home: &Home, installation: &Installation) -> Result<()> {
    let (new, program) = (home.path().join("data.new"), installation.program("initdb"));
    if new.exists() {
        fs::remove_dir_all(&new).map_err(failed("remove", &new))?;
    }
    let mut command = home.command(&program);
    command.arg("--pgdata").arg(home.server_path().join("data.new")).args(["--username", NAME]);
    command.args(["--encoding=UTF8", "--locale=C", "--data-checksums", "--auth-local=trust", "--auth-host=reject"]);
    let output = command.output().map_err(failed(&format!("run{}", home.as_whom()), &program))?;
    if !output.status.success() {
        return Err(Error::unavailable(format!("initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    let finish = || {
        let mut configuration = File::options().append(true).open(new.join("postgresql.conf"))?;
        std::io::Write::write_all(&mut configuration, TUNING.as_bytes())?;
        configuration.sync_all()?;
        fs::rename(&new, home.path().join("data"))?;
        // Else a power cut could take back the cluster's name, and the next start would erase it.
        home.path()
            .ancestors()
            .take(3)
            .try_for_each(|directory| File::open(directory).map_or(Ok(()), |it| it.sync_all()))
    };
    finish().map_err(failed("finish", &new))
}

fn redirect_output(command: &mut Command, home: &Home) -> std::io::Result<()> {
    let path = home.path().join("postgres.log");
    if fs::symlink_metadata(&path).is_ok() {
        fs::rename(&path, home.path().join("postgres.log.1"))?;
    }
    let log = File::options().create_new(true).append(true).open(path)?;
    command.stdout(log.try_clone()?).stderr(log);
    Ok(())
}

fn failed(action: &str, path: &Path) -> impl FnOnce(std::io::Error) -> Error + use<> {
    let what = format!("cannot {action} {}", path.display());
    move |error| Error::invalid(format!("{what}: {error}"))
}
