//! Nomad's operator and ACL routes, and the conventions that they share. They are about annals
//! itself: none reaches a recorded cluster.

mod acl;
mod operator;
mod parameters;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::handler::Handler;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter};
use futures_util::future::join;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};
use utoipa::openapi::path::{OperationBuilder, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{Content, HttpMethod, Paths, Ref, Required};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use self::parameters::Blocking;
use super::body::Received;
use super::error::Failure;
use super::{App, stream};
use crate::api::go;
use crate::error::{Error, Result};
use crate::event::limits::{self, MIB};

const BODY_BYTES: usize = MIB;
/// The shortest time between two looks of a blocking read, however fast the log grows.
const BLOCKING_PAUSE: Duration = Duration::from_millis(25);

type Answer = Result<Response, Failure>;

pub fn routes() -> OpenApiRouter<Arc<App>> {
    snapshot::routes(operator::routes(acl::routes(Routes::default()))).router
}

/// Registers each route with its entry in the OpenAPI document.
#[derive(Default)]
struct Routes {
    router: OpenApiRouter<Arc<App>>,
    /// The query parameters of the route that is added next.
    parameters: Vec<Parameter>,
}

impl Routes {
    /// Lists these parameters for the next route.
    fn taking<P: IntoParams>(mut self) -> Self {
        self.parameters.extend(P::into_params(|| None));
        self
    }

    fn get<T: 'static>(self, path: &str, summary: &str, handler: impl Handler<T, Arc<App>>) -> Self {
        self.add(path, vec![HttpMethod::Get], describe(path, summary), axum::routing::get(handler), Vec::new())
    }

    fn delete<T: 'static>(self, path: &str, summary: &str, handler: impl Handler<T, Arc<App>>) -> Self {
        self.add(path, vec![HttpMethod::Delete], describe(path, summary), axum::routing::delete(handler), Vec::new())
    }

    /// Nomad takes PUT and POST alike. The body is a `B`.
    fn put<B: ToSchema, T: 'static>(self, path: &str, summary: &str, handler: impl Handler<T, Arc<App>>) -> Self {
        let mut schemas = vec![(B::name().into_owned(), B::schema())];
        B::schemas(&mut schemas);
        let body =
            RequestBodyBuilder::new().content("application/json", Content::new(Some(Ref::from_schema_name(B::name()))));
        let handler = axum::routing::on(MethodFilter::PUT.or(MethodFilter::POST), handler);
        self.add(
            path,
            vec![HttpMethod::Put, HttpMethod::Post],
            describe(path, summary).request_body(Some(body.build())),
            handler,
            schemas,
        )
    }

    fn add(
        self,
        path: &str,
        methods: Vec<HttpMethod>,
        operation: OperationBuilder,
        handler: MethodRouter<Arc<App>>,
        schemas: Schemas,
    ) -> Self {
        let mut paths = Paths::new();
        paths.add_path_operation(
            path,
            methods,
            self.parameters.into_iter().fold(operation, OperationBuilder::parameter),
        );
        Self { router: self.router.routes((schemas, paths, handler)), parameters: Vec::new() }
    }
}

type Schemas = Vec<(String, utoipa::openapi::RefOr<utoipa::openapi::Schema>)>;

fn describe(path: &str, summary: &str) -> OperationBuilder {
    let names = path.split('/').filter_map(|step| step.strip_prefix('{')?.strip_suffix('}'));
    let parameter = |name| {
        let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path).required(Required::True);
        parameter.schema(Some(<String as utoipa::PartialSchema>::schema()))
    };
    let operation = OperationBuilder::new().summary(Some(summary)).tag(if path.starts_with("/v1/acl") {
        "ACL"
    } else {
        "Operator"
    });
    let operation = operation.response("200", utoipa::openapi::Response::new("As Nomad answers"));
    names.map(parameter).fold(
        operation.response("default", utoipa::openapi::Response::new("The cause, as plain text")),
        OperationBuilder::parameter,
    )
}

/// Returns `None` for an empty body.
async fn read_body<T: DeserializeOwned>(app: &App, headers: &HeaderMap, body: Body) -> Result<Option<T>> {
    let bytes = Received::read_at_most(BODY_BYTES, headers, body, &app.budget).await?.decode()?.bytes;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    let parsed = (!json.is_empty()).then(|| go::from_json(json)).transpose();
    parsed.map_err(|error| Error::invalid(format!("the body is not the JSON that this route takes: {error}")))
}

async fn require_body<T: DeserializeOwned>(app: &App, headers: &HeaderMap, body: Body) -> Result<T> {
    read_body(app, headers, body).await?.ok_or_else(|| Error::invalid("Request body is empty"))
}

/// Reads a value with its index. With `index=N` it reads until that is past N, for at most `wait`.
async fn blocking<T, F>(app: &App, Blocking { index, wait }: &Blocking, read: impl Fn() -> F) -> Result<(T, u64)>
where
    F: Future<Output = Result<(T, u64)>>,
{
    let Some(known) = *index else { return read().await };
    let _permit = stream::reader_permit(app)?;
    let deadline = Instant::now() + wait.unwrap_or(limits::PAGE_WAIT).min(limits::PAGE_WAIT);
    let is_over = || Instant::now() >= deadline || app.stopping.is_cancelled();
    loop {
        let head = app.log.head();
        let (value, index) = read().await?;
        if index > known || is_over() {
            return Ok((value, index));
        }
        let grown = join(sleep(BLOCKING_PAUSE), app.log.head_moved(head));
        app.stopping.run_until_cancelled(timeout_at(deadline, grown)).await;
    }
}

fn was_read(index: u64, answer: impl IntoResponse) -> Answer {
    Ok(([("x-nomad-knownleader", "true"), ("x-nomad-lastcontact", "0")], was_written(index, answer)?).into_response())
}

fn was_written(index: u64, answer: impl IntoResponse) -> Answer {
    Ok(([("x-nomad-index", index)], answer).into_response())
}

fn json(value: impl Serialize) -> Response {
    Json(value).into_response()
}
