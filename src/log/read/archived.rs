//! Reading what has left Postgres. The log keeps the list of archived files, and an [`Archive`]
//! fetches their pieces.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{TryFutureExt, TryStreamExt};

use super::scan::{Order, Read};
use super::{meta, timed};
use crate::api::resource::id::ResourceId;
use crate::error::{Error, Result};
use crate::event::batch::{Batch, Cursor};
use crate::filter::sieve::Sieve;
use crate::filter::{Filter, Mark};
use crate::log::Log;
use crate::log::objects::ObjectId;
use crate::log::segment::Segment;

/// Of the objects that list the files. Their names are their last positions, and sort as those do.
pub const SEGMENT_KIND: &str = "ArchivedFile";
/// Of the objects that list the files which the log has given up, and has yet to delete.
pub const EXPIRED_KIND: &str = "ExpiredFile";

/// How many groups one reader sifts side by side.
const SIFTED_AT_ONCE: usize = 3;

const FROM_POSITION: &str =
    "SELECT name, value FROM annals.objects WHERE kind = $1 AND namespace = '' AND name >= $2 ORDER BY name LIMIT 1";

pub trait Archive: Send + Sync {
    /// Fails unless the store has the file at its full size. If the file has changed, what is cached of it
    /// is dropped, so that a reader who then takes all of it has checked the file, and not a copy.
    fn revalidate<'a>(&'a self, segment: &'a Segment) -> BoxFuture<'a, Result<()>>;

    /// For each of the file's groups, false if none of its topics, types and keys can pass.
    fn may_match<'a>(&'a self, segment: &'a Segment, filter: &'a Filter) -> BoxFuture<'a, Result<Vec<bool>>>;

    /// The batches of one group: one for each of its positions, or with a sieve at least those that may pass it.
    fn group<'a>(
        &'a self,
        segment: &'a Segment,
        number: usize,
        sieve: Option<Arc<Sieve>>,
    ) -> BoxFuture<'a, Result<Arc<[Batch]>>>;
}

pub fn segment_id(last: u64) -> ObjectId {
    ObjectId::new(SEGMENT_KIND, format!("{last:020}"))
}

/// Takes an object's name and value.
fn parse((name, json): (String, String)) -> Result<Segment> {
    let segment = Segment::parse(json.as_bytes()).and_then(|segment| {
        let is_its_own = segment_id(segment.last().position).name == name;
        if is_its_own { Ok(segment) } else { Err(Error::internal("the manifest is damaged: it ends elsewhere")) }
    });
    segment.map_err(|error| error.about(format_args!("the log's entry for the archived file *-{name}-*.parquet")))
}

impl Log {
    /// A handle that also reads below the floor.
    pub(crate) fn with_archive(self, archive: Arc<dyn Archive>) -> Self {
        Self { archive: Some(archive), ..self }
    }

    fn archive(&self) -> Result<&dyn Archive> {
        self.archive.as_deref().ok_or_else(|| Error::conflict("that is in the archive, which only a server reads"))
    }

    /// The first file that ends at or after this position.
    pub(crate) async fn segment_from(&self, position: u64) -> Result<Option<Segment>> {
        let query = sqlx::query_as(FROM_POSITION).bind(SEGMENT_KIND).bind(segment_id(position).name);
        timed(query.fetch_optional(&self.database.pool)).await?.map(parse).transpose()
    }

    /// The newest files, from the last backwards.
    pub(crate) async fn last_segments(&self, count: u32) -> Result<Vec<Segment>> {
        let sql =
            "SELECT name, value FROM annals.objects WHERE kind = $1 AND namespace = '' ORDER BY name DESC LIMIT $2";
        let query = sqlx::query_as(sql).bind(SEGMENT_KIND).bind(i64::from(count));
        timed(query.fetch_all(&self.database.pool)).await?.into_iter().map(parse).collect()
    }

    /// The Profiles that lead to the files.
    pub(crate) async fn archive_profiles(&self) -> Result<Vec<ResourceId>> {
        let damaged =
            |cause: &dyn std::fmt::Display| Error::internal(format!("the list of archived files is damaged: {cause}"));
        let sql = "SELECT DISTINCT value::json ->> 'Profile' FROM annals.objects WHERE kind = ANY ($1)";
        let query = sqlx::query_scalar(sql).bind([SEGMENT_KIND, EXPIRED_KIND]);
        let found = timed(query.fetch_all(&self.database.pool)).await;
        let found: Vec<String> = found.map_err(|error| if error.is_retryable() { error } else { damaged(&error) })?;
        found.iter().map(|json| serde_json::from_str(json).map_err(|error| damaged(&error))).collect()
    }

    /// The file with this position, which was in the archive when the caller last looked.
    async fn segment_with(&self, position: u64) -> Result<Segment> {
        let segment = self.segment_from(position).await?.filter(|it| it.after.position < position);
        let meta::Bounds { horizon, floor, .. } = meta::bounds(&self.database.pool).await?;
        match segment {
            _ if position <= horizon => Err(meta::pruned(horizon)),
            Some(segment) => Ok(segment),
            None if position > floor => Err(meta::replaced(position)),
            None => {
                Err(Error::internal(format!("the list of archived files is damaged: it lacks position {position}")))
            }
        }
    }

    pub(super) async fn archived_cursor(&self, position: u64) -> Result<Cursor> {
        self.cursor_in(&self.segment_with(position + 1).await?, position).await
    }

    async fn cursor_in(&self, segment: &Segment, position: u64) -> Result<Cursor> {
        let number = segment.group_of(position + 1);
        match segment.before(number) {
            before if before.position == position => Ok(before),
            before => {
                let batches = self.archive()?.group(segment, number, None).await?;
                Ok(batches[(position - before.position - 1) as usize].cursor())
            }
        }
    }

    /// Reads on from `cursor`, at most up to `last`. Also gives where the read's range ends.
    pub(super) async fn read_archive_after(
        &self,
        filter: &Filter,
        cursor: Cursor,
        last: u64,
    ) -> Result<(Read, Cursor)> {
        let segment = self.segment_with(cursor.position + 1).await?;
        if self.cursor_in(&segment, cursor.position).await? != cursor {
            return Err(meta::replaced(cursor.position));
        }
        let last = last.min(segment.last().position);
        let read = self.read_segment(&segment, filter, cursor.position, last, Order::Ascending).await?;
        let end = match read.batches.last().filter(|_| !read.complete) {
            Some(batch) => batch.cursor(),
            None => self.cursor_in(&segment, last).await?,
        };
        Ok((read, end))
    }

    /// Reads back from `last`, at most to above `after`. Also gives above what the read's range starts.
    pub(super) async fn read_archive_before(&self, filter: &Filter, after: u64, last: u64) -> Result<(Read, u64)> {
        let segment = self.segment_with(last).await?;
        let after = after.max(segment.after.position);
        Ok((self.read_segment(&segment, filter, after, last, Order::Descending).await?, after))
    }

    /// Like [`scan::read`](super::scan::read), within one file. It ends with the first group that it gets whole.
    async fn read_segment(
        &self,
        segment: &Segment,
        filter: &Filter,
        after: u64,
        last: u64,
        order: Order,
    ) -> Result<Read> {
        let mut numbers = Vec::from_iter(segment.group_of(after + 1)..=segment.group_of(last));
        numbers.retain(|number| segment.groups[*number].may_match(filter));
        if !numbers.is_empty() {
            if after == segment.after.position && order == Order::Ascending {
                self.archive()?.revalidate(segment).await?;
            }
            let may_match = self.archive()?.may_match(segment, filter).await?;
            numbers.retain(|number| may_match[*number]);
        }
        if order == Order::Descending {
            numbers.reverse();
        }
        let (archive, sieve) = (self.archive()?, filter.sieve().map(Arc::new));
        let group = |number| archive.group(segment, number, sieve.clone()).map_ok(move |batches| (number, batches));
        // The others are fetched only once the sieve has proved to be of use on the first. Sifted groups are not
        // cached, so all that were begun are taken whole.
        let mut waiting = numbers.iter().copied();
        let mut begun = FuturesOrdered::from_iter(waiting.next().map(group));
        let step_bytes = self.read_budget.step_bytes();
        let (mut read, mut bytes) = (Read { batches: Vec::new(), complete: true }, 0);
        while let Some((number, found)) = begun.try_next().await? {
            let is_sifted = found.len() < segment.batches_in(number);
            let mut wanted: Vec<_> = found.iter().filter(|it| it.position > after && it.position <= last).collect();
            if order == Order::Descending {
                wanted.reverse();
            }
            for batch in wanted {
                if !is_sifted && bytes >= step_bytes {
                    return Ok(Read { complete: false, ..read });
                }
                bytes += batch.size();
                read.batches.push(batch.clone());
            }
            read.complete = numbers.last() == Some(&number);
            if !is_sifted {
                break;
            }
            if bytes < step_bytes {
                let room = SIFTED_AT_ONCE - begun.len();
                begun.extend(waiting.by_ref().take(room).map(group));
            }
        }
        Ok(read)
    }

    /// The position of the source's first batch at or after `mark`, if that has left Postgres.
    pub(super) async fn find_archived(&self, source: &str, mark: Mark) -> Result<Option<u64>> {
        // Each epoch's last frame below the floor is kept, which spares most readers the search.
        let sql =
            "SELECT EXISTS (SELECT FROM annals.kept WHERE source = $1 AND ord = 0 AND (epoch, index) >= ($2, $3))";
        let query = sqlx::query_scalar::<_, bool>(sql).bind(source).bind(mark.epoch.cast_signed());
        if !timed(query.bind(i64::try_from(mark.index).unwrap_or(i64::MAX)).fetch_one(&self.database.pool)).await? {
            return Ok(None);
        }
        let mut next = 1;
        while let Some(segment) = self.segment_from(next).await? {
            if let Some(number) = segment.groups.iter().position(|group| group.reaches(source, mark)) {
                let is_it = |it: &&Batch| it.source == source && Mark { epoch: it.epoch, index: it.index } >= mark;
                return Ok(self
                    .archive()?
                    .group(&segment, number, None)
                    .await?
                    .iter()
                    .find(is_it)
                    .map(|it| it.position));
            }
            next = segment.last().position + 1;
        }
        Ok(None)
    }
}
