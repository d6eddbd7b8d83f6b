//! The parts of the OpenAPI document that several routes share, or that no Rust type has.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Components, InfoBuilder, License, OpenApi, OpenApiBuilder, RefOr, Required, Schema};
use utoipa::{IntoParams, PartialSchema, ToResponse, ToSchema};

use super::App;
use crate::api::problem::Problem;
use crate::event::Event;
use crate::event::batch::Batch;
use crate::event::frame::Frame;

pub fn base() -> OpenApi {
    let info = InfoBuilder::new().title("annals").version(env!("CARGO_PKG_VERSION"));
    let info =
        info.description(Some(env!("CARGO_PKG_DESCRIPTION"))).license(Some(License::new(env!("CARGO_PKG_LICENSE"))));
    let components = Components::builder().schema_from::<Problem>().response_from::<Failed>();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = components.security_scheme("token", token);
    // A server without access control needs none.
    let security = [SecurityRequirement::new("token", [""; 0]), SecurityRequirement::default()];
    OpenApiBuilder::new().security(Some(security)).info(info).components(Some(components.build())).build()
}

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", tag = "Operations", responses(
    (status = 200, description = "OpenAPI 3.1", body = Object),
))]
pub async fn document(State(app): State<Arc<App>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], app.openapi.clone())
}

/// Why the request failed. 429 and 503 come with `Retry-After`.
#[derive(ToResponse)]
#[response(content_type = "application/problem+json")]
#[expect(dead_code, reason = "only describes")]
pub struct Failed(Problem);

#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only describes")]
pub enum AppendBody {
    Frame(Frame),
    Event(Event),
    Frames(Vec<Frame>),
}

#[derive(ToSchema)]
#[schema(rename_all = "PascalCase")]
#[expect(dead_code, reason = "only describes")]
pub struct Page {
    batches: Vec<Batch>,
    /// The next page's `after`, or its `before` when descending. It moves past batches that did not match.
    next: u64,
    /// The newest position in the log.
    head: u64,
    /// Whether positions remain to be searched. It can be true on an empty page.
    more: bool,
}

/// The parameters of [`Query`](crate::Query).
pub struct Selecting;

/// Those of them that say what matches.
pub struct Filtering;

/// Those of them that say where to start.
pub struct Starting;

fn selecting(names: &[&str]) -> Vec<Parameter> {
    Selecting::into_params(|| None).into_iter().filter(|it| names.contains(&&*it.name)).collect()
}

impl IntoParams for Filtering {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        selecting(&crate::Query::FILTERS)
    }
}

impl IntoParams for Starting {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        selecting(&["after", "index", "epoch", "since"])
    }
}

impl IntoParams for Selecting {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let (text, texts, number) = (String::schema, Vec::<String>::schema, u64::schema);
        let parameters: [(&str, RefOr<Schema>, &str); _] = [
            (
                "topic",
                texts(),
                "Topic, Topic:key or *:key. The key matches Key or any of FilterKeys. Several are a union",
            ),
            ("type", texts(), "An event type. Several are a union"),
            ("namespace", text(), "A name or *. Events without a namespace pass every value"),
            ("source", text(), "A name or *. global means the default source"),
            ("region", text(), "Nomad's name for source"),
            (
                "index",
                number(),
                "Start at the source's first batch with at least this index. 0 and 1 mean the oldest kept",
            ),
            ("epoch", u32::schema(), "The epoch in which index and until_index count"),
            ("until_index", number(), "The last index, inclusive"),
            ("after", text(), "Start after this position, or after the head with now. It wins over index"),
            ("after_hash", text(), "Answer 409 unless the batch at after has this hash"),
            ("since", text(), "The earliest Time, inclusive: RFC 3339, a date, or an age such as 2h"),
            ("until", text(), "The latest Time, exclusive"),
            ("filter", text(), "An expression in Nomad's filter language, such as Payload.Job.Status == \"dead\""),
        ];
        debug_assert!(parameters.iter().map(|(name, ..)| *name).eq(crate::Query::PARAMETERS));
        let build = |(name, schema, description): (&str, RefOr<Schema>, &str)| {
            let parameter =
                ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query).required(Required::False);
            parameter.description(Some(description)).schema(Some(schema)).build()
        };
        parameters.map(build).into()
    }
}
