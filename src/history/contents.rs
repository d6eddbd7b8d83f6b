//! Fetches the objects that versions stand for, a page at a time.

use std::collections::VecDeque;

use sqlx::AssertSqlSafe;

use super::family::Families;
use super::versions;
use super::walk::LastVersion;
use crate::api::state::{Found, Name, Version};
use crate::error::Result;
use crate::event::limits;
use crate::filter::objects::ObjectFilter;
use crate::log::read::{event_of, timed};
use crate::postgres::Pool;
use crate::work::{Abandoned, Workers};

/// They take objects out of their events, which takes a scan of each.
pub static READERS: Workers = Workers::new(4);

/// Versions whose objects are yet to be fetched.
pub type Waiting = VecDeque<(Name, LastVersion)>;

/// Whether the markers in an object keep their seals.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Markers {
    #[default]
    Bare,
    Sealed,
}

/// The event of a version.
#[derive(sqlx::FromRow)]
struct EventRow {
    /// Its place among the versions that were asked for, from 1.
    number: i64,
    topic: String,
    r#type: String,
    payload: String,
}

/// Versions with their events. An event is missing only if a prune has just taken it.
pub struct Page(Vec<(Name, LastVersion, Option<EventRow>)>);

impl Page {
    /// Takes as many of the waiting versions as a page holds, and at most `most`. Postgres counts the bytes, so that it
    /// sends no more.
    pub async fn take(pool: &Pool, waiting: &mut Waiting, most: usize) -> Result<Self> {
        if waiting.is_empty() {
            return Ok(Self(Vec::new()));
        }
        let sql = format!(
            "SELECT number, topic, type, payload FROM (
                 SELECT number, e.topic, e.type, e.payload, sum(octet_length(e.payload)) OVER (ORDER BY number) AS total
                 FROM unnest($1::bigint[], $2::int[]) WITH ORDINALITY v (position, ord, number) JOIN {event}
             ) it WHERE total - octet_length(payload) < $3 ORDER BY number",
            event = event_of("v", "e")
        );
        let wanted = waiting.iter().take(most.min(limits::PAGE_OBJECTS));
        let (positions, ords): (Vec<_>, Vec<_>) = wanted.map(|(_, last)| (last.position, last.ord)).unzip();
        let asked = positions.len();
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(positions).bind(ords).bind(limits::PAGE_BYTES as i64);
        let events: Vec<EventRow> = timed(query.fetch_all(pool)).await?;
        let taken = events.last().map_or(asked, |last| last.number as usize);
        let mut events = events.into_iter().peekable();
        let versions = waiting.drain(..taken).zip(1_i64..);
        let with_event = |((name, last), number)| (name, last, events.next_if(|it| it.number == number));
        Ok(Self(versions.map(with_event).collect()))
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == limits::PAGE_OBJECTS
    }

    pub fn last_name(&self) -> Option<&Name> {
        self.0.last().map(|(name, ..)| name)
    }

    /// Takes the objects out of their events, and keeps those that pass the filter.
    pub async fn into_objects(
        self,
        families: &Families,
        filter: &ObjectFilter,
        markers: Markers,
    ) -> Result<Vec<Found>> {
        let (families, filter) = (families.clone(), filter.clone());
        READERS.run(move |abandoned| self.unwrap(&families, &filter, markers, abandoned)).await
    }

    fn unwrap(
        self,
        families: &Families,
        filter: &ObjectFilter,
        markers: Markers,
        abandoned: &Abandoned,
    ) -> Result<Vec<Found>> {
        let read = if markers == Markers::Sealed { versions::sealed_event } else { versions::stored_event };
        let mut objects = Vec::new();
        for (name, last, event) in self.0.into_iter().take_while(|_| !abandoned.is_set()) {
            let Some(EventRow { topic, r#type, payload, .. }) = event else { continue };
            let event = read(topic, r#type, payload)?;
            let object = families.named(&name.family).object(&event);
            // What was erased may have matched.
            if event.erased.is_some() || filter.matches(object) {
                let object = object.into();
                let version = Version { erased: event.erased.is_some(), ..last.into_version(name, event.kind) };
                objects.push(Found { version, object });
            }
        }
        Ok(objects)
    }
}

impl LastVersion {
    /// `kind` is the type of its event.
    pub(super) fn into_version(self, name: Name, kind: String) -> Version {
        let Self { position, index, time, deleted, .. } = self;
        Version {
            name,
            kind,
            position: position.cast_unsigned(),
            index: index.cast_unsigned(),
            time,
            deleted,
            erased: false,
        }
    }
}
