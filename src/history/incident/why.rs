//! `annals why`: what is wrong with an object, and the changes shortly before to it and to what it depends on.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use chrono::TimeDelta;
use uuid::Uuid;

use super::problems::{self, Merged, PAUSE};
use super::ranking::{Candidate, Situation};
use super::related::{Relative, Role, Search};
use super::rows::{self, CHANGES, IS_FOLDED};
use super::{Asked, Time, lineage};
use crate::api::incident::{Problem, Why};
use crate::api::state::{Name, Selector};
use crate::api::warning::{Warning, WarningCode};
use crate::error::Result;
use crate::event::time;
use crate::filter::query::TopicFilter;
use crate::filter::{Filter, ReadRights};
use crate::history::coverage::moment::Answer;
use crate::history::family::Families;
use crate::history::observation::{Demand, Ref};
use crate::history::versions;
use crate::log::prune::Past;
use crate::log::read::timed;
use crate::views::Views;
use crate::work::Workers;

/// How long before a problem changes are looked for. A changed ConfigMap often does harm only at the next restart.
const WINDOW: TimeDelta = TimeDelta::hours(24);
/// A problem that has been over for this long may not be what the question is about.
const STALE: TimeDelta = TimeDelta::hours(1);
const MAX_PROBLEMS: usize = 10;
/// Of the rows of problems, and of the objects that the one in question owns.
const MAX_ROWS: usize = 500;
/// Of the owned objects whose ties are followed.
const MAX_OWNED: usize = 20;

static RANKERS: Workers = Workers::new(2);

/// The object in question as it was last known at the moment.
#[derive(Default, sqlx::FromRow)]
struct Last {
    label: Option<String>,
    lineage: Option<String>,
    present: Option<bool>,
    fields: Option<String>,
    demand: Option<Demand>,
    state: Option<String>,
    /// The time of the last change in its source.
    last_change: Option<Time>,
}

/// An object that the one in question owns, or is.
#[derive(sqlx::FromRow)]
struct Owned {
    object: Uuid,
    lineage: String,
    /// The lineage of its node.
    host: Option<String>,
}

struct Inquiry<'a> {
    asked: Asked<'a>,
    name: &'a Name,
    /// The object, and then its owners.
    lineage: Vec<Ref>,
    at: Time,
}

pub async fn read(
    views: &Views,
    families: &Families,
    rights: Arc<dyn ReadRights>,
    selector: &Selector,
    at: Option<Time>,
) -> Result<Why> {
    versions::check(families, &*rights, selector)?;
    let head = versions::reach(views, families, selector, None).await?;
    let Some(name) = versions::resolve(views.pool(), families, &*rights, selector, |_| true).await? else {
        return Err(Answer::now(views, families, &*rights, selector, head).not_found().await?);
    };
    if let Some(at) = at {
        views.log().require_kept(Some(&name.source), Past::Time(at)).await?;
    }
    let filter = Filter { source: Some(name.source.clone()), rights: Some(rights), ..Filter::default() };
    let asked = Asked { views, families, filter: &filter };
    asked.reach().await?;
    let at = at.unwrap_or_else(time::now);
    let last = last(views, &name, at).await?;
    let lineage = last.lineage.as_deref().map_or_else(|| Ok(vec![Ref::of(&name)]), lineage)?;
    let inquiry = Inquiry { asked, name: &name, lineage, at };

    // A recording that is over is judged as of its end.
    let end = last.last_change.unwrap_or(at);
    let mut problems = inquiry.problems(&[]).await?;
    let mut relatives = inquiry.relatives(&problems, end).await?;
    let serving = Vec::from_iter(relatives.iter().filter(|(_, it)| it.role == Role::Serving).map(|(id, _)| *id));
    if !serving.is_empty() {
        problems = inquiry.problems(&serving).await?;
        relatives = inquiry.relatives(&problems, end).await?;
    }
    let onsets = onsets(&problems, end, at);
    let onset = onsets.first().map_or(end, |(time, _)| *time);
    let candidates = inquiry.candidates(&relatives, onset).await?;
    let was_well = inquiry.was_well(onset).await?;
    let mut warnings = inquiry.warnings(&relatives, onset).await?;
    let situation = Situation {
        namespace: name.namespace.clone(),
        onsets,
        was_well,
        kinds: problems.iter().map(|it| it.problem.kind).collect(),
        messages: Vec::from_iter(problems.iter().map(|it| &*it.problem.cause)).join("\n"),
        fields: last.fields.unwrap_or_default(),
        demand: last.demand.unwrap_or_default(),
        relatives,
    };
    let suspects = RANKERS.run(move |_| Ok(situation.rank(candidates))).await?;
    warnings.retain(|it| suspects.is_empty() || it.code != WarningCode::BeforeRecording);
    let state = match last.present {
        Some(false) => "deleted".to_owned(),
        None if last.state.is_none() => "not known at that time".to_owned(),
        _ => last.state.unwrap_or_default(),
    };
    let label = last.label.unwrap_or_else(|| name.key.clone());
    let problems: Vec<Problem> = problems.into_iter().map(|it| it.problem).collect();
    Ok(Why { name: name.clone(), label, at, state, problems, suspects, warnings })
}

async fn last(views: &Views, name: &Name, at: Time) -> Result<Last> {
    let sql = "SELECT coalesce(i.label, s.label) AS label, coalesce(i.lineage, s.lineage) AS lineage, i.present,
                      left(i.fields, 100000) AS fields, i.demand, s.state,
                      (SELECT time FROM annals.projected_changes WHERE source = $3 AND time <= $2 ORDER BY time DESC LIMIT 1) AS last_change
               FROM (SELECT) it
               LEFT JOIN (SELECT * FROM annals.projected_intents WHERE object = $1 AND time <= $2 ORDER BY position DESC, ord DESC LIMIT 1) i ON true
               LEFT JOIN (SELECT * FROM annals.projected_states WHERE object = $1 AND since <= $2 ORDER BY position DESC, ord DESC LIMIT 1) s ON true";
    let query = sqlx::query_as(sql).bind(Ref::of(name).id(&name.source)).bind(at).bind(&name.source);
    timed(query.fetch_one(views.pool())).await
}

/// When the trouble may have begun, the likeliest first. `end` is the time of the last change.
fn onsets(problems: &[Merged], end: Time, at: Time) -> Vec<(Time, f32)> {
    let Some(latest) = problems.iter().map(|it| it.problem.start).max() else { return vec![(end, 1.0)] };
    // One fault often brings several problems, as a crash loop brings a failed deployment.
    let starts = problems.iter().map(|it| it.problem.start);
    let first = starts.filter(|start| latest - *start <= PAUSE * 3).min().unwrap_or(latest);
    let resumed = problems.iter().map(|it| it.resumed).filter(|time| *time <= at).max().unwrap_or(latest);
    let is_stale = problems.iter().all(|it| it.problem.end.is_some_and(|over| at - over > STALE));
    let is_over = problems.iter().all(|it| it.problem.end.is_some_and(|over| over <= at));
    let now = match (is_stale, is_over) {
        (true, _) => 0.4,
        (false, true) => 0.3,
        (false, false) => 0.2,
    };
    vec![(first, 1.0), (latest, 0.8), (resumed, 0.6), (end.max(first), now)]
}

impl Inquiry<'_> {
    fn id(&self, object: &Ref) -> Uuid {
        object.id(&self.name.source)
    }

    /// The rows of an object's parts have one of these as their root.
    fn roots(&self) -> Vec<Uuid> {
        self.lineage.iter().map(|it| self.id(it)).collect()
    }

    /// The problems of the object, of what it owns and of the `others`, that lasted at the moment, or else were the last
    /// before it. Those that lasted come first.
    async fn problems(&self, others: &[Uuid]) -> Result<Vec<Merged>> {
        let sql = format!(
            "SELECT it.* FROM unnest($1::uuid[]) wanted (id), LATERAL (
                 SELECT {columns} FROM annals.projected_problems WHERE root = wanted.id AND lineage_ids && $2 AND since <= $3
                 ORDER BY coalesce(until, 'infinity') DESC LIMIT {MAX_ROWS}
             ) it",
            columns = problems::COLUMNS
        );
        let roots = BTreeSet::from_iter(self.roots().into_iter().chain(others.iter().copied().take(MAX_OWNED)));
        let query = sqlx::query_as(sqlx::AssertSqlSafe(sql)).bind(Vec::from_iter(roots));
        let query = query.bind([&[self.id(&self.lineage[0])], others].concat()).bind(self.at);
        let mut problems = problems::merge(self.asked, timed(query.fetch_all(self.asked.views.pool())).await?)?;
        let end = |it: &Merged| it.problem.end.map_or(self.at, |end| end.min(self.at));
        let last = problems.iter().map(end).max().unwrap_or(self.at);
        problems.retain(|it| last - end(it) <= PAUSE);
        problems
            .sort_by_key(|it| (end(it) < last - TimeDelta::minutes(1), it.problem.kind, std::cmp::Reverse(end(it))));
        problems.truncate(MAX_PROBLEMS);
        Ok(problems)
    }

    async fn relatives(&self, problems: &[Merged], end: Time) -> Result<HashMap<Uuid, Relative>> {
        let onset = problems.iter().map(|it| it.problem.start).max().unwrap_or(end);
        let subject = &self.lineage[0];
        let own = |object: &Ref, predicate: String, weight| Relative {
            object: object.clone(),
            predicate,
            weight,
            role: Role::Own,
            restricts: false,
        };
        let mut start = vec![own(subject, String::new(), 1.0)];
        start.extend(self.lineage[1..].iter().map(|owner| own(owner, format!("owns {subject}"), 0.95)));

        let troubled = HashSet::<&Uuid>::from_iter(problems.iter().flat_map(|it| &it.objects));
        let mut owned = self.owned(onset - STALE).await?;
        owned.sort_by_key(|it| !troubled.contains(&it.object));
        for (place, Owned { object, lineage: text, host }) in owned.iter().enumerate() {
            let object_ref = lineage(text)?.remove(0);
            if place < MAX_OWNED && object_ref != *subject {
                start.push(own(&object_ref, format!("belongs to {subject}"), 0.7));
            }
            if let Some(host) = host {
                let (predicate, weight) = match troubled.contains(object) {
                    true => (format!("is a node on which {subject} has trouble"), 0.75),
                    false => (format!("is a node of {subject}"), 0.55),
                };
                start.push(Relative {
                    object: lineage(host)?.remove(0),
                    predicate,
                    weight,
                    role: Role::Affecting,
                    restricts: false,
                });
            }
        }
        let search = Search { asked: self.asked, source: &self.name.source, since: onset - WINDOW, until: self.at };
        search.from(start).await
    }

    /// What the object has owned since then, newest first.
    async fn owned(&self, since: Time) -> Result<Vec<Owned>> {
        let sql = format!(
            "SELECT object, lineage, (SELECT lineage FROM annals.projected_intents WHERE object = it.host LIMIT 1) AS host FROM (
                 SELECT object, max(lineage) AS lineage, host, max(since) AS since FROM unnest($1::uuid[]) wanted (id), LATERAL (
                     SELECT object, lineage, host, since FROM annals.projected_states
                     WHERE root = wanted.id AND state IS NOT NULL AND coalesce(until, 'infinity') >= $3 AND since <= $4
                       AND $2 = ANY (lineage_ids)
                     ORDER BY coalesce(until, 'infinity') LIMIT 5000
                 ) states GROUP BY object, host ORDER BY since DESC LIMIT {MAX_ROWS}
             ) it ORDER BY since DESC, object"
        );
        let query = sqlx::query_as(sqlx::AssertSqlSafe(sql)).bind(self.roots()).bind(self.id(&self.lineage[0]));
        timed(query.bind(since).bind(self.at).fetch_all(self.asked.views.pool())).await
    }

    /// Whether the object, or a part of it, was doing well at some time in the day before.
    async fn was_well(&self, onset: Time) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM annals.projected_states
                       WHERE root = ANY ($1) AND state IS NOT NULL AND coalesce(until, 'infinity') >= $3 AND since < $4
                         AND $2 = ANY (lineage_ids) AND tone = 'good')";
        let query = sqlx::query_scalar(sql).bind(self.roots()).bind(self.id(&self.lineage[0]));
        timed(query.bind(onset - WINDOW).bind(onset).fetch_one(self.asked.views.pool())).await
    }

    /// The changes of the relatives, and any others in the source close to the onset.
    async fn candidates(&self, relatives: &HashMap<Uuid, Relative>, onset: Time) -> Result<Vec<Candidate>> {
        // What a controller does to an object that nothing owns, as an autoscaler does, is no echo of the object's own.
        let counts = format!(
            "(NOT {IS_FOLDED} OR c.root = c.object AND c.action <> 'create' OR c.cause IS NOT NULL AND c.object = $6)"
        );
        let around = |condition: &str, before: usize, after: usize| {
            let select = format!("SELECT position, ord FROM annals.projected_changes c WHERE {condition}");
            format!(
                "({select} AND time BETWEEN $3 AND $4 ORDER BY time DESC LIMIT {before})
                 UNION ALL ({select} AND time > $4 AND time <= $5 ORDER BY time DESC LIMIT {after})"
            )
        };
        let sql = format!(
            "WITH found AS (
                 SELECT it.* FROM unnest($2::uuid[]) wanted (id), LATERAL ({of_relatives}) it UNION ({others}) UNION ({near})
             )
             SELECT row.* FROM (SELECT * FROM found ORDER BY position DESC LIMIT 2000) found, LATERAL (
                 SELECT {columns} FROM {CHANGES} WHERE (c.position, c.ord) = (found.position, found.ord) LIMIT 1
             ) row",
            of_relatives = around(&format!("object = wanted.id AND {counts}"), 5, 3),
            others = around(&format!("source = $1 AND NOT {IS_FOLDED}"), 200, 50),
            near = around(&format!("source = $1 AND NOT {IS_FOLDED} AND namespace IN ('', $7)"), 200, 50),
            columns = rows::columns(),
        );
        let query = sqlx::query_as::<_, rows::Row>(sqlx::AssertSqlSafe(sql)).bind(&self.name.source);
        let query = query.bind(Vec::from_iter(relatives.keys().copied())).bind(onset - WINDOW);
        let query = query.bind((onset + TimeDelta::seconds(1)).min(self.at)).bind(self.at);
        let query = query.bind(self.id(&self.lineage[0])).bind(&self.name.namespace);
        let rows = timed(query.fetch_all(self.asked.views.pool())).await?;
        let candidate = |row: rows::Row| {
            Ok(Candidate {
                object: row.object,
                names: row.names.clone(),
                growth: row.growth,
                change: row.into_change()?,
            })
        };
        rows.into_iter().filter(|row| self.asked.may_read(&row.name)).map(candidate).collect()
    }

    /// Warns of gaps around the onset, and of the kinds that the object uses and the source does not record.
    async fn warnings(&self, relatives: &HashMap<Uuid, Relative>, onset: Time) -> Result<Vec<Warning>> {
        let used = relatives.values().filter(|it| it.role == Role::Used && !it.object.namespace.is_empty());
        let topics = BTreeSet::from_iter(used.map(|it| &it.object.topic).chain([&self.name.topic]));
        let topics = topics.into_iter().map(|topic| TopicFilter { topic: Some(topic.clone()), key: None });
        // With one topic alone, only its own gaps would count.
        let topics = topics.chain([TopicFilter { topic: Some(self.name.topic.clone()), key: None }]).collect();
        let filter = Filter { topics, since: Some(onset - STALE), until: Some(self.at), ..self.asked.filter.clone() };
        let mut warnings = Asked { filter: &filter, ..self.asked }.warnings().await?;
        warnings.retain(|it| it.code != WarningCode::UnknownName);
        Ok(warnings)
    }
}
