//! The managed Postgres's directory, and the account that Postgres runs under.
//!
//! Postgres refuses to run as root, so under root it gets another account, which may be unable to
//! pass through the directory's parents (`/root`, say). And a socket's path must be short. Linux
//! solves both: `/proc/self/fd/N` names a directory that was opened before, whatever leads to it.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};

use super::failed;
use crate::error::{Error, Result};

pub const SOCKET: &str = ".s.PGSQL.5432";
/// The room in `sockaddr_un` on the BSDs. Linux has four bytes more.
const SOCKET_PATH_BYTES: usize = 103;

pub struct Home {
    path: PathBuf,
    /// Open across `exec`, when Postgres cannot use `path`.
    handle: Option<OwnedFd>,
    account: Option<Account>,
}

#[derive(Clone, Copy)]
struct Account {
    uid: u32,
    gid: u32,
}

impl Home {
    pub fn open(path: &Path) -> Result<Self> {
        // The directory is about to be closed to others, and under root to change hands.
        let is_ours = |entry: &fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            ["data.new", "postgres.log", SOCKET].iter().any(|own| name.starts_with(own))
        };
        if !path.join("data/PG_VERSION").exists()
            && let Some(foreign) = fs::read_dir(path).into_iter().flatten().flatten().find(|entry| !is_ours(entry))
        {
            let message =
                format!("{} is no part of a whole annals database: give another --data-dir", foreign.path().display());
            return Err(Error::invalid(message));
        }
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            fs::canonicalize(path)
        };
        let path = create().map_err(failed("use", path))?;
        let account = rustix::process::geteuid().is_root().then(|| Account::take_over(&path)).transpose()?;
        let open_to_all = |parent: &Path| fs::metadata(parent).is_ok_and(|metadata| metadata.mode() & 0o011 == 0o011);
        let reachable = account.is_none() || path.ancestors().skip(1).all(open_to_all);
        if reachable && suits_a_socket(&path) {
            return Ok(Self { path, handle: None, account });
        }
        if !Path::new("/proc/self/fd").exists() {
            return Err(Error::invalid(format!(
                "Postgres cannot use {}: give a --data-dir that has a shorter path and that other users may pass through",
                path.display()
            )));
        }
        let handle = rustix::fs::open(&path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty());
        let handle = handle.map_err(io::Error::from).map_err(failed("open", &path))?;
        Ok(Self { path, handle: Some(handle), account })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directory, as Postgres must name it.
    pub fn server_path(&self) -> PathBuf {
        self.through("self")
    }

    /// The directory, as a client must name it.
    pub fn socket_directory(&self) -> PathBuf {
        if suits_a_socket(&self.path) { self.path.clone() } else { self.through(std::process::id()) }
    }

    fn through(&self, process: impl std::fmt::Display) -> PathBuf {
        match &self.handle {
            Some(handle) => format!("/proc/{process}/fd/{}", handle.as_raw_fd()).into(),
            None => self.path.clone(),
        }
    }

    /// A Postgres program, under the right account and with none of our variables but the paths.
    pub fn command(&self, program: &Path) -> Command {
        let kept = ["PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"];
        let mut command = Command::new(program);
        command.env_clear().envs(kept.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.env("LC_ALL", "C").env("TZ", "UTC").current_dir("/").stdin(Stdio::null());
        // Ctrl-C must reach only annals, which has appends to finish before Postgres may stop.
        command.process_group(0);
        if let Some(Account { uid, gid }) = self.account {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// For messages: who runs the programs, if not the caller.
    pub fn as_whom(&self) -> String {
        self.account.map(|account| format!(", as user {},", account.uid)).unwrap_or_default()
    }
}

/// The directory of a running Postgres's socket, as this process, or a program that it becomes, must name it.
pub fn reach_socket(directory: &Path) -> io::Result<PathBuf> {
    let directory = fs::canonicalize(directory)?;
    fs::metadata(directory.join(SOCKET))?;
    if suits_a_socket(&directory) {
        return Ok(directory);
    }
    let handle = rustix::fs::open(&directory, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
    Ok(format!("/proc/self/fd/{}", handle.into_raw_fd()).into())
}

/// Clients take a comma for a list of hosts.
fn suits_a_socket(directory: &Path) -> bool {
    directory.join(SOCKET).to_str().is_some_and(|path| path.len() <= SOCKET_PATH_BYTES && !path.contains(','))
}

impl Account {
    /// The directory's owner. One that root owns, being new or a copy, is given away first.
    fn take_over(directory: &Path) -> Result<Self> {
        let metadata = fs::metadata(directory).map_err(failed("read", directory))?;
        if metadata.uid() != 0 {
            return Ok(Self { uid: metadata.uid(), gid: metadata.gid() });
        }
        let account = ["postgres", "nobody"].into_iter().find_map(Self::named).ok_or_else(|| {
            Error::invalid(
                "Postgres will not run as root, and there is no user postgres or nobody: run annals as another user",
            )
        })?;
        account.own(directory).map_err(failed("change the owner of", directory))?;
        Ok(account)
    }

    fn named(name: &str) -> Option<Self> {
        let id = |flag| {
            str::from_utf8(&Command::new("id").args([flag, name]).output().ok()?.stdout).ok()?.trim().parse().ok()
        };
        Some(Self { uid: id("-u")?, gid: id("-g")? })
    }

    /// Children first, so that the account can change nothing until all is done.
    fn own(self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path)?.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| self.own(&entry?.path()))?;
        }
        std::os::unix::fs::lchown(path, Some(self.uid), Some(self.gid))
    }
}
