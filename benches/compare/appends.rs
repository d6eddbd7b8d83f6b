//! Writers that each send one event, wait until it is acknowledged, and send the next.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use crate::contenders::{Contender, Name};
use crate::events::Events;
use crate::shares::Shares;
use crate::{ROUNDS, median, milliseconds, percentile, range};

const CONTENDERS: [Name; 6] = [Name::Bare, Name::Annals, Name::Guarded, Name::Baseline, Name::Redis, Name::Nats];

pub async fn run(kinds: &[&Events], length: Duration, shares: &mut Shares) {
    for events in kinds {
        for (writers, what) in [(64, "64 writers"), (1, "One writer")] {
            println!("\nAppends of {events}, {writers} at a time");
            println!("{:17}  events/s  {:>16}  p50 ms  p99 ms  annals is", "", "range");
            let mut runs = CONTENDERS.map(|_| (Vec::new(), Vec::new()));
            for _ in 0..ROUNDS {
                for (name, (rates, latencies)) in CONTENDERS.into_iter().zip(&mut runs) {
                    rates.push(drive(name, writers, events, length, latencies).await);
                }
            }
            let [bare, annals, guarded] = [0, 1, 2].map(|number| &runs[number].0);
            for (name, (rates, latencies)) in CONTENDERS.map(Name::label).into_iter().zip(&runs) {
                let (rate, range, p50, p99) =
                    (median(rates), range(rates), median(latencies), percentile(latencies, 99));
                println!("{name:17}  {rate:>8.0}  {range:>16}  {p50:>6.2}  {p99:>6.2}  {:>9.2}", median(annals) / rate);
            }
            if events.is_nomads {
                shares.add_with_acl(&format!("{what}, of the bare server"), 0.85, [annals, guarded], bare);
            }
        }
    }
}

/// Gives the rate, once the contender has shown that it holds all that it acknowledged.
pub async fn drive(name: Name, writers: usize, events: &Events, length: Duration, latencies: &mut Vec<f64>) -> f64 {
    let contender = Contender::start(name).await;
    let writers = join_all((0..writers).map(|_| contender.writer())).await;
    let started = Instant::now();
    let runs = writers.into_iter().map(async |mut writer| {
        let mut waits = Vec::new();
        while started.elapsed() < length {
            let sent = Instant::now();
            writer.write(&[events.next()]).await;
            waits.push(milliseconds(sent.elapsed()));
        }
        waits
    });
    // Unlike `join_all`, this polls only the writers that have an answer.
    let waits = runs.collect::<FuturesUnordered<_>>().concat().await;
    let rate = waits.len() as f64 / started.elapsed().as_secs_f64();
    assert_eq!(contender.count().await, waits.len());
    latencies.extend(waits);
    rate
}
