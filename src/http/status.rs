//! Routes that say how the server is.

mod degraded;

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::App;
use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{NoParameters, Params};
use crate::acl::Caller;
use crate::acl::rights::READ;
use crate::api::status::{SourceStatus, Status};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Health {
    /// Always true: otherwise the answer is an error.
    healthy: bool,
}

/// Whether appends can succeed, and tails get them
#[utoipa::path(get, path = "/v1/health", tag = "Operations", responses(
    (status = 200, description = "They can", body = Health),
    (status = "default", response = Failed),
))]
pub async fn health(State(app): State<Arc<App>>) -> Result<Json<Health>, Failure> {
    app.log.health()?;
    Ok(Json(Health { healthy: true }))
}

/// The log's ends, its sources, and what is wrong
#[utoipa::path(get, path = "/v1/status", tag = "Operations", responses(
    (status = 200, description = "The state of the server and its log", body = Status),
    (status = "default", response = Failed),
))]
pub async fn status(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    _: Params<NoParameters>,
) -> Result<Json<Status>, Failure> {
    let mut status = app.log.status().await?;
    if caller.rights.require_operator(READ).is_err() {
        status.failing.iter_mut().for_each(|chore| chore.error = None);
        status.disk = None;
    }
    status.sources = seen(&caller, status.sources);
    status.set_aside = app.views.set_aside().await?;
    let mut sinks = app.delivery.failing_sinks().await?;
    sinks.retain(|sink| caller.rights.require_resource_reader(&sink.namespace).is_ok());
    status.degraded = degraded::reasons(&status, sinks.len(), app.views.furthest_behind(status.head).await?);
    Ok(Json(status))
}

/// Each source, and how its recording is doing
#[utoipa::path(get, path = "/v1/sources", tag = "Operations", responses(
    (status = 200, description = "The sources, by name", body = Vec<SourceStatus>),
    (status = "default", response = Failed),
))]
pub async fn sources(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    _: Params<NoParameters>,
) -> Result<Json<Vec<SourceStatus>>, Failure> {
    Ok(Json(seen(&caller, app.log.sources().await?)))
}

fn seen(caller: &Caller, mut sources: Vec<SourceStatus>) -> Vec<SourceStatus> {
    sources.retain(|source| caller.rights.sees_source(&source.name));
    // Rules name a kind without its API group.
    let may_read = |kind: &String| caller.rights.require_topic(kind.split('.').next().unwrap_or(kind), None).is_ok();
    for source in &mut sources {
        source.kinds.retain(may_read);
    }
    sources
}
