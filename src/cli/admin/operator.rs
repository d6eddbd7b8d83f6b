//! `annals operator`.

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::Value;

use super::{is_id_prefix, only_id, print, print_list};
use crate::Client;
use crate::cli::Connection;
use crate::json::payload::Payload;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// annals's own scheduler configuration
    #[command(subcommand)]
    Scheduler(Action),
    /// What makes an annals server healthy, and when a failed one leaves the list
    #[command(subcommand)]
    Autopilot(Action),
    /// List the servers that share the database; fails if one is unhealthy
    Servers {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a failed server off the list
    RemoveServer {
        /// Its ID or the start of that, or its address
        server: String,
    },
}

#[derive(Subcommand)]
enum Action {
    /// Show the configuration
    Get {
        /// As it was when the source local had reached this index
        #[arg(long, value_name = "N")]
        at_index: Option<u64>,
    },
    /// Change some fields, and keep the others
    Set {
        /// Such as MinQuorum=2, or PreemptionConfig.BatchSchedulerEnabled=true
        #[arg(required = true, value_name = "FIELD=VALUE")]
        fields: Vec<String>,
    },
}

pub async fn run(Options { command, connection }: Options) -> Result<()> {
    let client = connection.client()?;
    match command {
        Command::Scheduler(action) => action.run(&client, "operator/scheduler/configuration").await,
        Command::Autopilot(action) => action.run(&client, "operator/autopilot/configuration").await,
        Command::Servers { json } => {
            let health = client.servers().await?;
            if json {
                print(&Payload::new(&health)?)?;
            } else {
                let fields =
                    ["ID", "Name", "Address", "Version", "Leader", "Voter", "Healthy", "LastContact", "LastIndex"];
                print_list(&Payload::new(&health.servers)?, &fields)?;
            }
            ensure!(health.healthy, "a server is unhealthy");
            Ok(())
        }
        Command::RemoveServer { mut server } => {
            if is_id_prefix(&server) {
                let ids = client.servers().await?.servers.into_iter().map(|server| server.id);
                server = only_id(ids, &server).context("among the servers")?;
            }
            let field = if server.contains(':') { "address" } else { "id" };
            Ok(client.delete("operator/raft/peer", &[(field, &server)]).await?)
        }
    }
}

impl Action {
    async fn run(self, client: &Client, route: &str) -> Result<()> {
        let read = async |at_index| {
            let answer: Payload = client.get(route, &[("at_index", at_index)]).await?;
            anyhow::Ok(answer.json().get("SchedulerConfig").map_or_else(|| answer.clone(), Payload::from))
        };
        let fields = match self {
            Self::Get { at_index } => return print(&read(at_index).await?),
            Self::Set { fields } => fields,
        };
        // The fields are the server's, which may be newer than this command.
        let mut config: Value = read(None).await?.parse()?;
        let version = config["ModifyIndex"].as_u64();
        // The server leaves this field out while it is 0.
        if let Some(scheduler) = config.as_object_mut().filter(|it| it.contains_key("SchedulerAlgorithm")) {
            scheduler.entry("NodeLimitForFeasibilityChecks").or_insert(0.into());
        }
        fields.iter().try_for_each(|field| assign(&mut config, field))?;
        let answer: Value = client.put(route, version, &config).await?;
        ensure!(
            answer == true || answer["Updated"] == true,
            "the configuration has just been changed by another: try again"
        );
        print(&read(None).await?)
    }
}

fn assign(config: &mut Value, assignment: &str) -> Result<()> {
    let (name, text) = assignment.split_once('=').with_context(|| format!("{assignment:?} must be FIELD=VALUE"))?;
    let field = config.pointer_mut(&format!("/{}", name.replace('.', "/"))).filter(|_| !name.ends_with("Index"));
    let field = field.with_context(|| format!("there is no field {name:?} to set: `get` shows them"))?;
    *field = if field.is_string() {
        text.into()
    } else {
        text.parse().ok().with_context(|| format!("{name}: must be a value like {field}"))?
    };
    Ok(())
}
