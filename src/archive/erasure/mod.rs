//! Erases payloads from every copy that annals controls.
//!
//! Any server can [`search`] for the events, and then commits their places: as an event, which accounts for them ever
//! after, and as an object, which lasts until the leader has done the [`work`]. So a crash leaves nothing half erased.

mod search;
mod work;

use self::search::Search;
use super::retention::Retention;
use crate::api::erasure::{ErasureStep, PendingErasures};
use crate::error::{Error, Result};
use crate::event::erasure::Erasure;
use crate::event::{Event, limits, notices};
use crate::filter::query::{ANY, Query};
use crate::json::payload::Payload;
use crate::log::Log;
use crate::log::mirror::Mirror;
use crate::log::objects::{self, Change, ObjectId, Operation};

/// Of the objects that are the unfinished erasures. The name of each is its id.
const KIND: &str = "Erasure";

pub struct Request<'a> {
    pub query: Query,
    /// The position after which to go on.
    pub next: u64,
    /// Without one, it is a dry run.
    pub reason: Option<String>,
    pub actor: &'a str,
}

impl Retention {
    /// Searches one stretch of the log, and unless it is a dry run, has the leader erase what matches there.
    pub async fn erase(&self, Request { query, next, reason, actor }: Request<'_>) -> Result<ErasureStep> {
        if query.to_parameters().iter().all(|(_, value)| matches!(value.as_str(), ANY | "*:*")) {
            return Err(Error::invalid("give a filter: without one, every payload would be erased"));
        }
        if let Some(reason) = &reason {
            let is_given = if reason.trim().is_empty() { Err(Error::invalid("must say why")) } else { Ok(()) };
            is_given.and(limits::check_name(reason)).map_err(|error| error.about("the reason"))?;
        }
        let described = describe(&query);
        let (events, step) = Search::run(self, query, next).await?;
        let Some(reason) = reason.filter(|_| !events.is_empty()) else { return Ok(step) };

        let id = uuid::Uuid::new_v4().to_string();
        let erasure = Erasure { reason, query: described, events };
        let event = Event::new(notices::ERASURE, notices::ERASED, &id).with_payload(Payload::new(&erasure)?);
        let put = Operation::Put { value: objects::to_value(&erasure.events), private: None };
        let change =
            Change { events: vec![event], operations: vec![(ObjectId::new(KIND, &id), put)], ..Change::by(actor) };
        self.log.commit_upkeep(change, None).await?;
        Ok(ErasureStep { id: Some(id), ..step })
    }

    pub async fn pending_erasures(&self) -> Result<PendingErasures> {
        let ids = Vec::from_iter(self.log.objects(&[KIND]).await?.into_keys().map(|id| id.name));
        let failing = self.log.failing_chores().await?.into_iter().find(|chore| chore.name == work::CHORE);
        Ok(PendingErasures { error: failing.and_then(|chore| chore.error).filter(|_| !ids.is_empty()), ids })
    }
}

pub(super) async fn is_pending(log: &Log) -> Result<bool> {
    Ok(!log.objects(&[KIND]).await?.is_empty())
}

/// Tells whether there is any unfinished erasure.
fn mirror() -> Mirror<()> {
    Mirror::new(KIND, |_, _| Some(()))
}

/// A search for a password must not put it back into the log.
fn describe(query: &Query) -> String {
    let pairs = query.to_parameters().into_iter().map(|(name, value)| match name {
        "filter" | "q" => format!("{name}=…"),
        _ => format!("{name}={value}"),
    });
    Vec::from_iter(pairs).join("&")
}
