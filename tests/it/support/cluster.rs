//! A whole Postgres for one test, which may crash it or change its roles and settings.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use annals::internal::{Installation, ManagedPostgres};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::TestDatabase;
use super::database::{socket_url, try_connect};

/// A directory that Postgres can enter under another account.
pub fn open_temp_dir() -> TempDir {
    tempfile::Builder::new().prefix("annals-test-").permissions(Permissions::from_mode(0o755)).tempdir().unwrap()
}

pub struct OwnCluster {
    pub database: TestDatabase,
    postgres: Option<ManagedPostgres>,
    directory: TempDir,
}

impl OwnCluster {
    pub async fn start() -> Self {
        let directory = open_temp_dir();
        let postgres = ManagedPostgres::start(directory.path(), None).await.unwrap();
        Self { database: TestDatabase::at(socket_url(&postgres)), postgres: Some(postgres), directory }
    }

    pub fn data(&self) -> PathBuf {
        self.directory.path().join("postgres/data")
    }

    /// The postmaster of the managed Postgres in a data directory.
    pub fn pid_in(data_dir: &Path) -> Option<Pid> {
        let text = std::fs::read_to_string(data_dir.join("postgres/data/postmaster.pid")).ok()?;
        Pid::from_raw(text.lines().next()?.parse().ok()?)
    }

    /// Stops Postgres without letting it write anything, and waits until it has recovered.
    pub async fn crash(&self) {
        let pid = Self::pid_in(self.directory.path());
        kill_process(pid.unwrap(), Signal::QUIT).unwrap();
        super::until("Postgres is back", async || {
            Self::pid_in(self.directory.path()).is_some_and(|new| Some(new) != pid)
                && try_connect(&self.database.url).await.is_ok()
        })
        .await;
    }

    /// Stops Postgres and keeps its files.
    pub fn stop(&mut self) {
        self.postgres = None;
    }

    /// A program, under the account that owns the cluster.
    pub fn as_owner(&self, program: impl AsRef<OsStr>) -> Command {
        let (owner, mut command) = (self.data().metadata().unwrap(), Command::new(program));
        command.uid(owner.uid()).gid(owner.gid()).current_dir("/").stderr(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Starts the stopped cluster with other settings, and waits until it is ready.
    pub async fn run_by_hand(&self, arguments: &[&str]) -> Child {
        let mut command = self.as_owner(Installation::find(None, None).unwrap().program("postgres"));
        let child = command.arg("-D").arg(self.data()).args(arguments).spawn().unwrap();
        let status = || std::fs::read_to_string(self.data().join("postmaster.pid")).unwrap_or_default();
        super::until("Postgres is ready", async || status().contains("ready")).await;
        child
    }
}
