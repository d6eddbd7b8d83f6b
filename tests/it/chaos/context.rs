//! What the workloads beside the writers and tails share: the way to the servers, and their progress.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::clients::{PATIENCE, RETRY_PAUSE};
use crate::support::*;

/// Longer than it takes to find out that a silent connection is dead, which is all that ends some waits.
const CATCH_UP: Duration = Duration::from_secs(180);

pub struct Context {
    pub addresses: Vec<String>,
    /// A management token.
    pub token: String,
    /// Ends the workloads that make events or ask questions. Deliveries go on to the last event.
    pub stop: CancellationToken,
    http: reqwest::Client,
    /// A number for each workload, which rises as it gets on.
    progress: Mutex<BTreeMap<&'static str, u64>>,
    wrong_answers: Mutex<Vec<String>>,
}

pub struct Call<'a> {
    pub token: &'a str,
    pub method: Method,
    /// What follows `/v1/`.
    pub path: &'a str,
    pub body: String,
    /// The statuses beside 200 that are an answer.
    pub refusals: &'a [u16],
}

impl<'a> Call<'a> {
    pub fn new(token: &'a str, method: Method, path: &'a str) -> Self {
        Self { token, method, path, body: String::new(), refusals: &[] }
    }
}

impl Context {
    pub fn new(addresses: Vec<String>, token: String) -> Self {
        Self {
            addresses,
            token,
            stop: CancellationToken::new(),
            http: http_client(),
            progress: Mutex::default(),
            wrong_answers: Mutex::default(),
        }
    }

    /// Asks any server once. Returns the body of a 200 or the status of a refusal, and `None` if a fault came between.
    pub async fn ask(&self, call: &Call<'_>, random: &mut fastrand::Rng) -> Option<Result<Value, u16>> {
        let answer = self.ask_for_text(call, random).await?;
        Some(answer.map(|text| serde_json::from_str(&text).unwrap_or_default()))
    }

    /// The same for a body with payloads, whose text must stay as it is.
    pub async fn ask_for_text(&self, call: &Call<'_>, random: &mut fastrand::Rng) -> Option<Result<String, u16>> {
        let url = format!("{}/v1/{}", self.addresses[random.usize(..self.addresses.len())], call.path);
        let request = self.http.request(call.method.clone(), &url).header("X-Nomad-Token", call.token);
        let answer = async {
            let response = request.body(call.body.clone()).timeout(PATIENCE).send().await?;
            Ok::<_, reqwest::Error>((response.status().as_u16(), response.text().await?))
        };
        match answer.await {
            Ok((200, text)) => return Some(Ok(text)),
            Ok((status, _)) if call.refusals.contains(&status) => return Some(Err(status)),
            Ok((429 | 503, _)) | Err(_) => {}
            Ok((status, text)) => self.wrong_answers.lock().unwrap().push(format!("{url} answered {status}: {text}")),
        }
        sleep(RETRY_PAUSE).await;
        None
    }

    /// Goes from server to server until one answers.
    pub async fn insist(&self, call: &Call<'_>, random: &mut fastrand::Rng) -> Result<Value, u16> {
        let attempts = async {
            loop {
                if let Some(answer) = self.ask(call, random).await {
                    return answer;
                }
            }
        };
        self.patiently(call.path, attempts).await
    }

    /// Reads a route with the management token.
    pub async fn get(&self, path: &str) -> Value {
        self.insist(&Call::new(&self.token, Method::GET, path), &mut fastrand::Rng::new()).await.unwrap()
    }

    pub fn advance(&self, workload: &'static str) {
        *self.progress.lock().unwrap().entry(workload).or_default() += 1;
    }

    pub fn reach(&self, workload: &'static str, reached: u64) {
        let mut progress = self.progress.lock().unwrap();
        let entry = progress.entry(workload).or_default();
        *entry = reached.max(*entry);
    }

    pub fn progress(&self, workload: &str) -> u64 {
        self.progress.lock().unwrap().get(workload).copied().unwrap_or(0)
    }

    pub fn wrong_answers(&self) -> Vec<String> {
        self.wrong_answers.lock().unwrap().clone()
    }

    /// Like [`in_time`], for what a fault may have held up for long.
    pub async fn patiently<T>(&self, what: &str, work: impl Future<Output = T>) -> T {
        let done = tokio::time::timeout(CATCH_UP, work).await;
        done.unwrap_or_else(|_| panic!("timed out: {what}. Wrong answers: {:#?}", self.wrong_answers()))
    }

    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let wait = async {
            while !holds().await {
                sleep(RETRY_PAUSE).await;
            }
        };
        self.patiently(what, wait).await;
    }
}
