//! One connection to one address: the stream, and the checks that it is the whole story.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::Response;
use serde::de::IgnoredAny;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use url::Url;

use super::api::{self, Api};
use super::overlap::{self, Overlap, Signature, Verdict};
use super::stream::{Item, Lines};
use super::{ActiveRecorder, operator, reconcile, resume};
use crate::error::{Error, Result};
use crate::event::names::topics;
use crate::event::time;
use crate::filter::Mark;
use crate::history::family::Family;
use crate::nomad::clock;
use crate::nomad::family::Nomad;

/// A frame that was waited for this long has only just happened.
const LIVE_WAIT: Duration = Duration::from_millis(250);
/// How long a job's frame that has no time of its own waits for the evaluation that follows it.
const EVALUATION_WAIT: Duration = Duration::from_millis(200);
/// How long a server may stay below the recording before the next address is tried.
const LAG_PATIENCE: Duration = Duration::from_secs(10);
/// A stream that is read and brings nothing for this many checks has nothing more to bring.
const QUIET_CHECKS: u32 = 10;
const QUIET_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What one session hands on to the next.
#[derive(Default)]
pub struct Memory {
    configs: operator::Configs,
    schedule: reconcile::Schedule,
}

pub struct Session<'a> {
    pub recorder: &'a ActiveRecorder<'a>,
    pub api: Api<'a>,
    /// Asks for a reconciliation before its time.
    pub suspicion: Notify,
    /// Counts the chunks that held more than a heartbeat.
    chunks: AtomicU64,
    /// Whether the stream is being waited for, and is not below the recording.
    listening: AtomicBool,
}

impl ActiveRecorder<'_> {
    /// Ends well only if the next session should follow at once, at the same address.
    pub(super) async fn session(&self, address: &Url, memory: &mut Memory) -> Result<()> {
        let api = Api::new(self.cluster, address)?;
        let session =
            Session { recorder: self, api, suspicion: Notify::new(), chunks: 0.into(), listening: false.into() };
        // An address that takes connections and answers nothing must not cost each request's time limit.
        let unanswered = |_| Error::unavailable("Nomad does not answer");
        let namespaces =
            tokio::time::timeout(self.cluster.silence, resume::take(&session)).await.map_err(unanswered)??;

        let start = self.recording.mark();
        let (response, first_bytes) = session.api.subscribe(start.index).await?;
        let mut stream = Stream { response, lines: Lines::default(), waiting_since: Instant::now(), last_chunk: None };
        stream.lines.feed(&first_bytes);
        let overlap = self.recording.connected(self.cluster, namespaces.as_ref());
        self.status.following(&address.origin().ascii_serialization());
        tokio::select! {
            biased;
            result = session.read(stream, overlap) => result,
            () = resume::watch(&session, start) => Ok(()),
            error = session.poll(&mut memory.configs) => Err(error),
            never = reconcile::run(&session, &mut memory.schedule) => match never {},
        }
    }
}

impl Session<'_> {
    async fn read(&self, mut stream: Stream, mut overlap: Overlap) -> Result<()> {
        let ActiveRecorder { buffer, recording, .. } = self.recorder;
        let mut lag = None;
        let mut ahead: Option<Result<Received>> = None;
        loop {
            let mut received = match ahead.take() {
                Some(next) => next?,
                None => self.receive(&mut stream, lag.as_ref()).await?,
            };
            if let Item::Frame { frame, .. } = &received.item
                && recording.clock().is_undated_job_change(frame)
            {
                ahead = tokio::time::timeout(EVALUATION_WAIT, self.receive(&mut stream, lag.as_ref())).await.ok();
                if let Some(Ok(Received { item: Item::Frame { frame: next, .. }, .. })) = &ahead {
                    received.happened = clock::time_of_evaluation(frame, next).or(received.happened);
                }
            }
            if let Some(reason) = self.take(received, &mut overlap, &mut lag).await? {
                recording.reset(reason);
                return Ok(());
            }
            buffer.room().await;
            stream.waiting_since = Instant::now();
        }
    }

    /// Waits for the stream's next item. Nothing is lost if it is cancelled.
    async fn receive(&self, stream: &mut Stream, lag: Option<&Lag>) -> Result<Received> {
        let silence = self.recorder.cluster.silence;
        loop {
            if let Some(item) = stream.lines.next()? {
                let is_live = stream.last_chunk.take().is_some_and(|at| at - stream.waiting_since >= LIVE_WAIT);
                return Ok(Received { item, happened: is_live.then(time::now) });
            }
            self.listening.store(lag.is_none(), Relaxed);
            let silent = Instant::now() + silence;
            let deadline = lag.map_or(silent, |lag| silent.min(lag.deadline));
            let chunk = match tokio::time::timeout_at(deadline, stream.response.chunk()).await {
                Ok(chunk) => chunk.map_err(|error| api::broken(&error))?.ok_or_else(|| stream.lines.end())?,
                Err(_) if lag.is_some() => return Err(Error::unavailable("this server stays behind the recording")),
                Err(_) => {
                    let silence = time::duration(silence);
                    return Err(Error::unavailable(format!("the stream has been silent for {silence}")));
                }
            };
            stream.lines.feed(&chunk);
            if chunk.trim_ascii() != b"{}" {
                self.listening.store(false, Relaxed);
                self.chunks.fetch_add(1, Relaxed);
                // The chunks of one frame count from the first.
                stream.last_chunk.get_or_insert_with(Instant::now);
            }
        }
    }

    /// Records the item if it is new. If it shows the cluster to be another, says how.
    async fn take(
        &self,
        Received { mut item, happened }: Received,
        overlap: &mut Overlap,
        lag: &mut Option<Lag>,
    ) -> Result<Option<String>> {
        let recording = &self.recorder.recording;
        let last = recording.mark();
        let (index, signature) = match &item {
            Item::Frame { index, frame } => (*index, overlap::signature(frame)),
            Item::Lost { index: Some(index), .. } => (*index, Signature::new()),
            Item::Lost { index: None, reason } => {
                recording.note_unreadable(format!("a line of the stream could not be read: {reason}"));
                self.suspicion.notify_one();
                return Ok(None);
            }
        };
        match overlap.judge(index, &signature) {
            Verdict::Earlier => {
                let lag = lag.get_or_insert_with(|| Lag { deadline: Instant::now(), confirmed: false });
                lag.deadline = Instant::now() + LAG_PATIENCE;
                let lags = lag.confirmed || self.is_recorded(Mark { index, ..last }, &signature).await? || {
                    lag.confirmed = self.leader_has_reached(last.index).await?;
                    lag.confirmed
                };
                return Ok((!lags).then(|| format!("the cluster's index has fallen from {} to {index}", last.index)));
            }
            Verdict::Foreign => return Ok(Some(format!("the cluster has other events at index {index} than it had"))),
            Verdict::Known => {
                *lag = None;
                return Ok(None);
            }
            Verdict::Partly(recorded) => {
                if let Item::Frame { frame, .. } = &mut item {
                    frame.events.retain(|event| !recorded.contains(&overlap::identity(event)));
                }
            }
            Verdict::AfterGap => {
                let reason = match last.index {
                    0 => {
                        "no frame was recorded before this connection, so nothing shows what Nomad's buffer has dropped"
                    }
                    _ => "Nomad's buffer no longer reached back to the last recorded frame",
                };
                recording.record_gap(last.index, reason.to_owned());
            }
            Verdict::Next => {}
        }
        *lag = None;
        if recording.gaps().is_none() {
            self.suspicion.notify_one();
        }
        match item {
            Item::Frame { frame, .. } => {
                if frame.events.iter().any(|event| Nomad.implied_deletion(event).is_some()) {
                    self.suspicion.notify_one();
                }
                recording.add(index, frame, signature, happened);
            }
            Item::Lost { reason, .. } => {
                recording.add_lost(index, reason, happened);
                self.suspicion.notify_one();
            }
        }
        Ok(None)
    }

    async fn is_recorded(&self, mark: Mark, signature: &Signature) -> Result<bool> {
        let ActiveRecorder { cluster, log, buffer, .. } = self.recorder;
        buffer.flush().await;
        let recorded = log.identities_at(&cluster.name, mark).await?;
        Ok(signature.is_empty() || recorded.iter().any(|frame| signature.iter().all(|event| frame.contains(event))))
    }

    /// Asks the leader, whichever server this is. A list that the token may not read says nothing.
    async fn leader_has_reached(&self, index: u64) -> Result<bool> {
        let query = [("namespace", self.recorder.cluster.namespace.as_str()), ("per_page", "1")];
        for route in ["evaluations", "allocations", "jobs", "nodes", "deployments"] {
            match self.api.get::<IgnoredAny>(route, &query).await {
                Ok(answer) if answer.index >= index => return Ok(true),
                Err(error) if error.is_retryable() => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Waits until the stream has brought all that happened up to `index`, which the cluster has
    /// reached. Many changes have no event, so a stream that stays quiet has caught up too.
    pub async fn caught_up(&self, index: u64) {
        let (mut chunks, mut quiet) = (self.chunks.load(Relaxed), 0);
        // The second frame of a pair has the same index.
        while self.recorder.recording.mark().index <= index && quiet < QUIET_CHECKS {
            sleep(QUIET_CHECK_INTERVAL).await;
            let before = std::mem::replace(&mut chunks, self.chunks.load(Relaxed));
            quiet = if before == chunks && self.listening.load(Relaxed) { quiet + 1 } else { 0 };
        }
    }

    /// Polls the configuration. It ends only if this server is cut off from the others, and another
    /// can be tried: such a server goes on sending heartbeats.
    async fn poll(&self, configs: &mut operator::Configs) -> Error {
        let cluster = self.recorder.cluster;
        // So that findings stand at the cluster's present index, and not at the start of a backlog.
        _ = tokio::time::timeout(cluster.poll_interval, self.caught_up(u64::MAX)).await;
        let mut completed = None;
        loop {
            let gaps = self.recorder.recording.gaps();
            if let Some(has_news) = configs.poll(self).await
                && gaps != completed
                && self.recorder.complete(topics::OPERATOR, gaps, has_news, None).await.is_ok()
            {
                completed = gaps;
            }
            if cluster.addresses.len() > 1
                && let Err(error) = self.api.get::<IgnoredAny>("status/leader", &[]).await
                && error.to_string().contains("No cluster leader")
            {
                return error;
            }
            sleep(cluster.poll_interval).await;
        }
    }
}

struct Stream {
    response: Response,
    lines: Lines,
    /// When the last item was done with.
    waiting_since: Instant,
    /// When the next item began to arrive.
    last_chunk: Option<Instant>,
}

struct Received {
    item: Item,
    /// Its time, if that is known by other means than its payloads.
    happened: Option<DateTime<Utc>>,
}

/// A server that is below the recording.
struct Lag {
    /// When to give up on it, unless it comes nearer.
    deadline: Instant,
    /// Whether the cluster's leader is known to be ahead of it.
    confirmed: bool,
}
