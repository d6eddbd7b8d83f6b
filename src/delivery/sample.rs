//! `annals sink test`: sends one event to a Sink's receiver, and leaves its cursor alone.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use tokio_util::sync::CancellationToken;

use super::endpoint::{Refusal, Rejection};
use super::formats::body_of_notices;
use super::outgoing::Outgoing;
use super::spec::Format;
use super::target::Target;
use super::{Delivery, backlog, body};
use crate::api::alert::{Labels, Notice, State};
use crate::api::delivery::SinkTrial;
use crate::api::resource::id::{DEFAULT_NAMESPACE, ResourceId};
use crate::error::{Error, Result};
use crate::event::batch::Batch;
use crate::event::hash::Hash;
use crate::event::{Event, source, time};
use crate::json::payload::Payload;
use crate::log::read::page::Paging;
use crate::log::read::scan::Order;
use crate::log::read::subscription::Line;

const SUMMARY: &str = "a sample from annals sink test";
/// Long enough for an Alertmanager to notify somebody, with its default `group_wait`.
const ALERT_TIME: TimeDelta = TimeDelta::minutes(1);

/// A batch that is in no log.
pub fn batch(source: &str, events: Vec<Event>) -> Batch {
    let (now, hash) = (time::now(), Hash::default());
    Batch {
        index: 0,
        events,
        position: 0,
        source: source.to_owned(),
        epoch: 1,
        time: now,
        recorded_at: now,
        system: true,
        actor: String::new(),
        prev_hash: hash,
        hash,
        partial: false,
    }
}

impl Delivery {
    pub async fn send_sample(&self, id: &ResourceId) -> Result<SinkTrial> {
        let target = Target::of(&self.resources.require(id).await?, 0);
        let target = Arc::new(target.ok_or_else(|| Error::invalid(format!("{id} is no Sink that annals can read")))?);
        let endpoint = self.endpoint_of(&target).await?;
        let (position, body) = if target.spec.format() == Format::Alertmanager {
            (None, body_of_notices(&[alert()])?)
        } else {
            let line = self.sample(&target).await?;
            let log_id = self.log.bounds().await?.log_id;
            (
                Some(line.position).filter(|position| *position > 0),
                Outgoing::make(self, &target, log_id, &[line], None).await?.body?,
            )
        };
        let (error, reason) = match endpoint.send(&format!("msg_test_{}", uuid::Uuid::new_v4().simple()), body).await {
            Ok(None) => (None, None),
            Ok(Some(Rejection { what, reason })) => (Some(what), reason),
            Err(Refusal { error, reason, .. }) => (Some(error.to_string()), reason),
        };
        Ok(SinkTrial { position, error, reason })
    }

    /// The newest match, since a template may need its fields, or else an event that is made up.
    async fn sample(&self, target: &Target) -> Result<Line> {
        let selection = backlog::select(&self.log, &target.spec, |query| query).await?;
        let topic = selection.filter.topics.iter().find_map(|it| it.topic.clone());
        let paging = Paging { limit: 1, order: Order::Descending, before: None, wait: Duration::ZERO };
        let batch = match self.log.page(selection, &paging, &CancellationToken::new()).await?.lines.first() {
            Some(line) => {
                let batch = body::batch(&line.text)?;
                if batch.events.len() > 1 { batch.part(&[0]) } else { batch }
            }
            None => {
                let event = Event::new(topic.as_deref().unwrap_or("Test"), "Test", target.id.name());
                batch(source::ANNALS, vec![event.with_payload(Payload::text(SUMMARY))])
            }
        };
        Ok(Line { position: batch.position, text: batch.to_line() })
    }
}

/// It ends by itself. A real one that was sent again could wake somebody for what is over.
fn alert() -> Notice {
    let now = time::now();
    Notice {
        namespace: DEFAULT_NAMESPACE.to_owned(),
        name: "annals-sink-test".to_owned(),
        state: State::Resolved,
        group: Labels::new(),
        labels: Labels::new(),
        summary: SUMMARY.to_owned(),
        since: now,
        time: now + ALERT_TIME,
        repeat: false,
        details: None,
    }
}
