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
use self::support::{S3, Shelved, events, position, s3_profile};
use self::workload::Workload;

const ARCHIVED_PERCENT: u64 = 95;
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

async fn until_true(shelved: &Shelved, sql: &str) {
    while shelved.database.query(sql).await != "t" {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Of the schema's tables whose names match, with their indexes.
async fn table_bytes(shelved: &Shelved, pattern: &str) -> f64 {
    let sql = format!(
        "SELECT sum(pg_total_relation_size(oid)) FROM pg_class
         WHERE relnamespace = 'annals'::regnamespace AND relkind = 'r' AND relname ~ '{pattern}'"
    );
    shelved.database.query(&sql).await.parse().unwrap()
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
    until_true(&shelved, &format!("SELECT position >= {head} FROM annals.projection")).await;
    server.stop().await;
    let count: f64 = shelved.database.query("SELECT count(*) FROM annals.log").await.parse().unwrap();
    let (log, all) = (table_bytes(&shelved, "^log_").await, table_bytes(&shelved, "").await);
    println!("{count} events. In Postgres each takes {:.0} bytes, and with the views {:.0}.", log / count, all / count);
    let before = replays(&shelved, "In Postgres").await;

    let (mut server, started, floor) = (shelved.server(&[]).await, Instant::now(), head * ARCHIVED_PERCENT / 100);
    server.act(&format!("log prune --detach --name=prune -p s3 -o through={floor}")).await;
    until_true(&shelved, "SELECT value LIKE '%completionTime%' FROM annals.objects WHERE name = 'prune'").await;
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
    until_true(&shelved, "SELECT min(position) > (SELECT floor FROM annals.meta) FROM annals.log").await;
    until_true(&shelved, "SELECT count(*) = 0 FROM pg_stat_activity WHERE query ~ '^(ALTER|DROP|VACUUM)'").await;
    println!("Postgres went from {:.0} MB to {:.0} MB.", all / 1e6, table_bytes(&shelved, "").await / 1e6);
    server.stop().await;

    assert!(replays(&shelved, "Through the archive").await == before, "the replays differ");
    println!("\nBoth gave the same bytes.");
}
