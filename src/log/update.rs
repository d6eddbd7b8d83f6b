//! The one way to change objects according to their current state: read, plan, commit, and start again if
//! another change came in between.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Log;
use super::lease::Term;
use super::objects::Change;
use super::write::Request;
use crate::api::answers::Receipt;
use crate::error::{Error, ErrorKind, Result};
use crate::event::source;

/// How long an update tries to get in between others.
const PATIENCE: Duration = Duration::from_secs(30);
/// A conflict means that another change is already through, so the next attempt need not wait long.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Who makes a change. That decides the source of its events, and whether a term fences it.
#[derive(Clone, Copy)]
pub enum Origin {
    /// Any server, in the source `local`.
    Local,
    /// The leader, in the source `local`. The change is refused once its term is over.
    Leader(Term),
    /// Any server, in the source `annals`, which is for the servers' own bookkeeping.
    Upkeep,
}

impl Log {
    /// Commits the change that `plan` returns. If an object that the change expects has changed meanwhile,
    /// it calls `plan` again, and after 30 seconds of that it fails as [`Busy`](ErrorKind::Busy).
    ///
    /// `plan` must read the objects anew on each call. An error from it ends the update, even a conflict.
    /// Returns the value that came with the last change, and the receipt. A change without events is not
    /// committed, and its receipt is `None`.
    pub(crate) async fn update<T, F>(&self, origin: Origin, plan: impl Fn() -> F) -> Result<(T, Option<Receipt>)>
    where
        F: Future<Output = Result<(Change, T)>>,
    {
        let (source, term) = match origin {
            Origin::Local => (source::LOCAL, None),
            Origin::Leader(term) => (source::LOCAL, Some(term)),
            Origin::Upkeep => (source::ANNALS, None),
        };
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let (change, value) = plan().await?;
            if change.events.is_empty() {
                return Ok((value, None));
            }
            match self.submit(Request::from_change(change, source, term)?).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                receipt => return Ok((value, Some(receipt?))),
            }
            sleep(started.elapsed().min(LONGEST_PAUSE).mul_f32(fastrand::f32())).await;
        }
        Err(Error::new(ErrorKind::Busy, "others keep changing the same objects; nothing was stored"))
    }
}
