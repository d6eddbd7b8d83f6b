//! Each fault, and its repair.

use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use super::clients::Clients;
use super::world::{POOLED, SERVERS, World};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillServer,
    FreezeServer,
    StopPostgres,
    CutConnections,
    StallConnections,
    HalfOpenConnections,
    CutBeforeCommit,
    CutAfterCommit,
    HalfOpenBeforeCommit,
    HalfOpenAfterCommit,
    KillListeners,
    ClientsLeave,
    FillDisk,
    LongAnalysis,
    KillPgBouncer,
    PromoteStandby,
}

pub const KINDS: [Kind; 16] = [
    Kind::KillServer,
    Kind::FreezeServer,
    Kind::StopPostgres,
    Kind::CutConnections,
    Kind::StallConnections,
    Kind::HalfOpenConnections,
    Kind::CutBeforeCommit,
    Kind::CutAfterCommit,
    Kind::HalfOpenBeforeCommit,
    Kind::HalfOpenAfterCommit,
    Kind::KillListeners,
    Kind::ClientsLeave,
    Kind::FillDisk,
    Kind::LongAnalysis,
    Kind::KillPgBouncer,
    Kind::PromoteStandby,
];

/// Longer than every timeout of a writer or a leader.
const LONG_OUTAGE: Duration = Duration::from_secs(7);

impl Kind {
    /// Returns once the fault is repaired. Gives the server that it chose, which not every fault needs.
    pub async fn strike(self, world: &mut World, clients: &Clients, random: &mut Rng) -> usize {
        let victim = if self == Self::KillPgBouncer { POOLED } else { random.usize(..SERVERS) };
        let outage = if random.u8(..4) == 0 { LONG_OUTAGE } else { Duration::from_millis(random.u64(100..1500)) };
        let network = async |world: &World, fault| {
            world.set(victim, fault);
            sleep(outage).await;
            world.set(victim, Fault::None);
        };
        match self {
            Self::KillServer => {
                world.servers[victim].kill().await;
                sleep(outage).await;
                world.servers[victim] = world.start_server(victim).await;
            }
            Self::FreezeServer => {
                world.servers[victim].signal(Signal::STOP);
                sleep(outage).await;
                world.servers[victim].signal(Signal::CONT);
            }
            Self::StopPostgres => {
                world.pair.primary.stop();
                sleep(outage).await;
                restart_primary(world).await;
            }
            Self::CutConnections => network(world, Fault::Down).await,
            Self::StallConnections => network(world, Fault::Stall).await,
            Self::HalfOpenConnections => network(world, Fault::HalfOpen).await,
            Self::CutBeforeCommit => world.strike_once(victim, Fault::LoseCommit).await,
            Self::CutAfterCommit => world.strike_once(victim, Fault::LoseAnswer).await,
            Self::HalfOpenBeforeCommit => world.strike_once(victim, Fault::MuteCommit).await,
            Self::HalfOpenAfterCommit => world.strike_once(victim, Fault::MuteAnswer).await,
            Self::KillListeners => {
                let sql =
                    "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query ~ '^(LISTEN|NOTIFY) '";
                until("a listener is found", async || world.pair.primary.database.query(sql).await != "0").await;
            }
            Self::ClientsLeave => clients.leave_mid_request(victim, random).await,
            Self::FillDisk => {
                let ballast = tokio::task::block_in_place(|| world.disks[0].fill());
                let is_refused =
                    async || world.servers[victim].post("/v1/events", noise("", 1 << 20)).await.status == 503;
                until("the disk refuses an append", is_refused).await;
                sleep(outage).await;
                drop(ballast);
                // It ends if it has no room for its WAL.
                restart_primary(world).await;
            }
            Self::LongAnalysis => {
                world.analyst = Some(world.pair.primary.database.hold_snapshot().await);
            }
            Self::KillPgBouncer => {
                world.poolers.iter_mut().for_each(Pooler::stop);
                sleep(outage).await;
                for pooler in &mut world.poolers {
                    pooler.start().await;
                }
            }
            Self::PromoteStandby => {
                world.pair.fail_over().await;
                world.disks.reverse();
                // No commit ends until the new primary has a standby.
                world.pair.renew_standby().await;
            }
        }
        victim
    }
}

async fn restart_primary(world: &mut World) {
    world.pair.primary.start().await;
    world.pair.until_streaming().await;
}
