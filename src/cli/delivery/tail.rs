//! `annals tail --consumer`. A page is acknowledged once all of it has been written.

use std::convert::Infallible;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::delivery::ConsumerStatus;
use crate::backoff::Backoff;
use crate::cli::lines::Style;
use crate::{Batch, Client, ErrorKind, Query};

/// How long a tail that was killed keeps the next one waiting.
const LEASE: &str = "10s";
const RENEWAL: Duration = Duration::from_secs(3);
const STANDBY_PAUSE: Duration = Duration::from_millis(500);
/// For the last write and the last request of a tail that is stopped.
const PARTING: Duration = Duration::from_secs(3);

struct Reader<'a> {
    client: &'a Client,
    consumer: &'a str,
    name: String,
    /// The position up to which all has been written.
    written: u64,
}

pub async fn run(client: &Client, consumer: &str, query: &Query, style: Style, stop: CancellationToken) -> Result<()> {
    ensure_exists(client, consumer, query).await?;
    let host = rustix::system::uname().nodename().to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = format!("{}:{}:{:04x}", host.trim_matches('-'), std::process::id(), fastrand::u16(..));
    let mut reader = Reader { client, consumer, name: name.trim_start_matches(':').to_owned(), written: 0 };
    let result = reader.follow(Arc::new(style), &stop).await;
    // If this fails, the lease ends by itself, and the last page comes again.
    _ = timeout(PARTING, reader.acknowledge("true")).await;
    result
}

/// The same command must serve for the first run and for every later one, so a start counts only the first time.
async fn ensure_exists(client: &Client, consumer: &str, query: &Query) -> Result<()> {
    let is_bounded = query.until.is_some() || query.until_index.is_some() || query.after_hash.is_some();
    ensure!(!is_bounded, "--consumer takes no --until, --until-index or --after-hash");
    match client.get::<ConsumerStatus>(&format!("consumers/{consumer}"), &[]).await {
        Ok(ConsumerStatus { query: own, .. }) => ensure!(
            ["", &own].contains(&&*query.to_filter()),
            "the consumer {consumer} has another filter, {}: leave the flags out, or change it with annals consumer set",
            super::filter(&own)
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let created = client.set_consumer(consumer, query, None).await?;
            tracing::info!("created the consumer {consumer}, after position {}", created.standing.position);
        }
        Err(error) => Err(error)?,
    }
    Ok(())
}

impl Reader<'_> {
    async fn follow(&mut self, style: Arc<Style>, stop: &CancellationToken) -> Result<()> {
        let (mut backoff, mut is_standby) = (Backoff::endless(), false);
        let mut last_written = 0;
        loop {
            let Some(fetched) = stop.run_until_cancelled(self.next(&mut backoff, &mut is_standby)).await else {
                return Ok(());
            };
            let ((batches, next), style) = (fetched?, style.clone());
            if let Some(first) = batches.first().filter(|first| first.position <= last_written) {
                tracing::warn!(
                    "the consumer has gone back to position {}: it was rewound, another reader took it over, or the \
                     log has lost its end",
                    first.position
                );
            }
            last_written = batches.last().map_or(last_written, |last| last.position);
            let writing = tokio::task::spawn_blocking(move || write(&batches, &style));
            tokio::select! {
                written = writing => written??,
                never = self.renew() => match never {},
                () = async { stop.cancelled().await; sleep(PARTING).await } => return Ok(()),
            }
            self.written = next;
        }
    }

    /// Acknowledges the last page, and gives the next that is not empty, with its end.
    async fn next(&mut self, backoff: &mut Backoff, is_standby: &mut bool) -> Result<(Vec<Batch>, u64)> {
        loop {
            let attempt = async {
                if self.written > 0 {
                    let acknowledged = self.acknowledge("false").await;
                    self.written =
                        if acknowledged.as_ref().is_err_and(|it| it.is_retryable()) { self.written } else { 0 };
                    acknowledged?;
                }
                let parameters = [("reader", &*self.name), ("lease", LEASE), ("limit", "500"), ("wait", "20s")];
                self.client.fetch(self.consumer, &parameters).await
            };
            match attempt.await {
                Ok(page) => {
                    backoff.succeeded();
                    *is_standby = false;
                    if !page.batches.is_empty() {
                        return Ok((page.batches, page.next));
                    }
                }
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    if !std::mem::replace(is_standby, true) {
                        tracing::warn!("{error}; waiting");
                    }
                    sleep(STANDBY_PAUSE).await;
                }
                Err(error) => backoff.after(error).await?,
            }
        }
    }

    async fn acknowledge(&self, release: &str) -> crate::Result<()> {
        let position = self.written.to_string();
        let parameters = [("reader", &*self.name), ("lease", LEASE), ("position", &position), ("release", release)];
        self.client.acknowledge(self.consumer, &parameters).await.map(drop)
    }

    /// Whoever reads the output may take long over a page.
    async fn renew(&self) -> Infallible {
        loop {
            sleep(RENEWAL).await;
            _ = self.acknowledge("false").await;
        }
    }
}

fn write(batches: &[Batch], style: &Style) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout());
    batches.iter().try_for_each(|batch| style.write(&mut out, batch))?;
    out.flush()
}
