//! A delivery in the format `template`. Only the template's strings are rendered, and they are quoted afterwards. So
//! no event can change the shape of the body. In the format `raw`, the one rendered text is the body.
//!
//! If the events are too much for the limits of templates, the delivery has fewer of them. One that is too much
//! alone is rendered from a shortened payload. So a Sink stops only if its template fails whatever the payload.

use serde::Serialize;
use serde_json::Value;

use super::body::{Body, Extent, JSON};
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Batch;
use crate::event::limits::MIB;
use crate::event::text::shorten;
use crate::event::{Event, time};
use crate::history::family::Families;
use crate::json::payload::Payload;
use crate::json::{Json, Kind, Tokens, encoded};
use crate::template::Parameters;
use crate::work::Abandoned;

/// The memory that the events of one rendering may take as trees. That is about 3 MiB of Nomad's.
const MAX_TREE_BYTES: usize = 64 * MIB;
/// What the two trees that a payload becomes take for an object, and for any other key or value beside its text.
const OBJECT_BYTES: usize = 1200;
const VALUE_BYTES: usize = 80;

/// What a shortened payload keeps of each string, list and object, and of its depth.
const SHORT_CHARACTERS: usize = 1000;
const SHORT_ELEMENTS: usize = 10;
const SHORT_MEMBERS: usize = 200;
const SHORT_DEPTH: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TemplateParameters<'a> {
    sink: &'a str,
    events: Vec<TemplateEvent<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct TemplateEvent<'a> {
    position: u64,
    source: &'a str,
    index: u64,
    time: String,
    actor: &'a str,
    topic: &'a str,
    r#type: &'a str,
    key: &'a str,
    namespace: &'a str,
    filter_keys: &'a [String],
    payload: Value,
    summary: String,
}

/// An event, and the payload that the template is to see of it.
type Item<'a> = (&'a Batch, &'a Event, &'a Payload);

pub struct SinkTemplate<'a> {
    pub families: &'a Families,
    pub sink: &'a str,
    pub template: &'a Value,
    /// Present if the body is raw.
    pub content_type: Option<&'a str>,
    pub abandoned: &'a Abandoned,
}

impl SinkTemplate<'_> {
    /// Renders as many of the batches as fit, or else a part of the first. If the `last` delivery left some of the
    /// first batch, it goes on from there. The parts of a batch are the same each time, and so are their ids.
    pub fn render(&self, batches: &[Batch], last: Option<Extent>) -> (Extent, Result<Body>) {
        let total = batches[0].events.len();
        let (start, offered) = match last {
            Some(Extent::Events { start, end, .. }) if end < total => (end, (2 * (end - start)).min(total - end)),
            _ => {
                let (count, body) = fitting(batches.len(), |count| self.body(batches[..count].iter().flat_map(items)));
                if !is_too_large(&body) {
                    return (Extent::Batches(count), body);
                }
                if total == 1 {
                    return (Extent::Batches(1), body.or_else(|error| self.shortened(&batches[0], 0).ok_or(error)));
                }
                (0, total / 2)
            }
        };
        let (count, mut body) = fitting(offered, |count| self.body(items(&batches[0]).skip(start).take(count)));
        if is_too_large(&body) {
            body = body.or_else(|error| self.shortened(&batches[0], start).ok_or(error));
        }
        (Extent::Events { start, end: start + count, total }, body)
    }

    /// Renders one event with a shortened payload, or else with none.
    fn shortened(&self, batch: &Batch, number: usize) -> Option<Body> {
        let event = &batch.events[number];
        let short = Payload::from_stored(shortened(event.payload.json(), SHORT_DEPTH)).unwrap_or_default();
        let rendered = [short, Payload::default()].iter().find_map(|it| self.value([(batch, event, it)]).ok())?;
        Some(Body { is_shortened: true, ..self.encode(rendered).ok()? })
    }

    fn body<'a>(&self, items: impl IntoIterator<Item = Item<'a>, IntoIter: Clone>) -> Result<Body> {
        self.encode(self.value(items)?)
    }

    fn encode(&self, rendered: Value) -> Result<Body> {
        match (self.content_type, rendered) {
            (Some(content_type), Value::String(text)) => Ok(Body::new(content_type.to_owned(), text.into_bytes())),
            (_, rendered) => Body::json(JSON, &rendered),
        }
    }

    fn value<'a>(&self, items: impl IntoIterator<Item = Item<'a>, IntoIter: Clone>) -> Result<Value> {
        let items = items.into_iter();
        check_size(items.clone())?;
        let events = items.map(|(batch, event, payload)| {
            let cleaned = || serde_json::from_str(&payload.cleaned_for_jsonb()?).ok();
            TemplateEvent {
                position: batch.position,
                source: &batch.source,
                index: batch.index,
                time: time::format(batch.time),
                actor: &batch.actor,
                topic: &event.topic,
                r#type: &event.kind,
                key: &event.key,
                namespace: &event.namespace,
                filter_keys: event.filter_keys.as_deref().unwrap_or_default(),
                payload: payload.parse().ok().or_else(cleaned).unwrap_or_default(),
                summary: self.families.words(event).to_string(),
            }
        });
        let parameters = Parameters::new(&TemplateParameters { sink: self.sink, events: events.collect() })?;
        parameters.render_until(self.template, self.abandoned).map_err(|error| error.about("spec.template"))
    }
}

fn items(batch: &Batch) -> impl Iterator<Item = Item<'_>> + Clone {
    batch.events.iter().map(move |event| (batch, event, &event.payload))
}

/// Halves `count` until `render` takes that many, or it is 1.
fn fitting(mut count: usize, render: impl Fn(usize) -> Result<Body>) -> (usize, Result<Body>) {
    loop {
        let body = render(count);
        if count <= 1 || !is_too_large(&body) {
            return (count, body);
        }
        count /= 2;
    }
}

fn is_too_large(body: &Result<Body>) -> bool {
    body.as_ref().is_err_and(|error| error.kind() == ErrorKind::TooLarge)
}

/// Refuses before any tree is made: that of `[{"a":0},…]` takes over a hundred times its text.
fn check_size<'a>(items: impl Iterator<Item = Item<'a>>) -> Result<()> {
    let sizes = items.flat_map(|(_, event, payload)| {
        let own = 2 * OBJECT_BYTES + event.keys().map(|key| VALUE_BYTES + key.len()).sum::<usize>();
        std::iter::once(own).chain(Tokens::new(payload.as_str()).map(|token| match token {
            "{" => OBJECT_BYTES,
            "}" | "]" | "," | ":" => 0,
            _ => VALUE_BYTES + 2 * token.len(),
        }))
    });
    let mut total = 0;
    for size in sizes {
        total += size;
        if total > MAX_TREE_BYTES {
            let limit = MAX_TREE_BYTES / MIB;
            return Err(Error::too_large(format!("the events take over {limit} MiB as a template's parameters")));
        }
    }
    Ok(())
}

/// Returns JSON with the start of each string, list and object. What is deeper than `depth` becomes null.
fn shortened(value: Json<'_>, depth: usize) -> String {
    match value.kind() {
        Kind::String => Value::from(shorten(&value.as_str().unwrap_or_default(), SHORT_CHARACTERS)).to_string(),
        Kind::Array | Kind::Object if depth == 0 => Json::NULL.text().to_owned(),
        Kind::Array => {
            let elements: Vec<_> = value.elements().take(SHORT_ELEMENTS).map(|it| shortened(it, depth - 1)).collect();
            format!("[{}]", elements.join(","))
        }
        Kind::Object => {
            let members = value.members().take(SHORT_MEMBERS);
            let members: Vec<_> = members.map(|(name, it)| (name, shortened(it, depth - 1))).collect();
            encoded::object_text(members.iter().map(|(name, text)| (name, text.as_str())))
        }
        Kind::Null | Kind::Bool | Kind::Number => value.text().to_owned(),
    }
}
