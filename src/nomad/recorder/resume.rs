//! What the stream cannot show: that the cluster was rebuilt and has passed the old one's index, or
//! that a namespace is being left out. The facts to tell that by are stored with the epoch.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::ActiveRecorder;
use super::session::Session;
use crate::error::{Error, ErrorKind, Result};
use crate::filter::Mark;
use crate::filter::query::ANY;

const PAUSE: Duration = Duration::from_millis(250);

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
}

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

/// Comes before a subscription, and gives the namespaces that it will be limited to.
///
/// Newer versions of Nomad take `namespace=*` to mean those that exist at the subscription. So the
/// last one may have passed over a new namespace's events.
pub async fn take(session: &Session<'_>) -> Result<Option<BTreeSet<String>>> {
    let ActiveRecorder { cluster, recording, .. } = session.recorder;
    is_rebuilt(session, recording.mark()).await;
    if cluster.namespace != ANY || covers_later_namespaces(session).await {
        return Ok(None);
    }
    let namespaces = match namespaces(session, 0).await {
        Ok((namespaces, _)) => namespaces,
        Err(error) if error.is_retryable() => return Err(error),
        Err(_) => return Ok(None),
    };
    if let Some(covered) = recording.resume_state().namespaces
        && let Some(new) = namespaces.iter().filter(|it| !covered.contains(&it.name)).min_by_key(|it| it.create_index)
        && new.create_index < recording.mark().index
    {
        recording
            .record_gap(new.create_index, format!("the subscription did not cover the new namespace {}", new.name));
    }
    Ok(Some(namespaces.into_iter().map(|it| it.name).collect()))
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
        () = new_namespace(session) => {}
        never = store(session.recorder) => match never {},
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

/// That is known only of 1.6 and before.
async fn covers_later_namespaces(session: &Session<'_>) -> bool {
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
    let members = session.api.get::<Members>("agent/members", &[]).await;
    members.is_ok_and(|answer| answer.value.members.iter().all(is_old))
}

/// Waits for a namespace that the subscription does not cover.
async fn new_namespace(session: &Session<'_>) {
    let Some(covered) = session.recorder.recording.resume_state().namespaces else {
        return std::future::pending().await;
    };
    let mut index = 0;
    loop {
        match namespaces(session, index).await {
            Ok((namespaces, _)) if namespaces.iter().any(|it| !covered.contains(&it.name)) => return,
            Ok((_, reached)) => index = reached,
            Err(_) => sleep(session.recorder.cluster.poll_interval).await,
        }
        sleep(PAUSE).await;
    }
}

/// Waits a while for a change after `index`, unless that is 0.
async fn namespaces(session: &Session<'_>, index: u64) -> Result<(Vec<Namespace>, u64)> {
    let query = [("stale", "true"), ("wait", "30s"), ("index", &index.to_string())];
    let answer = session.api.get("namespaces", &query).await;
    let is_lasting = |error: &&Error| error.kind() == ErrorKind::Forbidden;
    session.recorder.status.part("namespaces", answer.as_ref().err().filter(is_lasting));
    answer.map(|answer| (answer.value, answer.index))
}
