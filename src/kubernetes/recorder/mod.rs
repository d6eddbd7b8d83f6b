//! Records a Kubernetes cluster: each version of each object once, or an event that says what may be missing.
//!
//! Each [`kind`] of the [`choice`] has a [`watch`] of its own, or one for each chosen namespace, which goes on from
//! its cursor. Under a pattern, the [`survey`] adds kinds as the cluster gains them. Every frame carries its
//! object's uid and version as a dedupe key, so a cursor that lags after a crash costs only repeats that
//! the writer drops. When the cluster no longer has the cursor's version, a [`relist`] finds what
//! differs from the log. Versions that a watch gives late are its [`backlog`], and the log says so.
//!
//! ```text
//! list at 40 ── watch 41 42 ── crash ── watch from 40: (41 42) 43 ── 410 ── list at 90: PossibleGap, differences
//! ```

mod backlog;
mod choice;
mod cluster;
mod health;
mod kind;
mod recording;
mod relist;
mod requests;
mod resume;
mod survey;
mod watch;

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

pub use self::cluster::{Cluster, Settings};
use self::health::{Health, Meanings};
use self::recording::Recording;
use super::api::Api;
use crate::error::Result;
use crate::event::source::SourceKind;
use crate::leader::recorder::buffer::Buffer;
use crate::leader::recorder::status::RecorderStatus;
use crate::leader::recorder::{FLUSH_TIMEOUT, Recorder, RecorderContext};

/// How much is watched again after a crash.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// Each list holds a page in memory, and the cluster's flow control refuses a crowd.
const LISTS_AT_ONCE: usize = 8;

/// Why the cluster is not the one that has been recorded so far.
struct Rebuilt(String);

/// What the kinds of one cluster share, for one epoch.
struct ActiveRecorder<'a> {
    cluster: &'a Cluster,
    api: Api,
    status: &'a RecorderStatus<'a>,
    health: Health<'a>,
    recording: Recording<'a>,
    lists: Semaphore,
    /// Tells the survey that the cluster may have gained a kind.
    kinds_changed: Notify,
}

impl Recorder for Cluster {
    fn name(&self) -> &str {
        &self.name
    }

    fn kind(&self) -> SourceKind {
        SourceKind::Kubernetes
    }

    fn read<'a>(
        &'a self,
        context: &'a RecorderContext,
        status: &'a RecorderStatus<'a>,
        buffer: &'a Buffer,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(read(self, context, status, buffer))
    }
}

async fn read(
    cluster: &Cluster,
    context: &RecorderContext,
    status: &RecorderStatus<'_>,
    buffer: &Buffer,
) -> Result<()> {
    loop {
        let resuming =
            Recording::resume(&context.log, context.term, &cluster.name, buffer, status, context.redactor.as_deref());
        let Some(recording) = context.stop.run_until_cancelled(resuming).await.transpose()? else { return Ok(()) };
        let recorder = ActiveRecorder {
            cluster,
            api: Api::new(cluster.login.clone()),
            status,
            health: Health::new(cluster, status),
            recording,
            lists: Semaphore::new(LISTS_AT_ONCE),
            kinds_changed: Notify::new(),
        };
        let Some(Rebuilt(reason)) = context.stop.run_until_cancelled(recorder.run()).await else {
            _ = timeout(FLUSH_TIMEOUT, recorder.recording.save()).await;
            return Ok(());
        };
        context.stop.run_until_cancelled(recorder.recording.reset(reason)).await.transpose()?;
    }
}

impl ActiveRecorder<'_> {
    async fn run(&self) -> Rebuilt {
        self.recording.update(|state| state.limit_to(self.cluster.namespaces.clone()));
        let mut kinds = FuturesUnordered::new();
        for (wanted, _) in self.cluster.kinds.listed() {
            kinds.push(self.record_kind(wanted.to_owned(), None));
        }
        // The survey's own limit on watches bounds it.
        let (sender, mut matched) = mpsc::unbounded_channel();
        let (mut surveying, mut saving) = (pin!(self.survey(sender)), pin!(self.keep_resume_state()));
        loop {
            tokio::select! {
                Some(ended) = kinds.next() => if let Some(rebuilt) = ended {
                    return rebuilt;
                },
                Some((name, collection)) = matched.recv() => kinds.push(self.record_kind(name, collection)),
                never = &mut surveying => match never {},
                never = &mut saving => match never {},
            }
        }
    }

    /// A failure shows in the buffer's, and only makes the cursors lag.
    async fn keep_resume_state(&self) -> Infallible {
        loop {
            _ = self.recording.last_index().await;
            sleep(SAVE_INTERVAL).await;
            _ = self.recording.save().await;
        }
    }

    /// Once it is known what each setting means, ends the recording of every other kind.
    async fn end_dropped_kinds(&self) {
        let Some(Meanings { found, unfound }) = self.health.take_meanings() else { return };
        self.recording.update(|state| state.end_others(&found, &unfound));
        // The next save makes up for one that fails.
        _ = self.recording.save().await;
    }
}
