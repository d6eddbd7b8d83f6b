//! Keeps reads and refusals as events of the topic `Access`.
//!
//! A request only notes itself in memory, and a chore appends what has gathered. A request that repeats one of the same
//! minute is counted, and the count is stored when the minute ends. So neither a flood nor a reader who polls for these
//! very events can make many of them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use serde::Serialize;
use tokio::time::Instant;

use crate::error::Result;
use crate::event::{Event, notices, time};
use crate::json::payload::Payload;
use crate::leader::chore::{Chore, periodic};
use crate::log::Log;
use crate::log::objects::Change;
use crate::mutex::lock;

/// Each append costs a round of every projection, and a kill loses what has gathered.
const FLUSH_PAUSE: Duration = Duration::from_millis(500);
/// How long repeats are counted.
const WINDOW: Duration = Duration::from_secs(60);
/// A window with so many different requests ends early.
const MAX_REMEMBERED: usize = 10_000;
/// The different refusals of one window that are stored. Further ones are counted, by so many addresses.
const MAX_REFUSALS: usize = 100;
/// While so many events wait for the database, further requests are counted by their token.
const MAX_WAITING: usize = 10_000;

/// The type of an event.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Read,
    Tail,
    Query,
    Reveal,
    Refusal,
}

/// All that is the same in a request's repeats.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Access {
    #[serde(skip)]
    pub kind: Kind,
    #[serde(flatten)]
    pub who: Who,
    pub address: String,
    pub agent: String,
    pub method: String,
    pub path: String,
    pub query: String,
    #[serde(rename = "SQL", skip_serializing_if = "String::is_empty")]
    pub sql: String,
    pub status: u16,
}

/// Both are empty without a valid token.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Who {
    pub accessor: String,
    pub name: String,
}

/// The payload of an event.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(flatten)]
    access: Access,
    /// The parameters that say where it started. Repeats may differ in them, and so a count has none.
    #[serde(skip_serializing_if = "String::is_empty")]
    start: String,
    #[serde(flatten)]
    tally: Tally,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Tally {
    count: u64,
    #[serde(serialize_with = "time::serialize")]
    first: DateTime<Utc>,
    #[serde(serialize_with = "time::serialize")]
    last: DateTime<Utc>,
}

pub struct AccessLog {
    log: Log,
    gathered: Mutex<Gathered>,
}

struct Gathered {
    waiting: Vec<Entry>,
    /// The requests of this window, each with those of its repeats that no event has.
    repeats: HashMap<Access, Option<Tally>>,
    refusals: usize,
    /// Those by which the refusals past the limit are counted.
    addresses: HashSet<String>,
    window_start: Instant,
}

impl AccessLog {
    pub fn new(log: Log) -> Self {
        let (waiting, repeats, refusals, addresses) = Default::default();
        let gathered = Gathered { waiting, repeats, refusals, addresses, window_start: Instant::now() };
        Self { log, gathered: Mutex::new(gathered) }
    }

    pub fn note(&self, access: Access, start: String) {
        lock(&self.gathered).note(access, start, time::now());
    }

    pub fn chore(self: Arc<Self>) -> Box<dyn Chore> {
        periodic("access-log", FLUSH_PAUSE, self, |it| it.flush(false).boxed())
    }

    /// Appends what has gathered, and at the end of a window or of the server also the counts.
    pub async fn flush(&self, is_last: bool) -> Result<()> {
        let entries = lock(&self.gathered).take(is_last);
        if entries.is_empty() {
            return Ok(());
        }
        let events = entries.iter().map(Entry::to_event).collect::<Result<_>>()?;
        let committed = self.log.commit_upkeep(Change { events, ..Change::by("") }, None).await;
        if committed.is_err() {
            lock(&self.gathered).waiting.splice(..0, entries);
        }
        committed.map(drop)
    }
}

impl Gathered {
    fn note(&mut self, mut access: Access, start: String, now: DateTime<Utc>) {
        let one = Tally { count: 1, first: now, last: now };
        if !self.repeats.contains_key(&access) {
            let is_refusal = access.kind == Kind::Refusal;
            self.refusals += usize::from(is_refusal);
            let refusals = if is_refusal { self.refusals } else { 0 };
            if refusals <= MAX_REFUSALS && self.waiting.len() < MAX_WAITING {
                self.repeats.insert(access.clone(), None);
                return self.waiting.push(Entry { access, start, tally: one });
            }
            let Access { address, agent, method, path, query, sql, .. } = &mut access;
            let keeps_address = is_refusal && (self.addresses.contains(address) || self.addresses.len() < MAX_REFUSALS);
            self.addresses.extend(keeps_address.then(|| address.clone()));
            let address = Some(address).filter(|_| !keeps_address);
            [agent, method, path, query, sql].into_iter().chain(address).for_each(String::clear);
        }
        let tally = self.repeats.entry(access).or_default();
        *tally = Some(tally.map_or(one, |tally| Tally { count: tally.count + 1, last: now, ..tally }));
    }

    fn take(&mut self, is_last: bool) -> Vec<Entry> {
        let is_over = self.window_start.elapsed() >= WINDOW || self.repeats.len() >= MAX_REMEMBERED;
        // While the database takes nothing, the counts go on, so that what waits does not grow.
        if is_last || is_over && self.waiting.len() < MAX_WAITING {
            let counted = self.repeats.drain().filter_map(|(access, tally)| Some((access, tally?)));
            self.waiting.extend(counted.map(|(access, tally)| Entry { access, start: String::new(), tally }));
            (self.refusals, self.addresses, self.window_start) = (0, HashSet::new(), Instant::now());
        }
        std::mem::take(&mut self.waiting)
    }
}

impl Entry {
    fn to_event(&self) -> Result<Event> {
        let kind = match self.access.kind {
            Kind::Read => "Read",
            Kind::Tail => "Tail",
            Kind::Query => "Query",
            Kind::Reveal => "Reveal",
            Kind::Refusal => "Refusal",
        };
        Ok(Event::new(notices::ACCESS, kind, &self.access.who.accessor).with_payload(Payload::new(self)?))
    }
}
