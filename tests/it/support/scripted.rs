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
    /// By path: the index and the body. Any other route is 404.
    routes: Arc<Mutex<HashMap<String, (u64, Value)>>>,
    subscriptions: mpsc::UnboundedReceiver<Subscription>,
    _task: AbortOnDropHandle<()>,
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
        let (routes, (opened, subscriptions)) = (Arc::<Mutex<HashMap<_, _>>>::default(), mpsc::unbounded_channel());
        let shared = routes.clone();
        let answer = move |uri: Uri| async move {
            match shared.lock().unwrap().get(uri.path()).cloned() {
                Some((index, body)) => {
                    ([("x-nomad-index", format!("{index}"))], axum::Json::<Value>(body)).into_response()
                }
                None if uri.path() == "/v1/event/stream" => subscribe(&uri, &opened),
                None => StatusCode::NOT_FOUND.into_response(),
            }
        };
        let task = tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(answer)).await.unwrap() });
        Self { url, routes, subscriptions, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, route: &str, index: u64, body: Value) {
        self.routes.lock().unwrap().insert(format!("/v1/{route}"), (index, body));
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

fn subscribe(uri: &Uri, opened: &mpsc::UnboundedSender<Subscription>) -> Response {
    let mut query = url::form_urlencoded::parse(uri.query().unwrap().as_bytes());
    let index = query.find(|(name, _)| name == "index").unwrap().1.parse().unwrap();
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
        self.send(&format!("{}\n", json!({"Events": [event], "Index": index})))
    }
}
