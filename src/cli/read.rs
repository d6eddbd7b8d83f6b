//! `annals replay` and `annals tail`.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::Args;
use futures_util::{FutureExt, TryStreamExt};
use rustix::event::{PollFd, PollFlags, poll};

use super::lines::Style;
use super::{Connection, delivery, short_ids, stop_on_signal};
use crate::api::resource::id::parse_name;
use crate::{Batches, Query};

#[derive(Args)]
pub struct Options {
    /// Print frames, one a line, which `import` reads back
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Tail {
    /// Resume after what this consumer has acknowledged; the first use creates it from the filters
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    consumer: Option<String>,
    #[command(flatten)]
    options: Options,
}

/// The parameters of the HTTP API, as flags.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Topic, Topic:key or *:key; the key, or the start of a UUID, matches Key or any of FilterKeys (repeatable)
    #[arg(long, short)]
    topic: Vec<String>,
    /// An event type (repeatable)
    #[arg(long = "type", value_name = "TYPE")]
    kind: Vec<String>,
    /// A namespace; events without one always pass [default: all]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// A source [default: all, or with an index the server's default source]
    #[arg(long, short, alias = "region", value_name = "NAME")]
    source: Option<String>,
    /// Start at the source's first batch with at least this index
    #[arg(long, value_name = "N")]
    index: Option<String>,
    /// End after the source's batches with this index
    #[arg(long, value_name = "N")]
    until_index: Option<String>,
    /// The epoch in which --index and --until-index count
    #[arg(long, value_name = "E")]
    epoch: Option<String>,
    /// Start after this position, or "now"
    #[arg(long, value_name = "POSITION")]
    after: Option<String>,
    /// Fail unless the batch at --after has this hash
    #[arg(long, value_name = "HASH", requires = "after")]
    after_hash: Option<String>,
    /// From this time on: '2026-12-27 13:04', 13:04, a date, or an age such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// An expression, such as 'Payload.Allocation.ClientStatus == "failed"'
    #[arg(long, short, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Words and "quoted phrases", each of which must be in a key or the payload, in any case
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    grep: Option<String>,
}

impl Filters {
    pub fn query(&self) -> Result<Query> {
        let flags = [
            ("topic", self.topic.as_slice()),
            ("type", self.kind.as_slice()),
            ("namespace", self.namespace.as_slice()),
            ("source", self.source.as_slice()),
            ("index", self.index.as_slice()),
            ("until_index", self.until_index.as_slice()),
            ("epoch", self.epoch.as_slice()),
            ("after", self.after.as_slice()),
            ("after_hash", self.after_hash.as_slice()),
            ("since", self.since.as_slice()),
            ("until", self.until.as_slice()),
            ("filter", self.filter.as_slice()),
        ];
        let mut query = Query::new();
        for (name, values) in flags {
            values
                .iter()
                .try_for_each(|value| query.set(name, value))
                .with_context(|| format!("--{}", name.replace('_', "-")))?;
        }
        self.grep.iter().try_for_each(|words| query.set("q", words)).context("--grep")?;
        Ok(query)
    }
}

pub async fn replay(options: Options) -> Result<()> {
    let query = options.filters.query()?;
    let (client, status) = options.connection.open().await?;
    let query = short_ids::resolve(&client, query).await?;
    print(client.replay(query), &Style::new(&status, options.json)).await
}

pub async fn tail(Tail { consumer, options }: Tail) -> Result<()> {
    let mut query = options.filters.query()?;
    let (client, status) = options.connection.open().await?;
    query = short_ids::resolve(&client, query).await?;
    let style = Style::new(&status, options.json);
    if let Some(consumer) = consumer {
        let stop = stop_on_signal()?;
        let closed = stop.clone();
        tokio::spawn(output_closed().map(move |()| closed.cancel()));
        return delivery::tail::run(&client, &consumer, &query, style, stop).await;
    }
    if !query.has_start() {
        query = query.after(status.head);
        if io::stderr().is_terminal() {
            tracing::info!("waiting for events after position {}; --since 10m shows recent ones first", status.head);
        }
    }
    tokio::select! {
        result = print(client.tail(query), &style) => result,
        () = output_closed() => Ok(()),
    }
}

async fn print(mut batches: Batches, style: &Style) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 * 1024, io::stdout());
    loop {
        // Write in large pieces while batches keep coming, and hold nothing back when they pause.
        let next = match batches.try_next().now_or_never() {
            Some(next) => next,
            None => {
                out.flush()?;
                batches.try_next().await
            }
        };
        match next? {
            Some(batch) => style.write(&mut out, &batch)?,
            None => return Ok(out.flush()?),
        }
    }
}

/// Ends when the reader of a pipe has gone, so that `tail | head` need not wait for one more event.
pub async fn output_closed() {
    let closed = || {
        // With no event asked for, only an error or a hang-up is reported.
        let stdout = io::stdout();
        let mut pipe = [PollFd::new(&stdout, PollFlags::empty())];
        rustix::io::retry_on_intr(|| poll(&mut pipe, None)).is_ok()
            && pipe[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    };
    if !tokio::task::spawn_blocking(closed).await.unwrap_or(false) {
        std::future::pending().await
    }
}
