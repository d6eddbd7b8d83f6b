//! A Nomad that says what a test tells it to, for the faults that a real one will not produce on demand.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::in_time;

pub struct ScriptedNomad {
    pub url: String,
    script: Arc<Mutex<Script>>,
    subscriptions: mpsc::UnboundedReceiver<Subscription>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Script {
    /// By path: the index and the body. Any other route is 404.
    routes: HashMap<String, (u64, Value)>,
    /// The status and the whole body with which the stream is answered, in place of a subscription.
    refusal: Option<(StatusCode, &'static str)>,
}

/// An open stream. Dropping it ends the stream cleanly.
pub struct Subscription {
    pub index: u64,
    chunks: mpsc::UnboundedSender<String>,
}

impl ScriptedNomad {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let script = Arc::<Mutex<Script>>::default();
        let (opened, subscriptions) = mpsc::unbounded_channel();
        let shared = script.clone();
        let answer = move |uri: Uri| async move {
            let script = shared.lock().unwrap();
            match (script.routes.get(uri.path()), script.refusal) {
                (Some((index, body)), _) => list_or_item(&uri, *index, body),
                _ if uri.path() != "/v1/event/stream" => StatusCode::NOT_FOUND.into_response(),
                (None, Some(refusal)) => refusal.into_response(),
                (None, None) => subscribe(&uri, &opened),
            }
        };
        let task = tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(answer)).await.unwrap() });
        Self { url, script, subscriptions, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, route: &str, index: u64, body: Value) {
        self.script.lock().unwrap().routes.insert(format!("/v1/{route}"), (index, body));
    }

    /// From now on, answers each request for the stream with this status and body, or with `None` serves it again.
    pub fn refuse(&self, refusal: Option<(StatusCode, &'static str)>) {
        self.script.lock().unwrap().refusal = refusal;
    }

    pub async fn any_subscription(&mut self) -> Subscription {
        in_time("a subscription", self.subscriptions.recv()).await.unwrap()
    }

    /// The next subscription, which must ask for this index.
    pub async fn subscription(&mut self, index: u64) -> Subscription {
        let subscription = self.any_subscription().await;
        assert_eq!(subscription.index, index);
        subscription
    }
}

fn parameter(uri: &Uri, wanted: &str) -> Option<String> {
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    query.find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
}

/// Whoever asks for a list in pages gets the first one for ever, as Nomad does to some lists.
fn list_or_item(uri: &Uri, index: u64, body: &Value) -> Response {
    let header = ("x-nomad-index", index.to_string());
    let per_page = parameter(uri, "per_page").map(|count| count.parse().unwrap());
    match body.as_array().zip(per_page).filter(|(entries, count)| entries.len() > *count) {
        Some((entries, count)) => {
            ([header, ("x-nomad-nexttoken", "again".to_owned())], axum::Json(&entries[..count])).into_response()
        }
        None => ([header], axum::Json(body)).into_response(),
    }
}

fn subscribe(uri: &Uri, opened: &mpsc::UnboundedSender<Subscription>) -> Response {
    let index = parameter(uri, "index").unwrap().parse().unwrap();
    let (chunks, mut sent) = mpsc::unbounded_channel();
    let subscription = Subscription { index, chunks };
    subscription.send("{}\n");
    _ = opened.send(subscription);
    let chunks =
        futures_util::stream::poll_fn(move |context| sent.poll_recv(context).map(|it| it.map(Ok::<_, Infallible>)));
    Body::from_stream(chunks).into_response()
}

impl Subscription {
    pub fn send(&self, text: &str) -> &Self {
        _ = self.chunks.send(text.to_owned());
        self
    }

    /// Sends a frame that registers this job.
    pub fn job(&self, index: u64, id: &str) -> &Self {
        self.job_with(index, id, json!({"ID": id, "ModifyIndex": index}))
    }

    pub fn job_with(&self, index: u64, id: &str, job: Value) -> &Self {
        let event = json!({"Topic": "Job", "Type": "JobRegistered", "Key": id, "Namespace": "default", "Payload": {"Job": job}});
        self.frame(index, &[event])
    }

    pub fn frame(&self, index: u64, events: &[Value]) -> &Self {
        self.send(&format!("{}\n", json!({"Events": events, "Index": index})))
    }
}
