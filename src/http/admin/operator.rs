//! `/v1/operator/`, but for snapshots.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;

use super::parameters::{Deferred, NomadParams, Peer, ReadConfig, WriteConfig};
use super::{Answer, Routes, blocking, json, require_body, was_read, was_written};
use crate::acl::Caller;
use crate::acl::rights::{READ, WRITE};
use crate::api::operator::{
    Autopilot, Health, RaftConfiguration, RaftServer, Scheduler, SchedulerRead, SchedulerWritten, Versioned,
};
use crate::error::{Error, Result};
use crate::http::App;
use crate::http::error::Failure;
use crate::http::warned::Warned;
use crate::operator::config::{self, Config};
use crate::operator::members;

type Shared = State<Arc<App>>;

pub fn routes(routes: Routes) -> Routes {
    routes
        .taking::<ReadConfig>()
        .giving::<SchedulerRead>()
        .get(
            "/v1/operator/scheduler/configuration",
            "Read annals's scheduler configuration, now or at_index",
            get_scheduler,
        )
        .taking::<WriteConfig>()
        .giving::<SchedulerWritten>()
        .put::<Scheduler, _>(
            "/v1/operator/scheduler/configuration",
            "Replace it, with cas only if that is its ModifyIndex",
            put_scheduler,
        )
        .taking::<ReadConfig>()
        .giving::<Versioned<Autopilot>>()
        .get(
            "/v1/operator/autopilot/configuration",
            "Read annals's autopilot configuration, now or at_index",
            get_autopilot,
        )
        .taking::<WriteConfig>()
        .answering::<bool>("200", "Whether it was replaced")
        .put::<Autopilot, _>(
            "/v1/operator/autopilot/configuration",
            "Replace it, with cas only if that is its ModifyIndex",
            put_autopilot,
        )
        .giving::<Health>()
        .answering::<Health>("429", "A server is unhealthy")
        .get("/v1/operator/autopilot/health", "How the annals servers are; 429 if one is unhealthy", health)
        .giving::<RaftConfiguration>()
        .get("/v1/operator/raft/configuration", "List the annals servers", list_peers)
        .taking::<Peer>()
        .delete("/v1/operator/raft/peer", "Take an annals server off the list, by id or address", remove_peer)
}

async fn read<C: Config>(
    app: &App,
    caller: &Caller,
    parameters: Deferred<ReadConfig>,
) -> Result<Versioned<C>, Failure> {
    caller.rights.require_operator(READ)?;
    let ReadConfig { blocking: wait, at_index } = parameters?.0;
    if let Some(index) = at_index {
        return Ok(config::read_at(&app.log, index).await?);
    }
    let look = || async {
        let config = config::read::<C>(&app.log).await?;
        let index = config.modify_index;
        Ok((config, index))
    };
    let (config, _) = blocking(app, &wait, look).await?;
    caller.current_rights().await?.require_operator(READ)?;
    Ok(config)
}

async fn write<C: Config>(
    app: &App,
    caller: &Caller,
    parameters: Deferred<WriteConfig>,
    headers: &HeaderMap,
    body: Body,
) -> Result<(u64, bool, Warned), Failure> {
    caller.rights.require_operator(WRITE)?;
    let config = require_body::<C>(app, headers, body).await;
    let (config, warnings) = config.map_err(|error| error.about(format_args!("Error parsing {} config", C::KEY)))?;
    caller.current_rights().await?.require_operator(WRITE)?;
    let (index, updated) = config::write(&app.log, &caller.actor, config, parameters?.0.cas).await?;
    Ok((index, updated, Warned(warnings)))
}

async fn get_scheduler(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<ReadConfig>,
) -> Answer {
    let scheduler_config = read(&app, &caller, parameters).await?;
    let index = scheduler_config.modify_index;
    was_read(
        index,
        json(SchedulerRead { index, known_leader: true, last_contact: 0, next_token: String::new(), scheduler_config }),
    )
}

async fn put_scheduler(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<WriteConfig>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let (index, updated, warned) = write::<Scheduler>(&app, &caller, parameters, &headers, body).await?;
    was_written(index, (warned, json(SchedulerWritten { index, updated })))
}

async fn get_autopilot(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<ReadConfig>,
) -> Answer {
    let config = read::<Autopilot>(&app, &caller, parameters).await?;
    was_read(config.modify_index, json(config))
}

async fn put_autopilot(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<WriteConfig>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let (index, updated, warned) = write::<Autopilot>(&app, &caller, parameters, &headers, body).await?;
    was_written(index, (warned, json(updated)))
}

async fn health(State(app): Shared, Extension(caller): Extension<Caller>) -> Answer {
    caller.rights.require_operator(READ)?;
    let health = members::health(&app.log).await?;
    Ok((if health.healthy { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS }, json(health)).into_response())
}

async fn list_peers(State(app): Shared, Extension(caller): Extension<Caller>) -> Answer {
    caller.rights.require_management()?;
    let health = members::health(&app.log).await?;
    let servers = health.servers.into_iter().map(|it| RaftServer {
        id: it.id,
        node: it.name,
        address: it.address,
        leader: it.leader,
        voter: it.voter,
        raft_protocol: "3",
    });
    Ok(json(RaftConfiguration { index: 0, servers: servers.collect() }))
}

async fn remove_peer(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    NomadParams(Peer { id, address }): NomadParams<Peer>,
) -> Answer {
    caller.rights.require_management()?;
    let (field, value) = match (id, address) {
        (Some(id), None) => ("id", id),
        (None, Some(address)) => ("address", address),
        (Some(_), Some(_)) => return Err(Error::invalid("Must specify only one of ?id or ?address").into()),
        (None, None) => {
            return Err(Error::invalid("Must specify either ?id or ?address of the server to remove").into());
        }
    };
    Ok(members::remove(&app.log, &caller.actor, field, &value).await?.into_response())
}
