//! One reader's way forward through the log: from the archive and Postgres while it is behind, then from
//! the feed.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::budget::{Charged, MIN_STEP_BYTES, Reader};
use super::filtering;
use super::meta::{self, Confirmed};
use super::scan::{self, Order};
use super::select::Selection;
use super::window::Window;
use crate::api::answers::End;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::limits::MIB;
use crate::filter::{Filter, FilterMatch, ReadRights};
use crate::log::Log;
use crate::log::feed::{Entry, Ring};
use crate::log::metrics::Counted;
use crate::work::Workers;

/// What one step takes from the feed. A stalled client pins no more than this, or one batch.
const STEP_BYTES: usize = MIB / 4;
/// How many readers of a server may hold a second read.
pub(in crate::log) const READS_AHEAD: usize = 4;

/// On an async thread, to encode a full read would hold up the one that is read ahead.
static ENCODERS: Workers = Workers::new(4);

/// Says what a reader may see, or that it may see nothing any more.
pub trait Gate: Send + Sync {
    /// The rights as they were at this position, or later.
    fn rights_at(&self, position: u64) -> BoxFuture<'_, Result<Arc<dyn ReadRights>>>;
}

/// Gives the filter the reader's rights as of `position`, unless those leave nothing of what it names.
pub(super) async fn authorize(gate: Option<&dyn Gate>, filter: &mut Filter, position: u64) -> Result<()> {
    if let Some(gate) = gate {
        let rights = gate.rights_at(position).await?;
        rights.require_for(filter)?;
        filter.rights = Some(rights);
    }
    Ok(())
}

/// A frame that passed the filter, as a line of JSON.
pub struct Line {
    pub position: u64,
    pub text: Bytes,
}

impl Line {
    /// What has passed of a batch. `whole` gives the line of all of it.
    fn of(batch: &Batch, passed: FilterMatch, whole: impl FnOnce() -> Bytes) -> Option<Self> {
        let text = match passed {
            FilterMatch::Nothing => return None,
            FilterMatch::Whole => whole(),
            FilterMatch::Part(places) => batch.part(&places).to_line(),
        };
        Some(Self { position: batch.position, text })
    }
}

impl scan::Read {
    /// At most `limit` lines, which is not 0, and the last batch that they account for, unless that is the end of
    /// the range.
    pub(super) async fn into_lines(self, filter: &Filter, limit: usize) -> Result<(Vec<Line>, Option<Cursor>)> {
        let (filtered, reached) = self.filtered(filter, limit).await?;
        let passed = filtered.iter().filter(|(_, passed)| !matches!(passed, FilterMatch::Nothing));
        let is_small = passed.map(|(batch, _)| batch.size()).sum::<usize>() <= STEP_BYTES;
        let lines = filtered.into_iter().filter_map(|(batch, passed)| Line::of(&batch, passed, || batch.to_line()));
        Ok((if is_small { lines.collect() } else { ENCODERS.run(|_| Ok(lines.collect())).await? }, reached))
    }

    async fn filtered(self, filter: &Filter, limit: usize) -> Result<(Vec<(Batch, FilterMatch)>, Option<Cursor>)> {
        let count = self.batches.len();
        let filtered = filtering::apply(filter, self.batches, limit).await?;
        let matched = filtered.iter().filter(|(_, passed)| !matches!(passed, FilterMatch::Nothing)).count();
        let is_at_end = self.complete && filtered.len() == count && matched < limit;
        let reached = filtered.last().filter(|_| !is_at_end).map(|(batch, _)| batch.cursor());
        Ok((filtered, reached))
    }
}

/// Every match up to the cursor has been given, once and in order. An error changes nothing, so a
/// step can be tried again.
pub struct Subscription {
    log: Log,
    filter: Filter,
    gate: Option<Arc<dyn Gate>>,
    cursor: Cursor,
    /// The newest position known to exist.
    head: u64,
    /// What is at or below this is known to have left Postgres.
    floor: u64,
    /// The last position to read, and why.
    end: Option<(u64, End)>,
    state: State,
    /// Absent for a reader that ends at the head.
    following: Option<Following>,
    /// Whether a step in batches may start the next read.
    reads_ahead: bool,
}

enum State {
    /// Reading Postgres, up to `head`.
    CatchingUp {
        window: Window,
        ahead: Option<Ahead>,
        _counted: Option<Counted>,
    },
    Live,
}

/// A read that goes on while the one before is encoded and sent.
struct Ahead {
    range: (Cursor, u64),
    task: AbortOnDropHandle<Result<(Charged, Confirmed, Window)>>,
    next: oneshot::Receiver<(Cursor, Window)>,
    _permit: OwnedSemaphorePermit,
}

/// Reads from Postgres, and then checks that the cursor is still there. If the read was full, it tells `next` before
/// the check where another would start, so that Postgres need not wait for it.
async fn read_confirmed(
    log: Log,
    filter: Filter,
    cursor: Cursor,
    last: u64,
    mut window: Window,
    reader: Reader,
    next: oneshot::Sender<(Cursor, Window)>,
) -> Result<(Charged, Confirmed, Window)> {
    let scanning = log.scan(&filter, (cursor.position, last), Order::Ascending, &mut window);
    let ((read, charge), (_, last)) = log.read_budget.read(reader, &log.read_budget.scans, scanning).await?;
    let cut_at = read.batches.last().filter(|_| !read.complete).map(Batch::cursor);
    _ = cut_at.map(|end| next.send((end, window)));
    let reached = cut_at.map_or(last, |end| end.position);
    let confirmed = match (meta::confirm(&log.database.pool, cursor, reached).await, read.batches.last()) {
        // If the window ends in a hole, what is before that must still be given, and show where it starts.
        (Err(error), Some(last)) if error.kind() == ErrorKind::Replaced => {
            meta::confirm(&log.database.pool, cursor, last.position).await
        }
        (confirmed, _) => confirmed,
    }?;
    // A failover may have come between the read and its check.
    if let (Confirmed::At(end), Some(last)) = (&confirmed, read.batches.last().map(Batch::cursor))
        && *end != last
        && !log.holds(last).await?
    {
        return Err(Error::unavailable("the log lost its end during a read"));
    }
    Ok(((read, charge), confirmed, window))
}

struct Following {
    ring: watch::Receiver<Ring>,
    /// The ring's generation before the cursor was last checked against the database.
    generation: Option<u64>,
    _counted: Counted,
}

impl Log {
    /// Reads the selection up to the head as it was then.
    pub(crate) fn replay(&self, selection: Selection) -> Subscription {
        Subscription::new(self, selection, None)
    }

    /// Reads what passes `filter` after `start`, up to the head as it is now. It is for the server's own readers,
    /// which read the primary, so that a standby in trouble cannot hold them up.
    pub(crate) async fn replay_after(&self, start: Cursor, filter: Filter) -> Result<Subscription> {
        let meta::Bounds { head, floor, .. } = self.bounds().await?;
        let primary = Self { standby: None, ..self.clone() };
        Ok(primary.replay(Selection { filter, start, head: head.position, floor, end: None, gate: None }))
    }

    /// Reads the selection, and then whatever is appended.
    pub(crate) fn follow(&self, selection: Selection) -> Subscription {
        let following =
            Following { ring: self.feed.subscribe(), generation: None, _counted: Counted::new(&self.metrics.tails) };
        Subscription::new(self, selection, Some(following))
    }
}

impl Subscription {
    fn new(
        log: &Log,
        Selection { filter, start, head, floor, end, gate }: Selection,
        following: Option<Following>,
    ) -> Self {
        let end = end.map(|end| (end, End::UntilIndex)).or(following.is_none().then_some((head, End::Head)));
        let mut tail = Self {
            log: log.clone(),
            filter,
            gate,
            cursor: start,
            head,
            floor,
            end,
            state: State::Live,
            following,
            reads_ahead: true,
        };
        tail.fall_behind(head);
        tail
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    pub(super) fn log(&self) -> &Log {
        &self.log
    }

    pub(super) fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Makes a [replay](Log::replay) go on after `cursor`, up to the head as it is now. The window keeps the
    /// size that earlier reads have found. Fails as `Replaced` if the cursor is past the head, or is at the
    /// head with another hash.
    ///
    /// From then on it reads nothing ahead, since it cannot know where the next step starts.
    pub async fn seek(&mut self, cursor: Cursor) -> Result<()> {
        let meta::Bounds { head, floor, .. } = self.log.bounds().await?;
        if cursor.position >= head.position && cursor != head {
            return Err(meta::replaced(cursor.position));
        }
        self.cursor = cursor;
        self.reads_ahead = false;
        self.head = head.position;
        self.floor = floor;
        self.end = Some((head.position, End::Head));
        Ok(())
    }

    /// Reads nothing above `position`.
    pub fn end_at(&mut self, position: u64) {
        if self.end.is_none_or(|(end, _)| position < end) {
            self.end = Some((position, End::Head));
        }
    }

    /// Why nothing more will come, if that is so.
    pub fn ended(&self) -> Option<End> {
        self.end.filter(|(end, _)| self.cursor.position >= *end).map(|(_, why)| why)
    }

    /// Takes one bounded step, which gives at most `limit` lines and may give none. At the head it
    /// waits for a batch, until `deadline`.
    pub async fn step(&mut self, limit: usize, deadline: Instant) -> Result<Vec<Line>> {
        // What reads the database is boxed, or every idle tail would hold the room for it.
        match self.state {
            _ if self.ended().is_some() => Ok(Vec::new()),
            State::CatchingUp { .. } if self.cursor.position < self.head => Box::pin(self.read_stored(limit)).await,
            _ => {
                self.state = State::Live;
                self.read_feed(limit, deadline).await
            }
        }
    }

    /// One bounded step of a [replay](Log::replay), as batches.
    pub async fn next_batches(&mut self) -> Result<Vec<Batch>> {
        let ((read, _charge), end) = self.read_next(Reader::Server, self.reads_ahead).await?;
        let (filtered, reached) = read.filtered(&self.filter, usize::MAX).await?;
        self.cursor = reached.unwrap_or(end);
        let passed = filtered.into_iter().filter_map(|(batch, passed)| match passed {
            FilterMatch::Nothing => None,
            FilterMatch::Whole => Some(batch),
            FilterMatch::Part(places) => Some(batch.part(&places)),
        });
        Ok(passed.collect())
    }

    async fn read_stored(&mut self, limit: usize) -> Result<Vec<Line>> {
        if limit == 0 {
            return Ok(Vec::new());
        }
        let ((read, _charge), end) = self.read_next(Reader::Client, limit == usize::MAX).await?;
        // A reader that is far behind must not keep old rights until it comes to their end.
        self.authorize(self.head.max(self.log.head().position)).await?;
        let (lines, reached) = read.into_lines(&self.filter, limit).await?;
        self.cursor = reached.unwrap_or(end);
        Ok(lines)
    }

    /// Reads what follows the cursor, and gives the cursor after all of that. A reader that `takes_all`
    /// has the next read started, if this one was full.
    async fn read_next(&mut self, reader: Reader, takes_all: bool) -> Result<(Charged, Cursor)> {
        let (cursor, last) = (self.cursor, self.head.min(self.end.map_or(u64::MAX, |(end, _)| end)));
        if let State::CatchingUp { window, ahead, .. } = &mut self.state
            && cursor.position >= self.floor
        {
            let (log, filter) = (&self.log, &self.filter);
            let step = |cursor, window| {
                let (sender, next) = oneshot::channel();
                (read_confirmed(log.clone(), filter.clone(), cursor, last, window, reader, sender).boxed(), next)
            };
            let (reading, next) = match ahead.take().filter(|ahead| ahead.range == (cursor, last)) {
                Some(Ahead { task, next, .. }) => {
                    let panicked = |error| Err(Error::internal(format!("reading ahead: {error}")));
                    (task.unwrap_or_else(panicked).boxed(), next)
                }
                None => step(cursor, *window),
            };
            let start_next = async {
                let is_wanted =
                    |(end, _): &(Cursor, _)| takes_all && end.position < last && !log.read_budget.is_tight();
                let (end, window) = next.await.ok().filter(is_wanted)?;
                let _permit = log.reads_ahead.clone().try_acquire_owned().ok()?;
                let (reading, next) = step(end, window);
                Some(Ahead { range: (end, last), task: AbortOnDropHandle::new(tokio::spawn(reading)), next, _permit })
            };
            let (result, started) = join(reading, start_next).await;
            let (read, confirmed);
            (read, confirmed, *window) = result?;
            match confirmed {
                Confirmed::At(end) => {
                    *ahead = started;
                    return Ok((read, end));
                }
                Confirmed::Archived { floor } => self.floor = floor,
            }
        }
        let reading = self.log.read_archive_after(&self.filter, cursor, last.min(self.floor));
        self.log.read_budget.read(reader, &self.log.read_budget.archive_reads, reading).await
    }

    async fn read_feed(&mut self, limit: usize, deadline: Instant) -> Result<Vec<Line>> {
        let Some(following) = &mut self.following else {
            return Ok(Vec::new());
        };
        let entries = loop {
            let most_bytes = STEP_BYTES.min(self.log.read_budget.step_bytes());
            match following.entries_after(self.cursor, most_bytes, &mut self.head) {
                None => return Box::pin(self.ask_database()).await.map(|()| Vec::new()),
                Some(entries) if !entries.is_empty() => break entries,
                Some(_) if tokio::time::timeout_at(deadline, following.ring.changed()).await.is_err() => {
                    // A token can expire while nothing happens.
                    return self.authorize(self.head).await.map(|()| Vec::new());
                }
                Some(_) => {}
            }
        };
        self.authorize(self.head).await?;
        // At least one, so that a reader who wants no line still learns that its selection has ended.
        let filtered = filtering::apply(&self.filter, entries, limit.max(1)).await?;
        if limit > 0 && filtered.iter().any(needs_large_copy) {
            Box::pin(self.log.read_budget.room()).await?;
        }
        let mut lines = Vec::new();
        for (entry, passed) in filtered {
            let Entry { batch, line, .. } = &*entry;
            if self.filter.ends_at(batch) {
                self.end = Some((self.cursor.position, End::UntilIndex));
            }
            if lines.len() == limit || self.ended().is_some() {
                break;
            }
            lines.extend(Line::of(batch, passed, || line.clone()));
            self.cursor = batch.cursor();
        }
        // A tail that matches nothing would otherwise run through the ring without a pause.
        tokio::task::consume_budget().await;
        Ok(lines)
    }

    async fn authorize(&mut self, position: u64) -> Result<()> {
        authorize(self.gate.as_deref(), &mut self.filter, position).await
    }

    /// Finds out how far behind the cursor is, and whether it still belongs to this log.
    async fn ask_database(&mut self) -> Result<()> {
        let pool = &self.log.database.pool;
        // It may be the feed that is out of date.
        self.log.feed.wake();
        let generation = self.following.as_ref().map(|following| following.ring.borrow().generation);
        let head = meta::bounds(pool).await?.head.position;
        meta::confirm(pool, self.cursor, self.cursor.position).await?;
        if let Some(end) = self.log.end(&self.filter).await? {
            self.end = self.end.filter(|(earlier, _)| *earlier < end).or(Some((end, End::UntilIndex)));
        }
        if let Some(following) = &mut self.following {
            following.generation = generation;
        }
        self.fall_behind(head);
        Ok(())
    }

    fn fall_behind(&mut self, head: u64) {
        let counted = self.following.as_ref().map(|_| Counted::new(&self.log.metrics.tails_behind));
        self.head = head;
        self.state = State::CatchingUp { window: Window::default(), ahead: None, _counted: counted };
    }
}

/// A reader that gets all of an entry shares its line with the others. For a part, it needs a line of its own.
fn needs_large_copy((entry, passed): &(Arc<Entry>, FilterMatch)) -> bool {
    let FilterMatch::Part(places) = passed else { return false };
    places.iter().map(|place| entry.batch.events[*place].size()).sum::<usize>() > MIN_STEP_BYTES
}

impl Following {
    /// The next entries, or `None` if only the database can say what follows the cursor.
    fn entries_after(&mut self, cursor: Cursor, most_bytes: usize, head: &mut u64) -> Option<Vec<Arc<Entry>>> {
        let ring = self.ring.borrow_and_update();
        *head = ring.head.position.max(*head);
        let mut bytes = 0;
        let fits = |entry: &&Arc<Entry>| {
            let is_first = bytes == 0;
            bytes += entry.line.len();
            is_first || bytes <= most_bytes
        };
        let entries: Vec<_> = ring.after(cursor.position)?.take_while(fits).cloned().collect();
        let linked = entries.first().map_or(ring.head == cursor, |next| next.batch.prev_hash == cursor.hash);
        if linked {
            self.generation = Some(ring.generation);
        }
        // The feed has yet to come to a cursor that the database has confirmed.
        let ahead = self.generation == Some(ring.generation) && ring.head.position <= cursor.position;
        (linked || ahead).then_some(entries)
    }
}
