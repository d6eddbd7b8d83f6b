//! The other end of a webhook. It answers each request as the test tells it to.

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::in_time;

pub struct Receiver {
    pub url: String,
    requests: mpsc::UnboundedReceiver<Delivery>,
    _task: AbortOnDropHandle<()>,
}

/// A request that waits for its answer. Dropping it answers 204.
pub struct Delivery {
    pub headers: HeaderMap,
    pub body: Bytes,
    answer: oneshot::Sender<Response>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, (sender, requests)) =
            (format!("http://{}/hook", listener.local_addr().unwrap()), mpsc::unbounded_channel());
        let take = move |headers, body| async move {
            let (answer, answered) = oneshot::channel();
            _ = sender.send(Delivery { headers, body, answer });
            answered.await.unwrap_or_else(|_| StatusCode::NO_CONTENT.into_response())
        };
        let task = tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(take)).await.unwrap() });
        Self { url, requests, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn next(&mut self) -> Delivery {
        in_time("a delivery", self.requests.recv()).await.unwrap()
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    /// A Sink that sends here, with these fields of its spec.
    pub fn sink(&self, name: &str, mut spec: Value) -> String {
        spec["url"] = self.url.as_str().into();
        json!({"apiVersion": "annals/v1", "kind": "Sink", "metadata": {"name": name}, "spec": spec}).to_string()
    }
}

impl Delivery {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn frames(&self) -> Vec<Value> {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn reply(self, status: u16, body: impl Into<Bytes>) {
        _ = self.answer.send((StatusCode::from_u16(status).unwrap(), body.into()).into_response());
    }

    pub fn answer(self, status: u16, headers: &[(&'static str, &str)]) {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        _ = self.answer.send((StatusCode::from_u16(status).unwrap(), HeaderMap::from_iter(headers)).into_response());
    }
}
