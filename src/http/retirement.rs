//! `/v1/sources/{name}/retirement`

use std::sync::Arc;

use axum::Extension;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::App;
use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{Deferred, NoParameters, in_path};
use crate::acl::Caller;
use crate::acl::rights::WRITE;
use crate::api::status::{SourceState, SourceStatus};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::source::{ANNALS, LOCAL, companion_of};

type Named = Result<Path<String>, PathRejection>;

/// Retire a source
///
/// Its events stay. State, history, descriptions, the timeline and the histogram then leave it out unless `source`
/// names it, and it ceases to be the default source. It is 409 for a cluster that is being recorded. It needs
/// `operator` write.
#[utoipa::path(put, path = "/v1/sources/{name}/retirement", operation_id = "retire_source", tag = "Operations",
    params(("name" = String, Path, example = "demo")),
    responses((status = 204, description = "It is retired, or was already"), (status = "default", response = Failed)),
)]
pub async fn retire(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    parameters: Deferred<NoParameters>,
) -> Result<StatusCode, Failure> {
    let SourceStatus { name, state, .. } = find(&app, &caller, path).await?;
    parameters?;
    if [LOCAL, ANNALS].contains(&&*name) {
        return Err(Error::invalid(format!("{name} cannot be retired: annals keeps its own changes there")).into());
    }
    if state.is_some_and(|state| state != SourceState::Stopped) {
        let remedy = "take it out of the servers' configuration, and reload or restart them";
        return Err(Error::conflict(format!("{name} is being recorded: first {remedy}")).into());
    }
    for name in with_companion(&app, name).await? {
        app.log.retire(&name, &caller.actor).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Bring a retired source back
///
/// It needs `operator` write.
#[utoipa::path(delete, path = "/v1/sources/{name}/retirement", operation_id = "reinstate_source", tag = "Operations",
    params(("name" = String, Path, example = "demo")),
    responses((status = 204, description = "It is not retired"), (status = "default", response = Failed)),
)]
pub async fn reinstate(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    parameters: Deferred<NoParameters>,
) -> Result<StatusCode, Failure> {
    let source = find(&app, &caller, path).await?;
    parameters?;
    for name in with_companion(&app, source.name).await? {
        app.log.reinstate(&name, &caller.actor).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// A source's audit log goes and comes with it.
async fn with_companion(app: &App, name: String) -> Result<Vec<String>> {
    let companion = companion_of(&name);
    let has_one = app.log.sources().await?.iter().any(|source| source.name == companion);
    Ok([name].into_iter().chain(has_one.then_some(companion)).collect())
}

/// The source, if the caller may change it. One that the caller may not see does not exist.
async fn find(app: &App, caller: &Caller, path: Named) -> Result<SourceStatus> {
    caller.rights.require_operator(WRITE)?;
    let name = in_path(path)?;
    let source = app.log.sources().await?.into_iter().find(|source| source.name == name);
    source.filter(|_| caller.rights.sees_source(&name)).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format!("there is no source {}: see `annals source list`", excerpt(&name)))
    })
}
