//! A full replay, and scans that match little, from Postgres and from the archive.

use std::time::{Duration, Instant};

use reqwest::RequestBuilder;

use crate::bare::BareServer;
use crate::contenders::guard;
use crate::events::Events;
use crate::imports::capture;
use crate::shares::{Rates, Shares};
use crate::support::log_tables::until_projected_to;
use crate::support::{S3, Server, Shelved, http_client, position, s3_profile};
use crate::{ROUNDS, median, range};

const EVENTS: usize = 200_000;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The first passes one event in 70, and the second one in 1,300.
const SCANS: [(&str, &str); 2] = [("filter", "Payload.Allocation.ClientStatus == failed"), ("q", r#""rolling back""#)];

/// A log that is read by a server without access control, and by one with.
struct Log {
    servers: [Server; 2],
    shelved: Shelved,
    frames: usize,
}

impl Log {
    async fn of(events: &Events, archive: Option<&S3>) -> Self {
        let (server, shelved) = Shelved::start(&[]).await;
        let (file, frames) = capture(&events.take(EVENTS));
        server.run(&["import", "--source=demo", file.path().to_str().unwrap()]).await.ok();
        let (database, head) = (&shelved.database, position(&server.append(crate::support::event("last")).await));
        until_projected_to(&database.connect().await, head, POLL_INTERVAL).await;
        if let Some(s3) = archive {
            server.apply(&s3_profile(&s3.url, "annals-secret")).await.ok();
            server.act(&format!("log prune --detach --name=prune -p s3 -o through={head}")).await;
            while !database.object_value("prune").await.contains("completionTime") {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            assert_eq!(server.floor().await, head);
            while database.has_rows_below_floor().await {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        let mut guarded = shelved.server(&["--acl"]).await;
        guard(&mut guarded).await;
        database.execute("VACUUM ANALYZE").await;
        database.execute("CHECKPOINT").await;
        Self { servers: [server, guarded], shelved, frames }
    }

    /// Adds a rate for each server, and returns how many frames they gave.
    async fn read(&self, parameter: Option<(&str, &str)>, rates: &mut [Rates; 2]) -> usize {
        let mut counts = Vec::new();
        for (server, rates) in self.servers.iter().zip(rates) {
            let request = server.request(reqwest::Method::GET, "/v1/event/stream?follow=false&source=demo&namespace=*");
            counts.push(time(request.query(parameter.as_slice()), rates).await);
        }
        // The token may not read the few events of Nomad's ACLs.
        assert!(counts[1] <= counts[0] && counts[1] >= counts[0] / 10 * 9, "{counts:?}");
        counts[0]
    }
}

pub async fn run(events: &Events, shares: &mut Shares) {
    let s3 = S3::start().await;
    let (stored, archived) = (Log::of(events, None).await, Log::of(events, Some(&s3)).await);
    let bare = BareServer::on(&stored.shelved.database).await;
    let reads = [None, Some(SCANS[0]), Some(SCANS[1])];
    let mut limit = Rates::new();
    let mut rates: [(usize, [Rates; 2], [Rates; 2]); 3] = Default::default();
    for _ in 0..ROUNDS {
        let request = http_client().get(format!("{}/v1/event/stream", bare.url));
        assert_eq!(time(request, &mut limit).await, stored.frames);
        for (read, (frames, from_postgres, from_archive)) in reads.into_iter().zip(&mut rates) {
            *frames = stored.read(read, from_postgres).await;
            assert_eq!(archived.read(read, from_archive).await, *frames);
            assert!(if read.is_none() { *frames == stored.frames } else { *frames > 0 }, "{frames} frames");
        }
    }

    println!("\nReads of {EVENTS} {events}\n{:32}  frames  events/s  {:>18}  with --acl", "", "range");
    println!(
        "{:32}  {:>6}  {:>8.0}  {:>18}",
        "Replay by the bare server",
        stored.frames,
        median(&limit),
        range(&limit)
    );
    for (read, (frames, from_postgres, from_archive)) in reads.into_iter().zip(&rates) {
        let name = read.map_or("Replay".to_owned(), |(name, _)| format!("A scan with {name}="));
        let targets = if read.is_none() { [Some(0.8), None] } else { [Some(1.0), Some(3.0)] };
        let sides = [(name.clone(), from_postgres), (format!("{name}, archived"), from_archive)];
        for ((name, [plain, guarded]), target) in sides.into_iter().zip(targets) {
            println!("{name:32}  {frames:>6}  {:>8.0}  {:>18}  {:>10.0}", median(plain), range(plain), median(guarded));
            if let Some(target) = target {
                shares.add_with_acl(&format!("{name}, of the bare replay"), target, [plain, guarded], &limit);
            }
        }
    }
}

/// Adds the rate of a read that goes through all events, and returns how many frames it gave.
async fn time(request: RequestBuilder, rates: &mut Rates) -> usize {
    let started = Instant::now();
    let (frames, _) = drain(request).await;
    rates.push(EVENTS as f64 / started.elapsed().as_secs_f64());
    frames
}

/// Takes every frame, and decodes none. Gives their number, and their bytes.
pub async fn drain(request: RequestBuilder) -> (usize, usize) {
    let mut response = request.send().await.unwrap().error_for_status().unwrap();
    let (mut frames, mut bytes, mut line) = (0, 0, 0);
    while let Some(chunk) = response.chunk().await.unwrap() {
        for end in memchr::memchr_iter(b'\n', &chunk).map(|at| bytes + at + 1) {
            frames += usize::from(end - line > "{}\n".len());
            line = end;
        }
        bytes += chunk.len();
    }
    (frames, bytes)
}
