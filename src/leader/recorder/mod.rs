//! Recording other systems, which only the leader does. A [`Recorder`] puts what it reads into a [`buffer`],
//! and keeps a [`status`]. [`record_all`] does the rest, which is the same for every kind of system.

pub mod buffer;
mod roster;
mod run;
pub mod status;

use std::fmt::Display;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use self::buffer::Buffer;
pub use self::roster::{Recorders, record_all};
pub use self::run::FLUSH_TIMEOUT;
pub use self::status::Metrics;
use self::status::RecorderStatus;
use crate::error::Result;
use crate::event::frame::Frame;
use crate::event::source::SourceKind;
use crate::log::Log;
use crate::log::lease::Term;
use crate::secrets::Redactor;

/// Reads one other system, such as a cluster, into a source of its own.
///
/// A recorder never writes frames to the log itself. It pushes them into the buffer, in order, and waits for
/// [room](Buffer::room) there before it reads more. Each frame has an epoch, and an index or a dedupe key, so
/// that storing it twice is harmless. Whatever the recorder may have missed, it records as a gap.
///
/// Its `Display` names the source and the system's address, and must show no credentials.
pub trait Recorder: Display + Send + Sync {
    /// The name of its source.
    fn name(&self) -> &str;

    /// The kind of its source. The log refuses a source that exists with another kind.
    fn kind(&self) -> SourceKind;

    /// Fills the buffer until the context says to stop, and then returns `Ok`.
    ///
    /// It must find out from the log where to resume, since the last call may have been on another server. It
    /// reconnects to its system by itself, and reports that in `status`. After an error it is called again
    /// with an empty buffer. It may be dropped at any `await`.
    fn read<'a>(
        &'a self,
        context: &'a RecorderContext,
        status: &'a RecorderStatus<'a>,
        buffer: &'a Buffer,
    ) -> BoxFuture<'a, Result<()>>;

    /// Completes frames that are about to be stored together, for a recorder whose later frames tell
    /// something about earlier ones.
    fn prepare(&self, _frames: &mut [Frame]) {}
}

/// What the leader gives a recorder, for one term.
#[derive(Clone)]
pub struct RecorderContext {
    pub log: Log,
    pub term: Term,
    /// `None` if redaction is off.
    pub redactor: Option<Arc<Redactor>>,
    pub metrics: Arc<Metrics>,
    pub stop: CancellationToken,
}
