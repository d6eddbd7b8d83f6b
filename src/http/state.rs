//! `GET /v1/state`, `/v1/history` and `/v1/describe`

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use chrono::{DateTime, Utc};

use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{Params, parameters, parse_time};
use super::{App, finite_json};
use crate::acl::Caller;
use crate::api::description::Description;
use crate::api::state::{self as wire, FamilySchema, Moment, Selector};
use crate::filter::labels::LabelSelector;
use crate::filter::query::switch;
use crate::history::steps::{self, Scope};
use crate::history::{describe, names, state};

parameters! {
    pub struct StateParameters {
        ..selector: Selector {
            /// Also a plural or a short name, in any case, and with an API group, as in `ksvc.serving.knative.dev`
            #[param(example = "Job")]
            topic: String,
            /// Only objects of this name. The start of a UUID will do
            key: Option<String>,
            /// All by default
            source: Option<String>,
            /// All by default
            namespace: Option<String>,
            /// Tells Nomad's, Kubernetes's and annals's own objects apart
            family: Option<FamilySchema>,
        }
        /// A label selector, as in Kubernetes
        #[param(value_type = Option<String>, example = "app=web")]
        labels: LabelSelector = str::parse,
        /// A position, a time, a date, or an age such as 2h. Now by default
        #[param(value_type = Option<String>)]
        at: Moment = str::parse,
        /// The Next of the page before
        next: String = |text| Ok(text.to_owned()),
    }
}

/// Objects as they were
///
/// The last version of each object of a topic that existed at a moment. Continue with `next=Next`
/// while that is not null. With `labels`, a page may be empty and still have a `Next`.
#[utoipa::path(get, path = "/v1/state", tag = "Questions",
    params(StateParameters),
    responses((status = 200, description = "A page", body = wire::State), (status = "default", response = Failed)),
)]
pub async fn state(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(StateParameters { selector, labels, at, next }): Params<StateParameters>,
) -> Result<Response, Failure> {
    let selector = names::resolve(&app.views, &app.families, &caller.reader(), selector).await?;
    let state =
        state::read(&app.views, &app.families, &caller.reader(), &selector, at, labels.as_ref(), next.as_deref())
            .await?;
    Ok(finite_json(state))
}

parameters! {
    pub struct HistoryParameters {
        ..selector: Selector {
            #[param(example = "Job")]
            topic: String,
            /// The object's name. The start of a UUID will do
            key: String,
            source: Option<String>,
            namespace: Option<String>,
            /// Tells Nomad's, Kubernetes's and annals's own objects apart
            family: Option<FamilySchema>,
        }
        /// Also its evaluations, allocations and deployments, or its Pods and Events
        related: bool = switch,
        /// The earliest Time, inclusive
        #[param(value_type = Option<String>)]
        since: DateTime<Utc> = parse_time,
        /// The latest Time, exclusive
        #[param(value_type = Option<String>)]
        until: DateTime<Utc> = parse_time,
        /// The Next of the page before
        next: String = |text| Ok(text.to_owned()),
    }
}

/// An object's history
///
/// Each version, with the fields that changed. A name that several sources or namespaces have is 409,
/// which lists them. Continue with `next=Next` while that is not null.
#[utoipa::path(get, path = "/v1/history", tag = "Questions",
    params(HistoryParameters),
    responses((status = 200, description = "A page", body = wire::History), (status = "default", response = Failed)),
)]
pub async fn history(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(HistoryParameters { selector, related, since, until, next }): Params<HistoryParameters>,
) -> Result<Response, Failure> {
    let scope = Scope { related: related.unwrap_or(false), since, until, next };
    let selector = names::resolve(&app.views, &app.families, &caller.reader(), selector).await?;
    let history = steps::read(&app.views, &app.families, &caller.reader(), &selector, &scope).await?;
    Ok(finite_json(history))
}

parameters! {
    pub struct DescribeParameters {
        ..selector: Selector {
            /// The object's kind
            #[param(example = "Deployment")]
            topic: String,
            /// Its name
            key: String,
            source: Option<String>,
            namespace: Option<String>,
            family: Option<FamilySchema>,
        }
    }
}

/// An object's status and events
///
/// For a resource or a recorded object, even one that has been deleted.
#[utoipa::path(get, path = "/v1/describe", tag = "Questions",
    params(DescribeParameters),
    responses((status = 200, description = "Its last version", body = Description), (status = "default", response = Failed)),
)]
pub async fn describe(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(DescribeParameters { selector }): Params<DescribeParameters>,
) -> Result<Response, Failure> {
    let selector = names::resolve(&app.views, &app.families, &caller.reader(), selector).await?;
    let description = describe::read(&app.views, &app.families, &caller.reader(), &selector).await?;
    Ok(finite_json(description))
}
