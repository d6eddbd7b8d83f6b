//! What packs cost the appends at their peak.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;

use crate::events::Week;
use crate::support::{Server, events, frames};
use crate::verdict::Target;

const WRITERS: usize = 64;
const RUN_TIME: Duration = Duration::from_secs(6);
const ROUNDS: usize = 5;

pub async fn run() {
    let frames = frames(&Week::load().await.copy(0));
    let bare = |event: &Value| {
        let mut event = event.clone();
        event["Index"].take();
        event.to_string()
    };
    let bodies = Vec::from_iter(frames.iter().flat_map(events).map(bare));
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (packs, rates) in [false, true].into_iter().zip(&mut rates) {
            rates.push(drive(&bodies, packs).await);
        }
    }
    rates.iter_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    for (name, rates) in ["without packs", "with packs"].into_iter().zip(&rates) {
        let (median, least, most) = (rates[ROUNDS / 2], rates[0], rates[ROUNDS - 1]);
        println!("{WRITERS} writers {name}: {median:.0} events a second ({least:.0} to {most:.0})");
    }
    Target::AtLeast(0.9).judge("of the rate without packs", rates[1][ROUNDS / 2] / rates[0][ROUNDS / 2]);
}

/// Returns the rate, once `all_events` has shown every event while the packs were still behind.
async fn drive(bodies: &[String], packs: bool) -> f64 {
    let (server, database) = Server::fresh().await;
    let _lock = if packs { None } else { Some(database.lock_projected("packs").await) };
    let (sent, started) = (AtomicUsize::new(0), Instant::now());
    let writer = async || {
        while started.elapsed() < RUN_TIME {
            server.append(bodies[sent.fetch_add(1, Ordering::Relaxed) % bodies.len()].clone()).await;
        }
    };
    FuturesUnordered::from_iter((0..WRITERS).map(|_| writer())).count().await;
    let (sent, took) = (sent.load(Ordering::Relaxed), started.elapsed());
    let counts = "SELECT count(*), count(DISTINCT position) FROM annals.all_events";
    assert_eq!(database.query(counts).await, format!("{sent}|{sent}"));
    sent as f64 / took.as_secs_f64()
}
