//! annals over HTTP beside its peers, and against its targets. `docs/internals/performance.md` has the method.
//!
//! Arguments name the parts to run. `ANNALS_BENCH_SECONDS` changes the length of the timed runs, and
//! `ANNALS_BENCH_MINUTES` that of the steady loads. The database is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod appends;
mod bare;
mod cluster;
mod contenders;
mod events;
mod imports;
mod memory;
mod pages;
#[path = "../process/mod.rs"]
mod process;
mod reads;
mod shares;
mod steady;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod tails;
#[path = "../verdict/mod.rs"]
#[allow(dead_code, reason = "other benchmarks use the rest")]
mod verdict;
#[path = "../workload/mod.rs"]
#[allow(dead_code, reason = "other benchmarks use the rest")]
mod workload;

use std::time::Duration;

use self::events::Events;
use self::shares::Shares;
use self::support::TestDatabase;
use self::verdict::Target;

const PARTS: [&str; 9] = ["appends", "reads", "imports", "steady", "cluster", "pages", "latency", "tails", "memory"];
/// Each contender runs this many times, in turn with the others, and its median counts.
const ROUNDS: usize = 5;

/// For the bare server, which gets the allocator that annals has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    std::env::var(bare::DATABASE_VARIABLE).map_or_else(|_| compare(), bare::serve);
}

#[tokio::main(flavor = "current_thread")]
async fn compare() {
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    assert!(named.iter().all(|name| PARTS.contains(&name.as_str())), "the parts are {PARTS:?}");
    let length = Duration::from_secs_f64(std::env::var("ANNALS_BENCH_SECONDS").map_or(4.0, |it| it.parse().unwrap()));
    let about = "SELECT 'Postgres ' || current_setting('server_version') || ', fsync ' || current_setting('fsync')";
    println!(
        "{}, {} cores.",
        TestDatabase::new().await.query(about).await,
        std::thread::available_parallelism().unwrap()
    );

    let (nomad, small) = (Events::nomad(), Events::small());
    let mut shares = Shares::default();
    for part in PARTS.into_iter().filter(|part| named.is_empty() || named.iter().any(|name| name == part)) {
        match part {
            "appends" => appends::run(&[&nomad, &small], length, &mut shares).await,
            "reads" => reads::run(&nomad, &mut shares).await,
            "imports" => imports::run(&nomad, &mut shares).await,
            "steady" => steady::run(&nomad, length, &mut shares).await,
            "cluster" => cluster::run().await,
            "pages" => pages::run(&small).await,
            "latency" => tails::latency(&nomad, length).await,
            "tails" => tails::crowds(&nomad, length).await,
            _ => memory::run(&nomad).await,
        }
    }
    shares.print();
}

fn median(figures: &[f64]) -> f64 {
    percentile(figures, 50)
}

fn percentile(figures: &[f64], percent: usize) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

fn range(rates: &[f64]) -> String {
    format!("{:.0} to {:.0}", percentile(rates, 0), percentile(rates, 100))
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
