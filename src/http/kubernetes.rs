//! `/v1/kubernetes/{source}/{moment}/`: Kubernetes's own API, read-only, as of a moment.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::Stream;
use k8s_openapi::apimachinery::pkg::version::Info;
use tokio::time::Instant;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use super::body::Received;
use super::error::{Failure, Style};
use super::parameters::in_path;
use super::warned::WarnedAsKubernetes;
use super::{App, Finite, finite_json, stream};
use crate::acl::Caller;
use crate::api::problem::Problem;
use crate::api::state::{Found, qualified};
use crate::api::warning::Warning;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::source::SourceKind;
use crate::history::as_of::AsOf;
use crate::history::contents::READERS;
use crate::history::coverage::redacted;
use crate::kubernetes::past::list::{Continue, Lister, Scope};
use crate::kubernetes::past::output::{Form, ListMetadata, Output};
use crate::kubernetes::past::resources::{self, Resource};
use crate::kubernetes::past::watch::{self, Bookmark, Watch};
use crate::kubernetes::past::{Objects, Options, Route, When, review};
use crate::kubernetes::{ChangeKind, family};

pub const PREFIX: &str = "/v1/kubernetes/";
const JSON: &str = "application/json";
const REVIEW_BYTES: usize = 16 * 1024;
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// The release of Kubernetes whose columns the Tables have.
const MINOR_VERSION: &str = "34";

#[derive(OpenApi)]
#[openapi(paths(serve))]
struct Document;

/// The path's last parameter has slashes in it, which OpenAPI cannot say.
pub fn routes() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::with_openapi(Document::openapi())
        .route("/v1/kubernetes/{source}/{moment}/{*path}", axum::routing::any(serve))
}

/// A cluster as it was, for kubectl
///
/// Kubernetes's own API, read-only: discovery, get, list, watch, Tables and access reviews. `annals kubeconfig` writes
/// a kubeconfig for it. Warnings come in the header `Warning`.
#[utoipa::path(get, path = "/v1/kubernetes/{source}/{moment}/{path}", operation_id = "kubernetes", tag = "Questions",
    params(
        ("source" = String, Path, example = "prod"),
        ("moment" = String, Path, example = "2h", description = "now, a time, an age or a position. With a speed, as in 2h,10x, watches play history from there"),
        ("path" = String, Path, example = "version", description = "One of Kubernetes's, such as api/v1/pods"),
    ),
    responses(
        (status = 200, description = "As Kubernetes answers", body = Object),
        (status = "default", description = "A Status", body = Object),
    ),
)]
async fn serve(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    path: Result<Path<(String, String, String)>, PathRejection>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, Failure> {
    let (source, when, path) = in_path(path)?;
    let (when, route): (When, _) = (when.parse()?, Route::of(&path));
    let (head, body) = request.into_parts();
    let is_review = route == Route::AccessReview && head.method == Method::POST;
    if let Some(refusal) = refusal(&route, &head.method).filter(|_| !is_review) {
        return Ok(Style::Status.render(Problem::from_status(405, refusal)));
    }
    let Query(options) = options.map_err(|error| Error::invalid(error.body_text()))?;
    let body = Received::read_at_most(REVIEW_BYTES, &head.headers, body, &app.budget).await?;

    let _seat = app.history_seat().await?;
    let next = Continue::read(&options)?;
    let (at, seen) = (next.as_ref().and_then(Continue::moment).or(when.at), next.as_ref().map(|next| next.seen));
    let as_of = app.asker(&caller).at(&source, family::NAME, at, seen).await?;
    if !matches!(as_of.source.kind, SourceKind::Kubernetes | SourceKind::Direct) {
        return Err(Error::invalid(format!("the source {source} is not a Kubernetes cluster")).into());
    }
    let unknown = || Error::new(ErrorKind::NotFound, "the server could not find the requested resource");
    Ok(match route {
        Route::Version => finite_json(version()),
        Route::CoreVersions => finite_json(resources::core_versions()),
        Route::Groups => finite_json(resources::groups(&as_of).await?),
        Route::Resources(version) => finite_json(resources::of_version(&as_of, &version).await?.ok_or_else(unknown)?),
        Route::AccessReview if is_review => {
            (StatusCode::CREATED, Json(review::answer(&as_of, &body.bytes).await?)).into_response()
        }
        Route::AccessReview | Route::Unknown => return Err(unknown().into()),
        Route::Objects(Objects { api_version, namespace, plural, name, .. }) => {
            let resource = Resource::find(&as_of, &api_version, plural).await?.ok_or_else(unknown)?;
            let output = Output { resource: resource.clone(), form: form(&head.headers, &options) };
            let scope = Scope::new(resource, namespace, name, &options)?;
            scope.authorize(&as_of)?;
            let reading = Reading { app: app.clone(), as_of, scope, output };
            match name {
                _ if options.watch => reading.watch(&caller, when, &options).await?,
                Some(name) => reading.get(name).await?,
                None => reading.list(next, options.limit).await?,
            }
        }
    })
}

/// Says why a recording cannot do this, if it cannot.
fn refusal(route: &Route<'_>, method: &Method) -> Option<String> {
    match route {
        Route::Objects(Objects { subresource: Some("log"), .. }) => {
            Some("annals records a cluster's objects, and not the logs of its containers".to_owned())
        }
        Route::Objects(Objects { subresource: Some(name @ ("exec" | "attach" | "portforward" | "proxy")), .. }) => {
            Some(format!("{name} needs a cluster that runs, and this is annals's recording of one"))
        }
        _ if !method.is_safe() => Some(
            "this is annals's recording of a cluster, and cannot be changed: `annals recover` prints manifests for the \
             cluster itself"
                .to_owned(),
        ),
        Route::Objects(Objects { subresource: Some(name), .. }) if *name != "status" => {
            Some(format!("annals records whole objects, and has no subresource {}", excerpt(name)))
        }
        _ => None,
    }
}

fn version() -> Info {
    let git_version = format!("v1.{MINOR_VERSION}.0+annals.{}", env!("CARGO_PKG_VERSION"));
    Info { major: "1".to_owned(), minor: MINOR_VERSION.to_owned(), git_version, ..Info::default() }
}

fn form(headers: &HeaderMap, options: &Options) -> Form {
    let accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    match accepted.flat_map(|value| value.split([',', ';'])).any(|part| part.trim() == "as=Table") {
        true if options.include_object == "Object" => Form::TableWithObjects,
        true => Form::Table,
        false => Form::Objects,
    }
}

/// A request for objects, which the caller may make.
struct Reading {
    app: Arc<App>,
    as_of: AsOf,
    scope: Scope,
    output: Output,
}

impl Reading {
    /// The first step of a list, and what is not known of it.
    async fn begin(&self, next: Option<Continue>, most: usize) -> Result<(Lister, Vec<Found>, Vec<Warning>)> {
        let mut lister = Lister::start(self.as_of.clone(), self.scope.clone(), next).await?;
        let first = lister.next(most).await?.unwrap_or_default();
        let warnings = lister.warnings(&first).await?;
        let shows_values = self.output.form == Form::Objects;
        let of_markers = move || Ok((if shows_values { redacted::warnings(&first) } else { Vec::new() }, first));
        let (of_markers, first) = READERS.run(|_| of_markers()).await?;
        Ok((lister, first, [warnings, of_markers].concat()))
    }

    async fn get(self, name: &str) -> Result<Response> {
        let Resource { plural, is_namespaced, .. } = &self.scope.resource;
        let (_, mut found, warnings) = self.begin(None, 1).await?;
        let Some(found) = found.pop().filter(|_| !is_namespaced || self.scope.namespace.is_some()) else {
            let message = format!("{} {name:?} not found", qualified(plural, self.scope.resource.group()));
            let failure = Failure::from(Error::new(ErrorKind::NotFound, message));
            return Ok((WarnedAsKubernetes(warnings), failure).into_response());
        };
        let (output, now) = (self.output, self.as_of.time);
        let body = READERS.run(move |_| Ok(output.one(found.object.json(), now))).await?;
        Ok((WarnedAsKubernetes(warnings), Extension(Finite), [(CONTENT_TYPE, JSON)], body).into_response())
    }

    /// It is sent as it is read, so that its length does not matter. If a read fails, the answer is cut.
    async fn list(self, next: Option<Continue>, limit: usize) -> Result<Response> {
        let mut left = if limit == 0 { usize::MAX } else { limit };
        let (mut lister, first, warnings) = self.begin(next, left).await?;
        let chunks = try_stream! {
            yield self.output.list_start();
            let (mut page, mut separator) = (Some(first), "");
            while let Some(objects) = page {
                left -= objects.len();
                if !objects.is_empty() {
                    yield self.write(objects, std::mem::replace(&mut separator, ","), ",", Output::item).await?;
                }
                page = if left > 0 { self.step(&mut lister, left).await? } else { None };
            }
            let resource_version = Bookmark::of_list(&self.as_of).to_version();
            yield self.output.list_end(&ListMetadata { resource_version, r#continue: lister.continuation() });
        };
        Ok((Extension(Finite), streamed(warnings, chunks)).into_response())
    }

    async fn watch(self, caller: &Caller, when: When, options: &Options) -> Result<Response> {
        let permits = (stream::reader_permit(&self.app)?, when.play.map(|_| self.app.replay_permit()).transpose()?);
        let given = Bookmark::given(options)?;
        let from = given.unwrap_or(Bookmark::of_list(&self.as_of));
        let (as_of, scope, output) = (self.as_of.clone(), self.scope.clone(), self.output.clone());
        let (mut watch, of_replay) = Watch::start(as_of, scope, output, from, when.play, caller.gate()).await?;
        let (mut lister, mut warnings) = (None, of_replay);
        if given.is_none() {
            let (begun, first, of_list) = self.begin(None, usize::MAX).await?;
            lister = Some((begun, Some(first)));
            warnings.extend(of_list);
        }
        let end =
            options.timeout_seconds.filter(|it| *it > 0).map(|it| Instant::now() + Duration::from_secs(it.into()));
        let Options { send_initial_events, allow_watch_bookmarks, .. } = *options;
        let chunks = try_stream! {
            let _permits = permits;
            if let Some((mut lister, mut page)) = lister {
                while let Some(objects) = page {
                    let added = |output: &Output, object: crate::json::Json<'_>, now| {
                        watch::change_line(ChangeKind::Added, output, object, now)
                    };
                    yield self.write(objects, "", "", added).await?;
                    page = self.step(&mut lister, usize::MAX).await?;
                }
                if send_initial_events {
                    yield from.line(&self.output, true);
                }
            }
            let mut pause = Instant::now() + BOOKMARK_INTERVAL;
            loop {
                let deadline = end.map_or(pause, |end| end.min(pause));
                match self.app.stopping.run_until_cancelled(watch.next(deadline)).await {
                    Some(Ok(lines)) if lines.is_empty() => {}
                    Some(Ok(lines)) => yield lines,
                    Some(Err(error)) if error.is_retryable() => tokio::time::sleep(RETRY_PAUSE).await,
                    Some(Err(error)) => {
                        yield watch::error_line(&error);
                        break;
                    }
                    None => break,
                }
                if Instant::now() >= deadline {
                    if allow_watch_bookmarks {
                        yield watch.bookmark().line(&self.output, false);
                    }
                    if end == Some(deadline) {
                        break;
                    }
                    pause = Instant::now() + BOOKMARK_INTERVAL;
                }
            }
        };
        Ok(streamed(warnings, chunks))
    }

    /// An answer that has begun waits for its turn, however long that takes.
    async fn step(&self, lister: &mut Lister, most: usize) -> Result<Option<Vec<Found>>> {
        loop {
            if let Ok(_seat) = self.app.history_seat().await {
                return lister.next(most).await;
            }
        }
    }

    /// Writes each of the objects, after `start` and with `between` between them.
    async fn write(
        &self,
        objects: Vec<Found>,
        start: &'static str,
        between: &'static str,
        write: fn(&Output, crate::json::Json<'_>, chrono::DateTime<chrono::Utc>) -> String,
    ) -> Result<String> {
        let (output, now) = (self.output.clone(), self.as_of.time);
        let join = move || {
            let mut text = String::new();
            for (number, found) in objects.into_iter().enumerate() {
                text.extend([if number == 0 { start } else { between }, &write(&output, found.object.json(), now)]);
            }
            text
        };
        READERS.run(|_| Ok(join())).await
    }
}

fn streamed(warnings: Vec<Warning>, chunks: impl Stream<Item = Result<String>> + Send + 'static) -> Response {
    // The last asks nginx to pass each part on at once.
    let headers = [("content-type", JSON), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (WarnedAsKubernetes(warnings), headers, Body::from_stream(chunks)).into_response()
}
