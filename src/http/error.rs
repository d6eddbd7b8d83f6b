//! How an [`Error`] becomes a response.

use axum::Extension;
use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WARNING};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

use crate::api::problem::{self, Problem};
use crate::error::{Error, ErrorKind, excerpt};
use crate::kubernetes::past::output::Status;

/// The ways to write an error.
#[derive(Clone, Copy)]
pub enum Style {
    Problem,
    /// Nomad's clients show the body as it is.
    Text,
    /// Kubernetes's own object for errors.
    Status,
}

impl Style {
    /// Plain text on Nomad's routes, unless the client asks for a problem document.
    pub fn of(uri: &Uri, headers: &HeaderMap) -> Self {
        let nomads = ["/v1/event/", "/v1/acl/", "/v1/operator/"].iter().any(|start| uri.path().starts_with(start));
        match nomads || super::admin::is_recorded(uri.path()) {
            _ if uri.path().starts_with(super::kubernetes::PREFIX) => Self::Status,
            true if !super::accepts(headers, problem::CONTENT_TYPE) => Self::Text,
            _ => Self::Problem,
        }
    }

    pub fn respond(self, error: &Error) -> Response {
        if error.kind() == ErrorKind::Internal {
            tracing::error!(%error, "a request failed");
        }
        let mut response = self.render(Problem::from(error));
        if error.is_retryable() {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    pub fn render(self, problem: Problem) -> Response {
        let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        match self {
            Self::Problem => (status, [(CONTENT_TYPE, problem::CONTENT_TYPE)], axum::Json(problem)).into_response(),
            Self::Text => (status, problem.detail).into_response(),
            Self::Status => (status, axum::Json(Status::from(problem))).into_response(),
        }
    }
}

pub async fn no_route(uri: Uri, headers: HeaderMap) -> Response {
    let message = format!("there is no route {}: /v1/openapi.json lists them", excerpt(uri.path()));
    Style::of(&uri, &headers).respond(&Error::new(ErrorKind::NotFound, message))
}

pub async fn wrong_method(method: Method, uri: Uri, headers: HeaderMap) -> Response {
    Style::of(&uri, &headers).render(Problem {
        title: "Method not allowed".into(),
        code: "invalid".into(),
        ..Problem::from_status(405, format!("Invalid method: {} does not take {method}", uri.path()))
    })
}

/// A handler's error. It rides on the response up to [`render`], which knows the request.
#[derive(Clone)]
pub struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::INTERNAL_SERVER_ERROR, Extension(self)).into_response()
    }
}

pub async fn render<F: Future<Output = Response>>(request: Request, next: impl FnOnce(Request) -> F) -> Response {
    let style = Style::of(request.uri(), request.headers());
    let mut response = next(request).await;
    let Some(Failure(error)) = response.extensions_mut().remove() else { return response };
    let mut rendered = style.respond(&error);
    let kept = response.headers().iter().filter(|(name, _)| name.as_str().starts_with("x-nomad-") || *name == WARNING);
    rendered.headers_mut().extend(kept.map(|(name, value)| (name.clone(), value.clone())));
    rendered.extensions_mut().extend(std::mem::take(response.extensions_mut()));
    rendered
}
