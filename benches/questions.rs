//! The cookbook's queries on the typed views, beside the same on a plain `jsonb` table, and how
//! quickly the views follow the log. `docs/performance.md` has the method.
//!
//! `ANNALS_BENCH_EVENTS` changes the size. The database is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

use std::time::{Duration, Instant};

use annals::internal::Connection;
use regex::{Captures, Regex};
use tokio_postgres::SimpleQueryMessage;

use self::support::{CAPTURE, Server, TestDatabase, cookbook};

/// Each query runs this many times on each side, and its median counts.
const ROUNDS: usize = 3;
const CAPTURE_EVENTS: usize = 1334;
/// More than the capture's last index.
const CAPTURE_INDEXES: usize = 1000;
const LAG_SAMPLES: usize = 200;
const AD_HOC: &str = "SELECT count(*) FROM events WHERE payload -> 'Allocation' ->> 'SigningKeyID' LIKE 'ad3f%'";

/// The capture as it would go on: each copy has new UUIDs, and higher indexes.
struct Workload {
    capture: String,
    changing: Regex,
}

impl Workload {
    async fn load() -> Self {
        // An import gives the frames their times.
        let (server, _database) = Server::fresh().await;
        server.run(&["import", "--source=demo", CAPTURE]).await.ok();
        let changing =
            Regex::new(r#"([0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-)[0-9a-f]{12}|(Index":)([1-9]\d*)"#);
        Self { capture: server.run(&["export"]).await.ok(), changing: changing.unwrap() }
    }

    fn copy(&self, number: usize) -> String {
        let renew = |found: &Captures<'_>| match found.get(1) {
            Some(start) => format!("{}{number:012x}", start.as_str()),
            None => format!("{}{}", &found[2], found[3].parse::<usize>().unwrap() + number * CAPTURE_INDEXES),
        };
        self.changing.replace_all(&self.capture, renew).into_owned()
    }
}

async fn until_projected(connection: &Connection, position: u64) {
    let sql = "SELECT position FROM annals.projection";
    while connection.query_one(sql, &[]).await.unwrap().get::<_, i64>(0).cast_unsigned() < position {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// The median time, and the rows.
async fn ask(connection: &Connection, schema: &str, sql: &str) -> (Duration, Vec<String>) {
    connection.batch_execute(&format!("SET search_path = {schema}")).await.unwrap();
    let mut runs = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let messages = connection.simple_query(sql).await.unwrap();
        let took = started.elapsed();
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some(format!("{:?}", (0..row.len()).map(|at| row.get(at)).collect::<Vec<_>>()))
            }
            _ => None,
        });
        runs.push((took, rows.collect()));
    }
    runs.sort();
    runs.swap_remove(ROUNDS / 2)
}

/// Appends the copies, then single frames, and reports how the views follow each.
async fn fill(server: &Server, connection: &Connection, copies: usize) {
    let (workload, mut position) = (Workload::load().await, 0);
    let started = Instant::now();
    for number in 0..copies {
        position = support::position(&server.append(workload.copy(number)).await);
    }
    let loaded = started.elapsed();
    until_projected(connection, position).await;
    println!("Appended in {loaded:.1?}; the views had caught up {:.1?} later.", started.elapsed() - loaded);

    let mut lags = Vec::new();
    for frame in workload.copy(copies).lines().take(LAG_SAMPLES) {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..100))).await;
        let position = support::position(&server.append(frame.to_owned()).await);
        let acknowledged = Instant::now();
        until_projected(connection, position).await;
        lags.push(acknowledged.elapsed());
    }
    lags.sort();
    println!(
        "A single frame is in the views after {:.0?} (median), and at worst {:.0?}.",
        lags[LAG_SAMPLES / 2],
        lags[LAG_SAMPLES - 1]
    );
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let events: usize = std::env::var("ANNALS_BENCH_EVENTS").map_or(1_000_000, |events| events.parse().unwrap());
    let database = TestDatabase::new().await;
    let (server, connection) = (Server::on(&database.url, &[]).await, database.connect().await);
    fill(&server, &connection, events.div_ceil(CAPTURE_EVENTS)).await;

    for arguments in [&["get", "Job", "web", "-n", "prod"][..], &["get", "Job"], &["history", "Job", "ledger"]] {
        let started = Instant::now();
        server.run(arguments).await.ok();
        println!("annals {}: {:.0?}", arguments.join(" "), started.elapsed());
    }

    database.execute(cookbook::PLAIN).await;
    database.execute("VACUUM ANALYZE").await;
    database.execute("CHECKPOINT").await;
    let about = "SELECT count(*) || ' events on Postgres ' || current_setting('server_version') FROM plain.events";
    println!("{}; median of {ROUNDS} runs.\n", database.query(about).await);
    // As POST /v1/sql runs them, but with room to sort, which the plain table needs far more.
    connection
        .batch_execute("SET max_parallel_workers_per_gather = 0; SET jit = off; SET work_mem = '256MB'")
        .await
        .unwrap();

    println!("{:48}  {:>9}  {:>9}  {:>7}", "question", "annals ms", "jsonb ms", "ratio");
    for (question, sql) in cookbook::recipes().into_iter().chain([("(an ad hoc scan of payloads)", AD_HOC)]) {
        let ((ours, answer), (theirs, expected)) =
            (ask(&connection, "annals", sql).await, ask(&connection, "plain", sql).await);
        assert!(answer == expected, "the answers to {question:?} differ");
        let [ours, theirs] = [ours, theirs].map(|time| time.as_secs_f64() * 1000.0);
        println!("{question:48}  {ours:>9.1}  {theirs:>9.1}  {:>7.2}", theirs / ours);
    }
}
