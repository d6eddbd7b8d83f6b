//! A well-behaved writer and tail. They have a thread of their own, so that the hostile clients do not delay them.

use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use reqwest::Method;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::support::{Lines, Server, frames, http_client, keys, large_event};

const INTERVAL: Duration = Duration::from_millis(20);
const EVENT_BYTES: usize = 2000;
/// What takes longer has failed.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Bystanders {
    stop: CancellationToken,
    thread: JoinHandle<Seen>,
}

/// Each time is from when its append was due, so that a stall counts for every append that it holds up.
pub struct Seen {
    pub sent: usize,
    /// Until each answer that was 200.
    pub appends: Vec<Duration>,
    /// Until each event reached the tail.
    pub arrivals: Vec<Duration>,
}

impl Bystanders {
    /// Returns once the tail is open.
    pub async fn start(server: &Server) -> Self {
        let stop = CancellationToken::new();
        let (opened, is_open) = tokio::sync::oneshot::channel();
        let (url, token, stopped) = (server.url.clone(), server.token.clone(), stop.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let thread = std::thread::spawn(move || runtime.block_on(watch(url, token, opened, stopped)));
        is_open.await.unwrap();
        Self { stop, thread }
    }

    pub async fn finish(self) -> Seen {
        self.stop.cancel();
        tokio::task::spawn_blocking(|| self.thread.join()).await.unwrap().unwrap()
    }
}

async fn watch(url: String, token: String, opened: tokio::sync::oneshot::Sender<()>, stop: CancellationToken) -> Seen {
    let client = http_client();
    let request = |method, path| client.request(method, format!("{url}{path}")).header("X-Nomad-Token", &token);
    let append =
        |body: String| request(Method::POST, "/v1/events?source=bystander").body(body).timeout(PATIENCE).send();
    append(large_event("first", EVENT_BYTES)).await.unwrap().error_for_status().unwrap();
    let mut tail = Lines::of(request(Method::GET, "/v1/event/stream?source=bystander&after=now")).await;
    opened.send(()).unwrap();

    let started = Instant::now();
    let due = |number: u32| started + INTERVAL * number;
    let (counted, count) = tokio::sync::watch::channel(None);
    let writing = async {
        let ticks = stream::iter(0..).then(async |number| {
            sleep_until(due(number)).await;
            number
        });
        let appends = ticks.take_until(stop.cancelled()).map(async |number| {
            let answer = append(large_event(number, EVENT_BYTES)).await;
            answer.is_ok_and(|answer| answer.status() == 200).then(|| due(number).elapsed())
        });
        let answers: Vec<_> = appends.buffer_unordered(1000).collect().await;
        counted.send_replace(Some(answers.iter().flatten().count()));
        answers
    };
    let tailing = async {
        let mut count = count;
        let mut arrivals = Vec::new();
        loop {
            let arrived = arrivals.len();
            let line = tokio::select! {
                _ = count.wait_for(|count| count.is_some_and(|count| arrived >= count)) => return arrivals,
                line = timeout(PATIENCE, tail.line()) => line,
            };
            let Ok(Ok(Some(line))) = line else { return arrivals };
            arrivals.extend(keys(&frames(&line)).into_iter().map(|key| due(key.parse().unwrap()).elapsed()));
            if stop.is_cancelled() && line == "{}" {
                return arrivals;
            }
        }
    };
    let (answers, arrivals) = tokio::join!(writing, tailing);
    Seen { sent: answers.len(), appends: answers.into_iter().flatten().collect(), arrivals }
}
