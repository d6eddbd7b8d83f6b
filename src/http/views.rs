//! `/v1/views`

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};

use super::App;
use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{Deferred, NoParameters, Params, parameters};
use crate::acl::Caller;
use crate::acl::rights::READ;
use crate::api::views::{ProjectionStatus, Rebuild};
use crate::filter::query::switch;
use crate::resources::view;

parameters! {
    pub struct RebuildParameters {
        /// Rebuild although discarded history will be missing from the new rows
        force: bool = switch,
    }
}

/// List the projections
///
/// Each has its own position in the log. The declared Views come last. It needs `operator` read.
#[utoipa::path(get, path = "/v1/views", operation_id = "list_views", tag = "Operations", responses(
    (status = 200, description = "The projections", body = Vec<ProjectionStatus>),
    (status = "default", response = Failed),
))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<NoParameters>,
) -> Result<Json<Vec<ProjectionStatus>>, Failure> {
    caller.rights.require_operator(READ)?;
    parameters?;
    let mut declared = view::mirror();
    declared.read(&app.log).await?;
    let mut projections = app.views.list(&Vec::from_iter(declared.iter())).await?;
    if caller.rights.require_management().is_err() {
        projections.iter_mut().flat_map(|it| &mut it.last_set_aside).for_each(|event| event.error.clear());
    }
    Ok(Json(projections))
}

/// Rebuild a projection
///
/// The leader fills it again from the oldest readable position, while readers keep the old rows. Follow its progress
/// in `/v1/views`. If history was discarded, it is 409 without `force`, and says what would be lost. It needs a
/// management token.
#[utoipa::path(post, path = "/v1/views/{name}/rebuild", tag = "Operations",
    params(("name" = String, Path, example = "nomad"), RebuildParameters),
    responses(
        (status = 200, description = "The rebuild has been asked for, or was under way", body = Rebuild),
        (status = "default", response = Failed),
    ),
)]
pub async fn rebuild(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    parameters: Deferred<RebuildParameters>,
) -> Result<Json<Rebuild>, Failure> {
    caller.rights.require_management()?;
    let Params(RebuildParameters { force }) = parameters?;
    Ok(Json(app.views.rebuild(&name, force.unwrap_or(false), &caller.actor).await?))
}

/// Cancel a rebuild
///
/// The old rows stay. It needs a management token.
#[utoipa::path(delete, path = "/v1/views/{name}/rebuild", tag = "Operations",
    params(("name" = String, Path, example = "nomad")),
    responses((status = 204, description = "It is cancelled"), (status = "default", response = Failed)),
)]
pub async fn cancel_rebuild(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    parameters: Deferred<NoParameters>,
) -> Result<StatusCode, Failure> {
    caller.rights.require_management()?;
    parameters?;
    app.views.cancel_rebuild(&name, &caller.actor).await?;
    Ok(StatusCode::NO_CONTENT)
}
