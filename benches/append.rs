//! Appends over HTTP to the release server, beside the usual way to log events in Postgres: one
//! INSERT into a `jsonb` table with a NOTIFY trigger. `docs/performance.md` has the method.
//!
//! `ANNALS_BENCH_SECONDS` and `ANNALS_BENCH_WRITERS` (a list) change the run. The database is
//! chosen as for the tests.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use annals::Event;
use annals::internal::Connection;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use self::support::{CAPTURE, Server, TestDatabase, gunzip};

/// Each contender runs this many times, in turn with the other, and its median counts.
const ROUNDS: usize = 3;

const BASELINE_SCHEMA: &str = "
    CREATE TABLE events (
        id bigserial PRIMARY KEY, time timestamptz NOT NULL DEFAULT now(), topic text NOT NULL, type text NOT NULL,
        key text NOT NULL, namespace text NOT NULL, filter_keys text[], payload jsonb NOT NULL
    );
    CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_notify('events', NEW.id::text); RETURN NULL; END $$;
    CREATE TRIGGER announce AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION announce();
    LISTEN events";
const BASELINE_INSERT: &str = "INSERT INTO events (topic, type, key, namespace, filter_keys, payload) VALUES ($1, $2, $3, $4, $5, $6::text::jsonb)";

/// The capture's events, round and round, each time under a new key so that the indexes grow.
struct Workload {
    /// Each event, and its JSON after the key.
    events: Vec<(Event, String)>,
    sent: AtomicUsize,
}

impl Workload {
    fn load() -> Self {
        #[derive(serde::Deserialize)]
        struct Frame {
            #[serde(rename = "Events", default)]
            events: Vec<Event>,
        }
        let text = gunzip(CAPTURE);
        let events = text.lines().flat_map(|line| serde_json::from_str::<Frame>(line).unwrap().events);
        // The baseline cannot store these few.
        let events = events.filter(|event| !event.payload.as_str().contains("\\u0000")).map(|event| {
            let json = serde_json::json!({
                "Topic": event.topic, "Type": event.kind, "Namespace": event.namespace, "FilterKeys": event.filter_keys,
            });
            let rest = format!("\"Payload\":{},{}", event.payload.as_str(), &json.to_string()[1..]);
            (event, rest)
        });
        Self { events: events.collect(), sent: AtomicUsize::new(0) }
    }

    fn next(&self) -> (String, &(Event, String)) {
        let key = uuid::Uuid::from_u128(fastrand::u128(..)).to_string();
        (key, &self.events[self.sent.fetch_add(1, Ordering::Relaxed) % self.events.len()])
    }
}

/// A connection that sends one event and waits until it is durable.
trait Writer {
    async fn write(&mut self, workload: &Workload);
}

/// Plain HTTP/1.1, so that the load takes no more of the machine than the baseline's driver does.
struct Http {
    stream: TcpStream,
    buffer: Vec<u8>,
}

impl Writer for Http {
    async fn write(&mut self, workload: &Workload) {
        let (key, (_, rest)) = workload.next();
        let start = format!("{{\"Key\":\"{key}\",");
        let length = start.len() + rest.len();
        self.buffer.clear();
        write!(
            self.buffer,
            "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{start}{rest}"
        )
        .unwrap();
        self.stream.write_all(&self.buffer).await.unwrap();
        self.buffer.clear();
        while !self.buffer.ends_with(b"}") {
            assert!(self.stream.read_buf(&mut self.buffer).await.unwrap() > 0, "the server hung up");
        }
        assert!(self.buffer.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&self.buffer));
    }
}

struct Insert(Connection, tokio_postgres::Statement);

impl Writer for Insert {
    async fn write(&mut self, workload: &Workload) {
        let (key, (event, _)) = workload.next();
        let Event { topic, kind, namespace, filter_keys, payload, .. } = event;
        self.0.execute(&self.1, &[topic, kind, &key, namespace, filter_keys, &payload.as_str()]).await.unwrap();
    }
}

struct Run {
    rate: f64,
    /// In rising order.
    latencies: Vec<Duration>,
}

/// Keeps every writer busy for a while, then checks that `table` has all that was acknowledged.
async fn drive(
    writers: Vec<impl Writer>,
    workload: &Workload,
    length: Duration,
    database: &TestDatabase,
    table: &str,
) -> Run {
    database.execute("CHECKPOINT").await;
    let started = Instant::now();
    let runs = writers.into_iter().map(async |mut writer| {
        let mut latencies = Vec::new();
        while started.elapsed() < length {
            let sent = Instant::now();
            writer.write(workload).await;
            latencies.push(sent.elapsed());
        }
        latencies
    });
    // Unlike `join_all`, this polls only the writers that have an answer.
    let runs: futures_util::stream::FuturesUnordered<_> = runs.collect();
    let mut latencies = futures_util::StreamExt::concat(runs).await;
    let rate = latencies.len() as f64 / started.elapsed().as_secs_f64();
    assert_eq!(database.query(&format!("SELECT count(*) FROM {table}")).await, latencies.len().to_string());
    latencies.sort_unstable();
    Run { rate, latencies }
}

async fn annals(writers: usize, workload: &Workload, length: Duration) -> Run {
    let (server, database) = Server::fresh().await;
    let writers = join_all((0..writers).map(async |_| {
        let stream = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Http { stream, buffer: Vec::new() }
    }));
    drive(writers.await, workload, length, &database, "annals.events").await
}

async fn baseline(writers: usize, workload: &Workload, length: Duration) -> Run {
    let database = TestDatabase::new().await;
    let listener = database.connect().await;
    listener.batch_execute(BASELINE_SCHEMA).await.unwrap();
    let writers = join_all((0..writers).map(async |_| {
        let connection = database.connect().await;
        let insert = connection.prepare(BASELINE_INSERT).await.unwrap();
        Insert(connection, insert)
    }));
    drive(writers.await, workload, length, &database, "events").await
}

/// Prints the median run, and gives its rate.
fn report(writers: usize, name: &str, mut runs: Vec<Run>, baseline: Option<f64>) -> f64 {
    runs.sort_by(|a, b| a.rate.total_cmp(&b.rate));
    let Run { rate, latencies } = &runs[ROUNDS / 2];
    let [p50, p99] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100].as_secs_f64() * 1000.0);
    let range = format!("{:.0} to {:.0}", runs[0].rate, runs[ROUNDS - 1].rate);
    println!(
        "{writers:>7}  {name:8}  {rate:>8.0}  {range:>14}  {p50:>6.2}  {p99:>6.2}  {:>5.2}",
        rate / baseline.unwrap_or(*rate)
    );
    *rate
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let setting = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.to_owned());
    let length = Duration::from_secs_f64(setting("ANNALS_BENCH_SECONDS", "5").parse().unwrap());
    let workload = Workload::load();
    let bytes = workload.events.iter().map(|(_, json)| json.len()).sum::<usize>() / workload.events.len();
    let about = "SELECT 'Postgres ' || current_setting('server_version') || ', fsync ' || current_setting('fsync')";
    let (postgres, cores) =
        (TestDatabase::new().await.query(about).await, std::thread::available_parallelism().unwrap());
    println!(
        "{postgres}, {cores} cores. One Nomad event ({bytes} bytes on average) a request; median of {ROUNDS} runs of {length:?}.\n"
    );

    println!("writers            events/s           range  p50 ms  p99 ms  ratio");
    for writers in setting("ANNALS_BENCH_WRITERS", "1,64").split(',').map(|count| count.parse().unwrap()) {
        let (mut theirs, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            theirs.push(baseline(writers, &workload, length).await);
            ours.push(annals(writers, &workload, length).await);
        }
        let baseline = report(writers, "baseline", theirs, None);
        report(writers, "annals", ours, Some(baseline));
    }
}
