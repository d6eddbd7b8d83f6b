//! The parts of the OpenAPI document that several routes share, or that no Rust type has.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa::openapi::header::HeaderBuilder;
use utoipa::openapi::path::{Operation, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{
    Components, Content, InfoBuilder, License, OpenApi, OpenApiBuilder, Ref, RefOr, Required, Schema,
};
use utoipa::{IntoParams, PartialSchema, ToResponse, ToSchema};

use super::App;
use crate::api::problem::Problem;
use crate::api::warning::Warning;
use crate::event::Event;
use crate::event::batch::Batch;
use crate::event::frame::Frame;

const WARNINGS_HEADER: &str = "Annals-Warnings";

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

/// Completes the document once all routes are in it, and gives it as JSON.
pub fn finish(mut document: OpenApi) -> Vec<u8> {
    let components = document.components.get_or_insert_default();
    let mut schemas = vec![(Warning::name().into_owned(), Warning::schema())];
    Warning::schemas(&mut schemas);
    components.schemas.extend(schemas);
    let list = Content::new(Some(Ref::from_schema_name(Warning::name()).to_array_builder()));
    let header = HeaderBuilder::new().schema(None::<Schema>).content("application/json", list).description(Some(
        "Why the answer may be incomplete, or why the request may not do what was meant. Only an answer whose body \
         has no field Warnings has it, and only if there are any",
    ));
    components.headers.insert(WARNINGS_HEADER.to_owned(), header.build().into());

    let mut uses = HashMap::<_, usize>::new();
    operations(&mut document).for_each(|(_, _, it)| *uses.entry(it.operation_id.clone()).or_default() += 1);
    for (method, path, operation) in operations(&mut document) {
        // A handler's name serves as the id, unless another has it too.
        if operation.operation_id.is_none() || uses[&operation.operation_id] > 1 {
            operation.operation_id = Some(operation_id(method, path));
        }
        if let Some(RefOr::T(answer)) = operation.responses.responses.get_mut("200")
            && path.starts_with("/v1/")
        {
            let header = Ref::new(format!("#/components/headers/{WARNINGS_HEADER}"));
            answer.headers.insert(WARNINGS_HEADER.to_owned(), RefOr::Ref(header));
        }
    }
    serde_json::to_vec(&document).expect("only string keys")
}

/// Each operation, with its method and path.
fn operations(document: &mut OpenApi) -> impl Iterator<Item = (&'static str, &str, &mut Operation)> {
    document.paths.paths.iter_mut().flat_map(|(path, it)| {
        let methods = [("get", &mut it.get), ("put", &mut it.put), ("post", &mut it.post), ("delete", &mut it.delete)];
        methods.into_iter().filter_map(|(method, operation)| Some((method, path.as_str(), operation.as_mut()?)))
    })
}

/// Such as `get_acl_policy_by_id`.
fn operation_id(method: &str, path: &str) -> String {
    let path = path.strip_prefix("/v1").unwrap_or(path);
    format!("{method}{}", path.replace('{', "by_").replace('}', "").replace(['/', '-', '.'], "_"))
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
            ("since", text(), "The earliest Time, inclusive: a time, a date, or an age such as 2h"),
            ("until", text(), "The latest Time, exclusive"),
            ("filter", text(), "An expression in Nomad's filter language, such as Payload.Job.Status == \"dead\""),
            ("q", text(), "Words and \"quoted phrases\", each of which must be in a key or the payload, in any case"),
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
