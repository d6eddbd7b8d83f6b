//! The least that a server can do on the log's table: parse, hash and commit in groups, and replay with one query.
//! It is the limit that annals is measured against, so it checks nothing, and knows no faults.

use std::io::Write;
use std::pin::pin;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::routing::{get, post};
use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use ring::digest::{Context, Digest, SHA256, digest};
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::{Client, NoTls, Row};

use crate::support::{TestDatabase, piped};

/// With a database's URL in this variable, the benchmark's program is the bare server.
pub const DATABASE_VARIABLE: &str = "ANNALS_BENCH_BARE";
/// The log's table as schema 7 has it, so that the limit stays where it is if the log's table changes.
pub const TABLES: &str = r#"
    CREATE TABLE turn ();
    CREATE TABLE events (
        position bigint, index bigint NOT NULL, time timestamptz NOT NULL, recorded_at timestamptz NOT NULL,
        ord integer, epoch integer NOT NULL, system boolean NOT NULL, source text COLLATE "C" NOT NULL,
        topic text COLLATE "C" NOT NULL, type text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
        namespace text COLLATE "C" NOT NULL, actor text COLLATE "C" NOT NULL, prev_hash bytea NOT NULL,
        hash bytea NOT NULL, digest bytea, filter_keys text[] COLLATE "C", payload text COMPRESSION lz4 NOT NULL,
        clean text, PRIMARY KEY (position, ord)
    );
    ALTER TABLE events ALTER payload SET STORAGE MAIN, ALTER filter_keys SET STORAGE MAIN,
        ALTER source SET STORAGE MAIN, ALTER topic SET STORAGE MAIN, ALTER type SET STORAGE MAIN,
        ALTER key SET STORAGE MAIN, ALTER namespace SET STORAGE MAIN, ALTER actor SET STORAGE MAIN,
        ALTER prev_hash SET STORAGE PLAIN, ALTER hash SET STORAGE PLAIN, ALTER digest SET STORAGE PLAIN;
    CREATE INDEX ON events USING gin (array_prepend(key, filter_keys)) WITH (gin_pending_list_limit = 256);
    CREATE INDEX ON events (topic, position);
    CREATE INDEX ON events (source, position);
    CREATE INDEX ON events (source, epoch, index, position) WHERE ord = 0;
    CREATE INDEX ON events USING brin (time) WITH (autosummarize = on)"#;
const INSERT: &str = "
    INSERT INTO events (position, index, prev_hash, hash, topic, type, key, namespace, filter_keys, payload,
                        time, recorded_at, ord, epoch, system, source, actor)
    SELECT unnest($1::bigint[]), unnest($1::bigint[]), unnest($2::bytea[]), unnest($2::bytea[]), unnest($3::text[]),
           unnest($4::text[]), unnest($5::text[]), unnest($6::text[]), unnest($7::text[])::text[], unnest($8::text[]),
           now(), now(), 0, 1, false, 'local', ''";
/// It reads the rows that annals has written, so that both replay the same bytes.
const SELECT: &str = "
    SELECT ord, position, index, time, recorded_at, prev_hash, hash, source, topic, type, key, namespace, filter_keys,
           payload
    FROM annals.log WHERE source = 'demo' ORDER BY position, ord";
const GROUP: usize = 2000;
const CHUNK_BYTES: usize = 256 * 1024;

/// The bare server, in a process of its own as annals is.
pub struct BareServer {
    pub url: String,
    _child: Child,
}

impl BareServer {
    pub async fn on(database: &TestDatabase) -> Self {
        let mut command = piped(std::env::current_exe().unwrap());
        let mut child = command.env(DATABASE_VARIABLE, database.url.as_str()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        Self { url, _child: child }
    }
}

#[derive(Clone)]
struct App {
    database: String,
    jobs: mpsc::Sender<Job>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event<'a> {
    topic: String,
    r#type: String,
    key: String,
    namespace: String,
    filter_keys: Option<Vec<&'a str>>,
    #[serde(borrow)]
    payload: &'a RawValue,
}

struct Job {
    /// The topic, type, key and namespace, and the filter keys as an array's literal.
    names: [String; 5],
    payload: Bytes,
    digest: Digest,
    answer: oneshot::Sender<i64>,
}

/// Prints its URL, and serves until it is killed.
#[tokio::main]
pub async fn serve(database: String) {
    let (jobs, queue) = mpsc::channel(16_384);
    let writer = write(database.clone(), queue);
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(writer));
    let routes = Router::new().route("/v1/events", post(append)).route("/v1/event/stream", get(replay));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("http://{}", listener.local_addr().unwrap());
    axum::serve(listener, routes.with_state(App { database, jobs })).await.unwrap();
}

async fn connect(database: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(database, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn append(State(app): State<App>, body: Bytes) -> String {
    let Event { topic, r#type, key, namespace, filter_keys, payload } = serde_json::from_slice(&body).unwrap();
    let names = [topic, r#type, key, namespace, format!(r#"{{"{}"}}"#, filter_keys.unwrap_or_default().join(r#"",""#))];
    let payload = body.slice_ref(payload.get().as_bytes());
    let (answer, answered) = oneshot::channel();
    app.jobs.send(Job { names, digest: digest(&SHA256, &payload), payload, answer }).await.unwrap();
    format!(r#"{{"Position":{}}}"#, answered.await.unwrap())
}

async fn write(database: String, mut queue: mpsc::Receiver<Job>) {
    let client = connect(&database).await;
    let (mut group, mut head, mut hash, mut insert) = (Vec::new(), 0, digest(&SHA256, b""), None);
    while queue.recv_many(&mut group, GROUP).await > 0 {
        let insert = match &insert {
            Some(insert) => insert,
            None => insert.insert(client.prepare(INSERT).await.unwrap()),
        };
        let positions: Vec<i64> = (head + 1..).take(group.len()).collect();
        let link = |job: &Job| {
            let mut context = Context::new(&SHA256);
            context.update(hash.as_ref());
            job.names.iter().for_each(|name| context.update(name.as_bytes()));
            context.update(job.digest.as_ref());
            hash = context.finish();
            hash.as_ref().to_vec()
        };
        let hashes = Vec::from_iter(group.iter().map(link));
        let [topics, types, keys, namespaces, filter_keys] =
            std::array::from_fn(|column| Vec::from_iter(group.iter().map(|job| &job.names[column])));
        let payloads = Vec::from_iter(group.iter().map(|job| str::from_utf8(&job.payload).unwrap()));
        let rows = async {
            client
                .execute(insert, &[&positions, &hashes, &topics, &types, &keys, &namespaces, &filter_keys, &payloads])
                .await
        };
        let begin = client.batch_execute("BEGIN; LOCK turn IN EXCLUSIVE MODE");
        tokio::try_join!(biased; begin, rows, client.batch_execute("COMMIT")).unwrap();
        for job in group.drain(..) {
            head += 1;
            _ = job.answer.send(head);
        }
    }
}

async fn replay(State(app): State<App>) -> Body {
    let chunks = async_stream::stream! {
        let client = connect(&app.database).await;
        client.batch_execute("SET enable_sort = off; SET max_parallel_workers_per_gather = 0").await.unwrap();
        let mut rows = pin!(client.query_raw(SELECT, [""; 0]).await.unwrap());
        let room = || Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4);
        let mut chunk = room();
        while let Some(row) = rows.try_next().await.unwrap() {
            encode(&row, &mut chunk);
            if chunk.len() > CHUNK_BYTES {
                yield Ok::<_, std::io::Error>(std::mem::replace(&mut chunk, room()));
            }
        }
        yield Ok(chunk);
    };
    Body::from_stream(chunks)
}

/// It writes what a frame holds, and one newline for each, but not a frame's exact syntax.
fn encode(row: &Row, out: &mut Vec<u8>) {
    if row.get::<_, i32>(0) == 0 {
        let [position, index] = [1, 2].map(|column| row.get::<_, i64>(column));
        let [time, recorded_at] = [3, 4].map(|column| row.get::<_, DateTime<Utc>>(column));
        writeln!(out, r#"{{"Position":{position},"Index":{index},"Time":"{time:?}","RecordedAt":"{recorded_at:?}""#)
            .unwrap();
        for column in [5, 6] {
            let mut digits = [0; 64];
            hex::encode_to_slice(row.get::<_, &[u8]>(column), &mut digits).unwrap();
            out.extend(digits);
        }
    }
    for column in 7..12 {
        out.extend(br#","Name":"#);
        serde_json::to_writer(&mut *out, row.get::<_, &str>(column)).unwrap();
    }
    serde_json::to_writer(&mut *out, &row.get::<_, Option<Vec<&str>>>(12)).unwrap();
    out.extend(row.get::<_, &str>(13).as_bytes());
}
