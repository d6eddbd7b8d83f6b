//! Counts matches by time and topic. One answer covers as many positions as a short time allows, so
//! a page can draw a long log piece by piece, and then add what is new.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::coverage::gaps;
use super::coverage::range;
use super::family::Families;
use crate::api::timeline::{Count, Histogram};
use crate::api::warning;
use crate::error::Result;
use crate::filter::query::{After, Query};
use crate::log::read::count::Counter;
use crate::log::read::select::Selection;
use crate::log::read::subscription::Gate;
use crate::views::Views;

/// An answer takes no further step after this long.
const TIME_LIMIT: Duration = Duration::from_millis(300);
const MAX_BUCKETS: i64 = 240;
const MAX_TOPICS: usize = 100;
/// In seconds. Beyond these, each is four times the one before.
const STEPS: [i64; 11] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 6 * 3600, 24 * 3600];

struct Buckets {
    step: i64,
    topics: BTreeSet<String>,
    counts: BTreeMap<(i64, String), u64>,
}

/// Counts the start of what the query selects, as far back as the packs reach. `min_step` is rounded up to a step that
/// can occur.
pub async fn read(
    views: &Views,
    families: &Families,
    mut query: Query,
    gate: Option<Arc<dyn Gate>>,
    min_step: i64,
) -> Result<Histogram> {
    let log = views.log();
    let horizon = log.bounds().await?.horizon;
    let packs_start = views.packs_start().await?;
    // The packs may reach further back than a replay, which would refuse to start there.
    let counts_indexes = query.counts_indexes();
    let below_horizon = match query.after {
        None if !counts_indexes => Some(packs_start),
        Some(After::Position(position)) if position >= packs_start => Some(position),
        _ => None,
    };
    let below_horizon = below_horizon.filter(|position| *position < horizon);
    if below_horizon.is_some() {
        (query.after, query.after_hash) = (None, None);
    }
    let selection = log.select(query, gate).await?;
    let Selection { start, head, end, .. } = selection;
    let filter = selection.filter.clone();
    let counter = Counter::new(log, &filter, selection.floor);
    let below_horizon = below_horizon.filter(|_| counter.is_some());
    let floor = if counter.is_some() && !counts_indexes { packs_start } else { packs_start.max(horizon) };
    let last = end.unwrap_or(head).min(head);
    let mut after = below_horizon.unwrap_or(start.position.max(floor));
    let mut buckets = Buckets::new(min_step);
    if let Some(since) = filter.since {
        buckets.fit(filter.until.unwrap_or_else(crate::event::time::now).timestamp() - since.timestamp());
    }
    let deadline = Instant::now() + TIME_LIMIT;
    let goes_on = |after| after < last && Instant::now() < deadline;
    if let Some(mut counter) = counter {
        while goes_on(after) {
            let (counts, through) = counter.count(after, last, buckets.step).await?;
            counts.iter().for_each(|it| buckets.add(it.time, &it.topic, it.count));
            after = through;
        }
    } else if after < last {
        let start = if after == start.position { start } else { log.cursor_at(after).await? };
        let mut replay = log.replay(Selection { start, ..selection });
        while goes_on(after) {
            for batch in replay.next_batches().await? {
                batch.events.iter().for_each(|event| buckets.add(batch.time.timestamp(), &event.topic, 1));
            }
            after = replay.cursor().position;
        }
    }
    let counts = buckets.counts.into_iter().map(|((time, topic), count)| Count { time, topic, count }).collect();
    let gaps = gaps::for_chart(views.pool(), &filter).await?;
    let warnings = warning::limited(range::of_histogram(views, families, &filter, floor).await?);
    Ok(Histogram { step: buckets.step, counts, gaps, next: after, head, more: after < last, floor, warnings })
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

    /// Widens the buckets until a span of so many seconds needs at most [`MAX_BUCKETS`].
    fn fit(&mut self, seconds: i64) {
        if seconds / self.step > MAX_BUCKETS {
            self.step = step_from(seconds / MAX_BUCKETS);
            for ((time, topic), count) in std::mem::take(&mut self.counts) {
                *self.counts.entry((time - time.rem_euclid(self.step), topic)).or_default() += count;
            }
        }
    }
}
