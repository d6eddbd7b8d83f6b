//! A long log's replay before and after most of it has moved to a real S3 server: whether it is the
//! same, and what it takes. `docs/internals/performance.md` has the method.
//!
//! `ANNALS_BENCH_EVENTS` changes the size. The database is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod process;
#[path = "../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod workload;

use std::time::{Duration, Instant};

use reqwest::Method;
use ring::digest::{Context, SHA256};

use self::process::peak_megabytes;
use self::support::log_tables::until_projected_to;
use self::support::{S3, Shelved, events, position, s3_profile};
use self::workload::Workload;

const ARCHIVED_PERCENT: u64 = 95;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RARE_KEY: &str = "needle";

/// Replays on a server of its own, prints a row, and gives the digest of the frames.
async fn replay(shelved: &Shelved, what: &str, query: &str) -> Vec<u8> {
    let (mut server, started) = (shelved.server(&[]).await, Instant::now());
    let request =
        server.request(Method::GET, &format!("/v1/event/stream?follow=false&source=demo&namespace=*&{query}"));
    let (mut response, mut digest) = (request.send().await.unwrap(), Context::new(&SHA256));
    let (mut rest, mut frames) = (Vec::new(), 0);
    while let Some(chunk) = response.chunk().await.unwrap() {
        rest.extend_from_slice(&chunk);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &rest) {
            if rest[start..end] != *b"{}" {
                digest.update(&rest[start..=end]);
                frames += 1;
            }
            start = end + 1;
        }
        rest.drain(..start);
    }
    let (seconds, memory) = (started.elapsed().as_secs_f64(), peak_megabytes(&server));
    let downloaded = server.metric("annals_archive_read_bytes_total").await / 1e6;
    println!("{what:28}  {frames:>8}  {seconds:>8.2}  {memory:>9}  {downloaded:>13.2}");
    server.stop().await;
    digest.finish().as_ref().to_vec()
}

async fn replays(shelved: &Shelved, side: &str) -> [Vec<u8>; 2] {
    println!("\n{side:28}  {:>8}  {:>8}  {:>9}  {:>13}", "frames", "seconds", "memory MB", "downloaded MB");
    [replay(shelved, "all", "").await, replay(shelved, "a rare key", &format!("topic=*:{RARE_KEY}")).await]
}

/// Waits with no deadline.
async fn until(holds: impl AsyncFn() -> bool) {
    while !holds().await {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (s3, (mut server, shelved)) = (S3::start().await, Shelved::start(&[]).await);
    server.apply(&s3_profile(&s3.url, "annals-secret")).await.ok();
    let (workload, copies, mut head) = (Workload::load().await, workload::copies(), 0);
    for number in 0..copies {
        head = position(&server.append(workload.copy(number)).await);
        if number == copies / 3 {
            server.post("/v1/events?source=demo", support::event(RARE_KEY)).await.ok();
        }
    }
    let database = &shelved.database;
    until_projected_to(&database.connect().await, head, POLL_INTERVAL).await;
    server.stop().await;
    let count = database.log_rows().await as f64;
    let (log, all) = (database.log_bytes().await as f64, database.all_bytes().await as f64);
    println!("{count} events. In Postgres each takes {:.0} bytes, and with the views {:.0}.", log / count, all / count);
    let before = replays(&shelved, "In Postgres").await;

    let (mut server, started, floor) = (shelved.server(&[]).await, Instant::now(), head * ARCHIVED_PERCENT / 100);
    server.act(&format!("log prune --detach --name=prune -p s3 -o through={floor}")).await;
    until(async || database.object_value("prune").await.contains("completionTime")).await;
    assert_eq!(server.floor().await, floor, "{}", server.until_ended("prune").await);
    let files = server.replay("source=annals&type=Archived").await;
    let sum = |field| files.iter().map(|frame| events(frame)[0]["Payload"][field].as_f64().unwrap()).sum::<f64>();
    println!(
        "\nArchived {} events in {:.0?}, with {} MB of memory: {} files of {:.1} MB in all, {:.0} bytes an event.",
        sum("Events"),
        started.elapsed(),
        peak_megabytes(&server),
        files.len(),
        sum("Bytes") / 1e6,
        sum("Bytes") / sum("Events")
    );
    until(async || !database.has_rows_below_floor().await).await;
    let is_idle = "SELECT count(*) = 0 FROM pg_stat_activity WHERE query ~ '^(ALTER|DROP|VACUUM)'";
    until(async || database.query(is_idle).await == "t").await;
    println!("Postgres went from {:.0} MB to {:.0} MB.", all / 1e6, database.all_bytes().await as f64 / 1e6);
    server.stop().await;

    assert!(replays(&shelved, "Through the archive").await == before, "the replays differ");
    println!("\nBoth gave the same bytes.");
}
