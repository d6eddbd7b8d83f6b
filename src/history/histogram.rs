//! Counts matches by time and topic. One answer covers as many positions as a short time allows, so
//! a page can draw a long log piece by piece, and then add what is new.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sqlx::QueryBuilder;
use tokio::time::Instant;

use crate::acl::rights::Rights;
use crate::api::timeline::{Count, Histogram, Span};
use crate::error::Result;
use crate::filter::{Filter, FilterMatch};
use crate::log::Log;
use crate::log::read::scan::{self, Order};
use crate::log::read::select::Selection;
use crate::log::read::timed;
use crate::log::read::window::Window;
use crate::postgres::Pool;

const SEARCH: Duration = Duration::from_millis(300);
const MAX_BUCKETS: i64 = 240;
const MAX_TOPICS: usize = 100;
const MAX_GAPS: i64 = 1000;
/// In seconds. Beyond these, each is four times the one before.
const STEPS: [i64; 11] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 6 * 3600, 24 * 3600];

struct Buckets {
    step: i64,
    topics: BTreeSet<String>,
    counts: BTreeMap<(i64, String), u64>,
}

/// `min_step` is rounded up to a step that can occur.
pub async fn read(log: &Log, selection: Selection, min_step: i64) -> Result<Histogram> {
    let (Selection { filter, start, head, floor, end, .. }, pool) = (selection, &log.database().pool);
    let (mut after, last) = (start.position.max(floor), end.unwrap_or(head).min(head));
    let (mut buckets, mut window, deadline) = (Buckets::new(min_step), Window::default(), Instant::now() + SEARCH);
    if let Some(since) = filter.since {
        buckets.fit(filter.until.unwrap_or_else(crate::event::time::now).timestamp() - since.timestamp());
    }
    while after < last && Instant::now() < deadline {
        after = if is_decided_in_sql(&filter) {
            let (_, through) = window.of((after, last), Order::Ascending);
            count_in_sql(pool, &filter, after, through, &mut buckets).await?;
            window.widen();
            through
        } else {
            let (read, (_, through)) = log.scan(&filter, (after, last), Order::Ascending, &mut window).await?;
            for batch in &read.batches {
                let passed = filter.apply(batch);
                let events = match &passed {
                    FilterMatch::Nothing => &[],
                    FilterMatch::Whole => batch.events.as_slice(),
                    FilterMatch::Part(part) => &part.events,
                };
                events.iter().for_each(|event| buckets.add(batch.time.timestamp(), &event.topic, 1));
            }
            read.batches.last().filter(|_| !read.complete).map_or(through, |batch| batch.position)
        };
    }
    let counts = buckets.counts.into_iter().map(|((time, topic), count)| Count { time, topic, count }).collect();
    let gaps = gaps(pool, &filter).await?;
    Ok(Histogram { step: buckets.step, counts, gaps, next: after, head, more: after < last, floor })
}

/// Whether all that [`scan::narrow`] lets through matches, so that no payload need be read.
fn is_decided_in_sql(Filter { first, last, topics, expression, rights, .. }: &Filter) -> bool {
    (first.is_none() && last.is_none() && expression.is_none())
        && rights.as_deref().is_none_or(|rights| matches!(rights, Rights::Management))
        && (topics.len() == 1 || topics.iter().all(|it| it.key.is_none()))
}

async fn count_in_sql(pool: &Pool, filter: &Filter, after: u64, last: u64, buckets: &mut Buckets) -> Result<()> {
    let mut query = QueryBuilder::new("SELECT extract(epoch FROM bucket)::bigint, topic, count FROM (SELECT date_bin(");
    query
        .push("make_interval(secs => ")
        .push_bind(buckets.step as f64)
        .push("), time, 'epoch') AS bucket, topic, count(*)");
    query.push(" FROM annals.log WHERE position > ").push_bind(after.cast_signed());
    query.push(" AND position <= ").push_bind(last.cast_signed());
    scan::narrow(&mut query, filter);
    let rows: Vec<(i64, String, i64)> =
        timed(query.push(" GROUP BY 1, 2) it").build_query_as().fetch_all(pool)).await?;
    rows.into_iter().for_each(|(time, topic, count)| buckets.add(time, &topic, count.cast_unsigned()));
    Ok(())
}

async fn gaps(pool: &Pool, filter: &Filter) -> Result<Vec<Span>> {
    let sql = "SELECT source, least(since, time) AS since, time AS until, reason FROM annals.projected_gaps
               WHERE source = coalesce($1, source) AND time >= coalesce($2, time)
                 AND least(since, time) <= coalesce($3, time) ORDER BY position DESC LIMIT $4";
    let query = sqlx::query_as(sql).bind(&filter.source).bind(filter.since).bind(filter.until).bind(MAX_GAPS);
    let mut gaps: Vec<Span> = timed(query.fetch_all(pool)).await?;
    gaps.retain(|gap| filter.rights.as_ref().is_none_or(|rights| rights.sees_source(&gap.source)));
    Ok(gaps)
}

fn step_from(least: i64) -> i64 {
    let longer = std::iter::successors(STEPS.last().copied(), |step| step.checked_mul(4));
    STEPS.into_iter().chain(longer).find(|step| *step >= least).unwrap_or(least)
}

impl Buckets {
    fn new(min_step: i64) -> Self {
        Self { step: step_from(min_step), topics: BTreeSet::new(), counts: BTreeMap::new() }
    }

    fn add(&mut self, time: i64, topic: &str, count: u64) {
        if self.topics.len() < MAX_TOPICS && !self.topics.contains(topic) {
            self.topics.insert(topic.to_owned());
        }
        let topic = self.topics.get(topic).cloned().unwrap_or_default();
        *self.counts.entry((time - time.rem_euclid(self.step), topic)).or_default() += count;
        if let Some((first, last)) = self.counts.keys().next().zip(self.counts.keys().next_back()) {
            self.fit(last.0 - first.0);
        }
    }

    /// Widens the buckets until so many seconds take few enough.
    fn fit(&mut self, seconds: i64) {
        if seconds / self.step > MAX_BUCKETS {
            self.step = step_from(seconds / MAX_BUCKETS);
            for ((time, topic), count) in std::mem::take(&mut self.counts) {
                *self.counts.entry((time - time.rem_euclid(self.step), topic)).or_default() += count;
            }
        }
    }
}
