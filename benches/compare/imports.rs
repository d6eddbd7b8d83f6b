//! Many events in at once.

use std::io::{BufWriter, Write};
use std::pin::pin;
use std::time::Instant;

use annals::Event;
use tempfile::NamedTempFile;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use crate::contenders::{Contender, Name, guard};
use crate::events::{Events, Fresh};
use crate::shares::{Rates, Shares};
use crate::support::{self, Server, TestDatabase, annals, annals_at};
use crate::{ROUNDS, median, range};

const EVENTS: usize = 100_000;
const GROUP: usize = 500;
/// The least that Postgres can do with these events.
const PLAIN_TABLE: &str = "
    CREATE TABLE events (
        topic text NOT NULL, type text NOT NULL, key text NOT NULL, namespace text NOT NULL, filter_keys text[],
        payload text COMPRESSION lz4 NOT NULL
    )";

const NAMES: [&str; 6] = ["annals", "annals with --acl", "the last release", "raw COPY", "Redis", "NATS, not syncing"];

pub async fn run(kind: &Events, shares: &mut Shares) {
    let release = std::env::var("ANNALS_BENCH_RELEASE").expect("run this with make");
    let events = kind.take(EVENTS);
    let (file, _) = capture(&events);
    let mut rates: [Rates; NAMES.len()] = Default::default();
    let [plain, guarded, released, copied, redis, nats] = &mut rates;
    for _ in 0..ROUNDS {
        plain.push(import(annals, false, &file).await);
        guarded.push(import(annals, true, &file).await);
        released.push(import(|arguments| annals_at(&release, arguments), false, &file).await);

        let database = TestDatabase::new().await;
        database.execute(&format!("{PLAIN_TABLE}; CHECKPOINT")).await;
        copied.push(rate(copy(&database, &events)).await);

        for (name, rates) in [(Name::Redis, &mut *redis), (Name::Nats, &mut *nats)] {
            let peer = Contender::start(name).await;
            let mut writer = peer.writer().await;
            let pipeline = async {
                for group in events.chunks(GROUP) {
                    writer.write(group).await;
                }
            };
            rates.push(rate(pipeline).await);
            assert_eq!(peer.count().await, EVENTS);
        }
    }
    shares.add_with_acl("Import, of the last release", 1.5, [plain, guarded], released);
    println!("\nImport of {EVENTS} {kind}\n{:17}  events/s  {:>18}  annals is", "", "range");
    for (name, own) in NAMES.into_iter().zip(&rates) {
        println!("{name:17}  {:>8.0}  {:>18}  {:>9.2}", median(own), range(own), median(&rates[0]) / median(own));
    }
}

async fn rate(work: impl Future<Output = ()>) -> f64 {
    let started = Instant::now();
    work.await;
    EVENTS as f64 / started.elapsed().as_secs_f64()
}

/// The server and the command are of the same build.
async fn import(program: impl Fn(&[&str]) -> tokio::process::Command, has_acl: bool, file: &NamedTempFile) -> f64 {
    let database = TestDatabase::new().await;
    let mut serve = program(&["serve", "--database-url", database.url.as_str()]);
    let mut server = Server::start(serve.args(has_acl.then_some("--acl"))).await;
    if has_acl {
        guard(&mut server).await;
    }
    database.execute("CHECKPOINT").await;
    let mut command = program(&["import", "--source=demo", file.path().to_str().unwrap()]);
    command.env("ANNALS_ADDR", &server.url).env("ANNALS_TOKEN", &server.token);
    let rate = rate(async { _ = support::run(&mut command, b"").await.ok() }).await;
    assert_eq!(database.query("SELECT count(*) FROM annals.events WHERE source = 'demo'").await, EVENTS.to_string());
    rate
}

/// The events as `curl` would have saved them from Nomad, and the number of frames.
pub fn capture(events: &[Fresh<'_>]) -> (NamedTempFile, usize) {
    let (mut file, mut index) = (BufWriter::new(NamedTempFile::new().unwrap()), 0);
    for frame in events.chunk_by(|_, next| !next.sample.opens_frame) {
        index += 1;
        let events: Vec<_> = frame.iter().map(Fresh::to_string).collect();
        writeln!(file, r#"{{"Index":{index},"Events":[{}]}}"#, events.join(",")).unwrap();
    }
    (file.into_inner().unwrap(), index)
}

/// Binary COPY, with a commit for each group.
async fn copy(database: &TestDatabase, events: &[Fresh<'_>]) {
    let connection = database.connect().await;
    let sql = "COPY events (topic, type, key, namespace, filter_keys, payload) FROM STDIN BINARY";
    let statement = connection.prepare(sql).await.unwrap();
    let types = [Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT, Type::TEXT_ARRAY, Type::TEXT];
    for group in events.chunks(GROUP) {
        let mut rows = pin!(BinaryCopyInWriter::new(connection.copy_in(&statement).await.unwrap(), &types));
        for Fresh { key, sample } in group {
            let Event { topic, kind, namespace, filter_keys, payload, .. } = &sample.event;
            rows.as_mut().write(&[topic, kind, key, namespace, filter_keys, &payload.as_str()]).await.unwrap();
        }
        rows.finish().await.unwrap();
    }
}
