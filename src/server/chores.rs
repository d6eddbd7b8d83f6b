//! The lists of chores. A new chore is one line in one of them.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::leader::Leader;
use crate::api::status::SourceState;
use crate::archive::presence;
use crate::error::Result;
use crate::leader::chore::{Chore, periodic};
use crate::leader::recorder::Recorders;
use crate::log::Log;
use crate::log::lease::Term;
use crate::operator::members;
use crate::resources;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
const DISK_INTERVAL: Duration = Duration::from_secs(10);
const NEGLECT_INTERVAL: Duration = Duration::from_secs(20);

/// The chores that a server runs whether or not it leads. They share the lease's thread, and so must be light.
pub fn of_every_server(Leader { member, recorders, access_log, .. }: &Leader, log: &Log) -> Vec<Box<dyn Chore>> {
    let mut chores = Vec::new();
    chores.extend(member.clone().map(|member| member.heartbeats(log.clone())));
    chores.push(neglect_warning(log.clone(), recorders.subscribe()));
    chores.extend(access_log.clone().map(|it| it.chore()));
    chores
}

/// The chores that a server runs while it leads.
pub fn of_leader(leader: &Leader, term: Term) -> Vec<Box<dyn Chore>> {
    let Leader { log, supervisor, acl, engine, delivery, views, profiles, .. } = leader;
    let mut chores =
        vec![supervisor.publisher(log.clone(), term), members::cleanup(log.clone(), term), checkpoints(leader)];
    chores.push(periodic("disk", DISK_INTERVAL, log.clone(), |log| log.measure_disk().boxed()));
    chores.push(presence::watch(profiles.clone()));
    chores.extend(views.chores(resources::view::mirror(), supervisor.clone()));
    chores.extend(acl.clone().map(|acl| acl.token_expiry()));
    match engine {
        Some(engine) => {
            chores.extend(engine.clone().chores(term).into_iter().chain(leader.alerts.chores(term)).chain([
                delivery.clone().sink_supervisor(term),
                engine.retention.clone().enforcement(term),
                engine.retention.clone().eraser(term),
                engine.retention.row_cleanup(),
                engine.retention.partition_cleanup(),
                engine.retention.file_cleanup(term),
                engine.retention.upload_cleanup(term),
                resources::value_expiry(log.clone()),
            ]))
        }
        None => tracing::warn!(
            "no ActionSet, Schedule, Sink, Alert, erasure or retention runs while a server with --no-upkeep leads"
        ),
    }
    chores
}

fn checkpoints(leader: &Leader) -> Box<dyn Chore> {
    periodic("checkpoints", CHECKPOINT_INTERVAL, (leader.checkpoints.clone(), 0), |(signer, signed)| {
        signer.sign_if_moved(signed).boxed()
    })
}

/// Logs an error for each of this server's clusters that nobody records. A leader with other settings would
/// otherwise leave them unrecorded in silence.
fn neglect_warning(log: Log, recorders: watch::Receiver<Recorders>) -> Box<dyn Chore> {
    periodic("unrecorded-sources", NEGLECT_INTERVAL, (log, recorders, Instant::now()), |(log, recorders, started)| {
        warn_of_neglect(log, recorders.borrow().clone(), *started).boxed()
    })
}

async fn warn_of_neglect(log: &Log, recorders: Recorders, started: Instant) -> Result<()> {
    // The recorders need time to start.
    if recorders.is_empty() || started.elapsed() < NEGLECT_INTERVAL {
        return Ok(());
    }
    for source in log.sources().await? {
        if source.state == Some(SourceState::Stopped) && recorders.iter().any(|it| it.name() == source.name) {
            tracing::error!(
                source = source.name,
                "nobody records this cluster: give every server the same --nomad and --kubernetes"
            );
        }
    }
    Ok(())
}
