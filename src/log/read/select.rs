//! Resolves a query against the log: which source it means, and at which position it starts.

use std::sync::Arc;

use super::subscription::{Gate, authorize};
use super::{meta, timed};
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::source;
use crate::filter::query::{ANY, After, Query};
use crate::filter::{Filter, Mark};
use crate::log::{Log, epochs, retirement};
use crate::postgres::Pool;

pub struct Selection {
    pub filter: Filter,
    /// Nothing at or below this is wanted.
    pub start: Cursor,
    /// The head when the query was resolved.
    pub head: u64,
    /// The floor then.
    pub floor: u64,
    /// The last position that can match, if the source has already gone past `until_index`.
    pub end: Option<u64>,
    /// Absent if the reader may see all.
    pub gate: Option<Arc<dyn Gate>>,
}

impl Log {
    /// A query without a source reads the default one, and one without a namespace reads all.
    pub(crate) async fn select(&self, query: Query, gate: Option<Arc<dyn Gate>>) -> Result<Selection> {
        query.expression.iter().try_for_each(|expression| expression.check_room())?;
        let pool = &self.database.pool;
        let bounds = meta::bounds(pool).await?;
        let source = match query.source.as_deref() {
            Some(ANY) => None,
            Some(name) => Some(source_named(pool, name, &bounds.default_source).await?),
            None => Some(bounds.default_source.clone()),
        };
        let (first, last) = marks(pool, &query, source.as_deref()).await?;
        let mut filter = Filter {
            source,
            hidden_sources: if query.hides_retired { self.retired_sources().await? } else { Vec::new() },
            first,
            last,
            since: query.since,
            until: query.until,
            topics: query.topics,
            types: query.types,
            namespace: query.namespace.filter(|namespace| namespace != ANY),
            expression: query.expression,
            search: query.search,
            rights: None,
        };
        authorize(gate.as_deref(), &mut filter, bounds.head.position).await?;

        let head = bounds.head.position;
        let position = match (query.after, filter.source.as_deref().zip(first)) {
            (Some(After::Position(position)), _) if position > head => {
                let message =
                    format!("position {position} is past the head, {head}: the log was replaced, or this is another");
                return Err(Error::new(ErrorKind::Replaced, message));
            }
            (Some(After::Position(position)), _) => position,
            (Some(After::Now), _) => head,
            (None, Some((source, first))) => {
                let found = self.find(source, first).await?;
                found.map_or(head, |position| position - 1).clamp(bounds.horizon.min(head), head)
            }
            (None, None) => bounds.horizon,
        };
        // After the search, since retention can take batches during one. Without an index, a read starts
        // at the oldest kept, unless all that it asks for is gone.
        let needed = first.filter(|first| first.index > 0).or(last).filter(|_| query.after.is_none());
        if let Some((source, mark)) = filter.source.as_deref().zip(needed)
            && epochs::pruned_from(&epochs::load(pool, Some(source)).await?, mark)
        {
            return Err(meta::pruned(meta::bounds(pool).await?.horizon));
        }
        let start = if position == head { bounds.head } else { self.cursor_at(position).await? };
        match query.after_hash {
            Some(_) if !matches!(query.after, Some(After::Position(_))) => {
                Err(Error::invalid("after_hash needs the position that it belongs to, in after"))
            }
            Some(hash) if hash != start.hash => Err(meta::replaced(position)),
            _ => Ok(Selection { end: self.end(&filter).await?, filter, start, head, floor: bounds.floor, gate }),
        }
    }

    /// The source that one of Nomad's clients means by a region, or by none.
    pub(crate) async fn source_of_region(&self, region: Option<&str>) -> Result<String> {
        let default = self.bounds().await?.default_source;
        source_named(&self.database.pool, region.unwrap_or(&default), &default).await
    }

    /// Lets readers name a source by the region of its cluster.
    pub(crate) async fn set_region(&self, source: &str, region: Option<&str>) -> Result<()> {
        let sql = "UPDATE annals.sources SET region = $2 WHERE name = $1 AND region IS DISTINCT FROM $2";
        timed(sqlx::query(sql).bind(source).bind(region).execute(&self.database.pool)).await.map(drop)
    }

    /// The last position that can match, once the filter's source has gone past its last mark.
    pub(super) async fn end(&self, filter: &Filter) -> Result<Option<u64>> {
        let Some((source, last)) = filter.source.as_deref().zip(filter.last) else { return Ok(None) };
        Ok(self.find(source, Mark { index: last.index + 1, ..last }).await?.map(|position| position - 1))
    }

    /// The position of the source's first batch at or after `mark`.
    async fn find(&self, source: &str, mark: Mark) -> Result<Option<u64>> {
        let sql = "SELECT position FROM annals.log WHERE source = $1 AND ord = 0 AND (epoch, index) >= ($2, $3)
                   ORDER BY epoch, index, position LIMIT 1";
        let index = i64::try_from(mark.index).unwrap_or(i64::MAX);
        let query = sqlx::query_scalar(sql).bind(source).bind(mark.epoch.cast_signed()).bind(index);
        let stored = timed(query.fetch_optional(&self.database.pool)).await?.map(i64::cast_unsigned);
        Ok(self.find_archived(source, mark).await?.or(stored))
    }
}

/// The source that a reader means. A name that no source has may be a region, as Nomad's clients send it.
async fn source_named(pool: &Pool, name: &str, default: &str) -> Result<String> {
    let query = sqlx::query_scalar("SELECT name FROM annals.sources WHERE $1 IN (name, region)").bind(name);
    let mut found: Vec<String> = timed(query.fetch_all(pool)).await?;
    if found.len() > 1 {
        // A cluster often has the region of the one that it has replaced.
        let retired = retirement::retired(pool).await?;
        found.retain(|source| source == name || !retired.contains(source));
    }
    let has = |wanted: &str| found.iter().any(|source| source == wanted);
    let source = match found.as_slice() {
        _ if has(name) => name,
        _ if name == source::GLOBAL || has(default) => default,
        [] => name,
        [only] => only.as_str(),
        _ => {
            let message = format!("several recorded clusters have the region {name}: give the name of one's source");
            return Err(Error::invalid(message));
        }
    };
    Ok(source.to_owned())
}

/// Places `index` and `until_index` in their epochs.
async fn marks(pool: &Pool, query: &Query, source: Option<&str>) -> Result<(Option<Mark>, Option<Mark>)> {
    // Nomad's clients always send an index, and these two mean the oldest kept.
    let index = query.index.filter(|index| *index > 1);
    if index.is_none() && query.epoch.is_none() && query.until_index.is_none() {
        return Ok((None, None));
    }
    let Some(source) = source else {
        return Err(Error::invalid(
            "index, epoch and until_index count within one source: name it, or use after with source=*",
        ));
    };
    let epochs = epochs::load(pool, Some(source)).await?;
    let epoch = query.epoch.or(index.map(|index| epochs::reaching(&epochs, index - 1)));
    let first = epoch.filter(|_| query.after.is_none()).map(|epoch| Mark { epoch, index: index.unwrap_or(0) });
    let last =
        query.until_index.map(|index| Mark { epoch: epoch.unwrap_or_else(|| epochs::reaching(&epochs, index)), index });
    Ok((first, last))
}
