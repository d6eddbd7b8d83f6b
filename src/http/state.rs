//! `GET /v1/state`, `/v1/history` and `/v1/describe`

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::error::{Failure, unknown_parameter};
use super::openapi::Failed;
use super::{App, Finite};
use crate::acl::Caller;
use crate::api::description::Description;
use crate::api::state::{self as wire, FamilySchema, Selector};
use crate::event::time;
use crate::filter::query::{once, read_parameters, switch};
use crate::history::steps::{self, Scope};
use crate::history::{describe, state};

/// Objects as they were
///
/// The last version of each object of a topic that existed at a moment. Continue with `next=Next`
/// while that is not null.
#[utoipa::path(get, path = "/v1/state", tag = "Questions",
    params(
        ("topic" = String, Query, example = "Job"),
        ("key" = Option<String>, Query, description = "Only objects of this name. The start of a UUID will do"),
        ("source" = Option<String>, Query, description = "All by default"),
        ("namespace" = Option<String>, Query, description = "All by default"),
        ("family" = Option<FamilySchema>, Query, description = "Tells Nomad's, Kubernetes's and annals's own objects apart"),
        ("labels" = Option<String>, Query, example = "app=web", description = "A label selector, as in Kubernetes"),
        ("at" = Option<String>, Query, description = "A position, RFC 3339, a date, or an age such as 2h. Now by default"),
        ("next" = Option<String>, Query, description = "The Next of the page before"),
    ),
    responses((status = 200, description = "A page", body = wire::State), (status = "default", response = Failed)),
)]
pub async fn state(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(parameters): RawQuery,
) -> Result<Response, Failure> {
    let (mut selector, mut at, mut labels, mut next) = (Selector::default(), None, None, None);
    read_parameters(&parameters.unwrap_or_default(), |name, value| match name {
        "at" => once(&mut at, value.parse()?),
        "labels" => once(&mut labels, value.parse()?),
        "next" => once(&mut next, value.to_owned()),
        _ if Selector::PARAMETERS.contains(&name) => selector.set(name, value),
        _ => Err(unknown_parameter(&[&Selector::PARAMETERS[..], &["at", "labels", "next"]].concat())),
    })?;
    let state = state::read(
        &app.log.database().pool,
        &app.families,
        &caller.reader(),
        &selector,
        at,
        labels.as_ref(),
        next.as_deref(),
    )
    .await?;
    Ok((Extension(Finite), Json(state)).into_response())
}

/// An object's history
///
/// Each version, with the fields that changed. A name that several sources or namespaces have is 409,
/// which lists them. Continue with `next=Next` while that is not null.
#[utoipa::path(get, path = "/v1/history", tag = "Questions",
    params(
        ("topic" = String, Query, example = "Job"),
        ("key" = String, Query, description = "The object's name. The start of a UUID will do"),
        ("source" = Option<String>, Query),
        ("namespace" = Option<String>, Query),
        ("family" = Option<FamilySchema>, Query, description = "Tells Nomad's, Kubernetes's and annals's own objects apart"),
        ("related" = Option<bool>, Query, description = "Also its evaluations, allocations and deployments, or its Pods and Events"),
        ("since" = Option<String>, Query, description = "The earliest Time, inclusive"),
        ("until" = Option<String>, Query, description = "The latest Time, exclusive"),
        ("next" = Option<String>, Query, description = "The Next of the page before"),
    ),
    responses((status = 200, description = "A page", body = wire::History), (status = "default", response = Failed)),
)]
pub async fn history(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(parameters): RawQuery,
) -> Result<Response, Failure> {
    let (mut selector, mut scope, mut related) = (Selector::default(), Scope::default(), None);
    read_parameters(&parameters.unwrap_or_default(), |name, value| match name {
        "related" => once(&mut related, switch(value)?),
        "since" => once(&mut scope.since, time::parse_moment(value, time::now())?),
        "until" => once(&mut scope.until, time::parse_moment(value, time::now())?),
        "next" => once(&mut scope.next, value.to_owned()),
        _ if Selector::PARAMETERS.contains(&name) => selector.set(name, value),
        _ => Err(unknown_parameter(&[&Selector::PARAMETERS[..], &["related", "since", "until", "next"]].concat())),
    })?;
    scope.related = related.unwrap_or(false);
    let history = steps::read(&app.log.database().pool, &app.families, &caller.reader(), &selector, &scope).await?;
    Ok((Extension(Finite), Json(history)).into_response())
}

/// An object's status and events
///
/// For a resource or a recorded object of Kubernetes's, even one that has been deleted.
#[utoipa::path(get, path = "/v1/describe", tag = "Questions",
    params(
        ("topic" = String, Query, example = "Deployment", description = "The object's kind"),
        ("key" = String, Query, description = "Its name"),
        ("source" = Option<String>, Query),
        ("namespace" = Option<String>, Query),
        ("family" = Option<FamilySchema>, Query),
    ),
    responses((status = 200, description = "Its last version", body = Description), (status = "default", response = Failed)),
)]
pub async fn describe(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    RawQuery(parameters): RawQuery,
) -> Result<Response, Failure> {
    let mut selector = Selector::default();
    read_parameters(&parameters.unwrap_or_default(), |name, value| match Selector::PARAMETERS.contains(&name) {
        true => selector.set(name, value),
        false => Err(unknown_parameter(&Selector::PARAMETERS)),
    })?;
    let description = describe::read(&app.log.database().pool, &app.families, &caller.reader(), &selector).await?;
    Ok((Extension(Finite), Json(description)).into_response())
}
