//! Whether 1,000 Alerts keep up with 2,000 events a second, and what the log of reads costs the reads.
//! `docs/internals/performance.md` has the method. The database is chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod process;
#[path = "../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
mod verdict;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};

use self::support::{CAPTURE, Server, TestDatabase, events, frames, gunzip, until};
use self::verdict::Target;

const ALERTS: usize = 1000;
const EVENTS_A_SECOND: usize = 2000;
const REQUESTS_A_SECOND: usize = 50;
const LOAD_SECONDS: usize = 60;
const READERS: usize = 16;
const READ_TIME: Duration = Duration::from_secs(3);
const ROUNDS: usize = 15;

/// Every Alert reads a topic of the load. A tenth have a filter on the payload, and half have groups.
fn alert(number: usize) -> String {
    let (topic, field) =
        [("Allocation", "ClientStatus"), ("Evaluation", "Status"), ("Job", "Status"), ("Deployment", "Status")]
            [number % 4];
    let query = match number % 10 {
        0 => format!(r#"topic={topic}&filter=Payload.{topic}.{field} == "failed""#),
        1..=4 => format!("topic={topic}:{}", ["web", "api", "cache", "other"][number / 4 % 4]),
        5..=8 => format!(
            "topic={topic}&namespace={}&type={topic}Updated",
            ["prod", "default", "staging", "other"][number / 4 % 4]
        ),
        _ => format!("topic={topic}"),
    };
    let group = if (number / 10).is_multiple_of(2) { json!(["Namespace"]) } else { json!([]) };
    manifest(
        &format!("a{number}"),
        json!({"query": query, "count": 10 + number % 100, "within": "10s", "groupBy": group}),
    )
}

fn manifest(name: &str, spec: Value) -> String {
    json!({"apiVersion": "annals/v1", "kind": "Alert", "metadata": {"name": name}, "spec": spec}).to_string()
}

/// Each second has a probe, which fires an Alert of its own. The lag is from its append to that of the notice.
async fn alerts() {
    let (server, _database) = Server::fresh().await;
    server.apply(&String::from_iter((0..ALERTS).map(alert))).await.ok();
    server.apply(&manifest("probe", json!({"query": "topic=Probe", "groupBy": ["Key"], "within": "1h"}))).await.ok();
    assert!(server.get("/v1/alerts").await.ok().as_array().unwrap().iter().all(|it| it["Inactive"].is_null()));
    let bare = |event: &Value| {
        let mut event = event.clone();
        event["Index"].take();
        event.to_string()
    };
    let bodies = Vec::from_iter(frames(&gunzip(CAPTURE)).iter().flat_map(events).map(bare));
    let mut bodies = bodies.iter().map(String::as_str).cycle();
    let (started, mut ticks) =
        (Instant::now(), tokio::time::interval(Duration::from_secs(1) / REQUESTS_A_SECOND as u32));
    for number in 0..LOAD_SECONDS * REQUESTS_A_SECOND {
        ticks.tick().await;
        let mut body = String::from_iter(bodies.by_ref().take(EVENTS_A_SECOND / REQUESTS_A_SECOND));
        if number % REQUESTS_A_SECOND == REQUESTS_A_SECOND - 1 {
            body += &json!({"Topic": "Probe", "Key": number.to_string()}).to_string();
        }
        server.append(body).await;
    }
    let rate = (LOAD_SECONDS * EVENTS_A_SECOND) as f64 / started.elapsed().as_secs_f64();
    let notices = async |topic: &str| server.replay(&format!("source=annals&namespace=*&topic={topic}")).await;
    until("every probe has fired", async || notices("Alert:probe").await.len() == LOAD_SECONDS).await;
    let time = |frame: &Value, field: &str| frame[field].as_str().unwrap().parse::<DateTime<Utc>>().unwrap();
    let mut lags = Vec::from_iter(
        notices("Alert:probe").await.iter().map(|it| (time(it, "RecordedAt") - time(it, "Time")).as_seconds_f64()),
    );
    lags.sort_by(f64::total_cmp);
    let (told, memory) = (notices("Alert").await.len(), process::peak_megabytes(&server));
    println!(
        "{ALERTS} Alerts at {rate:.0} events a second: {told} notices, a median lag of {:.2} s, and {memory} MB",
        lags[lags.len() / 2]
    );
    Target::AtMost(2.0).judge("seconds behind the head, at the worst", lags[lags.len() - 1]);
}

/// A server with the capture, and how many reads it has been sent.
struct Reading {
    server: Server,
    database: TestDatabase,
    sent: AtomicU64,
}

impl Reading {
    async fn start(flags: &[&str]) -> Self {
        let database = TestDatabase::new().await;
        let server = Server::on(&database.url, flags).await;
        server.run(&["import", "--source=demo", CAPTURE]).await.ok();
        database.until_projected().await;
        database.execute("ANALYZE").await;
        Self { server, database, sent: AtomicU64::new(0) }
    }

    /// With `is_varied`, no two reads are the same, so each is an event.
    async fn rate(&self, is_varied: bool) -> f64 {
        let (before, started) = (self.sent.load(Ordering::Relaxed), Instant::now());
        let reader = async || {
            while started.elapsed() < READ_TIME {
                let number = self.sent.fetch_add(1, Ordering::Relaxed);
                let (key, after) = (if is_varied { number } else { 0 }, number % 500);
                let route = format!("/v1/events?source=demo&topic=Job&topic=Node:{key}&limit=10&after={after}");
                assert_eq!(self.server.get(&route).await.status, 200);
            }
        };
        FuturesUnordered::from_iter((0..READERS).map(|_| reader())).count().await;
        let rate = (self.sent.load(Ordering::Relaxed) - before) as f64 / started.elapsed().as_secs_f64();
        // What is left to record must not slow the other server.
        tokio::time::sleep(Duration::from_millis(600)).await;
        self.database.until_projected().await;
        rate
    }
}

/// The machine's speed drifts by more than the cost, so two servers take short turns, and each pair gives a ratio.
async fn reads() {
    for (name, is_varied) in [("page through the log", false), ("all differ", true)] {
        let (plain, audited) = (Reading::start(&[]).await, Reading::start(&["--audit-reads"]).await);
        let (mut rates, mut ratios) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let rate = plain.rate(is_varied).await;
            rates.push(rate);
            ratios.push(audited.rate(is_varied).await / rate);
        }
        [&mut rates, &mut ratios].into_iter().for_each(|figures| figures.sort_by(f64::total_cmp));
        let (rate, low, high) = (rates[ROUNDS / 2], ratios[ROUNDS / 4], ratios[ROUNDS * 3 / 4]);
        println!(
            "reads that {name}: {rate:.0} a second. With --audit-reads, half the turns had {low:.2} to {high:.2} of it"
        );
        Target::AtLeast(0.9).judge(&format!("of the rate of reads that {name}"), ratios[ROUNDS / 2]);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    alerts().await;
    reads().await;
}
