//! The commands that administer annals, for those without Nomad's own.

pub mod acl;
mod bucket;
pub mod erase;
pub mod operator;
pub mod snapshot;
pub mod verify;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::api::table;
use crate::event::text::harmless;
use crate::json::payload::Payload;
use crate::json::{self, Json, Kind};
use crate::log::Log;
use crate::postgres::Settings;
use crate::postgres::managed::{self, ManagedPostgres};

const MIN_ID_DIGITS: usize = 4;

/// These have no variables: a command must not pass the server by unless it is told to.
#[derive(Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Directly on the database")]
struct Direct {
    /// Work on this database, and not through a server; PGPASSWORD applies
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Work on the private Postgres in this directory, whether or not its server is running
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

/// The log, and the Postgres that was started for it. They end in this order.
struct Opened {
    log: Log,
    _postgres: Option<ManagedPostgres>,
}

impl Direct {
    fn is_given(&self) -> bool {
        self.database_url.is_some() || self.data_dir.is_some()
    }

    /// A misspelt directory must not become a new, empty log.
    fn require_log(&self) -> Result<()> {
        match self.data_dir.as_ref().filter(|directory| !directory.join("postgres").exists()) {
            Some(directory) => anyhow::bail!("{} holds no log", directory.display()),
            None => Ok(()),
        }
    }

    /// Gives nothing if the command is to go through a server.
    async fn open(&self) -> Result<Option<Opened>> {
        let (settings, postgres) = match (&self.database_url, &self.data_dir) {
            (Some(url), _) => (Settings::from_url(url)?, None),
            (None, Some(directory)) => managed::join_or_start(&std::path::absolute(directory)?).await?,
            (None, None) => return Ok(None),
        };
        Ok(Some(Opened { log: Log::open(&settings, Duration::from_secs(1)).await?, _postgres: postgres }))
    }
}

/// Whether the text is the start of a UUID, and long enough not to be a slip.
fn is_id_prefix(text: &str) -> bool {
    (MIN_ID_DIGITS..uuid::fmt::Hyphenated::LENGTH).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// The one id that starts with the prefix.
fn only_id(ids: impl Iterator<Item = String>, prefix: &str) -> Result<String> {
    let prefix = prefix.to_ascii_lowercase();
    match Vec::from_iter(ids.filter(|id| id.starts_with(&prefix)).take(2)).as_slice() {
        [] => anyhow::bail!("no ID starts with these digits"),
        [id] => Ok(id.clone()),
        several => anyhow::bail!("several IDs start with these digits, such as {}: give more", several.join(" and ")),
    }
}

fn print(value: &Payload) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", json::indented(value.json()))?)
}

/// Prints these fields of each object.
fn print_list(objects: &Payload, fields: &[&str]) -> Result<()> {
    fn text(value: Json<'_>) -> String {
        match value.kind() {
            Kind::Null => String::new(),
            Kind::Array => value.elements().map(text).collect::<Vec<_>>().join(","),
            Kind::Object => value.get("Name").map(text).unwrap_or_default(),
            _ => value.as_str().map_or_else(|| value.text().to_owned(), |text| harmless(&text).into_owned()),
        }
    }
    let mut list = table::plain(fields.iter().copied());
    for object in objects.json().elements() {
        list.add_row(fields.iter().map(|field| object.get(field).map(text).unwrap_or_default()));
    }
    Ok(writeln!(io::stdout(), "{}", list.trim_fmt())?)
}
