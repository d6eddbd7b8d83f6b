//! What every follower does around its reading: storing, reporting, and starting again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::Metrics;
use super::buffer::Buffer;
use super::status::RecorderStatus;
use crate::backoff::Backoff;
use crate::error::Result;
use crate::event::source::SourceKind;
use crate::kubernetes::recorder as kubernetes;
use crate::log::Log;
use crate::log::lease::Term;
use crate::nomad::recorder as nomad;
use crate::secrets::Redactor;

/// How long a server that stops tries to store what it has received.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// A cluster that the leader records.
pub enum Cluster {
    Nomad(Box<nomad::Cluster>),
    Kubernetes(kubernetes::Cluster),
}

/// What the leader gives a follower, for one term.
pub struct RecorderContext {
    pub log: Log,
    pub term: Term,
    /// Absent if redaction is off.
    pub redactor: Option<Arc<Redactor>>,
    pub metrics: Arc<Metrics>,
    pub stop: CancellationToken,
}

impl Cluster {
    /// Of its source.
    pub fn name(&self) -> &str {
        match self {
            Self::Nomad(cluster) => &cluster.name,
            Self::Kubernetes(cluster) => &cluster.name,
        }
    }

    pub fn kind(&self) -> SourceKind {
        match self {
            Self::Nomad(_) => SourceKind::Nomad,
            Self::Kubernetes(_) => SourceKind::Kubernetes,
        }
    }

    /// Records it until the context says to stop.
    pub async fn follow(&self, context: &RecorderContext) {
        let (status, mut backoff) = (RecorderStatus::new(self.name(), &context.metrics), Backoff::endless());
        loop {
            let buffer = Buffer::new(self.name());
            let read = async {
                let outcome = self.read(context, &status, &buffer).await;
                _ = tokio::time::timeout(FLUSH_TIMEOUT, buffer.flush()).await;
                outcome
            };
            // After an error here, only the log knows where the recording stands.
            let error = tokio::select! {
                outcome = read => match outcome {
                    Ok(()) => return,
                    Err(error) => error,
                },
                error = buffer.store(&context.log, context.term, |error| status.failed(error)) => error,
                never = status.publish(&context.log, context.term, &buffer) => match never {},
            };
            status.failed(&error);
            backoff.pause().await;
        }
    }

    /// Fills the buffer from where the log stands, and succeeds once it is told to stop.
    fn read<'a>(
        &'a self,
        context: &'a RecorderContext,
        status: &'a RecorderStatus<'a>,
        buffer: &'a Buffer,
    ) -> BoxFuture<'a, Result<()>> {
        match self {
            Self::Nomad(cluster) => Box::pin(nomad::read(cluster, context, status, buffer)),
            Self::Kubernetes(cluster) => Box::pin(kubernetes::read(cluster, context, status, buffer)),
        }
    }
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Nomad(cluster) => cluster.fmt(f),
            Self::Kubernetes(cluster) => cluster.fmt(f),
        }
    }
}
