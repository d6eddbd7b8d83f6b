//! `/v1/checkpoints`

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};

use super::App;
use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{Deferred, NoParameters};
use crate::acl::Caller;
use crate::acl::rights::READ;
use crate::event::checkpoint::Checkpoint;

/// Sign a checkpoint
///
/// Of the head as it is now. It is 409 if the log is no longer the one that was signed last.
#[utoipa::path(post, path = "/v1/checkpoints", tag = "Audit", responses(
    (status = 200, description = "A checkpoint to keep elsewhere", body = Checkpoint),
    (status = "default", response = Failed),
))]
pub async fn sign(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<NoParameters>,
) -> Result<Json<Checkpoint>, Failure> {
    caller.rights.require_operator(READ)?;
    parameters?;
    Ok(Json(app.checkpoints.sign().await?))
}

/// List the stored checkpoints
///
/// The last of each hour, newest first, and at most 10,000.
#[utoipa::path(get, path = "/v1/checkpoints", tag = "Audit", responses(
    (status = 200, description = "The checkpoints", body = Vec<Checkpoint>),
    (status = "default", response = Failed),
))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<NoParameters>,
) -> Result<Json<Vec<Checkpoint>>, Failure> {
    // They serve to verify the log, which only such a token sees all of.
    caller.rights.require_auditor()?;
    parameters?;
    Ok(Json(app.checkpoints.stored().await?))
}
