//! Background work, and the one loop that runs it.

use std::convert::Infallible;

use futures_util::future::BoxFuture;

use crate::backoff::Backoff;
use crate::error::Result;

/// A job that is done in bounded rounds. It has no loop, backoff or error log of its own: [`supervise`] has those.
///
/// A round may be cancelled at any `await`, and the next may run on another server.
pub trait Chore: Send {
    /// What logs, metrics and `annals status` call it.
    fn name(&self) -> String;

    /// Does one round. After an error, the next round follows a pause that grows.
    fn run_once(&mut self) -> BoxFuture<'_, Result<()>>;

    /// Waits, after a round that succeeded, until there may be more to do.
    fn wait(&mut self) -> BoxFuture<'_, ()>;
}

/// Runs a chore until it is dropped.
pub async fn supervise(mut chore: Box<dyn Chore>) -> Infallible {
    let mut backoff = Backoff::endless();
    loop {
        match chore.run_once().await {
            Ok(()) => {
                backoff = Backoff::endless();
                chore.wait().await;
            }
            Err(error) => {
                tracing::warn!(chore = chore.name(), %error, "a chore has failed");
                backoff.pause().await;
            }
        }
    }
}
