//! annals and its peers, each new and empty, and a connection that writes to any of them.
//!
//! HTTP, Redis and NATS are spoken over a bare socket, so that the load takes as little of the machine
//! for one as for another.

use std::io::Write;
use std::process::Stdio;

use annals::Event;
use annals::internal::Connection;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio_postgres::Statement;

use crate::bare::{self, BareServer};
use crate::events::Fresh;
use crate::support::{Server, TestDatabase, free_ports, piped, until};

/// The usual way to log events in Postgres.
pub const BASELINE: &str = "
    CREATE TABLE events (
        id bigserial PRIMARY KEY, time timestamptz NOT NULL DEFAULT now(), topic text NOT NULL, type text NOT NULL,
        key text NOT NULL, namespace text NOT NULL, filter_keys text[], payload jsonb NOT NULL
    );
    CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM pg_notify('events', NEW.id::text); RETURN NULL; END $$;
    CREATE TRIGGER announce AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION announce()";
const INSERT: &str = "INSERT INTO events (topic, type, key, namespace, filter_keys, payload) VALUES ($1, $2, $3, $4, $5, $6::text::jsonb)";

#[derive(Clone, Copy, PartialEq)]
pub enum Name {
    Bare,
    Annals,
    /// annals with access control.
    Guarded,
    Baseline,
    Redis,
    Nats,
}

impl Name {
    pub fn label(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Bare => "the bare server",
            Self::Annals => "annals",
            Self::Guarded => "annals with --acl",
            Self::Redis => "Redis",
            Self::Nats => "NATS, not syncing",
        }
    }
}

pub enum Contender {
    Baseline { database: TestDatabase, _listener: Connection },
    Bare(BareServer, TestDatabase),
    Annals(Box<Server>, TestDatabase),
    Redis(Peer),
    Nats(Peer),
}

impl Contender {
    pub async fn start(name: Name) -> Self {
        TestDatabase::new().await.execute("CHECKPOINT").await;
        match name {
            Name::Baseline => {
                let database = TestDatabase::new().await;
                let listener = database.connect().await;
                listener.batch_execute(&format!("{BASELINE}; LISTEN events")).await.unwrap();
                Self::Baseline { database, _listener: listener }
            }
            Name::Bare => {
                let database = TestDatabase::new().await;
                database.execute(bare::TABLES).await;
                Self::Bare(BareServer::on(&database).await, database)
            }
            Name::Guarded => {
                let database = TestDatabase::new().await;
                let mut server = Server::on(&database.url, &["--acl"]).await;
                guard(&mut server).await;
                Self::Annals(server.into(), database)
            }
            Name::Annals => {
                let (server, database) = Server::fresh().await;
                Self::Annals(server.into(), database)
            }
            Name::Redis => {
                let durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""];
                Self::Redis(Peer::start("redis-server", ["--bind", "--port", "--dir"], &durable).await)
            }
            Name::Nats => {
                let peer = Peer::start("nats-server", ["--addr", "--port", "--store_dir"], &["--jetstream"]).await;
                let stream = r#"{"name":"events","subjects":["events"],"storage":"file"}"#;
                Wire::to_nats(&peer).await.ask_nats("STREAM.CREATE.events", stream).await;
                Self::Nats(peer)
            }
        }
    }

    pub async fn writer(&self) -> Writer {
        match self {
            Self::Baseline { database, .. } => Writer::inserting(database).await,
            Self::Bare(server, _) => Writer::Http(Wire::to(&server.url).await),
            Self::Annals(server, _) => Writer::Http(Wire::to_annals(server).await),
            Self::Redis(peer) => Writer::Redis(Wire::to(&peer.address).await),
            Self::Nats(peer) => Writer::Nats(Wire::to_nats(peer).await),
        }
    }

    pub async fn count(&self) -> usize {
        let count = match self {
            Self::Baseline { database, .. } | Self::Bare(_, database) => {
                database.query("SELECT count(*) FROM events").await
            }
            Self::Annals(_, database) => {
                database.query("SELECT count(*) FROM annals.events WHERE source = 'demo'").await
            }
            Self::Redis(peer) => {
                let mut wire = Wire::to(&peer.address).await;
                wire.send(b"XLEN events\r\n").await;
                wire.line().await[1..].to_owned()
            }
            Self::Nats(peer) => {
                Wire::to_nats(peer).await.ask_nats("STREAM.INFO.events", "").await["state"]["messages"].to_string()
            }
        };
        count.parse().unwrap()
    }
}

/// Gives a new server with access control a token that may write the source `demo`, and read what Nomad sends. It is
/// no management token, whose rights need no look at an event.
pub async fn guard(server: &mut Server) {
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    let rules = r#"source "demo" { policy = "write" }  topic "*" { policy = "write" }
                   namespace "*" { policy = "read" }  node { policy = "read" }"#;
    server.token = server.token_with(rules).await;
}

/// A server on loopback, with its files on the same disk as Postgres's.
pub struct Peer {
    address: String,
    _child: Child,
    _directory: TempDir,
}

impl Peer {
    async fn start(program: &str, [host_flag, port_flag, directory_flag]: [&str; 3], arguments: &[&str]) -> Self {
        let (directory, port, mut command) = (tempfile::tempdir().unwrap(), free_ports(), piped(program));
        command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
        command.args([host_flag, "127.0.0.1", port_flag, &port.to_string(), directory_flag]).arg(directory.path());
        let child = command.args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let (child, address) = (child.unwrap_or_else(|_| panic!("install {program}")), format!("127.0.0.1:{port}"));
        until("a peer listens", async || TcpStream::connect(&address).await.is_ok()).await;
        Self { address, _child: child, _directory: directory }
    }
}

pub enum Writer {
    Insert(Connection, Statement),
    Http(Wire),
    Redis(Wire),
    Nats(Wire),
}

impl Writer {
    pub async fn inserting(database: &TestDatabase) -> Self {
        let connection = database.connect().await;
        let insert = connection.prepare(INSERT).await.unwrap();
        Self::Insert(connection, insert)
    }

    /// Returns once all are acknowledged. Redis and NATS are sent them without a wait between.
    pub async fn write(&mut self, events: &[Fresh<'_>]) {
        let mut out = Vec::with_capacity(events.iter().map(|event| event.length() + 100).sum());
        match self {
            Self::Insert(connection, insert) => {
                for Fresh { key, sample } in events {
                    let Event { topic, kind, namespace, filter_keys, payload, .. } = &sample.event;
                    connection
                        .execute(insert, &[topic, kind, key, namespace, filter_keys, &payload.as_str()])
                        .await
                        .unwrap();
                }
            }
            Self::Http(wire) => {
                events.iter().for_each(|event| write!(out, "{event}").unwrap());
                wire.append("?source=demo", &out).await;
            }
            Self::Redis(wire) => {
                let add = "*5\r\n$4\r\nXADD\r\n$6\r\nevents\r\n$1\r\n*\r\n$5\r\nevent\r\n";
                events.iter().for_each(|event| write!(out, "{add}${}\r\n{event}\r\n", event.length()).unwrap());
                wire.send(&out).await;
                for _ in events {
                    assert!(wire.line().await.starts_with('$'));
                    wire.line().await;
                }
            }
            Self::Nats(wire) => {
                for event in events {
                    write!(out, "PUB events {} {}\r\n{event}\r\n", wire.inbox, event.length()).unwrap();
                }
                wire.send(&out).await;
                for _ in events {
                    assert!(wire.message().await.starts_with(r#"{"stream""#));
                }
            }
        }
    }
}

pub struct Wire {
    stream: BufReader<TcpStream>,
    /// Where NATS sends its answers.
    inbox: String,
    /// For annals, unless it is empty.
    token: String,
    line: String,
}

impl Wire {
    pub async fn to(address: &str) -> Self {
        let stream = TcpStream::connect(address.trim_start_matches("http://")).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let inbox = format!("inbox.{}", fastrand::u64(..));
        Self { stream: BufReader::new(stream), inbox, token: String::new(), line: String::new() }
    }

    pub async fn to_annals(server: &Server) -> Self {
        Self { token: server.token.clone(), ..Self::to(&server.url).await }
    }

    /// Returns once the body is acknowledged.
    pub async fn append(&mut self, query: &str, body: impl AsRef<[u8]>) {
        let (body, token) = (body.as_ref(), &self.token);
        let mut out = Vec::with_capacity(body.len() + 200);
        write!(out, "POST /v1/events{query} HTTP/1.1\r\nHost: localhost\r\nX-Nomad-Token: {token}\r\n").unwrap();
        write!(out, "Content-Length: {}\r\n\r\n", body.len()).unwrap();
        out.extend_from_slice(body);
        self.send(&out).await;
        out.clear();
        self.stream.read_until(b'}', &mut out).await.unwrap();
        assert!(out.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&out));
    }

    /// A stream of annals, past its first heartbeat. HTTP/1.0 has no chunks to take apart.
    pub async fn tailing(server: &Server) -> Self {
        let mut wire = Self::to(&server.url).await;
        wire.send(b"GET /v1/event/stream?source=*&namespace=*&after=now HTTP/1.0\r\n\r\n").await;
        assert!(wire.line().await.contains(" 200 "));
        while wire.line().await != "{}" {}
        wire
    }

    /// Waits for the next line that is no heartbeat.
    pub async fn frame(&mut self) {
        while self.line().await == "{}" {}
    }

    async fn to_nats(peer: &Peer) -> Self {
        let mut wire = Self::to(&peer.address).await;
        wire.send(format!("CONNECT {{\"verbose\":false}}\r\nSUB {} 1\r\n", wire.inbox).as_bytes()).await;
        wire
    }

    async fn ask_nats(&mut self, subject: &str, body: &str) -> serde_json::Value {
        self.send(format!("PUB $JS.API.{subject} {} {}\r\n{body}\r\n", self.inbox, body.len()).as_bytes()).await;
        serde_json::from_str(self.message().await).unwrap()
    }

    async fn message(&mut self) -> &str {
        loop {
            match self.line().await {
                "PING" => self.send(b"PONG\r\n").await,
                line if line.starts_with("MSG") => return self.line().await,
                line => assert!(line.starts_with("INFO"), "{line}"),
            }
        }
    }

    async fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    async fn line(&mut self) -> &str {
        self.line.clear();
        assert!(self.stream.read_line(&mut self.line).await.unwrap() > 0, "the server hung up");
        self.line.trim_end()
    }
}
