//! The projection `changes`: what somebody did, what went wrong, and how each object was doing.
//!
//! A family makes an [`Observation`] of each event. One query then fetches what is known of those objects, and the
//! observations are laid over that in the order of the log:
//!
//! - [`ledger`] compares each intent with the last, which gives the changes.
//! - [`health`] does the same with reports, which gives the states and the problems.
//!
//! Who made a change, when, and whether it merely follows from another, can depend on events that come later. So these
//! are worked out again for each change that a new row may concern: by [`attribution`], [`order`] and `fold.sql`. They
//! depend only on which rows there are, and not on the order in which those came.

mod attribution;
mod forget;
mod health;
mod ledger;
mod listings;
mod order;
pub mod tags;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::health::Health;
use self::ledger::Ledger;
use self::listings::{Listings, Notice};
use super::family::Families;
use super::observation::{Listing, Observation, Ref, id};
use super::projection::is_imitation;
use crate::error::Result;
use crate::event::Event;
use crate::json::payload::Payload;
use crate::secrets::seal;
use crate::views::{Logged, Projection, Pruning, Statement, Table, key_part};

pub const NAME: &str = "changes";

const TABLES: [Table; 7] = [
    Table::new("changes"),
    hidden("intents"),
    hidden("requests"),
    hidden("tokens"),
    Table { accumulates: true, ..hidden("listings") },
    hidden("states"),
    hidden("problems"),
];

const NAME_TOKENS: &str = "
    INSERT INTO annals.projected_tokens SELECT * FROM json_populate_recordset(NULL::annals.projected_tokens, $1::json)
    ON CONFLICT (token) DO UPDATE SET position = excluded.position, name = excluded.name";

pub struct Changes(pub Families);

/// Where an event stands in the log.
#[derive(Clone, Serialize)]
struct Place {
    position: u64,
    ord: usize,
    source: String,
    epoch: u32,
    index: u64,
    r#type: String,
    #[serde(skip)]
    time: DateTime<Utc>,
    recorded_at: DateTime<Utc>,
}

enum Item {
    Notice(Notice),
    /// With the digest of its intent.
    Observation(Box<Observation>, Uuid),
}

/// What `recall.sql` is asked for.
#[derive(Serialize)]
#[serde(rename_all = "snake_case", tag = "table")]
enum Wanted {
    /// Its fields are needed unless it has all of these digests.
    Intents {
        id: Uuid,
        digests: BTreeSet<Uuid>,
    },
    States {
        id: Uuid,
    },
    Listings {
        id: Uuid,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Recalled {
    Intent(Uuid, ledger::Known),
    State(Uuid, health::Known),
    Listing(Uuid, Listing),
}

#[derive(Serialize)]
struct TokenRow {
    token: Uuid,
    position: u64,
    name: String,
}

const fn hidden(name: &'static str) -> Table {
    Table { view: None, ..Table::new(name) }
}

/// Turning seals on or off is no change of an object. Returns `None` if the event has none.
fn without_seals(event: &Event) -> Result<Option<Event>> {
    let Cow::Owned(bare) = seal::without_seals(event.payload.as_str()) else { return Ok(None) };
    Ok(Some(event.clone().with_payload(Payload::from_stored(bare)?)))
}

impl Projection for Changes {
    fn name(&self) -> &'static str {
        NAME
    }

    fn tables(&self) -> &'static [Table] {
        &TABLES
    }

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        let mut items = Vec::new();
        let mut requests = Vec::new();
        let mut tokens = BTreeMap::new();
        for at in events.iter().copied().filter(|at| !is_imitation(at)) {
            if let Some(notice) = Notice::of(at.event) {
                items.push((Place::of(at), Item::Notice(notice)));
            } else if !self.0.of(at.event).may_observe(at.event) {
                continue;
            } else if let Some(note) = at.unreadable() {
                statements.push(note);
            } else {
                let bare = without_seals(at.event)?;
                let mut observation =
                    self.0.of(at.event).observe(Logged { event: bare.as_ref().unwrap_or(at.event), ..at });
                requests.extend(observation.request.take().map(|request| attribution::RequestRow::new(at, request)));
                for (token, name) in std::mem::take(&mut observation.tokens) {
                    let token = token.id(&at.batch.source);
                    tokens.insert(token, TokenRow { token, position: at.batch.position, name: key_part(&name) });
                }
                if observation.intent.is_some() || !observation.reports.is_empty() {
                    let digest = observation.intent.as_ref().map(ledger::digest).unwrap_or_default();
                    items.push((Place::of(at), Item::Observation(Box::new(observation), digest)));
                }
            }
        }
        statements.push(Statement::read(include_str!("recall.sql"), wanted(&items), |known| lay_over(items, known))?);
        statements.extend(attribution::add_requests(&requests)?);
        statements.push(Statement::new(NAME_TOKENS, tokens.values())?);
        Ok(statements)
    }

    /// An object that history still has keeps its last intent and state, so that its next change can be compared.
    fn prune(&self, Pruning { floor, .. }: &Pruning) -> Vec<String> {
        let delete = |table, condition| {
            format!("DELETE FROM annals.projected_{table} it WHERE position <= {floor} AND ({condition})")
        };
        let is_needless = |table| {
            format!(
                "EXISTS (SELECT FROM annals.projected_{table} later WHERE later.object = it.object
                             AND later.position <= {floor} AND (later.position, later.ord) > (it.position, it.ord))"
            )
        };
        let is_forgotten = "NOT EXISTS (SELECT FROM annals.projected_versions v
            WHERE (v.source, v.topic, v.namespace, v.key) = (it.source, it.lineage::json #>> '{0,topic}',
                   it.lineage::json #>> '{0,namespace}', it.lineage::json #>> '{0,key}'))";
        let has_no_intent = "NOT EXISTS (SELECT FROM annals.projected_intents i WHERE i.object = it.object)";
        let conditions = [
            ("changes", "true".to_owned()),
            ("requests", "true".to_owned()),
            ("intents", is_needless("intents")),
            ("intents", "NOT present".to_owned()),
            ("intents", is_forgotten.to_owned()),
            ("states", is_needless("states")),
            ("states", has_no_intent.to_owned()),
            ("problems", "until IS NOT NULL".to_owned()),
            ("problems", has_no_intent.to_owned()),
            (
                "tokens",
                "NOT EXISTS (SELECT FROM annals.projected_intents i WHERE i.object = it.token)
                 AND NOT EXISTS (SELECT FROM annals.projected_changes c WHERE c.token = it.token)"
                    .to_owned(),
            ),
        ];
        conditions.into_iter().map(|(table, condition)| delete(table, condition)).collect()
    }

    fn forget(&self, floor: u64) -> Vec<String> {
        forget::statements(floor)
    }

    fn takes_erased(&self) -> bool {
        true
    }

    fn is_in_snapshots(&self) -> bool {
        true
    }
}

impl Place {
    fn of(Logged { batch, ord, event }: Logged<'_>) -> Self {
        Self {
            position: batch.position,
            ord,
            source: batch.source.clone(),
            epoch: batch.epoch,
            index: batch.index,
            r#type: event.kind.clone(),
            time: batch.time,
            recorded_at: batch.recorded_at,
        }
    }

    /// The id of a kind in this source and epoch. The empty kind is the source itself.
    fn kind_id(&self, kind: &str) -> Uuid {
        id(&[&self.source, &self.epoch.to_string(), kind])
    }
}

fn wanted(items: &[(Place, Item)]) -> Vec<Wanted> {
    let mut intents = BTreeMap::<Uuid, BTreeSet<Uuid>>::new();
    let mut states = BTreeSet::new();
    let mut listings = BTreeSet::new();
    for (place, item) in items {
        let (observation, digest) = match item {
            Item::Observation(observation, digest) => (observation, digest),
            Item::Notice(notice) => {
                listings.extend(Listings::ids(place, &notice.kind));
                continue;
            }
        };
        let id = |object: &Ref| object.id(&place.source);
        if let Some(intent) = &observation.intent {
            intents.entry(id(&intent.subject.object)).or_default().insert(*digest);
            listings.extend(Listings::ids(place, &intent.subject.object.kind()));
        }
        let subjects = observation.reports.iter().map(|report| &report.subject);
        states.extend(subjects.clone().map(|subject| id(&subject.object)));
        for subject in subjects.chain(observation.intent.iter().map(|intent| &intent.subject)) {
            for object in [&subject.object].into_iter().chain(&subject.owners) {
                intents.entry(id(object)).or_default();
            }
        }
    }
    (intents.into_iter().map(|(id, digests)| Wanted::Intents { id, digests }))
        .chain(states.into_iter().map(|id| Wanted::States { id }))
        .chain(listings.into_iter().map(|id| Wanted::Listings { id }))
        .collect()
}

fn lay_over(items: Vec<(Place, Item)>, recalled: Vec<Recalled>) -> Result<Vec<Statement>> {
    let mut ledger = Ledger::default();
    let mut health = Health::default();
    let mut listings = Listings::default();
    for row in recalled {
        match row {
            Recalled::Intent(id, known) => ledger.recall(id, known),
            Recalled::State(id, known) => health.recall(id, known),
            Recalled::Listing(id, listing) => listings.recall(id, listing),
        }
    }
    for (place, item) in items {
        match item {
            Item::Notice(notice) => {
                health.take_notice(&place, &notice);
                listings.take_notice(&place, &notice);
            }
            Item::Observation(observation, digest) => {
                let Observation { intent, reports, .. } = *observation;
                if let Some(intent) = intent {
                    ledger.take(&place, intent, digest, &mut listings);
                }
                for report in reports {
                    let (label, lineage) = ledger.describe(&place, &report.subject);
                    health.take(&place, report, label, &lineage);
                }
            }
        }
    }
    let mut statements = ledger.into_statements()?;
    statements.extend(health.into_statements()?);
    statements.push(listings.into_statement()?);
    Ok(statements)
}
