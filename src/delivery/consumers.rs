//! A consumer is a filter and a position that the server keeps. Its reader fetches what follows the
//! position, and acknowledges it. Each request renews the reader's lease, which keeps others away.

use std::time::Duration;

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::acl::Caller;
use crate::acl::rights::{READ, WRITE};
use crate::api::delivery::ConsumerStatus;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::notices::CONSUMER;
use crate::event::{Event, limits};
use crate::filter::query::{ANY, Query};
use crate::log::Log;
use crate::log::cursors::{self, Claim, CursorId, CursorRow};
use crate::log::mirror::Mirror;
use crate::log::objects::{self, Change, Object, ObjectId};
use crate::log::read::page::{Page, Paging};
use crate::log::read::stream::Chunk;
use crate::log::update::Origin;

/// While batches pass that do not match, a fetch that waits stores its position and looks at its consumer this
/// often. A change of the consumer is such a batch, so while the log is quiet it does neither.
const ROUND: Duration = Duration::from_secs(5);

/// A consumer as it is stored, and as its events show it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Definition {
    name: String,
    query: String,
    hold_retention: bool,
    /// The position that it was created at, or last rewound to.
    start: u64,
    cursor: uuid::Uuid,
}

impl Definition {
    fn cursor(&self) -> CursorId {
        CursorId { id: self.cursor.to_string(), start: self.start }
    }

    fn status(self, row: CursorRow) -> ConsumerStatus {
        let Self { name, query, hold_retention, .. } = self;
        ConsumerStatus { name, query, hold_retention, standing: row.standing(), reader: row.reader }
    }
}

/// Returns every consumer, by name.
pub async fn list(log: &Log) -> Result<Vec<ConsumerStatus>> {
    let parse = |(id, object): (&ObjectId, &Object)| object.parse().map_err(|error| about(&id.name, error));
    let definitions = log.objects(&[CONSUMER]).await?.iter().map(parse).collect::<Result<Vec<Definition>>>()?;
    statuses(log, definitions).await
}

fn about(name: &str, error: Error) -> Error {
    error.about(format_args!("the consumer {name}"))
}

pub(super) fn mirror() -> Mirror<Definition> {
    Mirror::new(CONSUMER, |object, _| object.parse().ok())
}

pub(super) async fn statuses(log: &Log, definitions: Vec<Definition>) -> Result<Vec<ConsumerStatus>> {
    if definitions.is_empty() {
        return Ok(Vec::new());
    }
    let rows = log.cursors(&Vec::from_iter(definitions.iter().map(Definition::cursor))).await?;
    Ok(definitions.into_iter().zip(rows).map(|(definition, row)| definition.status(row)).collect())
}

/// One consumer, for a caller who may use it.
pub struct Consumer<'a> {
    log: &'a Log,
    caller: &'a Caller,
    name: &'a str,
}

impl<'a> Consumer<'a> {
    pub fn to_read(log: &'a Log, caller: &'a Caller, name: &'a str) -> Result<Self> {
        caller.rights.require_consumer(name, READ).map(|()| Self { log, caller, name })
    }

    pub fn to_write(log: &'a Log, caller: &'a Caller, name: &'a str) -> Result<Self> {
        caller.rights.require_consumer(name, WRITE).map(|()| Self { log, caller, name })
    }

    fn id(&self) -> ObjectId {
        ObjectId::new(CONSUMER, self.name)
    }

    fn about(&self, error: Error) -> Error {
        about(self.name, error)
    }

    fn missing(&self) -> Error {
        self.about(Error::new(ErrorKind::NotFound, "does not exist"))
    }

    async fn definition(&self) -> Result<Definition> {
        self.log.object(&self.id()).await?.ok_or_else(|| self.missing())?.parse().map_err(|error| self.about(error))
    }

    pub async fn status(&self) -> Result<ConsumerStatus> {
        let definition = self.definition().await?;
        let row = self.log.cursor(&definition.cursor()).await?;
        Ok(definition.status(row))
    }

    /// Creates it at the query's start, or else changes its filter and leaves its position.
    pub async fn set(&self, query: Query, hold_retention: Option<bool>) -> Result<()> {
        self.change("ConsumerUpserted", async |before: Option<Definition>| {
            let held = before.as_ref().is_some_and(|it| it.hold_retention);
            let hold_retention = hold_retention.unwrap_or(held);
            // It could fill the disk, or lose what was to be kept.
            if hold_retention != held {
                self.caller.rights.require_management().map_err(|error| error.about("hold_retention"))?;
            }
            let (start, cursor) = match before {
                Some(before) => (before.start, before.cursor),
                None if self.log.objects(&[CONSUMER]).await?.len() >= limits::CONSUMERS => {
                    return Err(Error::too_large(format!("there are {} consumers already", limits::CONSUMERS)));
                }
                None => (self.position_before(query.clone()).await?, uuid::Uuid::new_v4()),
            };
            Ok(Some(Definition { name: self.name.to_owned(), query: query.to_filter(), hold_retention, start, cursor }))
        })
        .await
    }

    /// Moves it to the query's start, either way. Its reader must fetch again.
    pub async fn rewind(&self, start: Query) -> Result<()> {
        self.change("ConsumerRewound", async |before: Option<Definition>| {
            let before = before.ok_or_else(|| self.missing())?;
            let own = Query::from_stored_filter(&before.query).await?.source.filter(|source| source != ANY);
            let start = self.position_before(Query { source: start.source.clone().or(own), ..start.clone() }).await?;
            Ok(Some(Definition { start, cursor: uuid::Uuid::new_v4(), ..before }))
        })
        .await
    }

    pub async fn delete(&self) -> Result<()> {
        self.change("ConsumerDeleted", async |before: Option<Definition>| match before {
            Some(Definition { hold_retention: true, .. }) => self.caller.rights.require_management().map(|()| None),
            Some(_) => Ok(None),
            None => Err(self.missing()),
        })
        .await
    }

    async fn change<F>(&self, kind: &str, decide: impl Fn(Option<Definition>) -> F) -> Result<()>
    where
        F: Future<Output = Result<Option<Definition>>>,
    {
        let plan = || async {
            let stored = self.log.object(&self.id()).await?;
            let before = stored.as_ref().map(Object::parse).transpose().map_err(|error| self.about(error))?;
            let after = decide(before.clone()).await?;
            let cursor = after.as_ref().map(Definition::cursor);
            let mut change = Change::by(&self.caller.actor);
            if after != before {
                let after = after.map(|it| (objects::to_value(&it), None));
                change.edit(self.id(), Event::new(CONSUMER, kind, self.name), Some(CONSUMER), stored.as_ref(), after);
            }
            Ok((change, cursor))
        };
        let (cursor, _) = self.log.update(Origin::Upkeep, plan).await?;
        // Its row says which log the start is a position of. If this fails, the first fetch makes one.
        if let Some(cursor) = cursor {
            _ = self.log.pin_cursors(&[cursor]).await;
        }
        Ok(())
    }

    /// The position after which a read with this query would start.
    async fn position_before(&self, query: Query) -> Result<u64> {
        let is_by_time = query.since.is_some();
        let selection = self.log.select(query.or_everything(), self.caller.gate()).await?;
        let mut position = selection.start.position;
        let mut chunks = self.log.replay(selection).into_stream();
        while is_by_time && let Some(Chunk { batches, cursor }) = chunks.try_next().await? {
            if let Some(first) = batches.first() {
                return Ok(first.position - 1);
            }
            position = cursor.position;
        }
        Ok(position)
    }

    /// What follows the acknowledged position. If nothing up to the page's end matches, that counts as
    /// acknowledged.
    pub async fn fetch(&self, claim: &Claim, paging: Paging, interrupt: &CancellationToken) -> Result<Page> {
        let deadline = Instant::now() + paging.wait;
        loop {
            if let Some(page) = self.fetch_as(self.definition().await?, claim, &paging, deadline, interrupt).await? {
                return Ok(page);
            }
        }
    }

    /// Returns `None` if the consumer has changed meanwhile, or its lease has gone to another reader.
    async fn fetch_as(
        &self,
        definition: Definition,
        claim: &Claim,
        paging: &Paging,
        deadline: Instant,
        interrupt: &CancellationToken,
    ) -> Result<Option<Page>> {
        let cursor = definition.cursor();
        let left = || deadline.saturating_duration_since(Instant::now());
        // The lease covers the whole wait, so that nothing has to renew it.
        let waiting_claim = || Claim { lease: claim.lease + left(), ..claim.clone() };
        let mut long_lease = LongLease((!left().is_zero()).then(|| (self.log.clone(), cursor.clone(), claim.clone())));
        let leased = self.log.lease_cursor(&cursor, &waiting_claim()).await;
        let mut position = leased.map_err(|error| self.about(error))?;
        let query = Query::from_stored_filter(&definition.query).await?.or_everything().after(position);
        let selection = self.log.select(query, self.caller.gate()).await.map_err(|error| self.about(error))?;
        let mut tail = if left().is_zero() { self.log.replay(selection) } else { self.log.follow(selection) };
        loop {
            let page = tail.next_page(&Paging { wait: left().min(ROUND), ..*paging }, interrupt).await;
            let page = page.map_err(|error| self.about(error))?;
            let is_last = !page.lines.is_empty() || left().is_zero() || interrupt.is_cancelled();
            if !is_last && page.next == position {
                continue;
            }
            self.caller.current_rights().await?.require_consumer(self.name, WRITE)?;
            if page.lines.is_empty() {
                position = page.next;
            }
            let claim = if is_last { claim.clone() } else { waiting_claim() };
            if self.definition().await? != definition
                || !self.log.move_cursor(&cursor, &claim, position, page.reached).await?
            {
                // The next attempt takes the lease anew, and nothing may cut that one short.
                long_lease.0 = None;
                return Ok(None);
            }
            if is_last {
                long_lease.0 = None;
                return Ok(Some(page));
            }
        }
    }

    /// A position that is acknowledged already only renews the lease, which ends if it is to last no time.
    pub async fn acknowledge(&self, claim: &Claim, position: u64) -> Result<()> {
        let cursor = self.definition().await?.cursor();
        if self.log.move_cursor(&cursor, claim, position, Cursor::default()).await? {
            return Ok(());
        }
        if let CursorRow { is_stranded: true, position, .. } = self.log.cursor(&cursor).await? {
            return Err(self.about(cursors::stranded(position, "rewind it")));
        }
        Err(self.about(Error::conflict(format!(
            "has not given position {position} to this reader, or has been rewound or read by another since: fetch again"
        ))))
    }
}

/// Gives back what a lease has for the rest of a wait, if the fetch fails or its client leaves.
struct LongLease(Option<(Log, CursorId, Claim)>);

impl Drop for LongLease {
    fn drop(&mut self) {
        if let Some((log, cursor, claim)) = self.0.take() {
            // If this fails, the lease ends by itself.
            tokio::spawn(async move { log.shorten_lease(&cursor, &claim).await });
        }
    }
}
