//! `annals sql` and `annals psql`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;

use super::{Connection, count};
use crate::api::table::Question;
use crate::event::decode;
use crate::json::payload::Payload;
use crate::postgres::managed;

#[derive(Args)]
pub struct Sql {
    /// One query, such as "SELECT * FROM jobs"; "-" or none for standard input
    query: Option<String>,
    /// The value of $1, then of $2, and so on (repeatable)
    #[arg(long = "param", short, value_name = "VALUE", allow_hyphen_values = true)]
    parameters: Vec<String>,
    /// How to print the rows
    #[arg(long, default_value = "table")]
    format: Format,
    /// The most rows, up to a million [default: 10000]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// A time limit below the server's, such as 5s
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

#[derive(Args)]
pub struct Psql {
    /// The data directory of a server that is running [default: ~/.local/share/annals]
    #[arg(long, env = "ANNALS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Log in as the owner, who can change anything, and not as the reader of the views
    #[arg(long)]
    owner: bool,
    /// For psql, such as -c 'SELECT 1'
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGUMENT")]
    arguments: Vec<OsString>,
}

pub async fn sql(Sql { query, parameters, format, limit, timeout, connection }: Sql) -> Result<()> {
    let query = match query.filter(|query| query != "-") {
        Some(query) => query,
        None if io::stdin().is_terminal() => bail!("give a query, such as: annals sql 'SELECT * FROM jobs'"),
        None => decode::read_text(io::stdin()).context("standard input")?,
    };
    let (client, _) = connection.open().await?;
    let parameters = parameters.iter().map(|value| Payload::text(value)).collect();
    let table = client.sql(&Question { query, parameters, limit, timeout, format: None }).await?;
    let text = match format {
        Format::Table => table.to_text(),
        Format::Csv => table.to_csv(),
        Format::Json => table.to_objects(),
    };
    let printed = io::stdout().write_all(text.as_bytes());
    if table.truncated {
        let rows = count(table.rows.len() as u64, "row");
        tracing::warn!("the answer is cut after {rows}: narrow the query, raise --limit, or use annals export");
    }
    client.warn(&table.warnings);
    Ok(printed?)
}

/// Becomes psql, and so returns only if that fails.
pub fn psql(Psql { data_dir, owner, arguments }: Psql) -> Result<()> {
    let data_dir = data_dir.map_or_else(super::default_data_dir, Ok)?;
    let mut psql = managed::psql(&data_dir, owner)?;
    Err(psql.args(arguments).exec()).context("cannot run psql: install Postgres's client, or use annals sql")
}
