//! Opens the private Postgres to analysts' tools: one login, with a password, that reads only the views.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use postgres_protocol::escape::escape_literal;
use postgres_protocol::password::scram_sha_256;

use super::home::{Home, SOCKET};
use super::{NAME, failed};
use crate::error::{Error, Result};
use crate::event::decode;
use crate::postgres::Connection;

pub const ANALYST: &str = "analyst";
/// In the data directory.
pub const PASSWORD_FILE: &str = "sql.password";
/// Postgres takes 100, and the server needs up to about half of them.
const MAX_CONNECTIONS: u32 = 20;
const MIN_PASSWORD_CHARACTERS: usize = 8;
/// The copies in Postgres's directory, which its account can read.
const CERTIFICATE: &str = "sql.crt";
const KEY: &str = "sql.key";
const RULES: &str = "sql_hba.conf";

/// Where and how Postgres takes analysts' connections.
#[derive(Clone)]
pub struct Listen {
    pub address: SocketAddr,
    /// Without it, a password is made, and kept in the data directory.
    pub password_file: Option<PathBuf>,
    /// The files of a certificate and its key.
    pub tls: Option<[PathBuf; 2]>,
}

impl Listen {
    /// Writes the files that Postgres needs, and returns its settings.
    pub(super) fn prepare(&self, home: &Home) -> Result<Vec<String>> {
        // On loopback a client may do without TLS.
        let kind = if self.address.ip().is_loopback() { "host" } else { "hostssl" };
        let rules = format!("local all all trust\n{kind} {NAME} {ANALYST} all scram-sha-256\n");
        write_private(&home.path().join(RULES), rules.as_bytes()).map_err(failed("write to", home.path()))?;
        self.copy_identity(home.path())?;

        // The socket is named after the port, and everyone else looks for it under the usual name.
        let socket = format!(".s.PGSQL.{}", self.address.port());
        if socket != SOCKET {
            _ = fs::remove_file(home.path().join(SOCKET));
            std::os::unix::fs::symlink(socket, home.path().join(SOCKET)).map_err(failed("write to", home.path()))?;
        }
        let file = |name| home.server_path().join(name).display().to_string();
        let mut settings = vec![
            format!("listen_addresses={}", self.address.ip()),
            format!("port={}", self.address.port()),
            format!("hba_file={}", file(RULES)),
            "authentication_timeout=10s".to_owned(),
        ];
        if self.tls.is_some() {
            settings.extend(["ssl=on".to_owned(), format!("ssl_cert_file={}", file(CERTIFICATE))]);
            settings.push(format!("ssl_key_file={}", file(KEY)));
        }
        Ok(settings)
    }

    /// Postgres refuses a key that is not its own account's alone.
    pub(super) fn copy_identity(&self, home: &Path) -> Result<()> {
        for (path, copy) in self.tls.iter().flatten().zip([CERTIFICATE, KEY]) {
            let text = File::open(path).and_then(decode::read_text).map_err(failed("read", path))?;
            write_private(&home.join(copy), text.as_bytes()).map_err(failed("write to", home))?;
        }
        Ok(())
    }

    pub fn password_file(&self, data_dir: &Path) -> PathBuf {
        self.password_file.clone().unwrap_or_else(|| data_dir.join(PASSWORD_FILE))
    }

    pub fn check_files(&self) -> Result<()> {
        self.password_file.iter().try_for_each(|path| read_password(path).map(drop))
    }

    pub(super) fn password(&self, data_dir: &Path) -> Result<String> {
        let path = self.password_file(data_dir);
        if self.password_file.is_none() && !path.exists() {
            let password = format!("{}\n", uuid::Uuid::new_v4().simple());
            write_private(&path, password.as_bytes()).map_err(failed("write", &path))?;
        }
        read_password(&path)
    }
}

fn read_password(path: &Path) -> Result<String> {
    let text = File::open(path).and_then(decode::read_text).map_err(failed("read the password in", path))?;
    let password = text.trim();
    if password.chars().count() < MIN_PASSWORD_CHARACTERS || password.contains(char::is_control) {
        let what = format!("one line with a password of at least {MIN_PASSWORD_CHARACTERS} characters");
        return Err(Error::invalid(format!("{} must hold {what}", path.display())));
    }
    Ok(password.to_owned())
}

/// Only the password's hash is sent, so Postgres's log cannot have the password. The connection is to the log's database.
pub(super) async fn create_login(connection: &Connection, password: &str) -> Result<()> {
    let hash = escape_literal(&scram_sha_256(password.as_bytes()));
    // The role's settings are only defaults. What it cannot do, it lacks the rights for.
    let sql = format!(
        "DO $$
         DECLARE
             writer regprocedure;
         BEGIN
             IF to_regrole('{ANALYST}') IS NULL THEN
                 CREATE ROLE {ANALYST};
             ELSIF shobj_description('{ANALYST}'::regrole, 'pg_authid') IS DISTINCT FROM '--sql-listen' THEN
                 RAISE 'the role {ANALYST} exists, and is not that of --sql-listen: rename it';
             END IF;
             FOR writer IN SELECT oid FROM pg_proc
                           WHERE proname IN ('lo_creat', 'lo_create', 'lo_from_bytea', 'pg_logical_emit_message') LOOP
                 EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', writer);
             END LOOP;
         END $$;
         COMMENT ON ROLE {ANALYST} IS '--sql-listen';
         ALTER ROLE {ANALYST} LOGIN CONNECTION LIMIT {MAX_CONNECTIONS} PASSWORD {hash};
         ALTER ROLE {ANALYST} SET search_path = annals, public;
         ALTER ROLE {ANALYST} SET default_transaction_read_only = on;
         ALTER ROLE {ANALYST} SET jit = off;
         ALTER ROLE {ANALYST} SET idle_in_transaction_session_timeout = '10min';
         REVOKE CREATE ON SCHEMA public FROM PUBLIC; REVOKE TEMPORARY ON DATABASE {NAME} FROM PUBLIC"
    );
    Ok(connection.batch_execute(&sql).await?)
}

/// Writes a file that only the owner of its folder can read.
fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let unfinished = path.with_added_extension("new");
    _ = fs::remove_file(&unfinished);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
    if rustix::process::geteuid().is_root() {
        let folder = fs::metadata(path.with_file_name("."))?;
        std::os::unix::fs::fchown(&file, Some(folder.uid()), Some(folder.gid()))?;
    }
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(&unfinished, path)
}
