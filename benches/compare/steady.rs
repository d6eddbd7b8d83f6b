//! A load that does not wait for the server, and how far the projections fall behind it.

use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use serde_json::value::RawValue;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use crate::appends::drive;
use crate::contenders::{Name, Wire};
use crate::events::Events;
use crate::shares::Shares;
use crate::support::{Server, TestDatabase};
use crate::workload::Workload;
use crate::{ROUNDS, median, milliseconds, percentile};

/// Of the bare server's rate with 64 writers. The first is the target, and each other is tried if the one before fails.
const SHARES: [f64; 4] = [0.35, 0.25, 0.2, 0.15];
const TARGET_SECONDS: f64 = 2.0;
/// A load ends early once the projections lag by this much.
const HOPELESS_SECONDS: f64 = 10.0;
const CONNECTIONS: usize = 64;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);

/// `ANNALS_BENCH_MINUTES`, or so many.
pub fn minutes(usual: f64) -> Duration {
    Duration::from_secs_f64(60.0 * std::env::var("ANNALS_BENCH_MINUTES").map_or(usual, |it| it.parse().unwrap()))
}

pub async fn run(events: &Events, turn: Duration, shares: &mut Shares) {
    let mut bare = Vec::new();
    for _ in 0..ROUNDS {
        bare.push(drive(Name::Bare, CONNECTIONS, events, turn, &mut Vec::new()).await);
    }
    for share in SHARES {
        let lags = hold(share * median(&bare), minutes(10.0)).await;
        shares.add_lag(&format!("The projections' lag, at {share} of the bare server's rate"), TARGET_SECONDS, &lags);
        if percentile(&lags, 100) <= TARGET_SECONDS {
            break;
        }
    }
}

/// Returns the lags under this rate.
async fn hold(rate: f64, length: Duration) -> Vec<f64> {
    let workload = Workload::load().await;
    let (server, database) = Server::fresh().await;
    database.execute("CHECKPOINT").await;
    let (started, is_hopeless) = (Instant::now(), CancellationToken::new());
    let sending = send(&server, workload, rate, length, is_hopeless.clone());
    let (waits, lags) = beside_lags(&database, &is_hopeless, sending).await;
    println!("\n{rate:.0} events a second for {:.0?}, one a request", started.elapsed());
    assert_eq!(database.log_rows().await, waits.len() as u64);
    println!(
        "From when an append is due to its answer: p50 {:.1} ms, p99 {:.1} ms",
        median(&waits),
        percentile(&waits, 99)
    );
    println!("The slowest projection's lag: p50 {:.2} s, p99 {:.2} s", median(&lags), percentile(&lags, 99));
    let worst = lags.chunks(lags.len().div_ceil(10)).map(|tenth| format!("{:.1}", percentile(tenth, 100)));
    println!("Its worst in each tenth of the run: {}", Vec::from_iter(worst).join(", "));
    lags
}

/// Does the work, and samples meanwhile by how many seconds the slowest projection lags.
pub async fn beside_lags<T>(
    database: &TestDatabase,
    is_hopeless: &CancellationToken,
    work: impl Future<Output = T>,
) -> (T, Vec<f64>) {
    let (connection, mut lags) = (database.connect().await, Vec::new());
    let sampling = async {
        loop {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            let lag = crate::support::log_tables::projections_lag(&connection).await;
            if lag > HOPELESS_SECONDS {
                is_hopeless.cancel();
            }
            lags.push(lag);
        }
    };
    let done = tokio::select! {
        done = work => done,
        never = sampling => never,
    };
    (done, lags)
}

/// Sends each event when it is due, on any free connection. Returns how long after that each was acknowledged.
async fn send(server: &Server, workload: Workload, rate: f64, length: Duration, stop: CancellationToken) -> Vec<f64> {
    let wires = join_all((0..CONNECTIONS).map(|_| Wire::to_annals(server))).await;
    let (due, taken) = mpsc::channel(CONNECTIONS);
    let timetable = tokio::task::spawn_blocking(move || {
        let (start, count) = (Instant::now(), (rate * length.as_secs_f64()) as usize);
        let events = (0..).flat_map(|copy| events_of(&workload.copy(copy))).take(count);
        for (number, event) in events.take_while(|_| !stop.is_cancelled()).enumerate() {
            let time = start + Duration::from_secs_f64(number as f64 / rate);
            std::thread::sleep(time.saturating_duration_since(Instant::now()));
            due.blocking_send((time, event)).unwrap();
        }
    });
    let taken = &Mutex::new(taken);
    let writers = wires.into_iter().map(async |mut wire| {
        let mut waits = Vec::new();
        while let Some((time, event)) = async { taken.lock().await.recv().await }.await {
            wire.append("?source=demo", &event).await;
            waits.push(milliseconds(time.elapsed()));
        }
        waits
    });
    let (waits, ended) = join(join_all(writers), timetable).await;
    ended.unwrap();
    waits.concat()
}

/// Each event of these frames, as a frame of its own that the server numbers.
fn events_of(frames: &str) -> Vec<String> {
    #[derive(serde::Deserialize)]
    struct Frame<'a> {
        #[serde(rename = "Events", borrow)]
        events: Vec<&'a RawValue>,
    }
    let events = frames.lines().flat_map(|line| serde_json::from_str::<Frame<'_>>(line).unwrap().events);
    events.map(|event| format!(r#"{{"Events":[{event}]}}"#)).collect()
}
