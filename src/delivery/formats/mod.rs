//! The formats that other programs have defined: how each writes events, and what its receivers' answers mean.

mod alertmanager;
mod cloud_events;
mod elasticsearch;
mod loki;
mod otlp;

use reqwest::StatusCode;
use serde::Serialize;
use uuid::Uuid;

pub use self::alertmanager::{REFRESH_INTERVAL, body_of_notices};
use super::body::{self, Body, Extent, JSON};
use super::spec::Format;
use crate::error::Result;
use crate::event::Event;
use crate::event::batch::Batch;
use crate::event::hash::Hash;
use crate::event::limits::DELIVERY_BYTES;
use crate::history::family::Families;
use crate::json::encoded;
use crate::log::read::subscription::Line;

/// The most events in one delivery, in the formats that can take a batch in parts.
const MAX_EVENTS: usize = 1000;

/// What a format needs beside the events.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub log_id: Uuid,
    pub families: &'a Families,
}

#[derive(Clone, Copy)]
struct Item<'a> {
    batch: &'a Batch,
    /// Its place among the events of the batch that have passed the filter.
    number: usize,
    event: &'a Event,
}

/// An event as one flat record, for the stores of logs.
#[derive(Serialize)]
struct Record<'a, P> {
    position: u64,
    source: &'a str,
    index: u64,
    actor: &'a str,
    topic: &'a str,
    r#type: &'a str,
    key: &'a str,
    namespace: &'a str,
    filter_keys: &'a [String],
    payload: P,
}

pub struct Answer {
    pub status: StatusCode,
    /// Its start.
    pub body: Vec<u8>,
}

/// What an answer means for the delivery. Each text is what the receiver has said.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Taken,
    /// It was refused, or so many of its events were, and sending it again would change nothing.
    Rejected(Option<usize>, String),
    Retry(String),
    /// The protocol allows no retry, but the fault lies with the Sink and not with these events. So they wait.
    Hold(String),
}

impl Format {
    /// Returns `None` if a delivery has whole batches only.
    fn max_events(self) -> Option<usize> {
        match self {
            Self::Cloudevent => Some(1),
            Self::Alertmanager | Self::Otlp | Self::Loki | Self::Elasticsearch => Some(MAX_EVENTS),
            Self::Frames | Self::Ndjson | Self::Cloudevents | Self::Template | Self::Raw => None,
        }
    }

    /// Writes as many of the lines as fit, or else a part of the first. If the `last` delivery left some of that, it
    /// goes on from there. It also returns the lines that it has had to parse.
    pub fn write(
        self,
        context: Context<'_>,
        lines: &[Line],
        last: Option<Extent>,
    ) -> Result<(Extent, Body, Vec<Batch>)> {
        let texts = lines.iter().map(|line| &*line.text);
        let body = match self {
            Self::Frames => Body::new(JSON, encoded::array(texts.map(<[u8]>::trim_ascii_end))),
            Self::Ndjson => Body::new(elasticsearch::NDJSON, Vec::from_iter(texts).concat()),
            _ => {
                let (mut batches, mut room) = (Vec::new(), self.max_events().unwrap_or(usize::MAX));
                for text in texts {
                    let batch = body::batch(text)?;
                    room = room.saturating_sub(batch.events.len());
                    batches.push(batch);
                    if room == 0 {
                        break;
                    }
                }
                return self.write_part(context, &batches, last).map(|(extent, body)| (extent, body, batches));
            }
        };
        Ok((Extent::Batches(lines.len()), body, Vec::new()))
    }

    /// The same, for lines that are parsed already.
    pub fn write_part(self, context: Context<'_>, parsed: &[Batch], last: Option<Extent>) -> Result<(Extent, Body)> {
        let extent = self.max_events().map_or(Extent::Batches(parsed.len()), |most| fitting(parsed, most, last));
        let items = match extent {
            Extent::Batches(count) => {
                Vec::from_iter(parsed[..count].iter().flat_map(|it| items(it, 0..it.events.len())))
            }
            Extent::Events { start, end, .. } => Vec::from_iter(items(&parsed[0], start..end)),
        };
        let body = match self {
            Self::Cloudevent => cloud_events::single(context, items[0]),
            Self::Alertmanager => alertmanager::body(&items),
            Self::Otlp => otlp::body(context, &items),
            Self::Loki => loki::body(context, &items),
            Self::Elasticsearch => elasticsearch::body(context, &items),
            _ => cloud_events::batch(context, &items),
        };
        Ok((extent, body?))
    }

    pub fn judge(self, answer: &Answer) -> Verdict {
        match (self, answer.status.as_u16()) {
            (Self::Otlp, _) => otlp::judge(answer),
            (Self::Elasticsearch, 200..300) => elasticsearch::judge(answer),
            (_, 200..300) => Verdict::Taken,
            // Both keep what is valid of such a request.
            (Self::Loki | Self::Alertmanager, 400) => Verdict::Rejected(None, answer.text()),
            (Self::Loki, 429 | 500..) => Verdict::Retry(answer.text()),
            (Self::Loki, _) | (Self::Cloudevent, 410 | 415) => Verdict::Hold(answer.text()),
            _ => Verdict::Retry(answer.text()),
        }
    }
}

fn items(batch: &Batch, numbers: std::ops::Range<usize>) -> impl Iterator<Item = Item<'_>> {
    numbers.map(move |number| Item { batch, number, event: &batch.events[number] })
}

/// The parts of a batch are the same each time, and so are their ids.
fn fitting(batches: &[Batch], max_events: usize, last: Option<Extent>) -> Extent {
    let (events, total) = (&batches[0].events, batches[0].events.len());
    let start = match last {
        Some(Extent::Events { end, .. }) if end < total => end,
        _ => 0,
    };
    let sizes = events[start..].iter().take(max_events).scan(0, |bytes, event| {
        *bytes += event.size();
        Some(*bytes)
    });
    let end = start + sizes.take_while(|bytes| *bytes <= DELIVERY_BYTES).count().max(1);
    if end - start < total {
        return Extent::Events { start, end, total };
    }
    let counts = batches.iter().scan(0, |count, batch| {
        *count += batch.events.len();
        Some(*count)
    });
    Extent::Batches(counts.take_while(|count| *count <= max_events).count())
}

impl<'a> Item<'a> {
    /// It is the same in each delivery of the event, so that a receiver can tell a repeat.
    fn id(self) -> Result<String> {
        // The number alone could be that of another event, for a Sink with another filter.
        let digest = Hash::of(&body::to_json(self.event)?);
        Ok(format!("{}-{}-{}", self.batch.position, self.number, hex::encode(&digest.as_bytes()[..4])))
    }

    /// As in `Job.JobRegistered`.
    fn name(self) -> String {
        [&*self.event.topic, &self.event.kind].join(if self.event.kind.is_empty() { "" } else { "." })
    }

    fn record<P>(self, payload: P) -> Record<'a, P> {
        let Self { batch: Batch { position, source, index, actor, .. }, event, .. } = self;
        let Event { topic, kind, key, namespace, filter_keys, .. } = event;
        let filter_keys = filter_keys.as_deref().unwrap_or_default();
        Record {
            position: *position,
            source,
            index: *index,
            actor,
            topic,
            r#type: kind,
            key,
            namespace,
            filter_keys,
            payload,
        }
    }
}

/// A time that does not fit is 0, which stands for one that is not known.
fn unix_nanos(time: chrono::DateTime<chrono::Utc>) -> u64 {
    time.timestamp_nanos_opt().and_then(|nanos| nanos.try_into().ok()).unwrap_or(0)
}

impl Answer {
    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}
