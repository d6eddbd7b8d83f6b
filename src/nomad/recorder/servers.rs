//! What a cluster says of its servers: their region and their versions.

use serde::Deserialize;

use super::ActiveRecorder;
use super::session::Session;
use crate::event::source;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Servers {
    server_region: Option<String>,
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

/// Returns `None` if the token may not read the nodes.
async fn servers(session: &Session<'_>) -> Option<Servers> {
    Some(session.api.get("agent/members", &[]).await.ok()?.value)
}

/// Whether `namespace=*` is known to cover the namespaces that do not exist at the subscription.
pub async fn stream_every_namespace(session: &Session<'_>) -> bool {
    servers(session).await.is_some_and(|it| it.members.iter().all(|member| is_before_fixed_lists(&member.tags.build)))
}

/// The change came in 1.9.6, and in the Enterprise patches that followed the last community ones of 1.7 and 1.8.
fn is_before_fixed_lists(build: &str) -> bool {
    let mut numbers = build.split(['.', '-', '+']).map(|number| number.parse::<u32>().ok());
    let version = [(); 3].map(|()| numbers.next().flatten());
    let [Some(1), Some(minor), Some(patch)] = version else { return false };
    matches!((minor, patch), (0..=6, _) | (7, 0..=7) | (8, 0..=4) | (9, 0..=5))
}

/// Stores the cluster's region, so that a reader who gives it gets this source. It tries until it has done so.
pub async fn note_region(session: &Session<'_>) {
    let ActiveRecorder { cluster, log, .. } = session.recorder;
    loop {
        // No reader could give a region that is no source's name.
        let region = region(session).await.map(|region| source::parse_name(&region).ok());
        let pause = match region {
            Some(region) if log.set_region(&cluster.name, region.as_deref()).await.is_ok() => return,
            Some(_) => cluster.poll_interval,
            None => cluster.reconcile_interval,
        };
        tokio::time::sleep(pause).await;
    }
}

async fn region(session: &Session<'_>) -> Option<String> {
    if let Some(region) = &session.recorder.cluster.region {
        return Some(region.clone());
    }
    if let Some(region) = servers(session).await.and_then(|servers| servers.server_region) {
        return Some(region);
    }
    // This takes no rights, but does not say which of several is the agent's.
    let [only] = session.api.get::<[String; 1]>("regions", &[]).await.ok()?.value;
    Some(only)
}
