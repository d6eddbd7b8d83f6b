//! A resource's versions as the log holds them.

use chrono::{DateTime, Utc};

use super::Resource;
use super::change::ChangeKind;
use super::id::ResourceId;
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::{Event, notices, source};
use crate::filter::query::Query;
use crate::json::payload::Payload;

/// One change of a resource.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Revision {
    /// What happened.
    pub change: ChangeKind,
    /// As the change left it, or as it was before its deletion.
    pub resource: Resource,
    /// Of the batch that holds the change.
    pub position: u64,
    /// When it was committed.
    pub time: DateTime<Utc>,
    /// The accessor of the token that made it, or empty.
    pub actor: String,
}

impl Revision {
    /// The batches that [`in_batch`](Self::in_batch) may find something in.
    pub(crate) fn query(id: &ResourceId) -> Query {
        let topic = format!("{}:{}", notices::RESOURCE, id.filter_key());
        Query::new().source(source::LOCAL).namespace(id.namespace()).topic(&topic)
    }

    /// A batch changes a resource at most once. Whoever may append can forge all but `System`.
    pub(crate) fn in_batch(batch: &Batch, id: &ResourceId) -> Result<Option<Self>> {
        let is_about_it = |event: &&Event| {
            event.topic == notices::RESOURCE
                && (event.namespace.as_str(), event.key.as_str()) == (id.namespace(), id.name())
                && event.keys().nth(1) == Some(id.kind())
        };
        let event = batch.events.iter().find(is_about_it).filter(|_| batch.system);
        let Some((event, change)) = event.and_then(|event| Some((event, ChangeKind::of(event)?))) else {
            return Ok(None);
        };
        let Batch { position, time, .. } = *batch;
        Ok(Some(Self { change, resource: event.payload.parse()?, position, time, actor: batch.actor.clone() }))
    }
}

impl Resource {
    pub(crate) fn to_event(&self, change: ChangeKind) -> Result<Event> {
        let id = self.id();
        let keys = [id.kind().to_owned(), id.filter_key()].into_iter().chain(self.uid().map(str::to_owned));
        let event = Event::new(notices::RESOURCE, change.as_str(), id.name()).with_namespace(id.namespace());
        Ok(event.with_filter_keys(keys).with_payload(Payload::new(self)?))
    }
}
