//! The projection `history`: which object each event is a version of, and where a recording has gaps. The content of
//! a version stays in the log.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::family::{Families, Family};
use crate::api::state::stored_family;
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::names::topics;
use crate::event::notices::{self, Gap};
use crate::event::{source, time};
use crate::log::erase::ERASED;
use crate::log::prune::{KEPT_EVENTS, SOURCE_KINDS};
use crate::log::read::event_of;
use crate::views::{LateIndex, Logged, Projection, Pruning, Statement, Table};

pub const NAME: &str = "history";

const TABLES: [Table; 2] = [Table { view: None, ..Table::new("versions") }, Table::new("gaps")];

/// An object's versions lie together in it, newest first, so one step leads to the next object. With `time` in it, a
/// search for a moment reads no row that is too new. The migration has the same columns.
const INDEX: LateIndex = LateIndex {
    name: "projected_versions_newest",
    on: "annals.projected_versions
         (topic, key, source, annals.namespace_key(namespace), family, position DESC, ord DESC, time)",
    replaces: Some("projected_versions_object"),
};

pub struct Versions(pub Families);

#[derive(Clone, Serialize)]
struct VersionRow<'a> {
    position: u64,
    ord: usize,
    index: u64,
    epoch: u32,
    time: DateTime<Utc>,
    source: &'a str,
    topic: &'a str,
    namespace: &'a str,
    key: &'a str,
    deleted: bool,
    /// Whether it is a deletion that an event of another object implies.
    inferred: bool,
    /// With the object's group.
    family: String,
}

#[derive(Serialize)]
struct GapRow<'a> {
    position: u64,
    ord: usize,
    source: &'a str,
    epoch: u32,
    time: DateTime<Utc>,
    r#type: &'a str,
    from_index: Option<i64>,
    to_index: Option<i64>,
    since: Option<DateTime<Utc>>,
    reason: String,
}

/// Whether the event is a version of the object that its own key names.
pub fn is_version(at: &Logged<'_>) -> bool {
    !at.event.key.is_empty() && !is_imitation(at)
}

/// Anyone may append to `local`, where the server also keeps its own state, so there the server's topics count only
/// in its own batches. In another source, such events without the System flag come from an export.
pub(super) fn is_imitation(Logged { batch, event, .. }: &Logged<'_>) -> bool {
    let is_notice = [notices::SOURCE, notices::RECONCILE, notices::RESOURCE, topics::OPERATOR].contains(&&*event.topic);
    is_notice && !batch.system && batch.source == source::LOCAL
}

/// SQL for the versions `v` whose payloads are being erased.
pub fn erased_versions() -> String {
    format!("(SELECT v.* FROM {ERASED} JOIN annals.projected_versions v USING (position, ord) WHERE NOT inferred) v")
}

/// The end of a statement for the rows `it` that have outlived their [version](erased_versions). Only their position is
/// known, so it takes those of the erased event's whole batch.
pub fn of_pruned_batch(floor: u64) -> String {
    format!("{ERASED} WHERE it.position = erased.position AND it.position <= {floor}")
}

/// A statement for [`Projection::forget`], which changes each row `it` that is from an [erased version](erased_versions).
pub fn blank(table: &str, assignments: &str, is_from_it: &str) -> String {
    format!("UPDATE annals.projected_{table} it SET {assignments} FROM {} WHERE {is_from_it}", erased_versions())
}

impl Projection for Versions {
    fn name(&self) -> &'static str {
        NAME
    }

    fn version(&self) -> u32 {
        2
    }

    fn tables(&self) -> &'static [Table] {
        &TABLES
    }

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let (mut versions, mut implied, mut gaps) = (Vec::new(), Vec::new(), Vec::new());
        let mut statements = Vec::new();
        for at in events.iter().copied().filter(|at| !is_imitation(at)) {
            let family = self.0.of(at.event);
            let version = VersionRow::of(at, family);
            if version.key.is_empty() {
                continue;
            }
            if let Some((topic, key)) = family.implied_deletion(at.event) {
                implied.push(VersionRow { topic, key, deleted: true, inferred: true, ..version.clone() });
            }
            versions.push(version);
            if at.event.erased.is_some() {
                // Its row may be under another name, since a group or a kind is in the payload.
                statements.extend(at.unreadable());
            } else if at.event.topic == notices::SOURCE && Gap::TYPES.contains(&&*at.event.kind) {
                match at.unreadable() {
                    Some(note) => statements.push(note),
                    None => gaps.extend(GapRow::of(at)),
                }
            }
        }
        if let Some(last) = events.last().filter(|_| !implied.is_empty()) {
            // A large batch comes in parts, and an event in a later part still overrules a deletion.
            let rest = last.batch.events[last.ord + 1..].iter();
            let rest = rest.map(|event| (self.0.of(event), event));
            let later: HashSet<_> =
                rest.map(|(family, it)| (family.topic(it), family.namespace(it), family.key(it))).collect();
            implied
                .retain(|it| it.position < last.batch.position || !later.contains(&(it.topic, it.namespace, it.key)));
        }
        statements.extend([
            Statement::insert("versions", versions)?,
            Statement::new(include_str!("implied.sql"), implied)?,
            Statement::insert("gaps", gaps)?,
        ]);
        Ok(statements)
    }

    fn forget(&self, _: u64) -> Vec<String> {
        vec![blank("gaps", "reason = NULL", "(it.position, it.ord) = (v.position, v.ord)")]
    }

    fn takes_erased(&self) -> bool {
        true
    }

    /// Version 1 stored no groups.
    fn amend(&self) -> Vec<String> {
        let statement = |family: &dyn Family| {
            Some(format!(
                "UPDATE annals.projected_versions v SET family = v.family || '/' || found.name FROM (
                     SELECT v.position, v.ord, {group} AS name FROM annals.projected_versions v JOIN {event}
                     WHERE v.family = '{name}' OFFSET 0
                 ) found WHERE (v.position, v.ord) = (found.position, found.ord) AND found.name <> ''",
                group = family.group_sql()?,
                event = event_of("v", "e"),
                name = family.name(),
            ))
        };
        self.0.iter().filter_map(statement).collect()
    }

    fn late_indexes(&self) -> &'static [LateIndex] {
        &[INDEX]
    }

    fn prune(&self, pruning: &Pruning) -> Vec<String> {
        vec![format!(include_str!("prune.sql"), lasting = self.lasting(pruning, "true"), floor = pruning.floor)]
    }

    /// An object's last version is newer than the last prune, or that prune has kept it.
    fn current_events(&self, pruning: &Pruning) -> Option<String> {
        let candidates = format!("position > {} OR (position, ord) IN ({KEPT_EVENTS})", pruning.earlier_floor);
        Some(format!("{} SELECT position, ord FROM existing WHERE stays", self.lasting(pruning, &candidates)))
    }

    fn referenced_events(&self) -> Option<&'static str> {
        Some("SELECT position, ord FROM annals.projected_versions")
    }

    fn is_in_snapshots(&self) -> bool {
        true
    }
}

impl Versions {
    /// The start of a statement, which finds the versions that outlive a floor among those that are `candidates`.
    fn lasting(&self, Pruning { earlier_floor, floor, limits }: &Pruning, candidates: &str) -> String {
        let conditions = Vec::from_iter(self.0.iter().map(|family| format!("({})", family.ends_are_seen())));
        format!(
            include_str!("lasting.sql"),
            candidates = candidates,
            earlier_floor = earlier_floor,
            floor = floor,
            per_topic = limits.per_topic,
            in_all = limits.in_all,
            ends_are_seen = conditions.join(" OR "),
            sources = SOURCE_KINDS,
            kept = KEPT_EVENTS,
        )
    }
}

impl<'a> VersionRow<'a> {
    fn of(Logged { batch, ord, event }: Logged<'a>, family: &dyn Family) -> Self {
        let Batch { position, index, epoch, time, .. } = *batch;
        Self {
            position,
            ord,
            index,
            epoch,
            time,
            source: &batch.source,
            topic: family.topic(event),
            namespace: family.namespace(event),
            key: family.key(event),
            deleted: family.is_deletion(event),
            inferred: false,
            family: stored_family(family.name(), &family.group(event)),
        }
    }
}

impl<'a> GapRow<'a> {
    fn of(Logged { batch, ord, event }: Logged<'a>) -> Option<Self> {
        let gap: Gap = event.payload.parse().ok()?;
        Some(Self {
            position: batch.position,
            ord,
            source: &batch.source,
            epoch: batch.epoch,
            time: batch.time,
            r#type: &event.kind,
            from_index: gap.from_index.try_into().ok(),
            to_index: gap.to_index.and_then(|index| index.try_into().ok()),
            since: gap.since.and_then(time::storable),
            reason: gap.reason,
        })
    }
}
