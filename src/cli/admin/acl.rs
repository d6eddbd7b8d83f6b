//! `annals acl`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Direct, is_id_prefix, only_id, print, print_list};
use crate::acl::Acl;
use crate::api::acl::{self, AuthMethod, BindingRule, Bootstrap, Login, Policy, PolicyLink, Role, RoleLink, Token};
use crate::api::go::{self, GoDuration};
use crate::cli::Connection;
use crate::event::{decode, time};
use crate::json::payload::Payload;
use crate::{Client, ErrorKind};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Issue the first management token
    Bootstrap {
        /// Issue another, when all are lost; it needs --database-url or --data-dir
        #[arg(long)]
        reset: bool,
        #[command(flatten)]
        direct: Direct,
    },
    /// What tokens may do
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Issue, show and revoke tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Named sets of policies
    #[command(subcommand)]
    Role(RoleCommand),
    /// Whose JWTs are trusted
    #[command(subcommand)]
    AuthMethod(MethodCommand),
    /// What a JWT's claims earn
    #[command(subcommand)]
    BindingRule(RuleCommand),
    /// Trade the JWT on standard input for a token
    Login {
        /// The auth method
        method: String,
    },
}

#[derive(Subcommand)]
enum Common {
    /// List them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show one
    Info {
        /// Its name; for a token, role or binding rule, its ID or the start of that
        id: String,
    },
    /// Delete one
    Delete {
        /// Its name; for a token, role or binding rule, its ID or the start of that
        id: String,
    },
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Create or replace a policy
    Apply {
        name: String,
        /// Its rules, as HCL or JSON; "-" for standard input
        file: PathBuf,
        #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
        description: String,
    },
    #[command(flatten)]
    Common(Common),
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Issue a token, and show its secret this once
    Create {
        #[arg(long, default_value = "", hide_default_value = true)]
        name: String,
        /// A policy's name (repeatable)
        #[arg(long, value_name = "NAME")]
        policy: Vec<String>,
        /// A role's name (repeatable)
        #[arg(long, value_name = "NAME")]
        role: Vec<String>,
        /// It may do everything
        #[arg(long, conflicts_with_all = ["policy", "role"])]
        management: bool,
        /// When it expires, within 24h [default: never]
        #[arg(long, value_name = "DURATION", value_parser = time::parse_setting)]
        ttl: Option<std::time::Duration>,
    },
    /// Show the token in ANNALS_TOKEN
    #[command(name = "self")]
    Own,
    #[command(flatten)]
    Common(Common),
}

#[derive(Subcommand)]
enum RoleCommand {
    /// Create a role, or replace the one of this name
    Apply {
        name: String,
        /// A policy's name (repeatable)
        #[arg(long, value_name = "NAME", required = true)]
        policy: Vec<String>,
        #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
        description: String,
    },
    #[command(flatten)]
    Common(Common),
}

#[derive(Subcommand)]
enum MethodCommand {
    /// Create or replace an auth method of the type JWT
    Apply {
        name: String,
        /// Its Config, as JSON; "-" for standard input
        file: PathBuf,
        /// How long its tokens last
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = time::parse_setting)]
        ttl: std::time::Duration,
        /// The name of its tokens, such as 'sso-${value.user}' [default: JWT-NAME]
        #[arg(long, value_name = "FORMAT")]
        token_name_format: Option<String>,
    },
    #[command(flatten)]
    Common(Common),
}

#[derive(Subcommand)]
enum RuleCommand {
    /// Create a binding rule
    Create {
        /// The auth method
        method: String,
        bind_type: BindType,
        /// The role or policy, which may hold ${value.NAME}
        bind_name: Option<String>,
        /// Such as 'value.team == "sre"' [default: all]
        #[arg(long, value_name = "EXPRESSION")]
        selector: Option<String>,
    },
    #[command(flatten)]
    Common(Common),
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum BindType {
    Role,
    Policy,
    Management,
}

pub async fn run(Options { command, connection }: Options) -> Result<()> {
    let client = connection.client()?;
    match command {
        Command::Bootstrap { reset, direct } => bootstrap(&client, reset, &direct).await,
        Command::Login { method } => {
            let login = Login { auth_method_name: method, login_token: read(Path::new("-"))? };
            print(&client.put("acl/login", None, &login).await?)
        }
        Command::Policy(PolicyCommand::Apply { name, file, description }) => {
            let route = route("policy", &name);
            Ok(client.put(&route, None, &Policy { name, description, rules: read(&file)? }).await?)
        }
        Command::Token(TokenCommand::Create { name, policy, role, management, ttl }) => {
            let token = Token {
                name,
                kind: if management { acl::MANAGEMENT } else { acl::CLIENT }.to_owned(),
                policies: Some(policy),
                roles: Some(role.into_iter().map(|name| RoleLink { name, ..RoleLink::default() }).collect()),
                expiration_ttl: GoDuration(ttl.unwrap_or_default()),
                ..Token::default()
            };
            print(&client.put("acl/token", None, &token).await?)
        }
        Command::Token(TokenCommand::Own) => print(&client.get("acl/token/self", &[]).await?),
        Command::Role(RoleCommand::Apply { name, policy, description }) => {
            let earlier = client.get::<Vec<Role>>("acl/roles", &[]).await?.into_iter().find(|role| role.name == name);
            let policies = Some(policy.into_iter().map(|name| PolicyLink { name }).collect());
            let role = Role { id: earlier.map(|role| role.id).unwrap_or_default(), name, description, policies };
            print(&client.put("acl/role", None, &role).await?)
        }
        Command::AuthMethod(MethodCommand::Apply { name, file, ttl, token_name_format }) => {
            let (config, warnings) =
                go::from_json(read(&file)?.as_bytes()).with_context(|| file.display().to_string())?;
            client.warn(&warnings);
            let method = AuthMethod {
                name,
                kind: "JWT".to_owned(),
                token_locality: "local".to_owned(),
                token_name_format: token_name_format.unwrap_or_default(),
                max_token_ttl: GoDuration(ttl),
                config,
                ..AuthMethod::default()
            };
            print(&client.put("acl/auth-method", None, &method).await?)
        }
        Command::BindingRule(RuleCommand::Create { method, bind_type, bind_name, selector }) => {
            let rule = BindingRule {
                auth_method: method,
                selector: selector.unwrap_or_default(),
                bind_type: format!("{bind_type:?}").to_lowercase(),
                bind_name: bind_name.unwrap_or_default(),
                ..BindingRule::default()
            };
            print(&client.put("acl/binding-rule", None, &rule).await?)
        }
        Command::Policy(PolicyCommand::Common(common)) => {
            common.run(&client, "policy", "policies", &["Name", "Description"]).await
        }
        Command::Token(TokenCommand::Common(common)) => {
            common
                .run(&client, "token", "tokens", &["AccessorID", "Name", "Type", "Policies", "Roles", "ExpirationTime"])
                .await
        }
        Command::Role(RoleCommand::Common(common)) => {
            common.run(&client, "role", "roles", &["ID", "Name", "Policies"]).await
        }
        Command::AuthMethod(MethodCommand::Common(common)) => {
            common.run(&client, "auth-method", "auth-methods", &["Name", "Type", "Default"]).await
        }
        Command::BindingRule(RuleCommand::Common(common)) => {
            common.run(&client, "binding-rule", "binding-rules", &["ID", "AuthMethod", "Description"]).await
        }
    }
}

async fn bootstrap(client: &Client, reset: bool, direct: &Direct) -> Result<()> {
    ensure!(!reset || direct.is_given(), "--reset needs access to the database: give --database-url or --data-dir");
    direct.require_log()?;
    let Some(opened) = direct.open().await? else {
        return print(&client.put("acl/bootstrap", None, &Bootstrap::default()).await?);
    };
    let issued = Acl::new(opened.log.clone()).bootstrap("", reset).await;
    opened.log.close().await;
    let issued = issued?;
    print(&Payload::new(&issued.token.fields_with_secret(None, &issued.secret))?)
}

impl Common {
    /// The first of the `fields` is the one that identifies an object.
    async fn run(self, client: &Client, one: &str, all: &str, fields: &[&str]) -> Result<()> {
        let route_of = async |id: String| {
            let is_named = fields[0] == "Name";
            let id = if is_named || !is_id_prefix(&id) { id } else { complete(client, all, fields[0], id).await? };
            anyhow::Ok(route(one, &id))
        };
        match self {
            Self::List { json: true } => print(&client.get(&format!("acl/{all}"), &[]).await?),
            Self::List { json: false } => print_list(&client.get(&format!("acl/{all}"), &[]).await?, fields),
            Self::Info { id } => print(&client.get(&route_of(id).await?, &[]).await?),
            Self::Delete { id } => Ok(client.delete(&route_of(id).await?, &[]).await?),
        }
    }
}

/// Gives the one id in the list that starts with the prefix.
async fn complete(client: &Client, all: &str, field: &str, prefix: String) -> Result<String> {
    // The prefix is not sent, since it may be the start of a secret that was given by mistake.
    let listed = match client.get::<Payload>(&format!("acl/{all}"), &[]).await {
        Err(error) if error.kind() == ErrorKind::Forbidden && all == "tokens" => {
            Payload::new(&[client.get::<Payload>("acl/token/self", &[]).await?])?
        }
        listed => listed?,
    };
    let ids = listed.json().elements().filter_map(|object| object.get(field)?.as_str());
    only_id(ids.map(String::from), &prefix).with_context(|| format!("among the {all} that this token may see"))
}

fn route(kind: &str, id: &str) -> String {
    format!("acl/{kind}/{}", utf8_percent_encode(id, NON_ALPHANUMERIC))
}

fn read(path: &Path) -> Result<String> {
    let text = if path == Path::new("-") {
        decode::read_text(io::stdin())
    } else {
        File::open(path).and_then(decode::read_text)
    };
    text.with_context(|| path.display().to_string())
}
