//! `annals diff`: how what is asked of each object differs between two moments.

use serde::{Deserialize, Serialize};

use super::rows::{ACTOR, CHANGES, IS_FOLDED};
use super::{Asked, IN_PLACE, Time};
use crate::api::changes::{Difference, Differences, Outcome};
use crate::api::state::{Moment, Name, decode_next, encode_next};
use crate::error::{Error, Result};
use crate::event::limits::PAGE_BYTES;
use crate::filter::Filter;
use crate::history::edits;
use crate::history::observation::Ref;
use crate::history::versions::NameRow;
use crate::json::payload::Payload;
use crate::log::prune::Past;
use crate::log::read::timed;
use crate::work::{Abandoned, Workers};

const MAX_OBJECTS: usize = 500;

static COMPARERS: Workers = Workers::new(2);

pub struct Moments {
    pub from: Moment,
    /// Now by default.
    pub to: Option<Moment>,
    /// Also the objects that have only folded changes.
    pub all: bool,
    pub next: Option<String>,
}

/// How much of the log the first page saw, and how many objects the pages so far have passed.
#[derive(Default, Serialize, Deserialize)]
struct Next(u64, u32);

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(flatten, try_from = "NameRow")]
    name: Name,
    label: String,
    actors: Vec<String>,
    /// Whether its first change in between has created it.
    is_new: bool,
    is_owned: bool,
    /// Null if nothing was known of it.
    was_present: Option<bool>,
    before: Option<String>,
    is_present: bool,
    after: Option<String>,
    is_last: bool,
}

pub async fn read(asked: Asked<'_>, Moments { from, to, all, next }: Moments) -> Result<Differences> {
    let is_first = next.is_none();
    let Next(head, passed) = match next {
        Some(next) => decode_next(&next)?,
        None => Next(asked.reach().await?, 0),
    };
    let (first, since) = cutoff(from, head)?;
    let (last, until) = cutoff(to.unwrap_or(Moment::Position(head)), head)?;
    if since.zip(until).is_some_and(|(since, until)| until < since) || since.or(until).is_none() && last < first {
        return Err(Error::invalid("the moment in from must be before that in to"));
    }
    let past = since.map_or(Past::Position(first), Past::Time);
    asked.views.log().require_kept(asked.filter.source.as_deref(), past).await?;

    let intent = |position, time| {
        format!(
            "LATERAL (SELECT present, fields FROM annals.projected_intents
                      WHERE object = page.object AND position <= {position} AND time <= coalesce({time}::timestamptz, 'infinity')
                      ORDER BY position DESC, ord DESC LIMIT 1)"
        )
    };
    let sql = format!(
        "WITH changed AS (
             SELECT c.object, c.source, c.family, c.topic, c.namespace, c.key, max(c.label) AS label,
                    (array_agg(c.action ORDER BY c.position, c.ord))[1] IN ('create', 'dispatch') AS is_new,
                    bool_or(c.root <> c.object) AS is_owned,
                    (array_agg(DISTINCT {ACTOR}))[:10] AS actors
             FROM {CHANGES}
             WHERE {IN_PLACE} AND ({all} OR NOT {IS_FOLDED}) AND {after_first}
               AND c.position <= $6 AND c.time <= coalesce($7::timestamptz, 'infinity')
             GROUP BY 1, 2, 3, 4, 5, 6
         ), page AS (
             SELECT *, row_number() OVER (ORDER BY source, namespace, topic, key, family) AS number, count(*) OVER () AS total
             FROM changed ORDER BY number OFFSET $8 LIMIT {MAX_OBJECTS}
         )
         SELECT * FROM (
             SELECT page.*, number = total AS is_last, old.present AS was_present, old.fields AS before,
                    coalesce(new.present, false) AS is_present, new.fields AS after,
                    sum(coalesce(octet_length(old.fields), 0) + coalesce(octet_length(new.fields), 0))
                        OVER (ORDER BY number ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes
             FROM page LEFT JOIN {old} old ON true LEFT JOIN {new} new ON true
         ) it WHERE coalesce(bytes, 0) < {PAGE_BYTES} ORDER BY number",
        after_first = if since.is_some() { "c.time > $5" } else { "c.position > $4" },
        old = intent("$4", "$5"),
        new = intent("$6", "$7"),
    );
    let query = asked.query::<Row>(sql).bind(first.cast_signed()).bind(since).bind(last.cast_signed()).bind(until);
    let mut rows = timed(query.bind(i64::from(passed)).fetch_all(asked.views.pool())).await?;
    let has_more = rows.last().is_some_and(|row| !row.is_last);
    let next = has_more.then(|| encode_next(&Next(head, passed.saturating_add(rows.len() as u32))));
    rows.retain(|row| asked.may_read(&row.name) && asked.names(&[Ref::of(&row.name)], &row.label));
    let objects = COMPARERS.run(move |abandoned| {
        let rows = rows.into_iter().take_while(|_| !abandoned.is_set());
        rows.filter_map(|row| row.into_difference(abandoned).transpose()).collect::<Result<Vec<_>>>()
    });
    let mut objects = objects.await?;
    objects.retain(|it| {
        let edits = it.changes.iter().flat_map(|edit| [&edit.path, &edit.text].into_iter().chain(&edit.lines));
        asked.finds(&Vec::from_iter(edits.chain([&it.name.topic, &it.label]).chain(&it.actors).map(String::as_str)))
    });
    let filter = Filter { since, until, ..asked.filter.clone() };
    let warnings = if is_first { Asked { filter: &filter, ..asked }.warnings().await? } else { Vec::new() };
    Ok(Differences { objects, next, warnings })
}

/// The last position and the last time that count at a moment.
fn cutoff(moment: Moment, head: u64) -> Result<(u64, Option<Time>)> {
    match moment {
        Moment::Position(position) if position > head => {
            Err(Error::invalid(format!("position {position} is past the head of the log, {head}")))
        }
        Moment::Position(position) => Ok((position, None)),
        Moment::Time(time) => Ok((head, Some(time))),
    }
}

impl Row {
    /// Returns `None` if it is the same at both moments, whatever happened in between.
    fn into_difference(self, abandoned: &Abandoned) -> Result<Option<Difference>> {
        let Self { name, label, actors, is_new, is_owned, was_present, before, is_present, after, .. } = self;
        let [before, after] = [before, after].map(|text| text.map(Payload::from_stored).transpose());
        let (outcome, changes) = match (was_present.or(is_new.then_some(false)), is_present) {
            (Some(false), false) => return Ok(None),
            (Some(false), true) => (Outcome::Added, Vec::new()),
            (Some(true), false) => (Outcome::Removed, Vec::new()),
            (Some(true), true) => (Outcome::Changed, edits::between(before?.as_ref(), after?.as_ref(), abandoned)),
            // Such as a deployment of Nomad's, which somebody has promoted, but whose start is no change.
            (None, _) if is_owned => return Ok(None),
            (None, _) => (Outcome::Unknown, Vec::new()),
        };
        let is_same = outcome == Outcome::Changed && changes.is_empty();
        Ok((!is_same).then_some(Difference { name, label, outcome, changes, actors }))
    }
}
