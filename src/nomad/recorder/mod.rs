//! Records a Nomad cluster: each frame once, or an event that says what may be missing.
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
mod cluster;
mod completion;
mod list;
mod namespaces;
mod operator;
mod overlap;
mod reconcile;
mod recording;
mod resume;
mod servers;
mod session;
mod stream;
mod tokens;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

pub use self::cluster::{Cluster, Settings};
use self::recording::Recording;
use crate::backoff::Backoff;
use crate::error::Result;
use crate::event::frame::Frame;
use crate::event::source::SourceKind;
use crate::leader::recorder::buffer::Buffer;
use crate::leader::recorder::status::RecorderStatus;
use crate::leader::recorder::{Recorder, RecorderContext};
use crate::log::Log;
use crate::log::lease::Term;
use crate::nomad::{clock, views};
use crate::views::LaggingTables;

/// A connection that lasted this long was a success, and the next is tried at once.
const STEADY: Duration = Duration::from_secs(5);

/// What the parts of one cluster's recorder share.
struct ActiveRecorder<'a> {
    cluster: &'a Cluster,
    log: &'a Log,
    term: Term,
    tables: LaggingTables,
    status: &'a RecorderStatus<'a>,
    buffer: &'a Buffer,
    recording: Recording<'a>,
}

impl Recorder for Cluster {
    fn name(&self) -> &str {
        &self.name
    }

    fn kind(&self) -> SourceKind {
        SourceKind::Nomad
    }

    fn read<'a>(
        &'a self,
        context: &'a RecorderContext,
        status: &'a RecorderStatus<'a>,
        buffer: &'a Buffer,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(read(self, context, status, buffer))
    }

    fn prepare(&self, frames: &mut [Frame]) {
        clock::backdate(frames.iter_mut());
    }
}

async fn read(
    cluster: &Cluster,
    context: &RecorderContext,
    status: &RecorderStatus<'_>,
    buffer: &Buffer,
) -> Result<()> {
    let RecorderContext { log, term, redactor, stop, .. } = context;
    let read = async {
        let recording = Recording::resume(log, &cluster.name, buffer, status, redactor.as_deref()).await?;
        let tables = LaggingTables::new(log, views::NAME);
        match (ActiveRecorder { cluster, log, term: *term, tables, status, buffer, recording }).run().await {}
    };
    stop.run_until_cancelled(Box::pin(read)).await.unwrap_or(Ok(()))
}

impl ActiveRecorder<'_> {
    /// Tries the addresses in turn, for ever.
    async fn run(&self) -> Infallible {
        let (mut backoff, mut memory) = (Backoff::endless(), session::Memory::default());
        let mut turn = 0;
        loop {
            let (address, started) = (&self.cluster.addresses[turn % self.cluster.addresses.len()], Instant::now());
            // A session that ends well wants to subscribe anew.
            if let Err(error) = Box::pin(self.session(address, &mut memory)).await {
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
