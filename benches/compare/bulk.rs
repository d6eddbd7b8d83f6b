//! Many events in at once, and all of them out again.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::pin::pin;
use std::time::Instant;

use annals::Event;
use futures_util::TryStreamExt;
use reqwest::Method;
use tempfile::NamedTempFile;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use crate::contenders::{BASELINE, Contender, Name};
use crate::events::{Events, Fresh};
use crate::support::{Server, TestDatabase};
use crate::{ROUNDS, Target, median, range};

const EVENTS: usize = 100_000;
const GROUP: usize = 500;
/// The least that Postgres can do with these events.
const FLOOR: &str = "
    CREATE TABLE events (
        topic text NOT NULL, type text NOT NULL, key text NOT NULL, namespace text NOT NULL, filter_keys text[],
        payload text COMPRESSION lz4 NOT NULL
    )";

/// The rates of each contender.
#[derive(Default)]
struct Rates(BTreeMap<&'static str, Vec<f64>>);

impl Rates {
    async fn time(&mut self, name: &'static str, work: impl Future<Output = ()>) {
        let started = Instant::now();
        work.await;
        self.0.entry(name).or_default().push(EVENTS as f64 / started.elapsed().as_secs_f64());
    }

    fn ratio(&self, name: &str) -> f64 {
        median(&self.0["annals"]) / median(&self.0[name])
    }

    fn print(&self, title: &str) {
        println!("\n{title}\n{:17}  events/s  {:>18}  annals is", "", "range");
        for (name, rates) in &self.0 {
            println!("{name:17}  {:>8.0}  {:>18}  {:>9.2}", median(rates), range(rates), self.ratio(name));
        }
    }
}

pub async fn run(kinds: &[&Events]) {
    for kind in kinds {
        let (events, mut writes, mut reads) = (kind.take(EVENTS), Rates::default(), Rates::default());
        let (file, frames) = capture(&events);
        let baseline = TestDatabase::new().await;
        baseline.execute(&format!("{BASELINE}; DROP TRIGGER announce ON events")).await;
        copy(&baseline, &events, true).await;
        for _ in 0..ROUNDS {
            let floor = TestDatabase::new().await;
            floor.execute(&format!("{FLOOR}; CHECKPOINT")).await;
            writes.time("floor", copy(&floor, &events, false)).await;

            let (server, log) = Server::fresh().await;
            log.execute("CHECKPOINT").await;
            writes
                .time("annals", async { _ = server.run(&["import", file.path().to_str().unwrap()]).await.ok() })
                .await;
            let _lease = log.hold_lease().await;
            assert_eq!(log.log_rows().await, EVENTS as u64);
            server.until_metric("annals_leader", 0.0).await;

            for database in [&baseline, &floor, &log] {
                database.execute("VACUUM ANALYZE").await;
            }
            reads.time("baseline", select(&baseline)).await;
            reads.time("floor", select(&floor)).await;
            reads.time("annals", async { assert_eq!(replay(&server).await.0, frames) }).await;

            for name in [Name::Redis, Name::Nats] {
                let peer = Contender::start(name).await;
                let mut writer = peer.writer().await;
                let pipeline = async {
                    for group in events.chunks(GROUP) {
                        writer.write(group).await;
                    }
                };
                writes.time(name.label(), pipeline).await;
                assert_eq!(peer.count().await, EVENTS);
            }
        }
        writes.print(&format!("Import of {EVENTS} {kind}"));
        if kind.is_nomads {
            Target::AtLeast(0.4).judge("times the floor", writes.ratio("floor"));
        }
        reads.print("Their replay");
        if kind.is_nomads {
            Target::AtLeast(2.5).judge("times the baseline", reads.ratio("baseline"));
            Target::AtLeast(0.6).judge("times the floor", reads.ratio("floor"));
        }
    }
}

/// The events as `curl` would have saved them from Nomad, and the number of frames.
fn capture(events: &[Fresh<'_>]) -> (NamedTempFile, usize) {
    let (mut file, mut index) = (BufWriter::new(NamedTempFile::new().unwrap()), 0);
    for frame in events.chunk_by(|_, next| !next.sample.opens_frame) {
        index += 1;
        let events: Vec<_> = frame.iter().map(Fresh::to_string).collect();
        writeln!(file, r#"{{"Index":{index},"Events":[{}]}}"#, events.join(",")).unwrap();
    }
    (file.into_inner().unwrap(), index)
}

/// Binary COPY, with a commit for each group.
async fn copy(database: &TestDatabase, events: &[Fresh<'_>], is_jsonb: bool) {
    let connection = database.connect().await;
    let sql = "COPY events (topic, type, key, namespace, filter_keys, payload) FROM STDIN BINARY";
    let statement = connection.prepare(sql).await.unwrap();
    let types = [Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT_ARRAY, Type::TEXT];
    for group in events.chunks(GROUP) {
        let mut rows = pin!(BinaryCopyInWriter::new(connection.copy_in(&statement).await.unwrap(), &types));
        for Fresh { key, sample } in group {
            let Event { topic, kind, namespace, filter_keys, payload, .. } = &sample.event;
            // In binary, jsonb is its text after a version byte.
            let versioned = is_jsonb.then(|| format!("\x01{}", payload.as_str()));
            let payload = versioned.as_deref().unwrap_or(payload.as_str());
            rows.as_mut().write(&[topic, kind, key, namespace, filter_keys, &payload]).await.unwrap();
        }
        rows.finish().await.unwrap();
    }
}

/// Takes every row, and decodes none.
async fn select(database: &TestDatabase) {
    let connection = database.connect().await;
    let rows = connection.query_raw("SELECT * FROM events", [""; 0]).await.unwrap();
    assert_eq!(rows.try_fold(0, async |count, _| Ok(count + 1)).await.unwrap(), EVENTS);
}

/// Takes every frame, and decodes none. Gives their number, and their bytes.
pub async fn replay(server: &Server) -> (usize, usize) {
    let request = server.request(Method::GET, "/v1/event/stream?follow=false&namespace=*");
    let (mut response, mut frames, mut bytes, mut line) = (request.send().await.unwrap(), 0, 0, 0);
    while let Some(chunk) = response.chunk().await.unwrap() {
        for end in memchr::memchr_iter(b'\n', &chunk).map(|at| bytes + at + 1) {
            frames += usize::from(end - line > "{}\n".len());
            line = end;
        }
        bytes += chunk.len();
    }
    (frames, bytes)
}
