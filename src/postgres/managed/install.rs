//! Finds the Postgres programs on this system.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Error, Result};
use crate::postgres::OLDEST_VERSION;

/// Where packages put each version, as a parent and the start of the name of a folder with a `bin`.
const PLACES: [(&str, &str); 7] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/lib", "postgresql"),
    ("/usr/lib64/pgsql", "postgresql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

/// A directory that holds `postgres` and `initdb`.
pub struct Installation {
    bin: PathBuf,
    /// The major version.
    pub version: u32,
}

impl Installation {
    /// The newest one, or the one of the `needed` version. With `bin`, no other place is tried.
    pub fn find(bin: Option<&Path>, needed: Option<u32>) -> Result<Self> {
        let places = bin.map_or_else(usual_places, |bin| vec![bin.to_owned()]);
        let mut found: Vec<_> = places.iter().filter_map(|bin| Self::at(bin)).collect();
        found.sort_by_key(|installation| std::cmp::Reverse(installation.version));
        let suits = |it: &Self| needed.map_or(it.version >= OLDEST_VERSION, |needed| it.version == needed);
        if let Some(best) = found.iter().position(suits) {
            return Ok(found.swap_remove(best));
        }
        let have = match (found.first(), bin) {
            (Some(other), _) => format!("found only version {} in {}", other.version, other.bin.display()),
            (None, Some(bin)) => format!("{} holds no postgres and initdb that run", bin.display()),
            (None, None) => "found none".to_owned(),
        };
        Err(Error::invalid(match needed {
            Some(version) => format!(
                "the data directory was made by Postgres {version}, which alone can open it, and {have}: \
                 install it (apt install postgresql-{version}, brew install postgresql@{version}) or name it with --postgres-bin"
            ),
            None => format!(
                "annals needs Postgres {OLDEST_VERSION} or later, and {have}: install it (apt install postgresql, \
                 dnf install postgresql-server, brew install postgresql@17), give --database-url, or use docker compose up"
            ),
        }))
    }

    /// The path of one of its programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }

    fn at(bin: &Path) -> Option<Self> {
        let bin = bin.canonicalize().ok().filter(|bin| bin.join("initdb").is_file())?;
        // "postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)"
        let output = output(Command::new(bin.join("postgres")).arg("--version"))?;
        let version = output.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())?;
        Some(Self { bin, version })
    }
}

fn usual_places() -> Vec<PathBuf> {
    let mut places: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    places.extend(output(Command::new("pg_config").arg("--bindir")).map(|bin| bin.trim().into()));
    for (parent, prefix) in PLACES {
        let folders = std::fs::read_dir(parent).into_iter().flatten().flatten();
        let versions = folders.filter(|folder| folder.file_name().to_string_lossy().starts_with(prefix));
        places.extend(versions.map(|folder| folder.path().join("bin")));
    }
    places
}

fn output(command: &mut Command) -> Option<String> {
    String::from_utf8(command.output().ok().filter(|output| output.status.success())?.stdout).ok()
}
