//! How quickly `changes`, `problems`, `why`, `diff` and the lanes answer on a day of a million events, half of them
//! Nomad's and half Kubernetes's. `docs/internals/performance.md` has the method.
//!
//! `ANNALS_BENCH_EVENTS` changes the size. The database is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod rollouts;
#[path = "../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod workload;

use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use regex::{Captures, Regex};

use self::rollouts::Rollouts;
use self::support::{Server, TestDatabase};
use self::workload::Workload;

const ROUNDS: usize = 3;
/// The capture of Nomad begins in this minute.
const START: &str = "2026-12-25T05:27:00Z";
const HOUR: [&str; 2] = ["--since=2026-12-25T17:00:00Z", "--until=2026-12-25T18:00:00Z"];
const AT: &str = "--at=2026-12-25T17:30:00Z";

/// Moves the times of the frames, and those in nanoseconds within them.
fn later(frames: &str, times: &Regex, shift: TimeDelta) -> String {
    let moved = |found: &Captures<'_>| match found.get(1) {
        Some(time) => {
            format!("\"Time\":\"{}\"", (time.as_str().parse::<DateTime<Utc>>().unwrap() + shift).to_rfc3339())
        }
        None => format!(":{}", found[2].parse::<i64>().unwrap() + shift.num_nanoseconds().unwrap()),
    };
    times.replace_all(frames, moved).into_owned()
}

async fn fill(server: &Server, database: &TestDatabase) {
    let workload = Workload::load().await;
    let times = Regex::new(r#""Time":"([^"]+)"|:(179[0-9]{16})"#).unwrap();
    let copies = workload::copies() / 2;
    let step = TimeDelta::days(1) / copies as i32;
    let mut cluster = Rollouts::new(START.parse().unwrap());
    server.post("/v1/events?source=kube", cluster.listing()).await.ok();
    let started = Instant::now();
    let mut position = 0;
    for number in 0..copies {
        let (objects, audit) = cluster.advance(workload::CAPTURE_EVENTS, step);
        server.post("/v1/events?source=kube", objects).await.ok();
        server.post("/v1/sources/kube/audit", audit).await.ok();
        position = support::position(&server.append(later(&workload.copy(number), &times, step * number as i32)).await);
    }
    let loaded = started.elapsed();
    while database.query(&format!("SELECT min(position) < {position} FROM annals.projections")).await == "t" {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    println!("Appended in {loaded:.1?}; the views had caught up {:.1?} later.", started.elapsed() - loaded);
    database.execute("VACUUM ANALYZE").await;
    let sizes = "SELECT (SELECT count(*) FROM annals.events) || ' events, ' || (SELECT count(*) FROM annals.changes) || ' changes and '
                     || (SELECT count(*) FROM annals.projected_changes) || ' with the folded ones; the projection takes '
                     || pg_size_pretty(sum(pg_total_relation_size('annals.projected_' || name)))
                 FROM unnest(ARRAY['changes', 'intents', 'requests', 'states', 'problems']) name";
    println!("{}.\n", database.query(sizes).await);
}

/// Prints the median and the longest time, and the size of the answer.
async fn measure(name: &str, mut ask: impl AsyncFnMut() -> usize) {
    let mut times = Vec::new();
    let mut size = 0;
    for _ in 0..ROUNDS {
        let started = Instant::now();
        size = ask().await;
        times.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    println!("{name:56}  {:>9.0}  {:>10.0}  {size:>6}", times[ROUNDS / 2], times[ROUNDS - 1]);
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &[]).await;
    fill(&server, &database).await;

    println!("{:56}  {:>9}  {:>10}  {:>6}", "the whole command", "median ms", "longest ms", "lines");
    let commands: [(&str, &[&str]); _] = [
        ("changes", &HOUR),
        ("changes --source=kube", &HOUR),
        ("changes --actor=oncall", &HOUR),
        ("changes --grep=timeout", &HOUR),
        ("changes --all", &HOUR),
        ("problems", &HOUR),
        ("why deployment app-7 --source=kube", &[AT]),
        ("why deployment app-7 --source=kube", &[]),
        ("why service app-7 --source=kube", &[AT]),
        ("why job api", &[AT]),
        ("why job flaky", &[]),
        ("diff --source=kube", &["--from=2026-12-25T17:00:00Z", "--to=2026-12-25T18:00:00Z"]),
    ];
    for (command, times) in commands {
        let arguments = Vec::from_iter(command.split(' ').chain(times.iter().copied()));
        let when = ["now", "at a moment", "an hour"][times.len()];
        measure(&format!("{command}, {when}"), async || server.run(&arguments).await.ok().lines().count()).await;
    }
    let lanes = format!("/v1/lanes?{}", HOUR.map(|flag| &flag[2..]).join("&"));
    measure("GET /v1/lanes, an hour", async || server.get(&lanes).await.ok()["Lanes"].as_array().unwrap().len()).await;
}
