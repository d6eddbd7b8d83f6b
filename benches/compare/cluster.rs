//! What it takes to record a cluster of 5,000 nodes, each as busy as a node of the Nomad capture.

use std::time::Instant;

use crate::contenders::Wire;
use crate::steady::{beside_lags, minutes};
use crate::support::{Server, TestDatabase};
use crate::workload::{CAPTURE_EVENTS, Workload};
use crate::{median, percentile, process};

const NODES: f64 = 5000.0;
const CAPTURE_NODES: f64 = 3.0;
/// From its first change of an allocation to its last.
const CAPTURE_SECONDS: f64 = 839.0;
const DAY_SECONDS: f64 = 86_400.0;

pub async fn run() {
    println!("\nA cluster of {NODES} nodes");
    println!("busy  events/s  cores  of them annals  memory MB  GB a day  WAL GB a day  lag p50 s  lag max s");
    for busy in [0.05, 1.0] {
        play(busy).await;
    }
}

/// `busy` is the share of the nodes that change at a time.
async fn play(busy: f64) {
    let (workload, length) = (Workload::load().await, minutes(2.0));
    let copies = (busy * NODES / CAPTURE_NODES * length.as_secs_f64() / CAPTURE_SECONDS).round().max(1.0) as usize;
    let frames =
        Vec::from_iter((0..copies).flat_map(|copy| Vec::from_iter(workload.copy(copy).lines().map(str::to_owned))));
    let (server, database) = Server::fresh().await;
    let mut wire = Wire::to_annals(&server).await;
    let before = Usage::of(&server, &database).await;
    let started = Instant::now();
    // As a recorder does, it sends in one request what has come during the one before.
    let sending = async {
        let (interval, mut sent) = (length / frames.len() as u32, 0);
        while sent < frames.len() {
            tokio::time::sleep_until((started + interval * sent as u32).into()).await;
            let due = frames.len().min(started.elapsed().div_duration_f64(interval) as usize + 1).max(sent + 1);
            wire.append("?redact=true", &frames[sent..due].join("\n")).await;
            sent = due;
        }
    };
    let ((), lags) = beside_lags(&database, &Default::default(), sending).await;
    let (seconds, after) = (started.elapsed().as_secs_f64(), Usage::of(&server, &database).await);
    assert_eq!(database.log_rows().await, (copies * CAPTURE_EVENTS) as u64);
    let rate = |of: fn(&Usage) -> f64| (of(&after) - of(&before)) / seconds;
    println!(
        "{:>3.0}%  {:>8.0}  {:>5.2}  {:>14.2}  {:>9}  {:>8.0}  {:>12.0}  {:>9.2}  {:>9.2}",
        busy * 100.0,
        (copies * CAPTURE_EVENTS) as f64 / seconds,
        rate(|it| it.machine_seconds),
        rate(|it| it.server_seconds),
        process::peak_megabytes(&server),
        rate(|it| it.table_bytes) * DAY_SECONDS / 1e9,
        rate(|it| it.wal_bytes) * DAY_SECONDS / 1e9,
        median(&lags),
        percentile(&lags, 100),
    );
}

/// What has been used so far.
struct Usage {
    machine_seconds: f64,
    server_seconds: f64,
    table_bytes: f64,
    wal_bytes: f64,
}

impl Usage {
    async fn of(server: &Server, database: &TestDatabase) -> Self {
        // Linux counts in hundredths of a second.
        let seconds = |path: &str, fields: &[usize]| {
            let text = std::fs::read_to_string(path).unwrap();
            let words = Vec::from_iter(text.split_whitespace());
            fields.iter().map(|field| words[*field].parse::<f64>().unwrap()).sum::<f64>() / 100.0
        };
        Self {
            machine_seconds: seconds("/proc/stat", &[1, 2, 3, 6, 7]),
            server_seconds: seconds(&format!("/proc/{}/stat", server.pid().as_raw_pid()), &[13, 14]),
            table_bytes: database.all_bytes().await as f64,
            wal_bytes: database.query("SELECT pg_current_wal_insert_lsn() - '0/0'").await.parse().unwrap(),
        }
    }
}
