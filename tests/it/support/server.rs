//! The real binary, as a server and as a command.

use std::process::{ExitStatus, Stdio};

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use url::Url;

use super::{TestDatabase, frames, in_time, until};

/// A program that ends with the test.
pub fn piped(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

/// The binary, with none of the variables of whoever runs the tests. A server is unlisted, so that
/// a test's own events have the positions 1, 2, 3. `ANNALS_TEST_PROGRAM` names another build to run.
pub fn annals(arguments: &[&str]) -> Command {
    annals_at(std::env::var("ANNALS_TEST_PROGRAM").as_deref().unwrap_or(env!("CARGO_BIN_EXE_annals")), arguments)
}

/// Like [`annals`], for any build of it.
pub fn annals_at(program: &str, arguments: &[&str]) -> Command {
    let mut command = piped(program);
    command.args(arguments).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("ANNALS_UNLISTED", "true");
    command
}

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn failed(self) -> String {
        assert!(!self.success, "{self:?}");
        self.stderr
    }
}

pub async fn run(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let write = async move { _ = stdin.write_all(input).await };
    let ((), output) = in_time("a command", async { tokio::join!(write, child.wait_with_output()) }).await;
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    Output { success: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn http_client() -> reqwest::Client {
    // Installs the TLS provider, which reqwest insists on.
    annals::Client::new("localhost").unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub struct Server {
    pub url: String,
    pub banner: String,
    /// Sent with each request and command, unless it is empty.
    pub token: String,
    child: Child,
    log: NamedTempFile,
    http: reqwest::Client,
}

impl Server {
    /// A server on a new database, which lasts as long as it is kept.
    pub async fn fresh() -> (Self, TestDatabase) {
        let database = TestDatabase::new().await;
        (Self::on(&database.url, &[]).await, database)
    }

    pub async fn on(database: &Url, arguments: &[&str]) -> Self {
        Self::start(annals(&["serve", "--database-url", database.as_str()]).args(arguments)).await
    }

    /// A server as users get it, whose joins and leaves are in the log.
    pub async fn listed(database: &Url, arguments: &[&str]) -> Self {
        Self::start(
            annals(&["serve", "--database-url", database.as_str()]).args(arguments).env_remove("ANNALS_UNLISTED"),
        )
        .await
    }

    /// A listed server with access control, which has the management token.
    pub async fn guarded(database: &Url) -> Self {
        let mut server = Self::listed(database, &["--acl"]).await;
        server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
        server
    }

    /// A server with a private Postgres.
    pub async fn in_directory(data_dir: &std::path::Path, arguments: &[&str]) -> Self {
        Self::start(annals(&["serve", "--data-dir"]).arg(data_dir).args(arguments)).await
    }

    pub async fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut child = command.env("ANNALS_LISTEN", "127.0.0.1:0").stderr(log.reopen().unwrap()).spawn().unwrap();
        let (mut stdout, mut banner) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        while !banner.contains("annals tail") {
            let length = in_time("a server starts", stdout.read_line(&mut banner)).await.unwrap();
            assert!(length > 0, "the server did not start: {}", std::fs::read_to_string(&log).unwrap());
        }
        let url = banner.lines().next().unwrap().rsplit(' ').next().unwrap().to_owned();
        Self { url, banner, token: String::new(), child, log, http: http_client() }
    }

    /// The `--listen` that puts another server in this one's place.
    pub fn listen(&self) -> String {
        format!("--listen={}", self.url.trim_start_matches("http://"))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn wait(&mut self) -> ExitStatus {
        in_time("a server ends", self.child.wait()).await.unwrap()
    }

    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().await.success());
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn client(&self) -> annals::Client {
        annals::Client::new(&self.url).unwrap()
    }

    /// A command that talks to this server.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = annals(arguments);
        command.env("ANNALS_ADDR", &self.url).env("ANNALS_TOKEN", &self.token);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Output {
        run(&mut self.command(arguments), b"").await
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_as(&self.token, method, path)
    }

    pub fn request_as(&self, token: &str, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).header("X-Nomad-Token", token)
    }

    pub async fn delete(&self, path: &str) -> Answer {
        Answer::of(self.request(Method::DELETE, path)).await
    }

    pub async fn put(&self, path: &str) -> Answer {
        Answer::of(self.request(Method::PUT, path)).await
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::of(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> Answer {
        Answer::of(self.request(Method::POST, path).body(body)).await
    }

    /// Appends, which must succeed, and gives the receipt.
    pub async fn append(&self, body: impl Into<reqwest::Body>) -> Value {
        self.post("/v1/events", body).await.ok()
    }

    /// Asks in SQL, which must succeed.
    pub async fn sql(&self, query: &str) -> Value {
        self.post("/v1/sql", json!({"Query": query}).to_string()).await.ok()
    }

    /// The frames of Nomad's route, up to the head.
    pub async fn replay(&self, query: &str) -> Vec<Value> {
        let answer = self.get(&format!("/v1/event/stream?follow=false&{query}")).await;
        assert_eq!(answer.status, 200, "{}", answer.text());
        frames(answer.text())
    }

    /// Opens Nomad's route, and takes its first heartbeat.
    pub async fn stream(&self, query: &str) -> Lines {
        let mut lines = Lines::of(self.request(Method::GET, &format!("/v1/event/stream?{query}"))).await;
        assert!(!lines.line().await.unwrap().unwrap().contains("Events"));
        lines
    }

    pub async fn metric(&self, name: &str) -> f64 {
        self.any_metric(name).await.unwrap_or_else(|| panic!("there is no metric {name}"))
    }

    pub async fn any_metric(&self, name: &str) -> Option<f64> {
        let answer = self.get("/metrics").await;
        answer.text().lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    pub async fn until_metric(&self, name: &str, value: f64) {
        until(&format!("{name} is {value}"), async || self.any_metric(name).await == Some(value)).await;
    }

    pub async fn source(&self, name: &str) -> Value {
        let sources = self.get("/v1/sources").await.ok();
        sources.as_array().unwrap().iter().find(|source| source["Name"] == name).unwrap().clone()
    }

    /// Waits until a field of a source's status is as wanted, and gives it.
    pub async fn until_source(&self, name: &str, field: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let mut value = Value::Null;
        until(&format!("the {field} of {name}"), async || {
            value = self.source(name).await[field].take();
            is_wanted(&value)
        })
        .await;
        value
    }

    /// The secret of a new token that has these rules.
    pub async fn token_with(&self, rules: &str) -> String {
        let name = format!("policy-{}", fastrand::u64(..));
        let stored =
            self.post(&format!("/v1/acl/policy/{name}"), json!({"Name": name, "Rules": rules}).to_string()).await;
        assert_eq!(stored.status, 200, "{}", stored.text());
        let token = self.post("/v1/acl/token", json!({"Type": "client", "Policies": [name]}).to_string()).await.ok();
        token["SecretID"].as_str().unwrap().to_owned()
    }

    pub async fn until_health(&self, status: u16) {
        until(&format!("health is {status}"), async || self.get("/v1/health").await.status == status).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.url, self.log());
        }
    }
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: bytes::Bytes,
}

impl Answer {
    pub async fn of(request: RequestBuilder) -> Self {
        in_time("an answer", async {
            let response = request.send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Self { status, headers, body: response.bytes().await.unwrap() }
        })
        .await
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Checks the status, and that the cause is named.
    #[track_caller]
    pub fn refused(&self, status: u16, cause: &str) {
        assert_eq!(self.status, status, "{}", self.text());
        super::assert_contains(self.text(), cause);
    }
}

/// An open stream.
pub struct Lines {
    response: Response,
    buffer: Vec<u8>,
}

impl Lines {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = in_time("a stream opens", request.send()).await.unwrap();
        assert_eq!(response.status(), 200);
        Self { response, buffer: Vec::new() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name).map(|value| value.to_str().unwrap())
    }

    /// Nothing at a clean end, and an error if the stream is cut.
    pub async fn line(&mut self) -> reqwest::Result<Option<String>> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                let rest = self.buffer.split_off(end + 1);
                self.buffer.pop();
                return Ok(Some(String::from_utf8(std::mem::replace(&mut self.buffer, rest)).unwrap()));
            }
            match in_time("a line", self.response.chunk()).await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }

    /// The next frames, without the heartbeats between.
    pub async fn frames(&mut self, count: usize) -> Vec<Value> {
        let mut all = Vec::new();
        in_time("frames", async {
            while all.len() < count {
                all.extend(frames(&self.line().await.unwrap().unwrap()));
            }
        })
        .await;
        all
    }

    /// Every line that is left, and whether the end is clean.
    pub async fn rest(mut self) -> (String, bool) {
        let mut text = String::new();
        in_time("the end of a stream", async {
            loop {
                match self.line().await {
                    Ok(Some(line)) => text += &format!("{line}\n"),
                    end => return (text, end.is_ok()),
                }
            }
        })
        .await
    }
}
