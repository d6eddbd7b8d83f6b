//! The projection `packs`: every event, about a hundred of one source and topic a row, behind the view `all_events`.
//!
//! A round stores one pack for each topic that it has seen. One that is too small stays open, and is merged with the
//! next ones until they fill a pack. The migration has the layout.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{Extent, Logged, Projection, Pruning, Statement, Table, Views, target};
use crate::api::status::SourceStatus;
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::event::erasure::STAND_IN;
use crate::event::limits::MIB;
use crate::event::time;
use crate::filter::Filter;
use crate::json::payload::Payload;
use crate::log::erase::{self, Visitor};
use crate::log::read::extent::FirstBatch;
use crate::log::read::{event_of, timed};

const TABLES: [Table; 1] = [Table { view: Some("all_events"), ..Table::new("packs") }];
/// A whole read, so that most packs of a busy log are full at once.
const PART_BYTES: usize = 2 * MIB;
/// Of a larger payload that `jsonb` refuses, only the stand-in is packed. Both would not fit a snapshot's record.
const MAX_EXACT_BYTES: usize = 16 * MIB;
/// How many of a source's packs are searched for a topic.
const SEARCHED_PACKS: i64 = 10_000;
/// How many positions one query of an erasure's search covers.
const VISITED_POSITIONS: u64 = 5000;

pub struct Packs;

impl Packs {
    pub const NAME: &str = "packs";
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Group<'a> {
    source: &'a str,
    topic: &'a str,
}

#[derive(Serialize)]
struct Pack<'a> {
    source: &'a str,
    topic: &'a str,
    events: &'a [PackedEvent<'a>],
}

#[derive(Serialize)]
struct PackedEvent<'a> {
    position: u64,
    index: u64,
    time: DateTime<Utc>,
    recorded_at: DateTime<Utc>,
    ord: usize,
    epoch: u32,
    system: bool,
    payload: Cow<'a, Payload>,
    r#type: &'a str,
    key: &'a str,
    namespace: &'a str,
    actor: &'a str,
    filter_keys: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exact: Option<Cow<'a, str>>,
}

impl Projection for Packs {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn tables(&self) -> &'static [Table] {
        &TABLES
    }

    fn extent(&self) -> Extent {
        Extent::Packs
    }

    fn part_bytes(&self) -> usize {
        PART_BYTES
    }

    fn apply(&self, events: &[Logged<'_>]) -> Result<Vec<Statement>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for at in events {
            let group = Group { source: &at.batch.source, topic: &at.event.topic };
            groups.entry(group).or_default().push(PackedEvent::of(*at)?);
        }
        let packs = groups.iter().map(|(Group { source, topic }, events)| Pack { source, topic, events });
        Ok(vec![
            Statement::new(include_str!("add.sql"), packs)?,
            Statement::new(include_str!("merge.sql"), groups.keys())?,
        ])
    }

    fn prune(&self, Pruning { floor, .. }: &Pruning) -> Vec<String> {
        let old = format!("int8range(NULL, {floor}, '[]')");
        vec![format!("DELETE FROM annals.projected_packs WHERE positions <@ {old}"), take_out(&old)]
    }

    fn forget(&self, _: u64) -> Vec<String> {
        let payload = erase::stand_in("coalesce(e.exact, e.payload::text, 'null')");
        let (erased, logged) = (erase::ERASED, event_of("erased", "logged"));
        vec![format!(
            include_str!("forget.sql"),
            erased = erased,
            logged = logged,
            stand_in = payload,
            start = STAND_IN[0]
        )]
    }

    fn takes_erased(&self) -> bool {
        true
    }

    fn cut_after(&self, position: u64) -> Vec<String> {
        vec![take_out(&format!("int8range({position}, NULL, '()')"))]
    }

    fn is_in_snapshots(&self) -> bool {
        true
    }
}

/// The statement that packs again what is left without the events in this range of positions.
fn take_out(positions: &str) -> String {
    format!(
        "WITH taken AS (DELETE FROM annals.projected_packs WHERE positions && {positions} RETURNING source, topic, events)
         INSERT INTO annals.projected_packs SELECT pack.* FROM taken,
             annals.pack(source, topic, ARRAY(SELECT e FROM unnest(events) e WHERE NOT {positions} @> e.position)) pack"
    )
}

impl<'a> PackedEvent<'a> {
    fn of(Logged { batch, ord, event }: Logged<'a>) -> Result<Self> {
        let exact = event.stored_payload();
        let stand_in = if event.erased.is_some() { Some(exact.to_string()) } else { event.payload.cleaned_for_jsonb() };
        let stand_in = stand_in.map(Payload::from_stored).transpose()?;
        Ok(Self {
            position: batch.position,
            index: batch.index,
            time: batch.time,
            recorded_at: batch.recorded_at,
            ord,
            epoch: batch.epoch,
            system: batch.system,
            exact: Some(exact).filter(|text| stand_in.is_some() && text.len() <= MAX_EXACT_BYTES),
            payload: stand_in.map_or(Cow::Borrowed(&event.payload), Cow::Owned),
            r#type: &event.kind,
            key: &event.key,
            namespace: &event.namespace,
            actor: &batch.actor,
            filter_keys: event.filter_keys.as_deref(),
        })
    }
}

impl Views {
    /// The highest position that is neither in a pack nor in the log's rows.
    pub async fn packs_start(&self) -> Result<u64> {
        let stored = target::stored(self.pool(), Packs::NAME, false).await?;
        let floor = self.log.bounds().await?.floor;
        Ok(stored.map_or(floor, |stored| stored.start.min(floor)))
    }

    /// Visits the packed events at the start of a range of positions. Returns how far it has come.
    pub async fn visit_packed(&self, (after, last): (u64, u64), visitor: Visitor<'_>) -> Result<u64> {
        let sql =
            "SELECT source, topic, e.position, e.ord, e.index, e.epoch, e.time, e.system, e.type, e.key, e.namespace,
                          e.filter_keys, coalesce(e.exact, e.payload::text, 'null') AS payload
                   FROM annals.projected_packs, unnest(events) e
                   WHERE positions && int8range($1, $2, '(]') AND e.position > $1 AND e.position <= $2";
        let last = last.min(after + VISITED_POSITIONS);
        erase::visit(self.pool(), sql.to_owned(), (after, last), visitor).await.map(|_| last)
    }

    /// The highest position in the packs that was recorded longer ago than `age`, or else 0.
    pub async fn packed_before(&self, age: Duration) -> Result<u64> {
        let Some(time) = time::ago(age) else { return Ok(0) };
        // The time of recording never falls. So the answer is in a pack that reaches the start of the last old one.
        let sql = "SELECT coalesce(max((e).position), 0) FROM (
                       SELECT unnest(events) AS e FROM annals.projected_packs
                       WHERE recorded_at < $1 AND positions && int8range((
                           SELECT position FROM annals.projected_packs WHERE recorded_at < $1 ORDER BY recorded_at DESC LIMIT 1
                       ), NULL)
                   ) unpacked WHERE (e).recorded_at < $1";
        timed(sqlx::query_scalar(sql).bind(time).fetch_one(self.pool())).await.map(i64::cast_unsigned)
    }

    /// Returns `None` if the source has no batch, or if the views have lost its first.
    pub async fn first_batch(&self, source: &SourceStatus) -> Result<Option<FirstBatch>> {
        if source.pruned_until.is_none() {
            return self.log.first_batch(&source.name).await;
        }
        if self.log.views_pruned_until().await?.contains_key(&source.name) {
            return Ok(None);
        }
        let sql = "SELECT e.position, e.time, e.recorded_at
                   FROM (SELECT events FROM annals.projected_packs WHERE source = $1 ORDER BY position LIMIT 1) first,
                        unnest(events) e ORDER BY e.position LIMIT 1";
        timed(sqlx::query_as(sql).bind(&source.name).fetch_optional(self.pool())).await
    }

    /// Those of these topics that neither the log's rows nor the packs have.
    pub async fn absent_topics(&self, topics: &[&str]) -> Result<Vec<String>> {
        let absent = self.log.absent_topics(topics).await?;
        if absent.is_empty() {
            return Ok(absent);
        }
        // Asked for equality, the planner would bet on an early match, and read every pack where there is none.
        let sql = r#"SELECT name FROM unnest($1::text[]) name WHERE name IS DISTINCT FROM
                         (SELECT min(topic) FROM annals.projected_packs WHERE topic >= name COLLATE "C")"#;
        timed(sqlx::query_scalar(sql).bind(absent).fetch_all(self.pool())).await
    }

    /// Returns `false` only if the source is small, the views have all of it, and none of its events has the topic. A
    /// group after the topic's first dot does not count.
    pub async fn may_hold(&self, source: &SourceStatus, topic: &str) -> Result<bool> {
        if source.pruned_until.is_some() {
            let sql = "SELECT count(*) = $3 OR coalesce(bool_or(topic IN ($2, split_part($2, '.', 1))), false) FROM (
                           SELECT topic FROM annals.projected_packs WHERE source = $1 LIMIT $3) searched";
            let packed = sqlx::query_scalar(sql).bind(&source.name).bind(topic).bind(SEARCHED_PACKS);
            if self.log.views_pruned_until().await?.contains_key(&source.name)
                || timed(packed.fetch_one(self.pool())).await?
            {
                return Ok(true);
            }
        }
        self.log.may_hold(&source.name, topic).await
    }

    /// Where a projection starts that is to hold all that `--retain-views` keeps: before the first archived file with a
    /// batch of that age.
    pub(super) async fn oldest_wanted(&self) -> Result<Cursor> {
        let mut cursor = self.log.oldest_cursor().await?;
        let floor = self.log.bounds().await?.floor;
        while let Some(age) = self.settings.age
            && let Some(file) = self.log.segment_from(cursor.position + 1).await?
            && file.last().position <= floor
            && time::is_older(file.recorded_at, age)
        {
            cursor = file.last();
        }
        Ok(cursor)
    }

    /// Whether the archive has batches that `--retain-views` keeps, and that packs which start here lack.
    pub(super) async fn archive_has_more(&self, start: u64) -> Result<bool> {
        let Some(age) = self.settings.age else { return Ok(false) };
        if start <= self.oldest_wanted().await?.position {
            return Ok(false);
        }
        let mut replay = self.log.replay_after(self.log.cursor_at(start - 1).await?, Filter::default()).await?;
        Ok(replay
            .next_batches()
            .await?
            .first()
            .is_some_and(|last_missing| !time::is_older(last_missing.recorded_at, age)))
    }
}
