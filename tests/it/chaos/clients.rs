//! The writers and readers, which note all that they send and are told.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use annals::{Client, Query, Receipt};
use fastrand::Rng;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::history::{Delivery, Fate, History, Request, Tail};
use crate::support::*;

/// A writer hangs up after this, so its retry can meet its first attempt.
pub const PATIENCE: Duration = Duration::from_secs(3);
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
pub const TOPICS: [&str; 2] = ["Odd", "Even"];
/// The key of the event at which tails stop.
pub const LAST: &str = "last";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    /// Sends each request once.
    Plain,
    /// Repeats a request under its `Idempotency-Key` until it is acknowledged.
    Keyed,
    /// Does so with the indexes of a source of its own.
    Indexed,
    /// Creates ConfigMaps.
    Declarative,
}

const WRITERS: [Style; 7] =
    [Style::Plain, Style::Plain, Style::Keyed, Style::Keyed, Style::Indexed, Style::Indexed, Style::Declarative];

/// The clients' secrets. All are empty for servers without access control.
#[derive(Default)]
pub struct Tokens {
    management: String,
    writer: String,
    /// May read only the first of the topics.
    reader: String,
}

impl Tokens {
    pub async fn issue(server: &Server) -> Self {
        let write = ["source", "topic", "namespace"].map(|block| format!("{block} \"*\" {{ policy = \"write\" }}\n"));
        Self {
            management: server.token.clone(),
            writer: server.token_with(&write.concat()).await,
            reader: server.token_with(&format!("topic \"{}\" {{ policy = \"read\" }}", TOPICS[0])).await,
        }
    }
}

pub struct Clients {
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
    tails: Vec<JoinHandle<Tail>>,
    watcher: JoinHandle<Vec<u64>>,
}

struct Shared {
    addresses: Vec<String>,
    tokens: Tokens,
    http: reqwest::Client,
    requests: Mutex<Vec<Request>>,
    /// Makes keys.
    events: AtomicUsize,
    /// How many requests of each writer were acknowledged.
    progress: [AtomicUsize; WRITERS.len()],
    /// The highest position that a writer or a tail has been told of.
    known: AtomicU64,
    stop: CancellationToken,
}

/// A request that is yet to meet its fate.
struct Draft {
    body: String,
    request: Request,
}

impl Clients {
    pub fn start(addresses: Vec<String>, tokens: Tokens, database: Url, mut random: Rng) -> Self {
        let shared = Arc::new(Shared {
            addresses,
            tokens,
            http: http_client(),
            requests: Mutex::default(),
            events: AtomicUsize::default(),
            progress: Default::default(),
            known: AtomicU64::default(),
            stop: CancellationToken::new(),
        });
        let writers = (0..WRITERS.len()).map(|number| tokio::spawn(shared.clone().write(number, random.fork())));
        let tails = (0..shared.addresses.len())
            .flat_map(|server| [None, Some(TOPICS[0])].map(|topic| tokio::spawn(shared.clone().tail(server, topic))));
        let watcher = tokio::spawn(shared.clone().watch(database));
        Self { writers: writers.collect(), tails: tails.collect(), watcher, shared }
    }

    /// Waits until every writer has got on.
    pub async fn until_busy(&self) {
        let counts = || self.shared.progress.iter().map(|count| count.load(Ordering::SeqCst));
        let before: Vec<_> = counts().collect();
        until("the writers get on", async || counts().zip(&before).all(|(now, before)| now >= before + 4)).await;
    }

    /// Gives how long that took.
    pub async fn until_every_server_appends(&self) -> Duration {
        let (started, shared) = (Instant::now(), &self.shared);
        let probes = (0..shared.addresses.len()).map(async |server| {
            let appends = async || matches!(shared.send_once(server, &mut Rng::new()).await, Fate::Acknowledged(_));
            until(&format!("server {server} takes an append"), appends).await;
        });
        join_all(probes).await;
        started.elapsed()
    }

    /// Hangs up in the middle of an append, just after one, and in a replay.
    pub async fn leave_mid_request(&self, server: usize, random: &mut Rng) {
        let address = self.shared.addresses[server].trim_start_matches("http://");
        let send = async |text: &str| TcpStream::connect(address).await.unwrap().write_all(text.as_bytes()).await;
        let Tokens { writer, management, .. } = &self.shared.tokens;
        let start =
            |line: &str, token: &str| format!("{line} HTTP/1.1\r\nHost: localhost\r\nX-Nomad-Token: {token}\r\n");
        for _ in 0..20 {
            let (Draft { body, request }, is_whole) = (self.shared.draft(random, None), random.bool());
            let head = format!("{}Content-Length: {}\r\n\r\n", start("POST /v1/events", writer), body.len());
            // What lacks only its last newline would parse.
            send(&format!("{head}{}", if is_whole { &body } else { body.trim_end() })).await.unwrap();
            self.shared.note(Request { fate: if is_whole { Fate::Unknown } else { Fate::Refused }, ..request });
            send(&format!("{}\r\n", start("GET /v1/event/stream?source=*&namespace=*", management))).await.unwrap();
        }
    }

    pub async fn finish(self) -> History {
        self.shared.stop.cancel();
        for writer in in_time("the writers end", join_all(self.writers)).await {
            writer.unwrap();
        }
        // What a client has given up on may still be in a queue, and is then ahead of these.
        let shared = self.shared;
        let client = |server| shared.client(server, &shared.tokens.management);
        for server in 0..shared.addresses.len() {
            client(server).append(&annals::Append::new([annals::Event::new("Flush", "", "")])).await.unwrap();
        }
        let client = client(0);
        let last = client.append(&annals::Append::new([annals::Event::new(TOPICS[0], "", LAST)])).await.unwrap();
        let mut log: Vec<_> = client.replay(Query::new()).try_collect().await.unwrap();
        log.retain(|batch| batch.position <= last.position);
        let state = client.resources("ConfigMap", "default", "").await.unwrap();
        let tails = in_time("the tails come to the end", join_all(self.tails)).await;
        let holes_seen = self.watcher.await.unwrap();
        History {
            requests: std::mem::take(&mut shared.requests.lock().unwrap()),
            tails: tails.into_iter().map(Result::unwrap).collect(),
            holes_seen,
            log,
            state: state.iter().map(|resource| resource.id().name().to_owned()).collect(),
        }
    }
}

impl Shared {
    fn client(&self, server: usize, token: &str) -> Client {
        let client = Client::new(&self.addresses[server]).unwrap();
        if token.is_empty() { client } else { client.with_token(token).unwrap() }
    }

    async fn write(self: Arc<Self>, number: usize, mut random: Rng) {
        let mut index = 0;
        while !self.stop.is_cancelled() {
            let (server, style) = (random.usize(..self.addresses.len()), WRITERS[number]);
            let fate = match style {
                Style::Plain => self.send_once(server, &mut random).await,
                Style::Keyed => {
                    let draft = self.draft(&mut random, None);
                    let key = draft.request.events[0].0.clone();
                    self.insist(draft, "local", Some(&key), &mut random).await
                }
                Style::Indexed => {
                    let draft = self.draft(&mut random, Some(&mut index));
                    self.insist(draft, &format!("writer-{number}"), None, &mut random).await
                }
                Style::Declarative => self.declare(server).await,
            };
            self.progress[number].fetch_add(matches!(fate, Fate::Acknowledged(_)).into(), Ordering::SeqCst);
            sleep(Duration::from_millis(random.u64(..if style == Style::Declarative { 300 } else { 60 }))).await;
        }
    }

    /// Up to three frames of up to three events, with what a careless store would change.
    fn draft(&self, random: &mut Rng, mut index: Option<&mut u64>) -> Draft {
        let (mut body, mut request) = (String::new(), self.request(Vec::new()));
        for _ in 0..random.usize(1..=3) {
            let events = Vec::from_iter((0..random.usize(1..=3)).map(|_| {
                let (key, topic) = (self.key(), TOPICS[random.usize(..2)]);
                // The largest make a commit of several statements.
                let padding = "x".repeat(match random.u16(..2048) {
                    0 => 1_200_000,
                    1..=8 => 100_000,
                    _ => random.usize(..200),
                });
                let payload = format!(r#"{{"z":1.0,"a":[1844674407370955161{},"\u0000é{padding}"]}}"#, random.u32(..));
                request.events.push((key.clone(), Some(payload.clone())));
                format!(r#"{{"Topic":"{topic}","Key":"{key}","Payload":{payload}}}"#)
            }));
            let index = index.as_deref_mut().map_or(0, |index| {
                *index += random.u64(1..4);
                *index
            });
            body += &format!("{{\"Index\":{index},\"Events\":[{}]}}\n", events.join(","));
        }
        Draft { body, request }
    }

    async fn send_once(&self, server: usize, random: &mut Rng) -> Fate {
        let Draft { body, request } = self.draft(random, None);
        self.note(Request { fate: self.post(server, &body, "local", None).await, ..request })
    }

    /// Goes from server to server, and half of the time acts as if an acknowledgement had been lost.
    async fn insist(&self, Draft { body, request }: Draft, source: &str, key: Option<&str>, random: &mut Rng) -> Fate {
        loop {
            match self.post(random.usize(..self.addresses.len()), &body, source, key).await {
                fate @ Fate::Acknowledged(_) if random.bool() => return self.note(Request { fate, ..request }),
                fate @ Fate::Acknowledged(_) => _ = self.note(Request { fate, ..request.clone() }),
                Fate::Refused | Fate::Unknown => sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn post(&self, server: usize, body: &str, source: &str, key: Option<&str>) -> Fate {
        let request = self.http.post(format!("{}/v1/events?source={source}", self.addresses[server]));
        let request = request.header("X-Nomad-Token", &self.tokens.writer);
        let request = key.into_iter().fold(request, |request, key| request.header("Idempotency-Key", key));
        let answer = async {
            let response = request.body(body.to_owned()).timeout(PATIENCE).send().await?;
            Ok::<_, reqwest::Error>((response.status().as_u16(), response.text().await?))
        };
        match answer.await {
            Ok((200, text)) => {
                let Receipt { position, .. } = serde_json::from_str(&text).unwrap();
                self.known.fetch_max(position, Ordering::SeqCst);
                Fate::Acknowledged(Some(position))
            }
            Ok((429 | 503, text)) if text.contains("nothing was stored") => Fate::Refused,
            Ok((429 | 503, _)) | Err(_) => Fate::Unknown,
            Ok((status, text)) => panic!("server {server} answered {status}: {text}"),
        }
    }

    async fn declare(&self, server: usize) -> Fate {
        let name = self.key();
        let applier = self.client(server, &self.tokens.writer).applier().apply(config_map(&name, json!({})));
        let request = self.request(vec![(name, None)]);
        let is_applied = matches!(timeout(PATIENCE, applier.run()).await, Ok(Ok(_)));
        self.note(Request { fate: if is_applied { Fate::Acknowledged(None) } else { Fate::Unknown }, ..request })
    }

    async fn tail(self: Arc<Self>, server: usize, topic: Option<&'static str>) -> Tail {
        let Tokens { management, reader, .. } = &self.tokens;
        let mut batches = match topic {
            None => self.client(server, management).tail(Query::new()),
            // Here it is the token's rights that leave out the other topics.
            Some(_) if server > 0 && !reader.is_empty() => self.client(server, reader).tail(Query::new()),
            Some(topic) => self.client(server, reader).tail(Query::new().topic(topic)),
        };
        let mut deliveries = Vec::new();
        loop {
            let batch = match batches.next().await.unwrap() {
                Ok(batch) => batch,
                Err(failure) => return Tail { topic, deliveries, failure: Some(failure) },
            };
            self.known.fetch_max(batch.position, Ordering::SeqCst);
            deliveries.extend(Delivery::of(&batch, None));
            if batch.events[0].key == LAST {
                return Tail { topic, deliveries, failure: None };
            }
        }
    }

    /// Reads on from its highest position in SQL, as an analyst's job would.
    async fn watch(self: Arc<Self>, database: Url) -> Vec<u64> {
        let sql = "SELECT count(*), coalesce(max(position), $1), (SELECT min(position) - 1 FROM annals.events)
                   FROM annals.events WHERE position > $1 AND ord = 0";
        let (mut seen, mut holes) = (0_i64, Vec::new());
        while !self.stop.is_cancelled() {
            sleep(RETRY_PAUSE).await;
            let Ok(connection) = try_connect(&database).await else { continue };
            while !self.stop.is_cancelled()
                && let Ok(row) = connection.query_one(sql, &[&seen]).await
            {
                let (count, highest): (i64, i64) = (row.get(0), row.get(1));
                // Retention may have passed it by.
                let start = seen.max(row.get::<_, Option<i64>>(2).unwrap_or(0));
                holes.extend((start + count != highest).then_some(highest.cast_unsigned()));
                seen = highest;
                sleep(RETRY_PAUSE).await;
            }
        }
        assert!(seen > 0, "SQL has shown nothing");
        holes
    }

    fn key(&self) -> String {
        format!("event-{}", self.events.fetch_add(1, Ordering::SeqCst))
    }

    fn request(&self, events: Vec<(String, Option<String>)>) -> Request {
        Request { events, sent_after: self.known.load(Ordering::SeqCst), fate: Fate::Unknown }
    }

    fn note(&self, request: Request) -> Fate {
        let fate = request.fate;
        self.requests.lock().unwrap().push(request);
        fate
    }
}
