//! The servers that share the database. There is no Raft: the leader is whoever holds the lease, and
//! nothing here has a say in that. This only describes the servers, in Nomad's words.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

use super::config;
use crate::api::go::GoDuration;
use crate::api::operator::{Autopilot, Health, ServerHealth};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::Event;
use crate::event::notices::MEMBER;
use crate::json::payload::Payload;
use crate::leader::chore::{Chore, periodic};
use crate::log::Log;
use crate::log::heartbeats::{Heartbeat, MemberRow};
use crate::log::lease::Term;
use crate::log::objects::{self, Change, Object, ObjectId};
use crate::log::update::Origin;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A heartbeat is late from then on, so that the time which one takes is no lateness.
const HEARTBEAT_DUE: Duration = Duration::from_secs(1);
/// A server that is this late has failed, however strict `LastContactThreshold` is.
const FAILED_AFTER: Duration = Duration::from_secs(10);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);
/// A new leader removes nobody for this long, which is more than the longest pause after a failed heartbeat.
const NEW_LEADER_GRACE: Duration = Duration::from_secs(4);

/// One run of a server.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Member {
    #[serde(rename = "ID")]
    pub id: Uuid,
    /// Its machine's.
    name: String,
    address: String,
    version: String,
}

impl Member {
    pub fn new(listen: SocketAddr) -> Self {
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let address =
            if listen.ip().is_unspecified() { format!("{name}:{}", listen.port()) } else { listen.to_string() };
        Self { id: Uuid::new_v4(), name, address, version: env!("CARGO_PKG_VERSION").to_owned() }
    }

    /// Adds this server to the list, in place of any earlier run at its address.
    pub async fn join(&self, log: &Log) -> Result<()> {
        self.beat(log).await?;
        log.update(Origin::Upkeep, || async { Ok((self.plan_join(log).await?, ())) }).await.map(drop)
    }

    async fn plan_join(&self, log: &Log) -> Result<Change> {
        let mut change = Change::by("");
        for (member, object) in listed(log).await? {
            if member.id == self.id {
                return Ok(Change::by(""));
            } else if (&member.name, &member.address) == (&self.name, &self.address) {
                member.edit(&mut change, "MemberReplaced", Some(&object));
            }
        }
        self.edit(&mut change, "MemberJoined", None);
        Ok(change)
    }

    pub async fn leave(&self, log: &Log) -> Result<()> {
        let Some(object) = log.object(&self.object_id()).await? else { return Ok(()) };
        let mut change = Change::by("");
        self.edit(&mut change, "MemberLeft", Some(&object));
        log.commit_upkeep(change, None).await.map(drop)
    }

    pub async fn announce_lead(&self, log: &Log, term: Term) -> Result<()> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Lead<'a> {
            member: &'a Member,
            term: Term,
        }
        let event = self.event("LeaderChanged").with_payload(Payload::new(&Lead { member: self, term })?);
        log.commit_upkeep(Change { events: vec![event], ..Change::by("") }, Some(term)).await.map(drop)
    }

    /// Makes the chore that sends heartbeats. A server that finds itself off the list joins again once it is stable.
    pub fn heartbeats(self, log: Log) -> Box<dyn Chore> {
        periodic("heartbeat", HEARTBEAT_INTERVAL, (self, log), |(member, log)| {
            async move { if member.beat(log).await? { member.join(log).await } else { Ok(()) } }.boxed()
        })
    }

    /// Sends one heartbeat. Returns whether the server should join.
    async fn beat(&self, log: &Log) -> Result<bool> {
        let autopilot = config::read::<Autopilot>(log).await?.value;
        let heartbeat = Heartbeat {
            member: self.id,
            next_within: HEARTBEAT_DUE,
            max_lateness: autopilot.last_contact_threshold.0,
            max_lag: autopilot.max_trailing_logs,
            rejoin_after: autopilot.server_stabilization_time.0.min(FAILED_AFTER),
        };
        log.beat(&heartbeat).await
    }

    fn object_id(&self) -> ObjectId {
        ObjectId::new(MEMBER, self.id.to_string())
    }

    fn event(&self, kind: &str) -> Event {
        Event::new(MEMBER, kind, self.id.to_string()).with_filter_keys([&self.name, &self.address])
    }

    /// Takes the member off the list if it is on it, and else puts it there.
    fn edit(&self, change: &mut Change, kind: &str, listed: Option<&Object>) {
        let after = listed.is_none().then(|| (objects::to_value(self), None));
        change.edit(self.object_id(), self.event(kind), Some(MEMBER), listed, after);
    }
}

async fn listed(log: &Log) -> Result<Vec<(Member, Object)>> {
    let objects = log.objects(&[MEMBER]).await?.into_iter();
    objects.map(|(id, object)| Ok((object.parse().map_err(|error| error.about(id))?, object))).collect()
}

pub async fn health(log: &Log) -> Result<Health> {
    let autopilot = config::read::<Autopilot>(log).await?.value;
    let rows = log.members().await?;
    let describe = |row: MemberRow| {
        let Member { id, name, address, version } = Payload::from_stored(row.value)?.parse()?;
        let late = Duration::from_millis((row.late_seconds * 1000.0) as u64);
        let is_prompt = late <= autopilot.last_contact_threshold.0;
        let healthy = is_prompt && row.lag.cast_unsigned() <= autopilot.max_trailing_logs;
        let is_stable = healthy && row.stable_seconds >= autopilot.server_stabilization_time.0.as_secs_f64();
        Ok(ServerHealth {
            id: id.to_string(),
            name,
            address,
            serf_status: if is_prompt || late < FAILED_AFTER { "alive" } else { "failed" }.to_owned(),
            version,
            leader: row.leader,
            last_contact: GoDuration(late),
            last_term: row.term.cast_unsigned(),
            last_index: row.position.cast_unsigned(),
            healthy,
            voter: row.leader || is_stable,
            stable_since: row.stable_since,
        })
    };
    let servers = rows.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
    let healthy = servers.iter().filter(|server| server.healthy).count();
    Ok(Health {
        healthy: healthy == servers.len(),
        failure_tolerance: healthy.saturating_sub(1),
        leader: servers.iter().find(|server| server.leader).map(|server| server.id.clone()).unwrap_or_default(),
        voters: servers.iter().filter(|server| server.voter).map(|server| server.id.clone()).collect(),
        servers,
    })
}

/// Takes a server off the list, by its `id` or `address`. One that is alive comes back.
pub async fn remove(log: &Log, actor: &str, field: &str, value: &str) -> Result<()> {
    let mut servers = health(log).await?.servers;
    servers.retain(|server| value == if field == "id" { &server.id } else { &server.address });
    match &servers[..] {
        [] => Err(Error::new(
            ErrorKind::NotFound,
            format!("{field} {} was not found in the Raft configuration", excerpt(value)),
        )),
        [server] if server.leader => Err(Error::conflict("this server holds the lease: stop it instead")),
        [server] => unlist(log, actor, &server.id, None).await,
        _ => Err(Error::conflict("servers on several machines have this address: give an id")),
    }
}

async fn unlist(log: &Log, actor: &str, id: &str, term: Option<Term>) -> Result<()> {
    let id = ObjectId::new(MEMBER, id);
    let Some(object) = log.object(&id).await? else { return Ok(()) };
    let member = object.parse::<Member>().map_err(|error| error.about(id))?;
    log.reset_stability(member.id).await?;
    let mut change = Change::by(actor);
    member.edit(&mut change, "MemberRemoved", Some(&object));
    log.commit_upkeep(change, term).await.map(drop)
}

/// Makes the leader's chore that takes failed servers off the list, as the autopilot configuration allows.
pub fn cleanup(log: Log, term: Term) -> Box<dyn Chore> {
    let cleanup = Cleanup { log, term, removes_from: Instant::now() + NEW_LEADER_GRACE };
    periodic("members", CLEANUP_INTERVAL, cleanup, |cleanup| cleanup.run_once().boxed())
}

struct Cleanup {
    log: Log,
    term: Term,
    /// Nobody is removed before then. If Postgres was away, every server seems to have failed until its
    /// next heartbeat.
    removes_from: Instant,
}

impl Cleanup {
    async fn run_once(&mut self) -> Result<()> {
        self.remove_failed().await.inspect_err(|_| self.removes_from = Instant::now() + FAILED_AFTER)
    }

    async fn remove_failed(&self) -> Result<()> {
        let log = &self.log;
        let is_allowed = Instant::now() >= self.removes_from;
        let autopilot = config::read::<Autopilot>(log).await?.value;
        let servers = health(log).await?.servers;
        if is_allowed && autopilot.cleanup_dead_servers {
            let spare = servers.len().saturating_sub(autopilot.min_quorum as usize);
            for failed in servers.iter().filter(|server| server.serf_status == "failed" && !server.leader).take(spare) {
                unlist(log, "", &failed.id, Some(self.term)).await?;
            }
        }
        log.sweep_heartbeats().await
    }
}
