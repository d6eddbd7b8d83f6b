//! Delivers to one Sink, in order.
//!
//! Before each attempt, the cursor is saved with the range that is about to be sent, under the
//! leader's term. So whoever sends it again, after any failure, sends the same range with the same id.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::body::Body;
use super::endpoint::{Endpoint, Refusal};
use super::spec::{Sink, Spec};
use crate::acl::rights::Rights;
use crate::api::delivery::SinkStatus;
use crate::api::resource::Resource;
use crate::api::resource::id::{ResourceId, SECRET};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::hash::Hash;
use crate::event::limits::{DELIVERY_BYTES, PAGE_DEFAULT_BATCHES};
use crate::event::time;
use crate::history::family::Families;
use crate::log::Log;
use crate::log::cursors::{CursorId, CursorRow};
use crate::log::lease::Term;
use crate::log::mirror::Mirror;
use crate::log::read::page::{Page, Paging};
use crate::log::read::scan::Order;
use crate::log::read::subscription::{Line, Subscription};
use crate::resources::{self, Kind, Resources};

/// The jitter adds up to as much again, so the first pause is at most 0.2 s, and the longest a minute.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .with_max_times(10);
/// How often an idle Sink's cursor moves over what does not match.
const IDLE_WAIT: Duration = Duration::from_secs(2);

/// A Sink as it is at present.
#[derive(Clone, PartialEq)]
pub struct Target {
    id: ResourceId,
    pub spec: Spec,
    pub cursor: CursorId,
}

impl Target {
    pub fn mirror() -> Mirror<Self> {
        resources::mirror(Kind::Sink, |resource, created| Self::of(&resource, created))
    }

    /// Returns `None` for a resource that was stored before its kind had a meaning.
    fn of(resource: &Resource, created: u64) -> Option<Self> {
        let Sink { spec } = Kind::Sink.read(resource).ok()?;
        let id = format!("{}/{}", resource.uid()?, spec.after.map(|after| after.to_string()).unwrap_or_default());
        Some(Self { id: resource.id().clone(), cursor: CursorId { id, start: spec.after.unwrap_or(created) }, spec })
    }

    pub fn status(&self, row: CursorRow) -> SinkStatus {
        SinkStatus {
            namespace: self.id.namespace().to_owned(),
            name: self.id.name().to_owned(),
            query: self.spec.query.clone(),
            hold_retention: self.spec.hold_retention,
            suspended: self.spec.suspend,
            standing: row.standing(),
            failures: row.failures,
            error: row.error,
            retry_at: row.retry_at,
        }
    }
}

pub struct SinkWorker {
    log: Log,
    resources: Arc<Resources>,
    families: Families,
    target: Target,
    term: Term,
    /// The cursor in memory is good for as long as the log has this batch.
    reached: Cursor,
    /// The subscription of the last page, if all of that page was delivered.
    tail: Option<Subscription>,
    /// With the Secret that it was made from.
    endpoint: Option<(Option<Resource>, Arc<Endpoint>)>,
}

impl SinkWorker {
    pub fn new(log: Log, resources: Arc<Resources>, families: Families, target: Target, term: Term) -> Self {
        Self { log, resources, families, target, term, reached: Cursor::default(), tail: None, endpoint: None }
    }

    /// `keeps_pause` waits out what an earlier worker was told to.
    pub async fn run(mut self, keeps_pause: bool) -> Infallible {
        let mut backoff = Backoff::endless();
        let mut row = loop {
            match self.load().await {
                Ok(row) => break row,
                Err(_) => backoff.pause().await,
            }
        };
        if let Some(due) = row.retry_at.filter(|_| keeps_pause) {
            sleep((due - time::now()).to_std().unwrap_or_default()).await;
        }
        loop {
            let Err(Refusal { error, retry_after }) = self.deliver_page(&mut row).await else { continue };
            // The count of failures is stored, so the next leader goes on with pauses as long.
            let backoff = PAUSES.build().take(row.failures as usize + 1).last();
            let pause = backoff.unwrap_or_default().max(retry_after);
            if row.error.replace(error.to_string()) != row.error {
                tracing::warn!(sink = %self.target.id, %error, position = row.position, "cannot deliver; trying again");
            }
            (row.failures, row.retry_at) = (row.failures.saturating_add(1), Some(time::now() + pause));
            // If this fails, so will the next attempt, before it sends anything.
            _ = self.save(&row).await;
            sleep(pause).await;
        }
    }

    async fn load(&mut self) -> Result<CursorRow> {
        let head = self.log.bounds().await?.head;
        self.log.cursor(&self.target.cursor).await.inspect(|_| self.reached = head)
    }

    async fn save(&self, row: &CursorRow) -> Result<()> {
        self.log.save_cursor(&self.target.cursor, row, self.term, self.reached).await
    }

    async fn deliver_page(&mut self, row: &mut CursorRow) -> Result<(), Refusal> {
        let before = (row.position, row.failures);
        let earlier = self.tail.take();
        let bounds = self.log.bounds().await?;
        if let Some(skip) = self.target.spec.skip.filter(|skip| skip.covers(row.position + 1)) {
            advance(row, skip.through.min(bounds.head.position));
        }
        // A Secret that is missing should show before there is anything to send.
        self.endpoint().await?;
        let page = self.read(earlier, row.position).await;
        // The stored cursor has gone back with the log.
        if !self.log.holds(self.reached).await? {
            *row = self.load().await?;
            tracing::warn!(sink = %self.target.id, position = row.position, "the log has lost its end; going back");
            return Ok(());
        }
        let (Page { mut lines, next, reached, .. }, tail) = page?;
        self.reached = reached;
        lines.retain(|line| self.target.spec.skip.is_none_or(|skip| !skip.covers(line.position)));
        self.halt_if_changed().await?;
        let (endpoint, spec, mut rest) = (self.endpoint().await?, &self.target.spec, lines.as_slice());
        while !rest.is_empty() {
            let group = &rest[..group_length(rest, spec.batch_size(), row.sent)];
            (rest, row.sent) = (&rest[group.len()..], group[group.len() - 1].position);
            self.save(row).await?;
            let body =
                tokio::task::block_in_place(|| Body::of(&self.families, spec, &self.target.id, bounds.log_id, group));
            let body = body.map_err(|it| it.about(format_args!("positions {} to {}", group[0].position, row.sent)))?;
            endpoint.send(&self.delivery_id(group), body).await?;
            advance(row, row.sent);
        }
        advance(row, next);
        if (row.position, row.failures) != before {
            self.save(row).await?;
        } else {
            // The log has been quiet for a whole wait. There is nothing to do until it grows.
            self.log.head_moved(reached).await;
        }
        self.tail = Some(tail);
        Ok(())
    }

    /// What was appended after a change of the Sink is for the next worker, who is about to replace this one.
    async fn halt_if_changed(&self) -> Result<()> {
        let Target { id, cursor, .. } = &self.target;
        loop {
            let seen = self.log.head();
            let stored = self.resources.get(&Rights::Management, id).await?;
            if stored.and_then(|it| Target::of(&it, cursor.start)).as_ref() == Some(&self.target) {
                return Ok(());
            }
            sleep(IDLE_WAIT).await;
            self.log.head_moved(seen).await;
        }
    }

    /// Reads the page after `position`. It goes on with the `earlier` subscription if that stands there.
    async fn read(&self, earlier: Option<Subscription>, position: u64) -> Result<(Page, Subscription)> {
        let spec = &self.target.spec;
        let limit = spec.batch_size().max(PAGE_DEFAULT_BATCHES);
        let paging = Paging { limit, order: Order::Ascending, before: None, wait: IDLE_WAIT };
        let read = async {
            let mut tail = match earlier.filter(|tail| tail.cursor().position == position) {
                Some(tail) => tail,
                None => self.log.follow(self.log.select(spec.filter()?.or_everything().after(position), None).await?),
            };
            Ok::<_, Error>((tail.next_page(&paging, &CancellationToken::new()).await?, tail))
        };
        read.await.map_err(|error| match error.kind() {
            ErrorKind::Pruned { oldest } => Error::conflict(format!(
                "retention has taken the positions up to {0} before they were delivered: to go on without them, \
                 run annals sink skip --through {0}",
                oldest - 1
            )),
            _ => error,
        })
    }

    /// It is made again when the Secret has changed.
    async fn endpoint(&mut self) -> Result<Arc<Endpoint>> {
        let Target { id, spec, .. } = &self.target;
        let id = spec.secret.as_ref().map(|name| ResourceId::new(SECRET, id.namespace(), name)).transpose()?;
        let stored = match &id {
            Some(id) => self.resources.get(&Rights::Management, id).await?,
            None => None,
        };
        if let Some((_, endpoint)) = self.endpoint.as_ref().filter(|(earlier, _)| *earlier == stored) {
            return Ok(endpoint.clone());
        }
        let secret = match &id {
            Some(id) => Some(self.resources.require(id).await?),
            None => None,
        };
        Ok(self.endpoint.insert((stored, Arc::new(Endpoint::new(spec, secret.as_ref())?))).1.clone())
    }

    /// The same for the same frames, until the Sink is rewound.
    fn delivery_id(&self, group: &[Line]) -> String {
        let digest = group.iter().fold(Hash::of(self.target.cursor.id.as_bytes()), |digest, line| {
            Hash::of(&[digest.as_bytes(), Hash::of(&line.text).as_bytes()].concat())
        });
        format!("msg_{}", hex::encode(&digest.as_bytes()[..16]))
    }
}

fn advance(row: &mut CursorRow, position: u64) {
    (row.position, row.sent) = (position, row.sent.max(position));
    (row.failures, row.error, row.retry_at) = (0, None, None);
}

/// How many of the lines make the next delivery: at least one. One that was `sent` before does not grow.
fn group_length(lines: &[Line], max_lines: usize, sent: u64) -> usize {
    let (last, mut bytes) = (if lines[0].position <= sent { sent } else { u64::MAX }, 0);
    let fitting = lines.iter().take(max_lines).take_while(|line| {
        bytes += line.text.len();
        bytes <= DELIVERY_BYTES && line.position <= last
    });
    fitting.count().max(1)
}
