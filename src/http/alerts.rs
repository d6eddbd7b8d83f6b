//! `/v1/alerts`

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::response::Response;
use chrono::{DateTime, Utc};

use super::body::Received;
use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{Deferred, NoParameters, Params, parameters, parse_time};
use super::{App, finite_json};
use crate::acl::Caller;
use crate::api::alert::{AlertStatus, Trial};
use crate::api::resource::Resource;
use crate::delivery::alerts::Period;
use crate::error::Error;
use crate::event::{limits, time};
use crate::filter::query::switch;

type Time = DateTime<Utc>;

/// List the Alerts, and what fires
#[utoipa::path(get, path = "/v1/alerts", tag = "Audit", responses(
    (status = 200, description = "Oldest first", body = Vec<AlertStatus>),
    (status = "default", response = Failed),
))]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<NoParameters>,
) -> Result<Response, Failure> {
    // A group's labels can come from any event.
    caller.rights.require_auditor()?;
    parameters?;
    Ok(finite_json(app.alerts.statuses().await?))
}

parameters! {
    pub struct TrialParameters {
        /// The start, which is required: a time, a date, or an age such as 7d
        #[param(value_type = Option<String>, example = "7d")]
        since: Time = parse_time,
        /// The end. Now by default
        #[param(value_type = Option<String>)]
        until: Time = parse_time,
        /// Count each event at its own time, and not at its arrival
        own_times: bool = switch,
    }
}

/// Tell when an Alert would have fired
///
/// The body is its manifest. Nothing is stored.
#[utoipa::path(post, path = "/v1/alerts/test", tag = "Audit", params(TrialParameters), request_body = Resource, responses(
    (status = 200, description = "What it would have said", body = Trial),
    (status = "default", response = Failed),
))]
pub async fn test(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    parameters: Deferred<TrialParameters>,
    request: Request,
) -> Result<Response, Failure> {
    caller.rights.require_auditor()?;
    let Params(TrialParameters { since, until, own_times }) = parameters?;
    let since = since.ok_or_else(|| Error::invalid("parameter \"since\": is required"))?;
    let (head, body) = request.into_parts();
    let body = Received::read_at_most(limits::RESOURCE_BYTES, &head.headers, body, &app.budget).await?.decode()?;
    let resource: Resource =
        body.json().map_err(|error| Error::invalid(format!("the body is no manifest: {error}")))?;
    drop(body);
    let _permit = app.trial_permit()?;
    let now = time::now();
    let period = Period { since, until: until.unwrap_or(now).min(now), has_own_times: own_times.unwrap_or(false) };
    Ok(finite_json(app.alerts.trial(&resource, &period).await?))
}
