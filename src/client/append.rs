//! Sends appends, also ahead of their turn.

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{ANSWER_TIMEOUT, Client};
use crate::api::answers::{IDEMPOTENCY_HEADER, REPLAYED_HEADER, Receipt};
use crate::api::audit::AuditReceipt;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::event::frame::Append;
use crate::json::encoded;
use crate::json::payload::Payload;

/// An append that is sent but for its last byte. The server parses it meanwhile, and stores nothing
/// of it unless it is released: so the next of a series can be under way, and yet wait its turn.
pub struct Held {
    release: oneshot::Sender<()>,
    answer: Answer,
}

pub struct Answer(AbortOnDropHandle<Result<Receipt>>);

impl Held {
    pub fn release(self) -> Answer {
        _ = self.release.send(());
        self.answer
    }
}

impl Answer {
    pub async fn receipt(self) -> Result<Receipt> {
        self.0.await.map_err(|error| Error::internal(format!("sending an append: {error}")))?
    }
}

impl Client {
    pub(crate) fn hold(&self, append: &Append) -> Result<Held> {
        let (mut last, (release, released)) = (Bytes::from(lines(append)?), oneshot::channel());
        let request = self.append_request(append).header(CONTENT_LENGTH, last.len());
        let first = last.split_to(last.len().saturating_sub(1));
        let body = stream::iter([Ok(first)]).chain(released.map(|released| released.map(|()| last)).into_stream());
        let (client, request) = (self.clone(), request.body(Body::wrap_stream(body)));
        let answer = tokio::spawn(async move { client.send_append(request).await });
        Ok(Held { release, answer: Answer(AbortOnDropHandle::new(answer)) })
    }

    /// Sends events of the audit log of the source `audited`. It is safe to repeat.
    pub(crate) async fn send_audit_events(&self, audited: &str, events: &[Payload]) -> Result<AuditReceipt> {
        let items = encoded::array(events.iter().map(|event| event.as_str().as_bytes()));
        let request = self.request(Method::POST, &format!("sources/{audited}/audit"));
        self.ask(request.header(CONTENT_TYPE, "application/json").body(encoded::object([("items", items)]))).await
    }

    pub(super) fn append_request(&self, append: &Append) -> RequestBuilder {
        let request = (self.request(Method::POST, "events").header(CONTENT_TYPE, "application/x-ndjson"))
            .query(&[("source", &append.source)])
            .query(&[("epoch", append.epoch)])
            .query(&[("cas", append.cas)])
            .query(&[("fill_namespaces", append.fill_namespaces.then_some(true))])
            .query(&[("redact", append.redact.then_some(true))]);
        append.idempotency_key.iter().fold(request, |request, key| request.header(IDEMPOTENCY_HEADER, key))
    }

    pub(super) async fn send_append(&self, request: RequestBuilder) -> Result<Receipt> {
        let response = self.send(request.timeout(ANSWER_TIMEOUT)).await?;
        let replayed = response.headers().contains_key(REPLAYED_HEADER);
        Ok(Receipt { replayed, ..self.json(response).await? })
    }
}

pub(super) fn lines(append: &Append) -> Result<Vec<u8>> {
    let mut body = Vec::with_capacity(append.frames.iter().flat_map(|frame| &frame.events).map(Event::size).sum());
    for frame in &append.frames {
        serde_json::to_writer(&mut body, frame).map_err(|error| Error::invalid(error.to_string()))?;
        body.push(b'\n');
    }
    Ok(body)
}
