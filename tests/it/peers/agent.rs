//! A real Nomad agent, started by `tests/peers/nomad-dev`, which keeps it on loopback.

use std::process::Stdio;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::*;

pub struct Agent {
    pub url: String,
    pub token: String,
    port: u16,
    with_client: bool,
    folder: TempDir,
    child: Child,
    http: reqwest::Client,
}

fn binary() -> String {
    std::env::var("ANNALS_TEST_NOMAD").expect("run this with make test-peers")
}

/// Runs Nomad's own command line against this address.
pub async fn cli(address: &str, token: &str, arguments: &[&str]) -> Output {
    let mut command = Command::new(binary());
    command.args(arguments).env_clear().env("NOMAD_ADDR", address).env("NOMAD_TOKEN", token);
    run(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), b"").await
}

impl Agent {
    /// A server that also runs tasks.
    pub async fn with_client() -> Self {
        Self::spawn(true, "").ready().await
    }

    /// A server alone, with more configuration.
    pub async fn server(hcl: &str) -> Self {
        Self::spawn(false, hcl).ready().await
    }

    pub fn spawn(with_client: bool, hcl: &str) -> Self {
        let (port, folder) = (free_ports(), open_temp_dir());
        write_file(&folder, "extra.hcl", hcl);
        let child = launch(&folder, port, with_client);
        Self {
            url: format!("http://127.0.0.1:{port}"),
            token: String::new(),
            port,
            with_client,
            folder,
            child,
            http: http_client(),
        }
    }

    pub async fn ready(self) -> Self {
        self.until_ready().await;
        self
    }

    async fn until_ready(&self) {
        until("Nomad has a leader, and a node if it is to", async || {
            let (route, sign) = if self.with_client { ("nodes", "\"ready\"") } else { ("status/leader", "127.0.0.1") };
            let Ok(response) = self.request(Method::GET, route).send().await else { return false };
            response.text().await.is_ok_and(|text| text.contains(sign))
        })
        .await;
    }

    /// An agent that is killed before this leaves its tasks' helpers running, and under root their mounts.
    pub async fn until_tasks_end(&self) {
        until("all tasks have ended", async || {
            let (jobs, allocations) = (self.get("jobs?namespace=*").await, self.get("allocations?namespace=*").await);
            let has_ended = |it: &Value| it["ClientStatus"] == "complete" || it["ClientStatus"] == "failed";
            jobs.as_array().unwrap().iter().all(|job| job["Status"] == "dead")
                && allocations.as_array().unwrap().iter().all(has_ended)
        })
        .await;
        self.put("client/gc", Value::Null).await;
    }

    pub fn serf_address(&self) -> String {
        format!("127.0.0.1:{}", self.port + 2)
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    pub fn wipe(&self) {
        std::fs::remove_dir_all(self.folder.path().join("data")).unwrap();
    }

    pub async fn start_again(&mut self) {
        self.child = launch(&self.folder, self.port, self.with_client);
        self.until_ready().await;
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{route}", self.url)).header("X-Nomad-Token", &self.token)
    }

    pub async fn get(&self, route: &str) -> Value {
        Answer::of(self.request(Method::GET, route)).await.ok()
    }

    pub async fn put(&self, route: &str, body: Value) -> Value {
        let answer = Answer::of(self.request(Method::PUT, route).json(&body)).await;
        if answer.status == 200 && answer.body.is_empty() { Value::Null } else { answer.ok() }
    }

    pub async fn register(&self, job: Value) {
        self.put(&format!("jobs?namespace={}", job["Namespace"].as_str().unwrap()), json!({"Job": job})).await;
    }

    pub async fn purge(&self, id: &str) {
        Answer::of(self.request(Method::DELETE, &format!("job/{id}?purge=true"))).await.ok();
    }

    pub async fn cli(&self, arguments: &[&str]) -> String {
        cli(&self.url, &self.token, arguments).await.ok()
    }

    /// Starts a `curl` of the whole stream, into the file whose path it gives.
    pub fn curl(&self) -> (Child, std::path::PathBuf) {
        let (mut command, path) = (Command::new("curl"), self.folder.path().join("stream.ndjson"));
        command.args([
            "--silent",
            "--no-buffer",
            "--noproxy",
            "*",
            &format!("{}/v1/event/stream?namespace=*", self.url),
        ]);
        (command.stdout(std::fs::File::create(&path).unwrap()).kill_on_drop(true).spawn().unwrap(), path)
    }
}

fn launch(folder: &TempDir, port: u16, with_client: bool) -> Child {
    let log = std::fs::File::options().create(true).append(true).open(folder.path().join("agent.log")).unwrap();
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/nomad-dev"));
    command.arg(folder.path()).arg(port.to_string()).arg(folder.path().join("extra.hcl"));
    command.env("NOMAD", binary()).env("CLIENT", with_client.to_string());
    command.stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true).spawn().unwrap()
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.folder.path().join("agent.log")).unwrap_or_default();
            eprintln!(
                "the log of {} ends:\n{}",
                self.url,
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
    }
}

/// A batch job of one task, which runs this shell command once.
pub fn job(id: &str, script: &str) -> Value {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/sh", "args": ["-c", script]}, "Resources": {"CPU": 20, "MemoryMB": 32}});
    let group = json!({
        "Name": "g", "Tasks": [task], "EphemeralDisk": {"SizeMB": 110},
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"}, "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
    });
    json!({"ID": id, "Namespace": "default", "Type": "batch", "Datacenters": ["dc1"], "TaskGroups": [group]})
}
