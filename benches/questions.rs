//! The cookbook's queries on the typed views, beside the same on a plain `jsonb` table, and how
//! quickly the views follow the log. `docs/internals/performance.md` has the method.
//!
//! `ANNALS_BENCH_EVENTS` changes the size. The database is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod timing;
mod workload;

use std::time::{Duration, Instant};

use annals::internal::Connection;

use self::support::log_tables::until_projected_to;
use self::support::{Server, TestDatabase, cookbook};
use self::timing::{ROUNDS, SETTINGS, ask};
use self::workload::Workload;

const LAG_SAMPLES: usize = 200;

async fn until_projected(connection: &Connection, position: u64) {
    until_projected_to(connection, position, Duration::from_millis(2)).await;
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
    let database = TestDatabase::new().await;
    let (server, connection) = (Server::on(&database.url, &[]).await, database.connect().await);
    fill(&server, &connection, workload::copies()).await;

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
    connection.batch_execute(SETTINGS).await.unwrap();

    println!("{:48}  {:>9}  {:>9}  {:>7}", "question", "annals ms", "jsonb ms", "ratio");
    for (question, sql) in cookbook::recipes() {
        let ((ours, answer), (theirs, expected)) =
            (ask(&connection, "annals", sql).await, ask(&connection, "plain", sql).await);
        assert!(answer == expected, "the answers to {question:?} differ");
        let [ours, theirs] = [ours, theirs].map(|time| time.as_secs_f64() * 1000.0);
        println!("{question:48}  {ours:>9.1}  {theirs:>9.1}  {:>7.2}", theirs / ours);
    }
}
