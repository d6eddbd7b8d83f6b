//! Nomad's operator and ACL routes, and the conventions that they share. They are about annals
//! itself: none reaches a followed cluster.

mod acl;
mod operator;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::handler::Handler;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;
use utoipa::openapi::path::{OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{Content, HttpMethod, Paths, Ref, Required};
use utoipa_axum::router::OpenApiRouter;

use super::body::Received;
use super::error::Failure;
use super::{App, stream};
use crate::api::go;
use crate::error::{Error, Result};
use crate::event::limits::{self, MIB};
use crate::event::time;

const BODY_BYTES: usize = MIB;
/// How often a blocking read looks at whether the log has grown.
const BLOCKING_POLL: Duration = Duration::from_millis(25);

type Answer = Result<Response, Failure>;

pub fn routes() -> OpenApiRouter<Arc<App>> {
    snapshot::routes(operator::routes(acl::routes(Routes(OpenApiRouter::new())))).0
}

/// Registers each route with its entry in the OpenAPI document.
struct Routes(OpenApiRouter<Arc<App>>);

impl Routes {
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
        paths.add_path_operation(path, methods, operation);
        Self(self.0.routes((schemas, paths, handler)))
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

/// As in Nomad, those that are not known are ignored, and an empty one is absent.
fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut all = url::form_urlencoded::parse(uri.query()?.as_bytes());
    all.find(|(given, value)| given == name && !value.is_empty()).map(|(_, value)| value.into_owned())
}

fn number(uri: &Uri, name: &str, refusal: &str) -> Result<Option<u64>> {
    let number = parameter(uri, name).map(|text| limits::whole_number(&text, 0..=i64::MAX as u64));
    number.transpose().map_err(|error| error.about(refusal))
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
async fn blocking<T, F>(app: &App, uri: &Uri, read: impl Fn() -> F) -> Result<(T, u64)>
where
    F: Future<Output = Result<(T, u64)>>,
{
    let wait = parameter(uri, "wait").map(|text| time::parse_duration(&text)).transpose();
    let wait =
        wait.map_err(|error| error.about("Invalid wait time"))?.unwrap_or(limits::PAGE_WAIT).min(limits::PAGE_WAIT);
    let Some(known) = number(uri, "index", "Invalid index")? else { return read().await };
    let _permit = stream::reader_permit(app)?;
    let deadline = Instant::now() + wait;
    let is_over = || Instant::now() >= deadline || app.stopping.is_cancelled();
    loop {
        let head = app.log.head();
        let (value, index) = read().await?;
        if index > known || is_over() {
            return Ok((value, index));
        }
        while app.log.head() == head && !is_over() {
            sleep(BLOCKING_POLL).await;
        }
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
