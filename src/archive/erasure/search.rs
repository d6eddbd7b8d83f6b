//! Finds the events that an erasure means, wherever their payloads still are.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::task::block_in_place;
use tokio::time::Instant;

use crate::api::erasure::{ErasableEvent, ErasureStep};
use crate::archive::meter::Meter;
use crate::archive::reader::blame;
use crate::archive::retention::Retention;
use crate::archive::segment::Reader;
use crate::error::{Error, Result};
use crate::event::batch::Batch;
use crate::event::erasure::Place;
use crate::event::{Event, limits, notices, source};
use crate::filter::Filter;
use crate::filter::query::Query;
use crate::log::read::meta::Bounds;
use crate::log::segment::Segment;
use crate::work::Steps;

/// A search ends with the read that crosses either.
const MAX_MATCHES: usize = 50_000;
const MAX_TIME: Duration = Duration::from_secs(10);
const LISTED_EVENTS: usize = 100;

pub struct Search<'a> {
    retention: &'a Retention,
    filter: Filter,
    /// The last position that can match.
    end: u64,
    started: Instant,
    places: BTreeSet<Place>,
    listed: Vec<ErasableEvent>,
    protected: BTreeSet<Place>,
    /// Those of the places that tell of a change of annals's own state, each with its key.
    changes: Vec<(Place, String)>,
}

impl<'a> Search<'a> {
    pub async fn run(retention: &'a Retention, query: Query, next: u64) -> Result<(Vec<Place>, ErasureStep)> {
        // Without a start of its own, it also covers what no replay reaches.
        let has_start = query.after.is_some() || query.index.is_some();
        let selection = retention.log.select(query.or_everything(), None).await?;
        let mut after = next.max(if has_start { selection.start.position } else { 0 });
        let (filter, end) = (selection.filter, selection.end.unwrap_or(selection.head));
        let (places, listed, protected, changes) = Default::default();
        let mut search = Self { retention, filter, end, started: Instant::now(), places, listed, protected, changes };
        while after < end && !search.is_full() {
            after = search.step(after).await?;
        }

        let Self { mut places, mut listed, mut protected, changes, .. } = search;
        let current = retention.log.current_objects(&Vec::from_iter(changes.iter().map(|(place, _)| place.0))).await?;
        protected.extend(
            changes.into_iter().filter(|(place, key)| current.contains(&(place.0, key.clone()))).map(|it| it.0),
        );
        places.retain(|place| !protected.contains(place));
        listed.retain(|event| places.contains(&(event.position, event.ord)));
        listed.sort_by_key(|event| (event.position, event.ord));
        let (matches, protected, next) = (places.len() as u64, protected.len() as u64, (after < end).then_some(after));
        Ok((Vec::from_iter(places), ErasureStep { matches, events: listed, protected, id: None, next }))
    }

    fn is_full(&self) -> bool {
        self.places.len() >= MAX_MATCHES || self.started.elapsed() >= MAX_TIME
    }

    /// Searches what follows a position, in the one place that has all which is left of it. Returns how far it has come.
    async fn step(&mut self, after: u64) -> Result<u64> {
        let Retention { log, views, .. } = self.retention;
        let Bounds { floor, horizon, .. } = log.bounds().await?;
        let unpacked = views.packs_start().await?.min(horizon);
        let end = self.end;
        let mut visit = |batch: &Batch, ord| self.take(batch, ord, &batch.events[0], false);
        if after < unpacked {
            log.visit_kept((after, unpacked.min(end)), &mut visit).await
        } else if after < horizon {
            views.visit_packed((after, horizon.min(end)), &mut visit).await
        } else if after < floor {
            let lacking = || Error::internal(format!("the list of archived files lacks position {}", after + 1));
            let segment = log.segment_from(after + 1).await?.ok_or_else(lacking)?;
            self.read_file(&segment, after).await.map_err(|error| blame(&segment, &error))
        } else {
            self.read_rows(after).await
        }
    }

    async fn read_rows(&mut self, after: u64) -> Result<u64> {
        let log = &self.retention.log;
        // Only whole batches tell an event's place.
        let Filter { source, since, until, .. } = self.filter.clone();
        let whole = Filter { source, since, until, ..Filter::default() };
        let mut replay = log.replay_after(log.cursor_at(after).await?, whole).await?;
        replay.end_at(self.end);
        while replay.ended().is_none() && !self.is_full() {
            let batches = replay.next_batches().await?;
            self.take_all(&batches, after, false)?;
        }
        Ok(replay.cursor().position)
    }

    /// A file that is not as it is listed was rewritten by an erasure that a restore has undone. What it lacks is taken
    /// as found, so that an event accounts for it again.
    async fn read_file(&mut self, listed: &Segment, after: u64) -> Result<u64> {
        let location = self.retention.profiles.open(&listed.profile).await?;
        let bytes = location.entry(&listed.path).await?.bytes;
        if bytes == listed.bytes && !listed.groups.iter().any(|group| group.may_match(&self.filter)) {
            return Ok(listed.last().position);
        }
        let meter = Meter::default();
        let mut reader = Reader::open(&location, &listed.path, bytes, &meter).await?;
        let (is_rewritten, mut reached) = (reader.tail != listed.tail, listed.after);
        while self.places.len() < MAX_MATCHES
            && let Some((batches, _)) = reader.next(reached).await?
        {
            reached = batches.last().map_or(reached, Batch::cursor);
            self.take_all(&batches, after, is_rewritten)?;
        }
        if self.places.len() < MAX_MATCHES && reached != listed.last() {
            return Err(Error::internal("the file is damaged: it does not end as it is listed"));
        }
        Ok(reached.position.max(after))
    }

    fn take_all(&mut self, batches: &[Batch], after: u64, takes_erased: bool) -> Result<()> {
        let range = after + 1..=self.end;
        block_in_place(|| {
            for batch in batches.iter().filter(|batch| range.contains(&batch.position)) {
                (0..).zip(&batch.events).try_for_each(|(ord, event)| self.take(batch, ord, event, takes_erased))?;
            }
            Ok(())
        })
    }

    fn take(&mut self, batch: &Batch, ord: u32, event: &Event, takes_erased: bool) -> Result<()> {
        // A replay of a namespace also has the events that have none. Here that would take the whole cluster's.
        if self.filter.namespace.as_ref().is_some_and(|name| *name != event.namespace) {
            return Ok(());
        }
        let is_meant = match event.erased {
            Some(_) => takes_erased,
            None if event.payload.as_str() == "null" => false,
            None => (self.filter.passes(batch, event, &mut Steps::new(limits::filter_steps(event.size())))).map_err(
                |_| {
                    Error::invalid(format!(
                        "the filter takes too many steps on the batch at position {}",
                        batch.position
                    ))
                },
            )?,
        };
        let place = (batch.position, ord);
        if is_meant && is_needed(batch, event) {
            self.protected.insert(place);
        } else if is_meant && self.places.insert(place) {
            self.changes.extend((batch.system && batch.source == source::LOCAL).then(|| (place, event.key.clone())));
            self.listed.extend((self.listed.len() < LISTED_EVENTS).then(|| ErasableEvent {
                position: batch.position,
                ord,
                time: batch.time,
                source: batch.source.clone(),
                topic: event.topic.clone(),
                r#type: event.kind.clone(),
                namespace: event.namespace.clone(),
                key: event.key.clone(),
            }));
        }
        Ok(())
    }
}

/// The notices by which a log is verified, and by which an answer knows of its gaps.
fn is_needed(batch: &Batch, event: &Event) -> bool {
    let topic = event.topic.as_str();
    match batch.source.as_str() {
        source::ANNALS => ![notices::ACCESS, notices::ALERT].contains(&topic),
        _ => batch.system && [notices::SOURCE, notices::RECORDING].contains(&topic),
    }
}
