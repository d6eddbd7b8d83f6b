//! The chore that keeps one projection up with the log, or rebuilds it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use sqlx::{AssertSqlSafe, Executor};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::declared::{Declaration, ViewSupervisor};
use super::reader::{Reader, SharedReader};
use super::rebuild::Discarded;
use super::round::{BEGIN, Round};
use super::target::{Stored, Target};
use super::{Extent, Pruning, Views};
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::leader::chore::Chore;
use crate::leader::supervisor::Supervisor;
use crate::log::mirror::Mirror;
use crate::log::read::meta::Bounds;
use crate::log::read::timed;
use crate::log::write::Load;

/// At the head, rounds start no more often than this. It bounds how often a cursor's row is updated.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// The same while the writer is busy. Each round takes the processors from the appends for a moment.
const BUSY_INTERVAL: Duration = Duration::from_millis(500);
/// How often, while the log grows, the leader looks whether a rebuild has been asked for.
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);

/// The declared Views take turns, so that however many there are, they leave the pool's connections to others.
static DECLARED_ROUNDS: Semaphore = Semaphore::const_new(3);

pub(super) struct Runner {
    views: Views,
    target: Target,
    reader: Reader,
    /// The cursor as this runner has left it. `None` makes the next round read it.
    stored: Option<Stored>,
    last: LastRound,
    /// Whether it has looked if the archive has more than the packs. Only other flags could change the answer.
    has_checked_archive: bool,
}

/// What the pause after a round goes by.
struct LastRound {
    started: Instant,
    /// The writer's load when it started.
    load: Load,
    /// The head that this server knew when it started.
    head: Cursor,
    is_at_head: bool,
}

impl Views {
    /// The leader's chores: for each projection, one that keeps it current and one that rebuilds it on request.
    /// One more builds their late indexes, and another runs the Views that are `declared`.
    pub fn chores(&self, declared: Mirror<Declaration>, supervisor: Arc<Supervisor>) -> Vec<Box<dyn Chore>> {
        let shared = SharedReader::new(self.log.clone());
        let targets = self.projections.iter().flat_map(|it| [Target::live(it), Target::rebuild(it)]);
        let runners = targets.map(|target| Box::new(Runner::new(self.clone(), target, &shared)) as Box<dyn Chore>);
        let declared = ViewSupervisor::new(self.clone(), declared, supervisor, shared.clone());
        runners.chain([self.index_builder(), Box::new(declared)]).collect()
    }
}

/// The name of a target's chore.
pub(super) fn chore_name(projection: &str, rebuilding: bool) -> String {
    format!("{} {projection}", if rebuilding { "rebuild" } else { "projection" })
}

impl Runner {
    pub fn new(views: Views, target: Target, shared: &Arc<SharedReader>) -> Self {
        let reader = shared.reader(chore_name(target.name(), target.rebuilding));
        let last = LastRound::start(&views);
        Self { views, target, reader, stored: None, last, has_checked_archive: false }
    }

    async fn round(&mut self) -> Result<()> {
        self.last = LastRound::start(&self.views);
        let from = match self.stored.take() {
            Some(stored) => stored,
            None => match self.load().await? {
                Some(stored) => stored,
                None => return Ok(()),
            },
        };
        let block = match self.reader.read_after(from.cursor).await {
            // If the batch at the cursor is still there, it is a later one that is missing.
            Err(error) if error.kind() == ErrorKind::Replaced && !self.views.log.holds(from.cursor).await? => {
                return self.rewind(from).await;
            }
            Err(error) if self.views.log.bounds().await?.horizon > from.cursor.position => {
                return match (self.target.projection.extent(), self.target.rebuilding) {
                    (Extent::History | Extent::Packs, true) => self.restart_rebuild().await,
                    (Extent::History, false) => Err(error),
                    _ => self.skip_to_oldest(from).await,
                };
            }
            block => block?,
        };
        let mut reached = from;
        if let Some(block) = block {
            self.last.is_at_head = block.is_at_head;
            reached.cursor = block.end();
            let is_declared = self.target.projection.extent() == Extent::Declared;
            let _turn = if is_declared {
                DECLARED_ROUNDS.acquire().await.ok()
            } else {
                self.reader.wait_for_turn(&block).await
            };
            match (Round { target: &self.target, from, block }).commit(&self.views.database.pool).await? {
                None => {
                    self.last.is_at_head = false;
                    return Ok(());
                }
                Some(0) => {}
                Some(events) => {
                    tracing::warn!(projection = self.target.name(), events, "set events aside: see `annals view list`");
                    self.views.metrics.count_set_aside(self.target.name(), events);
                }
            }
            self.reader.count_round(self.last.started);
        }
        if !self.target.rebuilding {
            self.views.metrics.show_position(self.target.name(), reached.cursor.position);
        } else if self.last.is_at_head && self.views.finish_rebuild(&self.target).await? {
            return Ok(());
        }
        self.stored = Some(reached);
        Ok(())
    }

    /// Reads the cursor, and does what a new projection or a new version needs. Returns `None` if there is no work.
    async fn load(&mut self) -> Result<Option<Stored>> {
        let Self { views, target, has_checked_archive, .. } = self;
        let pool = &views.database.pool;
        let version = target.projection.version();
        let extent = target.projection.extent();
        if extent == Extent::Declared {
            return Ok(target.stored(pool).await?.filter(|stored| stored.version == version));
        }
        if !target.rebuilding {
            if target.stored(pool).await?.is_none() {
                // Packs get what is older from a rebuild, so that `all_events` has no hole meanwhile.
                let Bounds { floor, horizon, head, .. } = views.log.bounds().await?;
                let start = views.log.cursor_at(if extent == Extent::Packs { floor } else { horizon }).await?;
                target.create(pool, start.position, start, head.position).await?;
            }
            return match target.stored(pool).await? {
                Some(stored) if stored.version > version => Err(Error::conflict(format!(
                    "its tables are of version {}, and this annals writes version {version}: upgrade it",
                    stored.version
                ))),
                stored => Ok(stored),
            };
        }
        match target.stored(pool).await? {
            Some(stored) if stored.version == version => return Ok(Some(stored)),
            Some(stored) if stored.version > version => return Ok(None),
            Some(_) => _ = views.drop_rebuild(target).await?,
            None => {}
        }
        let live = Target::live(&target.projection).stored(pool).await?;
        let mut is_due = live.is_some_and(|live| live.version < version);
        if extent == Extent::Packs && !*has_checked_archive {
            is_due |= views.archive_has_more(views.packs_start().await?).await?;
        }
        if is_due {
            views.prepare_rebuild(target, Discarded::Keep).await?;
        }
        *has_checked_archive = true;
        if is_due { target.stored(pool).await } else { Ok(None) }
    }

    /// Goes on after the batches that were discarded before it could read them, as after a restore. What it has of
    /// earlier ones goes too, so that its rows have no hole.
    async fn skip_to_oldest(&mut self, from: Stored) -> Result<()> {
        self.last.is_at_head = false;
        let to = self.views.log.oldest_cursor().await?;
        let mut transaction = timed(self.views.database.pool.begin_with(BEGIN)).await?;
        if self.target.advance(&mut *transaction, from, to).await? {
            for statement in self.target.projection.prune(&Pruning::of_events(to.position)) {
                timed(transaction.execute(AssertSqlSafe(statement))).await?;
            }
            let sql = "UPDATE annals.projections SET start = position WHERE name = $1 AND rebuilding = $2";
            let query = sqlx::query(sql).bind(self.target.name()).bind(self.target.rebuilding);
            timed(query.execute(&mut *transaction)).await?;
        }
        timed(transaction.commit()).await
    }

    /// Starts a rebuild again whose next batches were discarded by a prune that was under way when it began.
    async fn restart_rebuild(&mut self) -> Result<()> {
        self.last.is_at_head = false;
        if self.views.drop_rebuild(&self.target).await? {
            self.views.prepare_rebuild(&self.target, Discarded::Keep).await?;
        }
        Ok(())
    }

    /// Starts again after the log has lost batches that were applied. The rows at or below the floor stay, since
    /// they may be all that is left of that time.
    async fn rewind(&mut self, from: Stored) -> Result<()> {
        tracing::warn!(projection = self.target.name(), "the log was replaced, so the projection starts again");
        self.last.is_at_head = false;
        let log = &self.views.log;
        let to = log.cursor_at(log.bounds().await?.floor).await?;
        let mut transaction = timed(self.views.database.pool.begin_with(BEGIN)).await?;
        if self.target.advance(&mut *transaction, from, to).await? {
            for statement in self.target.cut_after(to.position) {
                timed(transaction.execute(AssertSqlSafe(statement))).await?;
            }
            let sql = "WITH undone AS (DELETE FROM annals.set_aside WHERE name = $1 AND rebuilding = $2 AND position > $3 RETURNING 1)
                       UPDATE annals.projections SET set_aside = set_aside - (SELECT count(*) FROM undone)
                       WHERE name = $1 AND rebuilding = $2";
            let query = sqlx::query(sql).bind(self.target.name()).bind(self.target.rebuilding);
            timed(query.bind(to.position.cast_signed()).execute(&mut *transaction)).await?;
        }
        timed(transaction.commit()).await
    }
}

impl Chore for Runner {
    fn name(&self) -> String {
        chore_name(self.target.name(), self.target.rebuilding)
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        async {
            let result = self.round().await;
            self.reader.stand_at(self.stored.map(|stored| stored.cursor.position));
            result
        }
        .boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        async {
            let LastRound { started, load, head, is_at_head } = self.last;
            if let Some(stored) = self.stored {
                self.reader.wait_for_stragglers(stored.cursor.position).await;
                self.reader.yield_to_appends(load).await;
            }
            if !is_at_head {
                return;
            }
            // A rebuild that has reached the head goes on until its tables are in place. And a read that was shared
            // may be older than the head which this round has seen.
            if self.stored.is_none_or(|stored| !self.target.rebuilding && stored.cursor == head) {
                self.views.log.head_moved(head).await;
            }
            let is_idle = self.stored.is_none();
            sleep_until(started + if is_idle { REQUEST_INTERVAL } else { MIN_INTERVAL }).await;
            if Load::of(&self.views.log).was_busy_since(load) {
                sleep_until(started + BUSY_INTERVAL).await;
            }
        }
        .boxed()
    }
}

impl LastRound {
    fn start(Views { log, .. }: &Views) -> Self {
        Self { started: Instant::now(), load: Load::of(log), head: log.head(), is_at_head: true }
    }
}
