//! One page of frames, forwards or backwards.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::budget::{Charge, ReadBudget, Reader};
use super::meta;
use super::scan::Order;
use super::select::Selection;
use super::subscription::{Line, Subscription};
use super::window::Window;
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::event::limits;
use crate::log::Log;

pub struct Paging {
    pub limit: usize,
    pub order: Order,
    /// Only positions below this.
    pub before: Option<u64>,
    /// How long a page that would be empty waits for a match.
    pub wait: Duration,
}

pub struct Page {
    pub lines: Vec<Line>,
    /// The next page's `after`, or going backwards its `before`.
    pub next: u64,
    pub head: u64,
    pub more: bool,
    /// A batch whose hash covers all that a page forwards has passed: the one at `next`. Going backwards, the start.
    pub reached: Cursor,
    /// What the lines count against the budget for reads.
    _charge: Charge,
}

/// Collects lines until the page is full, has searched long enough, or should leave the memory to others.
struct Collector {
    lines: Vec<Line>,
    bytes: usize,
    limit: usize,
    deadline: Instant,
    budget: Arc<ReadBudget>,
    charge: Charge,
}

impl Collector {
    fn new(paging: &Paging, budget: &Arc<ReadBudget>) -> Self {
        Self {
            lines: Vec::new(),
            bytes: 0,
            limit: paging.limit,
            deadline: Instant::now() + limits::PAGE_SEARCH.max(paging.wait),
            budget: budget.clone(),
            charge: budget.charge(0),
        }
    }

    fn room(&self) -> usize {
        self.limit - self.lines.len()
    }

    fn is_done(&self) -> bool {
        self.room() == 0
            || self.bytes >= limits::PAGE_BYTES
            || Instant::now() >= self.deadline
            || self.bytes > 0 && self.budget.is_tight()
    }

    fn add(&mut self, lines: Vec<Line>) {
        let bytes: usize = lines.iter().map(|line| line.text.len()).sum();
        self.bytes += bytes;
        self.charge.add(bytes);
        self.lines.extend(lines);
    }
}

impl Subscription {
    /// Reads the next page forwards, with the paging's limit and wait. After an error, the lines that it had
    /// collected are lost, so the subscription must not be read further.
    pub async fn next_page(&mut self, paging: &Paging, interrupt: &CancellationToken) -> Result<Page> {
        let mut page = Collector::new(paging, self.log().read_budget());
        let waited = Instant::now() + paging.wait;
        loop {
            let more = self.ended().is_none() && self.cursor().position < self.head();
            let waiting = self.ended().is_none() && page.lines.is_empty() && Instant::now() < waited;
            if !(more || waiting) || page.is_done() || interrupt.is_cancelled() {
                let reached = self.cursor();
                return Ok(Page {
                    lines: page.lines,
                    next: reached.position,
                    head: self.head(),
                    more,
                    reached,
                    _charge: page.charge,
                });
            }
            let deadline = if waiting { waited } else { Instant::now() };
            if let Some(lines) = interrupt.run_until_cancelled(self.step(page.room(), deadline)).await {
                page.add(lines?);
            }
        }
    }
}

impl Log {
    /// `interrupt` makes a page answer at once with what it has.
    pub(crate) async fn page(
        &self,
        selection: Selection,
        paging: &Paging,
        interrupt: &CancellationToken,
    ) -> Result<Page> {
        match paging.order {
            Order::Ascending => self.page_forwards(selection, paging, interrupt).await,
            Order::Descending => self.page_backwards(selection, paging).await,
        }
    }

    async fn page_forwards(
        &self,
        selection: Selection,
        paging: &Paging,
        interrupt: &CancellationToken,
    ) -> Result<Page> {
        let mut tail = if paging.wait.is_zero() { self.replay(selection) } else { self.follow(selection) };
        if let Some(before) = paging.before {
            tail.end_at(before.saturating_sub(1));
        }
        tail.next_page(paging, interrupt).await
    }

    async fn page_backwards(
        &self,
        Selection { filter, start, head, mut floor, end, .. }: Selection,
        paging: &Paging,
    ) -> Result<Page> {
        let pool = &self.database.pool;
        let budget = &self.read_budget;
        let (mut page, mut window) = (Collector::new(paging, budget), Window::default());
        // The highest position that is yet to be read.
        let mut last = paging.before.map_or(head, |before| before.saturating_sub(1)).min(end.unwrap_or(head)).min(head);
        if last <= start.position {
            // Fails if what was asked for is gone, rather than look like the log's start.
            self.cursor_at(last.saturating_sub(1)).await?;
        }
        while last > start.position && !page.is_done() {
            let ((read, _charge), after) = if last <= floor {
                let reading = self.read_archive_before(&filter, start.position, last);
                budget.read(Reader::Client, &budget.archive_reads, reading).await?
            } else {
                let range = (start.position.max(floor), last);
                let scanning = self.scan(&filter, range, Order::Descending, &mut window);
                let (read, (after, _)) = budget.read(Reader::Client, &budget.scans, scanning).await?;
                // Retention may have taken rows during the read.
                floor = meta::bounds(pool).await?.floor;
                if floor > after {
                    continue;
                }
                (read, after)
            };
            let (lines, reached) = read.into_lines(&filter, page.room()).await?;
            page.add(lines);
            last = reached.map_or(after, |batch| batch.position - 1);
        }
        Ok(Page {
            lines: page.lines,
            next: last + 1,
            head,
            more: last > start.position,
            reached: start,
            _charge: page.charge,
        })
    }
}
