//! How far the recording of each kind has come, which tells an object that was created from one that was only found.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};
use serde::Serialize;
use uuid::Uuid;

use super::Place;
use crate::error::Result;
use crate::event::Event;
use crate::event::notices::{self, Resumed};
use crate::history::observation::{Listing, ListingPhase};
use crate::views::Statement;

const STORE: &str = "
    INSERT INTO annals.projected_listings SELECT * FROM json_populate_recordset(NULL::annals.projected_listings, $1::json)
    ON CONFLICT (kind) DO UPDATE SET position = excluded.position, listing = excluded.listing";

/// What a recorder has said of one kind, or with an empty `kind` of its whole source.
pub struct Notice {
    pub kind: String,
    pub what: What,
}

#[derive(Clone, Copy, PartialEq)]
pub enum What {
    Started,
    Complete,
    /// With the time at which it was last heard.
    Resumed(DateTime<Utc>),
    Gap,
    /// The kind is no longer recorded, or the cluster was rebuilt.
    Ended,
}

#[derive(Default)]
pub struct Listings {
    known: HashMap<Uuid, Listing>,
    /// With the position that has changed them.
    changed: BTreeMap<Uuid, u64>,
}

#[derive(Serialize)]
struct Row<'a> {
    kind: Uuid,
    position: u64,
    listing: &'a Listing,
}

impl Notice {
    pub fn of(event: &Event) -> Option<Self> {
        let (kind, what) = match (event.topic.as_str(), event.kind.as_str()) {
            (notices::RECORDING, notices::RECORDING_STARTED) => (&*event.key, What::Started),
            (notices::RECORDING, notices::RECORDING_COMPLETE) => (&*event.key, What::Complete),
            (notices::RECORDING, notices::RECORDING_RESUMED) => {
                (&*event.key, What::Resumed(event.payload.parse::<Resumed>().ok()?.since))
            }
            (notices::RECORDING, notices::RECORDING_ENDED) => (&*event.key, What::Ended),
            (notices::SOURCE, notices::SOURCE_RESET) => ("", What::Ended),
            // The first filter key is the kind, and a second may add its group.
            (notices::SOURCE, notices::POSSIBLE_GAP) => {
                let topic = event.keys().nth(1)?;
                let has_group = |kind: &&str| kind.split_once('.').is_some_and(|(start, _)| start == topic);
                (event.keys().nth(2).filter(has_group).unwrap_or(topic), What::Gap)
            }
            _ => return None,
        };
        Some(Self { kind: kind.to_owned(), what })
    }
}

impl Listings {
    /// The rows that [`of`](Self::of) needs.
    pub(super) fn ids(place: &Place, kind: &str) -> [Uuid; 2] {
        [place.kind_id(""), place.kind_id(kind)]
    }

    pub fn recall(&mut self, id: Uuid, listing: Listing) {
        self.known.insert(id, listing);
    }

    /// A kind or a source that is new here has started with this event.
    pub(super) fn of(&mut self, place: &Place, kind: &str) -> &Listing {
        let ids @ [_, own] = Self::ids(place, kind);
        let mut source_started = place.time;
        for id in ids {
            let listing = self.known.entry(id).or_insert_with(|| {
                self.changed.insert(id, place.position);
                Listing { phase: ListingPhase::Unannounced, started: place.time, source_started, silence: None }
            });
            source_started = listing.source_started;
        }
        &self.known[&own]
    }

    /// Notes that an object of the kind has changed.
    pub(super) fn saw_change(&mut self, place: &Place, kind: &str) {
        if self.of(place, kind).phase == ListingPhase::Unannounced {
            self.update(place, kind, |listing| listing.phase = ListingPhase::Changing);
        }
    }

    pub(super) fn take_notice(&mut self, place: &Place, Notice { kind, what }: &Notice) {
        self.update(place, kind, |listing| match what {
            What::Started => (listing.phase, listing.started) = (ListingPhase::Listing, place.time),
            What::Complete => listing.phase = ListingPhase::Following,
            What::Resumed(since) => listing.silence = Some((*since, place.time)),
            What::Gap if listing.phase != ListingPhase::Listing => listing.phase = ListingPhase::Mending,
            What::Gap | What::Ended => {}
        });
    }

    fn update(&mut self, place: &Place, kind: &str, change: impl FnOnce(&mut Listing)) {
        let mut listing = self.of(place, kind).clone();
        change(&mut listing);
        self.known.insert(place.kind_id(kind), listing);
        self.changed.insert(place.kind_id(kind), place.position);
    }

    pub fn into_statement(self) -> Result<Statement> {
        let rows = self.changed.iter().map(|(id, at)| Row { kind: *id, position: *at, listing: &self.known[id] });
        Statement::new(STORE, rows)
    }
}
