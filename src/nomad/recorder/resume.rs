//! What the stream cannot show: that the cluster was rebuilt and has passed the old one's index, or
//! that a namespace is being left out. The facts to tell that by are stored with the epoch.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::join;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::namespaces::{self, Namespaces};
use super::session::Session;
use super::{ActiveRecorder, servers};
use crate::error::Result;
use crate::filter::Mark;

pub const PAUSE: Duration = Duration::from_millis(250);

/// Stored as JSON.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResumeState {
    /// Their ids survive a restart and a restore, but not a rebuild. Empty if they are not known.
    pub root_keys: BTreeSet<String>,
    /// The topics and namespace of the last subscription.
    pub subscription: Option<String>,
    /// Those that it covered, if it may have covered no later ones.
    pub namespaces: Option<BTreeSet<String>>,
    /// The index of their list.
    pub namespaces_index: Option<u64>,
    /// The topics of the last subscription, for the source's status. Empty for all.
    pub recorded: Vec<String>,
    /// By topic, from a connection until the topic is next compared: the time of the last frame before.
    pub absences: BTreeMap<String, DateTime<Utc>>,
}

impl ResumeState {
    pub fn cover(&mut self, namespaces: Option<&Namespaces>) {
        (self.namespaces, self.namespaces_index) = namespaces.map(|it| (it.names(), it.index)).unzip();
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RootKey {
    #[serde(rename = "KeyID")]
    id: String,
    create_index: u64,
}

/// Comes before a subscription, and gives the namespaces that it will be limited to.
pub async fn take(session: &Session<'_>) -> Result<Option<Namespaces>> {
    is_rebuilt(session, session.recorder.recording.mark()).await;
    namespaces::check(session).await
}

/// Keeps the resume state current and stored. It ends when the subscription, which began at `start`,
/// must be made anew.
pub async fn watch(session: &Session<'_>, start: Mark) {
    let rebuild = async {
        // A cluster that has only just started has no keys yet.
        sleep(PAUSE).await;
        while !is_rebuilt(session, start).await {
            sleep(session.recorder.cluster.poll_interval).await;
        }
    };
    tokio::select! {
        () = rebuild => {}
        () = namespaces::watch(session) => {}
        (never, ()) = join(store(session.recorder), servers::note_region(session)) => match never {},
    }
}

async fn store(ActiveRecorder { cluster, log, term, buffer, recording, .. }: &ActiveRecorder<'_>) -> Infallible {
    let mut stored = None;
    loop {
        if let Some((epoch, resume_state)) = recording.settled_resume_state().filter(|now| stored.as_ref() != Some(now))
        {
            // Their epoch, and the gap that they have shown, go into the log first.
            buffer.flush().await;
            if log.set_resume_state(*term, &cluster.name, epoch, &resume_state).await.is_ok() {
                stored = Some((epoch, resume_state));
            }
        }
        sleep(PAUSE).await;
    }
}

/// Reads the root keys, if the token may. If the cluster has none of the known ones, but one that
/// was there at `known_at`, a new epoch starts. Newer keys may have come by rotation.
async fn is_rebuilt(session: &Session<'_>, known_at: Mark) -> bool {
    let recording = &session.recorder.recording;
    let keys = session.api.get::<Vec<RootKey>>("operator/keyring/keys", &[("stale", "true")]).await;
    let (keys, known) = (keys.map(|answer| answer.value).unwrap_or_default(), recording.resume_state().root_keys);
    let is_rebuilt = !known.is_empty()
        && !keys.iter().any(|key| known.contains(&key.id))
        && keys.iter().any(|key| key.create_index <= known_at.index);
    if is_rebuilt {
        recording.reset("the cluster was rebuilt: it has none of its former root keys".to_owned());
    }
    if !keys.is_empty() {
        recording.set_root_keys(keys.into_iter().map(|key| key.id).collect());
    }
    is_rebuilt
}
