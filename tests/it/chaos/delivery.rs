//! A consumer and a Sink of one topic. Both get each match at least once and skip none.
//!
//! A consumer never gets again what it has acknowledged. A Sink's receiver may, and even out of turn, from a leader
//! that thaws, so the promise to it is that a frame always comes under the same id.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use annals::Batch;
use fastrand::Rng;
use reqwest::Method;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::clients::{LAST, TOPICS};
use super::context::{Call, Context};
use super::history::{Delivery, Finding, Violation};
use crate::support::{Receiver, Server};

pub const CONSUMER: &str = "consumer's pages";
pub const SINK: &str = "Sink's deliveries";
const TOPIC: &str = TOPICS[0];
const READER_RULES: &str = r#"topic "Odd" { policy = "read" }
                              consumer "audit" { policy = "write" }"#;

/// What a fetch or a webhook brought, which is never nothing.
#[derive(Clone)]
pub struct Parcel {
    pub frames: Vec<Delivery>,
    /// A webhook's id.
    pub id: String,
    /// Whether the server has confirmed the acknowledgement, or the receiver has answered 2xx.
    pub is_taken: bool,
}

#[derive(Clone)]
pub struct Record {
    pub pages: Vec<Parcel>,
    pub webhooks: Vec<Parcel>,
}

/// Each task ends with the last event.
pub async fn start(server: &Server, context: &Arc<Context>, random: &mut Rng) -> [JoinHandle<Vec<Parcel>>; 2] {
    server.put(&format!("/v1/consumers/audit?topic={TOPIC}")).await.ok();
    let token = server.token_with(READER_RULES).await;
    let receiver = Receiver::start().await;
    server.apply(&receiver.sink("hook", json!({"query": format!("topic={TOPIC}"), "timeout": "3s"}))).await.ok();
    [
        tokio::spawn(consume(context.clone(), token, random.fork())),
        tokio::spawn(receive(context.clone(), receiver, random.fork())),
    ]
}

/// Now and then it fetches again without acknowledging, as after a crash.
async fn consume(context: Arc<Context>, token: String, mut random: Rng) -> Vec<Parcel> {
    let fetch = "consumers/audit/fetch?reader=one&wait=1s&limit=300";
    let mut pages = Vec::new();
    loop {
        let Some(page) = context.ask_for_text(&Call::new(&token, Method::POST, fetch), &mut random).await else {
            continue;
        };
        let Page { batches, next } = serde_json::from_str(&page.unwrap()).unwrap();
        if batches.is_empty() {
            continue;
        }
        let path = format!("consumers/audit/ack?reader=one&position={next}");
        let acknowledge = Call { refusals: &[409], ..Call::new(&token, Method::POST, &path) };
        let is_taken = random.u8(..8) > 0 && matches!(context.ask(&acknowledge, &mut random).await, Some(Ok(_)));
        pages.push(Parcel::of(&batches, "", is_taken));
        if has_last(&batches) {
            return pages;
        } else if is_taken {
            context.advance(CONSUMER);
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..200))).await;
    }
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    batches: Vec<Batch>,
    next: u64,
}

/// Now and then it refuses a delivery.
async fn receive(context: Arc<Context>, mut receiver: Receiver, mut random: Rng) -> Vec<Parcel> {
    let mut webhooks = Vec::new();
    loop {
        // The receiver's own wait would fail the test, although a run of faults may last longer.
        let Ok(request) = timeout(Duration::from_secs(10), receiver.next()).await else { continue };
        let batches: Vec<Batch> = serde_json::from_slice(&request.body).unwrap();
        let is_taken = random.u8(..16) > 0;
        webhooks.push(Parcel::of(&batches, request.header("webhook-id"), is_taken));
        // While the receiver thinks, a fault can come between a delivery and its cursor.
        tokio::time::sleep(Duration::from_millis(random.u64(..100))).await;
        request.answer(if is_taken { 204 } else { 500 }, &[]);
        if is_taken && has_last(&batches) {
            return webhooks;
        } else if is_taken {
            context.advance(SINK);
        }
    }
}

fn has_last(batches: &[Batch]) -> bool {
    batches.iter().any(|batch| batch.events[0].key == LAST)
}

impl Parcel {
    fn of(batches: &[Batch], id: &str, is_taken: bool) -> Self {
        Self {
            frames: batches.iter().filter_map(|batch| Delivery::of(batch, None)).collect(),
            id: id.to_owned(),
            is_taken,
        }
    }

    /// Which of the log's matches it holds, if it is an unbroken run of them.
    fn place(&self, matches: &[Delivery]) -> Option<Range<usize>> {
        let first = self.frames.first()?.position;
        let start = matches.partition_point(|it| it.position < first);
        matches[start..].starts_with(&self.frames).then_some(start..start + self.frames.len())
    }

    fn finding(&self, violation: Violation) -> Finding {
        let [first, last] = [self.frames.first(), self.frames.last()].map(|frame| frame.map(|it| it.position));
        (violation, format!("{} from {first:?} to {last:?}", self.id))
    }
}

impl Record {
    pub fn violations(&self, log: &[Batch]) -> Vec<Finding> {
        let matches = Vec::from_iter(log.iter().filter_map(|batch| Delivery::of(batch, Some(TOPIC))));
        [self.of_consumer(&matches), self.of_sink(&matches)].concat()
    }

    fn of_consumer(&self, matches: &[Delivery]) -> Vec<Finding> {
        let mut findings = Vec::new();
        // An acknowledgement whose answer was lost may count, so a page starts anywhere between these two.
        let mut acknowledged = 0;
        let mut given = 0;
        for page in &self.pages {
            let Some(place) = page.place(matches) else {
                findings.push(page.finding(Violation::PageDiffers));
                continue;
            };
            findings.extend((place.start > given).then(|| page.finding(Violation::ConsumerSkipped)));
            findings.extend((place.start < acknowledged).then(|| page.finding(Violation::AcknowledgementLost)));
            given = given.max(place.end);
            if page.is_taken {
                acknowledged = acknowledged.max(place.end);
            }
        }
        findings.extend(matches.get(given).map(|it| (Violation::ConsumerSkipped, format!("from {}", it.position))));
        findings
    }

    fn of_sink(&self, matches: &[Delivery]) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut taken = 0;
        let mut id_of_match = HashMap::new();
        let mut place_of_id = HashMap::new();
        for webhook in &self.webhooks {
            let Some(place) = webhook.place(matches) else {
                findings.push(webhook.finding(Violation::WebhookDiffers));
                continue;
            };
            findings.extend((place.start > taken).then(|| webhook.finding(Violation::SinkSkipped)));
            let id = &webhook.id;
            let is_same = *place_of_id.entry(id).or_insert(place.clone()) == place
                && place.clone().all(|number| *id_of_match.entry(number).or_insert(id) == id);
            findings.extend((!is_same).then(|| webhook.finding(Violation::WebhookIdDiffers)));
            if webhook.is_taken {
                taken = taken.max(place.end);
            }
        }
        findings.extend(matches.get(taken).map(|it| (Violation::SinkSkipped, format!("from {}", it.position))));
        findings
    }
}
