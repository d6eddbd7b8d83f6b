//! Finds the objects that one depends on, by following the ties that their families have given them.
//!
//! A tie counts if it held at any time in the window, since to cut it is one way to break things.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use super::{Asked, Time, lineage, stored};
use crate::error::Result;
use crate::filter::labels::LabelSelector;
use crate::history::changes::tags;
use crate::history::observation::{Ref, Selection, Ties};
use crate::log::read::timed;

/// From a workload to its ServiceAccount, a binding and its role, and one more for an Ingress before that.
const MAX_DEPTH: usize = 4;
const MAX_RELATED: usize = 500;

const COLUMNS: &str = "object, lineage, ties";

/// The last five intents of each object in `$2` that held at some time from `$3` to `$4`.
const BY_OBJECT: &str = "
    FROM unnest($2::uuid[]) wanted (id), LATERAL (
        SELECT *, lag(time) OVER (ORDER BY position DESC, ord DESC) AS replaced FROM (
            SELECT * FROM annals.projected_intents WHERE object = wanted.id AND time <= $4 ORDER BY position DESC, ord DESC LIMIT 5
        ) last
    ) it WHERE source = $1 AND coalesce(replaced, $4) >= $3";

/// The newest intents with one of the tags in `$2` that held at some time from `$3` to `$4`.
const BY_TAG: &str = "
    FROM (
        SELECT * FROM (SELECT * FROM annals.projected_intents WHERE tags <> '{}' AND tags && $2 OFFSET 0) tagged
        WHERE source = $1 AND time <= $4 ORDER BY position DESC LIMIT 2000
    ) it WHERE coalesce((
        SELECT time FROM annals.projected_intents WHERE object = it.object AND (position, ord) > (it.position, it.ord)
        ORDER BY position, ord LIMIT 1), $4) >= $3";

/// An object, and how it is related to the one in question.
#[derive(Clone)]
pub struct Relative {
    pub object: Ref,
    /// Goes on from "it": "is mounted by Deployment cart". It is empty for the object in question.
    pub predicate: String,
    pub weight: f32,
    pub role: Role,
    /// Whether it can do harm just by existing.
    pub restricts: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The object in question, or one of its owners, or what it owns.
    Own,
    /// A workload behind a Service.
    Serving,
    Used,
    /// It acts on a relative, which does not know of it.
    Affecting,
}

#[derive(sqlx::FromRow)]
struct Row {
    object: Uuid,
    lineage: String,
    ties: String,
}

/// One intent of an object.
struct Tied {
    id: Uuid,
    object: Ref,
    ties: Ties,
}

pub struct Search<'a> {
    pub asked: Asked<'a>,
    pub source: &'a str,
    pub since: Time,
    pub until: Time,
}

impl Search<'_> {
    /// The relatives by their ids, with those that it starts from.
    pub async fn from(&self, start: Vec<Relative>) -> Result<HashMap<Uuid, Relative>> {
        let mut all = HashMap::new();
        let mut found = start;
        for depth in 0..=MAX_DEPTH {
            found.retain(|it| {
                it.object.topic.is_empty() || self.asked.may_read(&it.object.clone().into_name(self.source))
            });
            found.sort_by(|a, b| b.weight.total_cmp(&a.weight).then_with(|| a.object.cmp(&b.object)));
            let mut frontier = BTreeMap::new();
            for relative in found {
                let id = relative.object.id(self.source);
                if all.len() < MAX_RELATED && all.get(&id).is_none_or(|known: &Relative| known.weight < relative.weight)
                {
                    all.insert(id, relative.clone());
                    frontier.insert(id, relative);
                }
            }
            if frontier.is_empty() || depth == MAX_DEPTH {
                break;
            }
            found = self.neighbours(&frontier).await?;
        }
        Ok(all)
    }

    async fn neighbours(&self, frontier: &BTreeMap<Uuid, Relative>) -> Result<Vec<Relative>> {
        let own = self.intents(BY_OBJECT, frontier.keys().copied().collect()).await?;
        let mut found = Vec::new();
        // What acts on a Service that merely selects the workload is too far off.
        let is_open = |id: &Uuid| frontier[id].role != Role::Affecting;
        let mut wanted = Vec::from_iter(frontier.keys().copied().filter(is_open));
        for Tied { id, object, ties } in &own {
            let holder = &frontier[id];
            found.extend(ties.uses.iter().map(|tie| holder.next(&tie.object, &tie.verb, tie.weight, Role::Used)));
            if is_open(id) {
                let labels = ties.labels.iter().map(Some).chain((!ties.labels.is_empty()).then_some(None));
                wanted.extend(labels.map(|label| tags::selecting(self.source, &object.namespace, label)));
                let served = ties.selects.iter().filter(|it| it.is_served).filter_map(|it| it.label.as_ref());
                wanted
                    .extend(served.map(|(name, value)| tags::labelled(self.source, &object.namespace, (name, value))));
            }
        }
        for other in self.intents(BY_TAG, wanted).await? {
            for tie in &other.ties.affects {
                let target =
                    frontier.get(&tags::affecting(self.source, &tie.object)).filter(|it| it.role != Role::Affecting);
                found.extend(target.map(|it| Relative {
                    restricts: tie.restricts,
                    ..it.next(&other.object, &tie.verb, tie.weight, Role::Affecting)
                }));
            }
            for near in own.iter().filter(|it| is_open(&it.id) && it.object.namespace == other.object.namespace) {
                let relative = &frontier[&near.id];
                let selecting = other.ties.selects.iter().find(|it| selects(it, &near.ties));
                found.extend(selecting.map(|it| Relative {
                    restricts: !it.is_served,
                    ..relative.next(&other.object, &it.verb, it.weight, Role::Affecting)
                }));
                let served = near.ties.selects.iter().find(|it| it.is_served && selects(it, &other.ties));
                found.extend(served.map(|_| relative.next(&other.object, "is selected by", 0.9, Role::Serving)));
            }
        }
        Ok(found)
    }

    async fn intents(&self, from: &str, ids: Vec<Uuid>) -> Result<Vec<Tied>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!("SELECT DISTINCT {COLUMNS} {from} ORDER BY object, ties LIMIT {MAX_RELATED}");
        let query = sqlx::query_as::<_, Row>(sqlx::AssertSqlSafe(sql)).bind(self.source).bind(ids);
        let rows = timed(query.bind(self.since).bind(self.until).fetch_all(self.asked.views.pool())).await?;
        let read =
            |row: Row| Ok(Tied { id: row.object, object: lineage(&row.lineage)?.remove(0), ties: stored(&row.ties)? });
        rows.into_iter().map(read).collect()
    }
}

impl Relative {
    /// The relative at the other end of one of this one's ties.
    fn next(&self, object: &Ref, verb: &str, weight: f32, role: Role) -> Self {
        let chain = if self.role == Role::Own { String::new() } else { format!(", which {}", self.predicate) };
        let predicate = format!("{verb} {}{chain}", self.object);
        Self { object: object.clone(), predicate, weight: self.weight * weight, role, restricts: false }
    }
}

fn selects(selection: &Selection, other: &Ties) -> bool {
    let matches = |selector: LabelSelector| selector.matches(|name| other.labels.get(name));
    !other.labels.is_empty() && selection.selector.parse().is_ok_and(matches)
}
