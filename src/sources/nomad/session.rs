//! One connection to one address: the stream, and the checks that it is the whole story.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use reqwest::Response;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use url::Url;

use super::api::{self, Api};
use super::overlap::{self, Overlap, Signature, Verdict};
use super::stream::{Item, Lines};
use super::{Follower, operator, reconcile};
use crate::error::{Error, ErrorKind, Result};
use crate::model::filter::Mark;
use crate::model::query::ANY;
use crate::model::{subject, time};

/// A frame that was waited for this long has only just happened.
const LIVE_WAIT: Duration = Duration::from_millis(250);
/// How long a server may stay below the recording before the next address is tried.
const LAG_PATIENCE: Duration = Duration::from_secs(10);
/// A stream that is read and brings nothing for this many checks has nothing more to bring.
const QUIET_CHECKS: u32 = 10;
const QUIET_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const NAMESPACE_PAUSE: Duration = Duration::from_millis(250);

/// What one session hands on to the next.
#[derive(Default)]
pub struct Memory {
    configs: operator::Configs,
    schedule: reconcile::Schedule,
    /// Those that the last subscription covered, if it covered no later ones.
    namespaces: Option<HashSet<String>>,
}

pub struct Session<'a> {
    pub follower: &'a Follower<'a>,
    pub api: Api<'a>,
    /// Asks for a reconciliation before its time.
    pub suspicion: Notify,
    /// Counts the chunks that held more than a heartbeat.
    chunks: AtomicU64,
    /// Whether the stream is being waited for, and is not below the recording.
    listening: AtomicBool,
}

/// One of the cluster's root keys. They survive a restart and a restore, but not a rebuild.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RootKey {
    #[serde(rename = "KeyID")]
    id: String,
    create_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Namespace {
    name: String,
    create_index: u64,
}

impl Follower<'_> {
    /// Ends well only if the next session should follow at once, at the same address.
    pub(super) async fn session(&self, address: &Url, memory: &mut Memory) -> Result<()> {
        let api = Api::new(self.cluster, address)?;
        let session =
            Session { follower: self, api, suspicion: Notify::new(), chunks: 0.into(), listening: false.into() };
        // An address that takes connections and answers nothing must not cost each request's time limit.
        let prepare = async {
            session.root_keys().await;
            session.cover_namespaces(&mut memory.namespaces).await
        };
        let unanswered = |_| Error::unavailable("Nomad does not answer");
        tokio::time::timeout(self.cluster.silence, prepare).await.map_err(unanswered)??;

        let response = session.api.subscribe(self.recording.mark().index).await?;
        self.status.following(&address.origin().ascii_serialization());
        tokio::select! {
            biased;
            result = session.read(response, self.recording.connected()) => result,
            () = session.new_namespace(memory.namespaces.as_ref()) => Ok(()),
            result = session.poll(&mut memory.configs) => result,
            never = reconcile::run(&session, &mut memory.schedule) => match never {},
        }
    }
}

impl Session<'_> {
    async fn read(&self, mut response: Response, mut overlap: Overlap) -> Result<()> {
        let Follower { cluster, buffer, .. } = self.follower;
        let (mut lines, mut lag, mut last_chunk) = (Lines::default(), None::<Lag>, None::<Instant>);
        let mut waiting_since = Instant::now();
        loop {
            self.listening.store(lag.is_none(), Relaxed);
            let silent = Instant::now() + cluster.silence;
            let deadline = lag.as_ref().map_or(silent, |lag| silent.min(lag.deadline));
            let chunk = match tokio::time::timeout_at(deadline, response.chunk()).await {
                Ok(chunk) => chunk.map_err(|error| api::broken(&error))?.ok_or_else(|| lines.end())?,
                Err(_) if lag.is_some() => return Err(Error::unavailable("this server stays behind the recording")),
                Err(_) => {
                    let silence = humantime::format_duration(cluster.silence);
                    return Err(Error::unavailable(format!("the stream has been silent for {silence}")));
                }
            };
            lines.feed(&chunk);
            let is_news = chunk.trim_ascii() != b"{}";
            if is_news {
                self.listening.store(false, Relaxed);
                self.chunks.fetch_add(1, Relaxed);
                // The chunks of one frame count from the first.
                last_chunk = last_chunk.or(Some(Instant::now()));
            }
            while let Some(item) = lines.next()? {
                let is_live = last_chunk.take().is_some_and(|at| at - waiting_since >= LIVE_WAIT);
                if let Some(reason) = self.take(item, is_live, &mut overlap, &mut lag).await? {
                    self.follower.recording.reset(reason);
                    return Ok(());
                }
                buffer.room().await;
                waiting_since = Instant::now();
            }
        }
    }

    /// Records the item if it is new. If it shows the cluster to be another, says how.
    async fn take(
        &self,
        item: Item,
        is_live: bool,
        overlap: &mut Overlap,
        lag: &mut Option<Lag>,
    ) -> Result<Option<String>> {
        let recording = &self.follower.recording;
        let last = recording.mark();
        let (index, signature) = match &item {
            Item::Frame { index, frame } => (*index, overlap::signature(frame)),
            Item::Lost { index: Some(index), .. } => (*index, Signature::new()),
            Item::Lost { index: None, reason } => {
                recording.doubt(last.index, format!("a line of the stream could not be read: {reason}"));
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
            Verdict::AfterGap => {
                recording
                    .doubt(last.index, "Nomad's buffer no longer reached back to the last recorded frame".to_owned());
                self.suspicion.notify_one();
            }
            Verdict::Next => {}
        }
        *lag = None;
        let arrived = is_live.then(time::now);
        match item {
            Item::Frame { frame, .. } => {
                if frame.events.iter().any(|event| subject::deregistered_job(event).is_some()) {
                    self.suspicion.notify_one();
                }
                recording.add(index, frame, signature, arrived);
            }
            Item::Lost { reason, .. } => {
                recording.add_lost(index, reason, arrived);
                self.suspicion.notify_one();
            }
        }
        Ok(None)
    }

    async fn is_recorded(&self, mark: Mark, signature: &Signature) -> Result<bool> {
        let Follower { cluster, log, buffer, .. } = self.follower;
        buffer.flush().await;
        let recorded = log.identities_at(&cluster.name, mark).await?;
        Ok(signature.is_empty() || recorded.iter().any(|frame| signature.iter().all(|event| frame.contains(event))))
    }

    /// Asks the leader, whichever server this is. A list that the token may not read says nothing.
    async fn leader_has_reached(&self, index: u64) -> Result<bool> {
        let query = [("namespace", self.follower.cluster.namespace.as_str()), ("per_page", "1")];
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
        while self.follower.recording.mark().index <= index && quiet < QUIET_CHECKS {
            sleep(QUIET_CHECK_INTERVAL).await;
            let before = std::mem::replace(&mut chunks, self.chunks.load(Relaxed));
            quiet = if before == chunks && self.listening.load(Relaxed) { quiet + 1 } else { 0 };
        }
    }

    /// Asks for what has no events, and ends the session if it finds that the stream cannot be trusted.
    async fn poll(&self, configs: &mut operator::Configs) -> Result<()> {
        let Follower { cluster, log, buffer, recording, .. } = self.follower;
        // So that findings stand at the cluster's present index, and not at the start of a backlog.
        _ = tokio::time::timeout(cluster.poll_interval, self.caught_up(u64::MAX)).await;
        loop {
            let epoch = recording.mark().epoch;
            let keys = self.root_keys().await;
            if recording.mark().epoch != epoch {
                return Ok(());
            }
            configs.poll(self).await;
            if !keys.is_empty() && keys != recording.identity() && buffer.backlog().0 == 0 {
                let stored = log.set_identity(&cluster.name, epoch, &keys).await;
                stored.iter().for_each(|()| recording.set_identity(keys.clone()));
            }
            // A server that is cut off from the others goes on sending heartbeats.
            if cluster.addresses.len() > 1
                && let Err(error) = self.api.get::<IgnoredAny>("status/leader", &[]).await
                && error.to_string().contains("No cluster leader")
            {
                return Err(error);
            }
            sleep(cluster.poll_interval).await;
        }
    }

    /// The ids of the cluster's root keys, if the token may see them. If they show that the cluster
    /// was rebuilt, a new epoch starts. No index could show that once the new cluster has passed the old.
    async fn root_keys(&self) -> Vec<String> {
        let recording = &self.follower.recording;
        let keys = self.api.get::<Vec<RootKey>>("operator/keyring/keys", &[("stale", "true")]).await;
        let (keys, known) = (keys.map(|answer| answer.value).unwrap_or_default(), recording.identity());
        // Keys that are newer than the recording may have come by rotation.
        let is_old = |key: &RootKey| key.create_index <= recording.mark().index;
        if !known.is_empty() && keys.iter().any(is_old) && !keys.iter().any(|key| known.contains(&key.id)) {
            recording.reset("the cluster was rebuilt: it has none of its former root keys".to_owned());
        }
        let mut ids: Vec<_> = keys.into_iter().map(|key| key.id).collect();
        ids.sort();
        ids
    }

    /// Newer versions of Nomad take `namespace=*` to mean those that exist at the subscription. This
    /// notes which those are, and whether the last subscription has passed over a new one's events.
    async fn cover_namespaces(&self, covered: &mut Option<HashSet<String>>) -> Result<()> {
        let Follower { cluster, recording, .. } = self.follower;
        if cluster.namespace != ANY || self.covers_later_namespaces().await {
            *covered = None;
            return Ok(());
        }
        let namespaces = match self.api.get::<Vec<Namespace>>("namespaces", &[("stale", "true")]).await {
            Ok(answer) => answer.value,
            Err(error) if error.is_retryable() => return Err(error),
            Err(_) => Vec::new(),
        };
        let is_new = |it: &&Namespace| covered.as_ref().is_some_and(|covered| !covered.contains(&it.name));
        let first_new = namespaces.iter().filter(is_new).min_by_key(|it| it.create_index);
        if let Some(Namespace { name, create_index }) = first_new.filter(|it| it.create_index < recording.mark().index)
        {
            recording.doubt(*create_index, format!("the subscription did not cover the new namespace {name}"));
        }
        *covered = Some(namespaces.into_iter().map(|it| it.name).collect());
        Ok(())
    }

    /// That is known only of 1.6 and before.
    async fn covers_later_namespaces(&self) -> bool {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Members {
            members: Vec<Member>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Member {
            tags: Tags,
        }
        #[derive(Deserialize)]
        struct Tags {
            build: String,
        }
        let is_old = |member: &Member| (0..=6).any(|minor| member.tags.build.starts_with(&format!("1.{minor}.")));
        let members = self.api.get::<Members>("agent/members", &[]).await;
        members.is_ok_and(|answer| answer.value.members.iter().all(is_old))
    }

    /// Waits for a namespace that the subscription does not cover.
    async fn new_namespace(&self, covered: Option<&HashSet<String>>) {
        let Some(covered) = covered else { match std::future::pending::<Infallible>().await {} };
        let mut index = 0;
        loop {
            let query = [("stale", "true"), ("wait", "30s"), ("index", &index.to_string())];
            let answer = self.api.get::<Vec<Namespace>>("namespaces", &query).await;
            let is_passing = |error: &&Error| error.kind() != ErrorKind::NotFound;
            self.follower.status.part("namespaces", answer.as_ref().err().filter(is_passing));
            match answer {
                Ok(answer) if answer.value.iter().any(|namespace| !covered.contains(&namespace.name)) => return,
                Ok(answer) => index = answer.index,
                Err(_) => sleep(self.follower.cluster.poll_interval).await,
            }
            sleep(NAMESPACE_PAUSE).await;
        }
    }
}

/// A server that is below the recording.
struct Lag {
    /// When to give up on it, unless it comes nearer.
    deadline: Instant,
    /// Whether the cluster's leader is known to be ahead of it.
    confirmed: bool,
}
