//! Registers each of Nomad's routes with its entry in the OpenAPI document.

use std::sync::Arc;

use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter};
use utoipa::openapi::path::{Operation, OperationBuilder, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{
    ArrayBuilder, Content, HttpMethod, KnownFormat, ObjectBuilder, Paths, Ref, RefOr, Required, Response,
    ResponseBuilder, Schema, SchemaFormat, Type,
};
use utoipa::{IntoParams, PartialSchema, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use crate::http::App;

const JSON: &str = "application/json";
const ZSTD: &str = "application/zstd";

/// The methods that end in -ing describe the route that is added next.
#[derive(Default)]
pub struct Routes {
    router: OpenApiRouter<Arc<App>>,
    parameters: Vec<Parameter>,
    /// The answers that have a body, by status.
    answers: Vec<(&'static str, Response)>,
    /// Those that its body and its answers refer to.
    schemas: Vec<(String, RefOr<Schema>)>,
}

impl Routes {
    pub fn into_router(self) -> OpenApiRouter<Arc<App>> {
        self.router
    }

    /// It has these query parameters.
    pub fn taking<P: IntoParams>(mut self) -> Self {
        self.parameters.extend(P::into_params(|| None));
        self
    }

    /// It answers with an `A`.
    pub fn giving<A: ToSchema>(self) -> Self {
        self.answering::<A>("200", "As Nomad answers")
    }

    pub fn answering<A: ToSchema>(mut self, status: &'static str, description: &str) -> Self {
        A::schemas(&mut self.schemas);
        self.answers.push((status, response(description, JSON, A::schema())));
        self
    }

    /// It answers with a list of `A`.
    pub fn listing<A: ToSchema>(mut self) -> Self {
        A::schemas(&mut self.schemas);
        self.answers.push(("200", response("As Nomad answers", JSON, ArrayBuilder::new().items(A::schema()).into())));
        self
    }

    pub fn giving_a_snapshot(mut self) -> Self {
        self.answers.push(("200", response("The snapshot", ZSTD, bytes())));
        self
    }

    pub fn get<T: 'static>(self, path: &str, summary: &str, handler: impl Handler<T, Arc<App>>) -> Self {
        self.add(path, vec![HttpMethod::Get], describe(path, summary), axum::routing::get(handler))
    }

    /// Describes a path that the handler of a wider one serves.
    pub fn special_get(mut self, path: &str, summary: &str) -> Self {
        let operation = self.complete(describe(path, summary));
        self.router.get_openapi_mut().paths.add_path_operation(path, vec![HttpMethod::Get], operation);
        self
    }

    pub fn delete<T: 'static>(self, path: &str, summary: &str, handler: impl Handler<T, Arc<App>>) -> Self {
        self.add(path, vec![HttpMethod::Delete], describe(path, summary), axum::routing::delete(handler))
    }

    /// The body is a `B`.
    pub fn put<B: ToSchema, T: 'static>(
        mut self,
        path: &str,
        summary: &str,
        handler: impl Handler<T, Arc<App>>,
    ) -> Self {
        self.schemas.push((B::name().into_owned(), B::schema()));
        B::schemas(&mut self.schemas);
        self.put_or_post(path, summary, (JSON, Ref::from_schema_name(B::name()).into()), handler)
    }

    pub fn put_a_snapshot<T: 'static>(self, path: &str, summary: &str, handler: impl Handler<T, Arc<App>>) -> Self {
        self.put_or_post(path, summary, ("application/octet-stream", bytes()), handler)
    }

    /// Nomad takes both alike.
    fn put_or_post<T: 'static>(
        self,
        path: &str,
        summary: &str,
        (media_type, schema): (&str, RefOr<Schema>),
        handler: impl Handler<T, Arc<App>>,
    ) -> Self {
        let body = RequestBodyBuilder::new().content(media_type, Content::new(Some(schema)));
        let operation = describe(path, summary).request_body(Some(body.build()));
        let handler = axum::routing::on(MethodFilter::PUT.or(MethodFilter::POST), handler);
        self.add(path, vec![HttpMethod::Put, HttpMethod::Post], operation, handler)
    }

    fn add(
        mut self,
        path: &str,
        methods: Vec<HttpMethod>,
        operation: OperationBuilder,
        handler: MethodRouter<Arc<App>>,
    ) -> Self {
        let mut paths = Paths::new();
        paths.add_path_operation(path, methods, self.complete(operation));
        Self { router: self.router.routes((self.schemas, paths, handler)), ..Self::default() }
    }

    fn complete(&mut self, operation: OperationBuilder) -> Operation {
        let operation = self.parameters.drain(..).fold(operation, OperationBuilder::parameter);
        self.answers.drain(..).fold(operation, |operation, (status, it)| operation.response(status, it)).build()
    }
}

fn describe(path: &str, summary: &str) -> OperationBuilder {
    let names = path.split('/').filter_map(|step| step.strip_prefix('{')?.strip_suffix('}'));
    let parameter = |name| {
        let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path).required(Required::True);
        parameter.schema(Some(String::schema()))
    };
    let operation = OperationBuilder::new()
        .summary(Some(summary))
        .tag(match path.split('/').nth(2) {
            Some("acl") => "ACL",
            Some("operator") => "Operator",
            _ => "Nomad",
        })
        .response("200", Response::new("Done. The body is empty"))
        .response("default", response("The cause", "text/plain", String::schema()));
    names.map(parameter).fold(operation, OperationBuilder::parameter)
}

fn response(description: &str, media_type: &str, schema: RefOr<Schema>) -> Response {
    ResponseBuilder::new().description(description).content(media_type, Content::new(Some(schema))).build()
}

fn bytes() -> RefOr<Schema> {
    ObjectBuilder::new().schema_type(Type::String).format(Some(SchemaFormat::KnownFormat(KnownFormat::Binary))).into()
}
