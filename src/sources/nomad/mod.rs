//! Follows a Nomad cluster: each frame once, or an event that says what may be missing.
//!
//! Nomad keeps its last frames in memory, and starts a subscription that asks for older ones at the
//! oldest it has, in silence. Its indexes have holes and repeats, so they prove nothing. The one
//! proof that nothing fell between two connections is [`overlap`]: ask for the last index again.
//!
//! ```text
//! recorded      … 40  42
//! asked for 42:       42  43 …     the same events at 42: nothing is missing
//!                         57 …     42 has left the buffer: PossibleGap from 42 to 57
//!                 40  42  43 …     a frame that is recorded: this server lags, so skip and wait
//!                 9 …              a frame that is not: another cluster, SourceReset
//! ```
//!
//! A [`session`] is one connection. Beside the stream it asks for what has no events: the
//! [`operator`] configuration, and the lists against which to [`reconcile`]. All of them write
//! through the one [`Recording`], which outlives the sessions.

mod api;
mod bearings;
mod cluster;
mod operator;
mod overlap;
mod reconcile;
mod recording;
mod session;
mod stream;

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::cluster::{Cluster, Settings};
use self::recording::Recording;
use super::Metrics;
use super::buffer::Buffer;
use super::status::Status;
use crate::client::Backoff;
use crate::error::Error;
use crate::log::Log;
use crate::log::lease::Term;
use crate::secrets::Redactor;

/// A connection that lasted this long was a success, and the next is tried at once.
const STEADY: Duration = Duration::from_secs(5);
/// How long a server that stops tries to store what it has received.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// What the parts of one cluster's follower share.
struct Follower<'a> {
    cluster: &'a Cluster,
    log: &'a Log,
    status: &'a Status<'a>,
    buffer: &'a Buffer,
    recording: Recording<'a>,
}

/// Records the cluster until `stop`.
pub async fn follow(
    cluster: &Cluster,
    log: &Log,
    term: Term,
    redactor: Option<&Redactor>,
    metrics: &Metrics,
    stop: CancellationToken,
) {
    let (status, mut backoff) = (Status::new(&cluster.name, metrics), Backoff::endless());
    loop {
        let buffer = Buffer::new(&cluster.name);
        let read = async {
            let recording = Recording::resume(log, &cluster.name, &buffer, &status, redactor).await?;
            match (Follower { cluster, log, status: &status, buffer: &buffer, recording }).run().await {}
        };
        let read_until_stop = async {
            let failure: Option<Result<Infallible, Error>> = stop.run_until_cancelled(read).await;
            _ = tokio::time::timeout(FLUSH_TIMEOUT, buffer.flush()).await;
            failure
        };
        // After an error here, only the log knows where the recording stands.
        let error = tokio::select! {
            failure = read_until_stop => match failure {
                Some(Err(error)) => error,
                None => return,
            },
            error = buffer.store(log, term, |error| status.failed(error)) => error,
            never = status.publish(log, term, &buffer) => match never {},
        };
        status.failed(&error);
        backoff.pause().await;
    }
}

impl Follower<'_> {
    /// Tries the addresses in turn, for ever.
    async fn run(&self) -> Infallible {
        let (mut backoff, mut memory) = (Backoff::endless(), session::Memory::default());
        let mut turn = 0;
        loop {
            let (address, started) = (&self.cluster.addresses[turn % self.cluster.addresses.len()], Instant::now());
            // A session that ends well wants to subscribe anew.
            if let Err(error) = self.session(address, &mut memory).await {
                self.status.interrupted(&address.origin().ascii_serialization(), &error);
                turn += 1;
            }
            if started.elapsed() >= STEADY {
                backoff = Backoff::endless();
            }
            backoff.pause().await;
        }
    }
}
