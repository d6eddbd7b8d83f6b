//! `annals changes`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::sheet::{Row, Sheet};
use super::{Format, Output, fixed_time, object};
use crate::api::changes::Change;
use crate::backoff::Backoff;
use crate::cli::read::{Filters, output_closed};
use crate::cli::{Connection, short_ids};
use crate::{Client, Query};

/// A change is held back for a second anyway, since it may turn out to follow from another.
const POLL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// The 15 minutes before and after this time, such as 09:14
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until", "follow"])]
    around: Option<String>,
    /// Only what this user, token or program did
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Also what merely follows from a change, such as a rollout's Pods
    #[arg(long, short)]
    all: bool,
    /// Print new changes as they come, or from --since on
    #[arg(long, conflicts_with_all = ["until", "until_index"])]
    follow: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    connection: Connection,
}

struct Printer {
    client: Client,
    parameters: Vec<(&'static str, Option<String>)>,
    /// Absent for JSON.
    sheet: Option<Sheet>,
    count: usize,
    /// A follower outlasts a restart of the server, as a tail does.
    backoff: Option<Backoff>,
}

pub async fn run(Options { around, actor, all, follow, output, filters, connection }: Options) -> Result<()> {
    let query = filters.query()?;
    let around = fixed_time("around", around.as_deref())?;
    let (client, status) = connection.open().await?;
    let mut query = short_ids::resolve(&client, query).await?;
    let headings: &[&str] = &["Kind", "Object", "Who", "What"];
    let sheet = match output.format() {
        Format::Json => None,
        format => Some(Sheet::new((format == Format::Markdown).then_some(headings), follow && query.source.is_none())),
    };
    let parameters = vec![
        ("around", around),
        ("actor", actor),
        ("all", Some(all.to_string())),
        ("settled", Some(follow.to_string())),
    ];
    let mut printer = Printer { client, parameters, sheet, count: 0, backoff: None };
    if !follow {
        printer.print(&query).await?;
        if printer.count == 0 {
            let hint = if query.types.is_empty() {
                ""
            } else {
                "; --type takes an action, such as create, update, scale or delete"
            };
            tracing::warn!("no change is recorded that matches{hint}");
        }
        return Ok(());
    }
    if !query.has_start() {
        query = query.after(status.head);
        if io::stderr().is_terminal() {
            tracing::info!("waiting for changes; --since 1h shows recent ones first");
        }
    }
    tokio::select! {
        result = printer.follow(query) => result,
        () = output_closed() => Ok(()),
    }
}

impl Printer {
    async fn follow(&mut self, mut query: Query) -> Result<()> {
        self.backoff = Some(Backoff::endless());
        loop {
            let through = self.print(&query).await?;
            query = query.after(through);
            tokio::time::sleep(POLL).await;
        }
    }

    /// Prints all pages, and returns the position up to which they cover the log.
    async fn print(&mut self, query: &Query) -> Result<u64> {
        let mut out = BufWriter::new(io::stdout());
        let mut next = None;
        loop {
            let more = [&self.parameters[..], &[("next", next.clone())]].concat();
            let page = match (self.client.changes(query, &more).await, &mut self.backoff) {
                (Err(error), Some(backoff)) => {
                    backoff.after(error).await?;
                    continue;
                }
                (page, _) => page?,
            };
            self.backoff.iter_mut().for_each(Backoff::succeeded);
            self.count += page.changes.len();
            match &mut self.sheet {
                Some(sheet) => sheet.write(&mut out, page.changes.into_iter().map(row).collect())?,
                None => {
                    for change in &page.changes {
                        writeln!(out, "{}", serde_json::to_string(change)?)?;
                    }
                }
            }
            out.flush()?;
            self.client.warn(&page.warnings);
            next = page.next;
            if next.is_none() {
                return Ok(page.through);
            }
        }
    }
}

fn row(Change { time, name, label, by, summary, folded, follows, followers, .. }: Change) -> Row {
    let who = if by.actor.is_empty() { "-".to_owned() } else { by.to_string() };
    let what = match (followers, follows.is_empty()) {
        (0, true) => summary,
        (0, false) => format!("{summary} (follows {follows})"),
        _ => format!("{summary} (+{followers} folded)"),
    };
    let kind = if folded { format!("↳ {}", name.topic) } else { name.topic.clone() };
    Row { time, cells: vec![kind, object(&name, &label), who, what], source: name.source, is_dim: folded }
}
