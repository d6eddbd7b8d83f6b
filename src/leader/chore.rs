//! Background work.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::error::Result;

/// A job that is done in bounded rounds. It has no loop, backoff or error log of its own: the
/// [supervisor](super::supervisor) has those.
///
/// A round may be cancelled at any `await`, and the next may run on another server. A round that panics
/// counts as failed, and the next one runs on the same value.
pub trait Chore: Send {
    /// What logs, metrics and `annals status` call it. No two chores have the same name.
    fn name(&self) -> String;

    /// Does one round. After an error, the next round follows a pause that grows.
    fn run_once(&mut self) -> BoxFuture<'_, Result<()>>;

    /// Waits, after a round that succeeded, until there may be more to do. A chore that waits for the log
    /// to grow must also pause, or a busy log would keep it running.
    fn wait(&mut self) -> BoxFuture<'_, ()>;
}

type Round<S> = fn(&mut S) -> BoxFuture<'_, Result<()>>;

/// Makes a chore that is driven by the clock. It runs `round` on `state` at once, and then after each `pause`.
pub fn periodic<S: Send + 'static>(name: &'static str, pause: Duration, state: S, round: Round<S>) -> Box<dyn Chore> {
    Box::new(Periodic { name, pause, state, round })
}

struct Periodic<S> {
    name: &'static str,
    pause: Duration,
    state: S,
    round: Round<S>,
}

impl<S: Send> Chore for Periodic<S> {
    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        (self.round)(&mut self.state)
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        tokio::time::sleep(self.pause).boxed()
    }
}
