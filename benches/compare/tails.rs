//! How soon an append reaches a tail, and what many tails cost.

use std::time::{Duration, Instant};

use annals::internal::{Database, Settings};
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc;

use crate::contenders::{BASELINE, Wire, Writer};
use crate::events::Events;
use crate::support::{Server, TestDatabase};
use crate::{ROUNDS, Target, median, milliseconds, percentile, process};

const IDLE_TAILS: usize = 10_000;
/// Every idle tail gets a heartbeat within this.
const IDLE_TIME: Duration = Duration::from_secs(12);

/// When each event is meant to be sent. Latency counts from then, however late its sender is.
struct Timetable {
    start: Instant,
    interval: Duration,
    count: u32,
}

impl Timetable {
    fn new(rate: u32, length: Duration) -> Self {
        let interval = Duration::from_secs(1) / rate;
        Self { start: Instant::now() + interval, interval, count: length.div_duration_f64(interval) as u32 }
    }

    fn times(&self) -> impl Iterator<Item = Instant> + use<> {
        let Self { start, interval, count } = *self;
        (0..count).map(move |number| start + interval * number)
    }

    async fn send(&self, mut writer: Writer, events: &Events) {
        // Tokio's timer is a millisecond late on average.
        let ((due, mut ticks), times) = (mpsc::unbounded_channel(), self.times());
        std::thread::spawn(move || {
            for time in times {
                std::thread::sleep(time.saturating_duration_since(Instant::now()));
                due.send(()).unwrap();
            }
        });
        while ticks.recv().await.is_some() {
            writer.write(&[events.next()]).await;
        }
    }

    async fn receive(&self, mut next: impl AsyncFnMut()) -> Vec<f64> {
        let mut latencies = Vec::new();
        for time in self.times() {
            next().await;
            latencies.push(milliseconds(time.elapsed()));
        }
        latencies
    }
}

pub async fn latency(events: &Events, length: Duration) {
    println!("\nFrom the append to a tail on another server, 200 {events} a second\n{:17}  p50 ms  p99 ms", "");
    let (mut bare, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (database, (heard, mut notifications)) = (TestDatabase::new().await, mpsc::unbounded_channel());
        let listening = Database::new(&Settings::from_url(database.url.as_str()).unwrap()).unwrap();
        let listener = listening.connect(move |_| _ = heard.send(())).await.unwrap();
        listener.batch_execute(&format!("{BASELINE}; LISTEN events; CHECKPOINT")).await.unwrap();
        let (writer, timetable) = (Writer::inserting(&database).await, Timetable::new(200, 2 * length));
        let receive = timetable.receive(async || notifications.recv().await.unwrap());
        bare.extend(tokio::join!(timetable.send(writer, events), receive).1);

        let (first, database) = Server::fresh().await;
        let second = Server::on(&database.url, &[]).await;
        database.execute("CHECKPOINT").await;
        let (writer, mut tail) = (Writer::Http(Wire::to(&first.url).await), Wire::tailing(&second).await);
        let timetable = Timetable::new(200, 2 * length);
        ours.extend(tokio::join!(timetable.send(writer, events), timetable.receive(async || tail.frame().await)).1);
    }
    for (name, latencies) in [("commit and NOTIFY", &bare), ("annals", &ours)] {
        println!("{name:17}  {:>6.2}  {:>6.2}", median(latencies), percentile(latencies, 99));
    }
    Target::AtMost(3.0).judge("times the p99", percentile(&ours, 99) / percentile(&bare, 99));
}

pub async fn crowds(events: &Events, length: Duration) {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();

    println!("\nTails of 100 {events} a second, each of which got all\n tails  p50 ms  p99 ms  transactions/s");
    for count in [1, 1000] {
        let (server, database) = Server::fresh().await;
        let (tails, writer) = (open(&server, count).await, Writer::Http(Wire::to(&server.url).await));
        let (timetable, mut latencies) = (Timetable::new(100, 3 * length), Vec::new());
        let rate = transactions_a_second(&database, async {
            let readers = tails.into_iter().map(async |mut tail| timetable.receive(async || tail.frame().await).await);
            latencies =
                tokio::join!(timetable.send(writer, events), readers.collect::<FuturesUnordered<_>>().concat()).1;
        });
        let rate = rate.await;
        println!("{count:>6}  {:>6.1}  {:>6.1}  {rate:>14.0}", median(&latencies), percentile(&latencies, 99));
    }

    println!("\nIdle tails\n tails  memory MB  transactions/s");
    let (server, database) = Server::fresh().await;
    let (mut tails, mut resident) = (Vec::new(), Vec::new());
    for count in [1, IDLE_TAILS] {
        tails.extend(open(&server, count - tails.len()).await);
        // Postgres counts the queries that opened them up to ten seconds late.
        tokio::time::sleep(IDLE_TIME).await;
        let rate = transactions_a_second(&database, tokio::time::sleep(IDLE_TIME)).await;
        let bytes = process::bytes(&server, "VmRSS") as f64;
        println!("{count:>6}  {:>9.0}  {rate:>14.0}", bytes / 1e6);
        resident.push(bytes);
    }
    Writer::Http(Wire::to(&server.url).await).write(&[events.next()]).await;
    for tail in &mut tails {
        tail.frame().await;
    }
    Target::AtMost(50.0).judge("KB an idle tail", (resident[1] - resident[0]) / IDLE_TAILS as f64 / 1e3);
}

async fn open(server: &Server, count: usize) -> Vec<Wire> {
    stream::iter(0..count).map(|_| Wire::tailing(server)).buffer_unordered(32).collect().await
}

/// As Postgres counts them, for the whole database.
async fn transactions_a_second(database: &TestDatabase, work: impl Future<Output = ()>) -> f64 {
    let sql = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()";
    let (before, started) = (database.query(sql).await.parse::<f64>().unwrap(), Instant::now());
    work.await;
    (database.query(sql).await.parse::<f64>().unwrap() - before) / started.elapsed().as_secs_f64()
}
