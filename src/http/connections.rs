//! Knows what each open connection is waiting for, and cuts those whose clients keep it waiting too long.
//!
//! A connection is *in use* from when a request on it has shown its rights, until the last of the answer has left.
//! At all other times it is *spare*: between requests, while headers arrive, and on the routes that need no token.
//! Anyone can hold a spare connection, so those have small limits of their own, and give way to new ones.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::event::limits::MIB;
use crate::log::read::budget::ReadBudget;
use crate::mutex::lock;

const MAX_OPEN: usize = 24_000;
const MAX_SPARE: usize = 4096;
/// Of the process's limit, what is left for Postgres, clusters, Sinks and files. At most a quarter is.
const RESERVED_FILES: u64 = 512;
/// What one connection holds of what it has read. It is also the limit of a request's line and headers.
pub const BUFFER_BYTES: usize = 128 * 1024;
/// What all spare connections may have read together. Past that, each may still read [`SMALL_HEAD_BYTES`].
const SPARE_BYTES: usize = 16 * MIB;
const SMALL_HEAD_BYTES: usize = 16 * 1024;
/// A client on a new connection has this long to send its request, before it must give way to others.
const GRACE: Duration = Duration::from_secs(1);
/// While the memory for answers is used up, a client that takes nothing for this long is cut.
const PRESSED_PATIENCE: Duration = Duration::from_secs(2);
/// A connection between requests gets so many times the timeout. Load balancers keep theirs for a minute.
const IDLE_TIMEOUTS: u32 = 4;
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
const ROOM_PAUSE: Duration = Duration::from_millis(20);

pub struct Connections {
    /// How long a client has for its headers, and to take the next part of an answer.
    pub timeout: Duration,
    pub max_open: usize,
    open: Mutex<HashMap<u64, Arc<Connection>>>,
    next_id: AtomicU64,
    spare: AtomicUsize,
    spare_bytes: AtomicUsize,
    open_metric: Gauge,
    cuts_metric: Family<[(&'static str, &'static str); 1], Counter>,
}

pub struct Connection {
    id: u64,
    all: Arc<Connections>,
    pub peer: IpAddr,
    /// Is cancelled when the connection is to be closed at once.
    pub cut: CancellationToken,
    state: Mutex<State>,
}

struct State {
    uses: usize,
    /// When it became spare or, if that is later, when the first byte of the next request came.
    spare_since: Instant,
    /// What it has read while it was spare, up to what it can hold.
    spare_bytes: usize,
    has_answered: bool,
    /// The parts of answers that the client has yet to take, oldest first.
    unsent: VecDeque<Unsent>,
}

struct Unsent {
    id: u64,
    since: Instant,
    patience: Duration,
}

#[derive(Clone, Copy)]
enum Reason {
    Headers,
    Idle,
    Unread,
    Memory,
    Connections,
}

/// Keeps a connection on the list.
pub struct Open(pub Arc<Connection>);

/// Keeps a connection in use.
pub struct InUse(Arc<Connection>);

/// Stands for a part of an answer, until the client has taken it.
pub struct Ticket {
    connection: Arc<Connection>,
    id: u64,
}

impl Reason {
    const ALL: [Self; 5] = [Self::Headers, Self::Idle, Self::Unread, Self::Memory, Self::Connections];

    fn labels(self) -> [(&'static str, &'static str); 1] {
        let name = match self {
            Self::Headers => "headers",
            Self::Idle => "idle",
            Self::Unread => "unread",
            Self::Memory => "memory",
            Self::Connections => "connections",
        };
        [("reason", name)]
    }
}

impl Connections {
    pub fn new(timeout: Duration) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            timeout,
            max_open: (files - RESERVED_FILES.min(files / 4)).min(MAX_OPEN as u64) as usize,
            open: Mutex::default(),
            next_id: AtomicU64::default(),
            spare: AtomicUsize::default(),
            spare_bytes: AtomicUsize::default(),
            open_metric: Gauge::default(),
            cuts_metric: Family::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("http_connections", "Connections that are open", self.open_metric.clone());
        registry.register("http_connections_cut", "Connections that the server has cut", self.cuts_metric.clone());
        for reason in Reason::ALL {
            self.cuts_metric.get_or_create(&reason.labels()).inc_by(0);
        }
    }

    /// Lists a new connection. At a limit, it first cuts the spare ones that have waited longest, or waits.
    pub async fn open(self: &Arc<Self>, peer: IpAddr) -> Open {
        while lock(&self.open).len() >= self.max_open || self.spare.load(Relaxed) >= MAX_SPARE {
            self.cut_oldest_spare();
            sleep(ROOM_PAUSE).await;
        }
        let state = State {
            uses: 0,
            spare_since: Instant::now(),
            spare_bytes: 0,
            has_answered: false,
            unsent: VecDeque::new(),
        };
        let id = self.next_id.fetch_add(1, Relaxed);
        let connection =
            Connection { id, all: self.clone(), peer, cut: CancellationToken::new(), state: Mutex::new(state) };
        let connection = Arc::new(connection);
        lock(&self.open).insert(id, connection.clone());
        self.spare.fetch_add(1, Relaxed);
        self.open_metric.inc();
        Open(connection)
    }

    /// Cuts an eighth of them, so that the search is not made for each new connection. Those go last that are
    /// only between two requests.
    fn cut_oldest_spare(&self) {
        let open = lock(&self.open);
        let rank = |connection: &Connection| {
            let state = lock(&connection.state);
            (state.uses == 0 && state.spare_since.elapsed() > GRACE).then(|| (state.is_idle(), state.spare_since))
        };
        let mut spare: Vec<_> = open.values().filter_map(|it| Some((rank(it)?, it))).collect();
        spare.sort_unstable_by_key(|(rank, _)| *rank);
        spare.iter().take(spare.len().div_ceil(8)).for_each(|(_, connection)| connection.cut_for(Reason::Connections));
    }

    /// Cuts the connections that are overdue, for ever.
    pub async fn sweep(&self, budget: &ReadBudget) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let now = Instant::now();
            let is_pressed = budget.is_full();
            for connection in lock(&self.open).values() {
                let overdue = lock(&connection.state).overdue(now, self.timeout, is_pressed);
                overdue.inspect(|reason| connection.cut_for(*reason));
            }
        }
    }
}

impl State {
    fn is_idle(&self) -> bool {
        self.has_answered && self.spare_bytes == 0
    }

    fn overdue(&self, now: Instant, timeout: Duration, is_pressed: bool) -> Option<Reason> {
        match self.unsent.front() {
            _ if self.unsent.iter().any(|part| now - part.since > part.patience) => Some(Reason::Unread),
            Some(oldest) if is_pressed && now - oldest.since > PRESSED_PATIENCE => Some(Reason::Memory),
            _ if self.uses > 0 => None,
            _ if self.is_idle() => (now - self.spare_since > timeout * IDLE_TIMEOUTS).then_some(Reason::Idle),
            _ => (now - self.spare_since > timeout).then_some(Reason::Headers),
        }
    }
}

impl Connection {
    fn cut_for(&self, reason: Reason) {
        if !self.cut.is_cancelled() {
            self.all.cuts_metric.get_or_create(&reason.labels()).inc();
            self.cut.cancel();
        }
    }

    pub fn timeout(&self) -> Duration {
        self.all.timeout
    }

    /// Whether it may read more. If not, it is cut.
    pub fn may_read(&self) -> bool {
        let is_refused = self.all.spare_bytes.load(Relaxed) > SPARE_BYTES && self.holds_much();
        if is_refused {
            self.cut_for(Reason::Memory);
        }
        !is_refused
    }

    /// Whether it has read so much while it was spare that its buffer has grown.
    pub fn holds_much(&self) -> bool {
        lock(&self.state).spare_bytes > SMALL_HEAD_BYTES
    }

    pub fn has_read(&self, bytes: usize) {
        let mut state = lock(&self.state);
        if state.uses > 0 || bytes == 0 {
            return;
        }
        if state.is_idle() {
            state.spare_since = Instant::now();
        }
        let held = bytes.min(BUFFER_BYTES - state.spare_bytes);
        state.spare_bytes += held;
        self.all.spare_bytes.fetch_add(held, Relaxed);
    }

    pub fn start_use(self: &Arc<Self>) -> InUse {
        let mut state = lock(&self.state);
        if state.uses == 0 {
            self.all.spare.fetch_sub(1, Relaxed);
            self.all.spare_bytes.fetch_sub(std::mem::take(&mut state.spare_bytes), Relaxed);
        }
        state.uses += 1;
        InUse(self.clone())
    }

    /// The connection is cut unless the ticket is dropped within `patience`.
    pub fn ticket(self: &Arc<Self>, patience: Duration) -> Ticket {
        let mut state = lock(&self.state);
        let id = state.unsent.back().map_or(0, |newest| newest.id + 1);
        state.unsent.push_back(Unsent { id, since: Instant::now(), patience });
        Ticket { connection: self.clone(), id }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.spare.fetch_sub(1, Relaxed);
        self.all.spare_bytes.fetch_sub(lock(&self.state).spare_bytes, Relaxed);
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        lock(&self.0.all.open).remove(&self.0.id);
        self.0.all.open_metric.dec();
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.uses -= 1;
        if state.uses == 0 {
            state.spare_since = Instant::now();
            state.has_answered = true;
            self.0.all.spare.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.connection.state).unsent.retain(|part| part.id != self.id);
    }
}
