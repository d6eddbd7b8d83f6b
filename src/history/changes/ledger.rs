//! Compares each intent with the one before, and has its family judge the difference.

use std::collections::HashMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::attribution::{self, Search};
use super::listings::Listings;
use super::order::{self, Seen};
use super::{Place, tags};
use crate::api::changes::Edit;
use crate::error::Result;
use crate::event::hash::Hash;
use crate::event::limits::MIB;
use crate::event::text::shorten;
use crate::event::{source, time};
use crate::history::edits;
use crate::history::observation::{
    Action, Case, Deed, Demand, Doer, Earlier, Intent, Origin, Ref, Subject, Ties, Verdict, id, memo,
};
use crate::json::payload::Payload;
use crate::views::{Statement, key_part};
use crate::work::Abandoned;

/// Larger fields are not kept, so that their next change has no edits. Kubernetes stores no larger object.
const MAX_FIELDS_BYTES: usize = 2 * MIB;
/// What each sort of tie may take, beside the size of the fields that they come from.
const TIE_BYTES: usize = 4 << 10;
const MAX_TIES: usize = 200;
const MAX_LINEAGE: usize = 5;
const SUMMARY_CHARACTERS: usize = 200;
/// An event that is recorded this much after its object's own time was read late. Less may be the clocks.
const LATE: TimeDelta = TimeDelta::seconds(5);

/// An object's last intent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Known {
    epoch: u32,
    dated: DateTime<Utc>,
    label: String,
    /// A list of [`Ref`]s, as JSON.
    lineage: String,
    present: bool,
    digest: Uuid,
    fields: Option<String>,
    memo: String,
    demand: Demand,
}

#[derive(Serialize)]
struct IntentRow {
    position: u64,
    ord: usize,
    source: String,
    object: Uuid,
    time: DateTime<Utc>,
    #[serde(flatten)]
    known: Known,
    ties: String,
    tags: Vec<Uuid>,
}

#[derive(Serialize)]
struct ChangeRow {
    #[serde(flatten)]
    place: Place,
    object: Uuid,
    time: DateTime<Utc>,
    dated: DateTime<Utc>,
    #[serde(flatten)]
    name: Ref,
    label: String,
    names: Vec<String>,
    action: Action,
    summary: String,
    edits: Vec<Edit>,
    growth: Demand,
    token: Option<Uuid>,
    token_id: Option<String>,
    manager: Option<String>,
    #[serde(flatten)]
    search: Option<Search>,
    origin: Origin,
    root: Uuid,
    root_name: String,
    sequence: Option<i64>,
    causes: Vec<Uuid>,
    born: Option<DateTime<Utc>>,
    scope: Option<Uuid>,
    reaches_until: Option<DateTime<Utc>>,
}

/// What `fold.sql` is told of a new change.
#[derive(Serialize)]
struct Fresh {
    position: u64,
    ord: usize,
    dated: DateTime<Utc>,
    scope: Option<Uuid>,
    has_causes: bool,
}

#[derive(Default)]
pub struct Ledger {
    known: HashMap<Uuid, Known>,
    intents: Vec<IntentRow>,
    changes: Vec<ChangeRow>,
}

/// Is the same for intents that are the same.
pub fn digest(Intent { fields, mark, .. }: &Intent) -> Uuid {
    id(&[mark, &fields.as_ref().map(|it| Hash::of(&it.json().to_canonical()).to_string()).unwrap_or_default()])
}

impl Ledger {
    pub fn recall(&mut self, id: Uuid, known: Known) {
        self.known.insert(id, known);
    }

    /// What is from an earlier epoch went with its cluster.
    fn known(&self, place: &Place, object: &Ref) -> Option<&Known> {
        self.known.get(&object.id(&place.source)).filter(|known| known.epoch == place.epoch)
    }

    /// The subject's label, and its lineage: itself and then its owners.
    pub(super) fn describe(&self, place: &Place, subject: &Subject) -> (String, Vec<Ref>) {
        match self.known(place, &subject.object) {
            Some(known) => (known.label.clone(), known.lineage()),
            None => (label(subject), self.lineage(place, subject)),
        }
    }

    fn lineage(&self, place: &Place, Subject { object, owners, .. }: &Subject) -> Vec<Ref> {
        let mut lineage = vec![object.clone()];
        for owner in owners {
            match self.known(place, owner) {
                Some(known) => {
                    lineage.extend(known.lineage());
                    break;
                }
                None => lineage.push(owner.clone()),
            }
        }
        // Owners may name each other in a circle.
        let circle = lineage.iter().skip(1).position(|it| it == object).map_or(MAX_LINEAGE, |at| at + 1);
        lineage.truncate(circle.min(MAX_LINEAGE));
        lineage
    }

    pub(super) fn take(&mut self, place: &Place, intent: Intent, digest: Uuid, listings: &mut Listings) {
        let Intent { subject, fields, is_first, judge, .. } = intent;
        let kind = subject.object.kind();
        let listing = listings.of(place, &kind).clone();
        if !is_first {
            listings.saw_change(place, &kind);
        }
        let known = self.known(place, &subject.object);
        if known.is_some_and(|known| known.digest == digest) {
            return;
        }
        let edits = match known.filter(|known| known.present).zip(fields.as_ref()) {
            Some((known, fields)) => edits::between(known.fields().as_ref(), Some(fields), &Abandoned::default()),
            None => Vec::new(),
        };
        let earlier = known.map(|it| Earlier { exists: it.present, memo: &it.memo });
        let case = Case { time: place.time, fields: fields.as_ref(), earlier, edits: &edits, listing: &listing };
        let Some(Verdict { deed, memo: next_memo, mut ties, demand }) = judge.judge(&case) else { return };

        // The event of a deletion may not say what the object was.
        let (label, lineage) = match fields.is_none() && subject.owners.is_empty() {
            true => self.describe(place, &subject),
            false => (label(&subject), self.lineage(place, &subject)),
        };
        let own_time = deed.as_ref().and_then(|deed| deed.time).and_then(time::storable);
        let time = own_time.filter(|time| place.time - *time > LATE).unwrap_or(place.time);
        limit(&mut ties, fields.as_ref().map_or(0, |it| it.as_str().len()));
        let demand = demand.map(|amount| if amount.is_finite() { amount.max(0.0) } else { 0.0 });
        let object = subject.object.id(&place.source);
        if let Some(mut deed) = deed {
            let edits = deed.edits.take().unwrap_or(edits);
            let is_owner_known = subject.owners.first().is_some_and(|owner| self.known(place, owner).is_some());
            // An owner that is recorded shows by itself whether it has removed the object.
            let owners = &lineage[1..if is_owner_known { lineage.len().min(2) } else { lineage.len() }];
            let names = lineage.iter().map(|it| &it.key).chain([&label]).chain(&ties.aliases).cloned().collect();
            let row = ChangeRow::new(place, deed, time, &lineage, owners, known.map(|known| known.dated));
            let growth = [0, 1].map(|at| demand[at] - known.map_or(0.0, |known| known.demand[at]));
            self.changes.push(ChangeRow { label: label.clone(), names, edits, growth, ..row });
        }
        let known = Known {
            epoch: place.epoch,
            dated: time,
            label,
            lineage: memo(&lineage),
            present: fields.is_some(),
            digest,
            fields: fields.filter(|it| it.as_str().len() <= MAX_FIELDS_BYTES).map(|it| it.as_str().to_owned()),
            memo: next_memo,
            demand,
        };
        self.intents.push(IntentRow {
            position: place.position,
            ord: place.ord,
            source: place.source.clone(),
            object,
            time,
            known: known.clone(),
            tags: tags::of(&place.source, &subject.object.namespace, &ties),
            ties: memo(&ties),
        });
        self.known.insert(object, known);
    }

    pub fn into_statements(self) -> Result<Vec<Statement>> {
        let fresh = self.changes.iter().filter(|it| it.scope.is_some() || !it.causes.is_empty()).map(|it| Fresh {
            position: it.place.position,
            ord: it.place.ord,
            dated: it.dated,
            scope: it.scope,
            has_causes: !it.causes.is_empty(),
        });
        let searched = self.changes.iter().filter(|it| it.search.is_some()).map(|it| (it.place.position, it.place.ord));
        let late = self.changes.iter().filter(|it| it.time < it.place.time).map(|it| &it.place);
        Ok(vec![
            Statement::insert("intents", &self.intents)?,
            Statement::insert("changes", &self.changes)?,
            Statement::new(include_str!("fold.sql"), fresh)?,
            order::keep(late.map(|it| Seen { position: it.position, ord: it.ord, seen: it.time }))?,
            attribution::of_changes(searched)?,
        ])
    }
}

impl Known {
    fn lineage(&self) -> Vec<Ref> {
        serde_json::from_str(&self.lineage).unwrap_or_default()
    }

    fn fields(&self) -> Option<Payload> {
        Payload::from_stored(self.fields.clone()?).ok()
    }
}

impl ChangeRow {
    /// `owners` are those that may explain it, and `last` is the time of the object's intent before.
    fn new(
        place: &Place,
        deed: Deed,
        time: DateTime<Utc>,
        lineage: &[Ref],
        owners: &[Ref],
        last: Option<DateTime<Utc>>,
    ) -> Self {
        let Deed { action, summary, origin, by, sequence, clue, causes, reach, .. } = deed;
        let id = |object: &Ref| object.id(&place.source);
        let (name, root) = (&lineage[0], &lineage[lineage.len() - 1]);
        let (token, manager) = match by {
            Doer::Unknown => (None, None),
            Doer::Token(token) => (Some(token), None),
            Doer::Program(program) => (None, Some(key_part(&program))),
        };
        Self {
            place: place.clone(),
            object: id(name),
            time,
            dated: time,
            name: name.clone(),
            label: String::new(),
            names: Vec::new(),
            action,
            summary: shorten(&summary, SUMMARY_CHARACTERS).into_owned(),
            edits: Vec::new(),
            growth: Demand::default(),
            // The tokens of annals itself are all in one of its two sources.
            token: token
                .as_ref()
                .map(|it| it.id(if place.source == source::ANNALS { source::LOCAL } else { &place.source })),
            token_id: token.map(|token| key_part(&token.key)),
            manager,
            search: clue.map(|clue| Search::new(&place.source, clue, place.time, last)),
            origin,
            root: id(root),
            root_name: root.to_string(),
            sequence,
            causes: causes.iter().flat_map(|it| it.objects.iter().chain(owners)).map(id).collect(),
            born: causes.map(|it| it.born),
            scope: reach.as_ref().map(|it| id(it.scope.as_ref().unwrap_or(name))),
            reaches_until: reach.and_then(|it| time::storable(time + TimeDelta::seconds(it.seconds.into()))),
        }
    }
}

fn label(Subject { object, label, .. }: &Subject) -> String {
    if label.is_empty() { object.key.clone() } else { key_part(label) }
}

/// Ties repeat names, so they could otherwise grow faster than the fields.
fn limit(Ties { uses, affects, selects, labels, aliases }: &mut Ties, fields_bytes: usize) {
    fn cut<T: Serialize>(list: &mut Vec<T>, mut room: usize) {
        let fits = |it: &&T| room.checked_sub(memo(it).len()).inspect(|left| room = *left).is_some();
        list.truncate(list.iter().take(MAX_TIES).take_while(fits).count());
    }
    let room = TIE_BYTES + 2 * fields_bytes;
    cut(uses, room);
    cut(affects, room);
    cut(selects, room);
    cut(aliases, TIE_BYTES);
    *labels = std::mem::take(labels).into_iter().take(MAX_TIES).collect();
}
