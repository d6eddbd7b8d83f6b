//! `/v1/erasures`

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};

use super::error::Failure;
use super::openapi::{Failed, Selecting};
use super::parameters::{Deferred, NoParameters, Params, parameters};
use super::{App, page};
use crate::acl::Caller;
use crate::api::erasure::{ErasureStep, PendingErasures};
use crate::archive::erasure::Request;
use crate::error::Error;
use crate::filter::query::{Query, switch};

parameters! {
    pub struct EraseParameters {
        ..query: Query as Selecting {}
        /// Why. It stays in the log for good
        reason: String = |text| Ok(text.to_owned()),
        /// Only tell what matches
        dry_run: bool = switch,
        /// The Next of the last answer
        next: u64 = page::parse_position,
    }
}

/// Erase payloads
///
/// It searches one stretch of the log, records an erasure of what matches there, and leaves the work to the leader.
/// Repeat it while `Next` is not null. It needs a management token.
#[utoipa::path(post, path = "/v1/erasures", tag = "Audit", params(EraseParameters), responses(
    (status = 200, description = "What matches", body = ErasureStep),
    (status = "default", response = Failed),
))]
pub async fn erase(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<EraseParameters>,
) -> Result<Json<ErasureStep>, Failure> {
    caller.rights.require_management()?;
    let Params(EraseParameters { query, reason, dry_run, next }) = parameters?;
    let reason = match dry_run {
        Some(true) => None,
        _ => Some(reason.ok_or_else(|| Error::invalid("parameter \"reason\": is required, unless it is a dry run"))?),
    };
    let _seat = app.history_seat().await?;
    Ok(Json(app.retention.erase(Request { query, next: next.unwrap_or(0), reason, actor: &caller.actor }).await?))
}

/// List the unfinished erasures
#[utoipa::path(get, path = "/v1/erasures", tag = "Audit", responses(
    (status = 200, description = "Those that have yet to reach every copy", body = PendingErasures),
    (status = "default", response = Failed),
))]
pub async fn pending(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<NoParameters>,
) -> Result<Json<PendingErasures>, Failure> {
    caller.rights.require_auditor()?;
    parameters?;
    Ok(Json(app.retention.pending_erasures().await?))
}
