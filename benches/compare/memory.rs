//! The most memory that a server takes under work that could make it take any amount.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;

use crate::Target;
use crate::contenders::Wire;
use crate::events::Events;
use crate::process::peak_megabytes;
use crate::reads::drain;
use crate::support::Server;

const MIB: usize = 1 << 20;
const LOG_BYTES: usize = 5_000_000_000;
const FLOOD_TIME: Duration = Duration::from_secs(15);
const FLOOD_SENDERS: usize = 32;

pub async fn run(events: &Events) {
    println!("\nThe server's peak memory");
    let judge = |what: &str, server: &Server| Target::AtMost(300.0).judge(what, peak_megabytes(server) as f64);

    // Each event holds fifty of Nomad's, or it would take ten minutes to fill the log.
    let nested = || Vec::from_iter((0..50).map(|_| events.next().to_string())).join(",");
    let body = body_of(4 * MIB, || format!(r#"{{"Topic":"Large","Payload":[{}]}}"#, nested()));
    let (mut server, database) = Server::fresh().await;
    let stalled = Wire::tailing(&server).await;
    for _ in 0..LOG_BYTES.div_ceil(body.len()) {
        server.append(body.clone()).await;
    }
    judge("MB with a stalled reader, while 5 GB are appended", &server);
    drop(stalled);
    server.stop().await;

    let lease = database.hold_lease().await;
    let server = Server::on(&database.url, &[]).await;
    assert!(
        drain(server.request(reqwest::Method::GET, "/v1/event/stream?follow=false&namespace=*")).await.1 >= LOG_BYTES
    );
    judge("MB for their replay", &server);
    drop((server, lease, database));

    for mebibytes in [1, 8, 60] {
        let (server, _database) = Server::fresh().await;
        let _stalled = Wire::tailing(&server).await;
        let answers = flood(&server, body_of(mebibytes * MIB, || events.next().to_string())).await;
        assert!(
            answers.contains_key(&200) && answers.keys().all(|status| [200, 429, 503].contains(status)),
            "{answers:?}"
        );
        judge(&format!("MB with {FLOOD_SENDERS} senders of {mebibytes} MiB, answered {answers:?}"), &server);
    }
}

fn body_of(bytes: usize, mut event: impl FnMut() -> String) -> Bytes {
    let mut body = String::new();
    while body.len() < bytes {
        body += &event();
    }
    body.into()
}

/// Counts the answers of each status. A sender waits as long as `Retry-After` says.
async fn flood(server: &Server, body: Bytes) -> BTreeMap<u16, usize> {
    let started = Instant::now();
    let senders = (0..FLOOD_SENDERS).map(async |_| {
        let mut statuses = Vec::new();
        while started.elapsed() < FLOOD_TIME {
            let answer = server.post("/v1/events", body.clone()).await;
            statuses.push(answer.status);
            let pause = answer.header("retry-after").map_or(0, |seconds| seconds.parse().unwrap());
            tokio::time::sleep(Duration::from_secs(pause)).await;
        }
        statuses
    });
    let mut counts = BTreeMap::new();
    join_all(senders).await.concat().into_iter().for_each(|status| *counts.entry(status).or_default() += 1);
    counts
}
