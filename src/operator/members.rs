//! The servers that share the database. There is no Raft: the leader is whoever holds the lease, and
//! nothing here has a say in that. This only describes the servers, in Nomad's words.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use uuid::Uuid;

use super::config;
use crate::api::go::GoDuration;
use crate::api::operator::{Autopilot, Health, ServerHealth};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::Event;
use crate::event::notices::MEMBER;
use crate::json::payload::Payload;
use crate::log::Log;
use crate::log::lease::Term;
use crate::log::objects::{self, Change, Object, ObjectId};
use crate::log::read::timed;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A heartbeat is late from then on, so that the time which one takes is no lateness.
const HEARTBEAT_DUE: Duration = Duration::from_secs(1);
/// A server that is this late has failed, however strict `LastContactThreshold` is.
const FAILED_AFTER: Duration = Duration::from_secs(10);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);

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

#[derive(sqlx::FromRow)]
struct Standing {
    value: String,
    leader: bool,
    term: i64,
    late_seconds: f64,
    stable_seconds: f64,
    stable_since: DateTime<Utc>,
    position: i64,
    lag: i64,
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
        loop {
            let mut change = Change::by("");
            for (member, object) in listed(log).await? {
                if member.id == self.id {
                    return Ok(());
                } else if (&member.name, &member.address) == (&self.name, &self.address) {
                    member.edit(&mut change, "MemberReplaced", Some(&object));
                }
            }
            self.edit(&mut change, "MemberJoined", None);
            match log.commit_upkeep(change, None).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                result => return result.map(drop),
            }
        }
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

    /// Sends heartbeats. A server that finds itself off the list joins again once it is stable.
    pub async fn stay(&self, log: &Log) -> Infallible {
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            let result = match self.beat(log).await {
                Ok(true) => self.join(log).await,
                result => result.map(drop),
            };
            if let Err(error) = result {
                tracing::debug!(%error, "a heartbeat failed");
            }
        }
    }

    /// Says whether the server should join.
    async fn beat(&self, log: &Log) -> Result<bool> {
        let autopilot = config::read::<Autopilot>(log).await?.value;
        let query =
            sqlx::query_scalar(include_str!("heartbeat.sql")).bind(self.id).bind(log.head().position.cast_signed());
        let query = query.bind(HEARTBEAT_DUE.as_secs_f64()).bind(autopilot.last_contact_threshold.0.as_secs_f64());
        let query = query.bind(i64::try_from(autopilot.max_trailing_logs).unwrap_or(i64::MAX));
        let patience = autopilot.server_stabilization_time.0.min(FAILED_AFTER);
        timed(query.bind(patience.as_secs_f64()).bind(MEMBER).fetch_one(&log.database().pool)).await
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
    log.objects(&[MEMBER]).await?.into_values().map(|object| Ok((object.parse()?, object))).collect()
}

pub async fn health(log: &Log) -> Result<Health> {
    let autopilot = config::read::<Autopilot>(log).await?.value;
    let query = sqlx::query_as(include_str!("standing.sql")).bind(MEMBER);
    let standings: Vec<Standing> = timed(query.fetch_all(&log.database().pool)).await?;
    let describe = |standing: Standing| {
        let Member { id, name, address, version } = Payload::from_stored(standing.value)?.parse()?;
        let late = Duration::from_millis((standing.late_seconds * 1000.0) as u64);
        let is_prompt = late <= autopilot.last_contact_threshold.0;
        let healthy = is_prompt && standing.lag.cast_unsigned() <= autopilot.max_trailing_logs;
        let is_stable = healthy && standing.stable_seconds >= autopilot.server_stabilization_time.0.as_secs_f64();
        Ok(ServerHealth {
            id: id.to_string(),
            name,
            address,
            serf_status: if is_prompt || late < FAILED_AFTER { "alive" } else { "failed" }.to_owned(),
            version,
            leader: standing.leader,
            last_contact: GoDuration(late),
            last_term: standing.term.cast_unsigned(),
            last_index: standing.position.cast_unsigned(),
            healthy,
            voter: standing.leader || is_stable,
            stable_since: standing.stable_since,
        })
    };
    let servers = standings.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
    let healthy = servers.iter().filter(|server| server.healthy).count();
    Ok(Health { healthy: healthy == servers.len(), failure_tolerance: healthy.saturating_sub(1), servers })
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
        [server] => strike(log, actor, &server.id, None).await,
        _ => Err(Error::conflict("servers on several machines have this address: give an id")),
    }
}

async fn strike(log: &Log, actor: &str, id: &str, term: Option<Term>) -> Result<()> {
    let Some(object) = log.object(&ObjectId::new(MEMBER, id)).await? else { return Ok(()) };
    let (member, mut change) = (object.parse::<Member>()?, Change::by(actor));
    let unsettle = sqlx::query("UPDATE annals.heartbeats SET stable_since = now() WHERE member = $1").bind(member.id);
    timed(unsettle.execute(&log.database().pool)).await?;
    member.edit(&mut change, "MemberRemoved", Some(&object));
    log.commit_upkeep(change, term).await.map(drop)
}

/// The leader's chore: takes failed servers off the list, as the autopilot configuration allows.
pub async fn clean_up(log: &Log, term: Term) -> Infallible {
    loop {
        sleep(CLEANUP_INTERVAL).await;
        if let Err(error) = clean_up_once(log, term).await {
            tracing::debug!(%error, "cannot look for failed servers");
            // If Postgres was away, every server seems to have failed, until its next heartbeat.
            sleep(FAILED_AFTER).await;
        }
    }
}

async fn clean_up_once(log: &Log, term: Term) -> Result<()> {
    let (autopilot, servers) = (config::read::<Autopilot>(log).await?.value, health(log).await?.servers);
    let spare =
        if autopilot.cleanup_dead_servers { servers.len().saturating_sub(autopilot.min_quorum as usize) } else { 0 };
    for failed in servers.iter().filter(|server| server.serf_status == "failed" && !server.leader).take(spare) {
        strike(log, "", &failed.id, Some(term)).await?;
    }
    let forget = "DELETE FROM annals.heartbeats WHERE due_at < now() - interval '1 minute'
                  AND NOT EXISTS (SELECT FROM annals.objects WHERE kind = $1 AND namespace = '' AND name = member::text)";
    timed(sqlx::query(forget).bind(MEMBER).execute(&log.database().pool)).await.map(drop)
}
