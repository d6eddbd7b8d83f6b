//! Counts events by time and topic in Postgres, without reading their payloads.

use sqlx::QueryBuilder;

use super::scan::{self, Order};
use super::timed;
use super::window::Window;
use crate::api::timeline::Count;
use crate::error::Result;
use crate::filter::Filter;
use crate::log::Log;

/// Counts the events that pass a filter, one window of positions at a time. At or below the floor it reads packs.
pub struct Counter<'a> {
    log: &'a Log,
    filter: &'a Filter,
    floor: u64,
    window: Window,
}

impl<'a> Counter<'a> {
    /// Returns `None` if SQL cannot decide the filter, that is if [`scan::narrow`] lets through more than matches.
    pub fn new(log: &'a Log, filter: &'a Filter, floor: u64) -> Option<Self> {
        let Filter { first, last, topics, expression, search, rights, .. } = filter;
        let is_exact = (first.is_none() && last.is_none() && expression.is_none() && search.is_none())
            && rights.as_ref().is_none_or(|rights| rights.sees_all())
            && (topics.len() == 1 || topics.iter().all(|it| it.key.is_none()));
        is_exact.then(|| Self { log, filter, floor, window: Window::default() })
    }

    /// Counts some of the positions above `after`, at most up to `last`, in buckets of `step` seconds.
    /// Returns the counts, and the last position that they cover.
    pub async fn count(&mut self, after: u64, last: u64, step: i64) -> Result<(Vec<Count>, u64)> {
        let is_packed = after < self.floor;
        let last = if is_packed { last.min(self.floor) } else { last };
        let (_, through) = self.window.of((after, last), Order::Ascending);
        let mut query = QueryBuilder::new("SELECT extract(epoch FROM bucket)::bigint, topic, count FROM (");
        query.push("SELECT date_bin(make_interval(secs => ").push_bind(step as f64);
        query.push("), time, 'epoch') AS bucket, topic, count(*)");
        if is_packed {
            let Filter { since, until, .. } = *self.filter;
            query.push(" FROM annals.packed_events(int8range(").push_bind(after.cast_signed());
            query.push(", ").push_bind(through.cast_signed()).push(", '(]'), tstzrange(").push_bind(since);
            query.push(", ").push_bind(until.map(|until| since.map_or(until, |since| until.max(since)))).push("))");
        } else {
            query.push(" FROM annals.log");
        }
        query.push(" WHERE position > ").push_bind(after.cast_signed());
        query.push(" AND position <= ").push_bind(through.cast_signed());
        scan::narrow(&mut query, self.filter);
        query.push(" GROUP BY 1, 2) it");
        let rows: Vec<(i64, String, i64)> = timed(query.build_query_as().fetch_all(&self.log.database.pool)).await?;
        self.window.widen();
        let counts = rows.into_iter().map(|(time, topic, count)| Count { time, topic, count: count.cast_unsigned() });
        Ok((counts.collect(), through))
    }
}
