//! `annals profile`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, Subcommand};

use super::{Namespace, reference};
use crate::cli::Connection;
use crate::event::text::harmless;
use crate::resources::Kind;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Have the server list a Profile's location, and write, read and delete a small file there
    Check {
        name: String,
        #[command(flatten)]
        namespace: Namespace,
    },
}

pub async fn run(Options { command: Command::Check { name, namespace }, connection }: Options) -> Result<()> {
    let id = reference(&name).id(Kind::Profile.as_str(), &namespace.name)?;
    let checked = connection.open().await?.0.check_profile(&id).await?;
    Ok(writeln!(io::stdout(), "{id} can list, write, read and delete in {}", harmless(&checked.location))?)
}
