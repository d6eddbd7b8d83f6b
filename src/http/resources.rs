//! `/v1/resources`, `POST /v1/apply`, and the check of a Profile.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::de::DeserializeOwned;

use super::body::Received;
use super::error::Failure;
use super::openapi::Failed;
use super::parameters::{Deferred, NoParameters, Params, QueryParameters, in_path, parameters};
use super::{App, Finite, finite_json};
use crate::acl::Caller;
use crate::api::operator::Scheduler;
use crate::api::profile::ProfileCheck;
use crate::api::resource::Resource;
use crate::api::resource::apply::{Applied, ApplyRequest, Deletion, Listing, Operation};
use crate::api::resource::id::{ResourceId, parse_any_name, parse_kind, parse_name};
use crate::api::state::{Moment, Selector};
use crate::api::warning;
use crate::error::{Error, ErrorKind, Result};
use crate::event::limits;
use crate::filter::labels::LabelSelector;
use crate::filter::query::{ANY, switch};
use crate::history::state;
use crate::operator::config;
use crate::resources::{Caveats, Kind, Wanted, view};

type Named = Result<Path<(String, String, String)>, PathRejection>;

/// Apply and delete resources
///
/// The operations are committed as one batch. If one fails, nothing changes, and the error names it in
/// `operation`. With `NoRollback` those before it stay, and the answer is 207.
#[utoipa::path(post, path = "/v1/apply", tag = "Resources", request_body = ApplyRequest,
    responses(
        (status = 200, description = "All succeeded", body = Applied),
        (status = 207, description = "Those in Results stay, and the next one failed", body = Applied),
        (status = "default", response = Failed),
    ),
)]
pub async fn apply(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, Failure> {
    run(&app, &caller, read_body(&app, &caller, request).await?).await
}

/// Apply one resource
///
/// It is merged into the stored one (RFC 7386), or created.
#[utoipa::path(post, path = "/v1/resources", tag = "Resources", request_body = Resource,
    responses((status = 200, description = "What became of it", body = Applied), (status = "default", response = Failed)),
)]
pub async fn apply_one(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, Failure> {
    let operations = vec![Operation::Apply(read_body(&app, &caller, request).await?)];
    run(&app, &caller, ApplyRequest { operations, ..ApplyRequest::default() }).await
}

parameters! {
    pub struct DeleteParameters {
        /// Answers 409 if it exists with another resourceVersion
        version: String = |text| Ok(text.to_owned()),
    }
}

/// Delete a resource
///
/// It succeeds if there is none.
#[utoipa::path(delete, path = "/v1/resources/{namespace}/{kind}/{name}", tag = "Resources",
    params(
        ("namespace" = String, Path), ("kind" = String, Path), ("name" = String, Path),
        DeleteParameters,
    ),
    responses((status = 200, description = "What became of it", body = Applied), (status = "default", response = Failed)),
)]
pub async fn delete(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    parameters: Deferred<DeleteParameters>,
) -> Result<Response, Failure> {
    let deletion = Deletion { id: id(path)?, resource_version: parameters?.0.version };
    run(&app, &caller, ApplyRequest { operations: vec![Operation::Delete(deletion)], ..ApplyRequest::default() }).await
}

parameters! {
    pub struct ListParameters {
        /// All by default
        kind: String | ANY = parse_kind,
        /// All by default
        namespace: String | ANY = parse_name,
        name: String = parse_any_name,
        /// A label selector, as in Kubernetes
        #[param(value_type = Option<String>, example = "app=web,tier!=db")]
        labels: LabelSelector = str::parse,
        /// Gives Secrets their values, in place of markers
        reveal: bool = switch,
        /// The Next of the page before
        next: String = |text| Ok(text.to_owned()),
    }
}

/// List resources
///
/// As they are now. Continue with `next=Next` while that is not null.
#[utoipa::path(get, path = "/v1/resources", tag = "Resources",
    params(ListParameters),
    responses((status = 200, description = "A page", body = Listing), (status = "default", response = Failed)),
)]
pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Params(ListParameters { kind, namespace, name, labels, reveal, next }): Params<ListParameters>,
) -> Result<Response, Failure> {
    let wanted = Wanted { kind, namespace, name, labels, next };
    let listing = app.resources.list(&caller.rights, &wanted, reveal.unwrap_or(false)).await?;
    Ok(finite_json(listing))
}

parameters! {
    pub struct GetParameters {
        /// A position, a time, a date, or an age such as 2h
        #[param(value_type = Option<String>)]
        at: Moment = str::parse,
        /// One of its resourceVersions
        version: u64 = |text| limits::whole_number(text, 1..=i64::MAX as u64),
        /// Gives a Secret its values, in place of markers
        reveal: bool = switch,
    }
}

/// Read a resource
///
/// As it is now, or as it was. `/v1/history` has its versions, and `/v1/describe` its status.
#[utoipa::path(get, path = "/v1/resources/{namespace}/{kind}/{name}", tag = "Resources",
    params(
        ("namespace" = String, Path), ("kind" = String, Path), ("name" = String, Path),
        GetParameters,
    ),
    responses((status = 200, description = "The resource", body = Resource), (status = "default", response = Failed)),
)]
pub async fn get(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Named,
    parameters: Deferred<GetParameters>,
) -> Result<Response, Failure> {
    let rights = caller.rights.clone();
    let id = id(path)?;
    let Params(GetParameters { at, version, reveal }) = parameters?;
    let (found, missing) = match (at, version) {
        (None, None) => (app.resources.get(&rights, &id).await?, "does not exist"),
        (None, Some(version)) => (app.resources.version(&rights, &id, version).await?, "has no such version"),
        (Some(_), None) => {
            rights.require_resource_reader(id.namespace())?;
            let (selector, question) = (Selector::of_resource(&id), state::Question { at, ..Default::default() });
            let then = state::read(&app.views, &app.families, &caller.reader(), &selector, &question).await?;
            (then.objects.first().map(|found| found.object.parse()).transpose()?, "did not exist then")
        }
        (Some(_), Some(_)) => return Err(Error::invalid("give at or version, not both").into()),
    };
    let found = found.ok_or_else(|| Error::new(ErrorKind::NotFound, missing).about(&id))?;
    let found = if reveal == Some(true) { app.resources.reveal(&rights, found).await? } else { found };
    Ok(finite_json(found))
}

/// Try a Profile
///
/// This server lists the location, and writes, reads and deletes a small file there.
#[utoipa::path(post, path = "/v1/profiles/{namespace}/{name}/check", tag = "Resources",
    params(("namespace" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "All of that worked", body = ProfileCheck), (status = "default", response = Failed)),
)]
pub async fn check_profile(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Result<Json<ProfileCheck>, Failure> {
    caller.rights.require_management()?;
    let id = id(path.map(|Path((namespace, name))| Path((namespace, Kind::Profile.as_str().to_owned(), name))))?;
    let location = app.profiles.open(&id).await?;
    location.check().await?;
    Ok(Json(ProfileCheck { location: location.to_string() }))
}

fn id(path: Named) -> Result<ResourceId> {
    let (namespace, kind, name) = in_path(path)?;
    ResourceId::new(&kind, &namespace, &name)
}

async fn read_body<T: DeserializeOwned>(app: &App, caller: &Caller, request: Request) -> Result<T> {
    caller.rights.require_some_resource_writer()?;
    let (head, body) = request.into_parts();
    let body = Received::read_at_most(limits::APPLY_BYTES, &head.headers, body, &app.budget).await?.decode()?;
    NoParameters::read(&head.uri)?;
    body.json().map_err(|error| Error::invalid(format!("the body is not the JSON that this route takes: {error}")))
}

async fn run(app: &App, caller: &Caller, request: ApplyRequest) -> Result<Response, Failure> {
    // With access control, it takes a management token to start a run at all. Without, nobody has one.
    let may_be_rejected =
        app.acl.is_none() && request.operations.iter().any(|it| it.id().kind() == Kind::ActionSet.as_str());
    let is_rejected = may_be_rejected && config::read::<Scheduler>(&app.log).await?.value.reject_job_registration;
    let rights = caller.current_rights().await?;
    if rights.require_management().is_ok() {
        view::check_room(&app.views, &request.operations).await?;
        request.operations.iter().filter_map(Operation::resource).try_for_each(|it| app.alerts.check_means(it))?;
    }
    let is_dry_run = request.dry_run;
    let mut applied = app.resources.apply(&caller.actor, &rights, request, is_rejected).await?;
    let caveats = Caveats { resources: &app.resources, views: &app.views, families: &app.families, caller };
    let mut warnings = app.abilities.caveats(&applied.results);
    warnings.extend(caveats.of(&applied.results).await);
    if !is_dry_run {
        warnings.extend(view::settle(&app.views, &applied.results, applied.position).await);
        // First, since the last warnings of a large apply are cut.
        warnings.splice(..0, app.alerts.caveats(&applied.results).await);
    }
    applied.warnings = warning::limited(warnings);
    let status = if applied.failure.is_some() { StatusCode::MULTI_STATUS } else { StatusCode::OK };
    Ok((status, Extension(Finite), Json(applied)).into_response())
}
