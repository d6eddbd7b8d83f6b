//! `annals problems`: what went wrong, once for each workload however many of its Pods have it.

use std::collections::{BTreeMap, HashSet};

use chrono::TimeDelta;
use uuid::Uuid;

use super::{Asked, IN_PLACE, Time, lineage, variant};
use crate::api::incident::{Problem, ProblemKind, Problems};
use crate::api::warning::{Warning, WarningCode};
use crate::error::Result;
use crate::history::observation::Ref;
use crate::log::read::timed;

/// Trouble that comes back within this time is the same problem. A kubelet waits up to 5 minutes between restarts.
pub const PAUSE: TimeDelta = TimeDelta::minutes(10);
/// How many rows one answer merges, and how many problems it has.
const MAX_ROWS: usize = 10_000;
const MAX_PROBLEMS: usize = 1000;

pub(super) const COLUMNS: &str = "source, object, root, label, lineage, kind, cause, count, since, until, resumed";

/// One part of one object in trouble.
#[derive(sqlx::FromRow)]
pub(super) struct Row {
    source: String,
    object: Uuid,
    root: Uuid,
    label: String,
    lineage: String,
    kind: String,
    cause: String,
    #[sqlx(try_from = "i64")]
    count: u64,
    since: Time,
    until: Option<Time>,
    resumed: Time,
}

/// The rows of one problem together.
pub struct Merged {
    pub problem: Problem,
    pub objects: HashSet<Uuid>,
    /// When it last began again, or spread to another object.
    pub resumed: Time,
    /// The end and the last start of the row that the cause is from.
    told: (Time, Time),
    /// How many owners the counted objects have. An owner often repeats what its parts say, so only the lowest count.
    depth: usize,
}

pub async fn read(asked: Asked<'_>) -> Result<Problems> {
    let (merged, mut is_cut) = find(asked).await?;
    let mut problems = Vec::from_iter(merged.into_iter().map(|it| it.problem));
    is_cut |= problems.drain(..problems.len().saturating_sub(MAX_PROBLEMS)).count() > 0;
    let mut warnings = asked.warnings().await?;
    let cut =
        "there are more problems than an answer holds, and these are the newest: give a shorter time, or a namespace";
    warnings.extend(is_cut.then(|| Warning::new(WarningCode::Truncated, cut)));
    Ok(Problems { problems, warnings })
}

/// Also returns whether older ones may have been left out.
pub async fn find(asked: Asked<'_>) -> Result<(Vec<Merged>, bool)> {
    asked.reach().await?;
    // A problem that reaches into the time keeps the start that rows just before give it.
    let sql = format!(
        "SELECT {COLUMNS} FROM annals.projected_problems
         WHERE {IN_PLACE} AND coalesce(until, 'infinity') >= coalesce($4::timestamptz - interval '1 hour', '-infinity')
           AND since < coalesce($5::timestamptz, 'infinity')
         ORDER BY coalesce(until, 'infinity') DESC LIMIT {MAX_ROWS}"
    );
    let (since, until) = (asked.filter.since, asked.filter.until);
    let rows: Vec<Row> = timed(asked.query(sql).bind(since).bind(until).fetch_all(asked.views.pool())).await?;
    let is_cut = rows.len() == MAX_ROWS;
    let mut merged = merge(asked, rows)?;
    merged.retain(|Merged { problem: it, .. }| {
        it.end.zip(since).is_none_or(|(end, since)| end >= since)
            && asked.finds(&[&it.name.topic, &it.name.namespace, &it.label, &it.title, &it.example, &it.cause])
    });
    Ok((merged, is_cut))
}

/// The problems of the rows that the reader may see, by their start.
pub(super) fn merge(asked: Asked<'_>, mut rows: Vec<Row>) -> Result<Vec<Merged>> {
    rows.sort_by_key(|row| (row.since, row.object));
    let mut all = Vec::<Merged>::new();
    let mut last = BTreeMap::<(Uuid, ProblemKind), usize>::new();
    for row in rows {
        let lineage = lineage(&row.lineage)?;
        let may_read = |object: &Ref| asked.may_read(&object.clone().into_name(&row.source));
        if !may_read(&lineage[0]) || !asked.names(&lineage, &row.label) {
            continue;
        }
        let key = (row.root, variant(&row.kind)?);
        let goes_on = |at: &usize| all[*at].problem.end.is_none_or(|end| row.since - end <= PAUSE);
        let at = last.get(&key).copied().filter(goes_on).unwrap_or(all.len());
        if at == all.len() {
            all.push(Merged::new(&row, key.1, &lineage));
            last.insert(key, at);
        }
        all[at].add(row, &lineage);
    }
    Ok(all)
}

impl Merged {
    fn new(row: &Row, kind: ProblemKind, lineage: &[Ref]) -> Self {
        let root = lineage[lineage.len() - 1].clone();
        let problem = Problem {
            start: row.since,
            end: Some(row.since),
            label: if lineage.len() == 1 { row.label.clone() } else { root.key.clone() },
            name: root.into_name(&row.source),
            kind,
            title: String::new(),
            count: 0,
            objects: 0,
            example: String::new(),
            cause: String::new(),
        };
        Self { problem, objects: HashSet::new(), resumed: row.since, told: Default::default(), depth: 0 }
    }

    fn add(&mut self, row: Row, lineage: &[Ref]) {
        let problem = &mut self.problem;
        problem.end = problem.end.zip(row.until).map(|(end, until)| end.max(until));
        self.resumed = self.resumed.max(row.resumed);
        if lineage.len() < self.depth {
            return;
        }
        if lineage.len() > self.depth {
            (self.depth, self.told, problem.count) = (lineage.len(), Default::default(), 0);
            self.objects.clear();
        }
        self.objects.insert(row.object);
        problem.count += row.count;
        problem.objects = self.objects.len() as u64;
        // Three Pods that have crashed once each are no loop.
        problem.title = problem.kind.title((problem.count + 1).saturating_sub(problem.objects)).to_owned();
        let told = (row.until.unwrap_or(Time::MAX_UTC), row.resumed);
        if told >= self.told {
            self.told = told;
            problem.example = format!("{} {}", lineage[0].topic, row.label);
            problem.cause = row.cause;
        }
    }
}
