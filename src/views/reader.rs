//! Reads the log for the projections, so that those which are level share one read and one parse.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OnceCell, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Error, Result};
use crate::event::batch::{Batch, Cursor};
use crate::filter::Filter;
use crate::log::Log;
use crate::log::read::subscription::Subscription;
use crate::log::write::Load;
use crate::mutex::lock;

/// How long a projection waits for the others that are applying the same block. One that takes longer falls behind,
/// and reads for itself until it has caught up.
const STRAGGLER_WAIT: Duration = Duration::from_millis(250);
/// How long a projection at the head waits for its turn. One that is blocked holds the others up no longer.
const TURN_WAIT: Duration = Duration::from_millis(50);
/// While appends press on the writer, a round is followed by a pause this many times as long.
const YIELD_FACTOR: u32 = 30;
/// A round that takes longer was waiting for something, and earns the others no longer a pause.
const MAX_COUNTED_ROUND: Duration = Duration::from_secs(1);
/// How often a pause checks whether the appends still need it.
const LOAD_WINDOW: Duration = Duration::from_millis(100);
/// If appends stop pressing as soon as the projections pause, the machine has room for both. It is then so long until
/// the next pause.
const CALM: Duration = Duration::from_secs(1);

/// The batches of one read: at least one, and about 2 MiB at most.
pub(super) struct Block {
    batches: Vec<Batch>,
    /// Whether its last batch was the head when it was read.
    pub is_at_head: bool,
}

/// What the projections of one leader share.
pub(super) struct SharedReader {
    log: Log,
    /// The blocks that some projection has yet to finish. There are no more of them than projections.
    slots: Mutex<Vec<Arc<Slot>>>,
    /// The position of each projection that is running.
    positions: watch::Sender<HashMap<String, u64>>,
    /// Until when the projections leave the machine to the appends, if those need it.
    yield_until: Mutex<Instant>,
    /// Until when they do not pause.
    calm_until: Mutex<Instant>,
    turn: Semaphore,
}

/// The block that follows a cursor. The first projection to want it reads it.
struct Slot {
    after: Cursor,
    block: OnceCell<Option<Arc<Block>>>,
}

/// One projection's use of the [`SharedReader`].
pub(super) struct Reader {
    shared: Arc<SharedReader>,
    name: String,
    /// It is kept from one read to the next, since it learns how many rows to ask for.
    subscription: Option<Subscription>,
    /// The position after which the last block starts.
    block_start: u64,
}

impl Block {
    pub fn after(&self, position: u64) -> &[Batch] {
        &self.batches[self.batches.partition_point(|batch| batch.position <= position)..]
    }

    pub fn end(&self) -> Cursor {
        self.batches.last().map(Batch::cursor).unwrap_or_default()
    }
}

impl Slot {
    fn block(&self) -> Option<&Arc<Block>> {
        self.block.get()?.as_ref()
    }

    /// Whether it has, or will have, the batch that follows the cursor.
    fn continues(&self, cursor: Cursor) -> bool {
        match self.block.get() {
            None => self.after == cursor,
            Some(block) => {
                let next = block.as_ref().and_then(|block| block.after(cursor.position).first());
                next.is_some_and(|next| next.prev_hash == cursor.hash)
            }
        }
    }

    fn is_needed_at(&self, position: u64) -> bool {
        match self.block() {
            Some(block) => (self.after.position..block.end().position).contains(&position),
            None => !self.block.initialized() && self.after.position == position,
        }
    }
}

impl SharedReader {
    pub fn new(log: Log) -> Arc<Self> {
        let yield_until = Mutex::new(Instant::now());
        let calm_until = Mutex::new(Instant::now());
        let (slots, positions) = Default::default();
        Arc::new(Self { log, slots, positions, yield_until, calm_until, turn: Semaphore::new(1) })
    }

    pub fn reader(self: &Arc<Self>, name: String) -> Reader {
        Reader { shared: self.clone(), name, subscription: None, block_start: 0 }
    }

    fn slot_after(&self, cursor: Cursor) -> Arc<Slot> {
        let mut slots = lock(&self.slots);
        slots.iter().find(|slot| slot.continues(cursor)).cloned().unwrap_or_else(|| {
            let slot = Arc::new(Slot { after: cursor, block: OnceCell::new() });
            slots.push(slot.clone());
            slot
        })
    }
}

impl Reader {
    /// Returns a block with the batch that follows the cursor, or `None` if the cursor is at the head.
    pub async fn read_after(&mut self, cursor: Cursor) -> Result<Option<Arc<Block>>> {
        self.stand_at(Some(cursor.position));
        let slot = self.shared.slot_after(cursor);
        self.block_start = slot.after.position;
        slot.block.get_or_try_init(|| self.read(cursor)).await.cloned()
    }

    async fn read(&mut self, cursor: Cursor) -> Result<Option<Arc<Block>>> {
        let subscription = match &mut self.subscription {
            Some(subscription) => subscription,
            none => none.insert(self.shared.log.replay_after(cursor, Filter::default()).await?),
        };
        subscription.seek(cursor).await?;
        if subscription.ended().is_some() {
            return Ok(None);
        }
        let batches = subscription.next_batches().await?;
        if batches.first().is_none_or(|first| first.prev_hash != cursor.hash) {
            return Err(Error::internal(format!("the log is damaged after position {}", cursor.position)));
        }
        Ok(Some(Arc::new(Block { batches, is_at_head: subscription.ended().is_some() })))
    }

    /// Tells the others where this projection stands, or with `None` that they need not wait for it.
    pub fn stand_at(&self, position: Option<u64>) {
        self.shared.positions.send_modify(|positions| {
            match position {
                Some(position) => positions.insert(self.name.clone(), position),
                None => positions.remove(&self.name),
            };
            lock(&self.shared.slots).retain(|slot| positions.values().any(|position| slot.is_needed_at(*position)));
        });
    }

    /// Waits briefly for the projections that are within the last block, which ended at `position`.
    pub async fn wait_for_stragglers(&self, position: u64) {
        let block = self.block_start..position;
        let mut positions = self.shared.positions.subscribe();
        let level = positions.wait_for(|positions| !positions.values().any(|other| block.contains(other)));
        _ = timeout(STRAGGLER_WAIT, level).await;
    }

    /// At the head, all projections wake at once, and would take every processor from the appends and the tails. So they
    /// apply such a block one after another.
    pub async fn wait_for_turn(&self, block: &Block) -> Option<SemaphorePermit<'_>> {
        if block.is_at_head { timeout(TURN_WAIT, self.shared.turn.acquire()).await.ok()?.ok() } else { None }
    }

    /// Notes how long a round took, which sets the length of the next [pause](Self::yield_to_appends).
    pub fn count_round(&self, started: Instant) {
        let mut until = lock(&self.shared.yield_until);
        *until = (started + started.elapsed().min(MAX_COUNTED_ROUND) * YIELD_FACTOR).max(*until);
    }

    /// Leaves the machine to the appends for as long as they need it, but not for ever. `before` is the load at the
    /// start of the round.
    pub async fn yield_to_appends(&self, mut before: Load) {
        let SharedReader { log, yield_until, calm_until, .. } = &*self.shared;
        if Instant::now() < *lock(calm_until) {
            return;
        }
        let (until, mut windows) = (*lock(yield_until), 0);
        while Instant::now() < until {
            let now = Load::of(log);
            if !now.was_crowded_since(std::mem::replace(&mut before, now)) {
                if windows == 1 {
                    *lock(calm_until) = Instant::now() + CALM;
                }
                return;
            }
            sleep(LOAD_WINDOW).await;
            windows += 1;
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stand_at(None);
    }
}
