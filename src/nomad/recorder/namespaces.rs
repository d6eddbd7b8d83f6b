//! From 1.9.6, Nomad takes `namespace=*` to mean the namespaces that exist at the subscription, also for the frames
//! that it replays. So a subscription passes over a namespace that is created later, and over one that has been deleted.

use std::collections::BTreeSet;

use serde::Deserialize;
use tokio::time::sleep;

use super::resume::{PAUSE, ResumeState};
use super::session::Session;
use super::{ActiveRecorder, servers};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::filter::query::ANY;

/// The cluster's list of them.
pub struct Namespaces {
    entries: Vec<Namespace>,
    /// Of the last change to the list.
    pub index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Namespace {
    name: String,
    create_index: u64,
    #[serde(default)]
    modify_index: u64,
}

impl Namespaces {
    pub fn names(&self) -> BTreeSet<String> {
        self.entries.iter().map(|it| it.name.clone()).collect()
    }

    fn first_new(&self, covered: &BTreeSet<String>) -> Option<&Namespace> {
        self.entries.iter().filter(|it| !covered.contains(&it.name)).min_by_key(|it| it.create_index)
    }

    /// Whether the list has changed since it was last read, and no entry accounts for the last change.
    fn ends_in_deletion(&self, earlier: &ResumeState) -> bool {
        earlier.namespaces_index.is_some_and(|index| index < self.index)
            && self.entries.iter().all(|it| it.create_index.max(it.modify_index) < self.index)
    }
}

/// Comes before a subscription. Records a gap for what that will not bring, and gives the namespaces that it will be
/// limited to.
pub async fn check(session: &Session<'_>) -> Result<Option<Namespaces>> {
    let ActiveRecorder { cluster, recording, .. } = session.recorder;
    if cluster.namespace != ANY || servers::stream_every_namespace(session).await {
        return Ok(None);
    }
    let now = match list(session, 0).await {
        Ok(namespaces) => namespaces,
        Err(error) if error.is_retryable() => return Err(error),
        Err(_) => return Ok(None),
    };
    let earlier = recording.resume_state();
    let Some(covered) = &earlier.namespaces else { return Ok(Some(now)) };
    let reached = recording.mark().index;
    if let Some(new) = now.first_new(covered).filter(|new| new.create_index < reached) {
        recording
            .record_gap(new.create_index, format!("the subscription did not cover the new namespace {}", new.name));
    } else if let Some(gone) = covered.difference(&now.names()).next() {
        let reason = format!("the namespace {} was deleted, and Nomad does not replay its events", excerpt(gone));
        recording.record_gap(reached, reason);
    } else if now.ends_in_deletion(&earlier) {
        let reason = "a namespace was created and deleted, and Nomad does not replay its events";
        recording.record_gap(reached.min(now.index), reason.to_owned());
    }
    Ok(Some(now))
}

/// Waits for a namespace that the subscription does not cover. One that is deleted meanwhile is forgotten once the
/// stream has brought its events.
pub async fn watch(session: &Session<'_>) {
    let ActiveRecorder { cluster, recording, .. } = session.recorder;
    let mut index = 0;
    loop {
        let earlier = recording.resume_state();
        let Some(covered) = &earlier.namespaces else { return std::future::pending().await };
        match list(session, index).await {
            Ok(now) => {
                let has_shrunk = now.names() != *covered;
                if now.first_new(covered).is_some() || !has_shrunk && now.ends_in_deletion(&earlier) {
                    return;
                }
                if has_shrunk {
                    session.caught_up(now.index).await;
                }
                recording.set_namespaces(&now);
                index = now.index;
            }
            Err(_) => sleep(cluster.poll_interval).await,
        }
        sleep(PAUSE).await;
    }
}

/// Waits a while for a change after `index`, unless that is 0.
async fn list(session: &Session<'_>, index: u64) -> Result<Namespaces> {
    let query = [("stale", "true"), ("wait", "30s"), ("index", &index.to_string())];
    let answer = session.api.get("namespaces", &query).await;
    let is_lasting = |error: &&Error| error.kind() == ErrorKind::Forbidden;
    session.recorder.status.part("namespaces", answer.as_ref().err().filter(is_lasting));
    answer.map(|answer| Namespaces { entries: answer.value, index: answer.index })
}
